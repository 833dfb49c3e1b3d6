"""All that the web UI's map shows, in one answer whose size does not grow with the queues."""

import heapq
from collections import Counter
from typing import Final

from warrenmq.admin.reach import Row
from warrenmq.admin.slices import in_slices
from warrenmq.admin.statistics.observer import ClusterFigures
from warrenmq.core.catalog.kinds import DELAY, HISTORY
from warrenmq.core.catalog.parts import whole_id
from warrenmq.core.catalog.records import Placement, Queue
from warrenmq.management.api.cluster import node_row
from warrenmq.management.api.copies import part_row
from warrenmq.management.api.queues import queue_row
from warrenmq.management.call import Call
from warrenmq.management.routes import HttpRoutes
from warrenmq.management.rules import MANAGEMENT, MONITORING
from warrenmq.server.alarms import DESCRIPTORS

routes: Final = HttpRoutes()

_SHOWN: Final = 12
_SHOWN_MAX: Final = 500
# The order in which queues deserve a place on the map.
_DOWN, _DEGRADED, _REPLICATED, _ALONE = range(4)
_FOR_ALL: Final = ("name", "type", "running", "voter", "coordinator")
_FOR_MONITORS: Final = ("mem_used", "mem_limit", "disk_free", "disk_free_limit", "uptime")


@routes(MANAGEMENT, "GET", "cluster-map")
async def cluster_map(call: Call) -> Row:
    parts = await _visible_parts(call)
    snapshot, wanted = await call.snapshot(), call.query.get("name", "").lower()
    leaders: Counter[str] = Counter()
    mirrors: Counter[str] = Counter()
    health: Counter[int] = Counter()
    matching = []
    async for queue, placement in in_slices(parts):
        condition = _condition_of(call, snapshot, placement)
        health[condition] += 1
        leaders[placement.leader] += 1
        for name in placement.mirrors:
            mirrors[name] += 1
        if wanted in queue.name.lower():
            matching.append(
                (condition, queue.vhost, queue.name, placement.queue_id, queue, placement)
            )
    limit = min(call.number("limit", _SHOWN), _SHOWN_MAX)
    membership = call.broker.membership.status()
    return {
        "name": membership.cluster_name,
        "answered_by": call.node.name,
        "store": membership.store,
        "current": membership.current,
        "coordinator": call.broker.membership.changes.coordinator(),
        "waiting_for": membership.waiting_for,
        "notes": membership.notes,
        "nodes": [
            _node(call, snapshot, name) | {"leaders": leaders[name], "mirrors": mirrors[name]}
            for name in sorted(call.catalog.members)
        ],
        "health": {"down": health[_DOWN], "degraded": health[_DEGRADED]},
        "queue_count": len(matching),
        "queues": [
            _line(call, snapshot, queue, placement)
            for *_, queue, placement in heapq.nsmallest(limit, matching)
        ],
    }


async def _visible_parts(call: Call) -> list[tuple[Queue, Placement]]:
    catalog, vhosts = call.catalog, set(call.vhosts())
    return [
        (catalog.queues_by_id[whole_id(part)], catalog.placements[part.id])
        async for part in in_slices(list(catalog.queues_by_id.values()))
        if part.vhost in vhosts and part.id in catalog.placements
    ]


def _line(call: Call, snapshot: ClusterFigures, queue: Queue, placement: Placement) -> Row:
    if not (queue.partitions or queue.kind.is_hidden):
        return queue_row(call, snapshot, queue, [placement])
    row = {"name": queue.name, "vhost": queue.vhost, "delays": queue.kind is DELAY}
    if queue.kind is HISTORY:
        row["history"] = True
    return row | part_row(call, snapshot, queue, placement)


def _condition_of(call: Call, snapshot: ClusterFigures, placement: Placement) -> int:
    if snapshot.status_of(placement) is None:
        return _DOWN
    peers = call.broker.peers
    for name in placement.mirrors:
        if name not in snapshot.nodes or placement.in_sync.get(name) != peers.boot_of(name):
            return _DEGRADED
    return _REPLICATED if placement.mirrors else _ALONE


def _node(call: Call, snapshot: ClusterFigures, name: str) -> Row:
    full = node_row(call, snapshot, name)
    row = {field: full[field] for field in _FOR_ALL}
    alarms = list(call.broker.alarms.by_node.get(name, ()))
    # Nodes tell each other only of the alarms that block publishers.
    reported = snapshot.nodes[name].status["alarms"] if full["running"] else ()
    alarms += [each["resource"] for each in reported if each["resource"] == DESCRIPTORS]
    row |= {"draining": full["being_drained"], "alarms": alarms}
    if full["running"] and MONITORING.admits(call.user):
        row |= {field: full[field] for field in _FOR_MONITORS}
        row["connections"] = len(snapshot.nodes[name].connections)
    return row
