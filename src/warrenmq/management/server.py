"""Serves HTTP on the ports that the node has opened."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from socket import socket
from ssl import SSLContext
from typing import Final

from aiohttp import web
from aiohttp.http import HttpProcessingError

from warrenmq.management.application import management_application
from warrenmq.server.config.http import HttpSettings
from warrenmq.server.config.logins.chain import TOKEN_CARRIER_MAX_BYTES
from warrenmq.server.node import NodeServer

log = logging.getLogger(__name__)

Endpoint = tuple[socket, SSLContext | None]

# How long requests that are under way may hold up a node that is stopping.
_SHUTDOWN_SECONDS: Final = 1.0
# Above the 60 s of common load balancers, so that they close an idle connection first.
_IDLE_SECONDS: Final = 75.0
_TLS_SECONDS: Final = 10.0
# aiohttp's own default.
_HEADER_MAX_BYTES: Final = 8190
# Connecting needs no login, and must not use up the descriptors that the disk and the links need.
_CONNECTIONS_MAX: Final = 1000


@asynccontextmanager
async def serving(
    node: NodeServer, api: Sequence[Endpoint], metrics: Sequence[Endpoint]
) -> AsyncIterator[None]:
    """Serve until the block ends. While the broker is not running, requests get a 503."""
    log.addFilter(_is_server_fault)
    async with AsyncExitStack() as undo:
        application = _as_configured(management_application(node), node.config.http)
        header_max_bytes = (
            TOKEN_CARRIER_MAX_BYTES if node.config.logins.oauth else _HEADER_MAX_BYTES
        )
        await _listen(undo, application, api, header_max_bytes)
        if metrics:
            # Most nodes have no such port, and are spared the memory that its library takes.
            from warrenmq.management.metrics.endpoint import metrics_application

            await _listen(undo, metrics_application(node), metrics)
        yield


def _as_configured(application: web.Application, settings: HttpSettings) -> web.Application:
    async def add_headers(_: web.Request, response: web.StreamResponse) -> None:
        # A browser obeys each of two policies, so ours still holds.
        response.headers.extend(settings.headers)

    async def add_slash(_: web.Request) -> web.Response:
        # The web UI's links are relative.
        raise web.HTTPMovedPermanently(f"{settings.path_prefix}/")

    if settings.headers:
        application.on_response_prepare.append(add_headers)
    if not settings.path_prefix:
        return application
    root = web.Application()
    root.router.add_get(settings.path_prefix, add_slash)
    root.add_subapp(settings.path_prefix, application)
    return root


async def _listen(
    undo: AsyncExitStack,
    application: web.Application,
    endpoints: Sequence[Endpoint],
    header_max_bytes: int = _HEADER_MAX_BYTES,
) -> None:
    runner = web.AppRunner(
        application,
        logger=log,
        access_log=None,
        auto_decompress=False,
        max_field_size=header_max_bytes,
        keepalive_timeout=_IDLE_SECONDS,
        shutdown_timeout=_SHUTDOWN_SECONDS,
    )
    await runner.setup()
    undo.push_async_callback(runner.cleanup)
    assert runner.server is not None
    for listener, tls in endpoints:
        accepting = await asyncio.get_running_loop().create_server(
            partial(_admit, runner.server),
            sock=listener,
            ssl=tls,
            ssl_handshake_timeout=_TLS_SECONDS if tls else None,
        )
        undo.callback(accepting.close)


def _admit(server: web.Server) -> web.RequestHandler:
    """The oldest connections make room, so that silent ones cannot lock operators out."""
    for oldest in server.connections[: 1 - _CONNECTIONS_MAX]:
        if oldest.transport is not None:
            oldest.transport.abort()
    return server()


def _is_server_fault(record: logging.LogRecord) -> bool:
    """aiohttp logs a traceback for anything that is not HTTP. Its sender is told, with a 400."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
