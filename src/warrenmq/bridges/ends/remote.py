"""An end at another broker: the socket, its heartbeats, and the requests that are not messages."""

# Interpreted: `wire` has the path of a message.

import asyncio
import logging
import ssl
from contextlib import suppress
from typing import Any, Final

from warrenmq.bridges.ends.base import ConsumerTerms, End, MissingError
from warrenmq.bridges.ends.dialling import dial, open_in_time
from warrenmq.bridges.ends.wire import BridgeWire, RemoteSink, RemoteSource
from warrenmq.bridges.pump import MessageSink, MessageSource
from warrenmq.bridges.uris import BridgeUri
from warrenmq.client import requests
from warrenmq.client.connection import CHANNEL
from warrenmq.client.errors import ClientError, RefusedError, cause_of
from warrenmq.client.requests import QueueDepth, Request, text
from warrenmq.core.broker.settings import ClientSettings
from warrenmq.core.message.message import split_address
from warrenmq.protocols.amqp091.codec import methods
from warrenmq.protocols.amqp091.codec.arguments import Arguments, long_string, short_string
from warrenmq.protocols.amqp091.codec.errors import FrameError
from warrenmq.protocols.amqp091.codec.frames import FRAME_MIN_BYTES, write_method

log = logging.getLogger(__name__)

# Requests have a channel of their own, since a refusal closes it.
_REQUESTS: Final = CHANNEL + 1
_ANSWER_SECONDS: Final = 60.0
_CLOSE_SECONDS: Final = 2.0
# Heartbeats are sent twice as often as agreed, so this is two of the peer's.
_SILENT_BEATS_MAX: Final = 4
_NOT_FOUND: Final = 404
_NO_TICKET: Final = b"\x00\x00"


async def open_remote(
    uri: BridgeUri, name: str, body_max: int = ClientSettings.max_message_size
) -> "RemoteEnd":
    """`name` is what the other broker lists the connection as."""
    end = RemoteEnd(uri, name, body_max)
    await open_in_time(end, end.connect())
    return end


