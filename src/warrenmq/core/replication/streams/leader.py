"""The leader's side of a stream's replication."""

from collections import deque
from collections.abc import Callable
from typing import Final, cast, final

from mypy_extensions import i64

from warrenmq.core.catalog.queue_settings import QueueSettings
from warrenmq.core.catalog.records import Placement
from warrenmq.core.replication.mirror_link import MirrorLink
from warrenmq.core.replication.outbox import PeerOutbox
from warrenmq.core.replication.roles import STALL_CHECK_MS, LeaderRole
from warrenmq.core.replication.streams.sender import StreamSender
from warrenmq.core.runtime import Deferred, Runtime
from warrenmq.core.streams.chunks import (
    MESSAGES,
    NO_MESSAGES,
    SEGMENT,
    SNAPSHOT,
    TRACKING,
    ChunkContent,
    make_record,
)
from warrenmq.core.streams.log import StreamLog

# How often the age of the oldest segment is looked at.
AGE_CHECK_MS: Final = 5_000
# Each step of retention removes no more, since all of a stream's writes wait behind it.
_SEGMENTS_PER_STEP: Final = 16
# A segment holds as much as its snapshot has beyond this, however small segments are to be.
# Otherwise each small write could cost megabytes of names, in memory and on every disk.
_FREE_SNAPSHOT_BYTES: Final = 4096


@final
class StreamEnd:
    """How a stream stands after a record."""

    def __init__(self, log: StreamLog) -> None:
        self.position: i64 = log.end
        self.next_offset: i64 = log.state.next_offset
        self.last_chunk_offset: i64 = log.state.last_chunk_offset
        self.timestamp_ms: i64 = log.state.timestamp_ms
        self.actions: list[Callable[[], None]] = []


