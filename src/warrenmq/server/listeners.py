"""The client ports: each socket's events are handed to a connection of the client service."""

import asyncio
import fcntl
import ipaddress
import logging
import os
import select
import socket
import ssl
import sys
import termios
from contextlib import ExitStack, suppress
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Final, cast

from warrenmq.core.broker.clients import ClientService, ConnectionFactory
from warrenmq.core.broker.connection import BrokerConnection
from warrenmq.core.broker.sockets import Endpoints
from warrenmq.server import descriptors
from warrenmq.server.certificates import read_certificate
from warrenmq.server.config.protocols import ProtocolListener
from warrenmq.server.proxy_protocol import ProxiedAddresses, ProxyHeaderError, read_proxy_header

if TYPE_CHECKING:
    from warrenmq.server.polled import SocketPoller

logger = logging.getLogger(__name__)

# Accepted in one go, before the connections that are open get their turn.
ACCEPT_BATCH: Final = 64
# A crowd's first packets are there at once, and each is a whole login.
CROWD_ACCEPT_BATCH: Final = 16
ACCEPT_RETRY_SECONDS: Final = 0.1
REFUSAL_REPORT_SECONDS: Final = 10.0

# With SASL, and without.
_AMQP10_HEADERS: Final = (b"AMQP\x03\x01\x00\x00", b"AMQP\x00\x01\x00\x00")


async def listen(
    host: str | None, port: int, backlog: int, is_shared: bool = False
) -> list[socket.socket]:
    """Listen on `host`, or on every interface. Raises OSError if the port is taken.

    The kernel deals the connections to a shared port out among the cores that listen on it.
    """
    loop = asyncio.get_running_loop()
    # The loop knows which addresses `host` stands for, and which families this machine has.
    binder = await loop.create_server(
        asyncio.Protocol, host, port, reuse_address=True, reuse_port=is_shared, start_serving=False
    )
    try:
        sockets = [socket.socket(fileno=os.dup(bound.fileno())) for bound in binder.sockets]
    finally:
        binder.close()
    with ExitStack() as undo:
        for listening in sockets:
            undo.enter_context(listening)
        for listening in sockets:
            listening.setblocking(False)
            listening.listen(backlog)
        undo.pop_all()
    return sockets


class Listener:
    """Accepts for itself, as the loop's own server would use up every file descriptor."""

    def __init__(
        self,
        service: ClientService,
        connect: ConnectionFactory,
        sockets: list[socket.socket],
        settings: ProtocolListener,
        connect_amqp10: ConnectionFactory | None = None,
    ) -> None:
        """On the AMQP port, a client's first bytes choose between the two factories."""
        self._loop = asyncio.get_running_loop()
        self._service = service
        self._sockets = sockets
        self._factory = connect
        self._connect_amqp10 = connect_amqp10
        self._settings = settings
        self._tls = settings.address.tls
        # Sockets that the service has not seen yet, mostly in their TLS handshake. Oldest first.
        self._arriving: dict[asyncio.Task[None], None] = {}
        self._next_report = 0.0
        is_plain = not (self._tls or settings.websocket or settings.proxy_protocol)
        self._poller: SocketPoller | None = None
        if settings.is_crowded and is_plain and hasattr(select, "epoll"):
            from warrenmq.server import polled

            self._poller = polled.SocketPoller(self._loop)
        for listening in sockets:
            self._watch(listening)

    def close(self) -> None:
        sockets, self._sockets = self._sockets, []
        for listening in sockets:
            self._loop.remove_reader(listening)
            listening.close()
        for task in self._arriving:
            task.cancel()

    def _watch(self, listening: socket.socket) -> None:
        if listening in self._sockets:
            self._loop.add_reader(listening, self._accept, listening)

    def _accept(self, listening: socket.socket) -> None:
        first_reserved = descriptors.first_reserved()
        for _ in range(CROWD_ACCEPT_BATCH if self._settings.is_crowded else ACCEPT_BATCH):
            try:
                client, _ = listening.accept()
            except (BlockingIOError, ConnectionAbortedError):
                return
            except OSError as error:
                self._report_refusal(str(error.strerror))
                self._loop.remove_reader(listening)
                self._loop.call_later(ACCEPT_RETRY_SECONDS, self._watch, listening)
                return
            if client.fileno() >= first_reserved:
                client.close()
                self._report_refusal(f"{first_reserved} file descriptors are in use")
            elif self._poller is None:
                self._admit(client)
            else:
                self._admit_polled(client, self._poller)

    def _admit_polled(self, client: socket.socket, poller: "SocketPoller") -> None:
        try:
            _set_options(client)
            poller.serve(client, self._protocol_for(None))
        except OSError as error:
            client.close()
            logger.debug("a connection closed before it began: %s", error)

    def _admit(self, client: socket.socket) -> None:
        if len(self._arriving) >= self._service.settings.handshakes_max:
            oldest = next(iter(self._arriving))
            oldest.cancel()
            del self._arriving[oldest]
        task = self._loop.create_task(self._connect(client))
        self._arriving[task] = None
        task.add_done_callback(lambda done: self._arriving.pop(done, None))

    async def _connect(self, client: socket.socket) -> None:
        timeout = self._service.settings.handshake_timeout / 1000 if self._tls else None
        peer = "a client"
        try:
            peer = client.getpeername()[0]
            _set_options(client)
            proxied = await self._proxied(client) if self._settings.proxy_protocol else None
            await self._loop.connect_accepted_socket(
                lambda: self._protocol_for(proxied),
                client,
                ssl=self._tls,
                ssl_handshake_timeout=timeout,
            )
        except OSError as error:
            client.close()
            is_notable = isinstance(error, ssl.SSLError | ProxyHeaderError)
            level = logging.WARNING if is_notable else logging.DEBUG
            logger.log(level, "connection from %s closed before it began: %s", peer, error)

    def _protocol_for(self, proxied: ProxiedAddresses | None) -> asyncio.Protocol:
        protocol = _ClientProtocol(self._service, self._factory, self._connect_amqp10, proxied)
        if self._settings.websocket is None:
            return protocol
        from warrenmq.server.websocket import WebSocket

        timeout_s = self._service.settings.handshake_timeout / 1000
        return WebSocket(protocol, self._settings.websocket, timeout_s)

    async def _proxied(self, client: socket.socket) -> ProxiedAddresses | None:
        client.setblocking(False)
        try:
            async with asyncio.timeout(self._service.settings.handshake_timeout / 1000):
                return await read_proxy_header(client)
        except asyncio.CancelledError:
            client.close()
            raise

    def _report_refusal(self, cause: str) -> None:
        if self._loop.time() >= self._next_report:
            self._next_report = self._loop.time() + REFUSAL_REPORT_SECONDS
            logger.warning("refusing new connections: %s", cause)


