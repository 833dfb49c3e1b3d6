"""An exchange's delayed messages on their leader: dated on the way in, and routed when due."""

from typing import Final, final

from msgspec.structs import replace
from mypy_extensions import i64

from warrenmq.core.catalog.records import Queue
from warrenmq.core.forwarding.delayed.schedule import Schedule
from warrenmq.core.forwarding.leader.context import Republisher
from warrenmq.core.forwarding.leader.dead_letters import IN_FLIGHT_BYTES
from warrenmq.core.forwarding.leader.dispatcher import Dispatcher
from warrenmq.core.forwarding.leader.sessions import NodeSessions
from warrenmq.core.forwarding.proxy.handle import QueueHandle
from warrenmq.core.forwarding.proxy.publishing import Publisher
from warrenmq.core.message.message import NO_TTL, Message
from warrenmq.core.message.properties import headers_of
from warrenmq.core.message.scan import PropertyScan
from warrenmq.core.queues.rules import QueueRules
from warrenmq.core.replication.leader import LogLeader
from warrenmq.core.routing.consistent_hash import scramble
from warrenmq.core.routing.delays import Retry, delay_in, read_retry, with_delay_served
from warrenmq.core.routing.history import read_trail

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


def _waiting(message: Message, trail: bytes, due_ms: i64) -> Message:
    """Always persisted. Its own delivery mode and TTL apply from when it reaches a queue."""
    waiting = Message(message.address, message.properties, message.body, True, 0, NO_TTL, trail)
    waiting.expires_at_ms = due_ms
    return waiting


