"""A call on a connection of its own, for a caller that has the cookie but no link."""

import asyncio
from contextlib import closing

from warrenmq.core.catalog.records import Member
from warrenmq.core.framing import ProtocolError
from warrenmq.server.links.credentials import LinkCredentials
from warrenmq.server.links.failures import unanswered, unreachable
from warrenmq.server.links.messages import PROTOCOL_VERSION, CallRequest, result_of
from warrenmq.server.links.names import Address
from warrenmq.server.links.registry import registered
from warrenmq.server.links.stream import dial


def address_of(member: Member) -> Address:
    """A member on this machine may have restarted on another port."""
    return registered(member.name) or Address(member.host, member.port, member.name)


async def call(
    credentials: LinkCredentials, address: Address, verb: str, payload: bytes, timeout: float
) -> bytes:
    """Run the handler that a node has registered for `verb`, within `timeout` seconds.

    Raises the handler's own `BrokerError`, `UnreachableError` if the handler did not run, or
    `OutcomeUnknownError` if it may have.
    """
    deadline = asyncio.get_running_loop().time() + timeout
    try:
        async with asyncio.timeout_at(deadline):
            stream = await dial(credentials, address)
    except (OSError, UnicodeError) as error:
        raise unreachable(address, error) from error
    try:
        with closing(stream):
            stream.send_message(CallRequest(PROTOCOL_VERSION, address.node, verb, payload))
            async with asyncio.timeout_at(deadline):
                answer = await stream.receive_message()
    except (OSError, ProtocolError) as error:
        raise unanswered(address, error) from error
    return result_of(answer, address)
