"""Opens the HTTP ports."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from ssl import SSLContext
from typing import Final

from aiohttp import web

from warrenmq.node.node import Node
from warrenmq.node.ports import opening

# The interface (None for all), the port, and TLS if it is wanted.
Endpoint = tuple[str | None, int, SSLContext | None]

# How long requests that are under way may hold up a node that is stopping.
_SHUTDOWN_SECONDS: Final = 1.0


@asynccontextmanager
async def serving(
    node: Node, api: Sequence[Endpoint], metrics: Sequence[Endpoint]
) -> AsyncIterator[None]:
    """Serve until the block ends. While the broker is not running, requests get a 503."""
    async with AsyncExitStack() as undo:
        await _listen(undo, "the management API", web.Application(), api)
        await _listen(undo, "Prometheus metrics", web.Application(), metrics)
        yield


async def _listen(
    undo: AsyncExitStack, purpose: str, application: web.Application, endpoints: Sequence[Endpoint]
) -> None:
    runner = web.AppRunner(application, access_log=None, shutdown_timeout=_SHUTDOWN_SECONDS)
    await runner.setup()
    undo.push_async_callback(runner.cleanup)
    for host, port, tls in endpoints:
        with opening(purpose, host, port):
            await web.TCPSite(runner, host, port, ssl_context=tls).start()
