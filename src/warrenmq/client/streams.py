"""An AMQP connection to the source, with one channel. Properties stay the bytes that they were."""

import asyncio
import ssl
from typing import Final

from librt.strings import BytesWriter

from warrenmq.client.requests import Request, table, text
from warrenmq.core.message.tables import decode_table
from warrenmq.migration.endpoints import Endpoint
from warrenmq.migration.errors import MigrationError, RefusedError, cause_of
from warrenmq.protocols.amqp091.codec import frames, methods
from warrenmq.protocols.amqp091.codec.arguments import Arguments, long, long_string, short

_CHANNEL: Final = 1
_CONNECTION_CLASS: Final = 10
_FRAME_MAX_BYTES: Final = 128 * 1024
# A content header cannot be split, so a broker may send one that is larger than it agreed to.
_HEADER_MAX_BYTES: Final = 16 * 1024 * 1024
# There are no heartbeats, as nothing is read while the target is waited for. This stands in.
_ANSWER_SECONDS: Final = 60.0
_CONNECT_SECONDS: Final = 10.0
# NOT_ALLOWED and NOT_IMPLEMENTED close the connection, but are about one vhost or queue.
_REFUSALS: Final = (530, 540)
_ABOUT: Final[dict[str, object]] = {
    "product": "warrenmq migrate",
    "connection_name": "warrenmq migrate",
    "capabilities": {"authentication_failure_close": True, "consumer_cancel_notify": True},
}


class Connection:
    def __init__(
        self, endpoint: Endpoint, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        # What the broker says about itself.
        self.server: dict[str, object] = {}
        self.is_usable = True
        self._endpoint = endpoint
        self._reader = reader
        self._writer = writer

    async def log_in(self, vhost: str) -> None:
        self._writer.write(frames.PROTOCOL_HEADER)
        start = await self.expect(methods.CONNECTION_START)
        start.short()
        self.server = decode_table(start.table())
        secret = long_string(f"\0{self._endpoint.user}\0{self._endpoint.password}".encode())
        answer = table(_ABOUT) + text("PLAIN") + secret + text("en_US")
        self.send(Request(methods.CONNECTION_START_OK, answer))
        offer = await self.expect(methods.CONNECTION_TUNE)
        offer.short()
        frame_max = min(offer.long() or _FRAME_MAX_BYTES, _FRAME_MAX_BYTES)
        self.send(Request(methods.CONNECTION_TUNE_OK, short(_CHANNEL) + long(frame_max) + short(0)))
        await self.call(Request(methods.CONNECTION_OPEN, text(vhost) + text("") + b"\x00"))
        await self.call(Request(methods.CHANNEL_OPEN, text("")))

    async def close(self) -> None:
        """Once this returns, the broker has read every acknowledgement."""
        try:
            if self.is_usable:
                await self.call(Request(methods.CHANNEL_CLOSE, _normal_close()))
            if not self._writer.is_closing():
                await self.call(Request(methods.CONNECTION_CLOSE, _normal_close()))
        finally:
            self.abort()

    def abort(self) -> None:
        self.is_usable = False
        self._writer.transport.abort()

    def send(self, request: Request, times: int = 1) -> None:
        out = BytesWriter()
        channel = 0 if request.method >> 16 == _CONNECTION_CLASS else _CHANNEL
        frames.write_method(out, channel, request.method, request.arguments)
        if not self._writer.is_closing():
            self._writer.write(out.getvalue() * times)

    async def call(self, request: Request) -> Arguments:
        self.send(request)
        return await self.expect(request.answer)

    async def expect(self, method: int) -> Arguments:
        while (arguments := await self.next_method()).method != method:
            pass
        return arguments

    async def next_method(self) -> Arguments:
        while True:
            kind, payload = await self._frame(await self._read(frames.PAYLOAD_AT))
            if kind == frames.METHOD:
                return self._unless_close(Arguments(payload))

    async def next_method_within(self, seconds: float) -> Arguments | None:
        try:
            async with asyncio.timeout(seconds):
                head = await self._read(frames.PAYLOAD_AT)
        except TimeoutError:
            return None
        kind, payload = await self._frame(head)
        if kind != frames.METHOD:
            raise self._gibberish()
        return self._unless_close(Arguments(payload))

    async def content(self) -> tuple[bytes, bytes]:
        """The properties and the body of the message whose method was just read."""
        header = await self._next_payload(frames.HEADER)
        missing = int.from_bytes(header[frames.BODY_SIZE_AT : frames.PROPERTIES_AT])
        parts: list[bytes] = []
        while missing > 0:
            parts.append(await self._next_payload(frames.BODY))
            missing -= len(parts[-1])
        return header[frames.PROPERTIES_AT :], b"".join(parts)

    async def _next_payload(self, wanted: int) -> bytes:
        kind, payload = await self._frame(await self._read(frames.PAYLOAD_AT))
        if kind != wanted:
            raise self._gibberish()
        return payload

    async def _frame(self, head: bytes) -> tuple[int, bytes]:
        kind, size = head[0], int.from_bytes(head[3:])
        if kind not in (frames.METHOD, frames.HEADER, frames.BODY) or size > _HEADER_MAX_BYTES:
            raise self._gibberish()
        rest = await self._read(size + 1)
        if rest[-1] != frames.FRAME_END:
            raise self._gibberish()
        return kind, rest[:-1]

    async def _read(self, size: int) -> bytes:
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                return await self._reader.readexactly(size)
        except (OSError, EOFError) as error:
            self.abort()
            cause = "it was closed" if isinstance(error, EOFError) else cause_of(error)
            raise MigrationError(f"lost the connection to {self._endpoint}: {cause}") from None

    def _unless_close(self, arguments: Arguments) -> Arguments:
        if arguments.method not in (methods.CHANNEL_CLOSE, methods.CONNECTION_CLOSE):
            return arguments
        code, reason = arguments.short(), arguments.short_string().decode(errors="replace")
        self.is_usable = False
        self.send(Request(arguments.method + 1, b""))
        if arguments.method == methods.CONNECTION_CLOSE:
            self._writer.close()
        is_refusal = arguments.method == methods.CHANNEL_CLOSE or code in _REFUSALS
        kind = RefusedError if is_refusal else MigrationError
        raise kind(f"{self._endpoint} answered {code} {reason}")

    def _gibberish(self) -> MigrationError:
        self.abort()
        return MigrationError(f"{self._endpoint} does not speak AMQP 0-9-1")


async def open_connection(endpoint: Endpoint, tls: ssl.SSLContext, vhost: str) -> Connection:
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            streams = await asyncio.open_connection(
                endpoint.host, endpoint.port, ssl=tls if endpoint.is_secure else None
            )
    except OSError as error:
        raise MigrationError(f"cannot reach {endpoint}: {cause_of(error)}") from None
    connection = Connection(endpoint, *streams)
    try:
        await connection.log_in(vhost)
    except BaseException:
        connection.abort()
        raise
    return connection


def _normal_close() -> bytes:
    return short(200) + text("") + long(0)
