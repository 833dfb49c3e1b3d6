"""A node's status, start and stop, and changes of the cluster's membership."""

import os
import platform
import time
from itertools import islice
from typing import Final

from msgspec.structs import asdict

from warrenmq import __version__
from warrenmq.admin.audit import audited
from warrenmq.admin.compatibility import RABBITMQ_VERSION
from warrenmq.admin.cores import core_rows, first_core, from_every_core
from warrenmq.admin.errors import BrokerStateError
from warrenmq.admin.reach import Action, Row, on_every_node, running
from warrenmq.admin.slices import in_slices
from warrenmq.core.catalog.machines import is_first_core, machine_of, machines_among
from warrenmq.core.errors import NotFoundError, PreconditionFailedError
from warrenmq.core.members.losses import QueueLoss, loss_text, refuse_losses
from warrenmq.server.build import is_compiled
from warrenmq.server.config.values import size
from warrenmq.server.links.names import full_name
from warrenmq.server.node import NodeServer

_REASONS_MAX: Final = 10
# As for `disk_free_limit.relative`.
_DISK_FACTOR_MAX: Final = 100


async def is_running(node: NodeServer) -> bool:
    return node.broker is not None


async def status(node: NodeServer) -> Row:
    broker, resources = node.broker, node.resources
    return {
        "name": node.name,
        "state": "running" if broker else "starting" if node.starting else "stopped",
        "is_under_maintenance": node.name in _drained(node),
        "tags": dict(node.config.node_tags),
        "pid": os.getpid(),
        "cores": core_rows(node),
        "os": platform.system(),
        "uptime": int(time.monotonic() - node.started_at),
        "product_name": "WarrenMQ",
        "product_version": __version__,
        "rabbitmq_version": RABBITMQ_VERSION,
        "python_version": platform.python_version(),
        "compiled": is_compiled(),
        "data_directory": str(node.folder.path),
        "config_files": list(map(str, node.config.config_files)),
        "active_plugins": sorted(node.config.plugins.enabled),
        "alarms": [
            alarm for alarm in _alarms(node) if machine_of(alarm["node"]) == machine_of(node.name)
        ],
        "disk_hung": broker is not None and broker.is_disk_hung,
        "cut_off": broker is not None and broker.is_cut_off,
        "core_trouble": broker.core_trouble() if broker else None,
        "suspended_queues": await core_suspensions(node),
        "memory": {"total": {"rss": resources.memory_used()}, "strategy": "rss"},
        "vm_memory_high_watermark_limit": resources.memory_limit,
        "disk_free": resources.disk_free(),
        "disk_free_limit": resources.disk_free_limit,
        "totals": {
            "connection_count": await core_connection_count(node),
            "queue_count": len(broker.catalog.queues) if broker else 0,
            "virtual_host_count": len(broker.catalog.vhosts) if broker else 0,
        },
        "listeners": [
            {"node": node.name, "protocol": protocol, "interface": interface, "port": port}
            for protocol, interface, port in node.listeners
        ],
    }


async def machine_status(node: NodeServer) -> Row:
    """`status` is one core's. On the first, this takes in the others, and names the supervisor."""
    facts = await status(node)
    if node.core is not None and node.core.is_first:
        facts["pid"] = os.getppid()
        facts["suspended_queues"] = await suspended_queues(node)
        facts["totals"]["connection_count"] = sum(
            await from_every_core(node, core_connection_count)
        )
    return facts


async def core_connection_count(node: NodeServer) -> int:
    return len(node.broker.clients.connections) if node.broker else 0


async def cluster_status(node: NodeServer) -> Row:
    """A node that is still starting answers too, as it can say whom it is waiting for."""
    membership = (node.starting or running(node)).membership.status()
    answers = await on_every_node(node, status) if node.broker else {node.name: await status(node)}
    statuses = {name: answer for name, answer in answers.items() if answer is not None}
    members = sorted([*membership.disk_nodes, *membership.ram_nodes])
    versions = ("product_name", "product_version", "rabbitmq_version")
    return asdict(membership) | {
        "down_nodes": [name for name in members if name not in membership.running_nodes],
        "versions": {
            name: {key: answer[key] for key in versions} for name, answer in statuses.items()
        },
        "listeners": {name: answer["listeners"] for name, answer in statuses.items()},
        "alarms": _alarms(node),
        "maintenance_status": {
            name: f"{'' if name in _drained(node) else 'not '}under maintenance" for name in members
        },
        "target_cluster_size": node.config.formation.target_size,
        # RabbitMQ lists nodes whose data has diverged. Here a minority cannot commit, so none can.
        "partitions": {},
    }


async def list_alarms(node: NodeServer) -> list[Row]:
    """Those of every node that is up."""
    running(node)
    return _alarms(node)


@audited("node.stopped")
async def stop(node: NodeServer) -> None:
    first_core(node).request_stop()


@audited("node.app.stopped")
async def stop_app(node: NodeServer) -> None:
    await first_core(node).stop_app()


@audited("node.app.started")
async def start_app(node: NodeServer) -> None:
    await first_core(node).start_app()


@audited("node.reset", "force")
async def reset(node: NodeServer, force: bool) -> None:
    await _stopped(node).reset(force)


