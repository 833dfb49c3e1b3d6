"""A node's unsettled deliveries and uncommitted settlements, which it shows a new leader."""

from collections import deque
from typing import final

from mypy_extensions import i64

from warrenmq.core.forwarding.control import Consume, Reclaim, Settle
from warrenmq.core.log.id_set import IdSet
from warrenmq.core.log.ranges import RangeBuilder
from warrenmq.core.queues.node_deliveries import RUN_FIELDS
from warrenmq.core.queues.rules import ACK, REJECT, RELEASE, REQUEUE


@final
class DeliveryClaim:
    """It lasts under one id for as long as each leader in turn lets the node reclaim."""

    def __init__(self, claim_id: int) -> None:
        # 0 before the first session, and with a leader of release 0.1.0.
        self.id = claim_id
        self.has_unsent = False
        self._held = IdSet()
        # Those among them that are held for an operator.
        self._borrowed = IdSet()
        # What has been settled and not yet sealed: acknowledged, or by its other outcome.
        self._acked = RangeBuilder()
        self._others: dict[int, RangeBuilder] = {}
        # Likewise, by the outcome and the headers that go with it.
        self._annotated: dict[tuple[int, bytes], RangeBuilder] = {}
        self._uncommitted: deque[Settle] = deque()
        self._last_number = 0

    def received(self, runs: list[int]) -> None:
        for at in range(0, len(runs), RUN_FIELDS):
            self._held.add(runs[at + 2], runs[at + 3])

    def borrowed(self, message_id: i64) -> None:
        self._held.add(message_id, message_id + 1)
        self._borrowed.add(message_id, message_id + 1)

    def settle(self, message_id: i64, outcome: i64) -> None:
        self.has_unsent = True
        if outcome == ACK:
            self._acked.add(message_id)
            return
        if not self._others:
            self._others = {each: RangeBuilder() for each in (REQUEUE, REJECT, RELEASE)}
        self._others[outcome].add(message_id)

    def settle_with(self, message_id: i64, outcome: int, headers: bytes) -> None:
        self.has_unsent = True
        self._annotated.setdefault((outcome, headers), RangeBuilder()).add(message_id)

    def seal(self) -> list[Settle]:
        """Number what has been settled since the last call, and keep it until it is committed."""
        sealed: list[Settle] = []
        self.has_unsent = False
        self._seal(ACK, self._acked, sealed)
        if self._others:
            for outcome, ids in self._others.items():
                self._seal(outcome, ids, sealed)
        if self._annotated:
            for (outcome, headers), ids in self._annotated.items():
                self._seal(outcome, ids, sealed, headers)
            self._annotated = {}
        return sealed

    def committed(self, number: int) -> None:
        while self._uncommitted and self._uncommitted[0].number <= number:
            self._uncommitted.popleft()

    def reclaim(self, consumers: list[Consume]) -> Reclaim:
        self.seal()
        held, borrowed = self._held.ranges(), self._borrowed.ranges()
        return Reclaim(self.id, held, list(self._uncommitted), consumers, borrowed)

    def _seal(
        self, outcome: int, ids: RangeBuilder, sealed: list[Settle], headers: bytes = b""
    ) -> None:
        if not ids.is_empty():
            ranges = ids.take()
            self._held.discard_all(ranges)
            self._borrowed.discard_all(ranges)
            self._last_number += 1
            settlement = Settle(outcome, ranges, self._last_number, headers)
            sealed.append(settlement)
            if self.id:
                self._uncommitted.append(settlement)
