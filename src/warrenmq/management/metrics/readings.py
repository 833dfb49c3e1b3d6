"""Reads one node for Prometheus: for each kind of object, its labels and its numbers."""

import time
from collections import Counter, defaultdict
from itertools import accumulate
from typing import Final

from warrenmq import __version__
from warrenmq.admin.compatibility import RABBITMQ_VERSION
from warrenmq.admin.diagnostics import memory_parts
from warrenmq.admin.logins import core_login_attempts
from warrenmq.admin.queues import counts_of
from warrenmq.admin.reach import Row, running
from warrenmq.admin.slices import in_slices
from warrenmq.admin.statistics.figures import Figures, local_figures
from warrenmq.core.broker.statistics import AMQP_0_9_1
from warrenmq.core.catalog.kinds import DELAY
from warrenmq.management.metrics.federation import read_federation
from warrenmq.management.metrics.shovels import read_shovels
from warrenmq.management.metrics.stream_protocol import read_stream_protocol
from warrenmq.management.metrics.topology import READERS
from warrenmq.server.broker import RunningBroker
from warrenmq.server.loop.lag import LAG_BOUNDS_SECONDS, LagMonitor
from warrenmq.server.node import NodeServer

Labels = dict[str, str]
Readings = dict[str, list[tuple[Labels, Row]]]

# By a protocol's name in the listings, its label in the metrics, where that is not its first word.
_PROTOCOL_LABELS: Final = {
    "AMQP 0-9-1": AMQP_0_9_1,
    "AMQP 1-0": "amqp10",
    "MQTT 3-1-0": "mqtt310",
    "MQTT 3-1-1": "mqtt311",
    "MQTT 5-0": "mqtt50",
}


async def read_node(node: NodeServer, endpoint: str, sources: set[str]) -> Readings:
    """`sources` are those that will be shown. The costly ones among the rest are not read."""
    broker = running(node)
    figures = await local_figures(node)
    cluster = broker.catalog.cluster
    identity = {
        "rabbitmq_node": node.name,
        "rabbitmq_cluster": cluster.name if cluster else "",
        "rabbitmq_cluster_permanent_id": cluster.id if cluster else "",
        "rabbitmq_endpoint": endpoint,
    }
    build = {"rabbitmq_version": RABBITMQ_VERSION, "warrenmq_version": __version__}
    started = round(time.time() - (time.monotonic() - node.started_at), 1)
    readings: Readings = {
        "identity": [(identity, {"info": 1})],
        "build": [(build, {"info": 1})],
        "node": [({}, _node_row(broker, figures) | {"started": started})],
        "core": [],
        "lag": _lag_rows(broker.supervisor.lag),
        "logins": [
            ({"protocol": protocol}, counts)
            for protocol, counts in (await core_login_attempts(node)).items()
        ],
        "deaths": [
            ({"queue_type": f"rabbit_{kind}_queue", "dead_letter_strategy": strategy}, dict(counts))
            for (kind, strategy), counts in broker.queues.deaths.by_series.items()
        ],
        "exchange": [
            ({"vhost": str(subject[1]), "exchange": str(subject[2])}, counts)
            async for subject, counts in in_slices(figures.totals.items())
            if subject[0] == "exchange"
        ],
    }
    clients, users = await _clients(broker)
    readings |= await _queues(broker, figures) | clients | await read_shovels(node)
    readings |= await read_federation(node)
    readings["protocol"] = [
        ({"protocol": protocol}, await _traffic_row(broker, protocol, users[protocol]))
        for protocol in broker.core.statistics.protocols()
    ]
    if "mqtt" in broker.core.statistics.logins:
        labels = {"queue_type": "rabbit_mqtt_qos0_queue", "dead_letter_strategy": "disabled"}
        readings["deaths"].append((labels, Counter(maxlen=broker.core.statistics.mqtt_dropped)))
    readings |= await read_stream_protocol(node)
    if "memory" in sources:
        readings["memory"] = [({}, await memory_parts(broker.catalog, figures))]
    for source in sources & READERS.keys():
        readings[source] = await READERS[source](broker)
    return readings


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
        "descriptor_alarm": broker.alarms.is_out_of_descriptors,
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


async def _traffic_row(broker: RunningBroker, protocol: str, users: Counter[str]) -> Row:
    total = users.copy()
    async for counts in in_slices(broker.clients.statistics.overall(protocol)):
        total.update(counts)
    return total


async def _queues(broker: RunningBroker, figures: Figures) -> Readings:
    catalog = broker.catalog
    readings: Readings = {"queue": [], "queue_head": [], "queue_traffic": [], "delayed": []}
    readings["stream"] = []
    async for queue_id, status in in_slices(list(figures.queues.items())):
        if (queue := catalog.queues_by_id.get(queue_id)) is None:
            continue
        placement = catalog.placements[queue_id]
        row = counts_of(status) | {
            "lag_bytes": max(status.lag_bytes.values(), default=0),
            "oldest_seconds": (status.oldest_age_ms or 0) / 1000,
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
        if status.head_timestamp is not None:
            readings["queue_head"].append((labels, row))
        if status.stream is not None:
            readings["stream"].append((labels, row))
    async for (kind, key, *_), counts in in_slices(list(figures.totals.items())):
        queue = catalog.queues_by_id.get(int(key)) if kind == "queue" else None
        if queue is not None and not queue.kind.is_hidden:
            readings["queue_traffic"].append(({"vhost": queue.vhost, "queue": queue.name}, counts))
    return readings


async def _clients(broker: RunningBroker) -> tuple[Readings, defaultdict[str, Counter[str]]]:
    """With the number of publishers and consumers of each protocol."""
    readings: Readings = {"connection": [], "channel": []}
    by_protocol: defaultdict[str, Counter[str]] = defaultdict(Counter)
    async for connection in in_slices(list(broker.clients.connections.values())):
        row: Row = connection.row()
        if not row["vhost"]:
            continue
        # RabbitMQ calls a connection's label "channel" too.
        readings["connection"].append(({"channel": row["name"], "vhost": row["vhost"]}, row))
        channels: list[Row] = connection.channel_rows()
        users = by_protocol[_label_of(row["protocol"])]
        # MQTT and the stream protocol have no channels.
        if "subscriptions" in row and not channels:
            users["publishers"] += row["message_stats"].get("publish", 0) > 0
            users["consumers"] += row["subscriptions"]
        for channel in channels:
            users["publishers"] += channel["message_stats"]["publish"] > 0
            users["consumers"] += channel["consumer_count"]
            labels = {"channel": channel["name"], "vhost": row["vhost"]}
            readings["channel"].append((labels, channel | channel["message_stats"]))
    return readings, by_protocol


def _label_of(protocol: str) -> str:
    name = protocol.removeprefix("Web ")
    return _PROTOCOL_LABELS.get(name) or name.partition(" ")[0].lower()
