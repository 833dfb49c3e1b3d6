"""Virtual hosts."""

from typing import Final

from aiohttp import web
from msgspec import Struct

from warrenmq.admin import access
from warrenmq.admin.definitions.format import Tags, tags_of
from warrenmq.admin.reach import Row
from warrenmq.admin.statistics.observer import ClusterFigures
from warrenmq.core.catalog.levels import LEVEL_0_2, NEEDS_UPGRADE
from warrenmq.core.catalog.records import Vhost
from warrenmq.management.api.figures import add_samples, message_stats
from warrenmq.management.call import Call, existing, stored
from warrenmq.management.errors import HttpError, bad_request
from warrenmq.management.listing import lazy_listing, with_columns
from warrenmq.management.routes import HttpRoutes
from warrenmq.management.rules import ADMINISTRATOR, WATCHING

routes: Final = HttpRoutes()

_PROTECTION: Final = "vhosts/{vhost}/deletion/protection"


class _Details(Struct):
    description: str = ""
    tags: Tags = None
    default_queue_type: str = ""
    # The spelling of RabbitMQ's own UI before 3.13.
    defaultqueuetype: str = ""
    tracing: bool | None = None


@routes(WATCHING, "GET", "vhosts")
async def list_vhosts(call: Call) -> object:
    snapshot = await call.snapshot()
    vhosts = [call.catalog.vhosts[name] for name in call.vhosts()]
    return await lazy_listing(
        call, vhosts, lambda each: each.name, lambda each: _row(call, snapshot, each)
    )


@routes(ADMINISTRATOR, "GET", "vhosts/{vhost}")
async def get_vhost(call: Call) -> Row:
    row = _row(call, await call.snapshot(), existing(call.catalog.vhosts, call.vhost))
    add_samples(call, ("vhost", call.vhost), row, row.get("message_stats"))
    return with_columns(call, row)


@routes(ADMINISTRATOR, "PUT", "vhosts/{name}")
async def put_vhost(call: Call) -> web.Response:
    given, is_new = call.body(_Details), call.name not in call.catalog.vhosts
    if given.tracing and call.catalog.level < LEVEL_0_2:
        raise bad_request(f"tracing needs {NEEDS_UPGRADE}")
    queue_type = given.default_queue_type or given.defaultqueuetype
    queue_type = "" if queue_type == "undefined" else queue_type
    tags = list(tags_of(given.tags))
    await access.add_vhost(call.node, call.name, given.description, tags, queue_type)
    if is_new and call.user.name in call.catalog.users:
        # As in RabbitMQ, whoever makes it over HTTP may do anything in it.
        await access.set_permissions(call.node, call.name, call.user.name, ".*", ".*", ".*")
    if given.tracing is not None:
        await access.trace_vhost(call.node, call.name, given.tracing)
    return stored(is_new)


@routes(ADMINISTRATOR, "DELETE", "vhosts/{vhost}")
async def delete_vhost(call: Call) -> None:
    if existing(call.catalog.vhosts, call.vhost).protected:
        reason = f"virtual host '{call.vhost}' is protected from deletion"
        raise HttpError(412, "precondition_failed", reason)
    await access.delete_vhost(call.node, call.vhost)


@routes(ADMINISTRATOR, "POST", _PROTECTION)
async def protect_vhost(call: Call) -> None:
    await access.protect_vhost(call.node, call.vhost, True)


@routes(ADMINISTRATOR, "DELETE", _PROTECTION)
async def unprotect_vhost(call: Call) -> None:
    await access.protect_vhost(call.node, call.vhost, False)


@routes(ADMINISTRATOR, "POST", "vhosts/{vhost}/start/{node}")
async def start_vhost(call: Call) -> None:
    """Every vhost runs for as long as its node does, so there is only that to check."""
    if not call.broker.peers.is_up(call.path["node"]):
        raise bad_request(f"the node {call.path['node']} is not running")


def _row(call: Call, snapshot: ClusterFigures, vhost: Vhost) -> Row:
    details = {
        "description": vhost.description,
        "tags": vhost.tags,
        "default_queue_type": vhost.default_queue_type or "undefined",
    }
    return {
        "name": vhost.name,
        **details,
        "metadata": details,
        "tracing": vhost.tracing,
        "protected_from_deletion": vhost.protected,
        "cluster_state": {
            name: "running" if name in snapshot.nodes else "nodedown"
            for name in sorted(call.catalog.members)
        },
        **snapshot.lengths_in([vhost.name]),
        **message_stats(snapshot, ("vhost", vhost.name)),
    }
