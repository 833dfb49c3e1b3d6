"""Reads the PROXY protocol's header, in which a load balancer says who its client is."""

import asyncio
import socket
import struct
from contextlib import suppress
from ipaddress import ip_address
from typing import Final, NamedTuple

_V2_SIGNATURE: Final = b"\r\n\r\n\0\r\nQUIT\n"
_V2_LOCAL, _V2_PROXY = 0x20, 0x21
# Source, destination and their ports, for TCP over IPv4 and over IPv6.
_V2_ADDRESSES: Final = {0x11: struct.Struct("!4s4sHH"), 0x21: struct.Struct("!16s16sHH")}
# Room for any real balancer's extra fields. It is held before the client has logged in.
_V2_MAX_BYTES: Final = 4096
_V1_MAX_BYTES: Final = 107
_V1_FAMILIES: Final = {"TCP4": 4, "TCP6": 6}


class ProxyHeaderError(OSError):
    """The connection did not begin with a valid header."""


class ProxiedAddresses(NamedTuple):
    client: tuple[str, int]
    server: tuple[str, int]


async def read_proxy_header(client: socket.socket) -> ProxiedAddresses | None:
    """Take the header and no byte more. None is a connection of the balancer's own."""
    # Less than AMQP's greeting, so that a client which has no balancer is refused at once.
    start = await _read(client, 6)
    if start == b"PROXY ":
        return _parse_v1(await _rest_of_line(client, start))
    if _V2_SIGNATURE.startswith(start) and start + await _read(client, 6) == _V2_SIGNATURE:
        return await _read_v2(client)
    raise ProxyHeaderError("proxy_protocol is on, and it sent no PROXY header")


async def _read_v2(client: socket.socket) -> ProxiedAddresses | None:
    command, family, size = struct.unpack("!BBH", await _read(client, 4))
    layout = _V2_ADDRESSES.get(family) if command == _V2_PROXY else None
    least = layout.size if layout else 0
    if command not in (_V2_LOCAL, _V2_PROXY) or not least <= size <= _V2_MAX_BYTES:
        raise ProxyHeaderError("its PROXY header is malformed")
    content = await _read(client, size)
    if layout is None:
        return None
    source, destination, source_port, port = layout.unpack_from(content)
    return ProxiedAddresses(
        (str(ip_address(source)), source_port), (str(ip_address(destination)), port)
    )


def _parse_v1(line: bytes) -> ProxiedAddresses | None:
    if line.startswith(b"PROXY UNKNOWN"):
        return None
    with suppress(ValueError, KeyError):
        _, family, *hosts, source_port, port = line.removesuffix(b"\r\n").decode().split(" ")
        source, destination = map(ip_address, hosts)
        if (
            source.version == destination.version == _V1_FAMILIES[family]
            and b"%" not in line
            and all(each.isdecimal() and int(each) < 2**16 for each in (source_port, port))
        ):
            return ProxiedAddresses((str(source), int(source_port)), (str(destination), int(port)))
    raise ProxyHeaderError("its PROXY header is malformed")


async def _rest_of_line(client: socket.socket, line: bytes) -> bytes:
    while not line.endswith(b"\n"):
        if len(line) >= _V1_MAX_BYTES:
            raise ProxyHeaderError("its PROXY header is too long")
        waiting = b""
        with suppress(BlockingIOError):
            waiting = client.recv(_V1_MAX_BYTES - len(line), socket.MSG_PEEK)
        line += await _read(client, waiting.find(b"\n") + 1 or len(waiting) or 1)
    return line


async def _read(client: socket.socket, size: int) -> bytes:
    content = b""
    while len(content) < size:
        more = await asyncio.get_running_loop().sock_recv(client, size - len(content))
        if not more:
            raise ConnectionResetError("it closed before its PROXY header ended")
        content += more
    return content
