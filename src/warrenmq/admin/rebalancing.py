"""Spreading the leaders of queues and partitions over the nodes, or moving them off one."""

import asyncio
from collections import Counter
from contextlib import suppress
from typing import Final, Literal

from msgspec.structs import replace

from warrenmq.admin.audit import audited
from warrenmq.admin.maintenance import successors_of
from warrenmq.admin.reach import Action, Row, change, running
from warrenmq.admin.slices import in_slices
from warrenmq.core.catalog.commands.topology import MovePlacement
from warrenmq.core.catalog.machines import cores_among, machine_of, machines_among
from warrenmq.core.catalog.patterns import check_pattern
from warrenmq.core.catalog.records import Placement, Queue
from warrenmq.core.errors import NotFoundError, PreconditionFailedError
from warrenmq.core.replication.membership import holds_copy, with_stand_in
from warrenmq.core.replication.succession import kept_running, led_by
from warrenmq.server.broker import RunningBroker
from warrenmq.server.node import NodeServer

# Each move pauses its queue for a moment, so only this many are under way at once.
_MOVES_AT_ONCE: Final = 100
_PROGRESS_CHECK_SECONDS: Final = 0.05


@audited("queues.rebalanced")
async def rebalance(
    node: NodeServer,
    kind: Literal["all", "classic", "quorum", "stream"] = "all",
    vhost_pattern: str = "",
    queue_pattern: str = "",
) -> list[Row]:
    """Even out who leads the matching replicated queues, and each queue's partitions.

    Then each machine's queues, replicated or not, are evened out over its cores. Returns each
    node's count afterwards.
    """
    broker = running(node)
    catalog = broker.catalog
    vhosts, names = check_pattern(vhost_pattern), check_pattern(queue_pattern)
    named = [
        queue.id
        async for queue in in_slices(list(catalog.queues_by_id.values()))
        if not queue.partition
        and kind in ("all", queue.kind.type)
        and vhosts.matches(queue.vhost)
        and names.matches(queue.name)
    ]
    queues = [
        queue
        for queue in filter(None, map(catalog.queues_by_id.get, sorted(named)))
        if queue.partitions or catalog.placements[queue.id].mirrors
    ]
    placements = [placement for queue in queues for placement in catalog.placements_of(queue)]
    whole = [catalog.placements[queue.id] for queue in queues if not queue.partitions]
    leaders = balanced_leaders({p.queue_id: [p.leader, *successors_of(broker, p)] for p in whole})
    for queue in queues:
        if queue.partitions:
            leaders |= balanced_leaders(_partition_candidates(broker, queue))
    await _move_all(node, placements, leaders)
    if len(machines_among(catalog.members)) < len(catalog.members):
        among_cores = await _core_candidates(broker, sorted(named))
        on_cores = [p for p in map(catalog.placements.get, among_cores) if p is not None]
        await _move_all(node, on_cores, balanced_leaders(among_cores))
        placements = [each for each in placements if each.queue_id not in among_cores] + on_cores
    moved = filter(None, (catalog.placements.get(each.queue_id) for each in placements))
    counts = Counter(placement.leader for placement in moved)
    return [{"node": name, "queues": counts[name]} for name in sorted(catalog.members)]


async def evacuate(node: NodeServer) -> int:
    """Begin to move away the queues that a drained node still leads. Returns how many are left.

    Among members that an operator has chosen, nothing else would replace it, so that is done too.
    """
    broker = running(node)
    catalog, placer = broker.catalog, broker.queues.placer
    moves: list[Placement] = []
    moving = left = 0
    up = [name for name in sorted(machines_among(catalog.members)) if broker.peers.is_up(name)]
    able = [catalog.members[name] for name in placer.eligible(up)]
    async for queue_id in in_slices(list(catalog.placements)):
        placement = catalog.placements.get(queue_id)
        if placement is None or not holds_copy(placement, node.name):
            continue
        queue = catalog.queues_by_id[queue_id]
        if replaced := with_stand_in(placer, queue, placement, node.name, able):
            left += 1
            moves.append(replaced)
            continue
        if placement.members and node.name not in placement.members:
            # The leader drops this copy once its successor is in sync.
            left += 1
            moving += 1
            continue
        if machine_of(placement.leader) != node.name:
            continue
        allowed = placer.eligible(placer.leaders_for(queue))
        if not allowed:
            continue
        left += 1
        if placement.moving_to or successors_of(broker, placement):
            moving += 1
        elif len(moves) < _MOVES_AT_ONCE:
            # A mirror has less to copy, even if it is behind.
            targets = [name for name in allowed if name in placement.mirrors] or allowed
            target = targets[queue_id % len(targets)]
            moves.append(replace(placement, version=placement.version + 1, moving_to=target))
    await asyncio.gather(*(_propose(node, m) for m in moves[: max(0, _MOVES_AT_ONCE - moving)]))
    return left


