"""Decides when a queue's leader delivers, and wakes it for the next expiry."""

from typing import Final

from mypy_extensions import i64

from warrenmq.core.catalog.records import Queue
from warrenmq.core.forwarding.leader.context import LeaderContext
from warrenmq.core.forwarding.leader.dead_letters import DeadLetterSender
from warrenmq.core.forwarding.leader.idleness import IdlenessWatch
from warrenmq.core.forwarding.leader.sessions import NodeSessions
from warrenmq.core.message.message import Message
from warrenmq.core.queues.capacity import ConsumerCapacity
from warrenmq.core.queues.rules import DROPS_PER_TURN, QueueRules
from warrenmq.core.replication.leader import LogLeader
from warrenmq.core.runtime import Deferred, Timer

# How long a new message outlives its TTL for a consumer that must first be asked for credit.
OFFER_MS: Final = 50
_TIMER_MAX_MS: Final = 60_000
_ARRIVALS_MAX: Final = 8 * DROPS_PER_TURN


class Dispatcher:
    """Delivers and expires a queue's messages, and sends on its dead letters, once per batch."""

    def __init__(
        self,
        context: LeaderContext,
        queue: Queue,
        leader: LogLeader,
        rules: QueueRules,
        sessions: NodeSessions,
    ) -> None:
        self._runtime = leader.runtime
        self._leader = leader
        self._rules = rules
        self._sessions = sessions
        self._next_run = Deferred(leader.runtime, self.now)
        self._next_turn = Deferred(leader.runtime, self.soon)
        # Recent arrivals, each of which allows one drop beyond a turn's share.
        self._arrivals: i64 = 0
        self._wake_timer: Timer | None = None
        self._wake_ms = 0
        self._offer_timer_set = False
        self.closed = False
        self.capacity = ConsumerCapacity()
        # Made when a federation link first asks.
        self._idleness: IdlenessWatch | None = None
        self.dead_letter_sender = DeadLetterSender(context, queue, leader, rules, self.soon)

    def on_arrival(self, messages: list[Message], wall_ms: i64) -> list[Message]:
        """Published messages as they are to be stored."""
        self._arrivals = min(self._arrivals + len(messages), _ARRIVALS_MAX)
        return self._as_stored(messages, wall_ms)

    def idleness(self) -> IdlenessWatch:
        if self._idleness is None:
            self._idleness = IdlenessWatch(self._runtime, self._rules, self._sessions)
        return self._idleness

    def check_idleness(self) -> None:
        if self._idleness is not None and self._idleness.is_watched():
            self._idleness.check()

    def close(self) -> None:
        self.closed = self.dead_letter_sender.closed = True
        if self._wake_timer is not None:
            self._wake_timer.cancel()

    def soon(self) -> None:
        self._next_run.request()

    def soon_unless_idle(self) -> None:
        """After a settlement or new credit, which mostly find that all has been delivered."""
        rules = self._rules
        if (
            rules.backlog.ready()
            or rules.dead_letters.count
            or rules.consumers.is_handing_over()
            or self._sessions.has_demands()
        ):
            self.soon()
        else:
            self.check_idleness()

    def now(self) -> None:
        if not self.closed and self._may_deliver():
            self._dispatch(self._runtime.wall_ms())
        else:
            for session in self._sessions.by_node.values():
                session.after_dispatch(False)
        self.check_idleness()

    def _as_stored(self, messages: list[Message], wall_ms: i64) -> list[Message]:
        return messages

    def _dispatch(self, wall_ms: i64) -> None:
        rules = self._rules
        has_demands = self._sessions.has_demands()
        keeps_offering = has_demands and rules.is_offering()
        has_more = rules.dispatch(wall_ms, keeps_offering)
        has_more_to_drop = has_more and rules.is_turn_spent()
        if has_more and not has_more_to_drop:
            self.soon()
        consumers = rules.consumers
        is_exhausted = (
            consumers.next is None and consumers.count() > 0 and rules.backlog.ready() > 0
        )
        if is_exhausted != self.capacity.is_exhausted:
            self.capacity.set_exhausted(is_exhausted, self._runtime.clock.now_ms())
        if keeps_offering and not self._offer_timer_set:
            self._end_offer_later()
        # Credit that is lent goes back at once, so it is asked for only when it can be used.
        messages_wait = has_demands and rules.can_deliver(wall_ms)
        for session in self._sessions.by_node.values():
            session.after_dispatch(messages_wait)
        self._wake_at(rules.next_expiry_ms(), wall_ms)
        if rules.dead_letters.count:
            has_more_to_drop |= self.dead_letter_sender.send_pending()
        if has_more_to_drop:
            self._go_on_dropping()

    def _go_on_dropping(self) -> None:
        """Drops keep pace with publishers, but an old backlog gets one share in each turn."""
        if self._arrivals > 0:
            self._arrivals -= DROPS_PER_TURN
            self.soon()
        else:
            self._next_turn.request_write()

    def _wake_at(self, wake_ms: int, wall_ms: int) -> None:
        if wake_ms and (self._wake_timer is None or wake_ms < self._wake_ms):
            if self._wake_timer is not None:
                self._wake_timer.cancel()
            self._wake_ms = wake_ms
            delay_ms = min(max(1, wake_ms - wall_ms), _TIMER_MAX_MS)
            self._wake_timer = self._runtime.call_later(delay_ms, self._wake)

    def _end_offer_later(self) -> None:
        through_id: int = self._rules.backlog.visible_id

        def end_offer() -> None:
            self._offer_timer_set = False
            self._rules.end_offer(through_id)
            self.soon()

        self._offer_timer_set = True
        self._runtime.call_later(OFFER_MS, end_offer)

    def _wake(self) -> None:
        self._wake_timer = None
        self.soon()

    def _may_deliver(self) -> bool:
        leader = self._leader
        return leader.may_deliver and not leader.log.damaged and self._sessions.may_deliver()
