"""The cluster's statistics: samples of every node, and rates from comparing two samples."""

import asyncio
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Final

from warrenmq.admin.reach import Row, on_every_node, running
from warrenmq.admin.slices import in_slices
from warrenmq.admin.statistics.figures import (
    Counts,
    Figures,
    Subject,
    add_counts,
    figures_from,
    local_figures,
)
from warrenmq.core.catalog.records import Placement
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.queues.control import QueueStatus, combined
from warrenmq.server.node import NodeServer

# However many are watching, the nodes are asked about this often, unless something changes.
_FRESH_SECONDS: Final = 0.9
# Rates are averages over at least this long, once someone has watched for so long.
_WINDOW_SECONDS: Final = 2.5
# An older sample says little about now, so it is dropped and the next request takes two.
_FORGET_SECONDS: Final = 90.0
_FIRST_WINDOW_SECONDS: Final = 0.25
# A queue that is changing its leader keeps its last known lengths for this long.
_MOVING_MAX_SECONDS: Final = 30.0

_Sample = dict[str, Figures]


@dataclass(slots=True)
class _Lengths:
    """The message counts of any number of queues, added up."""

    counts: Counts = field(default_factory=lambda: _lengths_of(None))
    rates: dict[str, float] = field(default_factory=dict)
    consumers: int = 0

    def add_rates(self, rates: dict[str, float]) -> None:
        for name, rate in rates.items():
            self.rates[name] = self.rates.get(name, 0.0) + rate


class ClusterFigures:
    """One sample of every node that answered, with rates against an earlier sample."""

    def __init__(self, nodes: _Sample, before: _Sample, members: Iterable[str]) -> None:
        self.nodes = nodes
        # By id, the queues that are between leaders: when each was last heard of, and its status.
        self._moving: dict[int, tuple[float, QueueStatus]] = {}
        self._by_vhost: dict[str, _Lengths] = {}
        self._taken_at = time.monotonic()
        # Each node and queue id whose copy is suspended. Release 0.1.0 names none.
        self.suspensions = {
            (name, queue_id)
            for name, node in nodes.items()
            for queue_id in node.status.get("suspended_queues", {}).get("ids", ())
        }
        self.unreachable = sorted(name for name in members if name not in nodes)
        # Each node is compared with itself, so one that stops or restarts upsets no rate.
        self._pairs = [
            (now, before[name])
            for name, now in nodes.items()
            if name in before and before[name].boot == now.boot and before[name] is not now
        ]

    async def sum_up(self, catalog: Catalog, previous: "ClusterFigures | None") -> None:
        async for queue in in_slices(list(catalog.queues.values())):
            if queue.id not in catalog.queues_by_id:
                continue
            placements = catalog.placements_of(queue)
            total = self._by_vhost.get(queue.vhost)
            if total is None:
                total = self._by_vhost[queue.vhost] = _Lengths()
            for placement in placements:
                if previous is not None and self.status_of(placement) is None:
                    self._remember(placement, previous)
                self._add(total, placement)
            status = self.status_of_whole(placements)
            total.consumers += status.consumers if status else 0

    def has_moving_queues(self) -> bool:
        return bool(self._moving)

    def knows_lengths(self, placements: list[Placement]) -> bool:
        return any(self._last_status_of(placement) for placement in placements)

    def status_of(self, placement: Placement) -> QueueStatus | None:
        """None if the queue's leader is down, or is not serving it yet."""
        leader = self.nodes.get(placement.leader)
        return leader.queues.get(placement.queue_id) if leader else None

    def status_of_whole(self, partitions: list[Placement]) -> QueueStatus | None:
        return combined([self.status_of(placement) for placement in partitions])

    def traffic(self, *subjects: Subject) -> Row:
        """The subjects' totals added up, each with its rate. Empty if nothing has happened."""
        if not any(subject in node.totals for node in self.nodes.values() for subject in subjects):
            return {}

        def totals_on(node: Figures) -> Counts:
            if len(subjects) == 1:
                return node.totals.get(subjects[0], {})
            return _sum_of(node.totals.get(subject, {}) for subject in subjects)

        totals = _sum_of(map(totals_on, self.nodes.values()))
        return _with_rates(totals, self._rates(totals_on)) if any(totals.values()) else {}

    def lengths(self, placements: Iterable[Placement]) -> Row:
        """How many messages the queues hold, and how fast that is changing."""
        total = _Lengths()
        for placement in placements:
            self._add(total, placement)
        return _with_rates(total.counts, total.rates)

    def lengths_in(self, vhosts: Iterable[str]) -> Row:
        total = _Lengths()
        for each in filter(None, map(self._by_vhost.get, vhosts)):
            add_counts(total.counts, each.counts)
            total.add_rates(each.rates)
        return _with_rates(total.counts, total.rates)

    def consumers_in(self, vhosts: Iterable[str]) -> int:
        return sum(each.consumers for each in filter(None, map(self._by_vhost.get, vhosts)))

    def _add(self, total: _Lengths, placement: Placement) -> None:
        add_counts(total.counts, _lengths_of(self._last_status_of(placement)))
        total.add_rates(self._rates(lambda node: _lengths_of(node.queues.get(placement.queue_id))))

    def _last_status_of(self, placement: Placement) -> QueueStatus | None:
        status = self.status_of(placement)
        if status is None and placement.queue_id in self._moving:
            return self._moving[placement.queue_id][1]
        return status or self._status_on_any_node(placement.queue_id)

    def _status_on_any_node(self, queue_id: int) -> QueueStatus | None:
        """Its leader may have changed since it was asked."""
        return next((n.queues[queue_id] for n in self.nodes.values() if queue_id in n.queues), None)

    def _remember(self, placement: Placement, previous: "ClusterFigures") -> None:
        """An autoscaler must not take a queue that is failing over for an empty one."""
        queue_id = placement.queue_id
        status = previous._status_on_any_node(queue_id)
        last = (previous._taken_at, status) if status else previous._moving.get(queue_id)
        has_successor = any(name in self.nodes for name in placement.in_sync)
        if last and has_successor and self._taken_at - last[0] < _MOVING_MAX_SECONDS:
            self._moving[queue_id] = last

    def _rates(self, read: Callable[[Figures], Counts]) -> dict[str, float]:
        rates: dict[str, float] = {}
        for now, before in self._pairs:
            current, past = read(now), read(before)
            if current != past:
                for name, count in current.items():
                    rate = (count - past.get(name, 0)) / (now.taken_at - before.taken_at)
                    rates[name] = rates.get(name, 0.0) + rate
        return rates


