"""An end at a broker of AMQP 1.0: one connection, with one session and one link."""

# Interpreted: the codec and the conversions, which do most of a message's work, are compiled.

import asyncio
import logging
from contextlib import suppress
from typing import Any, Final, cast

from warrenmq import __version__
from warrenmq.bridges.ends.amqp10_links import Amqp10Sink, Amqp10Source, ClientLink
from warrenmq.bridges.ends.base import ConsumerTerms, FlowEnd
from warrenmq.bridges.ends.dialling import dial, open_in_time
from warrenmq.bridges.position import STREAM_OFFSET
from warrenmq.bridges.pump import MessageSink, MessageSource
from warrenmq.bridges.uris import BridgeUri
from warrenmq.client.errors import ClientError, RefusedError, cause_of
from warrenmq.core.message.amqp10.reading import ValueReader
from warrenmq.core.message.amqp10.values import Described, TypedValue, symbol, uint
from warrenmq.core.message.amqp10.writing import composite
from warrenmq.core.message.tables import find_field
from warrenmq.protocols.amqp10.codec import frames
from warrenmq.protocols.amqp10.codec.performatives import (
    Fields,
    describe_error,
    read_open,
    with_symbol_keys,
)

log = logging.getLogger(__name__)

_FRAME_MAX_BYTES: Final = 128 * 1024
_CLOSE_SECONDS: Final = 2.0
# In a source, after its address.
_FIELDS_BEFORE_FILTER: Final = 6
_BEAT_MIN_SECONDS: Final = 0.1
_ENDINGS: Final = {frames.DETACH: "link", frames.END: "session", frames.CLOSE: "connection"}


async def open_amqp10(uri: BridgeUri, name: str, address: str, body_max: int) -> "Amqp10End":
    """`address` is its link's source or target."""
    end = Amqp10End(uri, name, address, body_max)
    await open_in_time(end, end.connect())
    return end


