"""Limits, parameters and the cluster's name.

RabbitMQ keeps a vhost's limits and operator policies as "parameters". Here they are records of
their own, and parameters are only another way to read and write them. Those of shovels and
federation are kept as they are given.
"""

from typing import Any, Final

from msgspec import Struct, ValidationError, convert, field, json, to_builtins

from warrenmq.admin.bridges import definition_command
from warrenmq.admin.reach import Action, Row, change, running
from warrenmq.bridges.components import COMPONENTS
from warrenmq.core.catalog.checks import require_vhost
from warrenmq.core.catalog.commands.bridges import ClearParameter
from warrenmq.core.catalog.commands.parameters import (
    NO_LIMIT,
    USER_LIMITS,
    VHOST_LIMITS,
    ClearGlobalParameter,
    SetClusterName,
    SetGlobalParameter,
    SetUserLimits,
    SetVhostLimits,
    limits_of,
)
from warrenmq.core.catalog.commands.policies import ClearPolicy, SetPolicy
from warrenmq.core.catalog.commands.users import require_user
from warrenmq.core.catalog.draft import Command
from warrenmq.core.catalog.levels import LEVEL_0_2
from warrenmq.core.catalog.records import GlobalParameter, Parameter, Policy, Vhost
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.errors import NotFoundError, PreconditionFailedError, UnsupportedError
from warrenmq.server.node import NodeServer


class PolicyTerms(Struct):
    """A policy in JSON, without its name and vhost."""

    pattern: str
    definition: dict[str, Any]
    priority: int = 0
    apply_to: str = field(default="all", name="apply-to")


async def set_vhost_limits(node: NodeServer, vhost: str, limits: dict[str, Any]) -> None:
    """Limits that are not named stay. A negative value lifts one."""
    await change(node, SetVhostLimits(vhost, limits))


async def clear_vhost_limits(node: NodeServer, vhost: str, name: str | None = None) -> None:
    lifted = _lifted(VHOST_LIMITS, name)
    await change(node, SetVhostLimits(vhost, lifted, cleared=tuple(lifted)))


async def list_vhost_limits(node: NodeServer, vhost: str | None = None) -> list[Row]:
    vhosts = _vhosts(running(node).catalog, vhost)
    return [{"vhost": each.name, "value": limits_of(each)} for each in vhosts if limits_of(each)]


async def set_user_limits(node: NodeServer, user: str, limits: dict[str, Any]) -> None:
    """Limits that are not named stay. A negative value lifts one."""
    await change(node, SetUserLimits(user, limits))


async def clear_user_limits(node: NodeServer, user: str, name: str | None = None) -> None:
    lifted = _lifted(USER_LIMITS, name)
    await change(node, SetUserLimits(user, lifted, cleared=tuple(lifted)))


async def list_user_limits(node: NodeServer, user: str | None = None) -> list[Row]:
    catalog = running(node).catalog
    users = [
        require_user(catalog, name) for name in (sorted(catalog.users) if user is None else [user])
    ]
    return [{"user": each.name, "value": limits_of(each)} for each in users if limits_of(each)]


async def set_parameter(
    node: NodeServer, vhost: str, component: str, name: str, value: Any
) -> None:
    await change(node, parameter_command(running(node).catalog, vhost, component, name, value))


async def clear_parameter(node: NodeServer, vhost: str, component: str, name: str) -> None:
    _check_component(component)
    if component in COMPONENTS:
        # A node of release 0.1.0 would not know the command.
        if running(node).catalog.level < LEVEL_0_2:
            raise NotFoundError(f"no {component} '{name}' in vhost '{vhost}'")
        await change(node, ClearParameter(vhost, component, name))
    elif component == "operator_policy":
        await change(node, ClearPolicy(vhost, name, operator=True))
    else:
        await clear_vhost_limits(node, vhost)


async def list_parameters(node: NodeServer, vhost: str | None = None) -> list[Row]:
    return parameter_rows(running(node).catalog, vhost)


