"""The cluster port. It is open as long as the process runs, also while the broker is stopped."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Final

from warrenmq.core.broker.events.audit import LOGIN_REFUSED, LimitedAudit
from warrenmq.core.catalog.actors import Actor
from warrenmq.core.errors import BrokerError, UnavailableError
from warrenmq.core.framing import ProtocolError
from warrenmq.server.links.credentials import LinkCredentials, is_cookie_mismatch
from warrenmq.server.links.failures import cause_of
from warrenmq.server.links.mesh import Mesh
from warrenmq.server.links.messages import (
    PROTOCOL_VERSION,
    CallFailure,
    CallReply,
    CallRequest,
    Hello,
    Message,
    Refusal,
    version_refusal,
)
from warrenmq.server.links.stream import Stream

log = logging.getLogger(__name__)

Handler = Callable[[bytes], Awaitable[bytes]]
# For a handler: where its call came from, unless that was over a link.
caller_host: Final = ContextVar("caller_host", default="")

# A connection that has not shown the cookie by then is closed.
_HANDSHAKE_SECONDS: Final = 10.0
# Such connections at one time. One more closes the oldest, so that they cannot use up the node's
# file descriptors, nor lock out a peer.
HANDSHAKES_MAX: Final = 64
# Long enough to upload a large catalog or definitions file.
_REQUEST_SECONDS: Final = 120.0
# How long a stopping node waits for calls, among them the one that asked it to stop.
_CLOSING_SECONDS: Final = 0.5


class LinkServer:
    """Accepts connections, and serves each as one call or passes it to the mesh as a link."""

    def __init__(self, name: str, credentials: LinkCredentials) -> None:
        self.mesh: Mesh | None = None
        self._name = name
        self._credentials = credentials
        self._handlers: dict[str, Handler] = {}
        self._servers: list[asyncio.Server] = []
        self._connections: set[asyncio.Task[None]] = set()
        self._handshaking: dict[Stream, None] = {}
        self._refusals = LimitedAudit(_call_later, "refused cookies", logging.WARNING)

    def register(self, verb: str, handler: Handler) -> None:
        self._handlers[verb] = handler

    def unregister(self, verb: str) -> None:
        self._handlers.pop(verb, None)

    async def serve(self, verb: str, payload: bytes) -> CallReply | CallFailure:
        """Run a call's handler, whether it came on a link or on a connection of its own."""
        try:
            handler = self._handlers.get(verb)
            if handler is None:
                state = "stopped" if self.mesh is None else "starting, or of another version"
                raise UnavailableError(f"{self._name} cannot serve {verb!r}: its broker is {state}")
            return CallReply(await handler(payload))
        except BrokerError as error:
            return CallFailure(error.kind, str(error))
        except Exception as error:
            log.exception("serving %r failed", verb)
            return CallFailure(BrokerError.kind, f"internal error on {self._name}: {error!r}")

    async def listen(self, host: str | None, port: int) -> None:
        server = await asyncio.get_running_loop().create_server(
            lambda: Stream(self._credentials, self._accept), host, port
        )
        self._servers.append(server)

    async def listen_for_cores(self, path: str) -> None:
        server = await asyncio.get_running_loop().create_unix_server(
            lambda: Stream(None, self._accept), path
        )
        self._servers.append(server)

    async def close(self) -> None:
        for server in self._servers:
            server.close()
        if self._connections:
            await asyncio.wait(self._connections, timeout=_CLOSING_SECONDS)
        for task in self._connections:
            task.cancel()

    def _accept(self, stream: Stream) -> None:
        if len(self._handshaking) >= HANDSHAKES_MAX:
            oldest = next(iter(self._handshaking))
            del self._handshaking[oldest]
            oldest.fail(ConnectionError("too many connections have not shown the cookie"))
        self._handshaking[stream] = None
        task = asyncio.create_task(self._handle(stream))
        self._connections.add(task)
        task.add_done_callback(self._connections.discard)

    async def _handle(self, stream: Stream) -> None:
        linked = False
        try:
            await self._await_handshake(stream)
            async with asyncio.timeout(_REQUEST_SECONDS):
                opening = await stream.receive_message()
            if isinstance(opening, CallRequest):
                caller_host.set(stream.peer_host)
                stream.send_message(await self._serve(opening))
            elif not isinstance(opening, Hello):
                raise ProtocolError(f"{type(opening).__name__} cannot open a conversation")
            elif self.mesh is None:
                stream.send_message(Refusal(f"the broker on {self._name} is stopped", gone=True))
            else:
                linked = await self.mesh.answer(stream, opening)
        except (OSError, ProtocolError) as error:
            _report(stream.peer_host, error)
            if is_cookie_mismatch(error):
                stranger = Actor("", "cluster port", stream.peer_host)
                self._refusals.write(LOGIN_REFUSED, stranger, {"reason": "the cookie differs"})
        finally:
            if not linked:
                stream.close()

    async def _await_handshake(self, stream: Stream) -> None:
        try:
            async with asyncio.timeout(_HANDSHAKE_SECONDS):
                await stream.secured()
        finally:
            self._handshaking.pop(stream, None)

    async def _serve(self, request: CallRequest) -> Message:
        if request.protocol != PROTOCOL_VERSION:
            return version_refusal(self._name, request.protocol)
        if request.node not in ("", self._name):
            return Refusal(f"the node on that port is {self._name}", gone=True)
        return await self.serve(request.verb, request.payload)


def _call_later(delay_ms: int, action: Callable[[], None]) -> None:
    asyncio.get_running_loop().call_later(delay_ms / 1000, action)


def _report(host: str, error: Exception) -> None:
    if is_cookie_mismatch(error):
        log.warning("refused a connection from %s: its cookie is not the same as ours", host)
    elif isinstance(error, ProtocolError):
        log.warning("refused a connection from %s: %s", host, error)
    else:
        log.debug("a connection from %s to the cluster port ended: %s", host, cause_of(error))
