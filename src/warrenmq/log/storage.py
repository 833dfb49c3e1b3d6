"""All of a node's queue logs: recovery, the memory budget and checkpoints."""

from collections.abc import Callable
from typing import Final, final

from warrenmq.log.folder import Folder
from warrenmq.log.formats import CHECKPOINT, file_header, frame_header, is_segment, wal_name
from warrenmq.log.log_records import CheckpointHead, WalEntry, encode
from warrenmq.log.messages import MemoryBudget
from warrenmq.log.queue_log import QueueLog
from warrenmq.log.recovery import Recovery
from warrenmq.log.segments import Segments
from warrenmq.log.wal import WriteAheadLog
from warrenmq.runtime import Runtime, Timer

# Queued messages beyond this go to segments. It holds what busy queues have in flight.
MEMORY_BYTES: Final = 32 * 1024 * 1024
# A message this large may exceed the budget for a moment. With a consumer waiting it is then
# gone before it has been written out for nothing.
LARGE_BYTES: Final = 8 * 1024 * 1024
LARGE_GRACE_MS: Final = 2_000
# A checkpoint starts at this size, which bounds the replay at a restart.
WAL_BYTES: Final = 64 * 1024 * 1024
# How soon the disk space of settled messages comes back when little is being written.
TIDY_EVERY_MS: Final = 5_000


