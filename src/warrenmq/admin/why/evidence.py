"""Gathers the facts about a queue, from the catalog, its leaders and its clients' nodes."""

from dataclasses import dataclass
from typing import Final

from msgspec import Struct, convert

from warrenmq.admin.bridges import bridges_blocked_at
from warrenmq.admin.queues import part_status
from warrenmq.admin.reach import Action, on_every_node, running
from warrenmq.admin.slices import in_slices
from warrenmq.admin.why.holders import Holders, holders_of_queue
from warrenmq.core.catalog.errors import NoSuchQueueError
from warrenmq.core.catalog.levels import LEVEL_0_2
from warrenmq.core.catalog.parts import parts_of
from warrenmq.core.catalog.patterns import compile_pattern
from warrenmq.core.catalog.policies.matching import EffectivePolicy
from warrenmq.core.catalog.queue_settings import QueueSettings
from warrenmq.core.catalog.records import Policy, Queue
from warrenmq.core.catalog.wording import queue_name
from warrenmq.core.members.placing import LOST
from warrenmq.core.queues.control import QueueCondition, QueueStatus, combined
from warrenmq.core.replication.succession import kept_running, successors
from warrenmq.server.broker import RunningBroker
from warrenmq.server.node import NodeServer

# Ample for an ordinary pattern. A page asks again and again, so a costly one is left out.
_MATCH_STEPS: Final = 10_000


class NodeReport(Struct):
    """What one node knows of a queue's parts, by their ids."""

    conditions: dict[int, QueueCondition]
    suspensions: dict[int, str]


@dataclass(frozen=True)
class PartEvidence:
    """The facts about a partition, or about all of an ordinary queue."""

    number: int
    leader: str
    # None if no leader answers.
    condition: QueueCondition | None
    in_sync: list[str]
    # By member of the in-sync set, why its copy is suspended.
    suspensions: dict[str, str]
    # The members that commits wait for in vain, and whether the set may go on without them.
    absent: list[str]
    can_spare_absent: bool
    # How many replicas must be in sync, if any is absent.
    floor: int
    # The other nodes that should have a whole copy, and do not.
    behind: list[str]
    has_successor: bool


@dataclass(frozen=True)
class Evidence:
    queue: Queue
    settings: QueueSettings
    parts: list[PartEvidence]
    # None if no leader answers.
    status: QueueStatus | None
    holders: Holders
    # By node, what it is short of.
    alarms: dict[str, tuple[str, ...]]
    hung_disks: list[str]
    can_change_catalog: bool
    policy: EffectivePolicy
    # Every policy whose pattern and target match the queue, whether it applies or not.
    matching_policies: list[Policy]
    lacks_dead_letter_exchange: bool
    unreachable: list[str]
    # Those that consume it and cannot publish: the title of each, and why.
    blocked_bridges: tuple[tuple[str, str], ...] = ()


async def gather(node: NodeServer, queue: Queue, user: str | None) -> Evidence:
    """`user` may see only their own clients in full. None sees all."""
    broker, parts = running(node), parts_of(queue)
    catalog = broker.catalog
    answers = await on_every_node(node, local_report, ids=[part.id for part in parts])
    reports = {
        name: convert(each, NodeReport) for name, each in answers.items() if each is not None
    }
    conditions = [await _condition_of(broker, part, reports) for part in parts]
    status = combined([each.status if each else None for each in conditions])
    policies = await _matching_policies(broker, queue)
    holders = Holders()
    if status is None or status.consumers or status.unacked:
        _require_still_there(broker, queue)
        is_single = status is not None and catalog.settings_of(queue).single_active_consumer
        active = status.active_consumers if status and is_single else None
        holders = await holders_of_queue(node, queue.id, active)
    blocked = await bridges_blocked_at(node, queue) if status and status.unacked else ()
    _require_still_there(broker, queue)
    settings = catalog.settings_of(queue)
    exchange = settings.dead_letter_exchange
    return Evidence(
        queue=queue,
        settings=settings,
        parts=[
            _part_evidence(broker, part, condition, reports)
            for part, condition in zip(parts, conditions, strict=True)
        ],
        status=status,
        holders=holders.as_seen_by(user),
        alarms=dict(broker.alarms.by_node),
        hung_disks=sorted(broker.queues.placer.hung),
        can_change_catalog=broker.changes.is_current(),
        policy=catalog.policy_of(queue),
        matching_policies=policies,
        lacks_dead_letter_exchange=bool(exchange)
        and (queue.vhost, exchange) not in catalog.exchanges,
        unreachable=sorted({*(answers.keys() - reports.keys()), *holders.unreachable}),
        blocked_bridges=blocked,
    )


async def local_report(node: NodeServer, ids: list[int]) -> NodeReport:
    queues = running(node).queues
    suspensions = queues.replicas.suspensions()
    conditions = {each: queues.condition_of(each) async for each in in_slices(ids)}
    return NodeReport(
        {each: condition for each, condition in conditions.items() if condition is not None},
        {each: suspensions[each] for each in ids if each in suspensions},
    )


def _require_still_there(broker: RunningBroker, queue: Queue) -> None:
    if queue.id not in broker.catalog.queues_by_id:
        raise NoSuchQueueError(f"no {queue_name(queue.vhost, queue.name)}")


async def _condition_of(
    broker: RunningBroker, part: Queue, reports: dict[str, NodeReport]
) -> QueueCondition | None:
    """Only the present leader's word counts: a deposed one may not have noticed yet."""
    placement = broker.catalog.placements.get(part.id)
    if placement is not None and placement.leader in reports:
        return reports[placement.leader].conditions.get(part.id)
    # A leader of release 0.1.0 gives only its counts.
    status = await part_status(broker, part) if broker.catalog.level < LEVEL_0_2 else None
    return QueueCondition(status) if status else None


def _part_evidence(
    broker: RunningBroker,
    part: Queue,
    condition: QueueCondition | None,
    reports: dict[str, NodeReport],
) -> PartEvidence:
    placement, peers, placer = (
        broker.catalog.placements[part.id],
        broker.peers,
        broker.queues.placer,
    )
    members = sorted(placement.in_sync)
    laggards = condition.laggards if condition else []
    absent = [
        name
        for name in members
        if name != placement.leader
        and (not peers.is_up(name) or name in laggards or placement.in_sync[name] == LOST)
    ]
    # Placing is asked only of a queue that runs, as it may be the very work that keeps failing.
    is_short = bool(absent) and condition is not None
    replicas = len(placer.wanted(part, placement) if is_short else members)
    rest = [name for name in members if name not in absent]
    return PartEvidence(
        number=part.partition,
        leader=placement.leader,
        condition=condition,
        in_sync=members,
        suspensions={
            name: reports[name].suspensions[part.id]
            for name in members
            if name in reports and part.id in reports[name].suspensions
        },
        absent=absent,
        can_spare_absent=placer.suffices(part, rest, members, replicas),
        floor=placer.floor(part, replicas),
        behind=[name for name in placement.mirrors if not kept_running(peers, placement, name)],
        has_successor=bool(successors(peers, part, placement)),
    )


async def _matching_policies(broker: RunningBroker, queue: Queue) -> list[Policy]:
    policies = list(broker.catalog.policies.get(queue.vhost, {}).values())
    return [
        policy
        async for policy in in_slices(policies)
        if queue.kind.takes_policy(policy.apply_to, {})
        and compile_pattern(policy.pattern, bool(policy.as_pcre)).search(queue.name, _MATCH_STEPS)
    ]


ACTIONS: Final[tuple[Action, ...]] = (local_report,)
