"""Promise 6: how often a message comes, to whom, and how it is marked."""

from collections import defaultdict
from dataclasses import dataclass

from warrenmq.core.forwarding.proxy.consuming import REQUEUE


@dataclass(slots=True)
class History:
    """What clients have seen and done of one message in one queue."""

    seen: bool = False
    seen_unmarked: bool = False
    holder: object = None
    requeues: int = 0
    # Acknowledged, rejected, or requeued beyond the delivery limit.
    is_over: bool = False


class Repeats:
    def __init__(self, world):
        self._world = world
        self._histories = defaultdict(History)
        # By queue, the AMQP consumers and gets that it has ever had.
        self._receivers = defaultdict(list)

    def watch(self, receiver):
        self._receivers[receiver.queue].append(receiver)

    def is_all_seen(self, queue):
        return not self._missing_deliveries(queue)

    def may_lose_unseen(self, queue):
        return any(receiver.no_ack for receiver in self._missing_deliveries(queue))

    def was_seen(self, queue, sent):
        return self._histories[queue, sent].seen

    def is_exact(self, queue):
        """Whether clients know all that has become of the queue's messages."""
        return self._world.checker.is_exact and all(
            receiver.channel.is_open for receiver in self._missing_deliveries(queue)
        )

    def catch_up(self, queue):
        """A node may have delivered to a channel and closed it, and not yet have written that."""
        for receiver in self._receivers[queue]:
            if receiver.channel.is_open:
                receiver.channel.socket.catch_up()

    def delivered(self, queue, sent, consumer, redelivered, delivery_count):
        history = self._histories[queue, sent]
        if redelivered:
            self.catch_up(queue)
        name = f"{sent.label} of {queue}"
        may_repeat = self._may_have_been_sent_on_twice(queue, sent)
        if not redelivered:
            assert not history.seen_unmarked, f"{name} came twice unmarked"
            if history.seen and consumer and not may_repeat and self.is_all_seen(queue):
                assert not self._is_in_touch(consumer.node, sent), f"{name} came again, unmarked"
            history.seen_unmarked = True
        if self.is_exact(queue) and not may_repeat:
            assert not history.is_over, f"{name} came again after it was settled"
            assert history.holder is None, f"{name} is held by two"
            assert redelivered == (history.requeues > 0), f"{name} has redelivered={redelivered}"
        if queue == sent.queue:
            self._check_count(name, queue, history, redelivered, delivery_count)
        history.seen, history.holder = True, consumer

    def settled(self, queue, sent, outcome):
        """Returns whether the message has thereby left the queue."""
        history = self._histories[queue, sent]
        history.holder = None
        if outcome == REQUEUE:
            history.requeues += 1
            limit = self.limit_of(queue)
            if limit is None or history.requeues <= limit:
                return False
        history.is_over = True
        return True

    def limit_of(self, queue_name):
        catalog = self._world.catalog
        queue = catalog.queues.get(("/", queue_name))
        return catalog.settings_of(queue).delivery_limit if queue and queue.quorum else None

    def _missing_deliveries(self, queue):
        return [
            receiver for receiver in self._receivers[queue] if receiver.channel.misses_deliveries
        ]

    def _check_count(self, name, queue, history, redelivered, delivery_count):
        assert redelivered or not delivery_count, f"{name} has a delivery count, and no mark"
        limit = self.limit_of(queue)
        if limit is not None:
            assert delivery_count <= limit, f"{name} came beyond its delivery limit"
            assert delivery_count == history.requeues or not self.is_exact(queue), (
                f"{name} has x-delivery-count {delivery_count} after {history.requeues} requeues"
            )

    def _may_have_been_sent_on_twice(self, queue, sent):
        """A dead letter or a delayed message, whose source has had more than one leader."""
        if queue == sent.queue and not sent.due_ms:
            return False
        catalog = self._world.catalog
        source = catalog.placements.get(sent.home)
        return source is None or source.epoch > 1 or not self._world.checker.is_exact

    def _is_in_touch(self, node, sent):
        """If not, a delivery may be an old one that was long on its way, or a deposed leader's."""
        world = self._world
        placement = world.catalog.placements.get(sent.home)
        known = node.catalog.placements.get(sent.home)
        return (
            placement is not None
            and known is not None
            and known.epoch == placement.epoch
            and placement.leader in world.nodes
            and world.network.is_linked_since(node, world[placement.leader], world.time.now)
        )
