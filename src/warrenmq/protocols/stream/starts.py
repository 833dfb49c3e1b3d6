"""Where a subscription begins to read, and which chunks it wants."""

# Interpreted: it is on no message's path.

from typing import Final

from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.streams.starts import FIRST, OFFSET, TIMESTAMP, StreamStart
from warrenmq.protocols.stream.codes import BadFrameError
from warrenmq.protocols.stream.fields import CommandFields

# In a consumer's answer only: as it said when it subscribed.
AS_SUBSCRIBED: Final = 0
# Each chunk's filter is tested against them all.
FILTER_VALUES_MAX: Final = 256
# No offset or time is beyond this.
_FAR: Final = 2**62


def read_position(fields: CommandFields, least: int = FIRST) -> tuple[int, int]:
    """A kind of start, and its offset or time."""
    kind = fields.short()
    if not least <= kind <= TIMESTAMP:
        raise BadFrameError(f"{kind} is no type of offset")
    value = fields.long_long(signed=kind == TIMESTAMP) if kind in (OFFSET, TIMESTAMP) else 0
    return kind, min(max(value, 0), _FAR)


def start_at(position: tuple[int, int], properties: dict[str, str]) -> StreamStart:
    values = [value.encode() for key, value in properties.items() if key.startswith("filter.")]
    if len(values) > FILTER_VALUES_MAX:
        raise PreconditionFailedError(f"a subscription may have {FILTER_VALUES_MAX} filter values")
    return StreamStart(*position, values or None, properties.get("match-unfiltered") == "true")
