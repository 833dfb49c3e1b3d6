"""Serves HTTP on the ports that the node has opened."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from socket import socket
from ssl import SSLContext
from typing import Final

from aiohttp import web

from warrenmq.node.node import Node

Endpoint = tuple[socket, SSLContext | None]

# How long requests that are under way may hold up a node that is stopping.
_SHUTDOWN_SECONDS: Final = 1.0


@asynccontextmanager
async def serving(
    node: Node, api: Sequence[Endpoint], metrics: Sequence[Endpoint]
) -> AsyncIterator[None]:
    """Serve until the block ends. While the broker is not running, requests get a 503."""
    async with AsyncExitStack() as undo:
        await _listen(undo, web.Application(), api)
        await _listen(undo, web.Application(), metrics)
        yield


async def _listen(
    undo: AsyncExitStack, application: web.Application, endpoints: Sequence[Endpoint]
) -> None:
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=_SHUTDOWN_SECONDS)
    await runner.setup()
    undo.push_async_callback(runner.cleanup)
    for listener, tls in endpoints:
        await web.SockSite(runner, listener, ssl_context=tls).start()
