"""One node's live numbers, read on request: nothing is sampled while nobody is watching."""

import os
import resource
import time
from typing import Final

from msgspec import Struct, convert

from warrenmq.admin.nodes import status
from warrenmq.admin.reach import Action, Row, running
from warrenmq.admin.slices import in_slices
from warrenmq.core.broker.connection import BrokerConnection
from warrenmq.core.queues.control import QueueStatus
from warrenmq.server.node import NodeServer

# ("node", name), ("vhost", name), ("queue", id), ("exchange", vhost, name), ("connection", name)
# or ("channel", name).
Subject = tuple[str | int, ...]
Counts = dict[str, int]


class ConnectionSummary(Struct):
    """A connection's vhost, user and number of channels."""

    vhost: str
    user: str
    channels: int


class Figures(Struct):
    """One sample of a node's statistics."""

    boot: int
    # On that node's own monotonic clock.
    taken_at: float
    status: Row
    # Only those that the node leads, so reading them attaches it to nothing.
    queues: dict[int, QueueStatus] = {}
    connections: list[ConnectionSummary] = []
    # Running totals of what the node's own clients have done.
    totals: dict[Subject, Counts] = {}


async def local_figures(node: NodeServer) -> Figures:
    broker = running(node)
    figures = Figures(broker.peers.boot, time.monotonic(), await status(node) | _machine())
    figures.status["run_queue"] = broker.runtime.backlog()
    totals, statistics = figures.totals, broker.clients.statistics
    totals["node", node.name] = statistics.churn()
    async for vhost, counts in in_slices(statistics.by_vhost()):
        add_counts(totals.setdefault(("vhost", vhost), {}), counts)
    async for queue_id, counts in in_slices(statistics.by_queue()):
        totals["queue", queue_id] = counts
    async for (vhost, name), counts in in_slices(statistics.by_exchange()):
        totals["exchange", vhost, name] = counts
    async for connection in in_slices(list(broker.clients.connections.values())):
        _add_connection(figures, connection)
    async for queue_id in in_slices(broker.queues.led()):
        if (queue := broker.queues.status_of(queue_id)) is not None:
            figures.queues[queue_id] = queue
    return figures


async def figures_from(answer: Figures | Row) -> Figures:
    """Another node's answer arrives as plain data."""
    if isinstance(answer, Figures):
        return answer
    figures = convert(answer | {"queues": {}, "connections": [], "totals": {}}, Figures)
    async for queue_id, queue in in_slices(answer["queues"].items()):
        figures.queues[queue_id] = convert(queue, QueueStatus)
    async for connection in in_slices(answer["connections"]):
        figures.connections.append(convert(connection, ConnectionSummary))
    figures.totals = answer["totals"]
    return figures


def add_counts(total: Counts, counts: Counts) -> None:
    for name, count in counts.items():
        total[name] = total.get(name, 0) + count


def _add_connection(figures: Figures, connection: BrokerConnection) -> None:
    row: Row = connection.row()
    if not row["vhost"]:
        return
    channels: list[Row] = connection.channel_rows()
    figures.connections.append(ConnectionSummary(row["vhost"], row["user"], len(channels)))
    figures.totals["connection", row["name"]] = {
        name: row[name] for name in ("recv_oct", "send_oct")
    }
    for channel in channels:
        figures.totals["channel", channel["name"]] = channel["message_stats"]


def _machine() -> Row:
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        used = len(os.listdir("/dev/fd"))
    except OSError:
        # Counting them takes one too.
        used = limit
    return {"fd_total": limit, "fd_used": used, "processors": os.cpu_count() or 1}


ACTIONS: Final[tuple[Action, ...]] = (local_figures,)
