"""Where a reader of a stream starts, and which chunks it wants."""

from typing import Final, final

from warrenmq.core.catalog.arguments import age_ms
from warrenmq.core.catalog.wording import erlang_binary, type_name, value_text
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.message.tables import Field, split_array

# As the stream protocol numbers them.
FIRST: Final = 1
LAST: Final = 2
NEXT: Final = 3
OFFSET: Final = 4
TIMESTAMP: Final = 5

# Each is tested against every chunk. A reader that has more gets all chunks, as any reader may.
FILTER_VALUES_MAX: Final = 256

_NAMED: Final = {b"first": FIRST, b"last": LAST, b"next": NEXT}
_VALUE_MAX: Final = 1 << 62


@final
class StreamStart:
    def __init__(
        self,
        kind: int,
        value: int = 0,
        filter_values: list[bytes] | None = None,
        match_unfiltered: bool = False,
    ) -> None:
        """`value` is an offset, or a time in ms since 1970."""
        self.kind = kind
        self.value = max(0, min(value, _VALUE_MAX))
        values = filter_values or []
        self.filter_values = values if len(values) <= FILTER_VALUES_MAX else []
        self.match_unfiltered = match_unfiltered


def start_from(subject: str, arguments: dict[str, Field], wall_ms: int) -> StreamStart:
    """What a consumer's `x-stream-` arguments ask for."""
    kind, value = _place(subject, arguments, wall_ms)
    wanted = arguments.get("x-stream-filter")
    unfiltered = arguments.get("x-stream-match-unfiltered")
    fields = [] if wanted is None else split_array(wanted.data) if wanted.tag == "A" else [wanted]
    values = [field.data for field in fields if field.tag == "S"]
    return StreamStart(kind, value, values, unfiltered is not None and unfiltered.value() is True)


def _place(subject: str, arguments: dict[str, Field], wall_ms: int) -> tuple[int, int]:
    exact_time, field = arguments.get("x-stream-timestamp-ms"), arguments.get("x-stream-offset")
    if exact_time is not None and exact_time.is_integer():
        return TIMESTAMP, exact_time.integer()
    if field is None:
        return NEXT, 0
    if field.is_integer():
        return OFFSET, field.integer()
    if field.tag == "T":
        return TIMESTAMP, 1000 * field.integer()
    if field.tag in "Sx":
        if field.data in _NAMED:
            return _NAMED[field.data], 0
        if interval_ms := age_ms(field.text()):
            return TIMESTAMP, wall_ms - interval_ms
    shown = erlang_binary(field.data) if field.tag in "Sx" else value_text(field)
    raise PreconditionFailedError(
        f"invalid arg 'x-stream-offset' for {subject}: "
        f"{{invalid_stream_offset_arg,{{{type_name(field)},{shown}}}}}"
    )
