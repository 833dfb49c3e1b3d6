"""How an action reaches this node's broker, the catalog and the other nodes."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Final, TypeVar

from msgspec import msgpack

from warrenmq.admin.errors import BrokerStateError
from warrenmq.admin.slices import decode_in_slices
from warrenmq.core.catalog.draft import Changes, Command
from warrenmq.core.catalog.records import Member
from warrenmq.core.errors import BrokerError
from warrenmq.server.broker import RunningBroker
from warrenmq.server.links.calls import call
from warrenmq.server.links.names import Address
from warrenmq.server.links.registry import registered
from warrenmq.server.node import NodeServer

Row = dict[str, Any]
# Takes the node and then keyword arguments. Those and its result are plain data.
Action = Callable[..., Awaitable[Any]]

_Result = TypeVar("_Result")

# A listing marks a node as down rather than wait for it longer than this.
ANSWER_SECONDS: Final = 5.0
_REACH_POLL_SECONDS: Final = 0.1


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
    await outcome(partial(changes.submit, command))


async def on_every_node(node: NodeServer, action: Action, **arguments: object) -> dict[str, Any]:
    """Each member's result by its name, or None for a member that is down."""
    broker = running(node)

    async def ask(member: Member) -> Any:
        if member.name == node.name:
            return await action(node, **arguments)
        asking = asyncio.ensure_future(_call(node, member, action, arguments))
        try:
            # A frozen node is noticed as such well before the call would time out.
            while broker.peers.is_up(member.name) and not asking.done():
                await asyncio.wait([asking], timeout=_REACH_POLL_SECONDS)
            return asking.result() if asking.done() else None
        finally:
            asking.cancel()

    members = dict(sorted(broker.catalog.members.items()))
    return dict(zip(members, await asyncio.gather(*map(ask, members.values())), strict=True))


async def _call(
    node: NodeServer, member: Member, action: Action, arguments: dict[str, object]
) -> Any:
    address = registered(member.name) or Address(member.host, member.port, member.name)
    payload = msgpack.encode(arguments)
    try:
        reply = await call(node.credentials, address, verb_of(action), payload, ANSWER_SECONDS)
    except BrokerError:
        return None
    return await decode_in_slices(reply)
