"""Shovels: their status, and restarting or deleting one. They are defined as parameters."""

from typing import Final

from warrenmq.admin import bridges, parameters, shovels
from warrenmq.admin.reach import Row
from warrenmq.admin.shovels import SHOVEL
from warrenmq.management.call import Call, existing
from warrenmq.management.listing import listing, with_columns
from warrenmq.management.routes import HttpRoutes
from warrenmq.management.rules import MONITORING, POLICYMAKER, Rule

routes: Final = HttpRoutes()

_ONE: Final = "shovels/vhost/{vhost}/{name}"
# As in RabbitMQ, those who monitor. A policymaker also sees those that it could have defined.
_ONLOOKER: Final = Rule((*MONITORING.tags, "policymaker"), MONITORING.refusal, MONITORING.tags)


@routes(_ONLOOKER, "GET", "shovels", "shovels/{vhost}")
async def list_shovels(call: Call) -> object:
    vhosts = set(call.vhosts())
    rows = await shovels.list_shovels(call.node, call.path.get("vhost"))
    return await listing(call, [row for row in rows if row["vhost"] in vhosts])


@routes(_ONLOOKER, "GET", _ONE)
async def get_shovel(call: Call) -> Row:
    """Its definition. Unlike RabbitMQ's answer, this one has no password in it."""
    parameter = existing(call.catalog.parameters.get(SHOVEL, {}), (call.vhost, call.name))
    return with_columns(call, parameters.without_secrets(parameters.stored_row(parameter)))


@routes(POLICYMAKER, "DELETE", _ONE)
async def delete_shovel(call: Call) -> None:
    await parameters.clear_parameter(call.node, call.vhost, SHOVEL, call.name)


@routes(POLICYMAKER, "DELETE", f"{_ONE}/restart")
async def restart_shovel(call: Call) -> None:
    await bridges.restart_bridge(call.node, SHOVEL, call.vhost, call.name)
