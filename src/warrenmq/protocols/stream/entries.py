"""Takes the messages out of publish frames, in the form in which a stream stores them."""

from struct import unpack
from typing import Final, final

from librt.strings import BytesWriter, read_i64_be, read_u16_be, read_u32_be, write_i64_be
from mypy_extensions import i64

from warrenmq.protocols.stream.codes import FRAME_TOO_LARGE, BadFrameError
from warrenmq.protocols.stream.fields import NULL_STRING

# What a chunk can count. A frame of 1 MiB has no room for so many AMQP messages.
ENTRIES_MAX: Final = 0xFFFF

_SUB_BATCH: Final = 0x80
# Its type, its number of messages, and its sizes without and with compression.
_SUB_BATCH_HEADER_BYTES: Final = 11
_CUT_SHORT: Final = "a publish ends in the middle of a message"


@final
class Entries:
    """What one publisher has sent in one or more frames. Each entry is a message or a sub-batch."""

    def __init__(self) -> None:
        self._entries: list[bytes] = []
        # The publishing ids, as a confirm lists them.
        self._ids = BytesWriter()
        self._filter_values: set[bytes] | None = None
        self._filtered: i64 = 0
        self.count: i64 = 0
        self.records: i64 = 0
        self.size: i64 = 0

    def read(
        self, data: bytes, at: i64, end: i64, count: i64, has_filters: bool, message_max: i64
    ) -> bytes:
        """Add `count` entries. Returns the ids of those that are left out for their size."""
        if count > ENTRIES_MAX:
            text = f"a publish has {count} messages, and may have {ENTRIES_MAX}"
            raise BadFrameError(text, FRAME_TOO_LARGE)
        refused = BytesWriter()
        self.size += end - at
        for _ in range(count):
            if end - at < 12:
                raise BadFrameError(_CUT_SHORT)
            publishing_id = read_i64_be(data, at)
            at += 8
            value = b""
            if has_filters:
                length = i64(read_u16_be(data, at))
                at += 2
                if length != NULL_STRING:
                    value = data[at : at + length]
                    at += length
                if end - at < 4:
                    raise BadFrameError(_CUT_SHORT)
            records: i64 = 1
            if data[at] & _SUB_BATCH == 0:
                size = i64(read_u32_be(data, at))
                after = at + 4 + size
            elif end - at < _SUB_BATCH_HEADER_BYTES:
                raise BadFrameError(_CUT_SHORT)
            else:
                records = i64(read_u16_be(data, at + 1))
                stored = i64(read_u32_be(data, at + 7))
                size = max(stored, i64(read_u32_be(data, at + 3)))
                after = at + _SUB_BATCH_HEADER_BYTES + stored
            if after > end:
                raise BadFrameError(_CUT_SHORT)
            if size > message_max or records == 0:
                write_i64_be(refused, publishing_id)
            else:
                write_i64_be(self._ids, publishing_id)
                self._entries.append(data[at:after])
                self.count += 1
                self.records += records
                if len(value) != 0:
                    self._note_filter(value)
            at = after
        if at != end:
            raise BadFrameError("a publish has more messages than it says")
        return refused.getvalue()

    def stored(self) -> bytes:
        return b"".join(self._entries)

    def raw_ids(self) -> bytes:
        return self._ids.getvalue()

    def ids(self) -> list[int]:
        return list(unpack(f">{self.count}Q", self.raw_ids()))

    def filter_values(self) -> list[bytes] | None:
        """With an empty one if some entries have none."""
        if self._filter_values is None:
            return None
        return list(self._filter_values) + ([b""] if self._filtered < self.count else [])

    def _note_filter(self, value: bytes) -> None:
        if self._filter_values is None:
            self._filter_values = set()
        self._filter_values.add(value)
        self._filtered += 1