@final
class DelayReleaser(Dispatcher):
    """The dispatcher of a delay queue. It has no consumers, and routes each message when due."""

    def __init__(
        self,
        post: Republisher,
        queue: Queue,
        leader: LogLeader,
        rules: QueueRules,
        sessions: NodeSessions,
    ) -> None:
        super().__init__(post, queue, leader, rules, sessions)
        self._post = post
        self._queue = queue
        self._journal = leader.journal
        self._schedule = Schedule(leader.log.messages)
        # Earlier leaders may have sent on what they had that was due by then.
        self._inherited_id: i64 = leader.log.last_id
        self._inherited_mark_ms: i64 = leader.log.deliveries.marks.fired_through_ms
        self._written_mark_ms: i64 = self._inherited_mark_ms
        self._mark_ms: i64 = self._inherited_mark_ms
        self._scan = PropertyScan()
        # Oldest first, and without the overdue ones.
        self._flying: dict[_Release, None] = {}
        self._in_flight: i64 = 0
        # By queue id, how many overdue messages it has not answered.
        self.stalled: dict[int, int] = {}

    def on_arrival(self, messages: list[Message], wall_ms: i64) -> list[Message]:
        """The clock is rounded down, so one more millisecond keeps a message from being early."""
        return [
            _waiting(message, message.trail, wall_ms + delay_in(message.properties) + 1)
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
            if not self._send(message_id, message, wall_ms):
                return wall_ms + _CUT_OFF_MS
            schedule.pop()
        return self._next_overdue_ms()

    def retry(self, firing: "_Release", target: QueueHandle) -> None:
        """Back in the log, where it costs no memory and holds up no other queue's messages."""
        stored = firing.stored
        before = read_retry(stored.trail)
        wait_ms = RETRY_FIRST_MS if before is None else min(2 * before.wait_ms, RETRY_MAX_MS)
        trail = stored.trail if before is None else before.trail
        may_repeat = firing.may_repeat or target.is_unavailable()
        retry = Retry(target.queue.id, wait_ms, may_repeat, trail)
        if wait_ms == RETRY_MAX_MS:
            # A crowd that came back together would each time find room for only a few.
            wait_ms -= scramble(firing.id & 0xFFFFFFFF) % (RETRY_MAX_MS // 2)
        wall_ms = self._post.clock.wall_ms()
        self._rules.admit([_waiting(stored, retry.encode(), wall_ms + wait_ms)], None, wall_ms)

    def finished(self, firing: "_Release") -> None:
        if not firing.is_overdue:
            self._land(firing)
        self._journal.settle(firing.id, firing.stored.size)
        self._schedule.settled(firing.id)
        self.soon()

    def _write_mark(self, through_ms: int) -> None:
        def committed() -> None:
            self._mark_ms = through_ms
            self.soon()

        if through_ms > self._written_mark_ms:
            self._written_mark_ms = through_ms
            marks = self._leader.log.deliveries.marks
            self._journal.advance_marks(replace(marks, fired_through_ms=through_ms))
            self._leader.after_commit(committed)

    def _land(self, firing: "_Release") -> None:
        del self._flying[firing]
        self._in_flight -= firing.stored.weight

    def _next_overdue_ms(self) -> i64:
        return next(iter(self._flying)).overdue_ms

    def _write_off_overdue(self, wall_ms: i64) -> None:
        """What a stalled queue sits on must not use up the room of the others."""
        for firing in [each for each in self._flying if each.overdue_ms <= wall_ms]:
            self._land(firing)
            firing.become_overdue()

    def _send(self, message_id: i64, stored: Message, wall_ms: i64) -> bool:
        """False if it cannot be told yet where the message goes."""
        post, scan = self._post, self._scan
        properties = with_delay_served(stored.properties)
        scan.read(properties)
        # An earlier leader may have sent it without living to settle it.
        may_repeat = self._rules.precedes_gap(message_id) or (
            message_id <= self._inherited_id and stored.expires_at_ms <= self._inherited_mark_ms
        )
        retry = read_retry(stored.trail)
        if retry is None:
            trail = stored.trail
            queues = self._route(stored, properties)
            if not queues and not post.changes.is_current():
                return False
        else:
            trail = retry.trail
            may_repeat |= retry.may_repeat
            target = post.catalog.queues_by_id.get(retry.queue_id)
            queues = [] if target is None else [target]
        message = Message(
            stored.address,
            properties,
            stored.body,
            scan.persistent,
            scan.priority,
            scan.ttl_ms,
            trail,
        )
        firing = _Release(self, message_id, stored, may_repeat, wall_ms + STALLED_AFTER_MS)
        self._flying[firing] = None
        self._in_flight += stored.weight
        firing.send(message, [post.handle(queue) for queue in queues])
        return True

    def _route(self, stored: Message, properties: bytes) -> list[Queue]:
        keys = [stored.address[stored.address[0] + 2 :]]
        if stored.trail or self._scan.copies_at:
            trail = read_trail(stored.trail, headers_of(properties))
            keys += trail.extra_keys + trail.blind_keys
        return self._post.router.route(self._queue.vhost, self._queue.name, keys, properties)


@final
class _Release(Publisher):
    """One due message, which leaves the log once each of its queues has answered."""

    def __init__(
        self,
        delays: DelayReleaser,
        message_id: i64,
        stored: Message,
        may_repeat: bool,
        overdue_ms: i64,
    ) -> None:
        self._delays = delays
        self.id = message_id
        self.stored = stored
        self.may_repeat = may_repeat
        self.overdue_ms = overdue_ms
        self.is_overdue = False
        # By tag.
        self._unanswered: dict[int, QueueHandle] = {}

    def send(self, message: Message, targets: list[QueueHandle]) -> None:
        delays = self._delays
        for index, target in enumerate(targets):
            if delays.stalled and target.queue.id in delays.stalled:
                delays.retry(self, target)
                continue
            self._unanswered[index + 1] = target
            target.publish(message, self, index + 1)
            if self.may_repeat:
                target.flag_as_repeat()
        if not self._unanswered:
            delays.finished(self)

    def become_overdue(self) -> None:
        self.is_overdue = True
        for target in self._unanswered.values():
            self._count_overdue(target, 1)

    def confirm(self, tag: i64, accepted: bool) -> None:
        delays = self._delays
        if delays.closed:
            return
        target = self._unanswered.pop(tag)
        if self.is_overdue:
            self._count_overdue(target, -1)
        if not accepted:
            delays.retry(self, target)
        if not self._unanswered:
            delays.finished(self)

    def _count_overdue(self, target: QueueHandle, change: int) -> None:
        stalled = self._delays.stalled
        count = stalled.pop(target.queue.id, 0) + change
        if count:
            stalled[target.queue.id] = count
