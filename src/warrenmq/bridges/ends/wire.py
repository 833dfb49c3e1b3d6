"""A message's path through a connection to another broker, over AMQP 0-9-1."""

from collections.abc import Callable
from typing import Final, final

from librt.strings import (
    BytesWriter,
    read_i64_be,
    read_u16_be,
    write_i64_be,
    write_u16_be,
    write_u32_be,
)
from mypy_extensions import i64

from warrenmq.bridges.pump import NACKED, MessageSink, MessageSource, Transit, no_queue_at
from warrenmq.client.connection import CHANNEL, NO_FRAME, ClientConnection
from warrenmq.client.errors import ClientError
from warrenmq.client.url import BrokerUrl
from warrenmq.core.message.message import NO_TTL, Message
from warrenmq.protocols.amqp091.codec import methods
from warrenmq.protocols.amqp091.codec.frames import (
    BODY,
    BODY_SIZE_AT,
    FRAME_END,
    HEADER,
    HEARTBEAT,
    METHOD,
    OVERHEAD,
    PROPERTIES_AT,
    begin_frame,
    write_content_header,
    write_frame,
)

# This much is written without waiting for the turn's end, so that the other broker stores the
# start of a prefetch while we encode the rest.
WRITE_AT_BYTES: Final = 128 * 1024

# What the next frame of the messages' channel must be.
_ANY: Final = 0
# A frame's channel is this far before its payload.
_CHANNEL_BEFORE: Final = 6


@final
class BridgeWire(ClientConnection):
    """Reads deliveries and confirms on the first channel. Other methods go to `on_method`."""

    def __init__(
        self,
        url: BrokerUrl,
        vhost: str,
        name: str,
        heartbeat: int,
        body_max: int,
        on_method: Callable[[int], None],
        on_output: Callable[[], None],
    ) -> None:
        """`on_method` gets the channel. `on_output` asks for one `take_output`, soon."""
        super().__init__(url, vhost, name, heartbeat)
        self.source: RemoteSource | None = None
        self.sink: RemoteSink | None = None
        # Large bodies and what precedes them. They leave before `out`, and are not copied.
        self._parts: list[bytes | memoryview] = []
        self._body_max: i64 = body_max
        self._on_method = on_method
        self._on_output = on_output
        self._has_output = False
        # The message that is being read. A returned one has no tag.
        self._expected: i64 = _ANY
        self._tag: i64 = 0
        self._redelivered = False
        self._address = b""
        self._properties = b""
        self._missing: i64 = 0
        self._body = BytesWriter()

    def note_output(self) -> None:
        if not self._has_output:
            self._has_output = True
            self._on_output()

    def take_output(self) -> list[bytes | memoryview]:
        self.write_acks()
        self._set_aside()
        parts, self._parts = self._parts, []
        self._has_output = False
        return parts

    def write_acks(self) -> None:
        if self.source is not None:
            self.source.write_cumulative_ack()

    def write_heartbeat(self) -> None:
        write_frame(self.out, HEARTBEAT, 0, b"")
        self.note_output()

    def write_large_body(self, body: bytes) -> None:
        view, step = memoryview(body), self.frame_max - OVERHEAD
        for start in range(0, len(body), step):
            part = view[start : start + step]
            begin_frame(self.out, BODY, CHANNEL, len(part))
            self._set_aside()
            self._parts.append(part)
            self.out.append(FRAME_END)

    def read(self, received: bytes) -> None:
        self.feed(received)
        try:
            while (kind := self.next_frame()) != NO_FRAME:
                channel = i64(read_u16_be(self.data, self.start - _CHANNEL_BEFORE))
                if channel != CHANNEL:
                    if kind == METHOD:
                        self._on_method(channel)
                elif kind == METHOD and self._expected == _ANY:
                    self._read_method()
                elif kind != self._expected:
                    raise self._not_amqp()
                elif kind == HEADER:
                    self._read_header()
                else:
                    self._read_body()
        except IndexError:
            raise self._not_amqp() from None

    def _set_aside(self) -> None:
        if len(self.out) != 0:
            self._parts.append(self.out.getvalue())
            self.out.truncate(0)

    def _read_method(self) -> None:
        data, at, method = self.data, self.start + 4, self.method()
        sink = self.sink
        if method == methods.BASIC_DELIVER:
            at += 1 + i64(data[at])
            self._tag = read_i64_be(data, at)
            self._redelivered = data[at + 8] != 0
            self._read_address(at + 9)
        elif sink is None:
            self._on_method(CHANNEL)
        elif method in (methods.BASIC_ACK, methods.BASIC_NACK):
            if at + 9 != self.end:
                raise self._not_amqp()
            sink.confirm(read_i64_be(data, at), data[at + 8] & 1 != 0, method == methods.BASIC_ACK)
        elif method == methods.BASIC_RETURN:
            self._tag = 0
            self._read_address(at + 3 + i64(data[at + 2]))
            sink.returned(self._address)
        else:
            self._on_method(CHANNEL)

    def _read_address(self, at: i64) -> None:
        data = self.data
        key_at = at + 1 + i64(data[at])
        if key_at + 1 + i64(data[key_at]) != self.end:
            raise self._not_amqp()
        self._address = data[at : self.end]
        self._expected = HEADER

    def _read_header(self) -> None:
        size = read_i64_be(self.data, self.start + BODY_SIZE_AT)
        if size < 0 or self.end - self.start < PROPERTIES_AT + 2:
            raise self._not_amqp()
        if size > self._body_max and self._tag != 0:
            raise ClientError(
                f"{self.url} sent a message of {size} bytes, "
                f"and max_message_size is {self._body_max} here"
            )
        self._properties = self.data[self.start + PROPERTIES_AT : self.end]
        self._missing = size
        self._expected = BODY
        if size == 0:
            self._deliver(b"")

    def _read_body(self) -> None:
        self._missing -= self.end - self.start
        if self._missing < 0:
            raise self._not_amqp()
        if self._missing == 0 and len(self._body) == 0:
            self._deliver(self.payload())
            return
        if self._tag != 0:
            self._body.write(self.payload())
        if self._missing == 0:
            body = self._body.getvalue()
            self._body = BytesWriter()
            self._deliver(body)

    def _deliver(self, body: bytes) -> None:
        self._expected = _ANY
        pump = None if self.source is None else self.source.pump
        if self._tag != 0 and pump is not None:
            message = Message(self._address, self._properties, body, False, 0, NO_TTL)
            pump.take(Transit(message, self._tag, None), self._redelivered)


