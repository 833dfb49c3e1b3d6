"""Decides what to declare and delete, so that both sides route alike. It has no I/O.

What one side gains, the other gets. What one side loses, the other keeps if losing it could cost
a message that a consumer is waiting for.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Final, NamedTuple

from msgspec.structs import replace

from warrenmq.admin.migration.format import Remark
from warrenmq.client.requests import QueueDepth
from warrenmq.core.catalog.arguments import CLASSIC_ARGUMENTS, QUORUM_ARGUMENTS
from warrenmq.migration.live.topology import (
    DIRECT_REPLY,
    STAND_IN,
    TWIN_MARK,
    BindingKey,
    ListedExchange,
    VhostTopology,
    can_have_stand_in,
)
from warrenmq.migration.source import SourceQueue

OLD: Final = 0
NEW: Final = 1
# Before a removal is repeated. A client that is moving over has its queue back by then, and
# listings that were made a moment apart agree again.
GRACE_SECONDS: Final = 10.0
# A stand-in outlasts a restart of the command, but does not fill for ever without one.
STAND_IN_EXPIRES_MS: Final = 10 * 60 * 1000

_COMPARED: Final = frozenset(CLASSIC_ARGUMENTS + QUORUM_ARGUMENTS) - {"x-queue-type"}
# The durable queues that links make for themselves, and delete when they are removed.
_OF_LINKS: Final = ("shovel:", "federation: ")
_IDLE: Final = QueueDepth(0, 0)

Depths = Mapping[str, QueueDepth]


class TwinStep(NamedTuple):
    side: int
    subject: SourceQueue | ListedExchange | BindingKey
    is_removal: bool = False


@dataclass
class TwinPlan:
    # In the order in which they must be taken.
    steps: list[TwinStep] = field(default_factory=list)
    # The queues that both sides have, but differently. Nothing passes between those.
    clashing_queues: set[str] = field(default_factory=set)
    problems: list[Remark] = field(default_factory=list)


def stand_in_for(vhost: str, name: str) -> SourceQueue:
    arguments = {"x-queue-type": "classic", "x-expires": STAND_IN_EXPIRES_MS}
    return SourceQueue(vhost, STAND_IN + name, arguments=arguments)


def is_marked(queue: SourceQueue) -> bool:
    return TWIN_MARK in (queue.arguments or ())


def _is_temporary(queue: SourceQueue) -> bool:
    return queue.auto_delete or queue.name.startswith(_OF_LINKS)


class TwinPlanner:
    def __init__(self) -> None:
        # What both sides have had, by which a removal is told from an addition.
        self._common_queues: set[str] = set()
        self._common_bindings: set[BindingKey] = set()
        # Since when each thing has been due for removal.
        self._doomed: dict[tuple[int, object], float] = {}

    def remember(self, old: VhostTopology, new: VhostTopology) -> None:
        self._common_queues &= old.shared.keys() | new.shared.keys()
        self._common_queues |= old.shared.keys() & new.shared.keys()
        self._common_bindings = {
            binding
            for binding in self._common_bindings
            if (binding in old.bindings or binding in new.bindings)
            and old.has_ends_of(binding)
            and new.has_ends_of(binding)
        } | (old.bindings.keys() & new.bindings.keys())

    def plan(
        self, sides: tuple[VhostTopology, VhostTopology], depths: tuple[Depths, Depths], now: float
    ) -> TwinPlan:
        old, new = sides
        self.remember(old, new)
        plan = TwinPlan()
        clashing_exchanges = _find_clashes(old, new, plan)
        doomed: dict[tuple[int, object], float] = {}
        for here, there in ((OLD, NEW), (NEW, OLD)):
            way = _OneWay(here, sides, depths, plan.clashing_queues, clashing_exchanges)
            way.follow_queues(self._common_queues)
            way.follow_private_queues(plan.problems)
            way.follow_bindings(self._common_bindings)
            plan.steps += [TwinStep(there, each) for each in way.additions()]
            plan.steps += [TwinStep(there, each, True) for each in way.stale_there]
            for each in way.doomed_here:
                key = (here, each.name if isinstance(each, SourceQueue) else each)
                doomed[key] = self._doomed.get(key, now)
                if now - doomed[key] >= GRACE_SECONDS:
                    plan.steps.append(TwinStep(here, each, True))
        self._doomed = doomed
        return plan


class _OneWay:
    """What follows from all that is on one side, "here", and not on the other, "there"."""

    def __init__(
        self,
        here: int,
        sides: tuple[VhostTopology, VhostTopology],
        depths: tuple[Depths, Depths],
        clashing_queues: set[str],
        clashing_exchanges: set[str],
    ) -> None:
        self._here, self._there = sides[here], sides[1 - here]
        self._depths_here, self._depths_there = depths[here], depths[1 - here]
        self._clashing_queues, self._clashing_exchanges = clashing_queues, clashing_exchanges
        self._queues: dict[str, SourceQueue] = {}
        self._bindings: list[BindingKey] = []
        self.stale_there: list[SourceQueue | BindingKey] = []
        self.doomed_here: list[SourceQueue | BindingKey] = []

    def follow_queues(self, common: set[str]) -> None:
        for name, queue in self._here.shared.items():
            if name in self._there.queues:
                continue
            depth = self._depths_here.get(name, _IDLE)
            is_left_over = (name in common or is_marked(queue)) and not depth.consumers
            if _is_temporary(queue) and is_left_over:
                self.doomed_here.append(queue)
            elif _is_temporary(queue):
                arguments = dict(queue.arguments or {}) | {TWIN_MARK: True}
                self._queues[name] = replace(queue, arguments=arguments)
            elif depth.ready or not is_left_over:
                self._queues[name] = queue

    def follow_private_queues(self, problems: list[Remark]) -> None:
        for name, queue in self._here.private.items():
            if not can_have_stand_in(name):
                problems.append(Remark(f"queue '{name}'", "its name is too long for a stand-in"))
            elif name not in self._there.stand_ins:
                self._queues[STAND_IN + name] = stand_in_for(queue.vhost, name)
        self.stale_there += [
            stand_in
            for name, stand_in in self._there.stand_ins.items()
            if name not in self._here.private and not name.startswith(DIRECT_REPLY)
        ]

    def follow_bindings(self, common: set[BindingKey]) -> None:
        of_stand_ins: set[BindingKey] = set()
        for binding in self._here.bindings:
            name = binding.destination
            if not self._here.has_ends_of(binding) or self._meets_a_clash(binding):
                continue
            if binding.to_queue and name in self._here.private:
                binding = binding._replace(destination=STAND_IN + name)
                of_stand_ins.add(binding)
            elif binding.to_queue and name not in self._here.shared:
                continue
            if binding in self._there.bindings:
                continue
            if binding in common and not self._is_consumed_only_here(binding):
                self.doomed_here.append(binding)
            elif not binding.to_queue or self._will_be_there(binding.destination):
                self._bindings.append(binding)
        self.stale_there += [
            binding
            for binding in self._there.bindings
            if binding.to_queue
            and binding.destination.startswith(STAND_IN)
            and binding.destination.removeprefix(STAND_IN) in self._here.private
            and binding not in of_stand_ins
        ]

    def additions(self) -> list[SourceQueue | ListedExchange | BindingKey]:
        bound = {each.source for each in self._bindings}
        bound |= {each.destination for each in self._bindings if not each.to_queue}
        exchanges = [
            exchange
            for name, exchange in self._here.exchanges.items()
            if name not in self._there.exchanges
            and not name.startswith("amq.")
            # Without a binding, nothing would ever delete it.
            and (name in bound or not exchange.auto_delete)
        ]
        return [*exchanges, *self._queues.values(), *self._bindings]

    def _will_be_there(self, queue: str) -> bool:
        return queue in self._queues or queue in self._there.queues

    def _meets_a_clash(self, binding: BindingKey) -> bool:
        is_shared = binding.destination in self._here.shared
        destinations = self._clashing_queues if binding.to_queue else self._clashing_exchanges
        return binding.source in self._clashing_exchanges or (
            binding.destination in destinations and (is_shared or not binding.to_queue)
        )

    def _is_consumed_only_here(self, binding: BindingKey) -> bool:
        """Such a consumer may have bound it again, which left no trace as it was there already."""
        name = binding.destination
        here, there = self._depths_here.get(name, _IDLE), self._depths_there.get(name, _IDLE)
        return binding.to_queue and here.consumers > 0 and not there.consumers


def _find_clashes(old: VhostTopology, new: VhostTopology, plan: TwinPlan) -> set[str]:
    """Adds them to the plan, and returns the exchanges among them."""
    reason = "the two sides have different ones of that name: delete one"
    for name in sorted(old.queues.keys() & new.queues.keys()):
        shared = [side.shared[name] for side in (old, new) if name in side.shared]
        if len(shared) == 1 or (shared and _identity(shared[0]) != _identity(shared[1])):
            plan.clashing_queues.add(name)
            plan.problems.append(Remark(f"queue '{name}'", reason))
    exchanges = {
        name
        for name, exchange in old.exchanges.items()
        if name in new.exchanges and new.exchanges[name].type != exchange.type
    }
    plan.problems += [Remark(f"exchange '{name}'", reason) for name in sorted(exchanges)]
    return exchanges


def _identity(queue: SourceQueue) -> tuple[str, bool, bool, dict[str, Any]]:
    """What a client that declares it must repeat."""
    arguments = dict(queue.arguments or {})
    compared = {name: value for name, value in arguments.items() if name in _COMPARED}
    return queue.type, queue.durable, queue.auto_delete, compared
