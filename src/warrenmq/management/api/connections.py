"""Connections, channels and consumers. Without the monitoring tag, a user sees only their own."""

from typing import Final

from msgspec import to_builtins

from warrenmq.admin import connections
from warrenmq.admin.reach import Row
from warrenmq.admin.slices import in_slices
from warrenmq.admin.statistics.observer import ClusterFigures
from warrenmq.admin.why.holders import holders_on_channel
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.management.api.figures import add_samples, message_stats
from warrenmq.management.call import Call
from warrenmq.management.errors import not_found, not_permitted
from warrenmq.management.listing import lazy_listing, listing, with_columns
from warrenmq.management.routes import HttpRoutes
from warrenmq.management.rules import ADMINISTRATOR, MANAGEMENT, MONITORING, WATCHING, Rule
from warrenmq.management.tables import untyped

routes: Final = HttpRoutes()

_NULL_IF_EMPTY: Final = ("ssl_protocol", "ssl_cipher", "peer_cert_subject", "peer_cert_issuer")
_CHANNEL_FIELDS: Final = (
    "name",
    "node",
    "number",
    "user",
    "vhost",
    "confirm",
    "transactional",
    "consumer_count",
    "prefetch_count",
    "global_prefetch_count",
    "acks_uncommitted",
    "messages_unacknowledged",
    "messages_uncommitted",
    "messages_unconfirmed",
)
_CONSUMER_FIELDS: Final = (
    "consumer_tag",
    "ack_required",
    "exclusive",
    "prefetch_count",
    "active",
    "activity_status",
)


@routes(WATCHING, "GET", "connections", "vhosts/{vhost}/connections", "connections/username/{user}")
async def list_connections(call: Call) -> object:
    rows = visible_rows(call, await connections.list_connections(call.node))
    if "user" in call.path:
        rows = [row for row in rows if row["user"] == call.path["user"]]
    snapshot = await call.snapshot()
    return await lazy_listing(call, rows, _name_of, lambda row: connection_details(snapshot, row))


@routes(WATCHING, "GET", "connections/{name}")
async def get_connection(call: Call) -> Row:
    row = find_named(call, await connections.list_connections(call.node), MONITORING)
    return with_columns(call, connection_details(await call.snapshot(), row))


@routes(WATCHING, "GET", "connections/{name}/sessions")
async def list_sessions(call: Call) -> object:
    row = find_named(call, await connections.list_connections(call.node), MONITORING)
    if row["protocol"] != "AMQP 1-0":
        raise PreconditionFailedError("connection does not use AMQP 1.0")
    return await listing(call, (await connections.list_sessions(call.node, call.name))["rows"])


@routes(WATCHING, "DELETE", "connections/{name}")
async def close_connection(call: Call) -> None:
    find_named(call, await connections.list_connections(call.node), ADMINISTRATOR)
    await close_named(call, "name", call.name)


@routes(WATCHING, "DELETE", "connections/username/{user}")
async def close_connections_of_user(call: Call) -> None:
    _check_owner(call, call.path["user"], ADMINISTRATOR)
    await close_named(call, "user", call.path["user"])


@routes(WATCHING, "GET", "channels", "vhosts/{vhost}/channels", "connections/{name}/channels")
async def list_channels(call: Call) -> object:
    rows = visible_rows(call, await connections.list_channels(call.node))
    if "name" in call.path:
        find_named(call, await connections.list_connections(call.node), MONITORING)
        rows = [row for row in rows if _origin_of(row["name"])["name"] == call.name]
    snapshot = await call.snapshot()
    return await lazy_listing(call, rows, _name_of, lambda row: _channel(snapshot, row))


