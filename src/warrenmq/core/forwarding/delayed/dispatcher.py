"""Dispatch of an exchange's delayed messages: dated on arrival, and routed when due."""

from typing import Final, final

from msgspec.structs import replace
from mypy_extensions import i64

from warrenmq.core.catalog.records import Queue
from warrenmq.core.forwarding.delayed.schedule import Schedule
from warrenmq.core.forwarding.leader.context import LeaderContext
from warrenmq.core.forwarding.leader.dead_letters import IN_FLIGHT_BYTES
from warrenmq.core.forwarding.leader.dispatcher import Dispatcher
from warrenmq.core.forwarding.leader.sessions import NodeSessions
from warrenmq.core.forwarding.proxy.handle import QueueHandle
from warrenmq.core.forwarding.proxy.publishing import Publisher
from warrenmq.core.message.message import NO_TTL, Message
from warrenmq.core.message.scan import PropertyScan
from warrenmq.core.queues.rules import QueueRules
from warrenmq.core.replication.leader import LogLeader
from warrenmq.core.routing.consistent_hash import scramble
from warrenmq.core.routing.delays import Retry, delay_in, read_retry, with_delay_served
from warrenmq.core.routing.history import as_published, routing_keys_of
from warrenmq.core.routing.taps import DELAY_OVER

# A message that a queue cannot take waits here again, twice as long each time.
RETRY_FIRST_MS: Final = 500
RETRY_MAX_MS: Final = 16_000
# A queue that has left a message unanswered for this long is passed over until it answers.
STALLED_AFTER_MS: Final = 500
# What is due goes out this often, as one batch. Every batch costs each replica an fsync.
TICK_MS: Final = 10
# The log's mark of what may have been sent on runs this far ahead of the clock.
MARK_AHEAD_MS: Final = 500
# While this node is cut off, a binding may exist that it has not heard of.
_CUT_OFF_MS: Final = 250


def _waiting(message: Message, history: bytes, due_ms: i64) -> Message:
    """Always persisted. Its own delivery mode and TTL apply from when it reaches a queue."""
    waiting = Message(
        message.address, message.properties, message.body, True, 0, NO_TTL, history, message.origin
    )
    waiting.expires_at_ms = due_ms
    return waiting