def parameter_rows(catalog: Catalog, vhost: str | None) -> list[Row]:
    rows: list[Row] = []
    stored: dict[str, list[Row]] = {}
    for _, parameters in sorted(catalog.parameters.items()):
        for (home, _), parameter in sorted(parameters.items()):
            if vhost in (None, home):
                stored.setdefault(home, []).append(stored_row(parameter))
    for each in _vhosts(catalog, vhost):
        values: list[tuple[str, str, object]] = [
            ("operator_policy", name, _policy_value(policy))
            for (name, operator), policy in sorted(catalog.policies.get(each.name, {}).items())
            if operator
        ]
        if limits := limits_of(each):
            values.append(("vhost-limits", "limits", limits))
        rows += [
            {"vhost": each.name, "component": component, "name": name, "value": value}
            for component, name, value in values
        ]
        rows += stored.get(each.name, [])
    return rows


def stored_row(parameter: Parameter) -> Row:
    """`set_by` is WarrenMQ's own. An import keeps it, and RabbitMQ's passes over it."""
    row = {"vhost": parameter.vhost, "component": parameter.component, "name": parameter.name}
    owner = {"set_by": parameter.user} if parameter.user else {}
    return {**row, "value": json.decode(parameter.json), **owner}


def without_secrets(row: Row) -> Row:
    if row["component"] not in COMPONENTS:
        return row
    from warrenmq.bridges.uris import without_credentials

    return row | {"value": without_credentials(row["value"])}


async def set_global_parameter(node: NodeServer, name: str, value: Any) -> None:
    await change(node, global_parameter_command(name, value))


async def clear_global_parameter(node: NodeServer, name: str) -> None:
    if name == "cluster_name":
        raise PreconditionFailedError("the cluster's name can be changed, but not cleared")
    await change(node, ClearGlobalParameter(name))


async def list_global_parameters(node: NodeServer) -> list[Row]:
    catalog = running(node).catalog
    values = {name: json.decode(each.json) for name, each in catalog.global_parameters.items()}
    if catalog.cluster is not None:
        values["cluster_name"] = catalog.cluster.name
    return [{"name": name, "value": values[name]} for name in sorted(values)]


async def set_cluster_name(node: NodeServer, name: str) -> None:
    await change(node, SetClusterName(name))


def parameter_command(
    catalog: Catalog, vhost: str, component: str, name: str, value: Any, user: str = ""
) -> Command:
    _check_component(component)
    if component in COMPONENTS:
        return definition_command(catalog, vhost, component, name, value, user)
    try:
        if component == "vhost-limits":
            limits = convert(value, dict[str, Any])
            others = tuple(name for name in VHOST_LIMITS if name not in limits)
            return SetVhostLimits(vhost, _lifted(VHOST_LIMITS) | limits, cleared=others)
        given = convert(value, PolicyTerms)
    except ValidationError as error:
        raise PreconditionFailedError(f"invalid value for {component}: {error}") from None
    return SetPolicy(
        Policy(vhost, name, given.pattern, given.definition, given.apply_to, given.priority, True)
    )


def global_parameter_command(name: str, value: Any) -> Command:
    if name != "cluster_name":
        return SetGlobalParameter(GlobalParameter(name, json.encode(value)))
    if not isinstance(value, str):
        raise PreconditionFailedError("the cluster's name must be a string")
    return SetClusterName(value)


def _check_component(component: str) -> None:
    known = sorted([*COMPONENTS, "operator_policy", "vhost-limits"])
    if component not in known:
        raise UnsupportedError(f"component {component} not found: WarrenMQ has {', '.join(known)}")


def _lifted(limits: dict[str, str], name: str | None = None) -> dict[str, Any]:
    return dict.fromkeys(limits if name is None else [name], NO_LIMIT)


def _vhosts(catalog: Catalog, name: str | None) -> list[Vhost]:
    return [
        require_vhost(catalog, each)
        for each in (sorted(catalog.vhosts) if name is None else [name])
    ]


def _policy_value(policy: Policy) -> Row:
    row: Row = to_builtins(
        PolicyTerms(policy.pattern, policy.definition, policy.priority, policy.apply_to)
    )
    return row


ACTIONS: Final[tuple[Action, ...]] = (
    set_vhost_limits,
    clear_vhost_limits,
    list_vhost_limits,
    set_user_limits,
    clear_user_limits,
    list_user_limits,
    set_parameter,
    clear_parameter,
    list_parameters,
    set_global_parameter,
    clear_global_parameter,
    list_global_parameters,
    set_cluster_name,
)
