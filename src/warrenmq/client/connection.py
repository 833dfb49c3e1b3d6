"""A client's connection, with one channel, on a socket that never blocks.

Setting up uses `call`, which waits. A run uses `flush`, `receive` and `next_frame`, which do not.
"""

import select
import socket
from typing import Final, final

from librt.strings import BytesWriter, read_u32_be
from mypy_extensions import i64

from warrenmq.client.requests import Request, inspect_queue, table, text
from warrenmq.client.url import Address
from warrenmq.core.errors import BrokerError
from warrenmq.perf.errors import PerfError
from warrenmq.protocols.amqp091.codec import frames, methods
from warrenmq.protocols.amqp091.codec.arguments import Arguments, long, long_string, short
from warrenmq.protocols.amqp091.codec.frames import (
    FRAME_END,
    METHOD,
    OVERHEAD,
    PAYLOAD_AT,
    write_method,
)

CHANNEL: Final = 1
NO_FRAME: Final = 0

_FRAME_MAX_BYTES: Final = 128 * 1024
# The read buffer grows only while reads fill it, so that an idle connection is small.
_READ_MIN_BYTES: Final = 4 * 1024
_READ_MAX_BYTES: Final = 256 * 1024
_CONNECTION_CLASS: Final = 10
_CAPABILITIES: Final = (
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "publisher_confirms",
)


@final
class Connection:
    def __init__(self, address: Address, timeout: float) -> None:
        self.address = address
        self.frame_max: i64 = _FRAME_MAX_BYTES
        # Why the broker has stopped reading, if it has said so.
        self.blocked_by = ""
        self.out = BytesWriter()
        # The current frame's payload is data[start:end].
        self.data = b""
        self.start: i64 = 0
        self.end: i64 = 0
        self._next: i64 = 0
        self._timeout = timeout
        self._unsent = memoryview(b"")
        self._buffer = memoryview(bytearray(_READ_MIN_BYTES))
        self._socket = _connect(address, timeout)
        self.descriptor = self._socket.fileno()

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        try:
            if error is None:
                self.call(Request(methods.CONNECTION_CLOSE, short(200) + text("") + long(0)))
        finally:
            self.abort()

    def abort(self) -> None:
        self._socket.close()

    def log_in(self, heartbeat: int) -> None:
        address = self.address
        self.out.write(frames.PROTOCOL_HEADER)
        self.expect(methods.CONNECTION_START)
        about = table(
            {"product": "warrenmq perf", "capabilities": dict.fromkeys(_CAPABILITIES, True)}
        )
        secret = long_string(f"\0{address.user}\0{address.password}".encode())
        self.send(
            Request(methods.CONNECTION_START_OK, about + text("PLAIN") + secret + text("en_US"))
        )
        offer = self.expect(methods.CONNECTION_TUNE)
        offer.short()
        self.frame_max = min(offer.long() or _FRAME_MAX_BYTES, _FRAME_MAX_BYTES)
        limits = short(CHANNEL) + long(self.frame_max) + short(heartbeat)
        self.send(Request(methods.CONNECTION_TUNE_OK, limits))
        self.call(Request(methods.CONNECTION_OPEN, text(address.vhost) + text("") + b"\x00"))
        self.call(Request(methods.CHANNEL_OPEN, text("")))

    def send(self, request: Request) -> None:
        channel = 0 if request.method >> 16 == _CONNECTION_CLASS else CHANNEL
        write_method(self.out, channel, request.method, request.arguments)

    def call(self, request: Request) -> Arguments:
        self.send(request)
        return self.expect(request.answer)

    def expect(self, method: int) -> Arguments:
        while True:
            if self.await_frame() == METHOD:
                if self.method() == method:
                    return self.arguments()
                self.take_notice()

    def depth_of(self, queue: str) -> int:
        answer = self.call(inspect_queue(queue))
        answer.short_string()
        return answer.long()

    def await_frame(self) -> i64:
        while True:
            kind = self.next_frame()
            if kind != NO_FRAME:
                return kind
            waiter = select.poll()
            waiter.register(
                self.descriptor, select.POLLIN | (0 if self.flush() else select.POLLOUT)
            )
            if not waiter.poll(self._timeout * 1000):
                raise PerfError(f"{self.address} has not answered in {self._timeout:g} s")
            self.receive()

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
            except BlockingIOError:
                return False
            except OSError as error:
                raise self._lost(error) from None
        return True

    def receive(self) -> None:
        try:
            size = self._socket.recv_into(self._buffer)
        except BlockingIOError:
            return
        except OSError as error:
            raise self._lost(error) from None
        if size == 0:
            raise PerfError(f"{self.address} closed the connection")
        self.data = self.data[self._next :] + self._buffer[:size]
        self._next = 0
        if size == len(self._buffer) and size < _READ_MAX_BYTES:
            self._buffer = memoryview(bytearray(2 * size))

    def next_frame(self) -> i64:
        """Step to the next frame and return its type, or NO_FRAME if it is not all here."""
        data, at = self.data, self._next
        if at + OVERHEAD > len(data):
            return NO_FRAME
        size = i64(read_u32_be(data, at + 3))
        if size > _FRAME_MAX_BYTES:
            raise self._gibberish()
        end = at + PAYLOAD_AT + size
        if end >= len(data):
            return NO_FRAME
        kind: i64 = data[at]
        if data[end] != FRAME_END or kind == NO_FRAME or (kind == METHOD and size < 4):
            raise self._gibberish()
        self.start = at + PAYLOAD_AT
        self.end = end
        self._next = end + 1
        return kind

    def method(self) -> i64:
        return i64(read_u32_be(self.data, self.start))

    def arguments(self) -> Arguments:
        return Arguments(self.data[self.start : self.end])

    def take_notice(self) -> None:
        """Deal with the current method, which is not one that was waited for."""
        method, arguments = self.method(), self.arguments()
        if method in (methods.CONNECTION_CLOSE, methods.CHANNEL_CLOSE):
            code = arguments.short()
            reason = arguments.short_string().decode(errors="replace")
            raise PerfError(f"{self.address} answered {code} {reason}")
        if method == methods.CONNECTION_BLOCKED:
            self.blocked_by = arguments.short_string().decode(errors="replace")
        elif method == methods.CONNECTION_UNBLOCKED:
            self.blocked_by = ""
        elif method == methods.BASIC_CANCEL:
            raise PerfError(f"{self.address} cancelled a consumer, as its queue is gone")
        elif method == methods.BASIC_DELIVER:
            raise PerfError(f"{self.address} delivered more messages than were sent")

    def _lost(self, error: OSError) -> PerfError:
        return PerfError(f"lost the connection to {self.address}: {error.strerror or error}")

    def _gibberish(self) -> PerfError:
        return PerfError(f"{self.address} sent something that is not AMQP 0-9-1")


def open_connection(address: Address, timeout: float = 30.0, heartbeat: int = 0) -> Connection:
    """No heartbeat is ever sent, so a connection that asks for them must not outlast two."""
    connection = Connection(address, timeout)
    try:
        connection.log_in(heartbeat)
    except BrokerError as error:
        connection.abort()
        raise PerfError(f"{address} does not speak AMQP 0-9-1: {error}") from None
    except BaseException:
        connection.abort()
        raise
    return connection


def _connect(address: Address, timeout: float) -> socket.socket:
    try:
        connected = socket.create_connection((address.host, address.port), timeout)
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise PerfError(f"cannot connect to {address}: {reason}") from None
    connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    connected.setblocking(False)
    return connected
