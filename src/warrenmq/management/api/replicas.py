"""The members of quorum queues."""

from typing import Final, Literal

from aiohttp import web
from msgspec import Struct

from warrenmq.admin import replicas
from warrenmq.admin.reach import Row
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.management.call import Call, existing
from warrenmq.management.routes import HttpRoutes
from warrenmq.management.rules import ADMINISTRATOR

routes: Final = HttpRoutes()

_FAILURES_NAMED: Final = 10


class _MemberBody(Struct):
    node: str
    # A new member always counts from when it has caught up.
    membership: Literal["promotable", "voter"] = "promotable"


class _GrowBody(Struct):
    strategy: Literal["all", "even"]
    vhost_pattern: str = ""
    queue_pattern: str = ""
    membership: Literal["promotable", "voter"] = "promotable"


@routes(ADMINISTRATOR, "POST", "queues/quorum/{vhost}/{name}/replicas/add")
async def add_member(call: Call) -> None:
    existing(call.catalog.queues, (call.vhost, call.name))
    await replicas.add_member(call.node, call.vhost, call.name, call.body(_MemberBody).node)


@routes(ADMINISTRATOR, "DELETE", "queues/quorum/{vhost}/{name}/replicas/delete")
async def delete_member(call: Call) -> web.Response:
    existing(call.catalog.queues, (call.vhost, call.name))
    await replicas.delete_member(call.node, call.vhost, call.name, call.body(_MemberBody).node)
    return web.Response(status=202)


@routes(ADMINISTRATOR, "POST", "queues/quorum/replicas/on/{name}/grow")
async def grow(call: Call) -> None:
    existing(call.catalog.members, call.name)
    given = call.body(_GrowBody)
    patterns = (given.vhost_pattern, given.queue_pattern)
    _check_results(await replicas.grow(call.node, call.name, given.strategy, *patterns))


@routes(ADMINISTRATOR, "DELETE", "queues/quorum/replicas/on/{name}/shrink")
async def shrink(call: Call) -> web.Response:
    existing(call.catalog.members, call.name)
    _check_results(await replicas.shrink(call.node, call.name))
    return web.Response(status=202)


def _check_results(rows: list[Row]) -> None:
    """The answer has no table, and a caller must not go on to remove a node that is needed."""
    if failures := [row["result"] for row in rows if row["result"] != "ok"]:
        named = "; ".join(failures[:_FAILURES_NAMED])
        raise PreconditionFailedError(f"{len(failures)} of {len(rows)} queues failed: {named}")
