"""Plain TCP for clients that come and go in their thousands at once.

The event loop handles every socket that is ready before it does anything else, so 15,000 that are
reset together hold it up for as long as they all take. These sockets have an epoll of their own,
which gets a slice of each turn. Each also needs less memory than one of the loop's transports.
"""

import asyncio
import logging
import select
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Final

logger = logging.getLogger(__name__)

# The kernel hands the ready sockets out in rotation, so none of the others waits for ever.
SOCKETS_PER_POLL: Final = 16
# A turn polls again until this has passed.
_TURN_SECONDS: Final = 0.001
_READ_BYTES: Final = 256 * 1024
# Those of poll, which every system names, are also those of epoll.
_READABLE: Final = select.POLLIN
_WRITABLE: Final = select.POLLOUT


class SocketPoller:
    """Watches its transports' sockets. It takes a descriptor only while there is one to watch."""

    def __init__(
        self, loop: asyncio.AbstractEventLoop, stopwatch: Callable[[], float] = time.perf_counter
    ) -> None:
        self.loop = loop
        self._stopwatch = stopwatch
        # For all to read into. A buffer for each read would cost a call to the kernel.
        self.buffer = memoryview(bytearray(_READ_BYTES))
        self._epoll: select.epoll | None = None
        self._watched: dict[int, PolledTransport] = {}

    def serve(self, client: socket.socket, protocol: asyncio.Protocol) -> None:
        transport = PolledTransport(self, client, protocol)
        protocol.connection_made(transport)
        transport.update_watch()

    def watch(self, number: int, transport: "PolledTransport", events: int) -> None:
        """With no events, a socket must leave the epoll, which reports errors unasked."""
        if self._epoll is None:
            self._epoll = select.epoll()
            self.loop.add_reader(self._epoll.fileno(), self._poll, self._epoll)
        if not events:
            del self._watched[number]
            self._epoll.unregister(number)
            if not self._watched:
                self.loop.call_soon(self._close_if_unused)
        elif number in self._watched:
            self._epoll.modify(number, events)
        else:
            self._epoll.register(number, events)
            self._watched[number] = transport

    def _close_if_unused(self) -> None:
        if self._epoll is not None and not self._watched:
            self.loop.remove_reader(self._epoll.fileno())
            self._epoll.close()
            self._epoll = None

    def _poll(self, epoll: "select.epoll") -> None:
        until = self._stopwatch() + _TURN_SECONDS
        while True:
            ready = epoll.poll(0, SOCKETS_PER_POLL)
            for number, events in ready:
                if (transport := self._watched.get(number)) is not None:
                    transport.take_events(events)
            if len(ready) < SOCKETS_PER_POLL or self._stopwatch() >= until:
                return


class PolledTransport(asyncio.Transport):
    """Its protocol is told to pause writing whenever the kernel has not taken everything."""

    __slots__ = (
        "_events",
        "_is_closing",
        "_is_paused",
        "_poller",
        "_protocol",
        "_socket",
        "_unsent",
    )

    def __init__(
        self, poller: SocketPoller, client: socket.socket, protocol: asyncio.Protocol
    ) -> None:
        self._poller = poller
        self._socket = client
        # None once the connection is lost.
        self._protocol: asyncio.Protocol | None = protocol
        self._unsent: bytearray | None = None
        self._is_paused = self._is_closing = False
        self._events = 0
        client.setblocking(False)

    def get_extra_info(self, name: str, default: Any = None) -> Any:
        if name == "sockname":
            return self._socket.getsockname()
        if name == "peername":
            return self._socket.getpeername()
        return self._socket if name == "socket" else default

    def set_write_buffer_limits(self, high: int | None = None, low: int | None = None) -> None:
        """They are always the lowest."""

    def pause_reading(self) -> None:
        self._is_paused = True
        self.update_watch()

    def resume_reading(self) -> None:
        self._is_paused = False
        self.update_watch()

    def write(self, data: bytes | bytearray | memoryview) -> None:
        if self._protocol is None or self._is_closing:
            return
        if self._unsent is not None:
            self._unsent += data
        elif (sent := self._send(data)) < len(data):
            self._unsent = bytearray(memoryview(data)[sent:])
            self._protocol.pause_writing()
            self.update_watch()

    def close(self) -> None:
        self._is_closing = True
        if self._unsent is None:
            self._end(None)
        else:
            self.update_watch()

    def abort(self) -> None:
        self._end(None)

    def take_events(self, events: int) -> None:
        """An error counts as both events. Reading comes first, for the client's last packets."""
        try:
            if events & ~_WRITABLE and self._events & _READABLE:
                self._read()
            if events & ~_READABLE and self._unsent is not None:
                self._write_unsent(self._unsent)
        except Exception as error:
            logger.exception("a connection was closed by an internal error")
            self._end(error)

    def _read(self) -> None:
        buffer = self._poller.buffer
        try:
            size = self._socket.recv_into(buffer)
        except BlockingIOError:
            return
        except OSError as error:
            self._end(error)
            return
        if size == 0:
            self.close()
        elif self._protocol is not None:
            self._protocol.data_received(bytes(buffer[:size]))

    def _write_unsent(self, unsent: bytearray) -> None:
        del unsent[: self._send(unsent)]
        if unsent or self._protocol is None:
            return
        self._unsent = None
        if self._is_closing:
            self._end(None)
        else:
            self._protocol.resume_writing()
            self.update_watch()

    def _send(self, data: bytes | bytearray | memoryview) -> int:
        """Returns how much of it needs no further try."""
        try:
            return self._socket.send(data)
        except BlockingIOError:
            return 0
        except OSError as error:
            self._end(error)
            return len(data)

    def update_watch(self) -> None:
        events = 0 if self._is_paused or self._is_closing else _READABLE
        if self._unsent is not None:
            events |= _WRITABLE
        if events != self._events and self._protocol is not None:
            try:
                self._poller.watch(self._socket.fileno(), self, events)
                self._events = events
            except OSError as error:
                self._end(error)

    def _end(self, error: Exception | None) -> None:
        protocol, self._protocol, self._unsent = self._protocol, None, None
        if protocol is None:
            return
        if self._events:
            self._events = 0
            self._poller.watch(self._socket.fileno(), self, 0)
        with suppress(OSError):
            self._socket.close()
        # Later, as this may be within one of the protocol's own calls.
        self._poller.loop.call_soon(protocol.connection_lost, error and error.with_traceback(None))
