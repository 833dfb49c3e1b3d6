"""A node's message store."""

from collections.abc import Callable, Iterator
from typing import Final, final

from warrenmq.core.catalog.levels import LEVEL_0_1, LEVEL_0_2
from warrenmq.core.log.bodies.registry import Body, BodyRegistry
from warrenmq.core.log.bodies.store import BodyStore
from warrenmq.core.log.checkpoints import Checkpoints
from warrenmq.core.log.eviction import Evictor
from warrenmq.core.log.folder import Folder
from warrenmq.core.log.formats import FORMAT_0_2, STREAM_PREFIX, is_segment
from warrenmq.core.log.messages.blocks import Blocks
from warrenmq.core.log.messages.index import MessageIndex
from warrenmq.core.log.messages.page import Page
from warrenmq.core.log.queue_log import QueueLog
from warrenmq.core.log.records import WalEntry
from warrenmq.core.log.recovery import Recovery
from warrenmq.core.log.replay import replay
from warrenmq.core.log.scrubbing import Scrubber
from warrenmq.core.log.segments import Segments
from warrenmq.core.log.wal import WalWriter, WriteAheadLog
from warrenmq.core.runtime import Runtime, Timer

# Queued messages beyond this go to segments. It holds what busy queues have in flight.
MEMORY_BYTES: Final = 32 * 1024 * 1024
# A checkpoint starts at this size, which bounds the replay at a restart.
WAL_BYTES: Final = 64 * 1024 * 1024
# How soon the disk space of settled messages comes back when little is being written.
TIDY_EVERY_MS: Final = 5_000
# A segment is compacted only to win at least this share of `WAL_BYTES`: 256 KiB.
_WASTE_DIVISOR: Final = 256


