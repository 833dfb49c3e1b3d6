"""One encrypted, framed connection between two processes that have the cookie.

TLS runs here on memory buffers, not in the event loop's transport, which hides a failed handshake
from the answering side: both sides must be able to say that the cookie was wrong. Between the cores
of a machine there is none: their Unix sockets are in a folder that only their user can enter.
"""

import asyncio
import logging
import socket
import ssl
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Final, cast

from warrenmq.core.framing import (
    BATCH_BYTES,
    URGENT,
    PayloadQueue,
    ProtocolError,
    Reassembler,
)
from warrenmq.server.links.credentials import LinkCredentials
from warrenmq.server.links.messages import OWN_TOPIC, Message, decode, encode
from warrenmq.server.links.names import Address

log = logging.getLogger(__name__)

_TLS_RECORD_BYTES: Final = 16 * 1024
# A peer that reads as fast as we write must not keep the loop from everyone else.
_BATCHES_PER_TURN: Final = 8
# How long a closing stream may take to send what it still holds.
_LINGER_SECONDS: Final = 5.0


class Stream(asyncio.Protocol):
    """A connection that exchanges single messages, until `attach` makes it carry payloads."""

    _transport: asyncio.Transport

    def __init__(
        self,
        credentials: LinkCredentials | None,
        on_accept: Callable[["Stream"], None] | None = None,
    ) -> None:
        answering = on_accept is not None
        self.peer_host = "another core" if credentials is None else "an unknown address"
        # Set by every read, and cleared by whoever watches for silence.
        self.has_read = False
        self._on_accept = on_accept
        self._loop = asyncio.get_running_loop()
        self._incoming = ssl.MemoryBIO()
        self._outgoing = ssl.MemoryBIO()
        self._tls: ssl.SSLObject | None = None
        if credentials is not None:
            context = credentials.answering if answering else credentials.dialling
            self._tls = context.wrap_bio(self._incoming, self._outgoing, server_side=answering)
        self._secure = self._tls is None
        self._outbox = PayloadQueue()
        self._reassembler = Reassembler()
        self._inbox: deque[tuple[int, bytes]] = deque()
        self._progress = asyncio.Event()
        self._on_payload: Callable[[int, bytes], None] | None = None
        self._on_end: Callable[[Exception], None] | None = None
        self._paused = False
        self._flush_due = False
        self._ended: Exception | None = None
        self._linger: asyncio.TimerHandle | None = None

    async def secured(self) -> None:
        while not self._secure:
            await self._await_progress()

    def send_message(self, message: Message) -> None:
        self.send(OWN_TOPIC, encode(message), URGENT)

    async def receive_message(self) -> Message:
        while not self._inbox:
            await self._await_progress()
        return decode(self._inbox.popleft()[1])

    def attach(
        self, on_payload: Callable[[int, bytes], None], on_end: Callable[[Exception], None]
    ) -> None:
        """`on_end` is called once, after the last payload, unless this side closes the stream."""
        if self._ended is not None:
            on_end(self._ended)
            return
        self._on_payload, self._on_end = on_payload, on_end
        self._deliver()

    def send(self, topic: int, payload: bytes, lane: int) -> None:
        """All that is sent in one turn of the loop leaves in one write."""
        self.add(topic, payload, lane)
        self._flush_soon()

    def add(self, topic: int, payload: bytes, lane: int) -> None:
        """As `send`, for a caller that goes on to `flush`."""
        if self._ended is None:
            self._outbox.add(topic, payload, lane)

    def flush(self) -> None:
        """Write without waiting for the next turn, unless a write is due then anyway."""
        if not self._flush_due:
            self._flush()

    @property
    def owner(self) -> str:
        """Whom the log names when this link's input stalls the node."""
        return f"the link with {self.peer_host}"

    def close(self) -> None:
        """Deliver nothing more, and hang up once what was sent has left."""
        if self._ended is None:
            self._ended = ConnectionError("the connection was closed")
            self._on_payload = self._on_end = None
            self._linger = self._loop.call_later(_LINGER_SECONDS, self._transport.abort)
            self._flush()

    def fail(self, error: Exception) -> None:
        """Hang up at once, dropping whatever has not left."""
        self._outbox = PayloadQueue()
        self._transport.abort()
        self._end(error)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(high=BATCH_BYTES)
        if self._tls is not None and (peer := transport.get_extra_info("peername")):
            self.peer_host = peer[0]
        # Bulk data waits in the outbox, where it can be overtaken, and not in the kernel.
        with suppress(OSError, AttributeError):
            transport.get_extra_info("socket").setsockopt(
                socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 2 * BATCH_BYTES
            )
        if self._on_accept is not None:
            self._on_accept(self)
        elif self._tls is not None:
            self._handshake(self._tls)

    def data_received(self, data: bytes) -> None:
        if self._ended is not None:
            return
        self.has_read = True
        tls = self._tls
        if tls is not None:
            self._incoming.write(data)
            if not self._secure:
                self._handshake(tls)
        if self._secure:
            try:
                if tls is None:
                    self._inbox += self._reassembler.feed(data)
                else:
                    self._decrypt(tls)
            except (ssl.SSLError, ProtocolError) as error:
                self.fail(error)
            self._deliver()

    def pause_writing(self) -> None:
        self._paused = True

    def resume_writing(self) -> None:
        self._paused = False
        self._flush_soon()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._linger is not None:
            self._linger.cancel()
        self._outbox = PayloadQueue()
        self._end(exc or ConnectionError("the connection was closed"))

    def _handshake(self, tls: ssl.SSLObject) -> None:
        try:
            tls.do_handshake()
            self._secure = True
            self._progress.set()
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError as error:
            self._end(error)
        # After a failure this is the alert that tells the other side why.
        self._transport.write(self._outgoing.read())
        if self._ended is not None:
            self._transport.close()

    def _decrypt(self, tls: ssl.SSLObject) -> None:
        try:
            while self._incoming.pending and (record := tls.read(_TLS_RECORD_BYTES)):
                self._inbox += self._reassembler.feed(record)
        except ssl.SSLWantReadError:
            pass

    def _deliver(self) -> None:
        if self._on_payload is None:
            self._progress.set()
        try:
            while self._inbox and self._on_payload is not None:
                self._on_payload(*self._inbox.popleft())
        except Exception as error:
            # Going on would leave a gap in what arrives. A new link makes both sides resend.
            log.exception("handling a message from %s failed", self.peer_host)
            self.fail(error)

    def _flush_soon(self) -> None:
        if not self._flush_due:
            self._flush_due = True
            self._loop.call_soon(self._flush)

    def _flush(self) -> None:
        self._flush_due = False
        for _ in range(_BATCHES_PER_TURN):
            if self._paused or self._transport.is_closing():
                return
            if batch := self._outbox.take_batch():
                if self._tls is not None:
                    try:
                        self._tls.write(batch)
                    except ssl.SSLError:
                        # `connection_lost` follows in a later turn, and not within our caller.
                        self._transport.abort()
                        return
                    batch = self._outgoing.read()
                self._transport.write(batch)
            if not self._outbox:
                if self._ended is not None:
                    self._transport.close()
                return
        self._flush_soon()

    def _end(self, error: Exception) -> None:
        if self._ended is None:
            self._ended = error
        self._progress.set()
        on_end, self._on_end, self._on_payload = self._on_end, None, None
        if on_end is not None:
            on_end(error)

    async def _await_progress(self) -> None:
        if self._ended is not None:
            raise self._ended
        self._progress.clear()
        await self._progress.wait()


async def dial_core(path: str) -> Stream:
    try:
        _, stream = await asyncio.get_running_loop().create_unix_connection(
            lambda: Stream(None), path
        )
    except FileNotFoundError as error:
        raise ConnectionRefusedError(path) from error
    return stream


async def dial(credentials: LinkCredentials, address: Address) -> Stream:
    """Connect to the first of the host's addresses that answers, and finish the TLS handshake."""
    loop = asyncio.get_running_loop()
    failure = OSError("the host has no address")
    for *_, endpoint in await loop.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM):
        try:
            _, stream = await loop.create_connection(
                lambda: Stream(credentials), str(endpoint[0]), address.port
            )
        except OSError as error:
            # A refusal says more than, say, the lack of IPv6 on the next address.
            if not isinstance(failure, ConnectionRefusedError):
                failure = error
            continue
        try:
            await stream.secured()
        except BaseException:
            stream.close()
            raise
        return stream
    raise failure
