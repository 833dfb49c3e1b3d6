"""The AMQP ports: each socket's events are handed to a connection of the client service."""

import asyncio
import ipaddress
import logging
import socket
import ssl
from typing import Final, cast

from cryptography import x509

from warrenmq.clients.connection import Connection
from warrenmq.clients.service import ClientService
from warrenmq.clients.sockets import Certificate, Endpoints

logger = logging.getLogger(__name__)

# Unsent bytes at which deliveries to a client pause: enough to keep a fast reader busy.
WRITE_BUFFER_BYTES: Final = 512 * 1024

_ALTERNATIVE_NAME_TYPES: Final[dict[type, str]] = {
    x509.DNSName: "dns",
    x509.IPAddress: "ip",
    x509.RFC822Name: "email",
    x509.UniformResourceIdentifier: "uri",
}


async def listen(
    service: ClientService, host: str | None, port: int, tls: ssl.SSLContext | None, backlog: int
) -> asyncio.Server:
    """Accept clients on `host`, or on every interface. Raises OSError if the port is taken."""
    return await asyncio.get_running_loop().create_server(
        lambda: _ClientProtocol(service),
        host,
        port,
        backlog=backlog,
        reuse_address=True,
        ssl=tls,
        ssl_handshake_timeout=service.settings.handshake_timeout / 1000 if tls else None,
    )


class _ClientProtocol(asyncio.Protocol):
    __slots__ = ("_connection", "_service")

    def __init__(self, service: ClientService) -> None:
        self._service = service
        self._connection: Connection | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        stream = cast(asyncio.Transport, transport)
        try:
            endpoints = _endpoints_of(stream)
            # Finds the vanished clients among those that turned heartbeats off.
            stream.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        except (OSError, ValueError) as error:
            logger.info("dropped a connection as it was accepted: %s", error)
            stream.abort()
            return
        stream.set_write_buffer_limits(high=WRITE_BUFFER_BYTES)
        self._connection = self._service.accept(stream, endpoints)

    def data_received(self, data: bytes) -> None:
        if self._connection is not None:
            self._connection.received(data)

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


def _endpoints_of(transport: asyncio.Transport) -> Endpoints:
    local, peer = transport.get_extra_info("sockname"), transport.get_extra_info("peername")
    if not local or not peer:
        raise ConnectionResetError("the client has already gone")
    peer_address = _plain_address(peer[0])
    tls: ssl.SSLObject | None = transport.get_extra_info("ssl_object")
    cipher = tls.cipher() if tls else None
    return Endpoints(
        host=str(_plain_address(local[0])),
        port=local[1],
        peer_host=str(peer_address),
        peer_port=peer[1],
        loopback=peer_address.is_loopback,
        tls_version=(tls.version() or "") if tls else "",
        tls_cipher=cipher[0] if cipher else "",
        certificate=_certificate_of(tls) if tls else None,
    )


def _plain_address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    address = ipaddress.ip_address(host)
    if isinstance(address, ipaddress.IPv6Address) and address.ipv4_mapped:
        return address.ipv4_mapped
    return address


def _certificate_of(tls: ssl.SSLObject) -> Certificate | None:
    # A server is only ever shown a certificate that it asked for, and has then verified.
    encoded = tls.getpeercert(binary_form=True)
    if not encoded:
        return None
    certificate = x509.load_der_x509_certificate(encoded)
    common_names = certificate.subject.get_attributes_for_oid(x509.NameOID.COMMON_NAME)
    return Certificate(
        subject=certificate.subject.rfc4514_string(),
        issuer=certificate.issuer.rfc4514_string(),
        common_names=tuple(str(name.value) for name in common_names),
        alternative_names=tuple(
            (_ALTERNATIVE_NAME_TYPES[type(name)], str(name.value))
            for extension in certificate.extensions
            if isinstance(extension.value, x509.SubjectAlternativeName)
            for name in extension.value
            if type(name) in _ALTERNATIVE_NAME_TYPES
        ),
    )
