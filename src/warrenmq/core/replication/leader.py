"""The leader's side of replication."""

from collections import deque
from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.catalog.records import Placement
from warrenmq.core.log.message_batch import MessageBatch
from warrenmq.core.log.producers import forget_old_producers
from warrenmq.core.log.queue_log import QueueLog
from warrenmq.core.log.writer import LogWriter
from warrenmq.core.replication.control import Held
from warrenmq.core.replication.mirror_link import MirrorLink
from warrenmq.core.replication.mirror_sender import MirrorSender
from warrenmq.core.replication.outbox import PeerOutbox
from warrenmq.core.runtime import Deferred, Runtime

# A joining mirror this close is waited for, which then costs the publishers one short pause.
CAUGHT_UP_BYTES: Final = 4 * 1024 * 1024
# A member that holds up a commit for this many checks leaves the set. Checks are counted instead
# of time, so that a stall of the leader itself is not held against its mirrors.
STALL_CHECK_MS: Final = 1_000
STALL_CHECKS_MAX: Final = 4

_NOT_PROPOSED: Final = 0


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
class LogLeader:
    """Leads one queue's log for one epoch: writes batches, replicates them and commits them."""

    def __init__(
        self,
        runtime: Runtime,
        outbox: PeerOutbox,
        log: QueueLog,
        placement: Placement,
        on_mirror_news: Callable[[], None],
    ) -> None:
        # The scope of all the queue's work in this epoch. It closes with the leader, or at a fault.
        self.runtime = runtime
        self._outbox = outbox
        self._on_mirror_news = on_mirror_news
        self.log = log
        self.placement = placement
        self.writer = LogWriter(log, placement.epoch, self._defer_write)
        # Called when more is committed, or `may_deliver` has changed.
        self.on_progress: Callable[[], None] = _nothing
        self.may_deliver = True
        self.senders: dict[str, MirrorSender] = {}
        # Mirrors that commits wait for although they are not in the set yet, each with the
        # placement version on which it was proposed.
        self._joining: dict[str, int] = {}
        self._awaited: list[str] = []
        self._position = 0
        self._committed_position = 0
        self._uncommitted: deque[_UncommittedBatch] = deque()
        self._actions: list[Callable[[], None]] = []
        # The epoch's first batch is fsynced everywhere, and commits all that the leader inherited.
        self._forced = True
        self._has_unforced_writes = False
        self._stall_checks = 0
        self._stall_check = Deferred(runtime, self._check_for_stall)
        self._closed = False
        self._has_failed = False
        # How the log stood after the last batch that was written whole.
        self._written_id: i64 = log.last_id
        self._written_sequences = dict(log.sequences)
        self._list_awaited()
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

    def follow_placement(self, placement: Placement) -> None:
        """A later version in the same epoch."""
        self.placement = placement
        # A proposal made on an older version has committed by now, or never will.
        self._joining = {}
        for node in [node for node in self.senders if node not in placement.mirrors]:
            self.senders.pop(node).dismiss()
        self._list_awaited()
        for sender in self.senders.values():
            self._await_if_caught_up(sender)
        self._stall_checks = 0
        self._commit()

    def start_sender(self, link: MirrorLink, session: int, held: list[int]) -> None:
        self._write()
        self.stop_sender(link.node)
        sender = self.senders[link.node] = MirrorSender(
            self.runtime, self._outbox, self.log, link, session
        )
        sender.begin(held, self._position)

    def stop_sender(self, node: str) -> None:
        if node in self.senders:
            self.senders.pop(node).close()
        if self._joining.get(node) == _NOT_PROPOSED:
            del self._joining[node]
            self._list_awaited()
            self._commit()

    def mirror_left(self, node: str, session: int) -> None:
        if node in self.senders and self.senders[node].session == session:
            self.stop_sender(node)

    def held(self, node: str, session: int, report: Held) -> None:
        sender = self.senders.get(node)
        if sender is None or sender.session != session:
            return
        self._write()
        sender.held(report)
        self._commit()
        if self.placement.in_sync.get(node) != sender.boot and sender.is_whole():
            self._await_if_caught_up(sender)
            self._on_mirror_news()

    def caught_up_mirrors(self) -> dict[str, int]:
        """The mirrors that commits wait for and that hold all that is committed, with boots."""
        return {
            node: sender.boot
            for node, sender in self.senders.items()
            if node in self._awaited
            and sender.is_whole()
            and sender.held_position >= self._committed_position
        }

    def note_proposal(self, proposal: Placement) -> None:
        """It may commit at any later time, so the mirrors that it adds are always waited for."""
        for node in proposal.in_sync:
            if node in self._joining:
                self._joining[node] = self.placement.version

    def has_open_proposal(self) -> bool:
        return self.placement.version in self._joining.values()

    def laggards(self) -> list[str]:
        if self._stall_checks < STALL_CHECKS_MAX or not self._uncommitted:
            return []
        position = self._uncommitted[0].position
        return [node for node in self._awaited if self._held_by(node) < position]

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
        """After a fault: write, send and commit nothing more."""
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
            for sender in list(self.senders.values()):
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

    def _held_by(self, node: str) -> int:
        sender = self.senders.get(node)
        return 0 if sender is None else sender.held_position

    def _await_if_caught_up(self, sender: MirrorSender) -> None:
        if (
            sender.node not in self._awaited
            and sender.is_whole()
            and sender.lag_bytes <= CAUGHT_UP_BYTES
        ):
            self._joining[sender.node] = _NOT_PROPOSED
            self._list_awaited()

    def _list_awaited(self) -> None:
        members = [node for node in self.placement.in_sync if node != self.placement.leader]
        self._awaited = members + list(self._joining)

    def _check_for_stall(self) -> None:
        if not self._uncommitted:
            return
        self._stall_check.request_after(STALL_CHECK_MS)
        self._stall_checks += 1
        laggards = self.laggards()
        for node in laggards:
            # It must start a new session before it is waited for again.
            if node in self.senders:
                self.senders[node].dismiss()
            self.stop_sender(node)
        if laggards:
            self._on_mirror_news()


def _nothing() -> None:
    pass