@final
class StreamLogLeader(LeaderRole):
    """Writes a stream's records, replicates and commits them, and drops the oldest."""

    def __init__(
        self,
        runtime: Runtime,
        outbox: PeerOutbox,
        log: StreamLog,
        placement: Placement,
        on_mirror_news: Callable[[], None],
    ) -> None:
        super().__init__(runtime, placement, on_mirror_news)
        self._outbox = outbox
        self.log = log
        self.settings = QueueSettings()
        self._uncommitted: deque[StreamEnd] = deque()
        # None until the epoch's first record is committed, and with it all that was inherited.
        self.committed: StreamEnd | None = None
        self._sending = Deferred(runtime, self._send_news)
        self._retention = Deferred(runtime, self._retain)
        self._age_check = Deferred(runtime, self._retain)
        # Where the current segment's own snapshot ends. That does not count towards its size.
        self._segment_filled_from: i64 = log.segments[-1].start if log.segments else 0
        self._segment_min_bytes: i64 = 0
        log.epoch = placement.epoch
        log.on_synced = self._synced
        log.mark_whole()
        self._write_snapshot(SNAPSHOT if log.segments else SEGMENT)
        self._note_written()

    def configure(self, settings: QueueSettings) -> None:
        self.settings = settings
        self._retention.request()

    def write(self, content: ChunkContent, tracking: bytes) -> None:
        self._write_at(self.runtime.wall_ms(), content, tracking)

    def write_restored(
        self, content: ChunkContent, tracking: bytes, first_offset: int, timestamp_ms: int
    ) -> None:
        """`first_offset` may lie beyond the stream's end."""
        log = self.log
        if first_offset > log.state.next_offset:
            was_empty, start = not log.state.next_offset, log.end
            log.state.next_offset = first_offset
            self._write_snapshot(SEGMENT)
            if was_empty:
                self._note_written()
                self.after_commit(lambda: log.drop_before(start))
        self._write_at(min(timestamp_ms, self.runtime.wall_ms()), content, tracking)

    def _write_at(self, wall_ms: int, content: ChunkContent, tracking: bytes) -> None:
        log = self.log
        filled = log.end - self._segment_filled_from
        if filled >= self.settings.segment_bytes and filled >= self._segment_min_bytes:
            self._write_snapshot(SEGMENT)
        elif log.end >= log.state.snapshot_due_at:
            self._write_snapshot(SNAPSHOT)
        if content.count:
            # Times never fall, so that they can be searched.
            timestamp_ms = max(log.state.timestamp_ms, wall_ms)
            self._append(MESSAGES, timestamp_ms, content, tracking)
        else:
            self._append(TRACKING, log.state.timestamp_ms, content, tracking)
        self._note_written()

    def after_commit(self, action: Callable[[], None]) -> None:
        """Call `action` once all written so far is committed. Actions keep their order."""
        if self._uncommitted:
            self._uncommitted[-1].actions.append(action)
        elif not self.runtime.is_closed:
            action()

    def when_established(self, action: Callable[[], None]) -> None:
        """Call `action` once `committed` is known."""
        if self.committed is not None:
            action()
        elif self._uncommitted:
            self._uncommitted[0].actions.append(action)

    def start_sender(self, link: MirrorLink, session: int, held: list[int]) -> None:
        self.stop_sender(link.node)
        sender = StreamSender(self.runtime, self._outbox, self.log, link, session)
        self.senders[link.node] = sender
        sender.begin(held)
        self._sending.request()

    def close(self) -> None:
        self.halt()
        for sender in self.senders.values():
            sender.dismiss()
        self.senders = {}

    def halt(self) -> None:
        self.runtime.close()
        self.may_deliver = False
        self._uncommitted.clear()
        self.log.on_synced = None

    def _write_snapshot(self, kind: int) -> None:
        state = self.log.state
        snapshot = state.snapshot(self.log.start)
        self._append(kind, state.timestamp_ms, NO_MESSAGES, snapshot)
        if kind == SEGMENT:
            self._segment_filled_from = self.log.end
            self._segment_min_bytes = len(snapshot) - _FREE_SNAPSHOT_BYTES

    def _append(self, kind: int, timestamp_ms: int, content: ChunkContent, tracking: bytes) -> None:
        log = self.log
        offset = log.state.next_offset
        log.append(make_record(log.end, kind, log.epoch, timestamp_ms, offset, content, tracking))

    def _note_written(self) -> None:
        self._uncommitted.append(StreamEnd(self.log))
        if self.senders:
            self._sending.request()
        if self._awaited:
            self._stall_check.request_after(STALL_CHECK_MS)

    def _send_news(self) -> None:
        for sender in self.senders.values():
            cast(StreamSender, sender).send_news(sender.node in self._awaited)

    def _synced(self) -> None:
        self.runtime.run(self._commit)

    def _oldest_uncommitted(self) -> int:
        return self._uncommitted[0].position if self._uncommitted else 0

    def _commit(self) -> None:
        log, uncommitted = self.log, self._uncommitted
        held_by_all: int = log.synced
        for node in self._awaited:
            held_by_all = min(held_by_all, self._held_by(node))
        if not uncommitted or uncommitted[0].position > held_by_all:
            return
        while uncommitted and uncommitted[0].position <= held_by_all:
            end = self.committed = uncommitted.popleft()
            self._committed_position = end.position
            log.commit(end.position, end.last_chunk_offset)
            actions, end.actions = end.actions, []
            for action in actions:
                action()
        self._stall_checks = 0
        self.on_progress()
        if self.senders:
            self._sending.request()
        if len(log.segments) > 1 and self._count_expired():
            self._retention.request()
        self._watch_age()

    def _retain(self) -> None:
        count = self._count_expired()
        if count:
            self.log.drop_before(self.log.segments[count].start)
            self._sending.request()
        if count == _SEGMENTS_PER_STEP:
            self.runtime.call_later(1, self._retain)
        self._watch_age()

    def _watch_age(self) -> None:
        if self.settings.max_age_ms is not None and len(self.log.segments) > 1:
            self._age_check.request_after(AGE_CHECK_MS)

    def _count_expired(self) -> int:
        """The last segment always stays."""
        log, size_max, age_ms = self.log, self.settings.max_length_bytes, self.settings.max_age_ms
        count = 0
        while count < min(_SEGMENTS_PER_STEP, len(log.segments) - 1):
            # That has the time of the last message before it.
            following = log.segments[count + 1].first
            is_excess = size_max is not None and log.end - log.segments[count].start > size_max
            is_old = age_ms is not None and following.timestamp_ms < self.runtime.wall_ms() - age_ms
            if following.position >= log.committed or not (is_excess or is_old):
                break
            count += 1
        return count
