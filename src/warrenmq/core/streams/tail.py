"""Reads intact records from a segment, and rebuilds a stream's state from its last ones."""

from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.log.folder import Folder
from warrenmq.core.streams.chunks import HEAD_BYTES, SNAPSHOT, RecordHead, read_head
from warrenmq.core.streams.segments import ENTRY_BYTES, IndexEntry, StreamSegment, entry_in
from warrenmq.core.streams.state import StreamState

# Far more than the index of the largest segment.
INDEX_MAX_BYTES: Final = 1024 * 1024
_SCAN_BYTES: Final = 1024 * 1024
# A read ends with such a record. Of a second one it would get a part, and read that again.
_LARGE_BYTES: Final = 96 * 1024
# Room for a usual snapshot, and the head that follows it.
_PEEK_BYTES: Final = 2048


@final
class Records:
    """Whole records that follow each other. `data` may go on beyond them."""

    def __init__(self, data: bytes, heads: list[RecordHead], size: int) -> None:
        self.data = data
        self.heads = heads
        self.size = size


def read_records(
    folder: Folder, segment: StreamSegment, position: i64, end: i64, size: i64
) -> Records:
    """About `size` bytes of those from `position` to `end`. None if the first is not intact."""
    file_at = position - segment.start
    size = min(max(size, HEAD_BYTES), end - position)
    if size > _LARGE_BYTES:
        large_end = _end_of_large(folder.read(segment.name, file_at, _PEEK_BYTES), position)
        if 0 < large_end <= end - position:
            size = large_end
    data = folder.read(segment.name, file_at, size)
    heads: list[RecordHead] = []
    at: i64 = 0
    while True:
        head = read_head(data, at, position + at)
        if head is None:
            break
        if not at and len(data) < head.size <= end - position:
            data = folder.read(segment.name, file_at, head.size)
        if at + head.size > len(data) or not head.has_intact_body(data):
            break
        heads.append(head)
        at += head.size
    return Records(data, heads, at)


def _end_of_large(data: bytes, position: i64) -> i64:
    """Where the first large record that begins in `data` ends, or 0."""
    at: i64 = 0
    while (head := read_head(data, at, position + at)) is not None:
        at += head.size
        if head.size > _LARGE_BYTES:
            return at
    return 0


@final
class SegmentTail:
    """Replays a segment from its last snapshot, up to `limit` or to what is not intact."""

    def __init__(self, folder: Folder, segment: StreamSegment, limit: int) -> None:
        self._folder = folder
        self._segment = segment
        self._limit = limit
        self.state = StreamState()
        self.end = segment.start
        # How much of the index is good, and the entries that should follow that.
        self.index_bytes = 0
        self.unindexed: list[bytes] = []
        # An entry is written only after its snapshot's fsync.
        self._indexed_through = -1
        self._find_snapshot()
        self._replay()

    def is_torn_or_whole(self) -> bool:
        """Whether all beyond `end` is a write that never completed, and so was never confirmed."""
        if self._indexed_through >= self.end:
            return False
        left, name = self._limit - self.end, self._segment.name
        rest = self._folder.read(name, self.end - self._segment.start, min(left, _SCAN_BYTES))
        if left < HEAD_BYTES or not rest.strip(b"\0"):
            return True
        head = read_head(rest, 0, self.end)
        return head is not None and head.size > left

    def _find_snapshot(self) -> None:
        index = self._folder.read(self._segment.index_name, 0, INDEX_MAX_BYTES)
        for number in range(len(index) // ENTRY_BYTES - 1, -1, -1):
            entry = entry_in(index, number)
            if entry is None:
                continue
            self._indexed_through = max(self._indexed_through, entry.position)
            if self._segment.start < entry.position < self._limit:
                heads = self._read(entry.position, HEAD_BYTES).heads
                if heads and heads[0].is_snapshot():
                    self.end = entry.position
                    self.index_bytes = (number + 1) * ENTRY_BYTES
                    return

    def _replay(self) -> None:
        first = self.end
        while self.end < self._limit:
            records = self._read(self.end, _SCAN_BYTES)
            if not records.heads:
                return
            for head in records.heads:
                self.state.apply(head, records.data)
                if head.kind == SNAPSHOT and head.position > first:
                    self.unindexed.append(entry_for(head).encode())
            self.end += records.size

    def _read(self, position: int, size: int) -> Records:
        return read_records(self._folder, self._segment, position, self._limit, size)


def entry_for(head: RecordHead) -> IndexEntry:
    return IndexEntry(head.position, head.first_offset, head.timestamp_ms)
