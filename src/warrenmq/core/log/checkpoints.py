"""Checkpoints, which replace older write-ahead log files, and compact and free segments."""

from collections.abc import Callable, Iterator
from typing import Final, final

from warrenmq.core.log.bodies.store import BodyStore, stored_bytes
from warrenmq.core.log.folder import Folder
from warrenmq.core.log.formats import CHECKPOINT, file_header, frame_header, wal_name
from warrenmq.core.log.messages.index import MessageIndex
from warrenmq.core.log.messages.page import Page
from warrenmq.core.log.messages.slots import PERSISTENT
from warrenmq.core.log.queue_log import QueueLog
from warrenmq.core.log.records import BodyPlace, BodyTable, CheckpointHead, encode, encode_image
from warrenmq.core.log.segments import SegmentFile
from warrenmq.core.log.wal import WriteAheadLog
from warrenmq.core.runtime import Runtime

# How much one checkpoint reads in order to compact, as the log grows while it does. The next
# goes on from there.
COMPACTION_BYTES: Final = 64 * 1024 * 1024
_READ_COST_BYTES: Final = 4 * 1024
_ITEMS_PER_STEP: Final = 256


@final
class _LogSnapshot:
    """One log's part of a checkpoint. Later checkpoints reuse it until the log changes."""

    def __init__(self, log: QueueLog) -> None:
        self.log = log
        self.frame = b""
        # These change without a batch.
        self.committed_id = 0
        self.damaged = False
        # The shared segments that it uses, and how many bytes of each.
        self.shared: dict[SegmentFile, int] = {}

    def is_current(self) -> bool:
        log = self.log
        if log.is_changed or log.messages.disk.are_changed:
            return False
        if self.shared and any(file.is_sparse for file in self.shared):
            return False
        return self.committed_id == log.committed_id and self.damaged == log.damaged


