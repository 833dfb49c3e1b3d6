"""Reads one node for Prometheus: for each kind of object, its labels and its numbers."""

from collections import Counter
from itertools import accumulate

from warrenmq import __version__
from warrenmq.admin.compatibility import RABBITMQ_VERSION
from warrenmq.admin.queues import counts_of
from warrenmq.admin.reach import Row, running
from warrenmq.admin.slices import in_slices
from warrenmq.admin.statistics.figures import Figures, local_figures
from warrenmq.core.catalog.kinds import DELAY
from warrenmq.protocols.amqp091 import listings
from warrenmq.server.broker import RunningBroker
from warrenmq.server.loop.lag import LAG_BOUNDS_SECONDS, LagMonitor
from warrenmq.server.node import NodeServer

Labels = dict[str, str]
Readings = dict[str, list[tuple[Labels, Row]]]


async def read_node(node: NodeServer) -> Readings:
    broker = running(node)
    figures = await local_figures(node)
    cluster = broker.catalog.cluster
    identity = {
        "rabbitmq_node": node.name,
        "rabbitmq_cluster": cluster.name if cluster else "",
        "rabbitmq_cluster_permanent_id": cluster.id if cluster else "",
    }
    build = {"rabbitmq_version": RABBITMQ_VERSION, "warrenmq_version": __version__}
    readings: Readings = {
        "identity": [(identity, {"info": 1})],
        "build": [(build, {"info": 1})],
        "node": [({}, _node_row(broker, figures))],
        "lag": _lag_rows(broker.supervisor.lag),
        "protocol": [({"protocol": "amqp091"}, _traffic_row(figures))],
    }
    return readings | await _queues(broker, figures) | await _clients(broker)


def _node_row(broker: RunningBroker, figures: Figures) -> Row:
    status, peers = figures.status, broker.peers
    led = filter(None, map(broker.catalog.queues_by_id.get, figures.queues))
    # So that the nodes' figures add up to the cluster's.
    counted = [queue for queue in led if not (queue.partition or queue.kind.is_hidden)]
    alarms = broker.alarms.by_node.get(peers.name, ())
    return {
        **status,
        **figures.totals["node", peers.name],
        "memory": status["memory"]["total"]["rss"],
        "memory_alarm": "memory" in alarms,
        "disk_alarm": "disk" in alarms,
        "descriptor_alarm": status["fd_used"] >= status["fd_total"],
        "connections": len(figures.connections),
        "channels": sum(connection.channels for connection in figures.connections),
        "queues": len(counted),
        "consumers": sum(figures.queues[queue.id].consumers for queue in counted),
        "unreachable": sum(not peers.is_up(name) for name in broker.catalog.members),
        "can_commit": broker.changes.is_current(),
        "failovers": broker.queues.failovers(),
        "faults": broker.supervisor.faults,
        "fsyncs": broker.files.fsyncs,
        "fsync_seconds": broker.files.fsync_seconds,
    }


def _lag_rows(lag: LagMonitor) -> list[tuple[Labels, Row]]:
    bounds = (*map(str, LAG_BOUNDS_SECONDS), "+Inf")
    rows: list[tuple[Labels, Row]] = [
        ({"le": bound}, {"suffix": "_bucket", "value": count})
        for bound, count in zip(bounds, accumulate(lag.counts), strict=True)
    ]
    rows.append(({}, {"suffix": "_count", "value": sum(lag.counts)}))
    rows.append(({}, {"suffix": "_sum", "value": lag.total_seconds}))
    return rows


def _traffic_row(figures: Figures) -> Row:
    total: Counter[str] = Counter()
    for (kind, *_), counts in figures.totals.items():
        if kind in ("vhost", "exchange"):
            total.update(counts)
    return total


async def _queues(broker: RunningBroker, figures: Figures) -> Readings:
    catalog = broker.catalog
    readings: Readings = {"queue": [], "queue_traffic": [], "delayed": []}
    async for queue_id, status in in_slices(list(figures.queues.items())):
        if (queue := catalog.queues_by_id.get(queue_id)) is None:
            continue
        placement = catalog.placements[queue_id]
        row = counts_of(status) | {
            "memory": status.ram_bytes,
            "lag_bytes": max(status.lag_bytes.values(), default=0),
            "lacking": sum(status.catching_up.values()),
            "unsynchronised": sum(name not in placement.in_sync for name in placement.mirrors),
        }
        if queue.kind is DELAY:
            readings["delayed"].append(({"vhost": queue.vhost, "exchange": queue.name}, row))
        if queue.kind.is_hidden:
            continue
        labels = {"vhost": queue.vhost, "queue": queue.name}
        if queue.partitions:
            labels["partition"] = str(queue.partition)
            row["consumers"] = 0 if queue.partition else row["consumers"]
        readings["queue"].append((labels, row))
    async for (kind, key, *_), counts in in_slices(list(figures.totals.items())):
        queue = catalog.queues_by_id.get(int(key)) if kind == "queue" else None
        if queue is not None and not queue.kind.is_hidden:
            readings["queue_traffic"].append(({"vhost": queue.vhost, "queue": queue.name}, counts))
    return readings


async def _clients(broker: RunningBroker) -> Readings:
    readings: Readings = {"connection": [], "channel": []}
    async for connection in in_slices(list(broker.clients.connections.values())):
        row: Row = listings.connection_row(connection)
        if not row["vhost"]:
            continue
        # RabbitMQ calls a connection's label "channel" too.
        readings["connection"].append(({"channel": row["name"], "vhost": row["vhost"]}, row))
        channels: list[Row] = listings.channel_rows(connection)
        for channel in channels:
            labels = {"channel": channel["name"], "vhost": row["vhost"]}
            readings["channel"].append((labels, channel | channel["message_stats"]))
    return readings
