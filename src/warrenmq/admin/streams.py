"""Streams' clients, their groups and stored offsets, and super streams.

The stream protocol is imported only on a node that has its plugin enabled.
"""

import asyncio
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Final, Literal

from warrenmq.admin.audit import audited, current_actor
from warrenmq.admin.maintenance import successors_of
from warrenmq.admin.reach import Action, Row, on_every_node, outcome, running
from warrenmq.admin.rebalancing import move_leader
from warrenmq.admin.slices import in_slices, sorted_in_slices
from warrenmq.admin.values import pid
from warrenmq.core.broker.operator import operator_principal
from warrenmq.core.broker.session import VhostSession
from warrenmq.core.catalog.checks import require_vhost
from warrenmq.core.catalog.machines import machine_of
from warrenmq.core.catalog.records import Queue
from warrenmq.core.errors import BrokerError, NotFoundError, PreconditionFailedError
from warrenmq.server.node import NodeServer

if TYPE_CHECKING:
    from warrenmq.core.forwarding.streams.proxy import StreamProxy
    from warrenmq.protocols.stream.connection import StreamConnection

_Kind = Literal["publishers", "consumers", "group_members"]
# A listing does not wait for a failover.
_LEADER_SECONDS: Final = 1.0


async def list_stream_clients(node: NodeServer, kind: _Kind, vhost: str | None = None) -> Row:
    """`{"rows": [...], "down": [the nodes that could not be asked]}`."""
    if vhost is not None:
        require_vhost(running(node).catalog, vhost)
    answers = await on_every_node(node, local_stream_clients, kind=kind, vhost=vhost)
    return {
        "rows": [row for rows in answers.values() for row in rows or ()],
        "down": [name for name, rows in answers.items() if rows is None],
    }


async def local_stream_clients(node: NodeServer, kind: _Kind, vhost: str | None) -> list[Row]:
    connections = [each for each in _connections(node) if vhost in (None, each.open_vhost())]
    last_chunks = await _last_chunks(connections) if kind == "consumers" else {}
    return [
        row
        async for connection in in_slices(connections)
        for row in _rows_of(node, connection, kind, last_chunks)
    ]


async def list_stream_groups(node: NodeServer, vhost: str) -> Row:
    listing = await list_stream_clients(node, "group_members", vhost)
    groups: dict[tuple[str, str], Row] = {}
    async for row in in_slices(listing["rows"]):
        first = {name: row[name] for name in ("stream", "reference", "partition_index")}
        group = groups.setdefault((row["stream"], row["reference"]), first | {"consumers": 0})
        group["consumers"] += 1
    return listing | {"rows": [groups[key] for key in await sorted_in_slices([*groups], tuple)]}


async def list_stream_group(node: NodeServer, vhost: str, stream: str, reference: str) -> Row:
    """Its consumers, in the order in which they came."""
    listing = await list_stream_clients(node, "group_members", vhost)
    rows = [
        row
        async for row in in_slices(listing["rows"])
        if (row["stream"], row["reference"]) == (stream, reference)
    ]
    if not rows:
        raise NotFoundError("The group does not exist")
    return listing | {"rows": await sorted_in_slices(rows, lambda row: row["rank"])}


async def review_stream_group(node: NodeServer, vhost: str, stream: str, reference: str) -> None:
    """Have the stream's leader choose the active consumers again."""
    await list_stream_group(node, vhost, stream, reference)
    await on_every_node(node, repeat_stream_roster, stream_id=_find(node, vhost, stream).id)


async def repeat_stream_roster(node: NodeServer, stream_id: int) -> None:
    for connection in _connections(node)[:1]:
        connection.service.rosters.repeat(stream_id)


async def stream_tracking(node: NodeServer, vhost: str, name: str) -> Row:
    stream = running(node).queues.stream(_find(node, vhost, name))
    tracking = await outcome(stream.tracking)
    return {"offsets": tracking.offsets, "writers": tracking.sequences}


async def stream_figures(node: NodeServer, vhost: str, name: str) -> Row:
    """As its leader has them."""
    broker, queue = running(node), _find(node, vhost, name)
    epoch = broker.catalog.placements[queue.id].epoch
    stats = await outcome(broker.queues.stream(queue).stats)
    names = ("first_offset", "committed_offset", "segments", "readers")
    return {"epoch": epoch} | {name: getattr(stats, name) for name in names}


@audited("stream.offset.reset", "vhost", "name", "reference")
async def reset_stream_offset(node: NodeServer, vhost: str, name: str, reference: str) -> None:
    stream = running(node).queues.stream(_find(node, vhost, name))
    if await outcome(partial(stream.query_offset, reference)) is None:
        raise NotFoundError("There is no stored offset for this reference, no need to reset")
    stream.store_offset(reference, 0)
    # It has no answer of its own.
    await outcome(partial(stream.query_offset, reference))