@routes(WATCHING, "GET", "channels/{name}")
async def get_channel(call: Call) -> Row:
    found = find_named(call, await connections.list_channels(call.node), MONITORING)
    row = _channel(await call.snapshot(), found)
    add_samples(call, ("channel", call.name), {}, row.get("message_stats"))
    consumers = [
        each for each in await consumer_rows(call) if each["channel_details"]["name"] == call.name
    ]
    holders = await holders_on_channel(call.node, call.name)
    details = {"consumer_details": consumers, "publishes": [], "deliveries": []}
    row |= {"holders": to_builtins(holders.holding), "holder_count": holders.holding_count}
    return with_columns(call, row | details)


@routes(MANAGEMENT, "GET", "consumers", "consumers/{vhost}")
async def list_consumers(call: Call) -> object:
    return await listing(call, await consumer_rows(call))


async def consumer_rows(call: Call) -> list[Row]:
    vhosts = set(call.vhosts())
    rows = _rows_of(call, await connections.list_consumers(call.node, call.path.get("vhost")))
    return [_consumer(row) async for row in in_slices(rows) if row["vhost"] in vhosts]


def connection_details(snapshot: ClusterFigures, row: Row) -> Row:
    shown = snapshot.traffic(("connection", row["name"])) | row
    del shown["pid"], shown["message_stats"]
    if not row["user_provided_name"]:
        del shown["user_provided_name"]
    return shown | {
        "type": "network",
        "client_properties": untyped(row["client_properties"]),
        **{name: row[name] or None for name in _NULL_IF_EMPTY},
    }


def _channel(snapshot: ClusterFigures, row: Row) -> Row:
    return {
        **{name: row[name] for name in _CHANNEL_FIELDS},
        "state": "running",
        # Release 0.1.0 does not say.
        "user_provided_name": row.get("user_provided_name") or None,
        "connection_details": _origin_of(row["name"]),
        **message_stats(snapshot, ("channel", row["name"])),
    }


def _consumer(row: Row) -> Row:
    origin = _origin_of(row["channel"])
    return {
        **{name: row[name] for name in _CONSUMER_FIELDS},
        # Release 0.1.0 does not say.
        "consumer_timeout": row.get("consumer_timeout"),
        "queue": {"name": row["queue_name"], "vhost": row["vhost"]},
        "arguments": untyped(row["arguments"]),
        "channel_details": {
            **origin,
            "name": row["channel"],
            "connection_name": origin["name"],
            "node": row["node"],
            "number": int(row["channel"].rpartition("(")[2].removesuffix(")")),
            "user": row["user"],
        },
    }


def _origin_of(channel: str) -> Row:
    """A channel's name is "PEER_HOST:PEER_PORT -> HOST:PORT (NUMBER)"."""
    connection = channel.rpartition(" ")[0]
    host, _, port = connection.partition(" ")[0].rpartition(":")
    return {"name": connection, "peer_host": host.strip("[]"), "peer_port": int(port)}


def _name_of(row: Row) -> str:
    return str(row["name"])


def _rows_of(call: Call, listed: Row) -> list[Row]:
    call.unreachable.update(listed["down"])
    # One that is still in its handshake belongs to nobody yet.
    return [row for row in listed["rows"] if row["vhost"]]


def visible_rows(call: Call, listed: Row) -> list[Row]:
    vhosts, sees_all = set(call.vhosts()), MONITORING.admits(call.user)
    return [
        row
        for row in sorted(_rows_of(call, listed), key=_name_of)
        if row["vhost"] in vhosts and (sees_all or row["user"] == call.user.name)
    ]


def find_named(call: Call, listed: Row, for_others: Rule) -> Row:
    for row in _rows_of(call, listed):
        if row["name"] == call.name:
            _check_owner(call, row["user"], for_others)
            return row
    raise not_found()


def _check_owner(call: Call, owner: str, for_others: Rule) -> None:
    if owner != call.user.name and not for_others.admits(call.user):
        raise not_permitted("User not authorised to access object")


async def close_named(call: Call, column: str, value: str) -> None:
    given = call.headers.get("X-Reason", "Closed via management plugin")
    reason = given.encode(errors="replace").decode()
    _rows_of(call, await connections.close_connections(call.node, column, value, reason))
