"""The leader's side of replication."""

from collections import deque
from collections.abc import Callable
from typing import cast, final

from mypy_extensions import i64

from warrenmq.core.catalog.records import Placement
from warrenmq.core.log.message_batch import MessageBatch
from warrenmq.core.log.producers import forget_old_producers
from warrenmq.core.log.queue_log import QueueLog
from warrenmq.core.log.writer import LogWriter
from warrenmq.core.replication.mirror_link import MirrorLink
from warrenmq.core.replication.mirror_sender import MirrorSender
from warrenmq.core.replication.outbox import PeerOutbox
from warrenmq.core.replication.roles import STALL_CHECK_MS, LeaderRole
from warrenmq.core.runtime import Runtime


@final
class _UncommittedBatch:
    """A batch that is written but not committed."""

    def __init__(
        self, position: int, last_id: i64, wal_index: int, actions: list[Callable[[], None]]
    ) -> None:
        self.position = position
        self.last_id = last_id
        self.wal_index = wal_index
        self.actions = actions


@final
class LogLeader(LeaderRole):
    """Leads one queue's log for one epoch: writes batches, replicates them and commits them."""

    def __init__(
        self,
        runtime: Runtime,
        outbox: PeerOutbox,
        log: QueueLog,
        placement: Placement,
        on_mirror_news: Callable[[], None],
    ) -> None:
        super().__init__(runtime, placement, on_mirror_news)
        self._outbox = outbox
        self.log = log
        self.writer = LogWriter(log, placement.epoch, self._defer_write)
        self._position = 0
        self._uncommitted: deque[_UncommittedBatch] = deque()
        self._actions: list[Callable[[], None]] = []
        # The epoch's first batch is fsynced everywhere, and commits all that the leader inherited.
        self._forced = True
        self._has_unforced_writes = False
        self._closed = False
        self._has_failed = False
        # How the log stood after the last batch that was written whole.
        self._written_id: i64 = log.last_id
        self._written_sequences = dict(log.sequences)
        self.writer.open()

    def after_commit(self, action: Callable[[], None], settlements_too: bool = False) -> None:
        """Call `action` once all written so far is committed. Actions keep their order.

        A settlement normally counts as held before its fsync, as losing it only repeats a delivery.
        """
        if settlements_too and (self._has_unforced_writes or self.writer.removes_persistent):
            self._forced = True
            self.writer.open()
        if self.writer.is_open:
            self._actions.append(action)
        elif self._uncommitted:
            self._uncommitted[-1].actions.append(action)
        else:
            action()

    def after_sync(self, action: Callable[[], None]) -> None:
        """Call `action` once all written so far is committed, and fsynced at every member."""
        self._forced = True
        self.writer.open()
        self._actions.append(action)

    def is_all_committed(self) -> bool:
        return not self._uncommitted and not self.writer.is_open

    def start_sender(self, link: MirrorLink, session: int, held: list[int]) -> None:
        self._write()
        self.stop_sender(link.node)
        sender = MirrorSender(self.runtime, self._outbox, self.log, link, session)
        self.senders[link.node] = sender
        sender.begin(held, self._position)

    def close(self) -> None:
        """What the open batch holds has been applied, so it is written like any other."""
        try:
            if self._has_failed:
                self._roll_back_publishes()
            else:
                self._write()
        finally:
            self.runtime.close()
            self._closed = True
            self._uncommitted.clear()
            for sender in self.senders.values():
                sender.dismiss()
            self.senders = {}

    def halt(self) -> None:
        self.runtime.close()
        self._closed = self._has_failed = True
        self.may_deliver = False
        self._uncommitted.clear()
        # While it is open, nothing counts as committed.
        self.writer.open()

    def _roll_back_publishes(self) -> None:
        """The open batch may hold half a publish. None of it was confirmed, so it comes again."""
        log, writer = self.log, self.writer
        log.sequences = self._written_sequences
        for message_id in range(self._written_id + 1, log.last_id + 1):
            message = log.messages.get(message_id)
            if message is not None:
                writer.settle(message_id, message.size)
        removes_persistent = writer.removes_persistent
        batch = writer.cut()
        batch.added, batch.message_batch, batch.sequences = [], MessageBatch([]), {}
        log.persist(batch, removes_persistent, False)

    def _defer_write(self) -> None:
        self.runtime.defer(self._write)

    def _write(self) -> None:
        writer = self.writer
        if self._closed or not writer.is_open:
            return
        if not (
            self.senders
            or self._awaited
            or self._uncommitted
            or self._forced
            or writer.is_for_disk()
        ):
            self._commit_unwritten()
            return
        log = self.log
        forced, self._forced = self._forced, False
        removes_persistent = writer.removes_persistent
        batch = writer.cut()
        wal_index = 0
        if log.persist(batch, removes_persistent, forced):
            wal_index = log.wal.last_index
            log.wal.when_synced(wal_index, self._synced)
            self._has_unforced_writes = False
        elif removes_persistent:
            self._has_unforced_writes = True
        self._written_id = log.last_id
        if batch.sequences:
            self._written_sequences.update(batch.sequences)
            forget_old_producers(self._written_sequences)
        self._position += 1
        self._uncommitted.append(
            _UncommittedBatch(self._position, log.last_id, wal_index, self._actions)
        )
        self._actions = []
        if self.senders:
            for each in list(self.senders.values()):
                sender = cast(MirrorSender, each)
                if not sender.append(batch, self._position, forced, sender.node in self._awaited):
                    self.senders.pop(sender.node).dismiss()
        if self._awaited:
            self._stall_check.request_after(STALL_CHECK_MS)
        self._commit()

    def _commit_unwritten(self) -> None:
        """The open batch needs neither the disk nor a mirror, and nothing is ahead of it."""
        sequences = self.writer.skip()
        if sequences:
            self._written_sequences.update(sequences)
            forget_old_producers(self._written_sequences)
        self._written_id = self.log.last_id
        self._position += 1
        actions, self._actions = self._actions, []
        self._note_commit(self._position, self._written_id, actions)

    def _synced(self) -> None:
        if not self._closed:
            try:
                self._commit()
            except Exception as error:
                self.runtime.fail(error)

    def _commit(self) -> None:
        uncommitted = self._uncommitted
        held_by_all = self._position
        for node in self._awaited:
            held_by_all = min(held_by_all, self._held_by(node))
        while uncommitted:
            oldest = uncommitted[0]
            if oldest.position > held_by_all or oldest.wal_index > self.log.wal.synced_index:
                break
            uncommitted.popleft()
            self._note_commit(oldest.position, oldest.last_id, oldest.actions)

    def _note_commit(self, position: int, last_id: i64, actions: list[Callable[[], None]]) -> None:
        self._committed_position = position
        self._stall_checks = 0
        if self.log.committed_id != last_id:
            self.log.committed_id = last_id
            self.on_progress()
        for action in actions:
            action()

    def _oldest_uncommitted(self) -> int:
        return self._uncommitted[0].position if self._uncommitted else 0
