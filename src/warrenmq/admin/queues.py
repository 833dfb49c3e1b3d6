"""Queues, wherever they live."""

import asyncio
from contextlib import suppress
from typing import Final

from warrenmq.admin.reach import ANSWER_SECONDS, Action, Row, change, outcome, running
from warrenmq.admin.values import pid, typed_table
from warrenmq.catalog.checks import require_queue, require_vhost
from warrenmq.catalog.records import Queue
from warrenmq.catalog.topology import DeleteQueue
from warrenmq.catalog.wording import queue_name
from warrenmq.errors import BrokerError, PreconditionFailedError, UnavailableError
from warrenmq.node.broker import Broker
from warrenmq.node.node import Node
from warrenmq.queues.control import QueueStatus


async def list_queues(node: Node, vhost: str) -> list[Row]:
    """A queue whose leader does not answer has the state "down", and no counts."""
    broker = running(node)
    catalog = broker.catalog
    require_vhost(catalog, vhost)
    queues = [queue for _, queue in sorted(catalog.queues.items()) if queue.vhost == vhost]
    statuses = await asyncio.gather(*(_status_of(broker, queue) for queue in queues))
    return [
        _definition_of(broker, queue) | _replicas_of(broker, queue) | _counts_of(status)
        for queue, status in zip(queues, statuses, strict=True)
        if queue.id in catalog.queues_by_id
    ]


async def purge_queue(node: Node, vhost: str, name: str) -> int:
    broker = running(node)
    purged: int = await outcome(broker.queues.handle(_find(broker, vhost, name)).purge)
    return purged


async def delete_queue(
    node: Node, vhost: str, name: str, if_empty: bool, if_unused: bool
) -> int | None:
    """Returns how many messages were ready, or None if the queue's leader is down."""
    broker = running(node)
    queue = _find(broker, vhost, name)
    status = await _status_of(broker, queue)
    subject = queue_name(vhost, name)
    if status is None and (if_empty or if_unused):
        raise UnavailableError(f"{subject} is down, so it cannot be told if it is empty or unused")
    if status is not None and if_empty and status.ready:
        raise PreconditionFailedError(f"{subject} not empty")
    if status is not None and if_unused and status.consumers:
        raise PreconditionFailedError(f"{subject} in use")
    await change(node, DeleteQueue(queue.id))
    return None if status is None else status.ready


def _find(broker: Broker, vhost: str, name: str) -> Queue:
    require_vhost(broker.catalog, vhost)
    return require_queue(broker.catalog, vhost, name)


async def _status_of(broker: Broker, queue: Queue) -> QueueStatus | None:
    placement = broker.catalog.placements.get(queue.id)
    if placement is not None and broker.peers.is_up(placement.leader):
        with suppress(BrokerError, TimeoutError):
            async with asyncio.timeout(ANSWER_SECONDS):
                return await outcome(broker.queues.handle(queue).inspect)
    return None


def _definition_of(broker: Broker, queue: Queue) -> Row:
    policy, owner = broker.catalog.policy_of(queue), queue.owner
    return {
        "name": queue.name,
        "type": "quorum" if queue.quorum else "classic",
        "durable": queue.durable,
        "auto_delete": queue.auto_delete,
        "exclusive": owner is not None,
        "owner_pid": pid(owner.node, owner.boot, owner.connection, 0) if owner else None,
        "arguments": typed_table(queue.arguments),
        "policy": policy.policy,
        "operator_policy": policy.operator_policy,
        "effective_policy_definition": policy.definition,
    }


def _replicas_of(broker: Broker, queue: Queue) -> Row:
    placement, peers = broker.catalog.placements[queue.id], broker.peers
    mirrors = sorted(set(placement.mirrors) - {placement.leader})
    # A mirror that has restarted since it was last whole has lost its transient messages.
    synchronised = [name for name in mirrors if placement.in_sync.get(name) == peers.boot_of(name)]
    online = [name for name in mirrors if peers.is_up(name)]
    is_mirrored = bool(broker.catalog.settings_of(queue).ha_mode)

    def pids(names: list[str]) -> list[str] | None:
        return [pid(name, placement.epoch, queue.id, 0) for name in names] if is_mirrored else None

    # A queue has no leader for a moment after its leader's node was forgotten.
    members = [name for name in (placement.leader, *mirrors) if name]
    return {
        "leader": placement.leader,
        "mirrors": mirrors,
        "synchronised_mirrors": synchronised,
        "members": members,
        "online": [name for name in members if peers.is_up(name)],
        "pid": pid(placement.leader, placement.epoch, queue.id, 0) if placement.leader else None,
        "slave_pids": pids(online),
        "synchronised_slave_pids": pids(synchronised),
    }


def _counts_of(status: QueueStatus | None) -> Row:
    if status is None:
        return {"state": "down"}
    return {
        "state": "running",
        "messages": status.ready + status.unacked,
        "messages_ready": status.ready,
        "messages_unacknowledged": status.unacked,
        "message_bytes": status.body_bytes,
        "message_bytes_ready": status.ready_bytes,
        "message_bytes_unacknowledged": status.body_bytes - status.ready_bytes,
        "consumers": status.consumers,
    }


ACTIONS: Final[tuple[Action, ...]] = (list_queues, purge_queue, delete_queue)