@final
class Storage:
    """Opens, deletes and recovers all of a node's queue logs, and decides when to checkpoint."""

    def __init__(
        self,
        runtime: Runtime,
        folder: Folder,
        memory_bytes: int = MEMORY_BYTES,
        wal_bytes: int = WAL_BYTES,
    ) -> None:
        self._runtime = runtime
        self.folder = folder
        self._wal_bytes = wal_bytes
        self.logs: dict[int, QueueLog] = {}
        self.level = LEVEL_0_1
        # Logs that `keep_only` has yet to delete.
        self._unwanted: set[int] = set()
        self._checkpoint_wanted = False
        self._tidy_timer: Timer | None = None
        self._has_unrecorded_damage = False
        self._closed = False
        recovery = Recovery(folder)
        # Their sizes, as this start found them. Streams keep their own logs in the same folder.
        self.stream_files = {
            name: size for name, size in recovery.sizes.items() if name.startswith(STREAM_PREFIX)
        }
        self._evictor = Evictor(runtime, self.logs, memory_bytes)
        self.budget = self._evictor.budget
        self.bodies = BodyRegistry(runtime.random, self.budget)
        self._store = BodyStore(runtime, folder, self.bodies, self._body_lost)
        self._wal = WriteAheadLog(
            runtime, folder, self._store, recovery.next_wal, self._checkpoint_if_due
        )
        self._checkpoints = Checkpoints(
            runtime, folder, self.logs, self._wal, recovery.oldest_wal, wal_bytes // _WASTE_DIVISOR
        )
        self._scrubber = Scrubber(runtime, folder, self.logs, self._store)
        self._recover(recovery)

    def use_level(self, level: int) -> None:
        """Write what the cluster's feature level allows. The format never goes back."""
        self.level = level
        if level >= LEVEL_0_2:
            self._raise_format()

    def open(self, queue_id: int, durable: bool) -> QueueLog:
        if queue_id in self._unwanted:
            self.delete(queue_id)
        log = self.logs.get(queue_id)
        if log is None:
            disk = Blocks(Segments(self._runtime, self.folder, queue_id), self._store)
            log = QueueLog(queue_id, durable, WalWriter(self._wal, queue_id), disk, self.budget)
            log.damaged = self._has_unrecorded_damage and durable
            self.logs[queue_id] = log
        return log

    def delete(self, queue_id: int) -> None:
        self._unwanted.discard(queue_id)
        log = self.logs.pop(queue_id, None)
        if log is not None:
            self._checkpoints.forget(log)
            self._runtime.in_slices(_discard(log.messages, log.messages.release()))
            if log.durable:
                log.wal.delete()

    def probe_disk(self, done: Callable[[], None]) -> None:
        """Call `done` once the disk has shown that it finishes an fsync."""
        if not self._closed:
            self.folder.probe(done)

    def keep_only(self, queue_ids: set[int]) -> None:
        """Call once, with a current catalog, after opening every log that belongs here."""
        self._unwanted = set(self.logs) - queue_ids
        self._runtime.in_slices(self._delete_unwanted())
        # The damage is found again at each start until a checkpoint has noted it on the logs.
        self._checkpoint_wanted = self._has_unrecorded_damage
        self._has_unrecorded_damage = False
        self._tidy()
        self._scrubber.start()

    def close(self) -> None:
        """Put everything persistent on disk."""
        self._closed = self._evictor.is_closed = self._scrubber.is_closed = True
        if self._tidy_timer is not None:
            self._tidy_timer.cancel()
        self._checkpoints.finish()
        # After a checkpoint, damage to the last write cannot be mistaken for a torn one.
        if self._wal.file_bytes() and self._may_checkpoint():
            self._checkpoints.start()
            self._checkpoints.finish()

    def _recover(self, recovery: Recovery) -> None:
        store, sizes = self._store, recovery.sizes
        bodies = [store.adopt(place, sizes) for place in recovery.places]
        for image in recovery.images:
            self.open(image.queue_id, True).restore(image, sizes)
        for body in bodies:
            self.bodies.release(body)
        referenced = {name for log in self.logs.values() for name in log.messages.disk.own.names()}
        self._follow_format(recovery)
        for group in recovery.groups():
            self._follow_format(recovery)
            self._replay(group, sizes)
            self._evictor.evict_now()
        self._follow_format(recovery)
        self._has_unrecorded_damage = recovery.found_damage
        for log in self.logs.values():
            log.finish_recovery()
            log.damaged |= recovery.found_damage
        referenced.update(store.segments.names())
        for name in sorted(sizes):
            if is_segment(name) and name not in referenced:
                if recovery.found_damage:
                    self.folder.set_aside(name)
                self.folder.remove(name)

    def _follow_format(self, recovery: Recovery) -> None:
        if recovery.version >= FORMAT_0_2:
            self._raise_format()

    def _raise_format(self) -> None:
        self._store.is_enabled = True
        self._wal.version = FORMAT_0_2

    def _replay(self, group: list[WalEntry], sizes: dict[str, int]) -> None:
        used: list[Body] = []
        for entry in group:
            if entry.batch is not None:
                log = self.open(entry.queue_id, True)
                used += replay(log, entry.batch, entry.bodies, self._store, sizes)
            elif entry.queue_id in self.logs:
                log = self.logs.pop(entry.queue_id)
                self._checkpoints.forget(log)
                for page in log.messages.release():
                    log.messages.discard(page)
        for body in used:
            self.bodies.release(body)

    def _delete_unwanted(self) -> Iterator[None]:
        for queue_id in sorted(self._unwanted):
            if queue_id in self._unwanted and not self._closed:
                self.delete(queue_id)
                yield

    def _body_lost(self, body: Body) -> None:
        self._runtime.in_slices(self._lose_references(body))

    def _lose_references(self, body: Body) -> Iterator[None]:
        """Unless a refill brings the body back first."""
        for log in list(self.logs.values()):
            for page in log.messages.pages():
                if body.file is not None or not body.references:
                    return
                slots = [slot for slot, other in (page.bodies or {}).items() if other is body]
                if slots:
                    log.messages.disk.note_garbage()
                    log.messages.lose(page, page.unsave(slots))
                yield

    def _tidy(self) -> None:
        self._tidy_timer = self._runtime.call_later(TIDY_EVERY_MS, self._tidy)
        if self._checkpoints.may_free_space() or self._written_bytes() > self._wal_bytes // 64:
            self._checkpoint_wanted = True
        self._checkpoint_if_due()

    def _written_bytes(self) -> int:
        """Since the last checkpoint began: what a restart would read."""
        return self._wal.file_bytes() + self._store.new_bytes

    def _may_checkpoint(self) -> bool:
        return not (
            self._checkpoints.is_running or self._has_unrecorded_damage or self._wal.is_writing()
        )

    def _checkpoint_if_due(self) -> None:
        due = self._checkpoint_wanted or self._written_bytes() >= self._wal_bytes
        if due and not self._closed and self._may_checkpoint():
            self._checkpoint_wanted = False
            self._checkpoints.start()


def _discard(messages: MessageIndex, pages: list[Page]) -> Iterator[None]:
    while pages:
        messages.discard(pages.pop())
        yield
