"""A queue's consumers on its leader, and the choice of which gets the next message."""

from collections import deque
from typing import final

from mypy_extensions import i64

from warrenmq.core.catalog.records import Queue
from warrenmq.core.queues.control import ConsumerOptions
from warrenmq.core.queues.node_deliveries import NodeDeliveries


@final
class QueueConsumer:
    """A consumer. Its node sets its limits as running totals, which hold whatever is in flight."""

    def __init__(
        self, consumer_id: int, deliveries: NodeDeliveries, options: ConsumerOptions
    ) -> None:
        self.id: i64 = consumer_id
        self.deliveries = deliveries
        self.tag = options.tag
        self.priority = options.priority
        self.exclusive = options.exclusive
        self.seniority = options.seniority
        # Its place in the order of arrival, which it keeps across failovers.
        self.rank = 0
        # The last id that an earlier leader delivered to it.
        self.served_id = 0
        self.sent: i64 = 0
        self.limit: i64 = 0
        self.sent_weight: i64 = 0
        self.weight_limit: i64 = 0
        self.in_rotation = False
        # It keeps its entry there until that comes to the front, as finding it would be slow.
        self.has_entry = False

    def has_room(self) -> bool:
        return self.sent < self.limit and self.sent_weight < self.weight_limit


@final
class QueueConsumers:
    """Round robin among the consumers of the highest priority that have room."""

    def __init__(self, single_active: bool, queue: Queue) -> None:
        self._single_active = single_active
        self._queue = queue
        self._active: QueueConsumer | None = None
        # It was the active one, and may still be working on messages.
        self._outgoing: QueueConsumer | None = None
        # In order of arrival; a dict for quick removal.
        self._all: dict[QueueConsumer, None] = {}
        self._rotations: dict[int, deque[QueueConsumer]] = {}
        self._in_rotation: i64 = 0
        self.next: QueueConsumer | None = None

    def count(self) -> int:
        return len(self._all)

    def admits(self, options: ConsumerOptions) -> bool:
        if options.exclusive:
            return not (self._all or self._single_active)
        return not (self._all and self._first().exclusive)

    def is_active(self, consumer: QueueConsumer) -> bool:
        return not self._single_active or consumer is self._active

    def active_tags(self) -> list[str]:
        return [] if self._active is None else [self._active.tag]

    def add(self, consumer: QueueConsumer) -> None:
        self._all[consumer] = None
        self._elect()

    def remove(self, consumer: QueueConsumer) -> None:
        consumer.limit = consumer.sent
        self.update(consumer)
        del self._all[consumer]
        if consumer is self._active or consumer is self._outgoing:
            self._active = self._outgoing = None
        self._elect()

    def restore_order(self) -> None:
        """Consumers come back to a new leader in any order. Put them as the last one had them."""
        self._all = dict.fromkeys(sorted(self._all, key=lambda consumer: consumer.rank))
        self._active = self._outgoing = None
        served = [consumer for consumer in self._all if consumer.served_id]
        if served and self._single_active and self._queue.partitions:
            self._outgoing = max(served, key=lambda consumer: consumer.served_id)
        self._elect()

    def is_handing_over(self) -> bool:
        return self._outgoing is not None

    def all_settled(self) -> None:
        """No delivery is unacknowledged, so another consumer can take over with order kept."""
        if self._outgoing is not None:
            self._outgoing = None
            self._elect()

    def update(self, consumer: QueueConsumer) -> None:
        """Call when the consumer's limits have changed."""
        belongs = consumer.has_room() and self.is_active(consumer)
        if belongs == consumer.in_rotation:
            return
        consumer.in_rotation = belongs
        rotation = self._rotations.get(consumer.priority)
        if rotation is None:
            rotation = self._rotations[consumer.priority] = deque()
        self._in_rotation += 1 if belongs else -1
        if belongs and not consumer.has_entry:
            consumer.has_entry = True
            rotation.append(consumer)
        _drop_stale_front(rotation)
        if len(rotation) > 2 * len(self._all):
            for each in rotation:
                each.has_entry = each.in_rotation
            self._rotations[consumer.priority] = deque([c for c in rotation if c.in_rotation])
        if not rotation:
            del self._rotations[consumer.priority]
        self.next = self._rotations[max(self._rotations)][0] if self._rotations else None

    def served(self, consumer: QueueConsumer, weight: i64) -> None:
        """`next` was given a message."""
        consumer.sent += 1
        consumer.sent_weight += weight
        if not consumer.has_room():
            self.update(consumer)
        elif self._in_rotation > 1:
            rotation = self._rotations[consumer.priority]
            rotation.rotate(-1)
            following = rotation[0]
            if not following.in_rotation:
                _drop_stale_front(rotation)
                following = rotation[0]
            self.next = following

    def room(self) -> tuple[i64, i64]:
        """How many messages, and what weight, could be delivered at once."""
        count: i64 = 0
        weight: i64 = 0
        for rotation in self._rotations.values():
            for consumer in rotation:
                if not consumer.in_rotation:
                    continue
                room = consumer.weight_limit - consumer.sent_weight
                count += min(consumer.limit - consumer.sent, room)
                weight += room
        return count, weight

    def _elect(self) -> None:
        """Partitions choose on their own, and end up dealt out to the consumers in turn."""
        if not (self._single_active and self._all):
            return
        elected = self._first()
        if self._queue.partitions:
            ranked = sorted(self._all, key=lambda consumer: consumer.seniority)
            elected = ranked[self._queue.partition % len(ranked)]
        incumbent = self._active or self._outgoing
        if incumbent is None or incumbent is elected:
            self._active, self._outgoing = elected, None
            self.update(elected)
        else:
            self._active, self._outgoing = None, incumbent
            self.update(incumbent)

    def _first(self) -> QueueConsumer:
        return next(iter(self._all))


def _drop_stale_front(rotation: deque[QueueConsumer]) -> None:
    while rotation and not rotation[0].in_rotation:
        rotation.popleft().has_entry = False
