"""What admin actions share: the running broker, catalog changes and calls to other nodes."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, Final, TypeVar

from msgspec import msgpack

from warrenmq.admin.audit import current_actor
from warrenmq.admin.conditions import with_pending_condition
from warrenmq.admin.errors import BrokerStateError
from warrenmq.admin.slices import decode_in_slices
from warrenmq.core.catalog.draft import Changes, Command
from warrenmq.core.catalog.levels import LEVEL_0_2
from warrenmq.core.catalog.records import Member
from warrenmq.core.errors import BrokerError, OutcomeUnknownError
from warrenmq.server.broker import RunningBroker
from warrenmq.server.links.calls import address_of, call
from warrenmq.server.node import NodeServer

Row = dict[str, Any]
# Takes the node and then keyword arguments. Those and its result are plain data.
Action = Callable[..., Awaitable[Any]]

_Result = TypeVar("_Result")

# A listing marks a node as down rather than wait for it longer than this.
ANSWER_SECONDS: Final = 5.0
_LINK_POLL_SECONDS: Final = 0.1


def verb_of(action: Action) -> str:
    return f"admin.{action.__name__}"


def running(node: NodeServer) -> RunningBroker:
    if node.broker is not None:
        return node.broker
    if node.starting is not None:
        raise BrokerStateError(f"the broker on {node.name} is still starting: see cluster_status")
    raise BrokerStateError(f"the broker on {node.name} is not running: run start_app first")


async def outcome(start: Callable[[Callable[[_Result | BrokerError], None]], None]) -> _Result:
    """Await a call into the core, which answers through a callback."""
    future: asyncio.Future[_Result | BrokerError] = asyncio.get_running_loop().create_future()
    start(lambda result: None if future.cancelled() else future.set_result(result))
    result = await future
    if isinstance(result, BrokerError):
        raise result
    return result


async def change(node: NodeServer, command: Command) -> None:
    changes: Changes = running(node).changes
    command = with_pending_condition(running(node).catalog, command)
    await outcome(partial(changes.submit, command, actor=current_actor.get()))


async def on_every_node(node: NodeServer, action: Action, **arguments: object) -> dict[str, Any]:
    """Each member's result by its name, or None for a member that is down."""

    async def ask(member: Member) -> Any:
        if member.name == node.name:
            return await action(node, **arguments)
        with suppress(BrokerError):
            return await _on_member(node, member, action, arguments)
        return None

    members = dict(sorted(running(node).catalog.members.items()))
    return dict(zip(members, await asyncio.gather(*map(ask, members.values())), strict=True))


async def on_node(node: NodeServer, member: Member, action: Action) -> Any:
    if member.name == node.name:
        return await action(node)
    return await _on_member(node, member, action, {})


async def _on_member(
    node: NodeServer, member: Member, action: Action, arguments: dict[str, object]
) -> Any:
    broker, request = running(node), (verb_of(action), msgpack.encode(arguments), ANSWER_SECONDS)
    if broker.catalog.level >= LEVEL_0_2:
        return await decode_in_slices(await broker.calls.call(member.name, *request))
    asking = asyncio.ensure_future(call(node.credentials, address_of(member), *request))
    try:
        # A frozen node is noticed as such well before the call would time out.
        while not asking.done():
            if not broker.peers.is_up(member.name):
                raise OutcomeUnknownError(f"{member.name} is down")
            await asyncio.wait([asking], timeout=_LINK_POLL_SECONDS)
    finally:
        asking.cancel()
    return await decode_in_slices(asking.result())
