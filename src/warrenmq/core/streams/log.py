"""This node's copy of one stream."""

import logging
from collections import deque
from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.log.folder import Folder
from warrenmq.core.log.replica_log import ReplicaLog
from warrenmq.core.runtime import Runtime
from warrenmq.core.streams.chunks import (
    FILLER,
    HEAD_BYTES,
    NO_MESSAGES,
    SEGMENT,
    SNAPSHOT,
    make_record,
    read_head,
)
from warrenmq.core.streams.disk_queue import DiskQueue
from warrenmq.core.streams.segments import (
    IndexEntry,
    StreamFiles,
    StreamSegment,
    count_early,
    count_early_entries,
    damage_mark_name,
    entry_in,
)
from warrenmq.core.streams.state import StreamState
from warrenmq.core.streams.tail import (
    INDEX_MAX_BYTES,
    Records,
    SegmentTail,
    entry_for,
    read_records,
)

# Each time a reader has come this much further, Linux is asked to fetch twice as much.
_READ_AHEAD_BYTES: Final = 2 * 1024 * 1024
# As the position of damage: what the copy holds is intact, but it held more.
_CUT_SHORT: Final = 1 << 62

logger = logging.getLogger(__name__)


@final
class StreamLog(ReplicaLog):
    """Records from `start` to `end`. Memory holds only those that wait for their fsync."""

    def __init__(self, runtime: Runtime, folder: Folder, stream_id: int) -> None:
        super().__init__(stream_id)
        self._folder = folder
        self.disk = DiskQueue(runtime, folder, stream_id, self._note_synced)
        self.segments: list[StreamSegment] = []
        self.state = StreamState()
        # Positions, in rising order. Readers see up to `committed`, which a restart forgets.
        self.start: i64 = 0
        self.committed: i64 = 0
        self.synced: i64 = 0
        self.end: i64 = 0
        # The first offset in the last chunk that is committed.
        self.committed_chunk_id: i64 = -1
        self._unsynced: deque[bytes] = deque()
        # What was on its way to the disk when the log was emptied.
        self._void_bytes = 0
        self._damage_marks: list[int] = []
        # Where each stretch of damage that has been met begins and ends.
        self._holes: dict[int, int] = {}
        # For its leader or mirror, and for this node's readers.
        self.on_synced: Callable[[], None] | None = None
        self.on_commit: Callable[[], None] | None = None

    def recover(self, files: StreamFiles) -> None:
        self.segments = [files.segments[start] for start in sorted(files.segments)]
        self._damage_marks = files.damage_marks
        self.damaged = bool(files.damage_marks)
        if not self.segments:
            return
        self.start = self.segments[0].start
        for segment, following in zip(self.segments, self.segments[1:], strict=False):
            if files.sizes.get(segment.name, 0) < following.start - segment.start:
                self._note_damage(segment, segment.start)
        last = self.segments[-1]
        size = files.sizes.get(last.name, 0)
        tail = SegmentTail(self._folder, last, last.start + size)
        if size:
            # What a killed process wrote may be only in the page cache, yet is to be relied on.
            self._folder.cut_and_sync(last.name, size)
        if not tail.is_torn_or_whole() or (not size and last.index_name in files.sizes):
            if size:
                self._folder.set_aside(last.name)
            self._note_damage(last, _CUT_SHORT)
        elif tail.end < last.start + size:
            logger.warning("cut off an unfinished write at the end of %s", last.name)
        is_tidy = files.sizes.get(last.index_name, 0) == tail.index_bytes and not tail.unindexed
        if is_tidy and size and tail.end == last.start + size:
            self._adopt(tail.state, tail.end)
        else:
            self._cut(tail.end)

    # Writing.

    def append(self, data: bytes) -> None:
        """Whole records, the first of which belongs at `end`."""
        at: i64 = 0
        written: i64 = 0
        entries: list[bytes] = []
        while at < len(data):
            head = read_head(data, at, self.end + at - written)
            if head is None or at + head.size > len(data):
                raise ValueError(f"no record of the stream is at position {self.end + at}")
            if head.kind == SEGMENT or not self.segments:
                self._write(data[written:at], entries)
                written, entries = at, []
                if self.segments:
                    self.disk.finish_segment(self.segments[-1])
                self.segments.append(StreamSegment(self.queue_id, entry_for(head)))
            elif head.kind == SNAPSHOT:
                entries.append(entry_for(head).encode())
            self.state.apply(head, data)
            at += head.size
        self._write(data[written:] if written else data, entries)

    def commit(self, position: i64, chunk_id: i64) -> None:
        if position > self.committed:
            self.committed, self.committed_chunk_id = position, chunk_id
            if self.on_commit is not None:
                self.on_commit()

    def drop_before(self, position: int) -> None:
        """Whole segments, and only those whose successor's snapshot is committed."""
        count = self.count_segments_before(min(position + 1, self.committed)) - 1
        if count > 0:
            for segment in self.segments[:count]:
                self.disk.remove_segment(segment)
            del self.segments[:count]
            self.start = self.segments[0].start

    def truncate(self, position: int) -> None:
        """Only while all is synced. If it meets damage, the log ends earlier."""
        if position < self.end:
            self._replace_damage_marks(lambda: self._cut(position))

    def restart_at(self, position: int) -> None:
        """Drop everything."""

        def empty() -> None:
            while self.segments:
                self.disk.remove_segment(self.segments.pop())

        self._replace_damage_marks(empty)
        self._void_bytes += self.end - self.synced
        self._unsynced.clear()
        self.start = self.committed = position
        self._holes = {}
        self._adopt(StreamState(), position)

    def intact_end(self) -> int:
        return min([self.end, *self._damage_marks])

    def mark_whole(self) -> None:
        """It has been refilled, or is the best that is left."""
        self.damaged = False
        while self._damage_marks:
            self.disk.remove(damage_mark_name(self.queue_id, self._damage_marks.pop()))

    # Reading.

    def read(self, position: i64, end: i64, size: i64) -> Records:
        """From the disk. There are none if it meets damage, or a hole that is known."""
        if self._holes and self.hole_end(position) > position:
            return Records(b"", [], 0)
        number = self.count_segments_before(position + 1) - 1
        segment, segment_end = self.segments[number], self._end_of(number)
        records = read_records(self._folder, segment, position, min(end, segment_end), size)
        reached = position + records.size
        if not records.heads:
            self._holes[position] = self._next_snapshot(segment, position, segment_end)
            self._note_damage(segment, position)
        elif reached < end and reached // _READ_AHEAD_BYTES != position // _READ_AHEAD_BYTES:
            ahead = (reached - segment.start, 2 * _READ_AHEAD_BYTES)
            self._folder.read_ahead(segment.name, [ahead])
        return records

    def read_raw(self, position: i64, size: i64) -> bytes:
        """For a mirror: about `size` bytes of whole records, synced or not. Empty if damaged."""
        if position >= self.synced:
            return self._read_unsynced(position, size)
        left = self.hole_end(position) - position
        if left and not self.damaged:
            padding = bytes((left if left < 2 * size else size) - HEAD_BYTES)
            first = self.segments[self.count_segments_before(position + 1) - 1].first
            return make_record(
                position, FILLER, 0, first.timestamp_ms, first.offset, NO_MESSAGES, padding
            )
        records = self.read(position, self.synced, size)
        return records.data[: records.size]

    def hole_end(self, position: int) -> int:
        """`position` itself, unless it is in damage that has been met."""
        return max([position, *[end for start, end in self._holes.items() if start <= position]])

    def seek(self, is_early: Callable[[IndexEntry], bool]) -> int:
        """The position of the last committed snapshot that `is_early`, or else `start`."""

        def is_usable(entry: IndexEntry) -> bool:
            return entry.position < self.committed and is_early(entry)

        segments = self.segments
        count = count_early(len(segments), lambda number: is_usable(segments[number].first))
        if not count:
            return self.start
        index = self._folder.read(segments[count - 1].index_name, 0, INDEX_MAX_BYTES)
        entries = count_early_entries(index, is_usable)
        entry = entry_in(index, entries - 1) if entries else None
        return segments[count - 1].start if entry is None else entry.position

    def first_offset(self) -> int:
        return self.segments[0].first.offset if self.segments else 0

    def count_segments_before(self, position: int) -> int:
        segments = self.segments
        if segments and segments[-1].start < position:
            return len(segments)
        return count_early(len(segments), lambda number: segments[number].start < position)

    def _write(self, records: bytes, entries: list[bytes]) -> None:
        if records:
            self.disk.append(self.segments[-1], records)
            self._unsynced.append(records)
            self.end += len(records)
            for entry in entries:
                self.disk.add_to_index(self.segments[-1], entry)

    def _note_synced(self, size: int) -> None:
        void = min(size, self._void_bytes)
        self._void_bytes -= void
        size -= void
        self.synced += size
        while size > 0:
            size -= len(self._unsynced.popleft())
        if self.on_synced is not None:
            self.on_synced()

    def _read_unsynced(self, position: i64, size: i64) -> bytes:
        later: list[bytes] = []
        at = self.end
        for records in reversed(self._unsynced):
            at -= len(records)
            later.append(records[position - at :] if at < position else records)
            if at <= position:
                break
        parts: list[bytes] = []
        while later and size > 0:
            size -= len(later[-1])
            parts.append(later.pop())
        return b"".join(parts)

    def _cut(self, position: int) -> None:
        while self.segments:
            last = self.segments[-1]
            if last.start < position:
                tail = SegmentTail(self._folder, last, position)
                if tail.end < position:
                    self._note_damage(last, _CUT_SHORT)
                position = tail.end
                if position > last.start:
                    self.disk.cut(last.index_name, tail.index_bytes)
                    self.disk.cut(last.name, position - last.start)
                    for entry in tail.unindexed:
                        self.disk.add_to_index(last, entry)
                    # Or the next records' entries would join these, ahead of their fsync.
                    self.disk.finish_segment(last)
                    self._adopt(tail.state, position)
                    return
            self.disk.remove_segment(self.segments.pop())
        self.start = 0
        self._adopt(StreamState(), 0)

    def _adopt(self, state: StreamState, end: int) -> None:
        self.state = state
        self.end = self.synced = end
        self.committed = min(self.committed, end)
        self.epoch = max(self.epoch, state.last_epoch())
        self._holes = {start: stop for start, stop in self._holes.items() if stop <= end}

    def _end_of(self, number: int) -> int:
        is_last = number == len(self.segments) - 1
        return self.synced if is_last else min(self.synced, self.segments[number + 1].start)

    def _next_snapshot(self, segment: StreamSegment, position: int, segment_end: int) -> int:
        """Where records can be found again after damage at `position`."""
        data = self._folder.read(segment.name, position - segment.start, HEAD_BYTES)
        head = read_head(data, 0, position)
        if head is not None:
            return min(position + head.size, segment_end)
        index = self._folder.read(segment.index_name, 0, INDEX_MAX_BYTES)
        entry = entry_in(index, count_early_entries(index, lambda e: e.position <= position))
        if entry is None or entry.position <= position:
            return segment_end
        return min(entry.position, segment_end)

    def _note_damage(self, segment: StreamSegment, position: int) -> None:
        logger.error("%s is damaged or missing on this node's disk", segment.name)
        self._add_damage_mark(position)
        self.damaged = True
        if self.on_damage is not None:
            self.on_damage()

    def _add_damage_mark(self, position: int) -> None:
        """It precedes any cut, so that no restart takes a shortened copy for a whole one."""
        if position not in self._damage_marks:
            self._damage_marks.append(position)
            self.disk.create_mark(damage_mark_name(self.queue_id, position))

    def _replace_damage_marks(self, cut: Callable[[], None]) -> None:
        """What is written after the cut is intact, also where the damage was."""
        marks = [position for position in self._damage_marks if position != _CUT_SHORT]
        if marks:
            self._add_damage_mark(_CUT_SHORT)
        cut()
        for position in marks:
            self._damage_marks.remove(position)
            self.disk.remove(damage_mark_name(self.queue_id, position))
