"""Everything that a connection sends, gathered so that its socket is written once per batch."""

from typing import Final, final

from librt.strings import BytesWriter, write_i64_be, write_u32_be
from mypy_extensions import i64, u8, u32

from warrenmq.amqp.frames import (
    BODY,
    FRAME_END,
    FRAME_MIN_BYTES,
    HEARTBEAT,
    METHOD,
    OVERHEAD,
    begin_frame,
    write_content_header,
    write_frame,
    write_method,
)
from warrenmq.amqp.message import Message
from warrenmq.amqp.methods import BASIC_DELIVER
from warrenmq.clients.sockets import Socket
from warrenmq.clients.throttle import UNREAD, Throttle
from warrenmq.runtime import Runtime

# A batch is written early at this size, so that a slow reader is noticed in the middle of it.
WRITE_AT_BYTES: Final = 256 * 1024
# What may pile up after the socket has stalled, before we stop taking the client's requests.
# It is generous, since a client that publishes without reading would then wait for ever.
UNREAD_MAX_BYTES: Final = 32 * 1024 * 1024

# The method's id, the delivery tag and the redelivered flag.
_DELIVER_FIXED_BYTES: Final = 13


@final
class Outbox:
    def __init__(self, runtime: Runtime, socket: Socket, throttle: Throttle) -> None:
        self._runtime = runtime
        self._socket = socket
        self._throttle = throttle
        self._out = BytesWriter()
        self._deferred = False
        self._unread: i64 = 0
        self.payload_max: i64 = FRAME_MIN_BYTES - OVERHEAD
        self.is_open = True
        # Whether the socket has more unsent than it should.
        self.stalled = False
        self.bytes_sent: i64 = 0
        # When the current batch began: dates its deliveries with one look at the clock.
        self.batch_ms: i64 = 0

    def method(self, channel: i64, method: i64, arguments: bytes = b"") -> None:
        write_method(self._out, channel, method, arguments)
        self._written()

    def message(self, channel: i64, method: i64, arguments: bytes, message: Message) -> None:
        write_method(self._out, channel, method, arguments)
        self._content(channel, message)

    def deliver(
        self, channel: i64, consumer: bytes, tag: i64, redelivered: bool, message: Message
    ) -> None:
        """`consumer` is the consumer tag, already encoded as a short string."""
        out = self._out
        address = message.address
        begin_frame(out, METHOD, channel, _DELIVER_FIXED_BYTES + len(consumer) + len(address))
        write_u32_be(out, u32(BASIC_DELIVER))
        out.write(consumer)
        write_i64_be(out, tag)
        out.append(u8(redelivered))
        out.write(address)
        out.append(FRAME_END)
        self._content(channel, message)

    def heartbeat(self) -> None:
        write_frame(self._out, HEARTBEAT, 0, b"")
        self._written()

    def raw(self, data: bytes) -> None:
        self._out.write(data)
        self._written()

    def set_stalled(self, stalled: bool) -> None:
        self.stalled = stalled
        if not stalled:
            self._unread = 0
            self._throttle.release(UNREAD)

    def is_overrun(self) -> bool:
        return self._unread > UNREAD_MAX_BYTES

    def flush(self) -> None:
        if len(self._out) == 0:
            return
        data = self._out.getvalue()
        # A new one, or an idle connection would keep the memory of its largest batch.
        self._out = BytesWriter()
        if not self.is_open:
            return
        self.bytes_sent += len(data)
        if self.stalled:
            self._unread += len(data)
            if self.is_overrun():
                self._throttle.hold(UNREAD)
        self._socket.write(data)

    def _content(self, channel: i64, message: Message) -> None:
        body = message.body
        size: i64 = len(body)
        write_content_header(self._out, channel, message.properties, size)
        if size > self.payload_max:
            self._long_body(channel, body)
        elif size != 0:
            write_frame(self._out, BODY, channel, body)
        self._written()

    def _long_body(self, channel: i64, body: bytes) -> None:
        at: i64 = 0
        while at < len(body):
            write_frame(self._out, BODY, channel, body[at : at + self.payload_max])
            at += self.payload_max
            if len(self._out) >= WRITE_AT_BYTES:
                self.flush()

    def _written(self) -> None:
        if not self._deferred:
            self._deferred = True
            self.batch_ms = self._runtime.clock.now_ms()
            self._runtime.defer_write(self._end_batch)
        if len(self._out) >= WRITE_AT_BYTES:
            self.flush()

    def _end_batch(self) -> None:
        self._deferred = False
        self.flush()
