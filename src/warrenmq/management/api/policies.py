"""Policies and operator policies."""

from typing import Final

from aiohttp import web

from warrenmq.admin import topology
from warrenmq.admin.parameters import PolicyTerms
from warrenmq.admin.reach import Row
from warrenmq.management.call import Call, first_of, stored
from warrenmq.management.listing import listing, with_columns
from warrenmq.management.routes import HttpRoutes
from warrenmq.management.rules import ADMINISTRATOR, MANAGEMENT, POLICYMAKER

routes: Final = HttpRoutes()

_POLICY: Final = "policies/{vhost}/{name}"
_OPERATOR_POLICY: Final = "operator-policies/{vhost}/{name}"


@routes(MANAGEMENT, "GET", "policies", "policies/{vhost}")
@routes(MANAGEMENT, "GET", "operator-policies", "operator-policies/{vhost}")
async def list_policies(call: Call) -> object:
    return await listing(call, await _rows(call))


@routes(POLICYMAKER, "GET", _POLICY, _OPERATOR_POLICY)
async def get_policy(call: Call) -> Row:
    return with_columns(call, first_of(await _named(call)))


@routes(POLICYMAKER, "PUT", _POLICY)
@routes(ADMINISTRATOR, "PUT", _OPERATOR_POLICY)
async def set_policy(call: Call) -> web.Response:
    given, is_new = call.body(PolicyTerms), not await _named(call)
    terms = (given.pattern, given.definition, given.priority, given.apply_to)
    await topology.set_policy(call.node, call.vhost, call.name, *terms, _is_operator(call))
    return stored(is_new)


@routes(POLICYMAKER, "DELETE", _POLICY)
@routes(ADMINISTRATOR, "DELETE", _OPERATOR_POLICY)
async def clear_policy(call: Call) -> None:
    first_of(await _named(call))
    await topology.clear_policy(call.node, call.vhost, call.name, _is_operator(call))


def _is_operator(call: Call) -> bool:
    return call.pattern.startswith("operator-policies")


async def _rows(call: Call) -> list[Row]:
    return [
        row
        for vhost in call.vhosts()
        for row in await topology.list_policies(call.node, vhost, _is_operator(call))
    ]


async def _named(call: Call) -> list[Row]:
    return [row for row in await _rows(call) if row["name"] == call.name]
