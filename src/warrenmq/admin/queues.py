"""Listing, purging and deleting queues, on whichever node leads them."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Final

from msgspec import convert
from msgspec.structs import asdict

from warrenmq.admin.audit import current_actor
from warrenmq.admin.reach import (
    ANSWER_SECONDS,
    Action,
    Row,
    change,
    on_every_node,
    outcome,
    running,
)
from warrenmq.admin.requests import perform
from warrenmq.admin.slices import in_slices
from warrenmq.admin.values import pid, typed_table
from warrenmq.core.broker import queue_requests
from warrenmq.core.catalog.checks import require_queue, require_vhost
from warrenmq.core.catalog.commands.topology import DeleteQueue
from warrenmq.core.catalog.levels import LEVEL_0_2
from warrenmq.core.catalog.parts import parts_of
from warrenmq.core.catalog.records import Placement, Queue
from warrenmq.core.catalog.wording import queue_name
from warrenmq.core.errors import BrokerError, UnavailableError
from warrenmq.core.members.peers import Peers
from warrenmq.core.queues.control import QueueStatus, StreamStats, combined
from warrenmq.server.broker import RunningBroker
from warrenmq.server.node import NodeServer

# Queues whose leaders have only just started are asked this many at a time.
_INSPECTIONS_AT_ONCE: Final = 128


async def list_queues(node: NodeServer, vhost: str) -> list[Row]:
    """A queue whose leader does not answer has the state "down", and no counts."""
    broker = running(node)
    catalog = broker.catalog
    require_vhost(catalog, vhost)
    by_name = catalog.queues_in(vhost)
    queues = [by_name[name] for name in sorted(by_name)]
    statuses = await statuses_of(node, queues)
    suspensions = await _suspensions(node)
    return [
        _definition_of(broker, queue)
        | replicas_of(broker, queue)
        | counts_of(statuses[queue.id])
        | suspension_of(catalog.placements_of(queue), suspensions)
        async for queue in in_slices(queues)
        if queue.id in catalog.queues_by_id
    ]


async def describe_queue(node: NodeServer, vhost: str, name: str) -> Row:
    broker = running(node)
    status = await status_of(broker, _find(broker, vhost, name))
    suspensions = await _suspensions(node)
    queue = _find(broker, vhost, name)
    counts = counts_of(status) | suspension_of(broker.catalog.placements_of(queue), suspensions)
    return _definition_of(broker, queue) | replicas_of(broker, queue) | counts


def suspension_of(placements: list[Placement], suspensions: set[tuple[str, int]]) -> Row:
    """A suspended copy leaves the in-sync set if it can. While it is there, nothing commits."""
    members = ((name, each.queue_id) for each in placements for name in each.in_sync)
    return {"state": "suspended"} if suspensions and not suspensions.isdisjoint(members) else {}


async def _suspensions(node: NodeServer) -> set[tuple[str, int]]:
    answers = await on_every_node(node, local_suspensions)
    return {(name, queue_id) for name, ids in answers.items() for queue_id in ids or ()}


async def local_suspensions(node: NodeServer) -> list[int]:
    return list(running(node).queues.replicas.suspensions())


async def statuses_of(node: NodeServer, queues: list[Queue]) -> dict[int, QueueStatus | None]:
    """By queue id, with one call to each node however many queues there are."""
    parts = {queue.id: parts_of(queue) async for queue in in_slices(queues)}
    statuses = await part_statuses(node, [part for each in parts.values() for part in each])
    return {
        key: combined([statuses[part.id] for part in each])
        async for key, each in in_slices(parts.items())
    }


async def part_statuses(node: NodeServer, queues: list[Queue]) -> dict[int, QueueStatus | None]:
    answers = await on_every_node(node, local_statuses, ids=[queue.id for queue in queues])
    broker = running(node)
    statuses: dict[int, QueueStatus | None] = {queue.id: None for queue in queues}
    starting: list[Queue] = []

    async def inspect(queue: Queue) -> None:
        statuses[queue.id] = await part_status(broker, queue)

    async for queue in in_slices(queues):
        placement = broker.catalog.placements.get(queue.id)
        # Only the present leader's word counts: a deposed one may not have noticed yet.
        answer = answers.get(placement.leader) if placement else None
        if answer is not None and queue.id in answer:
            statuses[queue.id] = convert(answer[queue.id], QueueStatus)
        elif answer is not None:
            starting.append(queue)
    with suppress(TimeoutError):
        async with asyncio.timeout(ANSWER_SECONDS):
            for at in range(0, len(starting), _INSPECTIONS_AT_ONCE):
                await asyncio.gather(*map(inspect, starting[at : at + _INSPECTIONS_AT_ONCE]))
    return statuses


async def local_statuses(node: NodeServer, ids: list[int]) -> dict[int, Row]:
    broker = running(node)
    rows: dict[int, Row] = {}
    async for each in in_slices(ids):
        if (status := broker.queues.status_of(each)) is not None:
            rows[each] = asdict(status)
            if broker.catalog.level < LEVEL_0_2:
                # Release 0.1.0 fails on a field of this answer that it does not know.
                for name in ("dead_letters", "head_timestamp", "capacity", "oldest_age_ms"):
                    del rows[each][name]
                del rows[each]["stream"]
    return rows


async def purge_queue(node: NodeServer, vhost: str, name: str) -> int:
    broker = running(node)
    handle = broker.queues.handle(_find(broker, vhost, name))
    audited = partial(queue_requests.audited_purge, current_actor.get(), vhost, name)
    purged: int = await outcome(lambda done: handle.purge(audited(done)))
    return purged


async def delete_queue(
    node: NodeServer, vhost: str, name: str, if_empty: bool, if_unused: bool
) -> int | None:
    """Returns how many messages were ready, or None if the queue's leader is down."""
    broker = running(node)
    queue = _find(broker, vhost, name)
    if await status_of(broker, queue) is not None:
        arguments = (broker.core, broker.runtime, current_actor.get(), queue, if_unused, if_empty)
        return await perform(partial(queue_requests.delete_queue, *arguments))
    if if_empty or if_unused:
        subject = queue_name(vhost, name)
        raise UnavailableError(f"{subject} is down, so it cannot be told if it is empty or unused")
    await change(node, DeleteQueue(queue.id))
    return None


