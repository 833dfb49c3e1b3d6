"""Drives a connection on asyncio's streams."""

import asyncio
import ssl
from typing import Final, final

from warrenmq.client import requests
from warrenmq.client.connection import NO_FRAME, READ_MAX_BYTES, ClientConnection
from warrenmq.client.errors import ClientError, cause_of
from warrenmq.client.requests import Request
from warrenmq.client.url import BrokerUrl
from warrenmq.protocols.amqp091.codec import frames, methods
from warrenmq.protocols.amqp091.codec.arguments import Arguments

# Stands in for heartbeats. There are none, as nothing is read while the user does other work.
_ANSWER_SECONDS: Final = 60.0
_CONNECT_SECONDS: Final = 10.0


@final
class AsyncConnection(ClientConnection):
    """A connection for one task. What it sends goes out when it next waits, or on `flush`."""

    def __init__(
        self,
        url: BrokerUrl,
        vhost: str,
        name: str,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
    ) -> None:
        super().__init__(url, vhost, name, 0)
        self._reader = reader
        self._writer = writer
        # The host and port of this end.
        self.local_address: tuple[str, int] = writer.get_extra_info("sockname")[:2]

    async def close(self) -> None:
        """Once this returns, the broker has read every acknowledgement."""
        try:
            if not self.is_channel_closed:
                await self.call(requests.close(methods.CHANNEL_CLOSE))
            if not self.is_closed:
                await self.call(requests.close(methods.CONNECTION_CLOSE))
        finally:
            self.abort()

    async def reopen_channel(self) -> None:
        """After the broker has closed it. What was sent on it since is not answered."""
        await self.call(Request(methods.CHANNEL_OPEN, requests.text("")))
        self.is_channel_closed = False

    def abort(self) -> None:
        self.is_closed = self.is_channel_closed = True
        self._writer.transport.abort()

    def flush(self) -> None:
        if len(self.out) and not self._writer.is_closing():
            self._writer.write(self.out.getvalue())
        self.out.truncate(0)

    async def call(self, request: Request) -> Arguments:
        self.send(request)
        return await self.expect(request.answer)

    async def expect(self, method: int) -> Arguments:
        while True:
            arguments = await self.next_method()
            if arguments.method == method:
                return arguments

    async def next_method(self) -> Arguments:
        """It may be cancelled without losing a frame."""
        while await self._await_frame() != frames.METHOD:
            pass
        try:
            self.handle_method()
        except ClientError:
            self.flush()
            raise
        return self.arguments()

    async def content(self) -> tuple[bytes, bytes]:
        """The raw properties and the body of the message whose method was just read."""
        header = await self._next_payload(frames.HEADER)
        missing = int.from_bytes(header[frames.BODY_SIZE_AT : frames.PROPERTIES_AT])
        parts: list[bytes] = []
        while missing > 0:
            part = await self._next_payload(frames.BODY)
            parts.append(part)
            missing -= len(part)
        return header[frames.PROPERTIES_AT :], b"".join(parts)

    async def _next_payload(self, wanted: int) -> bytes:
        if await self._await_frame() != wanted:
            raise self._not_amqp()
        return self.payload()

    async def _await_frame(self) -> int:
        while (kind := int(self.next_frame())) == NO_FRAME:
            self.flush()
            try:
                async with asyncio.timeout(_ANSWER_SECONDS):
                    self.feed(await self._reader.read(READ_MAX_BYTES))
            except OSError as error:
                raise self._lost(error) from None
        return kind


async def open_connection(
    url: BrokerUrl, vhost: str, name: str, tls: ssl.SSLContext
) -> AsyncConnection:
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            reader, writer = await asyncio.open_connection(
                url.host, url.port, ssl=tls if url.is_secure else None
            )
    except OSError as error:
        raise ClientError(f"cannot reach {url}: {cause_of(error)}") from None
    connection = AsyncConnection(url, vhost, name, reader, writer)
    try:
        await connection.expect(methods.CHANNEL_OPEN_OK)
    except BaseException:
        connection.abort()
        raise
    return connection