@audited("node.boot.forced")
async def force_boot(node: NodeServer) -> None:
    await _stopped(node).force_boot()


@audited("node.joined", "target", "ram")
async def join_cluster(node: NodeServer, target: str, ram: bool) -> None:
    await _stopped(node).join_cluster(target, ram)


@audited("node.type.changed", "disc")
async def change_cluster_node_type(node: NodeServer, disc: bool) -> None:
    await _stopped(node).change_cluster_node_type(disc)


@audited("node.forgotten", "name")
async def forget_cluster_node(node: NodeServer, name: str) -> list[Row]:
    """Returns what the queues have lost by it."""
    return await _loss_rows(await running(node).membership.forget(_member_name(node, name)))


async def losses_without_node(node: NodeServer, name: str) -> list[Row]:
    return await _loss_rows(await running(node).membership.losses_without(_member_name(node, name)))


async def check_departure(node: NodeServer) -> None:
    """Raises if a queue that needs this node has nowhere to go, before any client is closed."""
    broker = running(first_core(node))
    stuck = [
        loss
        async for loss in in_slices(await broker.membership.losses_without(node.name))
        if machines_among(broker.queues.placer.leaders_for(loss.part)) == {node.name}
    ]
    refuse_losses(broker.catalog, node.name, stuck)


@audited("node.decommissioned")
async def decommission(node: NodeServer) -> None:
    await _stopped(node).decommission()


def _member_name(node: NodeServer, text: str) -> str:
    try:
        name = full_name(text)
    except ValueError as error:
        raise PreconditionFailedError(str(error)) from error
    if name not in running(node).catalog.members:
        raise NotFoundError(f"{name} is not a member of the cluster")
    if not is_first_core(name):
        raise PreconditionFailedError(
            f"{name} is one core of {machine_of(name)}: lower --cores there, or forget all of it"
        )
    return name


async def _loss_rows(losses: list[QueueLoss]) -> list[Row]:
    return [
        {
            "vhost": loss.part.vhost,
            "name": loss.part.name,
            "fate": loss.fate,
            "text": loss_text(loss),
        }
        async for loss in in_slices(losses)
    ]


@audited("node.memory.limit.set", "limit")
async def set_memory_limit(node: NodeServer, limit: float | str) -> None:
    """A fraction of the machine's memory, or a size such as "2GB"."""
    if not isinstance(limit, str) and not 0 <= limit <= 1:
        raise PreconditionFailedError("the memory limit must be a fraction from 0 to 1")
    node.resources.set_memory_limit(_in_bytes(limit) if isinstance(limit, str) else limit)
    _check_alarms(node)


@audited("node.disk.limit.set", "limit")
async def set_disk_limit(node: NodeServer, limit: float | str) -> None:
    """A multiple of the machine's memory, or a size."""
    if not isinstance(limit, str) and not 0 <= limit <= _DISK_FACTOR_MAX:
        raise PreconditionFailedError(f"the factor must be from 0 to {_DISK_FACTOR_MAX}")
    node.resources.set_disk_limit(_in_bytes(limit) if isinstance(limit, str) else limit)
    _check_alarms(node)


def _check_alarms(node: NodeServer) -> None:
    if node.broker is not None:
        node.broker.alarms.check()


async def suspended_queues(node: NodeServer) -> Row:
    """Those of the whole machine."""
    found = await from_every_core(node, core_suspensions)
    return {
        "ids": [queue_id for each in found for queue_id in each["ids"]],
        "reasons": [reason for each in found for reason in each["reasons"]][:_REASONS_MAX],
    }


async def core_suspensions(node: NodeServer) -> Row:
    """Those whose copy on this node keeps failing. Only the first few come with their reason."""
    reasons = node.broker.queues.replicas.suspensions() if node.broker else {}
    return {"ids": list(reasons), "reasons": list(islice(reasons.values(), _REASONS_MAX))}


def _stopped(node: NodeServer) -> NodeServer:
    if first_core(node).broker or node.starting:
        raise BrokerStateError(f"the broker on {node.name} is running: run stop_app first")
    return node


def _drained(node: NodeServer) -> list[str]:
    members = node.broker.catalog.members.values() if node.broker else ()
    return [member.name for member in members if member.drained]


def _alarms(node: NodeServer) -> list[Row]:
    by_node = node.broker.alarms.in_force() if node.broker else {}
    return [
        {"type": "resource_limit", "resource": resource, "node": name}
        for name, resources in sorted(by_node.items())
        for resource in resources
        # Every core of a machine raises the same alarm.
        if is_first_core(name) or resource not in by_node.get(machine_of(name), ())
    ]


def _in_bytes(text: str) -> int:
    try:
        count = size(text)
    except ValueError as error:
        raise PreconditionFailedError(str(error)) from error
    if count >= 2**63:
        raise PreconditionFailedError(f"{text} is too large")
    return count


ACTIONS: Final[tuple[Action, ...]] = (
    is_running,
    status,
    cluster_status,
    list_alarms,
    machine_status,
    core_connection_count,
    core_suspensions,
    stop,
    stop_app,
    start_app,
    reset,
    force_boot,
    join_cluster,
    change_cluster_node_type,
    forget_cluster_node,
    losses_without_node,
    check_departure,
    decommission,
    set_memory_limit,
    set_disk_limit,
)