def balanced_leaders(candidates: dict[int, list[str]]) -> dict[int, str]:
    """Each queue's first candidate leads it now. It stays unless another leads two fewer."""
    leaders = {queue: nodes[0] for queue, nodes in candidates.items()}
    load = Counter(leaders.values())
    settled = False
    while not settled:
        settled = True
        for queue, nodes in candidates.items():
            idlest = min(nodes, key=lambda name: load[name])
            if load[idlest] + 1 < load[leaders[queue]]:
                load[leaders[queue]] -= 1
                load[idlest] += 1
                leaders[queue] = idlest
                settled = False
    return leaders


def _partition_candidates(broker: RunningBroker, queue: Queue) -> dict[int, list[str]]:
    """A partition may also go to a node that must first be given a copy."""
    anywhere = [] if queue.owner else broker.queues.placer.leaders_for(queue)
    return {
        each.queue_id: [each.leader, *successors_of(broker, each), *anywhere]
        if kept_running(broker.peers, each, each.leader)
        else [each.leader]
        for each in broker.catalog.placements_of(queue)
    }


async def _core_candidates(broker: RunningBroker, queue_ids: list[int]) -> dict[int, list[str]]:
    """For each whole queue that a machine with several cores leads, the cores that could."""
    catalog, candidates = broker.catalog, {}
    async for queue_id in in_slices(queue_ids):
        queue, placement = catalog.queues_by_id.get(queue_id), catalog.placements.get(queue_id)
        if queue is None or placement is None or queue.partitions or queue.owner:
            continue
        cores = cores_among(broker.queues.placer.leaders_for(queue), placement.leader)
        if len(cores) > 1 and kept_running(broker.peers, placement, placement.leader):
            candidates[queue_id] = [placement.leader, *cores]
    return candidates


async def _move_all(node: NodeServer, placements: list[Placement], leaders: dict[int, str]) -> None:
    moves = [(p, leaders[p.queue_id]) for p in placements if leaders[p.queue_id] != p.leader]
    for start in range(0, len(moves), _MOVES_AT_ONCE):
        await asyncio.gather(
            *(move_leader(node, *move) for move in moves[start : start + _MOVES_AT_ONCE])
        )


async def move_leader(node: NodeServer, placement: Placement, leader: str) -> None:
    broker = running(node)
    if placement.queue_id not in broker.catalog.placements:
        return
    if leader in successors_of(broker, placement):
        moved = led_by(placement, leader, placement.in_sync, placement.epoch + 1)
    else:
        moved = replace(placement, version=placement.version + 1, moving_to=leader)
    await _propose(node, moved)
    while _is_moving(broker, placement.queue_id):
        await asyncio.sleep(_PROGRESS_CHECK_SECONDS)


async def _propose(node: NodeServer, placement: Placement) -> None:
    # A placement that has changed meanwhile is left where it is now.
    with suppress(PreconditionFailedError, NotFoundError):
        await change(node, MovePlacement(placement))


def _is_moving(broker: RunningBroker, queue_id: int) -> bool:
    placement = broker.catalog.placements.get(queue_id)
    return bool(
        placement
        and placement.moving_to
        and broker.peers.is_up(placement.leader)
        and broker.changes.is_current()
    )


ACTIONS: Final[tuple[Action, ...]] = (rebalance, evacuate)