class Observer:
    """Takes and caches `ClusterFigures`, only when asked. Its one timer drops the cache."""

    def __init__(self, node: NodeServer) -> None:
        self._node = node
        self._lock = asyncio.Lock()
        self._latest: ClusterFigures | None = None
        self._latest_at = 0.0
        self._latest_revision = 0
        self._expired_at = 0.0
        # At most two earlier samples, at least a window apart, with their times.
        self._earlier: list[tuple[float, _Sample]] = []
        self._forgetting: asyncio.TimerHandle | None = None

    def expire(self) -> None:
        """Whoever has just changed something should see the effect."""
        self._expired_at = time.monotonic()

    async def snapshot(self) -> ClusterFigures:
        catalog = running(self._node).catalog
        fresh_after = max(time.monotonic() - _FRESH_SECONDS, self._expired_at)
        revision = catalog.revision
        async with self._lock:
            is_fresh = self._latest_at > fresh_after and self._latest_revision >= revision
            if self._latest is None or not is_fresh or self._is_awaiting_leader():
                at, revision = time.monotonic(), catalog.revision
                self._latest = await self._take(catalog)
                self._latest_at, self._latest_revision = at, revision
            return self._latest

    def _is_awaiting_leader(self) -> bool:
        is_moving = self._latest is not None and self._latest.has_moving_queues()
        return is_moving and time.monotonic() - self._latest_at > _FIRST_WINDOW_SECONDS

    async def _take(self, catalog: Catalog) -> ClusterFigures:
        members = list(catalog.members)
        if self._forgetting is not None:
            self._forgetting.cancel()
        self._forgetting = asyncio.get_running_loop().call_later(_FORGET_SECONDS, self._forget)
        sample = await self._sample()
        if not self._earlier:
            self._earlier = [(time.monotonic(), sample)]
            if any(node.connections for node in sample.values()):
                await asyncio.sleep(_FIRST_WINDOW_SECONDS)
                sample = await self._sample()
        if time.monotonic() - self._earlier[-1][0] >= _WINDOW_SECONDS:
            self._earlier = [self._earlier[-1], (time.monotonic(), sample)]
        snapshot = ClusterFigures(sample, self._earlier[0][1], members)
        await snapshot.sum_up(catalog, self._latest)
        return snapshot

    async def _sample(self) -> _Sample:
        answers = await on_every_node(self._node, local_figures)
        return {
            name: await figures_from(each) for name, each in answers.items() if each is not None
        }

    def _forget(self) -> None:
        self._latest, self._earlier = None, []


def _sum_of(parts: Iterable[Counts]) -> Counts:
    total: Counts = {}
    for part in parts:
        add_counts(total, part)
    return total


def _lengths_of(status: QueueStatus | None) -> Counts:
    if status is None:
        return {"messages": 0, "messages_ready": 0, "messages_unacknowledged": 0}
    return {
        "messages": status.ready + status.unacked + status.dead_letters,
        "messages_ready": status.ready,
        "messages_unacknowledged": status.unacked,
    }


def _with_rates(counts: Counts, rates: dict[str, float]) -> Row:
    details = {f"{name}_details": {"rate": round(rates.get(name, 0.0), 1)} for name in counts}
    return counts | details
