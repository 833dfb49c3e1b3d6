"""Taking a node out of service and back, with all its machine's cores."""

from typing import Final

from warrenmq.admin.audit import audited
from warrenmq.admin.cores import on_other_cores
from warrenmq.admin.reach import Action, Row, change, running
from warrenmq.admin.slices import in_slices
from warrenmq.core.catalog.commands.topology import SetDrained
from warrenmq.core.catalog.kinds import QUORUM
from warrenmq.core.catalog.machines import cores_among, machine_of, machines_among
from warrenmq.core.catalog.patterns import check_pattern
from warrenmq.core.catalog.records import Placement, Queue
from warrenmq.core.members.placing import UNKNOWN_BOOT
from warrenmq.core.members.voters import machines_in, voter_count
from warrenmq.core.replication.succession import kept_running
from warrenmq.server.broker import RunningBroker
from warrenmq.server.node import NodeServer

# RabbitMQ 4 lists its metadata store among the critical queues, under this name.
CATALOG_NAME: Final = "rabbitmq_metadata"


@audited("node.drained")
async def drain(node: NodeServer) -> None:
    """Begin maintenance. The leaders then hand over by themselves: see `drain_progress`."""
    await change(node, SetDrained(node.name, True))
    await _set_listening(node, False)
    await on_other_cores(node, close_for_maintenance)
    await close_for_maintenance(node)


async def close_for_maintenance(node: NodeServer) -> None:
    """This core's part of `drain`."""
    async for connection in in_slices(list(running(node).clients.connections.values())):
        connection.force_close("Node was put into maintenance mode")


async def drain_progress(node: NodeServer) -> Row:
    """How many queues this node has yet to hand over, and how many no other node can take."""
    broker = running(node)
    placements = broker.catalog.placements
    progress = {"moving": 0, "staying": 0}
    async for queue_id in in_slices(list(placements)):
        placement = placements.get(queue_id)
        if placement is not None and machine_of(placement.leader) == machine_of(node.name):
            progress["moving" if successors_of(broker, placement) else "staying"] += 1
    return progress


@audited("node.revived")
async def revive(node: NodeServer) -> None:
    await change(node, SetDrained(node.name, False))
    await resume_listeners(node)


@audited("node.listeners.suspended")
async def suspend_listeners(node: NodeServer) -> None:
    await _set_listening(node, False)


@audited("node.listeners.resumed")
async def resume_listeners(node: NodeServer) -> None:
    await _set_listening(node, True)


async def set_core_listening(node: NodeServer, is_listening: bool) -> None:
    if is_listening:
        await running(node).resume_listeners()
    else:
        running(node).suspend_listeners()


async def _set_listening(node: NodeServer, is_listening: bool) -> None:
    await set_core_listening(node, is_listening)
    if node.core is not None:
        node.core.set_suspended(not is_listening)
        await on_other_cores(node, set_core_listening, is_listening=is_listening)


async def critical_queues(node: NodeServer, quorum: bool) -> list[Row]:
    """The replicated queues of that type that would stop confirming if this node stopped.

    With `quorum` the catalog comes first, if it would stop too. Its row has the `voters` that a
    cluster of this size should have.
    """
    broker = running(node)
    critical = {
        (part.vhost, part.name)
        async for part in in_slices(list(broker.catalog.queues_by_id.values()))
        if part.kind.is_permanent == quorum and _depends_on_this_node(broker, part)
    }
    rows: list[Row] = [{"vhost": vhost, "name": name} for vhost, name in sorted(critical)]
    members = machines_in(broker.catalog.members.values())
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
    if placement is None:
        return False
    replicas = len(machines_among([placement.leader, *placement.mirrors]))
    own = cores_among(placement.in_sync, peers.name)
    if replicas == 1 or not own:
        return False
    others = [name for name in placement.in_sync if name not in own and peers.is_up(name)]
    # A copy that is lost or damaged stands in the set, but cannot take over.
    others = [
        n for n in broker.queues.placer.working(others) if placement.in_sync[n] >= UNKNOWN_BOOT
    ]
    return not broker.queues.placer.suffices(queue, others, list(placement.in_sync), replicas)


def successors_of(broker: RunningBroker, placement: Placement) -> list[str]:
    """The mirrors that could take over now, with nothing lost."""
    catalog = broker.catalog
    allowed = machines_among(catalog.settings_of(catalog.queues_by_id[placement.queue_id]).ha_nodes)
    return [
        name
        for name in broker.queues.placer.eligible(list(placement.mirrors))
        if kept_running(broker.peers, placement, name)
        and (machine_of(name) in allowed or not allowed)
    ]


ACTIONS: Final[tuple[Action, ...]] = (
    drain,
    close_for_maintenance,
    drain_progress,
    revive,
    suspend_listeners,
    resume_listeners,
    set_core_listening,
    critical_queues,
    leaderless_queues,
)