@final
class Checkpoints:
    """Writes checkpoints. Each is made in slices, so the logs change while it reads them.

    All those changes go to the log file that began with it, and it takes effect only once they
    are on disk. Replaying them then ends in the same state, whichever of them it saw.
    """

    def __init__(
        self,
        runtime: Runtime,
        folder: Folder,
        logs: dict[int, QueueLog],
        wal: WriteAheadLog,
        oldest_wal: int,
        waste_bytes: int,
    ) -> None:
        self._runtime = runtime
        self._folder = folder
        self._logs = logs
        self._wal = wal
        self._store: BodyStore = wal.store
        self._oldest_wal = oldest_wal
        self._waste_bytes = waste_bytes
        self._salt = runtime.random.getrandbits(32)
        self._snapshots: dict[int, _LogSnapshot] = {}
        # Files that the next checkpoint does without.
        self._retired: list[str] = []
        self._may_free_more = False
        self.is_running = False
        # Of the one that is running.
        self._job: Iterator[None] | None = None
        self._frames: list[bytes] = []
        self._to_sync: dict[SegmentFile, int] = {}
        self._retiring: list[str] = []
        self._compaction_left = 0
        # How many writes it waits for, or -1 when they are yet to be counted.
        self._awaited = 0

    def forget(self, log: QueueLog) -> None:
        snapshot = self._snapshots.pop(log.queue_id, None)
        self._may_free_more |= snapshot is not None and bool(snapshot.shared)
        self._retired += log.messages.disk.own.names()

    def may_free_space(self) -> bool:
        return (
            self._may_free_more
            or bool(self._retired)
            or self._oldest_wal < self._wal.number
            or self._store.has_garbage
            or self._store.bodies.has_garbage
        )

    def start(self) -> None:
        """Only while none is running, and the log is not being written."""
        wal, store = self._wal, self._store
        self.is_running = True
        wal.start_next_file()
        self._retiring = self._retired + [wal_name(n) for n in range(self._oldest_wal, wal.number)]
        self._retired = []
        self._oldest_wal = wal.number
        self._compaction_left = COMPACTION_BYTES
        self._may_free_more = store.has_garbage = store.bodies.has_garbage = False
        store.new_bytes = 0
        store.segments.start_count()
        job = self._job = self._snapshot_all()
        self._runtime.in_slices(job)

    def finish(self) -> None:
        """Complete the one that is running, if any, without the event loop."""
        self._compaction_left = 0
        for _ in self._job or ():
            pass
        self._await_writes()
        self._wal.flush()
        for _ in self._job or ():
            pass
        self._folder.finish()

    def _snapshot_all(self) -> Iterator[None]:
        # First, so that no body is freed that this checkpoint has referred to.
        yield from self._sweep_bodies()
        for position, log in enumerate(list(self._logs.values()), 1):
            if self._is_open(log):
                snapshot = self._snapshots.get(log.queue_id)
                if snapshot is None or not snapshot.is_current():
                    snapshot = _LogSnapshot(log)
                    yield from self._snapshot_log(snapshot)
                self._include(snapshot)
            if position % _ITEMS_PER_STEP == 0:
                yield
        yield from self._list_bodies()
        # After the open batches, which the snapshots may show, have been given to the log.
        self._awaited = -1
        self._runtime.defer(self._await_writes)

    def _is_open(self, log: QueueLog) -> bool:
        return self._logs.get(log.queue_id) is log

    def _sweep_bodies(self) -> Iterator[None]:
        store = self._store
        for position, body in enumerate(list(store.stored.values()), 1):
            file = body.file
            if file is None:
                continue
            if not (body.users or body.references):
                store.drop(body)
            elif file.is_sparse and self._may_compact(body.size):
                store.move(body)
                yield
            if position % _ITEMS_PER_STEP == 0:
                yield

    def _list_bodies(self) -> Iterator[None]:
        store = self._store
        bodies = list(store.stored.values())
        for start in range(0, len(bodies), _ITEMS_PER_STEP):
            places: list[BodyPlace] = []
            for body in bodies[start : start + _ITEMS_PER_STEP]:
                if body.file is not None:
                    body.file.live += stored_bytes(body)
                    self._require_sync(body.file)
                    places.append(store.place_of(body))
            self._frames.append(self._frame(encode(BodyTable(places))))
            yield

    def _snapshot_log(self, snapshot: _LogSnapshot) -> Iterator[None]:
        log = snapshot.log
        messages, disk = log.messages, log.messages.disk
        log.is_changed = disk.are_changed = False
        disk.own.start_count()
        images: list[bytes] = []
        for page in messages.pages():
            yield from self._compact(messages, page)
            # The last pass over the page and its image must be one step.
            while messages.has_page(page) and page.save(PERSISTENT, 0) > 0:
                yield
            if messages.has_page(page):
                images.append(page.image())
                self._count(snapshot, page)
            yield
        if not self._is_open(log):
            return
        if disk.own.files:
            self._retiring += disk.own.end_count(self._waste_bytes)
            if disk.own.may_shrink(self._waste_bytes):
                self._may_free_more = disk.are_changed = True
        if log.durable:
            image = encode_image(log.queue_id, images, log.state(), log.damaged)
            snapshot.frame = self._frame(image)
        snapshot.committed_id = log.committed_id
        snapshot.damaged = log.damaged
        self._snapshots[log.queue_id] = snapshot
        yield

    def _compact(self, messages: MessageIndex, page: Page) -> Iterator[None]:
        for block in list(page.blocks):
            if (
                messages.has_page(page)
                and messages.disk.file_of(block).is_sparse
                and block in page.blocks
                and page.live_bytes(block)
                and self._may_compact(block.length)
            ):
                messages.lose(page, page.rewrite(block))
                yield

    def _may_compact(self, size: int) -> bool:
        self._compaction_left -= size + _READ_COST_BYTES
        return self._compaction_left > 0

    def _count(self, snapshot: _LogSnapshot, page: Page) -> None:
        log = snapshot.log
        for block in page.blocks:
            file = log.messages.disk.file_of(block)
            if block.shared:
                snapshot.shared[file] = snapshot.shared.get(file, 0) + page.live_bytes(block)
            else:
                file.live += page.live_bytes(block)
                if log.durable:
                    self._require_sync(file)

    def _include(self, snapshot: _LogSnapshot) -> None:
        if snapshot.frame:
            self._frames.append(snapshot.frame)
        for file, size in snapshot.shared.items():
            file.live += size
            if snapshot.frame:
                self._require_sync(file)

    def _require_sync(self, file: SegmentFile) -> None:
        if file.synced < file.size:
            self._to_sync[file] = file.size

    def _frame(self, payload: bytes) -> bytes:
        return frame_header(payload, self._salt) + payload

    def _await_writes(self) -> None:
        if self._awaited >= 0:
            return
        self._awaited = 1
        for writer in list(self._wal.busy_writers):
            writer.when_synced(writer.last_index, self._expect_write())
        for file in self._to_sync:
            if self._store.is_writing(file):
                self._store.sync(file, self._expect_write())
        self._write_done()

    def _expect_write(self) -> Callable[[], None]:
        self._awaited += 1
        return self._write_done

    def _write_done(self) -> None:
        self._awaited -= 1
        if not self._awaited:
            self._write()

    def _write(self) -> None:
        shared = self._store.segments
        self._retiring += shared.end_count(self._waste_bytes)
        self._may_free_more |= shared.may_shrink(self._waste_bytes)
        head = self._frame(encode(CheckpointHead(self._oldest_wal, len(self._frames))))
        parts = [file_header(self._salt, self._wal.version), head, *self._frames]
        self._frames = []
        unsynced = [file.name for file in self._to_sync]
        self._folder.replace_durably(CHECKPOINT, parts, unsynced, self._written)

    def _written(self) -> None:
        for file, size in self._to_sync.items():
            file.synced = max(file.synced, size)
        self._to_sync = {}
        self.is_running = False
        job = self._job = self._remove(self._retiring)
        self._runtime.in_slices(job)

    def _remove(self, names: list[str]) -> Iterator[None]:
        for position, name in enumerate(names, 1):
            self._folder.remove(name)
            if position % _ITEMS_PER_STEP == 0:
                yield
