"""The leader's stream of batches to one mirror."""

from collections import deque
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.log.message_batch import MessageBatch
from warrenmq.core.log.queue_log import QueueLog
from warrenmq.core.log.ranges import RangeBuilder, count_in, ids_in, subtract
from warrenmq.core.log.records import LogBatch
from warrenmq.core.message.message import Message
from warrenmq.core.replication.control import Append, Dismiss, Held
from warrenmq.core.replication.mirror_link import MirrorLink
from warrenmq.core.replication.outbox import PeerOutbox
from warrenmq.core.replication.roles import MirrorSession
from warrenmq.core.runtime import Runtime

# What a sender sends when it has its turn at the link's budget for refills.
REFILL_BYTES: Final = 512 * 1024
# What a batch counts for besides its messages.
_BATCH_BYTES: Final = 100
# What an id counts for that was settled before its turn, so that passing over many takes turns too.
_SETTLED_WEIGHT: Final = 16


@final
class MirrorSender(MirrorSession):
    """Sends new batches as they are written, and *refills*: the older messages a mirror lacks."""

    def __init__(
        self, runtime: Runtime, outbox: PeerOutbox, log: QueueLog, link: MirrorLink, session: int
    ) -> None:
        super().__init__(link, session)
        self._runtime = runtime
        self._outbox = outbox
        self._log = log
        self._link = link
        self._position = 0
        self._unheld: deque[tuple[int, int]] = deque()
        # Ranges of ids still to send, last first.
        self._missing: list[int] = []
        self._refills_sent = 0
        self._refills_held = 0
        self._unheld_refills: deque[int] = deque()
        # The part of `lag_bytes` that counts against the link, as of that many overruns.
        self._charged_bytes = 0
        self._overruns = link.overruns

    def begin(self, held: list[int], position: int) -> None:
        """Make the mirror's log agree with ours in one step, then fill in the rest.

        Uncommitted messages go in that first step, with their producers' sequences: a mirror with a
        sequence but not its messages would, as leader, confirm a repeat that it does not hold.
        """
        log = self._log
        ours = log.messages.held()
        missing = subtract(ours, held)
        uncommitted = subtract(missing, [0, log.committed_id + 1])
        self._missing = subtract(missing, uncommitted)[::-1]
        self._position = position
        ids = RangeBuilder()
        messages: list[Message] = []
        for message_id in ids_in(uncommitted):
            message = log.messages.get(message_id)
            if message is not None:
                ids.add(message_id)
                messages.append(message)
        batch = log.state()
        batch.keep, batch.added, batch.message_batch = ours, ids.take(), MessageBatch(messages)
        self._send_refill(batch, True)
        self._await_turn()

    def append(self, batch: LogBatch, position: int, forced: bool, is_awaited: bool) -> bool:
        """Returns False, having sent nothing, if the mirror has fallen too far behind."""
        size = batch.message_batch.size() + _BATCH_BYTES
        if not is_awaited and not self._charge(size):
            return False
        self._position = position
        self._unheld.append((position, size))
        self.lag_bytes += size
        self._send(Append(batch, position, self._refills_sent, False, forced))
        return True

    def held(self, report: Held) -> None:
        self.held_position = report.position
        while self._unheld and self._unheld[0][0] <= report.position:
            self.lag_bytes -= self._unheld.popleft()[1]
        if self._charged_bytes > self.lag_bytes:
            self._discharge(self._charged_bytes - self.lag_bytes)
        while self._unheld_refills and self._refills_held < report.refills:
            self._refills_held += 1
            self._link.refills.release(self._unheld_refills.popleft())

    def is_whole(self) -> bool:
        return not self._missing and self._refills_held == self._refills_sent

    def lacking(self) -> int:
        return count_in(self._missing[::-1])

    def dismiss(self) -> None:
        self._outbox.send(self.node, self._log.queue_id, self.session, Dismiss())
        self.close()

    def close(self) -> None:
        self._missing = []
        self._discharge(self._charged_bytes)
        self._link.refills.release(sum(self._unheld_refills))
        self._unheld_refills.clear()

    def _charge(self, size: int) -> bool:
        link = self._link
        if self._overruns == link.overruns:
            link.add_lag(size)
            self._charged_bytes += size
        return self._overruns == link.overruns

    def _discharge(self, size: int) -> None:
        self._charged_bytes -= size
        if self._overruns == self._link.overruns:
            self._link.lag_bytes -= size

    def _await_turn(self) -> None:
        if self._missing:
            self._link.refills.when_room(lambda: self._runtime.run(self._refill))

    def _refill(self) -> None:
        missing = self._missing
        if not missing:
            return
        ids = RangeBuilder()
        messages: list[Message] = []
        weight: i64 = 0
        while missing and weight < REFILL_BYTES:
            message_id: i64 = missing[-1]
            if not self._log.messages.is_readable(message_id):
                break
            message = self._log.messages.get(message_id)
            if message is None:
                weight += _SETTLED_WEIGHT
            else:
                ids.add(message_id)
                messages.append(message)
                weight += message.weight
            missing[-1] = message_id + 1
            if missing[-1] == missing[-2]:
                del missing[-2:]
        if weight:
            self._send_refill(self._log.batch(ids.take(), messages), False)
        self._await_turn()

    def _send_refill(self, batch: LogBatch, forced: bool) -> None:
        size = batch.message_batch.size() + _BATCH_BYTES
        self._unheld_refills.append(size)
        self._link.refills.used += size
        self._refills_sent += 1
        self._send(Append(batch, self._position, self._refills_sent, not self._missing, forced))

    def _send(self, append: Append) -> None:
        # Reading may just have found damage. The leader is then about to step down, and the
        # mirror must not drop, or be thought whole without, what only this disk has lost.
        if self._link.is_open and not self._log.damaged:
            size = append.batch.message_batch.size()
            self._outbox.send(self.node, self._log.queue_id, self.session, append, size)
