"""All that the web UI's first page shows, in answers whose size does not grow with the queues."""

import heapq
import time
from collections import defaultdict
from itertools import chain, zip_longest
from typing import Final

from warrenmq.admin import history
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
from warrenmq.management.rules import MANAGEMENT, MONITORING, WATCHING
from warrenmq.server.alarms import DESCRIPTORS

routes: Final = HttpRoutes()

_SHOWN: Final = 12
_SHOWN_MAX: Final = 500
# The order of queues on the map. The first three share its lines, so that none hides another.
_DOWN, _FAILED_OVER, _DEGRADED, _REPLICATED, _ALONE = range(5)
_FOR_ALL: Final = ("name", "type", "running", "voter", "coordinator")
_FOR_MONITORS: Final = ("mem_used", "mem_limit", "disk_free", "disk_free_limit", "uptime")

# A queue or a partition, after what it is sorted by: its group, vhost, name and id.
_Line = tuple[int, str, str, int, Queue, Placement]


@routes(MANAGEMENT, "GET", "cluster-map")
async def cluster_map(call: Call) -> Row:
    parts = await _visible_parts(call)
    snapshot, wanted = await call.snapshot(), call.query.get("name", "").lower()
    former_leader_of = call.broker.history.witness.former_leader_of
    # All of these hold the ids of whole queues, so that partitions count once.
    leaders: defaultdict[str, set[int]] = defaultdict(set)
    mirrors: defaultdict[str, set[int]] = defaultdict(set)
    health: defaultdict[int, set[int]] = defaultdict(set)
    is_matching: dict[int, bool] = {}
    groups: defaultdict[int, list[_Line]] = defaultdict(list)
    async for queue, placement in in_slices(parts):
        group = _condition_of(call, snapshot, placement)
        health[group].add(queue.id)
        if not queue.kind.is_hidden:
            is_matching[queue.id] = wanted in queue.name.lower()
            leaders[placement.leader].add(queue.id)
            for name in placement.mirrors:
                mirrors[name].add(queue.id)
        if group != _DOWN and former_leader_of(placement.queue_id):
            group = _FAILED_OVER
        if wanted in queue.name.lower():
            line = (group, queue.vhost, queue.name, placement.queue_id, queue, placement)
            groups[group].append(line)
    chosen = _choose(groups, min(call.number("limit", _SHOWN), _SHOWN_MAX))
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
            _node(call, snapshot, name)
            | {"leaders": len(leaders[name]), "mirrors": len(mirrors[name])}
            for name in sorted(call.catalog.members)
        ],
        "health": {"down": len(health[_DOWN]), "degraded": len(health[_DEGRADED] - health[_DOWN])},
        "queue_total": len(is_matching),
        "queue_count": sum(is_matching.values()),
        "queues": [
            _line(call, snapshot, queue, placement)
            | {"former_leader": former_leader_of(placement.queue_id)}
            for *_, queue, placement in chosen
        ],
    }


@routes(WATCHING, "GET", "cluster-history")
async def last_hour(call: Call) -> Row:
    vhosts = None if MONITORING.admits(call.user) else call.vhosts()
    return {
        "points": [] if call.flag("events_only") else await history.chart_points(call.node, vhosts),
        "now": int(time.time() * 1000),
        "events": await history.list_cluster_events(call.node, vhosts),
    }


def _choose(groups: defaultdict[int, list[_Line]], limit: int) -> list[_Line]:
    firsts = [heapq.nsmallest(limit, groups[group]) for group in range(_ALONE + 1)]
    in_trouble = filter(None, chain.from_iterable(zip_longest(*firsts[:_REPLICATED])))
    return sorted([*in_trouble, *firsts[_REPLICATED], *firsts[_ALONE]][:limit])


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