@audited("stream.restarted", "vhost", "name", "preferred")
async def restart_stream(node: NodeServer, vhost: str, name: str, preferred: str) -> str:
    """Hand it to another copy that is in sync. Returns the node that then leads."""
    broker, queue = running(node), _find(node, vhost, name)
    placement = broker.catalog.placements[queue.id]
    able = successors_of(broker, placement)
    if preferred:
        able = [each for each in (placement.leader, *able) if machine_of(each) == preferred]
    if not able:
        whose = f"{preferred} has no" if preferred else "no other node has a"
        raise PreconditionFailedError(f"{whose} copy of '{name}' that is in sync, to lead it")
    if able[0] != placement.leader:
        await move_leader(node, placement, able[0])
    return broker.catalog.placements[_find(node, vhost, name).id].leader


async def add_super_stream(
    node: NodeServer, vhost: str, name: str, keys: list[str] | int, arguments: dict[str, str]
) -> None:
    await create_super_stream(_as_operator(node, vhost), name, keys, arguments)


async def create_super_stream(
    session: VhostSession, name: str, keys: list[str] | int, arguments: dict[str, str]
) -> None:
    """`keys` are the binding keys, or how many partitions to number."""
    from warrenmq.core.broker import super_streams

    if isinstance(keys, int):
        keys = [str(n) for n in range(min(keys, super_streams.SUPER_STREAM_PARTITIONS_MAX + 1))]
    partitions = [f"{name}-{key}" for key in keys]
    await outcome(partial(super_streams.create, session, name, partitions, keys, arguments))


async def delete_super_stream(node: NodeServer, vhost: str, name: str) -> None:
    from warrenmq.core.broker import super_streams

    await outcome(partial(super_streams.delete, _as_operator(node, vhost), name))


def _as_operator(node: NodeServer, vhost: str) -> VhostSession:
    broker, actor = running(node), current_actor.get()
    require_vhost(broker.catalog, vhost)
    return VhostSession(broker.core, operator_principal(actor.user), vhost, actor=actor)


def _find(node: NodeServer, vhost: str, name: str) -> Queue:
    from warrenmq.core.broker.super_streams import find_stream

    return find_stream(_as_operator(node, vhost), name)


def _connections(node: NodeServer) -> "list[StreamConnection]":
    if not any(each.name == "stream" for each in node.config.protocols):
        return []
    from warrenmq.protocols.stream.connection import StreamConnection

    everyone = running(node).clients.connections.values()
    return [each for each in everyone if isinstance(each, StreamConnection)]


async def _last_chunks(connections: "list[StreamConnection]") -> dict[int, int]:
    """From each leader, as a reader without credit does not learn how its stream has grown."""
    streams = {
        subscription.stream
        async for each in in_slices(connections)
        for subscription in (list(each.uses.subscriptions.by_number.values()) if each.uses else ())
    }
    found: dict[int, int] = {}

    async def ask(stream: "StreamProxy") -> None:
        with suppress(BrokerError):
            found[stream.queue.id] = (await outcome(stream.stats)).committed_chunk_id

    with suppress(TimeoutError):
        async with asyncio.timeout(_LEADER_SECONDS), asyncio.TaskGroup() as asking:
            async for stream in in_slices(streams):
                asking.create_task(ask(stream))
    return found


def _rows_of(
    node: NodeServer, connection: "StreamConnection", kind: _Kind, last_chunks: dict[int, int]
) -> Iterator[Row]:
    from warrenmq.protocols.stream import listings

    if connection.uses is None:
        return
    if kind == "publishers":
        rows = listings.publisher_rows(connection.uses)
    elif kind == "consumers":
        rows = listings.subscription_rows(connection.uses, last_chunks)
    else:
        rows = listings.group_member_rows(connection.uses)
    client = {
        "node": node.name,
        "vhost": connection.open_vhost(),
        "user": connection.user(),
        "connection_name": connection.endpoints.describe(),
        "connection_pid": pid(node.name, running(node).peers.boot, connection.number, 0),
        "peer_host": connection.endpoints.peer_host,
        "peer_port": connection.endpoints.peer_port,
    }
    for row in rows:
        yield client | row


ACTIONS: Final[tuple[Action, ...]] = (
    list_stream_clients,
    local_stream_clients,
    list_stream_groups,
    list_stream_group,
    review_stream_group,
    repeat_stream_roster,
    stream_tracking,
    stream_figures,
    reset_stream_offset,
    restart_stream,
    add_super_stream,
    delete_super_stream,
)
