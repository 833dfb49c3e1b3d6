"""The whole cluster's numbers, and the rates that follow from looking twice."""

import asyncio
import time
from collections.abc import Callable, Iterable
from typing import Final

from msgspec import convert

from warrenmq.admin.figures import Counts, Figures, Subject, local_figures
from warrenmq.admin.reach import Row, on_every_node, running
from warrenmq.catalog.records import Placement
from warrenmq.node.node import Node
from warrenmq.queues.control import QueueStatus, combined

# However many are watching, the nodes are asked about this often, unless something changes.
_FRESH_SECONDS: Final = 0.9
# Rates are averages over at least this long, once someone has watched for so long.
_WINDOW_SECONDS: Final = 2.5
# An older look says little about now, so it is dropped and the next request looks twice.
_FORGET_SECONDS: Final = 90.0
_FIRST_WINDOW_SECONDS: Final = 0.25

_Look = dict[str, Figures]


class Snapshot:
    def __init__(self, nodes: _Look, before: _Look, members: Iterable[str]) -> None:
        self.nodes = nodes
        self.unreachable = sorted(name for name in members if name not in nodes)
        # Each node is compared with itself, so one that stops or restarts upsets no rate.
        self._pairs = [
            (now, before[name])
            for name, now in nodes.items()
            if name in before and before[name].boot == now.boot and before[name] is not now
        ]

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
        return self._with_rates(totals, totals_on) if any(totals.values()) else {}

    def lengths(self, placements: Iterable[Placement]) -> Row:
        """How many messages the queues hold, and how fast that is changing."""
        ids = [placement.queue_id for placement in placements]

        def lengths_on(node: Figures) -> Counts:
            ready = unacked = 0
            for status in filter(None, map(node.queues.get, ids)):
                ready += status.ready
                unacked += status.unacked
            return {
                "messages": ready + unacked,
                "messages_ready": ready,
                "messages_unacknowledged": unacked,
            }

        return self._with_rates(_sum_of(map(lengths_on, self.nodes.values())), lengths_on)

    def _with_rates(self, counts: Counts, read: Callable[[Figures], Counts]) -> Row:
        rates = dict.fromkeys(counts, 0.0)
        for now, before in self._pairs:
            current, past = read(now), read(before)
            if current != past:
                for name, count in current.items():
                    rates[name] += (count - past.get(name, 0)) / (now.taken_at - before.taken_at)
        return counts | {f"{name}_details": {"rate": round(rates[name], 1)} for name in counts}


class Observer:
    """Has no timer of its own, but for the one that drops what it remembers."""

    def __init__(self, node: Node) -> None:
        self._node = node
        self._turn = asyncio.Lock()
        self._latest: Snapshot | None = None
        self._latest_at = 0.0
        self._latest_version = 0
        self._expired_at = 0.0
        # At most two earlier looks, at least a window apart, with their times.
        self._earlier: list[tuple[float, _Look]] = []
        self._forgetting: asyncio.TimerHandle | None = None

    def expire(self) -> None:
        """Whoever has just changed something should see the effect."""
        self._expired_at = time.monotonic()

    async def snapshot(self) -> Snapshot:
        catalog = running(self._node).catalog
        fresh_after = max(time.monotonic() - _FRESH_SECONDS, self._expired_at)
        version = catalog.version
        async with self._turn:
            is_fresh = self._latest_at > fresh_after and self._latest_version >= version
            if self._latest is None or not is_fresh:
                at, version = time.monotonic(), catalog.version
                self._latest = await self._take(list(catalog.members))
                self._latest_at, self._latest_version = at, version
            return self._latest

    async def _take(self, members: list[str]) -> Snapshot:
        if self._forgetting is not None:
            self._forgetting.cancel()
        self._forgetting = asyncio.get_running_loop().call_later(_FORGET_SECONDS, self._forget)
        look = await self._look()
        if not self._earlier:
            self._earlier = [(time.monotonic(), look)]
            if any(node.connections for node in look.values()):
                await asyncio.sleep(_FIRST_WINDOW_SECONDS)
                look = await self._look()
        if time.monotonic() - self._earlier[-1][0] >= _WINDOW_SECONDS:
            self._earlier = [self._earlier[-1], (time.monotonic(), look)]
        return Snapshot(look, self._earlier[0][1], members)

    async def _look(self) -> _Look:
        answers = await on_every_node(self._node, local_figures)
        return {name: convert(each, Figures) for name, each in answers.items() if each is not None}

    def _forget(self) -> None:
        self._latest, self._earlier = None, []


def _sum_of(parts: Iterable[Counts]) -> Counts:
    total: Counts = {}
    for part in parts:
        for name, count in part.items():
            total[name] = total.get(name, 0) + count
    return total
