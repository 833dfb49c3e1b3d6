"""The mirror's side of replication."""

from collections import deque
from typing import final

from warrenmq.core.catalog.records import Placement
from warrenmq.core.log.queue_log import QueueLog
from warrenmq.core.log.records import LogBatch
from warrenmq.core.members.peers import Peers
from warrenmq.core.replication.control import Append, Held
from warrenmq.core.replication.outbox import PeerOutbox
from warrenmq.core.replication.roles import RETRY_FIRST_MS, MirrorRole
from warrenmq.core.runtime import Runtime


@final
class Mirror(MirrorRole):
    """Applies one leader's batches to this node's log, and reports what it holds."""

    def __init__(
        self,
        runtime: Runtime,
        peers: Peers,
        outbox: PeerOutbox,
        log: QueueLog,
        placement: Placement,
    ) -> None:
        super().__init__(runtime, peers, outbox, log.queue_id, placement)
        self._log = log
        # Reports, each with the write-ahead log index that must be synced before it is sent.
        self._reports: deque[tuple[int, Held]] = deque()
        self._wal_index = 0
        self._pauses_refills = False
        # How many refills the leader may be told of, and how many have come.
        self._refills_reported = self._refills = 0
        self._position = 0
        self.ask()

    def receive(self, session: int, item: object) -> None:
        if type(item) is Append:
            self._append(session, item)

    def _append(self, session: int, append: Append) -> None:
        log = self._log
        if session != self._session or append.batch.epoch < log.epoch:
            return
        self._retry_ms = RETRY_FIRST_MS
        try:
            is_awaited = log.persist(append.batch, log.apply(append.batch), append.forced)
        except Exception:
            self._roll_back(append.batch)
            raise
        if append.whole:
            log.damaged = False
        if is_awaited:
            self._wal_index = log.wal.last_index
            log.wal.when_synced(log.wal.last_index, self._synced)
        self._position, self._refills = append.position, append.refills
        if append.whole or not self._pauses_refills:
            self._refills_reported = append.refills
        self._report_when_synced()

    def pause_refills(self, is_paused: bool) -> None:
        """A leader sends few refills ahead of those that it has been told of."""
        self._pauses_refills = is_paused
        if not is_paused and self._refills_reported != self._refills:
            self._refills_reported = self._refills
            self._report_when_synced()

    def close(self) -> None:
        super().close()
        self._reports.clear()
        self._refills_reported = self._refills = 0

    def _holdings(self) -> list[int]:
        return self._log.messages.held()

    def _is_behind(self) -> bool:
        return (
            self._wal_index > self._log.wal.synced_index
            and self._peers.name not in self.placement.in_sync
        )

    def _roll_back(self, batch: LogBatch) -> None:
        """What is in memory but was never written must not be claimed in the next session."""
        for node in batch.sequences:
            self._log.sequences.pop(node, None)
        self._log.messages.remove_ranges(batch.added)

    def _report_when_synced(self) -> None:
        self._reports.append((self._wal_index, Held(self._position, self._refills_reported)))
        self._report()

    def _synced(self) -> None:
        try:
            self._report()
        except Exception as error:
            self._runtime.fail(error)

    def _report(self) -> None:
        latest: Held | None = None
        while self._reports and self._reports[0][0] <= self._log.wal.synced_index:
            latest = self._reports.popleft()[1]
        if latest is not None:
            self._send(latest)
