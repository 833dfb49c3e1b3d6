"""The mirror's side of a stream's replication."""

from typing import final

from warrenmq.core.catalog.records import Placement
from warrenmq.core.members.peers import Peers
from warrenmq.core.replication.control import Held, StreamAppend, StreamBegin
from warrenmq.core.replication.outbox import PeerOutbox
from warrenmq.core.replication.roles import RETRY_FIRST_MS, MirrorRole
from warrenmq.core.runtime import Runtime
from warrenmq.core.streams.log import StreamLog


@final
class StreamMirror(MirrorRole):
    """Cuts its log back to where it agrees with the leader's, and then appends what it is sent."""

    def __init__(
        self,
        runtime: Runtime,
        peers: Peers,
        outbox: PeerOutbox,
        log: StreamLog,
        placement: Placement,
    ) -> None:
        super().__init__(runtime, peers, outbox, log.queue_id, placement)
        self._log = log
        self._awaits_disk = False
        self._pauses_refills = False
        # Of this session. All are -1 until it has begun.
        self._whole_at = self._reported = -1
        self._last: StreamAppend | None = None
        log.on_synced = self._synced
        self.ask()

    def ask(self) -> None:
        """A cut reads the state from the disk, so that must have caught up."""
        if self._log.disk.is_idle():
            super().ask()
        else:
            self.close()
            self._awaits_disk = True

    def receive(self, session: int, item: object) -> None:
        if session != self._session:
            return
        log = self._log
        if isinstance(item, StreamBegin) and item.epoch >= log.epoch:
            self._begin(item)
        elif isinstance(item, StreamAppend) and self._whole_at >= 0:
            log.append(item.records)
            item.records = b""
            self._last = item
            self._follow_commit()

    def pause_refills(self, is_paused: bool) -> None:
        """A leader sends little ahead of what it has been told of."""
        self._pauses_refills = is_paused
        self._report()

    def leave(self) -> None:
        super().leave()
        self._log.on_synced = None

    def close(self) -> None:
        super().close()
        self._awaits_disk = False
        self._whole_at = self._reported = -1
        self._last = None

    def _holdings(self) -> list[int]:
        log = self._log
        return [log.start, log.intact_end(), *log.state.epochs]

    def _is_behind(self) -> bool:
        return False

    def _begin(self, begin: StreamBegin) -> None:
        log = self._log
        self._retry_ms = RETRY_FIRST_MS
        log.epoch = begin.epoch
        if begin.is_afresh:
            log.restart_at(begin.position)
        else:
            log.truncate(begin.position)
        if log.end != begin.position:
            self.ask_again()
        elif self._session:
            self._whole_at = begin.whole_at
            self._report()

    def _synced(self) -> None:
        self._runtime.run(self._follow_disk)

    def _follow_disk(self) -> None:
        if self._awaits_disk:
            self.ask()
        else:
            self._report()
            self._follow_commit()

    def _report(self) -> None:
        log = self._log
        if self._whole_at < 0 or log.synced == self._reported:
            return
        if log.synced >= self._whole_at:
            log.mark_whole()
        elif self._pauses_refills and self._peers.name not in self.placement.in_sync:
            return
        self._reported = log.synced
        self._send(Held(log.synced, 0))

    def _follow_commit(self) -> None:
        last = self._last
        if last is not None:
            self._log.commit(min(last.committed, self._log.synced), last.committed_chunk_id)
            if last.start > self._log.start:
                self._log.drop_before(last.start)
