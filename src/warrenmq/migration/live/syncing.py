"""Keeps the two sides' queues, exchanges and bindings alike, by taking the steps of `twins`."""

import asyncio
import time
from contextlib import suppress
from typing import Final

from warrenmq.admin.migration.format import Remark
from warrenmq.client.errors import RefusedError
from warrenmq.migration.live.side import LiveSide
from warrenmq.migration.live.topology import BindingKey, ListedExchange
from warrenmq.migration.live.twins import NEW, OLD, TwinPlanner, TwinStep, is_marked

# How long a new binding may miss the other side's messages, in a vhost that is quick to list.
_INTERVAL_SECONDS: Final = 0.5
# Listings take at most one part in so many of the time.
_DUTY: Final = 5
_QUICK_SECONDS: Final = 0.25
# A step that was refused is left for so long.
_RETRY_SECONDS: Final = 5.0


class TopologySync:
    def __init__(self, old: LiveSide, new: LiveSide) -> None:
        self.clashing_queues: set[str] = set()
        self._sides = (old, new)
        self._planner = TwinPlanner()
        self._problems: list[Remark] = []
        # By side and subject: why it was refused, and when.
        self._refused: dict[tuple[int, str], tuple[str, float]] = {}
        self._due = 0.0
        self._listing_seconds = 0.0

    @property
    def problems(self) -> list[Remark]:
        refused = [Remark(subject, reason) for (_, subject), (reason, _) in self._refused.items()]
        return self._problems + refused

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    @property
    def is_quick(self) -> bool:
        """Whether it may also be run whenever that could help a message."""
        return self._listing_seconds < _QUICK_SECONDS

    async def run(self) -> None:
        old, new = self._sides
        started = time.monotonic()
        await self._read()
        self._listing_seconds = time.monotonic() - started
        plan = self._planner.plan((old.topology, new.topology), (old.depths, new.depths), started)
        self.clashing_queues, self._problems = plan.clashing_queues, plan.problems
        refused: dict[tuple[int, str], tuple[str, float]] = {}
        has_changed = False
        for step in plan.steps:
            key = (step.side, _subject_of(step))
            if key in self._refused and started < self._refused[key][1] + _RETRY_SECONDS:
                refused[key] = self._refused[key]
                continue
            try:
                await self._take(step)
                has_changed = True
            except RefusedError as error:
                refused[key] = (str(error), started)
        self._refused = refused
        if has_changed:
            await self._read()
            # So that what is gone again before the next run counts as removed, not as new.
            self._planner.remember(old.topology, new.topology)
        self._due = time.monotonic() + max(_INTERVAL_SECONDS, _DUTY * self._listing_seconds)

    async def clean_up(self) -> None:
        """Deletes what only the migration had a use for. The old side must have no clients."""
        old = self._sides[OLD]
        await self._read()
        for side in self._sides:
            twins = [
                queue
                for name, queue in side.topology.shared.items()
                if is_marked(queue) and (side is old or name not in old.topology.shared)
            ]
            for queue in [*side.topology.stand_ins.values(), *twins]:
                # One that has consumers is a client's by now.
                with suppress(RefusedError):
                    await side.remove(queue)

    async def _read(self) -> None:
        outcomes = await asyncio.gather(
            *(side.read_topology() for side in self._sides), return_exceptions=True
        )
        for outcome in outcomes:
            if outcome is not None:
                raise outcome

    async def _take(self, step: TwinStep) -> None:
        side, other = self._sides[step.side], self._sides[NEW if step.side == OLD else OLD]
        if step.is_removal:
            await side.remove(step.subject)
        else:
            await side.add(step.subject, other.broker.overview)


def _subject_of(step: TwinStep) -> str:
    subject = step.subject
    if isinstance(subject, BindingKey):
        kind = "queue" if subject.to_queue else "exchange"
        ends = f"from '{subject.source}' to {kind} '{subject.destination}'"
        return f"binding '{subject.routing_key}' {ends}"
    return f"{'exchange' if isinstance(subject, ListedExchange) else 'queue'} '{subject.name}'"
