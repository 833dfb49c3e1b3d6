"""Opening ports, with plain words for one that cannot be opened."""

import asyncio
import errno
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from warrenmq.server.errors import NodeError
from warrenmq.server.links.names import endpoint_text


def listener_text(host: str | None, port: int) -> str:
    return f"port {port}" if host is None else endpoint_text(host, port)


@contextmanager
def opening(purpose: str, host: str | None, port: int) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        causes = {
            errno.EADDRINUSE: "the port is already in use",
            errno.EADDRNOTAVAIL: "this machine does not have that address",
        }
        number = error.errno or errno.EADDRNOTAVAIL
        cause = causes.get(number) or os.strerror(number).lower()
        raise NodeError(
            f"cannot listen for {purpose} on {listener_text(host, port)}: {cause}"
        ) from error


async def check_free(purpose: str, host: str | None, port: int) -> None:
    """Bind without listening, so that no client gets in."""
    with opening(purpose, host, port):
        loop = asyncio.get_running_loop()
        (await loop.create_server(asyncio.Protocol, host, port, start_serving=False)).close()


@contextmanager
def listening(purpose: str, host: str | None, port: int) -> Iterator[list[socket.socket]]:
    """Sockets on which connections wait until a server takes them over."""
    everywhere = ["0.0.0.0", "::"] if socket.has_dualstack_ipv6() else ["0.0.0.0"]
    with ExitStack() as undo:
        sockets = []
        with opening(purpose, host, port):
            for address in [host] if host else everywhere:
                family = socket.AF_INET6 if ":" in address else socket.AF_INET
                sockets.append(
                    undo.enter_context(socket.create_server((address, port), family=family))
                )
        yield sockets


@contextmanager
def first_connection(sockets: list[socket.socket]) -> Iterator[asyncio.Future[None]]:
    """Done once a connection waits on one of these listening sockets."""
    loop = asyncio.get_running_loop()
    waiting: asyncio.Future[None] = loop.create_future()

    def stop_watching() -> None:
        for each in sockets:
            loop.remove_reader(each.fileno())

    def note_connection() -> None:
        stop_watching()
        waiting.set_result(None)

    for each in sockets:
        loop.add_reader(each.fileno(), note_connection)
    try:
        yield waiting
    finally:
        if not waiting.done():
            stop_watching()
