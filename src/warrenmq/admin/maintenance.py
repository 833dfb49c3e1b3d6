"""Taking a node out of service and back."""

from typing import Final

from warrenmq.admin.audit import audited
from warrenmq.admin.reach import Action, Row, change, running
from warrenmq.admin.slices import in_slices
from warrenmq.core.catalog.commands.topology import SetDrained
from warrenmq.core.catalog.kinds import QUORUM
from warrenmq.core.catalog.patterns import check_pattern
from warrenmq.core.catalog.records import Placement, Queue
from warrenmq.core.members.placing import UNKNOWN_BOOT
from warrenmq.core.members.voters import voter_count
from warrenmq.core.replication.succession import kept_running
from warrenmq.server.broker import RunningBroker
from warrenmq.server.node import NodeServer

# RabbitMQ 4 lists its metadata store among the critical queues, under this name.
CATALOG_NAME: Final = "rabbitmq_metadata"


@audited("node.drained")
async def drain(node: NodeServer) -> None:
    """Begin maintenance. The leaders then hand over by themselves: see `drain_progress`."""
    broker = running(node)
    await change(node, SetDrained(node.name, True))
    broker.suspend_listeners()
    async for connection in in_slices(list(broker.clients.connections.values())):
        connection.force_close("Node was put into maintenance mode")


async def drain_progress(node: NodeServer) -> Row:
    """How many queues this node has yet to hand over, and how many no other node can take."""
    broker = running(node)
    placements = broker.catalog.placements
    progress = {"moving": 0, "staying": 0}
    async for queue_id in in_slices(list(placements)):
        placement = placements.get(queue_id)
        if placement is not None and placement.leader == node.name:
            progress["moving" if successors_of(broker, placement) else "staying"] += 1
    return progress


@audited("node.revived")
async def revive(node: NodeServer) -> None:
    await change(node, SetDrained(node.name, False))
    await resume_listeners(node)


@audited("node.listeners.suspended")
async def suspend_listeners(node: NodeServer) -> None:
    running(node).suspend_listeners()


@audited("node.listeners.resumed")
async def resume_listeners(node: NodeServer) -> None:
    await running(node).resume_listeners()


async def critical_queues(node: NodeServer, quorum: bool) -> list[Row]:
    """The replicated queues of that type that would stop confirming if this node stopped.

    With `quorum` the catalog comes first, if it would stop too. Its row has the `voters` that a
    cluster of this size should have.
    """
    broker = running(node)
    critical = {
        (part.vhost, part.name)
        async for part in in_slices(list(broker.catalog.queues_by_id.values()))
        if (part.kind is QUORUM) == quorum and _depends_on_this_node(broker, part)
    }
    rows: list[Row] = [{"vhost": vhost, "name": name} for vhost, name in sorted(critical)]
    members = broker.catalog.members.values()
    if quorum and len(members) > 1 and not broker.changes.can_spare_this_node():
        row = {"vhost": "(not applicable)", "name": CATALOG_NAME, "voters": voter_count(members)}
        rows.insert(0, row)
    return rows


async def leaderless_queues(node: NodeServer, pattern: str) -> list[Row]:
    """The quorum queues with a matching name whose leader this node does not reach."""
    broker, names = running(node), check_pattern(pattern)
    leaderless = {
        (part.vhost, part.name)
        async for part in in_slices(list(broker.catalog.queues_by_id.values()))
        if part.kind is QUORUM
        and (placement := broker.catalog.placements.get(part.id)) is not None
        and not kept_running(broker.peers, placement, placement.leader)
        and names.matches(part.name)
    }
    return [{"vhost": vhost, "name": name} for vhost, name in sorted(leaderless)]


def _depends_on_this_node(broker: RunningBroker, queue: Queue) -> bool:
    placement, peers = broker.catalog.placements.get(queue.id), broker.peers
    if placement is None or not placement.mirrors or peers.name not in placement.in_sync:
        return False
    others = [name for name in placement.in_sync if name != peers.name and peers.is_up(name)]
    # A copy that is lost or damaged stands in the set, but cannot take over.
    others = [
        n for n in broker.queues.placer.working(others) if placement.in_sync[n] >= UNKNOWN_BOOT
    ]
    replicas = 1 + len(placement.mirrors)
    return not broker.queues.placer.suffices(queue, others, list(placement.in_sync), replicas)


def successors_of(broker: RunningBroker, placement: Placement) -> list[str]:
    """The mirrors that could take over now, with nothing lost."""
    catalog = broker.catalog
    allowed = catalog.settings_of(catalog.queues_by_id[placement.queue_id]).ha_nodes
    return [
        name
        for name in broker.queues.placer.working(list(placement.mirrors))
        if kept_running(broker.peers, placement, name)
        and not catalog.members[name].drained
        and (name in allowed or not allowed)
    ]


ACTIONS: Final[tuple[Action, ...]] = (
    drain,
    drain_progress,
    revive,
    suspend_listeners,
    resume_listeners,
    critical_queues,
    leaderless_queues,
)
