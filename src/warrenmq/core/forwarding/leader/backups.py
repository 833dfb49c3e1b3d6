"""A leader's answers to the steps of backups and restores."""

# Interpreted: only a backup or a restore uses it.

from typing import Final

from warrenmq.core.catalog.records import Queue
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.forwarding.backup.reading import SnapshotReader
from warrenmq.core.forwarding.backup.records import (
    UNMARKED,
    Excerpt,
    LoadMessages,
    ReadMark,
    ReadSnapshot,
    RenewSnapshot,
    SetMark,
    TakeSnapshot,
)
from warrenmq.core.forwarding.backup.snapshots import QueueSnapshots
from warrenmq.core.forwarding.browsing.view import QueueView
from warrenmq.core.forwarding.control import Backup, BackupAnswer
from warrenmq.core.forwarding.leader.session import NodeSession
from warrenmq.core.log.records import ProducerSequence
from warrenmq.core.queues.rules import QueueRules
from warrenmq.core.replication.leader import LogLeader

# A restore stands in the log as one more publisher, under a name that no node can have. Its mark
# is thus committed with its messages, and whatever is repeated, to any leader, is added once.
_RESTORE: Final = "restore"


class BackupRequests:
    def __init__(
        self, catalog: Catalog, queue: Queue, leader: LogLeader, rules: QueueRules
    ) -> None:
        self._catalog = catalog
        self._queue = queue
        self._leader = leader
        self._rules = rules
        self._snapshots = QueueSnapshots(leader)

    def serve(self, session: NodeSession, backup: Backup) -> None:
        def answer(number: int = 0, excerpt: Excerpt | None = None) -> None:
            weight = 0 if excerpt is None else len(excerpt.data)
            session.send(BackupAnswer(backup.request, number, excerpt), weight)

        leader, step = self._leader, backup.step
        match step:
            case TakeSnapshot() if leader.log.damaged:
                # This leader is about to step down, and the next will be asked.
                pass
            case TakeSnapshot():
                # It has what is uncommitted too, as a delayed message may just have been settled
                # and added again. A leader that has been deposed unawares never gets to answer.
                number = self._take()
                leader.after_sync(lambda: answer(number))
            case RenewSnapshot():
                self._snapshots.renew(step.snapshot)
                answer()
            case ReadSnapshot():
                self._snapshots.read(step, lambda excerpt: answer(excerpt=excerpt))
            case SetMark():
                self._mark(step.backup, 0)
                leader.after_sync(answer)
            case ReadMark() | LoadMessages():
                if isinstance(step, LoadMessages) and self._count(step.backup) == step.position:
                    self._load(step)
                count = self._count(step.backup)
                leader.after_commit(lambda: answer(count))

    def close(self) -> None:
        self._snapshots.close()

    def _take(self) -> int:
        log = self._leader.log
        view = QueueView(self._queue, log, self._rules)
        return self._snapshots.add(SnapshotReader(self._catalog, self._queue, view, log.last_id))

    def _load(self, load: LoadMessages) -> None:
        messages = load.message_batch.messages
        self._rules.restore(messages, load.returns, self._leader.runtime.wall_ms())
        self._mark(load.backup, load.position + len(messages))

    def _count(self, backup: int) -> int:
        mark = self._leader.log.sequences.get(_RESTORE)
        return mark.sequence if mark is not None and mark.boot == backup else UNMARKED

    def _mark(self, backup: int, count: int) -> None:
        self._leader.writer.note_sequence(_RESTORE, ProducerSequence(backup, count, {}))
