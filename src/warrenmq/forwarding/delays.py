"""An exchange's delayed messages on their leader: dated on the way in, and routed when due."""

from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from warrenmq.amqp.message import NO_TTL, Message
from warrenmq.amqp.properties import headers_of
from warrenmq.amqp.scan import PropertyScan
from warrenmq.catalog.records import Queue
from warrenmq.forwarding.dead_letters import IN_FLIGHT_BYTES, Post
from warrenmq.forwarding.handle import QueueHandle
from warrenmq.forwarding.publishing import Publisher
from warrenmq.log.journal import Journal
from warrenmq.queues.rules import QueueRules
from warrenmq.queues.schedule import Schedule
from warrenmq.routing.delays import Retry, delay_in, read_retry, with_delay_served
from warrenmq.routing.trail import read_trail

# A message that a queue cannot take waits here again, twice as long each time.
RETRY_FIRST_MS: Final = 500
RETRY_MAX_MS: Final = 16_000
# What is due goes out this often, as one batch. Every batch costs each replica an fsync.
TICK_MS: Final = 10
# While this node is cut off, a binding may exist that it has not heard of.
_CUT_OFF_MS: Final = 250


def dated(message: Message, wall_ms: i64) -> Message:
    """The clock is rounded down, so one more millisecond keeps the message from being early."""
    return _waiting(message, message.trail, wall_ms + delay_in(message.properties) + 1)


def _waiting(message: Message, trail: bytes, due_ms: i64) -> Message:
    """Always persisted. Its own delivery mode and TTL apply from when it reaches a queue."""
    waiting = Message(message.address, message.properties, message.body, True, 0, NO_TTL, trail)
    waiting.expires_at_ms = due_ms
    return waiting


@final
class Delays:
    def __init__(
        self,
        post: Post,
        queue: Queue,
        journal: Journal,
        rules: QueueRules,
        on_room: Callable[[], None],
    ) -> None:
        self.closed = False
        self._post = post
        self._queue = queue
        self._journal = journal
        self._rules = rules
        self._on_room = on_room
        self._schedule = Schedule(journal.log.messages)
        self._scan = PropertyScan()
        self._in_flight: i64 = 0

    def send_due(self, wall_ms: i64) -> i64:
        """Returns when there is next something to do, unless a confirm comes first; 0 for never."""
        schedule, tick_ms = self._schedule, wall_ms - wall_ms % TICK_MS
        schedule.begin_turn(self._rules.backlog.visible_id)
        while self._in_flight < IN_FLIGHT_BYTES:
            message = schedule.due(tick_ms)
            if schedule.is_turn_spent():
                return wall_ms
            if message is None:
                return (schedule.next_ms() + TICK_MS - 1) // TICK_MS * TICK_MS
            message_id = schedule.due_id()
            if not self._send(message_id, message):
                return wall_ms + _CUT_OFF_MS
            schedule.pop()
        return 0

    def retry(self, stored: Message, target: QueueHandle, may_repeat: bool) -> None:
        """Back in the log, where it costs no memory and holds up no other queue's messages."""
        before = read_retry(stored.trail)
        wait_ms = RETRY_FIRST_MS if before is None else min(2 * before.wait_ms, RETRY_MAX_MS)
        trail = stored.trail if before is None else before.trail
        retry = Retry(target.queue.id, wait_ms, may_repeat or target.is_unavailable(), trail)
        wall_ms = self._post.clock.wall_ms()
        self._rules.admit([_waiting(stored, retry.encode(), wall_ms + wait_ms)], False, wall_ms)

    def finished(self, message_id: i64, stored: Message) -> None:
        self._in_flight -= stored.weight
        self._journal.settle(message_id, stored.size)
        self._schedule.settled(message_id)
        self._on_room()

    def _send(self, message_id: i64, stored: Message) -> bool:
        """False if it cannot be told yet where the message goes."""
        post, scan = self._post, self._scan
        properties = with_delay_served(stored.properties)
        scan.read(properties)
        # An earlier leader may have sent it without living to settle it.
        may_repeat = self._rules.is_doubtful(message_id)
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
        self._in_flight += stored.weight
        targets = [post.handle(queue) for queue in queues]
        _Firing(self, message_id, stored, targets, may_repeat).send(message)
        return True

    def _route(self, stored: Message, properties: bytes) -> list[Queue]:
        keys = [stored.address[stored.address[0] + 2 :]]
        if stored.trail or self._scan.copies_at:
            trail = read_trail(stored.trail, headers_of(properties))
            keys += trail.extra_keys + trail.blind_keys
        return self._post.router.route(self._queue.vhost, self._queue.name, keys, properties)


@final
class _Firing(Publisher):
    """One due message, which leaves the log once each of its queues has answered."""

    def __init__(
        self,
        delays: Delays,
        message_id: i64,
        stored: Message,
        targets: list[QueueHandle],
        may_repeat: bool,
    ) -> None:
        self._delays = delays
        self._id = message_id
        self._stored = stored
        self._targets = targets
        self._may_repeat = may_repeat
        self._unconfirmed = len(targets)

    def send(self, message: Message) -> None:
        for index, target in enumerate(self._targets):
            target.publish(message, self, index + 1)
            if self._may_repeat:
                target.flag_as_repeat()
        if not self._targets:
            self._delays.finished(self._id, self._stored)

    def confirm(self, tag: i64, accepted: bool) -> None:
        delays = self._delays
        if delays.closed:
            return
        if not accepted:
            delays.retry(self._stored, self._targets[tag - 1], self._may_repeat)
        self._unconfirmed -= 1
        if not self._unconfirmed:
            delays.finished(self._id, self._stored)
