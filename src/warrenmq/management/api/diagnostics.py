"""One node's memory, health and counts of logins, asked of any node."""

from math import ceil
from typing import Final

from warrenmq.admin import logins
from warrenmq.admin.diagnostics import memory_parts
from warrenmq.admin.reach import Action, Row, on_node
from warrenmq.admin.statistics.figures import Figures
from warrenmq.management.call import Call, existing, json_response
from warrenmq.management.routes import HttpRoutes
from warrenmq.management.rules import ADMINISTRATOR, MONITORING

routes: Final = HttpRoutes()


@routes(MONITORING, "GET", "nodes/{name}/memory", "nodes/{name}/memory/relative")
async def get_memory(call: Call) -> Row:
    return await node_memory(call)


async def node_memory(call: Call) -> Row:
    figures = await _figures(call)
    if figures is None:
        return {"memory": "not_available"}
    parts = await memory_parts(call.catalog, figures)
    if not call.pattern.endswith("relative"):
        return {"memory": parts | figures.status["memory"]}
    total = sum(parts.values()) or 1
    shares = {name: ceil(100 * size / total) for name, size in parts.items()}
    return {"memory": shares | {"total": 100}}


@routes(MONITORING, "GET", "healthchecks/node/{name}")
async def node_is_healthy(call: Call) -> object:
    """The check of RabbitMQ before 3.8, which monitors still make of every node."""
    figures = await _figures(call)
    if figures is None:
        reason = "The node is down"
    elif figures.status.get("disk_hung"):
        reason = "The node's disk does not answer"
    elif figures.status["alarms"]:
        reason = "There are alarms in effect on the node"
    else:
        return {"status": "ok"}
    return json_response({"status": "failed", "reason": reason}, 503)


@routes(MONITORING, "GET", "auth/attempts/{name}")
async def list_login_attempts(call: Call) -> object:
    return await _ask_node(call, logins.list_login_attempts)


@routes(ADMINISTRATOR, "DELETE", "auth/attempts/{name}")
async def reset_login_attempts(call: Call) -> None:
    await _ask_node(call, logins.reset_login_attempts)


async def _ask_node(call: Call, action: Action) -> object:
    return await on_node(call.node, existing(call.catalog.members, call.name), action)


async def _figures(call: Call) -> Figures | None:
    existing(call.catalog.members, call.name)
    return (await call.snapshot()).nodes.get(call.name)
