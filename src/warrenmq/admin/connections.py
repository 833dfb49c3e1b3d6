"""Connections, channels and consumers. Each node knows its own, so every node is asked.

A listing is `{"rows": [...], "down": [the nodes that could not be asked]}`.
"""

from typing import Any, Final, Literal

from warrenmq.admin.reach import Action, Row, on_every_node, running
from warrenmq.admin.values import pid, readable, typed_table
from warrenmq.amqp.tables import encode_text
from warrenmq.catalog.checks import require_vhost
from warrenmq.clients import listings
from warrenmq.clients.connection import Connection
from warrenmq.node.broker import Broker
from warrenmq.node.node import Node

_Kind = Literal["connections", "channels", "consumers"]


async def list_connections(node: Node) -> Row:
    return _merged(await on_every_node(node, local_rows, kind="connections"))


async def list_channels(node: Node) -> Row:
    return _merged(await on_every_node(node, local_rows, kind="channels"))


async def list_consumers(node: Node, vhost: str | None = None) -> Row:
    if vhost is not None:
        require_vhost(running(node).catalog, vhost)
    listing = _merged(await on_every_node(node, local_rows, kind="consumers"))
    return listing | {"rows": [row for row in listing["rows"] if vhost in (None, row["vhost"])]}


async def close_connections(node: Node, column: str, value: str, reason: str) -> Row:
    """Close each connection that has `value` in `column`, on any node, and list those."""
    return _merged(
        await on_every_node(node, close_local, column=column, value=value, reason=reason)
    )


async def local_rows(node: Node, kind: _Kind) -> list[Row]:
    broker = running(node)
    connections = broker.clients.connections.values()
    if kind == "connections":
        return [_connection_row(broker, connection) for connection in connections]
    rows_of = _channel_rows if kind == "channels" else _consumer_rows
    return [row for connection in connections for row in rows_of(broker, connection)]


async def close_local(node: Node, column: str, value: str, reason: str) -> list[Row]:
    broker = running(node)
    closed = []
    for connection in list(broker.clients.connections.values()):
        row = _connection_row(broker, connection)
        if row.get(column) == value:
            connection.force_close(reason)
            closed.append(row)
    return closed


def _merged(answers: dict[str, Any]) -> Row:
    return {
        "rows": [row for rows in answers.values() for row in rows or ()],
        "down": [name for name, rows in answers.items() if rows is None],
    }


def _connection_row(broker: Broker, connection: Connection) -> Row:
    return _plain(broker, listings.connection_row(connection)) | {
        "pid": _pid(broker, connection, 0)
    }


def _channel_rows(broker: Broker, connection: Connection) -> list[Row]:
    rows = [_plain(broker, row) for row in listings.channel_rows(connection)]
    for row in rows:
        row["pid"] = _pid(broker, connection, row["number"])
        row["connection"] = _pid(broker, connection, 0)
    return rows


def _consumer_rows(broker: Broker, connection: Connection) -> list[Row]:
    pids = {channel["name"]: channel["pid"] for channel in _channel_rows(broker, connection)}
    rows = [_plain(broker, row) for row in listings.consumer_rows(connection)]
    for row in rows:
        row["user"] = connection.terms.user
        row["channel_pid"] = pids[row["channel"]]
        queue = broker.catalog.queues.get((row["vhost"], row["queue_name"]))
        # Which consumer is the single active one, only the queue's leader knows.
        if queue is not None and not broker.catalog.settings_of(queue).single_active_consumer:
            row["active"] = True
    return rows


def _pid(broker: Broker, connection: Connection, channel: int) -> str:
    return pid(broker.peers.name, broker.peers.boot, connection.number, channel)


def _plain(broker: Broker, row: listings.Row) -> Row:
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
    close_connections,
    local_rows,
    close_local,
)
