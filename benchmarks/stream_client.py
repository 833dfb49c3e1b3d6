"""A load generator for the stream protocol, which works by the frame and never by the message."""

import socket
import struct
import time
from typing import Final, Self

from benchmarks.client import BenchmarkError
from benchmarks.rabbitmq import LOOPBACK
from warrenmq.protocols.stream import codes
from warrenmq.protocols.stream.fields import (
    CommandFields,
    array,
    frame,
    long,
    long_long,
    pairs,
    short,
    string,
)

BATCH_MESSAGES: Final = 100
UNCONFIRMED_MAX: Final = 10_000
CREDIT_CHUNKS: Final = 10

_TIMEOUT_SECONDS: Final = 60
_BUFFER_BYTES: Final = 16 * 1024 * 1024
_READ_MAX_BYTES: Final = 1024 * 1024
_HEADER: Final = struct.Struct(">IH")
_COUNT: Final = struct.Struct(">I")
# From the start of a frame: a confirm's number of ids, and a delivery's number of messages.
_CONFIRMED_AT: Final = 9
_RECORDS_AT: Final = 13
_AFTER_CORRELATION: Final = 12
_AMQP_DATA_SECTION: Final = b"\x00\x53\x75\xb0"
_FROM_FIRST: Final = short(1)


class StreamLoader:
    def __init__(self, port: int) -> None:
        self._socket = socket.create_connection((LOOPBACK, port), _TIMEOUT_SECONDS)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._buffer = memoryview(bytearray(_BUFFER_BYTES))
        self._at = self._end = 0
        self._low_water = 1

    def __enter__(self) -> Self:
        self._call(codes.PEER_PROPERTIES, pairs({"product": "benchmark"}))
        self._call(codes.SASL_HANDSHAKE)
        secret = b"\0guest\0guest"
        self._call(codes.SASL_AUTHENTICATE, string("PLAIN") + long(len(secret)) + secret)
        self._await(codes.TUNE)
        self._socket.sendall(frame(codes.TUNE, long(1024 * 1024) + long(0)))
        self._call(codes.OPEN, string("/"))
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def create(self, stream: str) -> None:
        """It is led by this node."""
        self._call(codes.CREATE, string(stream) + pairs({"queue-leader-locator": "client-local"}))

    def copies_of(self, stream: str) -> int:
        """The nodes that clients are told of."""
        return self._ask(codes.METADATA, array([string(stream)])).count()

    def length_of(self, stream: str) -> int:
        fields = self._call(codes.STREAM_STATS, string(stream))
        stats = {fields.string(): fields.long_long(signed=True) for _ in range(fields.count())}
        return stats["committed_offset"] + 1

    def publish(self, stream: str, size: int, count: int, seconds: float) -> int:
        """Until either is reached. Returns how many messages were sent, which are all confirmed."""
        self._call(codes.DECLARE_PUBLISHER, b"\0" + string("") + string(stream))
        message = _AMQP_DATA_SECTION + long(size) + bytes(size)
        # A publisher without a name may use its ids again.
        entries = [long_long(n) + long(len(message)) + message for n in range(BATCH_MESSAGES)]
        batch = frame(codes.PUBLISH, b"\0" + array(entries))
        sent = confirmed = 0
        deadline = time.monotonic() + seconds
        while (goes_on := sent < count and time.monotonic() < deadline) or confirmed < sent:
            if goes_on and sent - confirmed < UNCONFIRMED_MAX:
                self._socket.sendall(batch)
                sent += BATCH_MESSAGES
            else:
                confirmed += self._count_in(self._await(codes.PUBLISH_CONFIRM) + _CONFIRMED_AT)
        self._call(codes.DELETE_PUBLISHER, b"\0")
        return sent

    def replay(self, stream: str, count: int) -> int:
        """Read `count` messages from the start, with a credit for each chunk."""
        self._call(codes.SUBSCRIBE, b"\0" + string(stream) + _FROM_FIRST + short(CREDIT_CHUNKS))
        credit, read = frame(codes.CREDIT, b"\0" + short(1)), 0
        while read < count:
            read += self._count_in(self._await(codes.DELIVER) + _RECORDS_AT)
            self._socket.sendall(credit)
        self._call(codes.UNSUBSCRIBE, b"\0")
        return read

    def _ask(self, key: int, content: bytes) -> CommandFields:
        self._socket.sendall(frame(key, long(1) + content))
        at = self._await(key | codes.RESPONSE) + _AFTER_CORRELATION
        return CommandFields(bytes(self._buffer[at : self._at]))

    def _call(self, key: int, content: bytes = b"") -> CommandFields:
        fields = self._ask(key, content)
        if (code := fields.short()) != codes.OK:
            raise BenchmarkError(f"stream command {key:#04x} was refused with code {code:#04x}")
        return fields

    def _count_in(self, at: int) -> int:
        count: int = _COUNT.unpack_from(self._buffer, at)[0]
        return count

    def _await(self, wanted: int) -> int:
        """Where the next such frame begins in the buffer. It stays until the next call."""
        while True:
            self._need(_HEADER.size)
            size, key = _HEADER.unpack_from(self._buffer, self._at)
            self._need(4 + size)
            self._at += 4 + size
            if key == wanted:
                return int(self._at - 4 - size)
            if key not in (codes.HEARTBEAT, codes.DELIVER):
                raise BenchmarkError(f"the broker sent stream command {key:#04x}")

    def _need(self, size: int) -> None:
        buffer = self._buffer
        while self._end - self._at < size:
            # So that what is read stays in the processor's cache.
            if self._at > _READ_MAX_BYTES:
                unread = self._end - self._at
                buffer[:unread] = buffer[self._at : self._end]
                self._at, self._end = 0, unread
            # Over loopback, the sender pays for waking us. So we wake only for a whole frame.
            missing = min(size - (self._end - self._at), _READ_MAX_BYTES)
            if missing != self._low_water:
                self._low_water = missing
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, missing)
            read = self._socket.recv_into(buffer[self._end : self._end + _READ_MAX_BYTES])
            if read == 0:
                raise BenchmarkError("the broker closed the stream connection")
            self._end += read
