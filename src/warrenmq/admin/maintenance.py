"""Taking a node out of service and back, and spreading the queues' leaders."""

import asyncio
import re
from collections import Counter
from contextlib import suppress
from typing import Final, Literal

from warrenmq.admin.reach import Action, Row, change, running
from warrenmq.catalog.patterns import check_pattern
from warrenmq.catalog.queue_settings import in_sync_floor
from warrenmq.catalog.records import Placement, Queue
from warrenmq.catalog.topology import MovePlacement, SetDrained
from warrenmq.errors import PreconditionFailedError
from warrenmq.node.broker import Broker
from warrenmq.node.node import Node
from warrenmq.replication.succession import kept_running, led_by

# Each move pauses its queue for a moment, so only this many are under way at once.
_MOVES_AT_ONCE: Final = 100


async def drain(node: Node) -> None:
    """Begin maintenance. The leaders then hand over by themselves: see `drain_progress`."""
    broker = running(node)
    await change(node, SetDrained(node.name, True))
    broker.suspend_listeners()
    for connection in list(broker.clients.connections.values()):
        connection.force_close("Node was put into maintenance mode")


async def drain_progress(node: Node) -> Row:
    """How many queues this node has yet to hand over, and how many no other node can take."""
    broker = running(node)
    led = [each for each in broker.catalog.placements.values() if each.leader == node.name]
    moving = sum(bool(_heirs(broker, placement)) for placement in led)
    return {"moving": moving, "staying": len(led) - moving}


async def revive(node: Node) -> None:
    await change(node, SetDrained(node.name, False))
    await resume_listeners(node)


async def suspend_listeners(node: Node) -> None:
    running(node).suspend_listeners()


async def resume_listeners(node: Node) -> None:
    await running(node).resume_listeners()


async def rebalance(
    node: Node,
    kind: Literal["all", "classic", "quorum"] = "all",
    vhost_pattern: str = "",
    queue_pattern: str = "",
) -> list[Row]:
    """Even out who leads the matching replicated queues. Returns each node's count afterwards."""
    broker = running(node)
    catalog = broker.catalog
    check_pattern(vhost_pattern)
    check_pattern(queue_pattern)
    ids = [
        queue.id
        for _, queue in sorted(catalog.queues.items())
        if catalog.placements[queue.id].mirrors
        and kind in ("all", "quorum" if queue.quorum else "classic")
        and re.search(vhost_pattern, queue.vhost)
        and re.search(queue_pattern, queue.name)
    ]
    placements = [catalog.placements[each] for each in ids]
    leaders = balanced_leaders({p.queue_id: [p.leader, *_heirs(broker, p)] for p in placements})
    moves = [(p, leaders[p.queue_id]) for p in placements if leaders[p.queue_id] != p.leader]
    for start in range(0, len(moves), _MOVES_AT_ONCE):
        await asyncio.gather(
            *(_move(node, *move) for move in moves[start : start + _MOVES_AT_ONCE])
        )
    counts = Counter(catalog.placements[each].leader for each in ids if each in catalog.placements)
    return [{"node": name, "queues": counts[name]} for name in sorted(catalog.members)]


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


async def critical_queues(node: Node, quorum: bool) -> list[Row]:
    """The replicated queues of that type that would stop confirming if this node stopped."""
    broker = running(node)
    return [
        {"vhost": queue.vhost, "name": queue.name}
        for _, queue in sorted(broker.catalog.queues.items())
        if queue.quorum == quorum and _depends_on_this_node(broker, queue)
    ]


def _depends_on_this_node(broker: Broker, queue: Queue) -> bool:
    placement, peers = broker.catalog.placements[queue.id], broker.peers
    if not placement.mirrors or peers.name not in placement.in_sync:
        return False
    others = [name for name in placement.in_sync if name != peers.name and peers.is_up(name)]
    settings = broker.catalog.settings_of(queue)
    return len(others) < in_sync_floor(queue, settings, 1 + len(placement.mirrors))


def _heirs(broker: Broker, placement: Placement) -> list[str]:
    """The mirrors that could take over now, with nothing lost."""
    catalog = broker.catalog
    allowed = catalog.settings_of(catalog.queues_by_id[placement.queue_id]).ha_nodes
    return [
        name
        for name in placement.mirrors
        if kept_running(broker.peers, placement, name)
        and not catalog.members[name].drained
        and (name in allowed or not allowed)
    ]


async def _move(node: Node, placement: Placement, leader: str) -> None:
    # A placement that has changed meanwhile is left where it is now.
    with suppress(PreconditionFailedError):
        moved = led_by(placement, leader, placement.in_sync, placement.epoch + 1)
        await change(node, MovePlacement(moved))


ACTIONS: Final[tuple[Action, ...]] = (
    drain,
    drain_progress,
    revive,
    suspend_listeners,
    resume_listeners,
    rebalance,
    critical_queues,
)