def _find(broker: RunningBroker, vhost: str, name: str) -> Queue:
    require_vhost(broker.catalog, vhost)
    return require_queue(broker.catalog, vhost, name)


async def status_of(broker: RunningBroker, queue: Queue) -> QueueStatus | None:
    return combined(await asyncio.gather(*(part_status(broker, p) for p in parts_of(queue))))


async def part_status(broker: RunningBroker, queue: Queue) -> QueueStatus | None:
    placement = broker.catalog.placements.get(queue.id)
    if placement is not None and broker.peers.is_up(placement.leader):
        with suppress(BrokerError, TimeoutError):
            async with asyncio.timeout(ANSWER_SECONDS):
                find = broker.queues.handle if queue.stream else broker.queues.handle_of_part
                return await outcome(find(queue).inspect)
    return None


def _definition_of(broker: RunningBroker, queue: Queue) -> Row:
    policy, owner = broker.catalog.policy_of(queue), queue.owner
    return {
        "name": queue.name,
        "type": queue.kind.type,
        "durable": queue.durable,
        "auto_delete": queue.auto_delete,
        "exclusive": owner is not None,
        "owner_pid": pid(owner.node, owner.boot, owner.connection, 0) if owner else None,
        "arguments": typed_table(queue.arguments),
        "changed_arguments": typed_table(queue.changed_arguments),
        "policy": policy.policy,
        "operator_policy": policy.operator_policy,
        "effective_policy_definition": policy.definition,
    }


def leader_and_mirrors(
    peers: Peers, placements: list[Placement]
) -> tuple[str, list[str], list[str]]:
    """The leader, the mirrors, and those in sync.

    Of partitions: the first one's leader, the other nodes that mirror any, and those of them that
    are in sync wherever they mirror.
    """
    leader = placements[0].leader
    mirrors = {name for each in placements for name in each.mirrors} - {leader}
    # A mirror that has restarted since it was last whole has lost its transient messages.
    behind = {
        name
        for each in placements
        for name in each.mirrors
        if each.in_sync.get(name) != peers.boot_of(name)
    }
    return leader, sorted(mirrors), sorted(mirrors - behind)


def replicas_of(broker: RunningBroker, queue: Queue) -> Row:
    placements, peers = broker.catalog.placements_of(queue), broker.peers
    placement = placements[0]
    _, mirrors, synchronised = leader_and_mirrors(peers, placements)
    online = [name for name in mirrors if peers.is_up(name)]
    is_mirrored = bool(broker.catalog.settings_of(queue).ha_mode)

    def pids(names: list[str]) -> list[str] | None:
        return [pid(name, placement.epoch, queue.id, 0) for name in names] if is_mirrored else None

    # A queue has no leader for a moment after its leader's node was forgotten.
    members = [name for name in (placement.leader, *mirrors) if name]
    return {
        "leader": placement.leader,
        "partition_leaders": [each.leader for each in placements] if queue.partitions else None,
        "mirrors": mirrors,
        "synchronised_mirrors": synchronised,
        "members": members,
        "online": [name for name in members if peers.is_up(name)],
        "pid": pid(placement.leader, placement.epoch, queue.id, 0) if placement.leader else None,
        "slave_pids": pids(online),
        "synchronised_slave_pids": pids(synchronised),
    }


def active_consumer_of(status: QueueStatus | None) -> str | None:
    return status.active_consumers[0] if status and status.active_consumers else None


def seconds_of(milliseconds: int | None) -> int | None:
    return None if milliseconds is None else milliseconds // 1000


def counts_of(status: QueueStatus | None) -> Row:
    if status is None:
        return {"state": "down"}
    capacity = None if status.capacity is None else round(status.capacity, 3)
    return {
        "state": "partial" if status.partitions_down else "running",
        "messages": status.ready + status.unacked + status.dead_letters,
        "messages_ready": status.ready,
        "messages_unacknowledged": status.unacked,
        "messages_dlx": status.dead_letters,
        "message_bytes": status.body_bytes,
        "message_bytes_ready": status.ready_bytes,
        "message_bytes_unacknowledged": status.body_bytes - status.ready_bytes,
        "memory": status.ram_bytes,
        "consumers": status.consumers,
        "consumer_capacity": capacity,
        "consumer_utilisation": capacity,
        "head_message_timestamp": status.head_timestamp,
        "oldest_message_age": seconds_of(status.oldest_age_ms),
        "catching_up": status.catching_up,
        **(_stream_counts(status.stream) if status.stream else {}),
    }


def _stream_counts(stats: StreamStats) -> Row:
    return {
        "segments": stats.segments,
        "first_offset": stats.first_offset,
        "committed_offset": stats.committed_offset,
    }


ACTIONS: Final[tuple[Action, ...]] = (
    list_queues,
    describe_queue,
    local_statuses,
    local_suspensions,
    purge_queue,
    delete_queue,
)