@final
class DelayDispatcher(Dispatcher):
    """The dispatcher of a delay queue. It has no consumers, and routes each message when due."""

    def __init__(
        self,
        context: LeaderContext,
        queue: Queue,
        leader: LogLeader,
        rules: QueueRules,
        sessions: NodeSessions,
    ) -> None:
        super().__init__(context, queue, leader, rules, sessions)
        self._context = context
        self._queue = queue
        self._writer = leader.writer
        self._schedule = Schedule(leader.log.messages)
        # Earlier leaders may have sent on what they had that was due by then.
        self._inherited_id: i64 = leader.log.last_id
        self._inherited_mark_ms: i64 = leader.log.deliveries.marks.fired_through_ms
        self._written_mark_ms: i64 = self._inherited_mark_ms
        self._mark_ms: i64 = self._inherited_mark_ms
        self._scan = PropertyScan()
        # Oldest first, and without the overdue ones.
        self._releases: dict[_Release, None] = {}
        self._in_flight: i64 = 0
        # By queue id, how many overdue messages it has not answered.
        self.stalled: dict[int, int] = {}

    def _as_stored(self, messages: list[Message], wall_ms: i64) -> list[Message]:
        """The clock is rounded down, so one more millisecond keeps a message from being early."""
        return [
            _waiting(message, message.history, wall_ms + delay_in(message.properties) + 1)
            for message in messages
        ]

    def _dispatch(self, wall_ms: i64) -> None:
        self._wake_at(self._send_due(wall_ms), wall_ms)

    def _send_due(self, wall_ms: i64) -> i64:
        """Returns when there is next something to do, unless a confirm comes first; 0 for never."""
        schedule, tick_ms = self._schedule, wall_ms - wall_ms % TICK_MS
        schedule.begin_turn(self._rules.backlog.visible_id)
        if self._in_flight >= IN_FLIGHT_BYTES and self._next_overdue_ms() <= wall_ms:
            self._write_off_overdue(wall_ms)
        while self._in_flight < IN_FLIGHT_BYTES:
            message = schedule.due(tick_ms)
            if schedule.is_turn_spent():
                return wall_ms
            if message is None:
                return (schedule.next_ms() + TICK_MS - 1) // TICK_MS * TICK_MS
            if message.expires_at_ms > self._written_mark_ms - MARK_AHEAD_MS // 2:
                self._write_mark(wall_ms + MARK_AHEAD_MS)
            if message.expires_at_ms > self._mark_ms:
                return 0
            message_id = schedule.due_id()
            if not self._leader.log.messages.state(message_id):
                # An operator has deleted it since the schedule read it.
                schedule.settled(message_id)
            elif not self._rules.backlog.is_ready(message_id):
                # Or is about to.
                return wall_ms + TICK_MS
            elif not self._send(message_id, message, wall_ms):
                return wall_ms + _CUT_OFF_MS
            schedule.pop()
        return self._next_overdue_ms()

    def retry(self, release: "_Release", target: QueueHandle) -> None:
        """Back in the log, where it costs no memory and holds up no other queue's messages."""
        stored = release.stored
        before = read_retry(stored.history)
        wait_ms = RETRY_FIRST_MS if before is None else min(2 * before.wait_ms, RETRY_MAX_MS)
        history = stored.history if before is None else before.history
        may_repeat = release.may_repeat or target.is_unavailable()
        retry = Retry(target.queue.id, wait_ms, may_repeat, history)
        if wait_ms == RETRY_MAX_MS:
            # A crowd that came back together would each time find room for only a few.
            wait_ms -= scramble(release.id & 0xFFFFFFFF) % (RETRY_MAX_MS // 2)
        wall_ms = self._runtime.clock.wall_ms()
        self._rules.admit([_waiting(stored, retry.encode(), wall_ms + wait_ms)], None, wall_ms)

    def finished(self, release: "_Release") -> None:
        if not release.is_overdue:
            self._stop_counting(release)
        self._writer.settle(release.id, release.stored.size)
        self._schedule.settled(release.id)
        self.soon()

    def _write_mark(self, through_ms: int) -> None:
        def committed() -> None:
            self._mark_ms = through_ms
            self.soon()

        if through_ms > self._written_mark_ms:
            self._written_mark_ms = through_ms
            marks = self._leader.log.deliveries.marks
            self._writer.advance_marks(replace(marks, fired_through_ms=through_ms))
            self._leader.after_commit(committed)

    def _stop_counting(self, release: "_Release") -> None:
        del self._releases[release]
        self._in_flight -= release.stored.weight

    def _next_overdue_ms(self) -> i64:
        return next(iter(self._releases)).overdue_ms

    def _write_off_overdue(self, wall_ms: i64) -> None:
        """What a stalled queue sits on must not use up the room of the others."""
        for release in [each for each in self._releases if each.overdue_ms <= wall_ms]:
            self._stop_counting(release)
            release.become_overdue()

    def _send(self, message_id: i64, stored: Message, wall_ms: i64) -> bool:
        """False if it cannot be told yet where the message goes."""
        context, scan = self._context, self._scan
        properties = with_delay_served(stored.properties)
        scan.read(properties)
        # An earlier leader may have sent it without living to settle it.
        may_repeat = self._rules.precedes_gap(message_id) or (
            message_id <= self._inherited_id and stored.expires_at_ms <= self._inherited_mark_ms
        )
        retry = read_retry(stored.history)
        if retry is None:
            history = stored.history
            queues = self._route(stored, properties)
            if not queues and not context.changes.is_current():
                return False
        else:
            history = retry.history
            may_repeat |= retry.may_repeat
            target = context.catalog.queues_by_id.get(retry.queue_id)
            queues = [] if target is None else [target]
        message = as_published(stored, properties, history, scan)
        if context.router.taps.is_any_on and retry is None:
            context.router.show_to_taps(DELAY_OVER, self._queue.vhost, message, queues)
        release = _Release(self, message_id, stored, may_repeat, wall_ms + STALLED_AFTER_MS)
        self._releases[release] = None
        self._in_flight += stored.weight
        release.send(message, [context.handle(queue) for queue in queues])
        return True

    def _route(self, stored: Message, properties: bytes) -> list[Queue]:
        keys = routing_keys_of(stored, self._scan)
        return self._context.router.route(self._queue.vhost, self._queue.name, keys, properties)


@final
class _Release(Publisher):
    """One due message, which leaves the log once each of its queues has answered."""

    def __init__(
        self,
        dispatcher: DelayDispatcher,
        message_id: i64,
        stored: Message,
        may_repeat: bool,
        overdue_ms: i64,
    ) -> None:
        self._dispatcher = dispatcher
        self.id = message_id
        self.stored = stored
        self.may_repeat = may_repeat
        self.overdue_ms = overdue_ms
        self.is_overdue = False
        # By tag.
        self._unanswered: dict[int, QueueHandle] = {}

    def send(self, message: Message, targets: list[QueueHandle]) -> None:
        dispatcher = self._dispatcher
        for index, target in enumerate(targets):
            if dispatcher.stalled and target.queue.id in dispatcher.stalled:
                dispatcher.retry(self, target)
                continue
            self._unanswered[index + 1] = target
            target.publish(message, self, index + 1)
            if self.may_repeat:
                target.flag_as_repeat()
        if not self._unanswered:
            dispatcher.finished(self)

    def become_overdue(self) -> None:
        self.is_overdue = True
        for target in self._unanswered.values():
            self._count_overdue(target, 1)

    def confirm(self, tag: i64, accepted: bool) -> None:
        dispatcher = self._dispatcher
        if dispatcher.closed:
            return
        target = self._unanswered.pop(tag)
        if self.is_overdue:
            self._count_overdue(target, -1)
        if not accepted:
            dispatcher.retry(self, target)
        if not self._unanswered:
            dispatcher.finished(self)

    def _count_overdue(self, target: QueueHandle, change: int) -> None:
        stalled = self._dispatcher.stalled
        count = stalled.pop(target.queue.id, 0) + change
        if count:
            stalled[target.queue.id] = count
