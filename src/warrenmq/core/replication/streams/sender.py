"""Sends a stream's log to one mirror."""

from collections import deque
from typing import final

from warrenmq.core.replication.control import Dismiss, Held, StreamAppend, StreamBegin
from warrenmq.core.replication.mirror_link import MirrorLink
from warrenmq.core.replication.mirror_sender import REFILL_BYTES
from warrenmq.core.replication.outbox import PeerOutbox
from warrenmq.core.replication.roles import MirrorSession
from warrenmq.core.runtime import Runtime
from warrenmq.core.streams.log import StreamLog
from warrenmq.core.streams.state import common_end


@final
class StreamSender(MirrorSession):
    """In order. A mirror that is behind, or that nothing waits for, shares the link's budget."""

    def __init__(
        self, runtime: Runtime, outbox: PeerOutbox, log: StreamLog, link: MirrorLink, session: int
    ) -> None:
        super().__init__(link, session)
        self._runtime = runtime
        self._outbox = outbox
        self._log = log
        self._link = link
        self.is_open = True
        self._sent = 0
        self._whole_at = log.end
        self._told_committed = self._told_start = -1
        self._awaits_room = False
        # What counts against the budget: where each part ends, and its size.
        self._charged: deque[tuple[int, int]] = deque()

    def begin(self, held: list[int]) -> None:
        log, (start, end) = self._log, held[:2]
        common = common_end(log.state.epochs, log.end, held[2:], end)
        is_afresh = common < log.start or common <= start
        self._sent = log.start if is_afresh else common
        self._send(StreamBegin(log.epoch, self._sent, is_afresh, self._whole_at), 0)

    def send_news(self, is_awaited: bool) -> None:
        log = self._log
        # What waits for an fsync is bounded by the publishers' windows.
        while is_awaited and log.synced <= self._sent < log.end:
            self._send_records(log.read_raw(self._sent, REFILL_BYTES))
        self.lag_bytes = log.end - self.held_position
        if self._sent < log.end:
            self._await_turn()
        elif self._told_committed != log.committed or self._told_start != log.start:
            self._send_records(b"")

    def held(self, report: Held) -> None:
        self.held_position = report.position
        self.lag_bytes = self._log.end - report.position
        while self._charged and self._charged[0][0] <= report.position:
            self._link.refills.release(self._charged.popleft()[1])

    def is_whole(self) -> bool:
        return self.held_position >= self._whole_at

    def lacking(self) -> int:
        """An estimate, from the bytes."""
        log = self._log
        size, count = log.end - log.start, log.state.next_offset - log.first_offset()
        return max(1, min(size, self.lag_bytes) * count // max(1, size))

    def dismiss(self) -> None:
        self._outbox.send(self.node, self._log.queue_id, self.session, Dismiss())
        self.close()

    def close(self) -> None:
        self.is_open = False
        while self._charged:
            self._link.refills.release(self._charged.popleft()[1])

    def _await_turn(self) -> None:
        if not self._awaits_room:
            self._awaits_room = True
            self._link.refills.when_room(lambda: self._runtime.run(self._refill))

    def _refill(self) -> None:
        self._awaits_room = False
        log = self._log
        if not self.is_open or self._sent == log.end:
            return
        if self._sent < log.start:
            # Retention has overtaken it, so it begins afresh.
            self.dismiss()
            return
        records = log.read_raw(self._sent, REFILL_BYTES)
        if records:
            self._send_records(records)
            self._charged.append((self._sent, len(records)))
            self._link.refills.used += len(records)
            self.send_news(False)

    def _send_records(self, records: bytes) -> None:
        log = self._log
        self._sent += len(records)
        self._told_committed, self._told_start = log.committed, log.start
        append = StreamAppend(records, log.committed, log.committed_chunk_id, log.start)
        self._send(append, len(records))

    def _send(self, item: StreamBegin | StreamAppend, weight: int) -> None:
        if self.is_open and self._link.is_open and not self._log.damaged:
            self._outbox.send(self.node, self._log.queue_id, self.session, item, weight)
