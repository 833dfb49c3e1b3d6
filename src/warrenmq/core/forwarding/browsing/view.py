"""A queue's messages by id, as its leader shows or lends them to a browsing node."""

from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.catalog.kinds import DELAY
from warrenmq.core.catalog.records import Queue
from warrenmq.core.forwarding.browsing.records import (
    BORROW,
    DEAD,
    DELAYED,
    GONE,
    READY,
    UNACKED,
    is_sent,
)
from warrenmq.core.log.queue_log import QueueLog
from warrenmq.core.message.message import Message
from warrenmq.core.queues.node_deliveries import NodeDeliveries
from warrenmq.core.queues.rules import QueueRules

# One pick ends once it has sent, or read from disk, this much.
_PICK_BYTES: Final = 2 * 1024 * 1024


@final
class QueueView:
    def __init__(self, queue: Queue, log: QueueLog, rules: QueueRules) -> None:
        self.messages = log.messages
        self._log = log
        self._rules = rules
        self._backlog = rules.backlog
        self._holds_delayed = queue.kind is DELAY

    def last_id(self) -> i64:
        """What lies beyond it is not committed, and may yet be refused."""
        return self._backlog.visible_id

    def state_of(self, message_id: i64) -> str:
        if message_id > self.last_id() or not self.messages.state(message_id):
            return GONE
        if self._holds_delayed:
            return DELAYED
        if self._backlog.is_ready(message_id):
            return READY
        is_dead = any(ids.has(message_id) for ids in self._log.deliveries.dead.values())
        return DEAD if is_dead else UNACKED

    def is_redelivered(self, message_id: i64) -> bool:
        lane = self._backlog.lane_of(self.messages.priority(message_id))
        return message_id <= lane.doubtful_id or self._log.deliveries.redelivered.has(message_id)

    def returns_of(self, message_id: int) -> int:
        return self._log.returns.get(message_id, 0)

    def pick(
        self, ids: list[int], purpose: str, deliveries: NodeDeliveries, wall_ms: int
    ) -> tuple[list[str], list[Message]]:
        """The states of the first few ids, and the messages of those for which `is_sent` holds.

        There is none while the first one's huge body is being read.
        """
        states: list[str] = []
        picked: list[Message] = []
        room: i64 = _PICK_BYTES
        for message_id in ids:
            if room <= 0:
                break
            before = self.messages.weight
            state = self.state_of(message_id)
            if state == DELAYED and purpose == BORROW and self._is_waiting(message_id, wall_ms):
                state = READY
            if is_sent(purpose, state):
                if room <= 0 or not self.messages.is_readable(message_id):
                    break
                before = self.messages.weight
                message = self.messages.get(message_id)
                if message is None:
                    state = GONE
                else:
                    room -= message.weight
                    picked.append(message)
                    if purpose == BORROW:
                        self._rules.lend(deliveries, message_id, message.size)
            room -= self.messages.weight - before
            states.append(state)
        return states, picked

    def _is_waiting(self, message_id: i64, wall_ms: int) -> bool:
        """Whether a delayed message is sure not to be on its way, from any leader."""
        sent_through_ms = max(wall_ms, self._log.deliveries.marks.fired_through_ms)
        return (
            self._backlog.is_ready(message_id)
            and self.messages.expires_at_ms(message_id) > sent_through_ms
        )
