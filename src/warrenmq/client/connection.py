"""The client's side of a connection, without I/O: the frame reader, the handshake and closing."""

from typing import Final

from librt.strings import BytesWriter, read_u32_be
from mypy_extensions import i64

from warrenmq.client.errors import ClientError, RefusedError, cause_of
from warrenmq.client.requests import Request, table, text
from warrenmq.client.url import BrokerUrl
from warrenmq.core.message.tables import decode_table
from warrenmq.protocols.amqp091.codec import methods
from warrenmq.protocols.amqp091.codec.arguments import Arguments, long, long_string, short
from warrenmq.protocols.amqp091.codec.errors import FrameError
from warrenmq.protocols.amqp091.codec.frames import (
    FRAME_END,
    HEADER,
    METHOD,
    OVERHEAD,
    PAYLOAD_AT,
    PROTOCOL_HEADER,
    write_method,
)

CHANNEL: Final = 1
NO_FRAME: Final = 0
# The most that a driver reads at once.
READ_MAX_BYTES: Final = 256 * 1024

_FRAME_MAX_BYTES: Final = 128 * 1024
# A content header cannot be split, so a broker may send one that is larger than it agreed to.
_HEADER_MAX_BYTES: Final = 16 * 1024 * 1024
_CONNECTION_CLASS: Final = 10
# NOT_ALLOWED and NOT_IMPLEMENTED close the connection, but are about one vhost or queue.
_REFUSALS: Final = (530, 540)
_CAPABILITIES: Final = (
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "publisher_confirms",
)


class ClientConnection:
    """A connection with one channel. A driver sends what is in `out`, and feeds it what arrives.

    Its user steps through the frames, and passes each method that it was not waiting for to
    `handle_method`. That is also what drives the handshake, which ends with channel.open-ok.
    No heartbeat is ever sent, so a connection that asks for them must not outlast two.
    """

    def __init__(self, url: BrokerUrl, vhost: str, name: str, heartbeat: int) -> None:
        self.url = url
        self.server_properties: dict[str, object] = {}
        self.frame_max: i64 = _FRAME_MAX_BYTES
        # Both may be changed until the broker has answered.
        self.channel_max = CHANNEL
        self.mechanism = "PLAIN"
        # Why the broker has stopped reading, if it has said so.
        self.blocked_by = ""
        self.is_closed = False
        self.is_channel_closed = False
        self.out = BytesWriter()
        # The current frame's payload is data[start:end].
        self.data = b""
        self.start: i64 = 0
        self.end: i64 = 0
        self._next: i64 = 0
        self._vhost = vhost
        self._name = name
        self._heartbeat = heartbeat
        self.out.write(PROTOCOL_HEADER)

    def send(self, request: Request) -> None:
        channel = 0 if request.method >> 16 == _CONNECTION_CLASS else CHANNEL
        write_method(self.out, channel, request.method, request.arguments)

    def feed(self, received: bytes | memoryview) -> None:
        """Nothing, as from a socket, is the end of the stream."""
        if not received:
            raise ClientError(f"{self.url} closed the connection")
        self.data = self.data[self._next :] + received
        self._next = 0

    def next_frame(self) -> i64:
        """Step to the next frame and return its type, or NO_FRAME if it is not all here."""
        data, at = self.data, self._next
        if at + OVERHEAD > len(data):
            return NO_FRAME
        size = i64(read_u32_be(data, at + 3))
        if size > _FRAME_MAX_BYTES and (data[at] != HEADER or size > _HEADER_MAX_BYTES):
            raise self._not_amqp()
        end = at + PAYLOAD_AT + size
        if end >= len(data):
            return NO_FRAME
        kind: i64 = data[at]
        if data[end] != FRAME_END or kind == NO_FRAME or (kind == METHOD and size < 4):
            raise self._not_amqp()
        self.start = at + PAYLOAD_AT
        self.end = end
        self._next = end + 1
        return kind

    def method(self) -> i64:
        return i64(read_u32_be(self.data, self.start))

    def payload(self) -> bytes:
        return self.data[self.start : self.end]

    def arguments(self) -> Arguments:
        return Arguments(self.payload())

    def handle_method(self) -> None:
        """Answer the current method if it is about the connection or the channel itself."""
        method = self.method()
        try:
            if method == methods.CONNECTION_START:
                self._log_in(self.arguments())
            elif method == methods.CONNECTION_TUNE:
                self._tune(self.arguments())
            elif method == methods.CONNECTION_OPEN_OK:
                self.send(Request(methods.CHANNEL_OPEN, text("")))
            elif method == methods.CONNECTION_BLOCKED:
                self.blocked_by = self.arguments().short_string().decode(errors="replace")
            elif method == methods.CONNECTION_UNBLOCKED:
                self.blocked_by = ""
            elif method in (methods.CONNECTION_CLOSE, methods.CHANNEL_CLOSE):
                raise self._closed_by_broker(self.arguments())
        except FrameError:
            raise self._not_amqp() from None

    def _log_in(self, start: Arguments) -> None:
        start.short()
        self.server_properties = decode_table(start.table())
        capabilities = dict.fromkeys(_CAPABILITIES, True)
        about = table(
            {"product": self._name, "connection_name": self._name, "capabilities": capabilities}
        )
        secret = f"\0{self.url.user}\0{self.url.password}" if self.mechanism == "PLAIN" else ""
        login = text(self.mechanism) + long_string(secret.encode())
        self.send(Request(methods.CONNECTION_START_OK, about + login + text("en_US")))

    def _tune(self, offer: Arguments) -> None:
        offer.short()
        self.frame_max = min(offer.long() or _FRAME_MAX_BYTES, _FRAME_MAX_BYTES)
        limits = short(self.channel_max) + long(self.frame_max) + short(self._heartbeat)
        self.send(Request(methods.CONNECTION_TUNE_OK, limits))
        self.send(Request(methods.CONNECTION_OPEN, text(self._vhost) + text("") + b"\x00"))

    def _closed_by_broker(self, close: Arguments) -> ClientError:
        code, reason = close.short(), close.short_string().decode(errors="replace")
        self.send(Request(close.method + 1, b""))
        self.is_channel_closed = True
        self.is_closed = close.method == methods.CONNECTION_CLOSE
        kind = ClientError if self.is_closed and code not in _REFUSALS else RefusedError
        return kind(f"{self.url} answered {code} {reason}")

    def _lost(self, error: Exception) -> ClientError:
        return ClientError(f"lost the connection to {self.url}: {cause_of(error)}")

    def _not_amqp(self) -> ClientError:
        return ClientError(f"{self.url} does not speak AMQP 0-9-1")