class Amqp10End(FlowEnd, asyncio.Protocol):
    def __init__(self, uri: BridgeUri, name: str, address: str, body_max: int) -> None:
        super().__init__(uri)
        self._loop = asyncio.get_running_loop()
        self._name = name
        self._address = address
        self._body_max = body_max
        self._transport: asyncio.Transport | None = None
        self._link = ClientLink(self._flush_soon, self._set_reading)
        self._source: Amqp10Source | None = None
        self._sink: Amqp10Sink | None = None
        self._unread = b""
        # The protocol header that is to come next, if one is.
        self._header = b""
        # By their codes, the performatives that are waited for.
        self._answers: dict[int, asyncio.Future[Fields]] = {}
        self._beat: asyncio.TimerHandle | None = None
        self._silent_seconds = 0.0
        self._is_reading = True
        self._is_flush_due = False

    async def connect(self) -> None:
        uri = self.uri
        await dial(uri, self)
        await self._log_in()
        hostname = uri.hostname or (f"vhost:{uri.vhost}" if uri.names_vhost else uri.host)
        about: dict[str, object] = {"product": "WarrenMQ", "version": __version__}
        properties = with_symbol_keys(about | {"connection_name": self._name})
        limits = [uint(_FRAME_MAX_BYTES), None, uint(uri.heartbeat * 1000)]
        self._expect_header(frames.AMQP_HEADER)
        self._link.say(frames.OPEN, self._name, hostname, *limits, *[None] * 4, properties)
        self._link.say(frames.BEGIN, None, uint(0), *[uint(self._link.WINDOW)] * 2)
        await self._answer(frames.BEGIN)

    async def open_sink(
        self, wants_confirms: bool, address: bytes | None, trusted: bool
    ) -> MessageSink:
        self._sink = Amqp10Sink(self._link)
        await self._attach(False, not wants_confirms)
        return self._sink

    async def open_source(self, terms: ConsumerTerms) -> MessageSource:
        self._source = Amqp10Source(self._link, terms.prefetch, self._body_max)
        await self._attach(True, terms.no_ack, self._place_in(terms.arguments))
        return self._source

    async def consume(self) -> None:
        assert self._source is not None
        self._source.set_consuming(True)

    async def cancel(self) -> None:
        assert self._source is not None
        self._source.set_consuming(False)

    async def close(self) -> None:
        try:
            with suppress(ClientError):
                if self._source is not None:
                    self._source.set_consuming(False)
                    self._source.report()
                self._source = None
                self._set_reading(True)
                # RabbitMQ drops a session's last frames if its connection is closed at once.
                self._link.say(frames.END)
                await self._answer(frames.END, _CLOSE_SECONDS)
                self._link.say(frames.CLOSE)
                await self._answer(frames.CLOSE, _CLOSE_SECONDS)
        finally:
            self.abort()

    def abort(self) -> None:
        self.fail(ClientError(f"the connection to {self.uri} is closed"))

    def fail(self, error: ClientError) -> None:
        super().fail(error)
        self._link.is_writable = False
        if self._beat is not None:
            self._beat.cancel()
        if self._transport is not None:
            # Acknowledgements spare a repeat.
            self._write()
            self._transport.abort()
            self._transport = None

    async def _log_in(self) -> None:
        uri = self.uri
        self._expect_header(frames.SASL_HEADER)
        await self._answer(frames.SASL_MECHANISMS)
        mechanism = uri.sasl or ("ANONYMOUS" if uri.user is None else "PLAIN")
        response = f"\0{uri.url.user}\0{uri.url.password}" if mechanism == "PLAIN" else ""
        init = composite(frames.SASL_INIT, [symbol(mechanism), response.encode()])
        self._link.write(frames.frame(0, init, frames.SASL_FRAME))
        if (await self._answer(frames.SASL_OUTCOME)).number(0) != 0:
            raise ClientError(f"{uri} has refused the login with {mechanism}")

    def _place_in(self, arguments: bytes) -> object:
        """The offset or the time at which to carry on, in case the source is a stream."""
        field = find_field(arguments, STREAM_OFFSET.encode())
        if field is None:
            return None
        if field.is_integer():
            return field.integer()
        # No message has shown it to be a stream, and a broker without them may refuse the filter.
        about = self.server_properties
        has_streams = about.get("product") == "RabbitMQ" or "warrenmq_version" in about
        return TypedValue("timestamp", 1000 * field.integer()) if has_streams else None

    async def _attach(self, is_receiver: bool, is_settled: bool, offset: object = None) -> None:
        """`offset` is where to carry on in a stream."""
        mode = frames.SETTLED if is_settled else frames.UNSETTLED
        fields: list[object] = [self._address] if is_receiver else []
        if offset is not None:
            name = symbol("rabbitmq:stream-offset-spec")
            fields += [*[None] * _FIELDS_BEFORE_FILTER, {name: Described(name, offset)}]
        source = composite(frames.SOURCE, fields)
        target = composite(frames.TARGET, [] if is_receiver else [self._address])
        self._link.attach(self._name, is_receiver, mode, source, target)
        answer = await self._answer(frames.ATTACH)
        if answer.values[5 if is_receiver else 6] is None:
            # The detach that follows says why, and so fails the end.
            await self._answer(frames.FLOW)
            raise ClientError(f"{self.uri} has refused a link to '{self._address}'")

    def _expect_header(self, header: bytes) -> None:
        self._header = header
        self._link.write(header)

    async def _answer(self, code: int, seconds: float | None = None) -> Fields:
        answer: asyncio.Future[Fields] = self._loop.create_future()
        self._answers[code] = answer
        seconds = seconds or self.uri.timeout_ms / 1000
        awaited: list[asyncio.Future[Any]] = [answer, self.failure]
        await asyncio.wait(awaited, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        if answer.done():
            return answer.result()
        self.fail(ClientError(f"{self.uri} has not answered in {seconds:g} s"))
        raise self.failure.result()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._silent_seconds = 0.0
        try:
            self._read(self._unread + data)
        except ClientError as error:
            self.fail(error)
        except ValueError as error:
            self.fail(ClientError(f"{self.uri} has sent what is not AMQP 1.0: {error}"))
        except Exception:
            log.exception("the connection to %s has failed", self.uri)
            self.fail(ClientError("an internal error, which the log has"))

    def connection_lost(self, error: Exception | None) -> None:
        self._transport = None
        cause = "it was closed there" if error is None else cause_of(error)
        self.fail(ClientError(f"lost the connection to {self.uri}: {cause}"))

    def pause_writing(self) -> None:
        self._link.is_writable = False

    def resume_writing(self) -> None:
        self._link.is_writable = self._transport is not None
        self._flush_soon()

    def _read(self, data: bytes) -> None:
        at, reader = 0, ValueReader()
        while len(data) - at >= frames.HEADER_BYTES and self._transport is not None:
            if self._header:
                if not data.startswith(self._header, at):
                    raise ValueError(f"its header is {data[at : at + frames.HEADER_BYTES]!r}")
                at, self._header = at + frames.HEADER_BYTES, b""
                continue
            size, offset = int.from_bytes(data[at : at + 4]), 4 * data[at + 4]
            if not frames.HEADER_BYTES <= offset <= size <= _FRAME_MAX_BYTES:
                if data.startswith(frames.AMQP_HEADER, at):
                    # It need not wait for ours.
                    break
                raise ValueError(f"a frame has {size} bytes")
            if at + size > len(data):
                break
            if offset < size:
                reader.start(data, at + offset, at + size)
                self._take(reader, at + size)
            at += size
        self._unread = data[at:]

    def _take(self, reader: ValueReader, end: int) -> None:
        code, link = reader.descriptor(frames.DESCRIPTOR_NAMES), self._link
        if code == frames.TRANSFER:
            link.next_incoming_id += 1
            if self._source is not None:
                self._source.take_transfer(reader, end)
            return
        fields = Fields("a frame", reader.value())
        if code == frames.DISPOSITION and self._sink is not None:
            self._sink.take_disposition(fields)
        elif code == frames.OPEN:
            self._opened(fields)
        elif code in (frames.BEGIN, frames.ATTACH, frames.FLOW):
            link.take(code, fields)
        if code in self._answers:
            self._answers.pop(code).set_result(fields)
        elif code in _ENDINGS:
            why = describe_error(fields.values[2 if code == frames.DETACH else 0]) or "no reason"
            kind = ClientError if code == frames.CLOSE else RefusedError
            raise kind(f"{self.uri} has ended the {_ENDINGS[code]}: {why}")

    def _opened(self, fields: Fields) -> None:
        opened = read_open(fields.values)
        self.server_properties = opened.properties
        self._link.frame_max = max(frames.FRAME_MIN_BYTES, min(opened.frame_max, _FRAME_MAX_BYTES))
        intervals = [each for each in (opened.idle_ms / 1000, self.uri.heartbeat) if each]
        if intervals:
            self._keep_alive(max(_BEAT_MIN_SECONDS, min(intervals) / 2))

    def _keep_alive(self, seconds: float) -> None:
        # Counted, not timed, so that a stall of our own loop is not taken for the peer's silence.
        self._silent_seconds = self._silent_seconds + seconds if self._is_reading else 0.0
        if 0 < 2 * self.uri.heartbeat < self._silent_seconds:
            self.fail(ClientError(f"lost the connection to {self.uri}: it has gone silent"))
        elif not self.failure.done():
            self._link.write(frames.EMPTY_FRAME)
            self._beat = self._loop.call_later(seconds, self._keep_alive, seconds)

    def _set_reading(self, is_reading: bool) -> None:
        if self._transport is not None and is_reading != self._is_reading:
            self._is_reading = is_reading
            (self._transport.resume_reading if is_reading else self._transport.pause_reading)()

    def _flush_soon(self) -> None:
        if not self._is_flush_due:
            self._is_flush_due = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        self._write()
        self._is_flush_due = False
        if self._sink is not None and self._sink.pump is not None:
            self._sink.pump.drain()

    def _write(self) -> None:
        if self._source is not None:
            self._source.report()
        output = self._link.take_output()
        if output and self._transport is not None and not self._transport.is_closing():
            self._transport.write(output)
