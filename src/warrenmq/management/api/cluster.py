"""The cluster as a whole, and its nodes."""

from typing import Final

from msgspec import Struct

from warrenmq import __version__
from warrenmq.admin import parameters, rebalancing
from warrenmq.admin.compatibility import RABBITMQ_VERSION
from warrenmq.admin.reach import Row
from warrenmq.admin.statistics.observer import ClusterFigures
from warrenmq.core.broker.statistics import CHURN
from warrenmq.core.catalog.checks import EXCHANGE_KINDS
from warrenmq.management.api.diagnostics import node_memory
from warrenmq.management.api.figures import add_samples
from warrenmq.management.call import Call, existing
from warrenmq.management.listing import listing, with_columns
from warrenmq.management.routes import HttpRoutes
from warrenmq.management.rules import ADMINISTRATOR, MANAGEMENT, MONITORING, WATCHING

routes: Final = HttpRoutes()

_EXCHANGE_TYPES: Final = [
    {"name": kind, "description": f"{kind} exchange", "enabled": True} for kind in EXCHANGE_KINDS
]


# RabbitMQ's default. Nothing enforces it, but monitors divide `proc_used` by it.
_PROCESSES_TOTAL: Final = 1024 * 1024


class _Name(Struct):
    name: str


@routes(WATCHING, "GET", "overview")
async def overview(call: Call) -> Row:
    """Totals are over the virtual hosts that the user sees."""
    snapshot, vhosts = await call.snapshot(), call.vhosts()
    lengths = snapshot.lengths_in(vhosts)
    stats = snapshot.traffic(*(("vhost", vhost) for vhost in vhosts))
    add_samples(call, ("overview", *vhosts), lengths, stats)
    row: Row = {
        "product_name": "WarrenMQ",
        "product_version": __version__,
        "rabbitmq_version": RABBITMQ_VERSION,
        "management_version": RABBITMQ_VERSION,
        # Some tools insist on these, as strings.
        "erlang_version": "",
        "erlang_full_version": "",
        "cluster_name": _cluster_name(call),
        "node_tags": dict(call.node.config.node_tags),
        "rates_mode": "basic",
        "disable_stats": False,
        "enable_queue_totals": False,
        "is_op_policy_updating_enabled": True,
        "exchange_types": _EXCHANGE_TYPES,
        "message_stats": stats,
        "queue_totals": lengths,
        "object_totals": _object_totals(call, snapshot, set(vhosts)),
        "unreachable_nodes": snapshot.unreachable,
    }
    if MONITORING.admits(call.user):
        statuses = [node.status for node in snapshot.nodes.values()]
        listeners = [_listener_row(each) for status in statuses for each in status["listeners"]]
        row |= {
            "node": call.node.name,
            "cluster_id": call.catalog.cluster.id if call.catalog.cluster else "",
            "churn_rates": _churn(snapshot, *snapshot.nodes),
            "statistics_db_event_queue": 0,
            "listeners": listeners,
            "contexts": _contexts(listeners),
        }
    return with_columns(call, row)


@routes(MANAGEMENT, "GET", "version")
async def version(call: Call) -> str:
    return RABBITMQ_VERSION


@routes(MANAGEMENT, "GET", "cluster-name")
async def get_cluster_name(call: Call) -> Row:
    return {"name": _cluster_name(call)}


@routes(ADMINISTRATOR, "PUT", "cluster-name")
async def set_cluster_name(call: Call) -> None:
    await parameters.set_cluster_name(call.node, call.body(_Name).name)


@routes(MONITORING, "GET", "nodes")
async def list_nodes(call: Call) -> object:
    snapshot = await call.snapshot()
    names = sorted(call.catalog.members)
    return await listing(call, [node_row(call, snapshot, name) for name in names])


@routes(MONITORING, "GET", "nodes/{name}")
async def get_node(call: Call) -> Row:
    snapshot = await call.snapshot()
    existing(call.catalog.members, call.name)
    memory = await node_memory(call) if call.flag("memory") else {}
    return with_columns(call, node_row(call, snapshot, call.name) | memory)


