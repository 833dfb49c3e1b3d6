"""Who uses which queue, and the promises that rest on that: deletion, and the active consumer."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import count

from warrenmq.core.catalog.records import Placement, Queue


@dataclass(eq=False)
class Use:
    """One request for a queue: a declare, a get, or a consume, which lasts until it is ended."""

    node: object
    queue: Queue
    # The queue's placement as the node knew it when it asked.
    placement: Placement
    asked_ms: int
    # Places in the order of all requests and answers, which is finer than the clock.
    asked_at: int
    started_at: int | None = None
    has_had_deliveries: bool = False


class Uses:
    def __init__(self, world):
        self._world = world
        # Whether queues go only by `x-expires` and auto-delete, so that each deletion is judged.
        self.judges_deletions = False
        self.deletions = 0
        self._order = count()
        self._consumers = []
        self._ever_consumed = set()
        # By queue id, when the latest request that was served had been made.
        self._renewed_ms = defaultdict(int)

    def asked(self, node, queue_name):
        """None if the node knows no such queue."""
        queue = node.catalog.queues.get(("/", queue_name))
        if queue is None:
            return None
        placement = node.catalog.placements[queue.id]
        return Use(node, queue, placement, self._world.time.now, next(self._order))

    def asked_to_consume(self, node, queue_name):
        use = self.asked(node, queue_name)
        if use is not None:
            self._ever_consumed.add(use.queue.id)
        return use

    def served(self, use):
        """A leader that has been replaced may still answer, and its successor cannot know."""
        if use is not None and self._has_same_leader(use):
            self._renewed_ms[use.queue.id] = max(self._renewed_ms[use.queue.id], use.asked_ms)

    def started(self, use):
        if use is not None:
            self.served(use)
            use.started_at = next(self._order)
            self._consumers.append(use)

    def ended(self, use):
        if use in self._consumers:
            self._consumers.remove(use)

    def check_turn(self, use):
        """A single active consumer stays so, and is followed by the one that has waited longest."""
        for other in self._consumers:
            if other is not use and other.queue.id == use.queue.id:
                who = f"the consumer on {use.node.name}", f"the one on {other.node.name}"
                assert not other.has_had_deliveries, "{} took over from {}".format(*who)
                assert other.started_at > use.asked_at, "{} jumped ahead of {}".format(*who)
        use.has_had_deliveries = True

    def queue_deleted(self, queue, placement):
        if not self.judges_deletions:
            return
        self.deletions += 1
        world = self._world
        expires_ms = world.catalog.settings_of(queue).expires_ms
        if not (queue.auto_delete and queue.id in self._ever_consumed):
            assert expires_ms is not None, f"{queue.name} was deleted for no reason"
            unused_ms = world.time.now - self._renewed_ms[queue.id]
            assert unused_ms >= expires_ms, f"{queue.name} expired {unused_ms} ms after it was used"
        for use in self._consumers:
            if use.queue.id == queue.id:
                in_touch = world.checker.is_exact or self._stayed_in_touch(use, placement)
                assert not in_touch, f"{queue.name} was deleted under a consumer on {use.node.name}"

    def _has_same_leader(self, use):
        placement = self._world.catalog.placements.get(use.queue.id)
        return placement is not None and placement.epoch == use.placement.epoch

    def _stayed_in_touch(self, use, placement):
        leader = self._world.nodes.get(use.placement.leader)
        return (
            placement.epoch == use.placement.epoch
            and leader is not None
            and self._world.network.is_linked_since(use.node, leader, use.asked_ms)
        )
