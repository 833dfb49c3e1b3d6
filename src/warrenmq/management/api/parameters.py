"""Limits, parameters and global parameters."""

from typing import Any, Final

from aiohttp import web
from msgspec import Struct

from warrenmq.admin import bridges, parameters
from warrenmq.admin.reach import Row
from warrenmq.bridges.components import COMPONENTS
from warrenmq.core.catalog.commands.parameters import limits_of
from warrenmq.management.call import Call, existing, first_of, stored
from warrenmq.management.errors import not_permitted
from warrenmq.management.listing import listing, with_columns
from warrenmq.management.routes import HttpRoutes
from warrenmq.management.rules import ADMINISTRATOR, MANAGEMENT, POLICYMAKER

routes: Final = HttpRoutes()

_PARAMETER: Final = "parameters/{component}/{vhost}/{name}"
_GLOBAL_PARAMETER: Final = "global-parameters/{name}"


class _Limit(Struct):
    value: int


class _Parameter(Struct):
    value: Any


@routes(MANAGEMENT, "GET", "vhost-limits", "vhost-limits/{vhost}")
async def list_vhost_limits(call: Call) -> object:
    return await listing(call, _in_sight(call, await parameters.list_vhost_limits(call.node)))


@routes(MANAGEMENT, "GET", "vhost-limits/{vhost}/{name}")
async def get_vhost_limit(call: Call) -> _Limit:
    return _Limit(existing(limits_of(existing(call.catalog.vhosts, call.vhost)), call.name))


@routes(ADMINISTRATOR, "PUT", "vhost-limits/{vhost}/{name}")
async def set_vhost_limit(call: Call) -> None:
    await parameters.set_vhost_limits(call.node, call.vhost, {call.name: call.body(_Limit).value})


@routes(ADMINISTRATOR, "DELETE", "vhost-limits/{vhost}/{name}")
async def clear_vhost_limit(call: Call) -> None:
    await parameters.clear_vhost_limits(call.node, call.vhost, call.name)


@routes(MANAGEMENT, "GET", "user-limits", "user-limits/{user}")
async def list_user_limits(call: Call) -> object:
    """Only an administrator sees other users' limits."""
    user = call.path.get("user")
    if not ADMINISTRATOR.admits(call.user):
        if user not in (None, call.user.name):
            raise not_permitted(ADMINISTRATOR.refusal)
        user = call.user.name
    return await listing(call, await parameters.list_user_limits(call.node, user))


@routes(ADMINISTRATOR, "GET", "user-limits/{user}/{name}")
async def get_user_limit(call: Call) -> _Limit:
    return _Limit(existing(limits_of(existing(call.catalog.users, call.path["user"])), call.name))


@routes(ADMINISTRATOR, "PUT", "user-limits/{user}/{name}")
async def set_user_limit(call: Call) -> None:
    limits = {call.name: call.body(_Limit).value}
    await parameters.set_user_limits(call.node, call.path["user"], limits)


@routes(ADMINISTRATOR, "DELETE", "user-limits/{user}/{name}")
async def clear_user_limit(call: Call) -> None:
    await parameters.clear_user_limits(call.node, call.path["user"], call.name)


@routes(
    POLICYMAKER, "GET", "parameters", "parameters/{component}", "parameters/{component}/{vhost}"
)
async def list_parameters(call: Call) -> object:
    return await listing(call, await _parameters(call))


@routes(POLICYMAKER, "GET", _PARAMETER)
async def get_parameter(call: Call) -> Row:
    return with_columns(call, first_of(await _parameters(call)))


@routes(POLICYMAKER, "PUT", _PARAMETER)
async def set_parameter(call: Call) -> web.Response:
    component = _component_to_change(call)
    value, is_new = call.body(_Parameter).value, not await _parameters(call)
    if component in COMPONENTS:
        await bridges.define_as(call.node, call.user, call.vhost, component, call.name, value)
    else:
        await parameters.set_parameter(call.node, call.vhost, component, call.name, value)
    return stored(is_new)


@routes(POLICYMAKER, "DELETE", _PARAMETER)
async def clear_parameter(call: Call) -> None:
    component = _component_to_change(call)
    first_of(await _parameters(call))
    await parameters.clear_parameter(call.node, call.vhost, component, call.name)


@routes(POLICYMAKER, "GET", "global-parameters")
async def list_global_parameters(call: Call) -> object:
    return await listing(call, await _global_parameters(call))


@routes(POLICYMAKER, "GET", _GLOBAL_PARAMETER)
async def get_global_parameter(call: Call) -> Row:
    return with_columns(call, first_of(await _global_parameters(call)))


@routes(ADMINISTRATOR, "PUT", _GLOBAL_PARAMETER)
async def set_global_parameter(call: Call) -> web.Response:
    value, is_new = call.body(_Parameter).value, not await _global_parameters(call)
    await parameters.set_global_parameter(call.node, call.name, value)
    return stored(is_new)


@routes(ADMINISTRATOR, "DELETE", _GLOBAL_PARAMETER)
async def clear_global_parameter(call: Call) -> None:
    first_of(await _global_parameters(call))
    await parameters.clear_global_parameter(call.node, call.name)


def _component_to_change(call: Call) -> str:
    """The others are limits that an operator sets, which a policymaker may not lift."""
    if call.path["component"] not in COMPONENTS:
        ADMINISTRATOR.require(call.user)
    return call.path["component"]


async def _parameters(call: Call) -> list[Row]:
    rows = _matching(call, _in_sight(call, await parameters.list_parameters(call.node)))
    if ADMINISTRATOR.admits(call.user):
        return rows
    # A password in another's URI would be a way into whatever that user may read.
    own = call.user.name if call.broker.users.owns(call.user) else None
    return [
        row if row.get("set_by", "") == own else parameters.without_secrets(row) for row in rows
    ]


async def _global_parameters(call: Call) -> list[Row]:
    return _matching(call, await parameters.list_global_parameters(call.node))


def _in_sight(call: Call, rows: list[Row]) -> list[Row]:
    vhosts = set(call.vhosts())
    return [row for row in rows if row["vhost"] in vhosts]


def _matching(call: Call, rows: list[Row]) -> list[Row]:
    return [row for row in rows if all(row[field] == value for field, value in call.path.items())]
