"""One queue's rules: what it takes in, delivers, takes back, lets expire and drops."""

from bisect import bisect
from collections.abc import Iterator
from typing import Final, final

from msgspec.structs import replace
from mypy_extensions import i64

from warrenmq.core.catalog.queue_settings import QueueSettings
from warrenmq.core.catalog.records import Queue
from warrenmq.core.log.messages.index import NO_ID
from warrenmq.core.log.queue_log import EPOCH_SHIFT
from warrenmq.core.log.ranges import RangeBuilder, ids_in, subtract
from warrenmq.core.log.writer import LogWriter
from warrenmq.core.message.message import NO_TTL, Message
from warrenmq.core.message.properties import with_delivery_count
from warrenmq.core.queues.annotations import with_added_headers
from warrenmq.core.queues.backlog import Backlog, PriorityLane
from warrenmq.core.queues.consumers import QueueConsumers
from warrenmq.core.queues.deaths import DeathCounts
from warrenmq.core.queues.delivery_window import AfterCommit, DeliveryWindow
from warrenmq.core.queues.node_deliveries import NOT_HELD, NodeDeliveries
from warrenmq.core.queues.pending_dead_letters import PendingDeadLetters
from warrenmq.core.queues.requeues import RequeueCounts

# How a delivery is settled.
ACK: Final = 0
REQUEUE: Final = 1
REJECT: Final = 2
# Back in its place as if never sent, because no client saw it.
RELEASE: Final = 3

# The most that one turn delivers, and expires or drops, so that the node stays responsive.
DELIVERY_BYTES_PER_TURN: Final = 4 * 1024 * 1024
DROPS_PER_TURN: Final = 2_000
# How many one step of a sliced job handles.
STEP_MESSAGES: Final = 4_000
# Expiry that no consumer is waiting on pauses while this many dead letters are not sent on.
PENDING_DEAD_LETTERS_MAX: Final = 10_000

_NO_LIMIT: Final = 1 << 60


