"""Opening the connection of a remote end, in either protocol."""

# Interpreted: it is not on a message's path.

import asyncio
from collections.abc import Awaitable

from warrenmq.bridges.ends.base import FlowEnd
from warrenmq.bridges.ends.tls import context_for, server_name_of
from warrenmq.bridges.uris import BridgeUri
from warrenmq.client.errors import ClientError, cause_of


async def dial(uri: BridgeUri, protocol: asyncio.Protocol) -> None:
    tls = await asyncio.to_thread(context_for, uri) if uri.url.is_secure else None
    await asyncio.get_running_loop().create_connection(
        lambda: protocol,
        uri.host,
        uri.port,
        ssl=tls,
        server_hostname=server_name_of(uri) if tls else None,
    )


async def open_in_time(end: FlowEnd, connecting: Awaitable[None]) -> None:
    """An end that does not open is aborted."""
    try:
        async with asyncio.timeout(end.uri.timeout_ms / 1000):
            await connecting
    except BaseException as error:
        end.abort()
        if isinstance(error, OSError | ValueError):
            raise ClientError(f"cannot reach {end.uri}: {cause_of(error)}") from None
        raise