@final
class RemoteSource(MessageSource):
    """A consumer at another broker. One acknowledgement a turn covers all that are in order."""

    def __init__(self, wire: BridgeWire, no_ack: bool, set_reading: Callable[[bool], None]) -> None:
        super().__init__()
        self._wire = wire
        self._no_ack = no_ack
        self._set_reading = set_reading
        # Every tag up to this one is done with.
        self._through: i64 = 0
        # Those above it that have been acknowledged singly, as runs from first to last and back.
        self._run_last: dict[int, int] = {}
        self._run_first: dict[int, int] = {}
        # The tag for the next cumulative acknowledgement. It must not have had one of its own.
        self._due: i64 = 0

    def ack(self, transit: Transit) -> None:
        if self._no_ack:
            return
        tag = last = transit.tag
        if self._run_last and tag + 1 in self._run_last:
            last = self._run_last.pop(tag + 1)
            del self._run_first[last]
        if tag == self._through + 1:
            self._through, self._due = last, tag
        else:
            first = self._run_first.pop(tag - 1, tag)
            self._run_last[first], self._run_first[last] = last, first
            self._write_ack(tag, False)
        self._wire.note_output()

    def set_paused(self, is_paused: bool) -> None:
        self._set_reading(not is_paused)

    def write_cumulative_ack(self) -> None:
        if self._due != 0:
            self._write_ack(self._due, True)
            self._due = 0

    def _write_ack(self, tag: i64, multiple: bool) -> None:
        out = self._wire.out
        begin_frame(out, METHOD, CHANNEL, 13)
        write_u32_be(out, methods.BASIC_ACK)
        write_i64_be(out, tag)
        out.append(1 if multiple else 0)
        out.append(FRAME_END)


@final
class RemoteSink(MessageSink):
    """A publisher at another broker."""

    def __init__(self, wire: BridgeWire, write: Callable[[], None]) -> None:
        """`write` gives the wire's output to the socket now."""
        super().__init__()
        self._wire = wire
        self._write = write
        # False while the socket is behind, and once it is lost.
        self.is_writable = True
        self._unconfirmed: dict[int, Transit] = {}
        self._issued: i64 = 0
        # No tag up to this one is unconfirmed.
        self._through: i64 = 0
        # A return has no tag, so it stands for all that had been sent to its address by then.
        self._returned: dict[bytes, int] = {}

    def is_ready(self) -> bool:
        return self.is_writable and not self._wire.blocked_by

    def obstacle(self) -> str:
        reason = self._wire.blocked_by
        return f"the destination has blocked publishers: {reason}" if reason else ""

    def publish(self, transit: Transit, wants_confirm: bool) -> None:
        wire, address, message = self._wire, transit.address, transit.message
        out = wire.out
        begin_frame(out, METHOD, CHANNEL, 7 + len(address))
        write_u32_be(out, methods.BASIC_PUBLISH)
        write_u16_be(out, 0)
        out.write(address)
        # Mandatory, if it is for a queue by name.
        out.append(1 if wants_confirm and address[0] == 0 else 0)
        out.append(FRAME_END)
        write_content_header(out, CHANNEL, message.properties, message.size)
        is_large = message.size > wire.frame_max - OVERHEAD
        if is_large:
            wire.write_large_body(message.body)
        elif message.size != 0:
            write_frame(out, BODY, CHANNEL, message.body)
        if is_large or len(out) >= WRITE_AT_BYTES:
            self._write()
        else:
            wire.note_output()
        if wants_confirm:
            self._issued += 1
            self._unconfirmed[self._issued] = transit
        elif self.pump is not None:
            self.pump.accepted(transit)

    def returned(self, address: bytes) -> None:
        if self._unconfirmed:
            self._returned[address] = self._issued

    def confirm(self, tag: i64, multiple: bool, is_accepted: bool) -> None:
        if not multiple:
            self._confirm_one(tag, is_accepted)
            if tag == self._through + 1:
                self._through = tag
            return
        last = self._issued if tag == 0 else min(tag, self._issued)
        if not self._unconfirmed:
            return
        # The keys are in rising order, so this skips what was confirmed singly.
        first: i64 = max(self._through + 1, next(iter(self._unconfirmed)))
        self._through = max(self._through, last)
        for each in range(first, last + 1):
            self._confirm_one(each, is_accepted)

    def _confirm_one(self, tag: i64, is_accepted: bool) -> None:
        transit, pump = self._unconfirmed.pop(tag, None), self.pump
        if transit is None or pump is None:
            return
        is_returned = False
        if self._returned:
            is_returned = tag <= self._returned.get(transit.address, 0)
            if not self._unconfirmed:
                self._returned.clear()
        if is_returned:
            pump.refused(transit, no_queue_at(transit.address))
        elif is_accepted:
            pump.accepted(transit)
        else:
            pump.refused(transit, NACKED)
