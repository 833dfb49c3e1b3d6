"""Connections, channels and consumers. Each node knows its own, so every node is asked.

A listing is `{"rows": [...], "down": [the nodes that could not be asked]}`.
"""

import asyncio
from collections.abc import Iterator
from typing import Any, Final, Literal

from warrenmq.admin.audit import audited
from warrenmq.admin.cores import on_core
from warrenmq.admin.queues import statuses_of
from warrenmq.admin.reach import ANSWER_SECONDS, Action, Row, on_every_node, running
from warrenmq.admin.slices import in_slices
from warrenmq.admin.values import pid, readable, typed_table
from warrenmq.core.broker.connection import BrokerConnection, ListingRow
from warrenmq.core.catalog.checks import require_vhost
from warrenmq.core.catalog.machines import core_name, machine_of
from warrenmq.core.message.tables import encode_text
from warrenmq.server.broker import RunningBroker
from warrenmq.server.node import NodeServer

_Kind = Literal["connections", "channels", "consumers"]
# How long that takes is the operator's choice. The call still fails if its core ends.
_PACED_SECONDS: Final = 24 * 3600.0


async def list_connections(node: NodeServer) -> Row:
    return _merged(await on_every_node(node, local_rows, kind="connections"))


async def list_channels(node: NodeServer) -> Row:
    return _merged(await on_every_node(node, local_rows, kind="channels"))


async def list_consumers(node: NodeServer, vhost: str | None = None) -> Row:
    if vhost is not None:
        require_vhost(running(node).catalog, vhost)
    listing = _merged(await on_every_node(node, local_rows, kind="consumers"))
    rows = [row for row in listing["rows"] if vhost in (None, row["vhost"])]
    await _add_activity(node, rows)
    return listing | {"rows": rows}


async def list_sessions(node: NodeServer, connection: str) -> Row:
    """Those of the AMQP 1.0 connection of that name, with their links."""
    return _merged(await on_every_node(node, local_sessions, name=connection))


@audited("connections.closed", "column", "value", "reason")
async def close_connections(node: NodeServer, column: str, value: str, reason: str) -> Row:
    """Close each connection that has `value` in `column`, on any node, and list those."""
    return _merged(
        await on_every_node(node, close_local, column=column, value=value, reason=reason)
    )


@audited("connections.closed", "column", "value", "reason", "limit")
async def close_own_connections(
    node: NodeServer, column: str, value: str, reason: str, limit: int = 0, delay_ms: int = 0
) -> list[Row]:
    """An operator's request for this machine alone. Its cores take turns, to keep the pace."""
    machine, numbers = machine_of(node.name), node.core.others_loaded() if node.core else ()
    closed: list[Row] = []
    for core in (node.name, *(core_name(machine, number) for number in numbers)):
        if limit and len(closed) == limit:
            break
        closed += await on_core(
            node,
            core,
            close_local,
            _PACED_SECONDS if delay_ms else ANSWER_SECONDS,
            column=column,
            value=core if column == "node" else value,
            reason=reason,
            limit=limit and limit - len(closed),
            delay_ms=delay_ms,
        )
    return closed


async def local_rows(node: NodeServer, kind: _Kind) -> list[Row]:
    broker = running(node)
    connections = list(broker.clients.connections.values())
    if kind == "connections":
        return [_connection_row(broker, each) async for each in in_slices(connections)]
    rows_of = _channel_rows if kind == "channels" else _consumer_rows
    return [
        row
        async for each in in_slices(connections)
        async for row in in_slices(rows_of(broker, each))
    ]


async def local_sessions(node: NodeServer, name: str) -> list[Row]:
    async for connection in in_slices(list(running(node).clients.connections.values())):
        if connection.endpoints.describe() == name:
            return list(connection.session_rows())
    return []


async def close_local(
    node: NodeServer, column: str, value: str, reason: str, limit: int = 0, delay_ms: int = 0
) -> list[Row]:
    """A limit of 0 is none."""
    broker = running(node)
    closed: list[Row] = []
    async for connection in in_slices(list(broker.clients.connections.values())):
        row = _connection_row(broker, connection)
        if row.get(column) == value:
            connection.force_close(reason)
            closed.append(row)
            if len(closed) == limit:
                break
            if delay_ms:
                await asyncio.sleep(delay_ms / 1000)
    return closed


async def _add_activity(node: NodeServer, consumers: list[Row]) -> None:
    """Which consumer is the single active one, only the queue's leader knows."""
    catalog = running(node).catalog
    queues = [catalog.queues.get((row["vhost"], row["queue_name"])) for row in consumers]
    single = {
        queue.id: queue
        async for queue in in_slices(queues)
        if queue is not None
        and queue.id in catalog.queues_by_id
        and catalog.settings_of(queue).single_active_consumer
    }
    statuses = await statuses_of(node, list(single.values())) if single else {}
    async for row, queue in in_slices(zip(consumers, queues, strict=True)):
        if "activity_status" in row:
            continue
        status = statuses.get(queue.id) if queue else None
        if queue is not None and queue.id not in single:
            activity = "up"
        elif status is not None and row["consumer_tag"] in status.active_consumers:
            activity = "single_active"
        else:
            activity = "waiting"
        row |= {"active": activity != "waiting", "activity_status": activity}


def _merged(answers: dict[str, Any]) -> Row:
    return {
        "rows": [row for rows in answers.values() for row in rows or ()],
        "down": [name for name, rows in answers.items() if rows is None],
    }


def _connection_row(broker: RunningBroker, connection: BrokerConnection) -> Row:
    return _plain(broker, connection.row()) | {"pid": _pid(broker, connection, 0)}


def _channel_rows(broker: RunningBroker, connection: BrokerConnection) -> Iterator[Row]:
    for listed in connection.channel_rows():
        row = _plain(broker, listed)
        row["pid"] = _pid(broker, connection, row["number"])
        row["connection"] = _pid(broker, connection, 0)
        yield row


def _consumer_rows(broker: RunningBroker, connection: BrokerConnection) -> Iterator[Row]:
    consumers = connection.consumer_rows()
    channels: list[Row] = connection.channel_rows()
    numbers = {channel["name"]: channel["number"] for channel in channels}
    for listed in consumers:
        row = _plain(broker, listed)
        yield row | {"channel_pid": _pid(broker, connection, numbers.get(listed["channel"], 0))}


def _pid(broker: RunningBroker, connection: BrokerConnection, channel: int) -> str:
    return pid(broker.peers.name, broker.peers.boot, connection.number, channel)


def _plain(broker: RunningBroker, row: ListingRow) -> Row:
    plain: Row = {"node": broker.peers.name}
    for column, value in row.items():
        if isinstance(value, bytes):
            plain[column] = typed_table(value)
        else:
            plain[column] = readable(encode_text(value)) if isinstance(value, str) else value
    return plain


ACTIONS: Final[tuple[Action, ...]] = (
    list_connections,
    list_channels,
    list_consumers,
    list_sessions,
    close_connections,
    close_own_connections,
    local_rows,
    local_sessions,
    close_local,
)
