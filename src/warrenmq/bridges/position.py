"""Where a flow would carry on in a stream, which keeps no place for its readers."""

from typing import Final, final

from warrenmq.core.message.properties import headers_of
from warrenmq.core.message.tables import find_field

STREAM_OFFSET: Final = "x-stream-offset"
_OFFSET_HEADER: Final = STREAM_OFFSET.encode()


@final
class StreamPosition:
    """Confirms come in any order, so it is at the oldest message that has none."""

    def __init__(self) -> None:
        # Until a message has no offset, or one that does not rise.
        self.may_be_stream = True
        self._next = 0
        self._taken = 0
        # By tag, oldest first: the offset, and how many messages came before.
        self._open: dict[int, tuple[int, int]] = {}

    def take(self, tag: int, properties: bytes) -> None:
        if not self.may_be_stream:
            return
        offset = _offset_in(properties)
        if offset < self._next:
            self.may_be_stream = False
            self._open.clear()
        else:
            self._open[tag] = (offset, self._taken)
            self._next = offset + 1
            self._taken += 1

    def settle(self, tag: int) -> None:
        if self.may_be_stream:
            self._open.pop(tag, None)

    def reached(self) -> tuple[int, int] | None:
        """The offset to carry on at, and how many messages were moved before it."""
        if not self.may_be_stream or self._taken == 0:
            return None
        for oldest in self._open.values():
            return oldest
        return self._next, self._taken


def _offset_in(properties: bytes) -> int:
    try:
        field = find_field(headers_of(properties), _OFFSET_HEADER)
    except ValueError:
        return -1
    return field.integer() if field is not None and field.is_integer() else -1
