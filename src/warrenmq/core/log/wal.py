"""The write-ahead log: one per node, so that one fsync serves every queue."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Final, final

from msgspec.structs import replace
from mypy_extensions import i64

from warrenmq.core.log.bodies.registry import Body
from warrenmq.core.log.bodies.store import BodyStore
from warrenmq.core.log.folder import Folder
from warrenmq.core.log.formats import FORMAT_0_1
from warrenmq.core.log.large_entries import (
    ENTRY_MAX_BYTES,
    encode_group,
    encode_large_entry,
    split_batch,
)
from warrenmq.core.log.message_batch import MessageBatch
from warrenmq.core.log.records import LogBatch, WalEntry
from warrenmq.core.log.wal_files import WalFile
from warrenmq.core.runtime import Deferred, Runtime

# Settlements that nobody waits for share the next publish's fsync instead of delaying it with
# their own. A crash within this time redelivers their messages.
IDLE_WRITE_AFTER_MS: Final = 10
# The weight of what one turn encodes. More waits for the next group; a single entry that is
# larger is a group of its own, and is encoded in slices.
GROUP_BYTES: Final = 8 * 1024 * 1024
# What an entry weighs without messages. This bounds the commits that follow one fsync.
_ENTRY_BYTES: Final = 4 * 1024


@final
class _PendingEntry:
    """An entry that is not on disk yet."""

    def __init__(self, writer: "WalWriter", index: i64, entry: WalEntry) -> None:
        self.writer = writer
        self.index = index
        self.entry = entry
        self.weight: i64 = _ENTRY_BYTES
        # The stored bodies that its messages go without, by the positions of those messages.
        self.bodies: dict[int, Body] | None = None


@final
class WriteAheadLog:
    """Writes all queues' entries by group commit: what arrives during one fsync shares the next.

    A group is one frame, so only the last frame of the last file can be torn.
    """

    def __init__(
        self,
        runtime: Runtime,
        folder: Folder,
        store: BodyStore,
        number: int,
        on_written: Callable[[], None],
    ) -> None:
        self.runtime = runtime
        self._folder = folder
        self.store = store
        self._on_written = on_written
        self.number = number
        self.version = FORMAT_0_1
        self._file: WalFile | None = None
        self._previous_end = 0
        self._queued: deque[_PendingEntry] = deque()
        self._group: list[_PendingEntry] = []
        self._encoding: Iterator[None] | None = None
        # How many of the queued entries, from the first on, someone may be waiting for.
        self._awaited: i64 = 0
        self._next_write = Deferred(runtime, self._write)
        self._idle_write = Deferred(runtime, self._write_idle)
        # Those with entries that are not on disk yet. A dictionary, to keep their order.
        self.busy_writers: dict[WalWriter, None] = {}

    def enqueue(self, pending: _PendingEntry) -> None:
        self._queued.append(pending)
        self._idle_write.request_after(IDLE_WRITE_AFTER_MS)

    def request_sync(self) -> None:
        self._awaited = len(self._queued)
        self._next_write.request_write()

    def is_writing(self) -> bool:
        return bool(self._group)

    def file_bytes(self) -> i64:
        return 0 if self._file is None else self._file.end

    def start_next_file(self) -> None:
        if self._file is not None:
            self.number += 1
            self._previous_end = self._file.end
            self._file = None

    def flush(self) -> None:
        """Write all there is, without the event loop. Returns early if the disk has failed."""
        self._folder.finish()
        while self._encoding is not None or (self._queued and not self._group):
            self._awaited = len(self._queued)
            self._write()
            for _ in self._encoding or ():
                pass
            self._folder.finish()

    def _write(self) -> None:
        queued, group = self._queued, self._group
        if group or not queued:
            return
        if self._file is not None and self._file.version != self.version:
            self.start_next_file()
        file = self._file
        if file is None:
            salt = self.runtime.random.getrandbits(32)
            file = self._file = WalFile(
                self._folder, self.number, self.version, salt, self._previous_end
            )
        weight: i64 = 0
        while queued and (not group or weight + queued[0].weight <= GROUP_BYTES):
            pending = queued.popleft()
            group.append(pending)
            weight += pending.weight
            if pending.bodies is not None:
                self._pin_body_segments(pending.entry)
        self._awaited = max(0, self._awaited - len(group))
        if weight > GROUP_BYTES:
            job = self._encoding = self._write_large(file, group[0].entry)
            self.runtime.in_slices(job)
        else:
            file.write(encode_group([pending.entry for pending in group]), self._group_synced)

    def _pin_body_segments(self, entry: WalEntry) -> None:
        """A checkpoint that is under way does not replace this entry, so it may not free them."""
        for _, place in entry.bodies:
            file = self.store.segments.files.get(place.segment)
            if file is not None:
                file.is_touched = True

    def _write_large(self, file: WalFile, entry: WalEntry) -> Iterator[None]:
        payload = yield from encode_large_entry(entry)
        self._encoding = None
        file.write(payload, self._group_synced)

    def _write_idle(self) -> None:
        if self._queued:
            self.request_sync()

    def _group_synced(self) -> None:
        group, self._group = self._group, []
        for pending in group:
            pending.writer.note_synced(pending)
        self._on_written()
        if self._awaited:
            self._write()
        for pending in group:
            pending.writer.wake()


@final
class WalWriter:
    """Appends one queue's entries to the write-ahead log, and tracks which are on disk.

    Its entries keep their order, but those of other queues pass while it waits for a body's fsync.
    """

    def __init__(self, wal: WriteAheadLog, queue_id: int) -> None:
        self._wal = wal
        self._queue_id = queue_id
        # Entries are numbered from 1. Those up to `synced_index` are on disk.
        self.last_index: i64 = 0
        self.synced_index: i64 = 0
        # Lists, as an empty deque takes ten times the memory and a node has many idle queues.
        self._held_back: list[_PendingEntry] = []
        self._waiters: list[tuple[int, Callable[[], None]]] = []

    def append(self, batch: LogBatch) -> None:
        if batch.message_batch.weight() <= ENTRY_MAX_BYTES:
            self._add(batch)
        else:
            for part in split_batch(batch):
                self._add(part)

    def delete(self) -> None:
        """Write that the copy is gone. It passes what is held back, which no longer matters."""
        for pending in self._held_back:
            self._release(pending)
        self._held_back = []
        self._add(None)

    def when_synced(self, index: int, action: Callable[[], None]) -> None:
        """Call `action` once the entry is on disk, and have it written without delay."""
        if index <= self.synced_index:
            self._wal.runtime.defer(action)
        else:
            self._waiters.append((index, action))
            self._wal.request_sync()

    def note_synced(self, pending: _PendingEntry) -> None:
        self.synced_index = pending.index
        self._release(pending)
        if self.synced_index == self.last_index:
            del self._wal.busy_writers[self]

    def wake(self) -> None:
        if self._waiters:
            waiters, self._waiters = self._waiters, []
            due: list[Callable[[], None]] = []
            for index, action in waiters:
                if index <= self.synced_index:
                    due.append(action)
                else:
                    self._waiters.append((index, action))
            for action in due:
                action()

    def _add(self, batch: LogBatch | None) -> None:
        self.last_index += 1
        self._wal.busy_writers[self] = None
        pending = _PendingEntry(self, self.last_index, WalEntry(self._queue_id, batch))
        if batch is not None:
            message_batch = batch.message_batch
            if message_batch.has_large() and self._wal.store.is_enabled:
                message_batch = self._leave_out_bodies(pending, batch)
            pending.weight += message_batch.weight() + 4 * len(batch.settled)
        if pending.bodies is None and not self._held_back:
            self._wal.enqueue(pending)
        else:
            self._held_back.append(pending)
            if len(self._held_back) == 1:
                self._enqueue_held_back()

    def _leave_out_bodies(self, pending: _PendingEntry, batch: LogBatch) -> MessageBatch:
        store = self._wal.store
        bodies: dict[int, Body] = {}
        for position in batch.message_batch.large_positions():
            body = store.bodies.use(batch.message_batch.messages[position].body)
            if store.store_if_worthwhile(body):
                bodies[position] = body
            else:
                store.bodies.release(body)
        if not bodies:
            return batch.message_batch
        message_batch = batch.message_batch.without_bodies(list(bodies))
        pending.bodies = bodies
        pending.entry.batch = replace(batch, message_batch=message_batch)
        return message_batch

    def _enqueue_held_back(self) -> None:
        """An entry may not reach the disk before its bodies, or a crash would look like damage."""
        store = self._wal.store
        while self._held_back:
            pending = self._held_back[0]
            bodies = pending.bodies or {}
            for body in bodies.values():
                if not store.is_synced(body):
                    if body.file is not None:
                        store.sync(body.file, self._enqueue_held_back)
                    return
            pending.entry.bodies = [(at, store.place_of(body)) for at, body in bodies.items()]
            self._wal.enqueue(self._held_back.pop(0))
            self._wal.request_sync()

    def _release(self, pending: _PendingEntry) -> None:
        if pending.bodies is not None:
            for body in pending.bodies.values():
                self._wal.store.bodies.release(body)
