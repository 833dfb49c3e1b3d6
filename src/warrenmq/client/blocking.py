"""Drives a connection on a plain socket, for a program that has no event loop."""

import select
import socket
import ssl
from contextlib import suppress
from typing import Final, final

from mypy_extensions import i64

from warrenmq.client import requests
from warrenmq.client.connection import NO_FRAME, READ_MAX_BYTES, ClientConnection
from warrenmq.client.errors import ClientError, cause_of
from warrenmq.client.requests import Request
from warrenmq.client.tls import tls_context
from warrenmq.client.url import BrokerUrl
from warrenmq.protocols.amqp091.codec import methods
from warrenmq.protocols.amqp091.codec.arguments import Arguments
from warrenmq.protocols.amqp091.codec.frames import METHOD

# Without TLS the read buffer grows only while reads fill it, so that an idle connection is small.
_READ_MIN_BYTES: Final = 4 * 1024
_TLS_RECORD_MAX_BYTES: Final = 16 * 1024
_WOULD_BLOCK: Final = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


@final
class BlockingConnection(ClientConnection):
    """An open connection. `call`, `expect` and `await_frame` wait; `flush` and `receive` do not."""

    def __init__(
        self,
        url: BrokerUrl,
        name: str,
        timeout: float,
        tls: ssl.SSLContext | None = None,
        heartbeat: int = 0,
    ) -> None:
        super().__init__(url, url.vhost, name, heartbeat)
        self._timeout = timeout
        self._unsent = memoryview(b"")
        self._is_secure = url.is_secure
        self._buffer = memoryview(bytearray(READ_MAX_BYTES if url.is_secure else _READ_MIN_BYTES))
        self._socket = _connect(url, timeout, tls)
        self.descriptor = self._socket.fileno()
        try:
            self.expect(methods.CHANNEL_OPEN_OK)
        except BaseException:
            self.abort()
            raise

    def __enter__(self) -> "BlockingConnection":
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        try:
            if error is None:
                self.call(requests.close(methods.CONNECTION_CLOSE))
        finally:
            self.abort()

    def abort(self) -> None:
        self._socket.close()

    def call(self, request: Request) -> Arguments:
        self.send(request)
        return self.expect(request.answer)

    def expect(self, method: int) -> Arguments:
        while True:
            if self.await_frame() == METHOD:
                if self.method() == method:
                    return self.arguments()
                self.handle_unexpected()

    def handle_unexpected(self) -> None:
        """As `handle_method`, but a delivery or a consumer's cancellation is an error."""
        if self.method() == methods.BASIC_CANCEL:
            raise ClientError(f"{self.url} cancelled a consumer, as its queue is gone")
        if self.method() == methods.BASIC_DELIVER:
            raise ClientError(f"{self.url} delivered more messages than were sent")
        self.handle_method()

    def depth_of(self, queue: str) -> int:
        return requests.read_depth(self.call(requests.inspect_queue(queue))).ready

    def await_frame(self) -> i64:
        while (kind := self.next_frame()) == NO_FRAME:
            waiter = select.poll()
            waiter.register(
                self.descriptor, select.POLLIN | (0 if self.flush() else select.POLLOUT)
            )
            if not waiter.poll(self._timeout * 1000):
                raise ClientError(f"{self.url} has not answered in {self._timeout:g} s")
            self.receive()
        return kind

    def is_flushed(self) -> bool:
        return not self._unsent and len(self.out) == 0

    def flush(self) -> bool:
        """Send what the socket takes. Returns whether that was all."""
        while not self.is_flushed():
            if not self._unsent:
                self._unsent = memoryview(self.out.getvalue())
                self.out.truncate(0)
            try:
                self._unsent = self._unsent[self._socket.send(self._unsent) :]
            except _WOULD_BLOCK:
                return False
            except OSError as error:
                raise self._lost(error) from None
        return True

    def receive(self) -> None:
        try:
            size = self._socket.recv_into(self._buffer)
        except _WOULD_BLOCK:
            return
        except OSError as error:
            raise self._lost(error) from None
        if self._is_secure:
            size = self._receive_more_records(size)
        self.feed(self._buffer[:size])
        if size == len(self._buffer) and size < READ_MAX_BYTES:
            self._buffer = memoryview(bytearray(2 * size))

    def _receive_more_records(self, size: int) -> int:
        """A read gives one TLS record. None is read in part, as `select` would miss the rest."""
        # What came before an error may explain it, and the next read fails too.
        with suppress(OSError):
            while size <= READ_MAX_BYTES - _TLS_RECORD_MAX_BYTES and (
                more := self._socket.recv_into(self._buffer[size:])
            ):
                size += more
        return size


def _connect(url: BrokerUrl, timeout: float, tls: ssl.SSLContext | None) -> socket.socket:
    try:
        connected = socket.create_connection((url.host, url.port), timeout)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if url.is_secure:
            connected = (tls or tls_context()).wrap_socket(connected, server_hostname=url.host)
    except OSError as error:
        raise ClientError(f"cannot connect to {url}: {cause_of(error)}") from None
    connected.setblocking(False)
    return connected