@final
class Storage:
    def __init__(
        self,
        runtime: Runtime,
        folder: Folder,
        memory_bytes: int = MEMORY_BYTES,
        wal_bytes: int = WAL_BYTES,
    ) -> None:
        self._runtime = runtime
        self._folder = folder
        self._wal_bytes = wal_bytes
        self.logs: dict[int, QueueLog] = {}
        self._checkpointing = False
        self._checkpoint_wanted = False
        self._tidy_timer: Timer | None = None
        self._grace_bytes = 0
        self._grace_timer: Timer | None = None
        self._closed = False
        # Files to delete after the next checkpoint, and after the one being written.
        self._retired: list[str] = []
        self._retiring: list[str] = []
        # The last id and message count of each log with segments, at the last checkpoint.
        self._checkpointed_counts: dict[int, tuple[int, int]] = {}
        recovery = Recovery(folder)
        self._oldest_wal = recovery.oldest_wal
        self._tainted = False
        self._budget = MemoryBudget(memory_bytes, self._defer_eviction)
        self._wal = WriteAheadLog(runtime, folder, recovery.next_wal, self._checkpoint_if_due)
        self._recover(recovery)

    def open(self, queue_id: int, durable: bool) -> QueueLog:
        log = self.logs.get(queue_id)
        if log is None:
            segments = Segments(self._runtime, self._folder, queue_id)
            log = QueueLog(queue_id, durable, self._wal, segments, self._budget)
            log.damaged = self._tainted and durable
            self.logs[queue_id] = log
        return log

    def delete(self, queue_id: int) -> None:
        if self._forget(queue_id):
            self._wal.append(WalEntry(queue_id, None))

    def probe_disk(self, done: Callable[[], None]) -> None:
        """Call `done` once the disk has shown that it finishes an fsync."""
        if not self._closed:
            self._folder.probe(done)

    def keep_only(self, queue_ids: set[int]) -> None:
        """Call once, with a current catalog, after opening every log that belongs here."""
        for queue_id in [known for known in self.logs if known not in queue_ids]:
            self.delete(queue_id)
        # The damage is found again at each start until a checkpoint has noted it on the logs.
        self._checkpoint_wanted = self._tainted
        self._tainted = False
        self._tidy()

    def close(self) -> None:
        """Put everything persistent on disk."""
        self._closed = True
        if self._tidy_timer is not None:
            self._tidy_timer.cancel()
        self._folder.finish()
        self._wal.write()
        self._folder.finish()
        # After a checkpoint, damage to the last write cannot be mistaken for a torn one.
        self._checkpoint_wanted = self._wal.file_bytes > 0
        self._checkpoint_if_due()
        self._folder.finish()

    def _recover(self, recovery: Recovery) -> None:
        for image in recovery.images:
            self.open(image.queue_id, True).restore(image, recovery.sizes)
        referenced = {n for log in self.logs.values() for n in log.messages.segments.names()}
        for group in recovery.groups():
            for entry in group:
                if entry.batch is None:
                    self._forget(entry.queue_id)
                else:
                    self.open(entry.queue_id, True).apply(entry.batch)
            self._evict()
        self._tainted = recovery.tainted
        for log in self.logs.values():
            log.finish_recovery()
            log.damaged |= recovery.tainted
        for name in sorted(recovery.sizes):
            if is_segment(name) and name not in referenced:
                if recovery.tainted:
                    self._folder.set_aside(name)
                self._folder.remove(name)

    def _forget(self, queue_id: int) -> bool:
        """Returns whether the disk may know of the log."""
        log = self.logs.pop(queue_id, None)
        if log is None:
            return False
        log.messages.release()
        self._retired += log.messages.segments.names()
        return log.durable

    def _defer_eviction(self) -> None:
        self._runtime.defer_write(self._evict_unless_passing)

    def _evict_unless_passing(self) -> None:
        budget = self._budget
        if budget.largest >= LARGE_BYTES:
            self._end_grace()
            self._grace_bytes = budget.largest
            self._grace_timer = self._runtime.clock.call_later(LARGE_GRACE_MS, self._evict)
        budget.largest = 0
        budget.exceeded = False
        if budget.used > budget.limit + self._grace_bytes:
            self._evict()

    def _end_grace(self) -> None:
        self._grace_bytes = 0
        if self._grace_timer is not None:
            self._grace_timer.cancel()
            self._grace_timer = None

    def _evict(self) -> None:
        budget = self._budget
        self._end_grace()
        if budget.used > budget.limit and not self._closed:
            target = budget.limit * 3 // 4
            holding = [log.messages for log in self.logs.values() if log.messages.weight]
            for messages in sorted(holding, key=lambda messages: -messages.weight):
                if budget.used > target:
                    messages.evict(budget.used - target)

    def _tidy(self) -> None:
        self._tidy_timer = self._runtime.clock.call_later(TIDY_EVERY_MS, self._tidy)
        if (
            self._retired
            or self._oldest_wal < self._wal.number
            or self._wal.file_bytes > self._wal_bytes // 64
            or self._segment_users() != self._checkpointed_counts
        ):
            self._checkpoint_wanted = True
        self._checkpoint_if_due()

    def _segment_users(self) -> dict[int, tuple[int, int]]:
        return {
            log.queue_id: (log.last_id, log.messages.count)
            for log in self.logs.values()
            if log.messages.segments.exist()
        }

    def _checkpoint_if_due(self) -> None:
        due = self._checkpoint_wanted or self._wal.file_bytes >= self._wal_bytes
        if due and not (self._checkpointing or self._tainted or self._wal.is_writing()):
            self._checkpoint()

    def _checkpoint(self) -> None:
        """Entries not yet written are both in the images and replayed: replay is idempotent."""
        self._checkpointing = True
        self._checkpoint_wanted = False
        self._wal.start_next_file()
        payloads: list[bytes] = []
        unsynced: list[str] = []
        for log in self.logs.values():
            segments = log.messages.segments
            if log.durable or segments.exist():
                image = log.image()
                in_use = {block.segment for page in image.pages for block in page.blocks}
                self._retired += segments.retire_all_but(in_use)
                if log.durable:
                    payloads.append(encode(image))
                    unsynced += segments.take_unsynced()
        salt = self._runtime.random.getrandbits(32)
        parts = [file_header(salt)]
        for payload in [encode(CheckpointHead(self._wal.number, len(payloads))), *payloads]:
            parts += [frame_header(payload, salt), payload]
        self._retiring = self._retired + [
            wal_name(number) for number in range(self._oldest_wal, self._wal.number)
        ]
        self._retired = []
        self._oldest_wal = self._wal.number
        self._checkpointed_counts = self._segment_users()
        self._folder.replace_durably(CHECKPOINT, parts, unsynced, self._checkpoint_written)

    def _checkpoint_written(self) -> None:
        self._checkpointing = False
        for name in self._retiring:
            self._folder.remove(name)
        self._retiring = []
