"""Shovels and federation links alike: setting the parameters that define them, and their status."""

from typing import Any, Final

from msgspec import json

from warrenmq.admin.audit import audited
from warrenmq.admin.reach import Action, Row, change, on_every_node, running
from warrenmq.admin.slices import in_slices, sorted_in_slices
from warrenmq.bridges.components import provider_of
from warrenmq.client.local import authorized
from warrenmq.core.broker.principal import Principal
from warrenmq.core.catalog.checks import require_vhost
from warrenmq.core.catalog.commands.bridges import SetParameter
from warrenmq.core.catalog.levels import LEVEL_0_2, NEEDS_UPGRADE
from warrenmq.core.catalog.records import Parameter, Queue
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.errors import NotFoundError, PreconditionFailedError, UnsupportedError
from warrenmq.server.node import NodeServer


def definition_command(
    catalog: Catalog, vhost: str, component: str, name: str, value: Any, user: str = ""
) -> SetParameter:
    if catalog.level < LEVEL_0_2:
        raise UnsupportedError(f"a {component} parameter needs {NEEDS_UPGRADE}")
    parameter = Parameter(vhost, component, name, json.encode(value, order="sorted"), user)
    provider_of(component).check(parameter)
    return SetParameter(parameter)


async def define_as(
    node: NodeServer, user: Principal, vhost: str, component: str, name: str, value: Any
) -> None:
    """Its local ends will have `user`'s rights. One that would be refused is refused now."""
    from warrenmq.bridges.rights import OPERATOR, principal_for
    from warrenmq.client.errors import RefusedError

    broker = running(node)
    is_internal = broker.users.owns(user)
    # Another backend's administrator could as well import it, or add a user with any rights.
    owner = OPERATOR if "administrator" in user.tags and not is_internal else user.name
    command = definition_command(broker.catalog, vhost, component, name, value, owner)
    for uri in provider_of(component).check(command.parameter):
        if not uri.is_local:
            continue
        if not is_internal and owner != OPERATOR:
            raise PreconditionFailedError(
                f"a local URI keeps the rights of who sets it, and those of '{user.name}' are "
                "known only during a login: name a host in it, or set it as an internal user"
            )
        try:
            acting = await principal_for(broker.core, broker.users, uri, owner)
        except RefusedError as error:
            raise PreconditionFailedError(str(error)) from None
        if uri.vhost not in broker.catalog.vhosts or not await _may_enter(acting, uri.vhost):
            raise PreconditionFailedError(
                f"user '{uri.user or user.name}' may not connect to vhost '{uri.vhost}'"
            )
    await change(node, command)


async def _may_enter(user: Principal, vhost: str) -> bool:
    return await authorized(lambda: user.rights.may_enter(vhost))


async def list_bridges(node: NodeServer, kinds: list[str], vhost: str | None = None) -> list[Row]:
    """The whole cluster's. One that no node reports is between two, and so is starting."""
    broker = running(node)
    if vhost is not None:
        require_vhost(broker.catalog, vhost)
    service = broker.bridges.service
    if service is None:
        return []
    answers = await on_every_node(node, local_bridges, kinds=kinds, vhost=vhost)
    rows: dict[tuple[str, str, str], Row] = {}
    async for key, spec in in_slices(list(service.wanted.items())):
        if key.kind in kinds and vhost in (None, key.vhost):
            rows[key] = key._asdict() | {
                "node": service.placer.node_of(spec),
                "state": "starting",
                "reason": "",
                "since": broker.runtime.clock.wall_ms(),
                "forwarded": 0,
                "pending": 0,
                "obstacle": "",
                "details": spec.details,
            }
    for answer in answers.values():
        async for row in in_slices(answer or []):
            rows[row["kind"], row["vhost"], row["name"]] = row
    return await sorted_in_slices(list(rows.values()), lambda row: (row["vhost"], row["name"]))


async def local_bridges(node: NodeServer, kinds: list[str], vhost: str | None) -> list[Row]:
    service = running(node).bridges.service
    return [
        bridge.status()
        async for key, bridge in in_slices(list(service.running.items()) if service else [])
        if key.kind in kinds and vhost in (None, key.vhost)
    ]


async def bridges_blocked_at(node: NodeServer, queue: Queue) -> tuple[tuple[str, str], ...]:
    """The title and the obstacle of each whose local source is that queue."""
    if running(node).bridges.service is None:
        return ()
    answers = await on_every_node(node, local_blocked_bridges, vhost=queue.vhost, queue=queue.name)
    return tuple((title, why) for answer in answers.values() for title, why in answer or ())


async def local_blocked_bridges(node: NodeServer, vhost: str, queue: str) -> list[list[str]]:
    service = running(node).bridges.service
    return [
        [str(key), obstacle]
        async for key, bridge in in_slices(list(service.running.items()) if service else [])
        if (obstacle := bridge.obstacle_at(vhost, queue))
    ]


@audited("bridge.restarted", "kind", "vhost", "name")
async def restart_bridge(node: NodeServer, kind: str, vhost: str, name: str) -> None:
    service, answers = running(node).bridges.service, {}
    if service is not None:
        answers = await on_every_node(node, restart_local_bridge, kind=kind, vhost=vhost, name=name)
    if not (any(answers.values()) or (service and (kind, vhost, name) in service.wanted)):
        raise NotFoundError(f"no {kind} '{name}' in vhost '{vhost}'")


async def restart_local_bridge(node: NodeServer, kind: str, vhost: str, name: str) -> bool:
    service = running(node).bridges.service
    if service is None:
        return False
    from warrenmq.bridges.bridge import BridgeKey

    return service.restart(BridgeKey(kind, vhost, name))


ACTIONS: Final[tuple[Action, ...]] = (
    list_bridges,
    local_bridges,
    local_blocked_bridges,
    restart_bridge,
    restart_local_bridge,
)
