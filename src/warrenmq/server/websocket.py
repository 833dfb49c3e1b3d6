"""WebSocket around a client's socket. What is inside sees a plain stream of bytes."""

import asyncio
import logging
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any, Final, cast

from websockets import CloseCode, Frame, NegotiationError, Opcode, Request, ServerProtocol
from websockets.protocol import State
from websockets.typing import Subprotocol

from warrenmq.server.config.protocols import WebSocketSettings

logger = logging.getLogger(__name__)

# A frame is held whole before its first byte is passed on, outside the node's budgets. A longer
# message must come in several.
FRAME_MAX_BYTES: Final = 16 * 1024 * 1024
# The same until the client has been answered, so that a stranger cannot make us hold more.
FIRST_FRAME_MAX_BYTES: Final = 128 * 1024
# Input is parsed in pieces of this size, until a turn has had its share of frames.
_SLICE_BYTES: Final = 16 * 1024
_FRAMES_PER_TURN: Final = 256
_DATA: Final = (Opcode.TEXT, Opcode.BINARY, Opcode.CONT)


class WebSocket(asyncio.Protocol):
    """Answers the HTTP upgrade, and from then on is `inner`'s transport."""

    def __init__(
        self, inner: asyncio.Protocol, settings: WebSocketSettings, timeout_s: float
    ) -> None:
        self._inner = inner
        self._settings = settings
        self._loop = asyncio.get_running_loop()
        self._timeout_s = timeout_s
        self._frames = ServerProtocol(
            select_subprotocol=lambda _, offered: self._select(offered),
            max_size=(None, FIRST_FRAME_MAX_BYTES),
            logger=logger,
        )
        self._is_open = False
        self._authorization = ""
        self._unparsed = memoryview(b"")
        self._is_held = self._is_stalled = False
        # The answer to the latest ping that came while the socket took nothing.
        self._late_pong = b""

    # The socket's events.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._socket = cast(asyncio.Transport, transport)
        self._deadline = self._loop.call_later(self._timeout_s, self._socket.abort)

    def data_received(self, data: bytes) -> None:
        is_waiting = bool(self._unparsed)
        self._unparsed = memoryview(bytes(self._unparsed) + data if is_waiting else data)
        if not is_waiting:
            self._parse()

    def pause_writing(self) -> None:
        self._is_stalled = True
        if self._is_open:
            self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._is_stalled = False
        if self._late_pong:
            late, self._late_pong = self._late_pong, b""
            self._loop.call_soon(self._send, late)
        if self._is_open:
            self._inner.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        self._unparsed = memoryview(b"")
        if self._is_open:
            self._inner.connection_lost(exc or self._frames.parser_exc)

    # What `inner` asks of a transport.

    def write(self, data: bytes) -> None:
        if self._frames.state is not State.OPEN:
            return
        self._frames.max_fragment_size = FRAME_MAX_BYTES
        if self._settings.sends_text and _is_text(data):
            self._frames.send_text(data)
        else:
            self._frames.send_binary(data)
        self._flush()

    def writelines(self, parts: list[bytes]) -> None:
        self.write(b"".join(parts))

    def pause_reading(self) -> None:
        self._is_held = True
        self._follow_holds()

    def resume_reading(self) -> None:
        self._is_held = False
        self._follow_holds()

    def close(self) -> None:
        if self._frames.state is State.OPEN:
            self._frames.send_close(CloseCode.NORMAL_CLOSURE)
            self._flush()
        self._socket.close()

    def abort(self) -> None:
        self._socket.abort()

    def get_extra_info(self, name: str) -> Any:
        if name == "authorization":
            return self._authorization
        return name == "websocket" or self._socket.get_extra_info(name)

    def set_write_buffer_limits(self, high: int, low: int) -> None:
        self._socket.set_write_buffer_limits(high, low)

    def _parse(self) -> None:
        """The library takes microseconds for each frame, and a read may hold 40,000."""
        frames = 0
        while self._unparsed and frames < _FRAMES_PER_TURN and not self._socket.is_closing():
            piece, self._unparsed = self._unparsed[:_SLICE_BYTES], self._unparsed[_SLICE_BYTES:]
            self._frames.receive_data(bytes(piece))
            events = self._frames.events_received()
            frames += len(events)
            payloads = []
            for event in events:
                if isinstance(event, Request):
                    self._upgrade(event)
                elif isinstance(event, Frame) and event.opcode in _DATA:
                    payloads.append(event.data)
            answers = self._frames.data_to_send()
            if payloads and self._is_open:
                self._inner.data_received(b"".join(payloads))
            self._answer(answers)
        if self._unparsed and not self._socket.is_closing():
            self._loop.call_soon(self._parse)
        else:
            self._unparsed = memoryview(b"")
        self._follow_holds()

    def _answer(self, answers: list[bytes]) -> None:
        """Pongs, or the end. The standard allows one pong for many pings."""
        if self._frames.state is State.OPEN and self._is_stalled:
            self._late_pong = answers[-1] if answers else self._late_pong
            return
        self._send(b"".join(answers))
        if b"" in answers:
            self._hang_up()

    def _hang_up(self) -> None:
        """A socket closes only once its output is taken, and `inner` hears nothing until then."""
        if not self._socket.is_closing():
            self._deadline.cancel()
            self._deadline = self._loop.call_later(self._timeout_s, self._socket.abort)
            self._socket.close()

    def _upgrade(self, request: Request) -> None:
        if request.path.partition("?")[0] == self._settings.path:
            response = self._frames.accept(request)
        else:
            response = self._frames.reject(HTTPStatus.NOT_FOUND, "No WebSocket has this path.\n")
        self._frames.send_response(response)
        self._flush()
        if self._frames.state is State.OPEN:
            self._deadline.cancel()
            self._is_open = True
            self._authorization = next(iter(request.headers.get_all("Authorization")), "")
            self._inner.connection_made(cast(asyncio.Transport, self))

    def _select(self, offered: Sequence[Subprotocol]) -> Subprotocol | None:
        known = self._settings.subprotocols
        chosen = next((Subprotocol(name) for name in known if name in offered), None)
        if chosen is None and self._settings.needs_subprotocol:
            raise NegotiationError(f"ask for the subprotocol {' or '.join(known)}")
        return chosen

    def _follow_holds(self) -> None:
        if self._socket.is_closing():
            return
        if self._is_held or self._unparsed:
            self._socket.pause_reading()
        else:
            self._socket.resume_reading()

    def _flush(self) -> None:
        for data in self._frames.data_to_send():
            if data:
                self._send(data)
            else:
                self._hang_up()

    def _send(self, data: bytes) -> None:
        if data and not self._socket.is_closing():
            self._socket.write(data)


def _is_text(data: bytes) -> bool:
    try:
        data.decode()
    except UnicodeDecodeError:
        return False
    return True