@final
class QueueRules:
    """A queue's state on its leader. It changes the log, and knows nothing of nodes or links."""

    def __init__(
        self,
        writer: LogWriter,
        settings: QueueSettings,
        queue: Queue,
        after_commit: AfterCommit,
        death_counts: DeathCounts,
    ) -> None:
        self._writer = writer
        self._log = writer.log
        self._persists_all = queue.kind.persists_every_message
        self._counts_returns = queue.kind.counts_returns
        self._type = queue.kind.type
        self._death_counts = death_counts
        self.deaths = death_counts.counters_for(self._type, settings)
        self.backlog = Backlog(writer.log, settings.max_priority, settings.has_two_priorities)
        self.consumers = QueueConsumers(settings.single_active_consumer, queue)
        # Each stays in the log until `remove_dead_letter` is called for it.
        self.dead_letters = PendingDeadLetters()
        self.requeues = RequeueCounts(writer.log)
        self._window = DeliveryWindow(writer, after_commit)
        # Whether the last delivery or fetch stopped at a mark that has yet to be committed.
        self.awaits_mark = False
        # The ids that nodes hold for an operator, and not for a client.
        self._lent: dict[int, None] = {}
        # Messages beyond this one are having their first chance, which even a TTL of 0 allows.
        self._offered_id: i64 = writer.log.last_id
        self._may_expire = writer.log.messages.count > 0
        self._drops_left: i64 = 0
        self.settings = settings
        self._ttl_ms: i64 = NO_TTL
        self._max_length: i64 = _NO_LIMIT
        self._max_bytes: i64 = _NO_LIMIT
        self._drops_head = False
        self._refuses = False
        self.configure(settings)
        self._follow_marks()

    def configure(self, settings: QueueSettings) -> None:
        self.settings = settings
        self.deaths = self._death_counts.counters_for(self._type, settings)
        self._ttl_ms = _limit(settings.message_ttl_ms, NO_TTL)
        self._max_length = _limit(settings.max_length, _NO_LIMIT)
        self._max_bytes = _limit(settings.max_length_bytes, _NO_LIMIT)
        limited = settings.max_length is not None or settings.max_length_bytes is not None
        self._drops_head = limited and settings.overflow == "drop-head"
        self._refuses = limited and not self._drops_head

    def admit(
        self,
        messages: list[Message],
        repeats: list[int] | None,
        wall_ms: i64,
        only_if_room: bool = False,
    ) -> list[int]:
        """Add what fits. Returns the positions refused.

        Those at the positions `repeats` may have been delivered before. Both are ranges.
        """
        refused: list[int] = []
        if self._refuses or (only_if_room and self._drops_head):
            messages, refused = self._fit(messages)
        if messages:
            self._writer.note_arrival(wall_ms)
        first_id = self._log.last_id + 1
        body_bytes: i64 = 0
        for message in messages:
            ttl_ms = message.ttl_ms
            if ttl_ms == NO_TTL or NO_TTL < self._ttl_ms < ttl_ms:
                ttl_ms = self._ttl_ms
            if ttl_ms != NO_TTL:
                self._may_expire = True
                message = message.stamped(
                    message.persistent or self._persists_all, wall_ms + ttl_ms
                )
            elif self._persists_all and not message.persistent:
                message = message.stamped(True, 0)
            self._writer.add(message)
            body_bytes += message.size
        if messages:
            self.backlog.hide(len(messages), body_bytes)
            lane = self.backlog.lane_of(messages[0].priority)
            if first_id > lane.renew_id and self.consumers.count() and not self.backlog.ready():
                # In the same batch, so that they need not wait for a second commit.
                self._window.extend(lane, first_id, len(messages), wall_ms)
        if repeats:
            left_out = ids_in(refused)
            for position in ids_in(subtract(repeats, refused)):
                self._writer.note_redelivered(first_id + position - bisect(left_out, position))
        return refused

    def restore(self, messages: list[Message], returns: dict[int, int], wall_ms: i64) -> None:
        """Add a backup's messages as they were. Like requeued ones, none is refused.

        `returns` has the positions of those that were delivered before, with their counts.
        """
        if not messages:
            return
        writer, first_id = self._writer, self._log.last_id + 1
        writer.note_arrival(wall_ms)
        for message in messages:
            writer.add(message)
            self._may_expire |= message.expires_at_ms != 0
        self.backlog.hide(len(messages), sum([message.size for message in messages]))
        for position, count in returns.items():
            writer.note_redelivered(first_id + position)
            if count:
                writer.count_return(first_id + position, count)
        # One whose time has passed has had its chance.
        self.end_offer(self._log.last_id)

    def dispatch(self, wall_ms: i64, keeps_offering: bool) -> bool:
        """Deliver, expire and trim. Returns whether there is more to do in another turn.

        With `keeps_offering`, new messages keep their first chance until `end_offer`.
        """
        self._drops_left = DROPS_PER_TURN
        self.awaits_mark = False
        consumers = self.consumers
        if self.backlog.taken == self.dead_letters.count + self.dead_letters.in_flight:
            consumers.all_settled()
        delivered: i64 = 0
        while (consumer := consumers.next) is not None:
            lane, message_id, message = self._next_out(wall_ms)
            if message is None:
                break
            if not self._is_under_the_mark(
                lane, message_id, consumer.limit - consumer.sent, wall_ms
            ):
                # Nothing may expire or be dropped that a consumer is about to get.
                return False
            weight = self._deliver(lane, message_id, message, consumer.deliveries, consumer.id)
            consumers.served(consumer, weight)
            delivered += weight
            if delivered >= DELIVERY_BYTES_PER_TURN:
                return True
        if not keeps_offering:
            self.end_offer(self.backlog.visible_id)
        if self._may_expire and self.dead_letters.count < PENDING_DEAD_LETTERS_MAX:
            for lane in self.backlog.lanes:
                if 0 < self._log.messages.expires_at_ms(self.backlog.head(lane)) <= wall_ms:
                    self._live_head(lane, wall_ms)
        if self._drops_head:
            self._trim(wall_ms)
        return self.is_turn_spent()

    def can_deliver(self, wall_ms: i64) -> bool:
        """Whether a consumer with credit would get something now."""
        if self.backlog.ready() <= 0:
            return False
        lane, message_id, message = self._next_out(wall_ms)
        return message is None or self._is_under_the_mark(lane, message_id, 1, wall_ms)

    def mark_head(self, wall_ms: i64) -> None:
        """Write the mark that the next delivery needs, to share a commit that it waits for."""
        for lane in self.backlog.lanes:
            message_id = self.backlog.head(lane)
            if message_id != NO_ID:
                if message_id > lane.renew_id:
                    self._window.extend(lane, message_id, 1, wall_ms)
                return

    def is_turn_spent(self) -> bool:
        return self._drops_left <= 0

    def is_offering(self) -> bool:
        return self._may_expire and self._offered_id < self.backlog.visible_id

    def end_offer(self, through_id: i64) -> None:
        self._offered_id = max(self._offered_id, through_id)

    def fetch(self, deliveries: NodeDeliveries, wall_ms: i64) -> bool:
        """Give `deliveries` the next message, under no consumer. Returns whether there was one."""
        self._drops_left = DROPS_PER_TURN
        self.awaits_mark = False
        lane, message_id, message = self._next_out(wall_ms)
        if message is None or not self._is_under_the_mark(lane, message_id, 1, wall_ms):
            return False
        self._deliver(lane, message_id, message, deliveries, 0)
        return True

    def lend(self, deliveries: NodeDeliveries, message_id: i64, body_bytes: i64) -> None:
        """Let a node hold a ready message that no client sees. Its return never counts."""
        self.backlog.withdraw(message_id, body_bytes)
        deliveries.hold(message_id, body_bytes)
        self._lent[message_id] = None

    def inherit_loans(self, ranges: list[int]) -> None:
        for message_id in ids_in(ranges):
            self._lent[message_id] = None

    def next_expiry_ms(self) -> i64:
        """When `dispatch` next has something to expire; 0 for no such time."""
        earliest: i64 = 0
        if (
            self._may_expire
            and self.dead_letters.count < PENDING_DEAD_LETTERS_MAX
            and not self.awaits_mark
        ):
            for lane in self.backlog.lanes:
                message_id = self.backlog.head(lane)
                expires_at_ms = self._log.messages.expires_at_ms(message_id)
                if expires_at_ms and message_id <= self._offered_id:
                    earliest = min(earliest or expires_at_ms, expires_at_ms)
        return earliest

    def settle(self, deliveries: NodeDeliveries, ranges: list[int], outcome: i64) -> None:
        for index in range(0, len(ranges), 2):
            message_id: i64 = ranges[index]
            end: i64 = ranges[index + 1]
            while message_id < end:
                body_bytes = deliveries.release(message_id)
                if body_bytes != NOT_HELD:
                    self.settle_taken(message_id, body_bytes, outcome)
                message_id += 1
        deliveries.tidy()
        if len(self._lent) != 0 and outcome == ACK:
            self._forget_lent(ranges)

    def settle_taken(self, message_id: i64, body_bytes: i64, outcome: i64) -> None:
        if outcome == ACK:
            self._remove(message_id, body_bytes)
        elif outcome == REJECT:
            self._dead_letter(message_id, body_bytes, "rejected")
        elif outcome == RELEASE or message_id in self._lent:
            self._lent.pop(message_id, None)
            self.backlog.put_back(message_id, body_bytes)
        elif self._is_returned_too_often(message_id):
            self._dead_letter(message_id, body_bytes, "delivery_limit")
        else:
            self.requeues.note(message_id)
            self._writer.note_redelivered(message_id)
            self.backlog.put_back(message_id, body_bytes)

    def count_earlier_requeue(self, message_id: i64, body_bytes: i64) -> None:
        """One that the last leader did not commit. The message is ready unless someone has it."""
        self._writer.note_redelivered(message_id)
        if self._is_returned_too_often(message_id) and self.backlog.take_out(
            message_id, body_bytes
        ):
            self._dead_letter(message_id, body_bytes, "delivery_limit")

    def doubt_all_under_the_marks(self) -> None:
        """A node that took deliveries from an earlier leader has not said which."""
        marks = self._log.deliveries.marks
        self._writer.set_marks(replace(marks, doubtful_through=marks.delivered_through))
        self._follow_marks()

    def precedes_gap(self, message_id: i64) -> bool:
        """Whether the log may have lost word that the message was sent on to another queue."""
        return message_id >> EPOCH_SHIFT < self._log.deliveries.marks.gap_epoch

    def remove_dead_letter(self, message_id: i64, body_bytes: i64) -> None:
        self.dead_letters.in_flight -= 1
        self.dead_letters.body_bytes -= body_bytes
        self._remove(message_id, body_bytes)

    def purge(self) -> Iterator[None]:
        """Remove the messages that are ready now. None is read, so each counts as average."""
        backlog = self.backlog
        through_id, count, body_bytes = backlog.visible_id, backlog.ready(), backlog.ready_bytes()
        for lane in backlog.lanes:
            while count and NO_ID < (message_id := backlog.head(lane)) <= through_id:
                share = body_bytes // count
                backlog.take(lane, share)
                self._remove(message_id, share)
                body_bytes -= share
                count -= 1
                if count and count % STEP_MESSAGES == 0:
                    yield
        log = self._log
        log.persistent_body_bytes = max(0, min(log.persistent_body_bytes, log.body_bytes))

    def _forget_lent(self, ranges: list[int]) -> None:
        for message_id in ids_in(ranges):
            if message_id in self._lent and not self._log.messages.state(message_id):
                del self._lent[message_id]
                self.backlog.forget(message_id)

    def _follow_marks(self) -> None:
        marks = self._log.deliveries.marks
        for lane in self.backlog.lanes:
            doubtful_id = marks.doubtful_through.get(lane.lowest, 0)
            lane.doubtful_id = max(marks.unknown_through, doubtful_id)
            lane.mark_id = marks.delivered_through.get(lane.lowest, 0)

    def _is_under_the_mark(
        self, lane: PriorityLane, message_id: i64, credit: i64, wall_ms: i64
    ) -> bool:
        if message_id > lane.renew_id or message_id > lane.mark_id:
            self.awaits_mark = not self._window.admits(lane, message_id, credit, wall_ms)
        return not self.awaits_mark

    def _fit(self, messages: list[Message]) -> tuple[list[Message], list[int]]:
        """What consumers have room for passes straight through, so it does not fill the queue."""
        backlog = self.backlog
        room, room_weight = self.consumers.room()
        length = backlog.ready() + backlog.hidden
        body_bytes = backlog.ready_bytes() + backlog.hidden_bytes
        max_length, max_bytes = self._max_length, self._max_bytes
        if self.settings.dead_letter_at_least_once:
            max_length -= self.dead_letters.count + self.dead_letters.in_flight
            max_bytes -= self.dead_letters.body_bytes
        fitting: list[Message] = []
        refused = RangeBuilder()
        for position, message in enumerate(messages):
            size: i64 = message.size
            if length < room and body_bytes < room_weight:
                fits = max_length > 0 and size <= max_bytes
            else:
                passing = min(length, room) if body_bytes < room_weight else 0
                waiting_bytes = body_bytes - (body_bytes * passing // length if passing else 0)
                fits = length - passing < max_length and waiting_bytes + size <= max_bytes
            if fits:
                fitting.append(message)
                length += 1
                body_bytes += size
            else:
                refused.add(position)
        return fitting, refused.take()

    def _next_out(self, wall_ms: i64) -> tuple[PriorityLane, i64, Message | None]:
        """The next message to go out, after its lane and id. Expired ones are dropped."""
        for lane in self.backlog.lanes:
            message_id, message = self._live_head(lane, wall_ms)
            if message is not None or self._drops_left <= 0:
                return lane, message_id, message
        return self.backlog.lanes[0], NO_ID, None

    def _live_head(self, lane: PriorityLane, wall_ms: i64) -> tuple[i64, Message | None]:
        while self._drops_left > 0:
            message_id = self.backlog.head(lane)
            if message_id == NO_ID:
                break
            message = self._log.messages.get_if_readable(message_id)
            if message is None:
                # Being read, or damaged here and perhaps intact on a mirror. Nothing may pass it.
                self._drops_left = 0
                break
            if not 0 < message.expires_at_ms <= wall_ms or message_id > self._offered_id:
                return message_id, message
            self._drop_head(lane, message_id, message, "expired")
        return NO_ID, None

    def _trim(self, wall_ms: i64) -> None:
        backlog = self.backlog
        while backlog.ready() > self._max_length or backlog.ready_bytes() > self._max_bytes:
            lane, message_id, message = self._next_out(wall_ms)
            if message is None:
                return
            if backlog.ready() > self._max_length or backlog.ready_bytes() > self._max_bytes:
                self._drop_head(lane, message_id, message, "maxlen")

    def _drop_head(
        self, lane: PriorityLane, message_id: i64, message: Message, reason: str
    ) -> None:
        self._drops_left -= 1
        self.backlog.take(lane, message.size)
        self._dead_letter(message_id, message.size, reason)

    def _deliver(
        self,
        lane: PriorityLane,
        message_id: i64,
        message: Message,
        deliveries: NodeDeliveries,
        consumer_id: i64,
    ) -> i64:
        """Returns the weight as sent, which the consumer's node counts towards its window."""
        self.backlog.take(lane, message.size)
        marked = self._log.deliveries.redelivered
        redelivered = message_id <= lane.doubtful_id or marked.has(message_id)
        if redelivered and self._log.returns and message_id in self._log.returns:
            message = with_added_headers(self._log, message_id, message)
            message = with_delivery_count(message, self._log.returns[message_id])
        deliveries.deliver(message_id, message, consumer_id, redelivered)
        return message.weight

    def _is_returned_too_often(self, message_id: i64) -> bool:
        limit = self.settings.delivery_limit
        if limit is None and not self._counts_returns:
            return False
        returns = self._writer.count_return(message_id)
        return limit is not None and returns > limit

    def _dead_letter(self, message_id: i64, body_bytes: i64, reason: str) -> None:
        self.deaths[reason] += 1
        if self.settings.dead_letter_exchange is None:
            self._remove(message_id, body_bytes)
        else:
            self.dead_letters.add(message_id, body_bytes, reason)
            self._writer.note_dead(message_id, reason)

    def _remove(self, message_id: i64, body_bytes: i64) -> None:
        self.backlog.let_go(body_bytes)
        self._writer.settle(message_id, body_bytes)


def _limit(setting: int | None, unset: i64) -> i64:
    return unset if setting is None else min(setting, _NO_LIMIT)