class _ClientProtocol(asyncio.Protocol):
    __slots__ = (
        "_connect_amqp10",
        "_connection",
        "_factory",
        "_greeting",
        "_proxied",
        "_service",
        "_stream",
        "owner",
    )

    def __init__(
        self,
        service: ClientService,
        factory: ConnectionFactory,
        connect_amqp10: ConnectionFactory | None,
        proxied: ProxiedAddresses | None,
    ) -> None:
        self._factory = factory
        # None once it is known which protocol the client speaks.
        self._connect_amqp10 = connect_amqp10
        self._greeting = b""
        self._service = service
        self._proxied = proxied
        self._connection: BrokerConnection | None = None
        # Whom the log names when this socket's input stalls the node.
        self.owner = ""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        stream = self._stream = cast(asyncio.Transport, transport)
        try:
            endpoints = _endpoints_of(stream, self._proxied)
        except (OSError, ValueError) as error:
            logger.info("dropped a connection as it was accepted: %s", error)
            stream.abort()
            return
        self.owner = f"connection {endpoints.describe()}"
        # What the kernel does not take stays with the connection, which counts it. With a limit
        # of 0, TLS would report a stall even while it has nothing.
        stream.set_write_buffer_limits(high=1, low=0)
        self._connection = self._service.accept(
            self._factory, stream, endpoints, partial(_kernel_bytes, stream)
        )

    def data_received(self, data: bytes) -> None:
        if self._connect_amqp10 is not None:
            data = self._take_greeting(self._greeting + data, self._connect_amqp10)
        if self._connection is not None:
            self._connection.received(data)

    def _take_greeting(self, data: bytes, connect_amqp10: ConnectionFactory) -> bytes:
        """Returns what the connection is to read: nothing while the protocol is in doubt."""
        if len(data) < len(_AMQP10_HEADERS[0]) and any(h.startswith(data) for h in _AMQP10_HEADERS):
            self._greeting = data
            return b""
        self._connect_amqp10, unused = None, self._connection
        if unused is not None and data.startswith(_AMQP10_HEADERS):
            unused.lost("the client speaks AMQP 1.0")
            self._connection = self._service.accept(
                connect_amqp10, self._stream, unused.endpoints, partial(_kernel_bytes, self._stream)
            )
        return data

    def pause_writing(self) -> None:
        if self._connection is not None:
            self._connection.set_stalled(True)

    def resume_writing(self) -> None:
        if self._connection is not None:
            self._connection.set_stalled(False)

    def connection_lost(self, exc: Exception | None) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.lost(str(exc or "") or "client unexpectedly closed TCP connection")


def _set_options(client: socket.socket) -> None:
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # Finds the vanished clients among those that turned heartbeats off.
    client.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)


def _kernel_bytes(transport: asyncio.Transport) -> int:
    """The bytes in the socket's send queue. 0 if it has gone, or the system does not say."""
    socket = transport.get_extra_info("socket")
    if socket is not None:
        with suppress(OSError, ValueError):
            answer = fcntl.ioctl(socket.fileno(), termios.TIOCOUTQ, bytes(4))
            return int.from_bytes(answer, sys.byteorder)
    return 0


def _endpoints_of(transport: asyncio.Transport, proxied: ProxiedAddresses | None) -> Endpoints:
    local, peer = transport.get_extra_info("sockname"), transport.get_extra_info("peername")
    if not local or not peer:
        raise ConnectionResetError("the client has already gone")
    # Anyone can write a PROXY header, so it never makes a client local that is not.
    _, is_local = _plain_address(peer[0])
    peer, local = proxied or (peer, local)
    peer_host, is_loopback = _plain_address(peer[0])
    tls: ssl.SSLObject | None = transport.get_extra_info("ssl_object")
    cipher = tls.cipher() if tls else None
    # A server is only ever shown a certificate that it asked for, and has then verified.
    certificate = tls.getpeercert(binary_form=True) if tls else None
    return Endpoints(
        host=_plain_address(local[0])[0],
        port=local[1],
        peer_host=peer_host,
        peer_port=peer[1],
        loopback=is_local and is_loopback,
        tls_version=(tls.version() or "") if tls else "",
        tls_cipher=cipher[0] if cipher else "",
        certificate=read_certificate(certificate) if certificate else None,
        is_websocket=bool(transport.get_extra_info("websocket")),
        authorization=transport.get_extra_info("authorization") or "",
    )


@lru_cache(maxsize=256)
def _plain_address(host: str) -> tuple[str, bool]:
    """With whether it is a loopback address."""
    address = ipaddress.ip_address(host)
    if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped:
        address = address.ipv4_mapped
    return str(address), address.is_loopback