class RemoteEnd(End, asyncio.Protocol):
    """An AMQP 0-9-1 connection."""

    def __init__(self, uri: BridgeUri, name: str, body_max: int) -> None:
        super().__init__(uri)
        self._loop = asyncio.get_running_loop()
        self._wire = BridgeWire(
            uri.url, uri.vhost, name, uri.heartbeat, body_max, self._on_method, self._flush_soon
        )
        self._wire.channel_max, self._wire.mechanism = _REQUESTS, uri.mechanism
        self._transport: asyncio.Transport | None = None
        self._beat: asyncio.TimerHandle | None = None
        self._silent_beats = 0
        self._is_reading = True
        self._terms: ConsumerTerms | None = None
        self._is_request_channel_open = False
        self._requesting = asyncio.Lock()
        # By channel: the answer to the one request that it may have open.
        self._answers: dict[int, asyncio.Future[Arguments | ClientError]] = {}

    async def connect(self) -> None:
        uri = self.uri
        opened = self._answers[CHANNEL] = self._loop.create_future()
        await dial(uri, self)
        await self._answer(opened)
        self.server_properties = self._wire.server_properties
        if uri.heartbeat:
            self._send_heartbeat()

    async def close(self) -> None:
        try:
            with suppress(ClientError, TimeoutError):
                async with asyncio.timeout(_CLOSE_SECONDS):
                    self._wire.write_acks()
                    self._wire.source = None
                    self._set_reading(True)
                    await self._call(CHANNEL, requests.close(methods.CHANNEL_CLOSE))
                    await self._call(0, requests.close(methods.CONNECTION_CLOSE))
        finally:
            self.abort()

    def abort(self) -> None:
        self.fail(ClientError(f"the connection to {self.uri} is closed"))

    def fail(self, error: ClientError) -> None:
        super().fail(error)
        if self._wire.sink is not None:
            self._wire.sink.is_writable = False
        if self._beat is not None:
            self._beat.cancel()
        while self._answers:
            self._answers.popitem()[1].set_result(error)
        if self._transport is not None:
            # It may be the answer to a close, or acknowledgements that spare a repeat.
            self._write()
            self._transport.abort()
            self._transport = None

    # Requests.

    async def declare_queue(
        self,
        name: str,
        arguments: bytes = b"",
        *,
        durable: bool = True,
        exclusive: bool = False,
        auto_delete: bool = False,
    ) -> str:
        fields = text(name), _bits(False, durable, exclusive, auto_delete), long_string(arguments)
        return (await self._request(methods.QUEUE_DECLARE, *fields)).name()

    async def inspect_queue(self, name: str) -> QueueDepth:
        fields = text(name), _bits(True), long_string(b"")
        return requests.read_depth(await self._request(methods.QUEUE_DECLARE, *fields))

    async def delete_queue(
        self, name: str, *, if_unused: bool = False, if_empty: bool = False
    ) -> None:
        await self._request(methods.QUEUE_DELETE, text(name), _bits(if_unused, if_empty))

    async def declare_exchange(
        self,
        name: str,
        kind: str,
        arguments: bytes = b"",
        *,
        durable: bool = True,
        auto_delete: bool = False,
        internal: bool = False,
    ) -> None:
        flags, table = _bits(False, durable, auto_delete, internal), long_string(arguments)
        await self._request(methods.EXCHANGE_DECLARE, text(name), text(kind), flags, table)

    async def inspect_exchange(self, name: str) -> None:
        fields = text(name), text("direct"), _bits(True), long_string(b"")
        await self._request(methods.EXCHANGE_DECLARE, *fields)

    async def delete_exchange(self, name: str, *, if_unused: bool = False) -> None:
        await self._request(methods.EXCHANGE_DELETE, text(name), _bits(if_unused))

    async def bind(
        self,
        source: str,
        destination: str,
        key: bytes,
        arguments: bytes = b"",
        *,
        to_queue: bool = True,
    ) -> None:
        method = methods.QUEUE_BIND if to_queue else methods.EXCHANGE_BIND
        ends = text(destination) + text(source) + short_string(key)
        await self._request(method, ends, _bits(), long_string(arguments))

    async def unbind(
        self,
        source: str,
        destination: str,
        key: bytes,
        arguments: bytes = b"",
        *,
        to_queue: bool = True,
    ) -> None:
        method = methods.QUEUE_UNBIND if to_queue else methods.EXCHANGE_UNBIND
        ends = text(destination) + text(source) + short_string(key)
        await self._request(method, ends, b"" if to_queue else _bits(), long_string(arguments))

    async def open_sink(
        self, wants_confirms: bool, address: bytes | None, trusted: bool
    ) -> MessageSink:
        if address is not None and (exchange := split_address(address)[0]):
            await self.inspect_exchange(exchange.decode())
        if wants_confirms:
            await self._call(CHANNEL, requests.select_confirms())
        self._wire.sink = RemoteSink(self._wire, self._write)
        return self._wire.sink

    async def open_source(self, terms: ConsumerTerms) -> MessageSource:
        self._terms = terms
        if not terms.no_ack:
            await self._call(CHANNEL, requests.limit_prefetch(terms.prefetch))
        self._wire.source = RemoteSource(self._wire, terms.no_ack, self._set_reading)
        return self._wire.source

    async def consume(self) -> None:
        terms = self._terms
        assert terms is not None
        names = _NO_TICKET + text(terms.queue) + text(terms.tag)
        fields = names + _bits(False, terms.no_ack) + long_string(terms.arguments)
        await self._call(CHANNEL, Request(methods.BASIC_CONSUME, fields))

    async def cancel(self) -> None:
        assert self._terms is not None
        await self._call(CHANNEL, Request(methods.BASIC_CANCEL, text(self._terms.tag) + _bits()))

    async def _request(self, method: int, *fields: bytes) -> Arguments:
        async with self._requesting:
            await self._await_turn(_REQUESTS)
            if not self._is_request_channel_open:
                await self._call(_REQUESTS, Request(methods.CHANNEL_OPEN, text("")))
            return await self._call(_REQUESTS, Request(method, b"".join([_NO_TICKET, *fields])))

    async def _await_turn(self, channel: int) -> None:
        """A request whose caller was cancelled is still answered."""
        while channel in self._answers:
            with suppress(RefusedError):
                await self._answer(self._answers[channel])

    async def _call(self, channel: int, request: Request) -> Arguments:
        await self._await_turn(channel)
        if self.failure.done():
            raise self.failure.result()
        answer = self._answers[channel] = self._loop.create_future()
        self._send(channel, request)
        return await self._answer(answer)

    async def _answer(self, answer: asyncio.Future[Arguments | ClientError]) -> Arguments:
        while not answer.done():
            await asyncio.wait([answer], timeout=_ANSWER_SECONDS)
            if not answer.done() and self._is_reading and not self._wire.blocked_by:
                self.fail(ClientError(f"{self.uri} has not answered in {_ANSWER_SECONDS:g} s"))
        result = answer.result()
        if isinstance(result, ClientError):
            raise result
        return result

    def _send(self, channel: int, request: Request) -> None:
        write_method(self._wire.out, channel, request.method, request.arguments)
        self._wire.note_output()

    def _on_method(self, channel: int) -> None:
        wire = self._wire
        arguments = wire.arguments()
        method = arguments.method
        if method == methods.CHANNEL_CLOSE:
            self._channel_closed(channel, arguments)
        elif method == methods.BASIC_CANCEL:
            raise ClientError(f"{self.uri} cancelled the consumer, as its queue is gone")
        elif channel == 0 and method != methods.CONNECTION_CLOSE_OK:
            try:
                wire.handle_method()
            except ValueError:
                raise FrameError("a malformed table") from None
            if wire.frame_max < FRAME_MIN_BYTES:
                raise FrameError("too small a frame_max")
            wire.note_output()
        elif channel in self._answers:
            self._is_request_channel_open |= channel == _REQUESTS
            self._answers.pop(channel).set_result(arguments)

    def _channel_closed(self, channel: int, close: Arguments) -> None:
        code, reason = close.short(), close.short_string().decode(errors="replace")
        self._send(channel, Request(methods.CHANNEL_CLOSE_OK, b""))
        kind = MissingError if code == _NOT_FOUND else RefusedError
        error = kind(f"{self.uri} answered {code} {reason}")
        if channel != _REQUESTS:
            raise error
        self._is_request_channel_open = False
        if channel in self._answers:
            self._answers.pop(channel).set_result(error)

    # The socket.

    def connection_made(self, transport: Any) -> None:
        if self.failure.done():
            transport.abort()
            return
        self._transport = transport
        self._flush()

    def data_received(self, data: bytes) -> None:
        self._silent_beats = 0
        try:
            if not self.failure.done():
                self._wire.read(data)
        except ClientError as error:
            self.fail(error)
        except FrameError:
            self.fail(ClientError(f"{self.uri} does not speak AMQP 0-9-1"))
        except Exception:
            log.exception("the connection to %s has failed", self.uri)
            self.fail(ClientError("an internal error, which the log has"))

    def connection_lost(self, error: Exception | None) -> None:
        self._transport = None
        cause = "it was closed there" if error is None else cause_of(error)
        if isinstance(error, ssl.SSLError):
            cause = str(error.reason or cause)
        self.fail(ClientError(f"lost the connection to {self.uri}: {cause}"))

    def pause_writing(self) -> None:
        if self._wire.sink is not None:
            self._wire.sink.is_writable = False

    def resume_writing(self) -> None:
        if self._wire.sink is not None and self._transport is not None:
            self._wire.sink.is_writable = True
            self._flush_soon()

    def _set_reading(self, is_reading: bool) -> None:
        if self._transport is not None and is_reading != self._is_reading:
            self._is_reading = is_reading
            (self._transport.resume_reading if is_reading else self._transport.pause_reading)()

    def _flush_soon(self) -> None:
        self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        self._write()
        sink = self._wire.sink
        if sink is not None and sink.pump is not None:
            sink.pump.drain()

    def _write(self) -> None:
        parts = self._wire.take_output()
        if parts and self._transport is not None and not self._transport.is_closing():
            self._transport.writelines(parts)

    def _send_heartbeat(self) -> None:
        if self.failure.done():
            return
        # Counted, not timed, so that a stall of our own loop is not taken for the peer's silence.
        self._silent_beats = self._silent_beats + 1 if self._is_reading else 0
        if self._silent_beats > _SILENT_BEATS_MAX:
            self.fail(ClientError(f"lost the connection to {self.uri}: it sends no heartbeats"))
        else:
            self._wire.write_heartbeat()
            self._beat = self._loop.call_later(self.uri.heartbeat / 2, self._send_heartbeat)


def _bits(*flags: bool) -> bytes:
    return bytes([sum(flag << position for position, flag in enumerate(flags))])
