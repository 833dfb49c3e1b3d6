"""HTTP requests over a Unix socket, on connections that are kept open.

Every catalog change waits for one, and a general client such as aiohttp's takes thrice the CPU.
"""

import asyncio
from typing import Final, NamedTuple, cast

from httptools import HttpParserError, HttpResponseParser

# Commits come one at a time, and a snapshot's upload or a change of members may run beside them.
IDLE_CONNECTIONS_MAX: Final = 3

_HEAD: Final = (
    b"POST %b HTTP/1.1\r\nHost: localhost\r\n"
    b"Content-Type: application/json\r\nContent-Length: %d\r\n\r\n"
)


class HttpReply(NamedTuple):
    status: int
    body: bytes


class UnixHttpClient:
    def __init__(self, address: str) -> None:
        self._address = address
        self._idle: list[_KeptConnection] = []
        self._is_closed = False

    async def post(self, path: str, body: bytes) -> HttpReply:
        """Raises `OSError` unless the whole reply arrives."""
        connection = await self._connection()
        try:
            reply = await connection.exchange(_HEAD % (path.encode(), len(body)) + body)
        except BaseException:
            # Its reply may yet come, and must not be taken for the next request's.
            connection.close()
            raise
        if self._is_closed or len(self._idle) >= IDLE_CONNECTIONS_MAX:
            connection.close()
        else:
            self._idle.append(connection)
        return reply

    def close(self) -> None:
        self._is_closed = True
        while self._idle:
            self._idle.pop().close()

    async def _connection(self) -> "_KeptConnection":
        if self._is_closed:
            raise ConnectionError("the client is closed")
        while self._idle:
            if (connection := self._idle.pop()).is_open():
                return connection
        loop = asyncio.get_running_loop()
        return (await loop.create_unix_connection(_KeptConnection, self._address))[1]


class _KeptConnection(asyncio.Protocol):
    """Carries one request at a time. The parser calls the methods that start with `on_`."""

    _transport: asyncio.Transport

    def __init__(self) -> None:
        self._parser = HttpResponseParser(self)
        self._pieces: list[bytes] = []
        self._reply: asyncio.Future[HttpReply] | None = None

    def is_open(self) -> bool:
        return not self._transport.is_closing()

    async def exchange(self, request: bytes) -> HttpReply:
        if not self.is_open():
            raise ConnectionError("the connection was closed")
        self._reply = asyncio.get_running_loop().create_future()
        self._transport.write(request)
        return await self._reply

    def close(self) -> None:
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except HttpParserError:
            self.close()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._reply is not None and not self._reply.done():
            self._reply.set_exception(ConnectionError("the connection ended before its reply"))

    def on_body(self, piece: bytes) -> None:
        self._pieces.append(piece)

    def on_message_complete(self) -> None:
        pieces, self._pieces = self._pieces, []
        reply, self._reply = self._reply, None
        if reply is not None and not reply.done():
            reply.set_result(HttpReply(self._parser.get_status_code(), b"".join(pieces)))
        if not self._parser.should_keep_alive():
            self.close()