@routes(ADMINISTRATOR, "POST", "rebalance/queues")
async def rebalance(call: Call) -> None:
    await rebalancing.rebalance(call.node)


@routes(MANAGEMENT, "GET", "extensions")
async def list_none(call: Call) -> list[Row]:
    """There are no plugins, but tools ask."""
    return []


def node_row(call: Call, snapshot: ClusterFigures, name: str) -> Row:
    """Of a node that is down, only what the catalog knows."""
    member, cluster = call.catalog.members[name], call.catalog.cluster
    figures = snapshot.nodes.get(name)
    row: Row = {
        "name": name,
        "type": "disc" if member.disc else "ram",
        "running": figures is not None,
        "being_drained": member.drained,
        "voter": cluster is not None and name in cluster.voters,
        "coordinator": name == call.broker.membership.changes.coordinator(),
    }
    if figures is None:
        return row
    status = figures.status
    alarms = [alarm["resource"] for alarm in status["alarms"]]
    clients = sum(1 + each.channels for each in figures.connections)
    return row | {
        "os_pid": str(status["pid"]),
        "uptime": status["uptime"] * 1000,
        "processors": status["processors"],
        "mem_used": status["memory"]["total"]["rss"],
        "mem_limit": status["vm_memory_high_watermark_limit"],
        "mem_alarm": "memory" in alarms,
        "mem_calculation_strategy": "rss",
        "disk_free": status["disk_free"],
        "disk_free_limit": status["disk_free_limit"],
        "disk_free_alarm": "disk" in alarms,
        "disk_hung": status.get("disk_hung", False),
        "fd_used": status["fd_used"],
        "fd_total": status["fd_total"],
        "sockets_used": len(figures.connections),
        "sockets_total": status["fd_total"],
        # The node itself counts, as Nagios takes 0 for a missing value.
        "proc_used": 1 + len(figures.queues) + clients,
        "proc_total": _PROCESSES_TOTAL,
        "run_queue": status.get("run_queue", 0),
        "db_dir": status["data_directory"],
        "config_files": status["config_files"],
        "contexts": _contexts([_listener_row(each) for each in status["listeners"]]),
        "rates_mode": "basic",
        "exchange_types": _EXCHANGE_TYPES,
        "partitions": [],
        "enabled_plugins": status.get("active_plugins", []),
        "applications": [],
        **_churn(snapshot, name),
    }


def _cluster_name(call: Call) -> str:
    return call.catalog.cluster.name if call.catalog.cluster else ""


def _object_totals(call: Call, snapshot: ClusterFigures, vhosts: set[str]) -> Row:
    sees_all = MONITORING.admits(call.user)
    connections = [
        connection
        for node in snapshot.nodes.values()
        for connection in node.connections
        if sees_all or connection.user == call.user.name
    ]
    return {
        "connections": len(connections),
        "channels": sum(connection.channels for connection in connections),
        "consumers": snapshot.consumers_in(vhosts),
        "exchanges": sum(vhost in vhosts for vhost, _ in call.catalog.exchanges),
        "queues": sum(len(call.catalog.queues_in(name)) for name in vhosts),
    }


def _churn(snapshot: ClusterFigures, *nodes: str) -> Row:
    quiet = dict.fromkeys(CHURN, 0) | {f"{name}_details": {"rate": 0.0} for name in CHURN}
    return quiet | snapshot.traffic(*(("node", name) for name in nodes))


def _listener_row(listener: Row) -> Row:
    return {
        "node": listener["node"],
        "protocol": listener["protocol"],
        "ip_address": listener["interface"],
        "port": listener["port"],
    }


def _contexts(listeners: list[Row]) -> list[Row]:
    return [
        {
            "node": each["node"],
            "description": "Prometheus" if "prometheus" in each["protocol"] else "Management",
            "path": "/",
            "ip": each["ip_address"],
            "port": str(each["port"]),
        }
        for each in listeners
        if each["protocol"].startswith("http")
    ]
