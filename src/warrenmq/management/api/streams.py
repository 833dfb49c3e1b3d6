"""The stream protocol's clients, a stream's stored offsets, and super streams.

Without the monitoring tag, a user sees only their own clients.
"""

from typing import Final, Literal

from msgspec import Struct

from warrenmq.admin import connections, streams
from warrenmq.admin.reach import Row
from warrenmq.admin.slices import in_slices
from warrenmq.core.errors import AlreadyExistsError
from warrenmq.management.api.connections import (
    close_named,
    connection_details,
    find_named,
    visible_rows,
)
from warrenmq.management.call import Call, existing
from warrenmq.management.errors import bad_request
from warrenmq.management.listing import lazy_listing, listing, with_columns
from warrenmq.management.routes import HttpRoutes
from warrenmq.management.rules import ADMINISTRATOR, MANAGEMENT, MONITORING, WATCHING, Rule

routes: Final = HttpRoutes()

_CONNECTION: Final = "stream/connections/{vhost}/{name}"
# By the names in the API, those of warrenctl.
_FIELDS: Final = {
    "publishers": {
        **{name: name for name in ("publisher_id", "reference")},
        **{name: f"messages_{name}" for name in ("published", "confirmed", "errored")},
    },
    "consumers": {
        **{name: name for name in ("subscription_id", "credits", "offset", "offset_lag")},
        **{name: name for name in ("active", "activity_status", "properties")},
        "consumed": "messages_consumed",
    },
}


class _SuperStreamBody(Struct, rename="kebab"):
    partitions: int | None = None
    binding_keys: str | None = None
    arguments: dict[str, str | int] = {}


@routes(WATCHING, "GET", "stream/connections", "stream/connections/{vhost}")
async def list_connections(call: Call) -> object:
    rows, snapshot = visible_rows(call, await _stream_connections(call)), await call.snapshot()
    return await lazy_listing(
        call, rows, lambda row: row["name"], lambda row: connection_details(snapshot, row)
    )


@routes(WATCHING, "GET", _CONNECTION)
async def get_connection(call: Call) -> Row:
    row = await _find_connection(call, MONITORING)
    return with_columns(call, connection_details(await call.snapshot(), row))


@routes(WATCHING, "DELETE", _CONNECTION)
async def close_connection(call: Call) -> None:
    await _find_connection(call, ADMINISTRATOR)
    await close_named(call, "name", call.name)


@routes(WATCHING, "GET", "stream/publishers", "stream/publishers/{vhost}")
@routes(WATCHING, "GET", "stream/publishers/{vhost}/{queue}", f"{_CONNECTION}/publishers")
async def list_publishers(call: Call) -> object:
    return await _list_clients(call, "publishers")


@routes(WATCHING, "GET", "stream/consumers", "stream/consumers/{vhost}")
@routes(WATCHING, "GET", "stream/consumers/{vhost}/{queue}", f"{_CONNECTION}/consumers")
async def list_consumers(call: Call) -> object:
    return await _list_clients(call, "consumers")


@routes(MANAGEMENT, "GET", "stream/{vhost}/{name}/tracking")
async def get_tracking(call: Call) -> Row:
    tracking = await streams.stream_tracking(call.node, call.vhost, call.name)
    kind = f"{call.query.get('type')}s"
    return {kind: tracking[kind]} if kind in tracking else tracking


@routes(MANAGEMENT, "PUT", "stream/super-streams/{vhost}/{name}")
async def put_super_stream(call: Call) -> None:
    body = call.body(_SuperStreamBody)
    if (body.partitions is None) == (body.binding_keys is None):
        raise bad_request("Specify either partitions or binding keys")
    keys = [key.strip() for key in (body.binding_keys or "").split(",") if key.strip()]
    arguments = {key: str(value) for key, value in body.arguments.items()}
    try:
        await streams.create_super_stream(
            call.session, call.name, body.partitions or keys, arguments
        )
    except AlreadyExistsError as error:
        raise bad_request(str(error)) from None


async def _stream_connections(call: Call) -> Row:
    listed = await connections.list_connections(call.node)
    rows = [
        row
        async for row in in_slices(listed["rows"])
        if row["protocol"] == "stream" and call.path.get("vhost") in (None, row["vhost"])
    ]
    return listed | {"rows": rows}


async def _find_connection(call: Call, for_others: Rule) -> Row:
    return find_named(call, await _stream_connections(call), for_others)


async def _list_clients(call: Call, kind: Literal["publishers", "consumers"]) -> object:
    vhosts, sees_all = set(call.vhosts()), MONITORING.admits(call.user)
    connection, queue = call.path.get("name"), call.path.get("queue")
    if connection is not None:
        await _find_connection(call, MONITORING)
    if queue is not None:
        existing(call.catalog.queues, (call.vhost, queue))
    listed = await streams.list_stream_clients(call.node, kind, call.path.get("vhost"))
    call.unreachable.update(listed["down"])
    rows = [
        _client(row, _FIELDS[kind])
        async for row in in_slices(listed["rows"])
        if row["vhost"] in vhosts and (sees_all or row["user"] == call.user.name)
        if connection in (None, row["connection_name"]) and queue in (None, row["stream"])
    ]
    return await listing(call, rows)


def _client(row: Row, fields: dict[str, str]) -> Row:
    details = {name: row[name] for name in ("node", "user", "peer_host", "peer_port")}
    return {
        "queue": {"name": row["stream"], "vhost": row["vhost"]},
        "connection_details": {"name": row["connection_name"], **details},
        **{name: row[column] for name, column in fields.items()},
    }
