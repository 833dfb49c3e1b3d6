"""One client connection, from its first byte to the end of its socket."""

import logging
from collections.abc import Callable
from enum import Enum
from typing import Final, final

from mypy_extensions import i64

from warrenmq.amqp import methods
from warrenmq.amqp.arguments import Arguments, short_string
from warrenmq.amqp.errors import (
    ChannelError,
    ConnectionForcedError,
    FrameError,
    InternalError,
    LoginRefusedError,
    UnexpectedFrameError,
)
from warrenmq.amqp.frames import BODY, HEADER, HEARTBEAT, METHOD, OVERHEAD, PROTOCOL_HEADER
from warrenmq.amqp.replies import reply_for
from warrenmq.clients.broker import Broker
from warrenmq.clients.channel import CLOSE_PATIENCE_MS, Channel
from warrenmq.clients.channels import Channels, close_arguments
from warrenmq.clients.countdown import Countdown
from warrenmq.clients.handshake import Handshake, Terms
from warrenmq.clients.heartbeats import Heartbeats
from warrenmq.clients.journal import Journal
from warrenmq.clients.outbox import Outbox
from warrenmq.clients.reader import FrameReader, FrameSink
from warrenmq.clients.session import Session
from warrenmq.clients.sockets import Endpoints, Socket
from warrenmq.clients.throttle import BLOCKED, Throttle
from warrenmq.errors import BrokerError
from warrenmq.runtime import Timer

# How long the client has to answer our close, and then to read what is still unsent.
CLOSE_OK_WAIT_MS: Final = 2_000
LINGER_MS: Final = 30_000

# RabbitMQ also takes the header of AMQP 0-9, which some clients still send.
_PROTOCOL_HEADERS: Final = (PROTOCOL_HEADER, b"AMQP\x01\x01\x00\x09")
_UNLIMITED_FRAME_BYTES: Final = 0xFFFF_FFFF


class State(Enum):
    """A connection only ever moves down this list."""

    STARTING = "starting"
    RUNNING = "running"
    # The client has closed, or gone. What it sent before that is still carried out.
    FINISHING = "finishing"
    # We have closed, because of an error.
    CLOSING = "closing"
    CLOSED = "closed"


@final
class Connection(FrameSink):
    def __init__(
        self,
        broker: Broker,
        number: int,
        socket: Socket,
        endpoints: Endpoints,
        on_change: Callable[["Connection"], None],
    ) -> None:
        """`on_change` is called when the connection has opened, and again when it is over."""
        runtime = broker.runtime
        self.number = number
        self.endpoints = endpoints
        self.state = State.STARTING
        self.terms = Terms()
        self.connected_at_ms = runtime.clock.wall_ms()
        self.bytes_received: i64 = 0
        self.throttle = Throttle(runtime, socket)
        self.outbox = Outbox(runtime, socket, self.throttle)
        self.session: Session | None = None
        self.channels: Channels | None = None
        self._broker = broker
        self._socket: Socket | None = socket
        self._on_change = on_change
        self._journal = Journal(endpoints, self.terms)
        self._handshake = Handshake(broker, endpoints, self.outbox, self.terms)
        self._reader = FrameReader(self, broker, self.throttle)
        self._heartbeats = Heartbeats(runtime.clock, self.outbox, self.throttle, self._went_silent)
        # Our connection.close, until it has been sent.
        self._unsent_close = b""
        self._timer: Timer | None = None
        self.throttle.on_resume = self._read_on
        self._set_timer(broker.settings.handshake_timeout, self._handshake_timed_out)

    # What happens to the socket.

    def received(self, data: bytes) -> None:
        self.bytes_received += len(data)
        self._heartbeats.silent_ticks = 0
        try:
            self._reader.feed(data)
        except Exception as error:
            self._reader.stop()
            self._fail(error, methods.NO_METHOD)

    def set_stalled(self, stalled: bool) -> None:
        """The socket has too much unsent, or has room again."""
        self.outbox.set_stalled(stalled)
        if self.channels is not None:
            self.channels.set_paused(stalled)

    def lost(self, reason: str) -> None:
        self._socket = None
        self._go_deaf_and_mute()
        self._set_timer(0, None)
        if self.state is State.STARTING and self.bytes_received == 0:
            # A load balancer's probe.
            self._finish(reason, logging.DEBUG)
        else:
            self._finish(reason, logging.WARNING)
        if self.state is State.CLOSING and not self._unsent_close:
            self._end()

    # What the service and operators do.

    def drop(self, reason: str) -> None:
        """Close the socket without a word."""
        socket = self._socket
        self.lost(reason)
        if socket is not None:
            socket.abort()

    def force_close(self, reason: str) -> None:
        self._fail(ConnectionForcedError(reason), methods.NO_METHOD)

    def shut_down(self, reason: str) -> None:
        """Like `force_close`, but waits for neither the cluster nor the client."""
        self.force_close(reason)
        if self._unsent_close:
            self.outbox.method(0, methods.CONNECTION_CLOSE, self._unsent_close)
        self._close_socket()

    def unblock(self) -> None:
        if self.throttle.reasons & BLOCKED:
            if self.terms.hears_blocked:
                self.outbox.method(0, methods.CONNECTION_UNBLOCKED)
            self.throttle.release(BLOCKED)

    # What the reader finds.

    def greeted(self, header: bytes) -> None:
        if header in _PROTOCOL_HEADERS:
            self._handshake.start()
        else:
            self.outbox.raw(PROTOCOL_HEADER)
            self._finish(f"the client sent {header!r}, not AMQP 0-9-1's header", logging.WARNING)

    def take_frame(self, kind: i64, number: i64, payload: bytes) -> None:
        is_for_channel = number != 0 and kind in (METHOD, HEADER, BODY)
        if is_for_channel and self.channels is not None and self.state is State.RUNNING:
            self.channels.take(kind, number, payload)
            return
        method: i64 = methods.NO_METHOD
        try:
            if kind == METHOD:
                arguments = Arguments(payload)
                method = arguments.method
                self._take_method(number, arguments)
            elif kind not in (HEADER, BODY, HEARTBEAT):
                raise FrameError(f"type {kind}: unknown type of frame")
            elif kind != HEARTBEAT or number != 0:
                raise UnexpectedFrameError(f"type {kind}: not expected on channel {number}")
        except Exception as error:
            self._fail(error, method)

    def refused(self, channel: Channel, error: Exception, method: i64) -> None:
        assert self.channels is not None
        self.channels.channel_failed(channel, error, method)

    def block(self) -> None:
        if self.state is not State.RUNNING:
            return
        if self.terms.hears_blocked:
            reason = (self._broker.alarm or "").encode()[:255]
            self.outbox.method(0, methods.CONNECTION_BLOCKED, short_string(reason))
        self.throttle.hold(BLOCKED)
        self._heartbeats.probe_while_blocked()

    def _read_on(self) -> None:
        self.received(b"")

    def _take_method(self, number: i64, arguments: Arguments) -> None:
        method = arguments.method
        if self.state is State.CLOSING:
            if number == 0 and method == methods.CONNECTION_CLOSE:
                self.outbox.method(0, methods.CONNECTION_CLOSE_OK, b"")
            elif number == 0 and method == methods.CONNECTION_CLOSE_OK and not self._unsent_close:
                self._end()
        elif number != 0:
            raise ChannelError("unexpected method on a channel before the connection is open")
        elif method == methods.CONNECTION_CLOSE:
            code, text = arguments.short(), arguments.short_string().decode("utf-8", "replace")
            self._finish(f"the client closed it ({code} {text})", logging.INFO, answer=True)
        elif self.state is State.STARTING:
            if self._handshake.step(arguments):
                self._open()
        elif method == methods.CONNECTION_UPDATE_SECRET:
            # Passwords do not expire, so there is nothing to renew. RabbitMQ agrees likewise.
            arguments.long_string()
            arguments.short_string()
            arguments.end()
            self.outbox.method(0, methods.CONNECTION_UPDATE_SECRET_OK)
        else:
            raise ChannelError("unexpected method in connection state running")

    def _open(self) -> None:
        self._set_timer(0, None)
        self.state = State.RUNNING
        self.session = Session(self._broker, self.number, self.terms, self.outbox, self.throttle)
        self.channels = Channels(self.session, self._journal, self._fail)
        frame_max = self.terms.frame_max or _UNLIMITED_FRAME_BYTES
        self.outbox.payload_max = frame_max - OVERHEAD
        self._reader.payload_max = frame_max
        self._reader.channels = self.channels.by_number
        self._heartbeats.start(self.terms.heartbeat)
        self._journal.opened()
        self._on_change(self)

    # The two ways to end. Both free the exclusive queues before they tell the client, which may
    # reconnect at once and declare them again.

    def _finish(self, reason: str, level: int, answer: bool = False) -> None:
        if not self._is_live():
            return
        self.state = State.FINISHING
        self._reader.stop()
        self._journal.closed(reason, level)

        def freed(_: object) -> None:
            if answer:
                self.outbox.method(0, methods.CONNECTION_CLOSE_OK)
            self._end()

        if self.channels is None:
            freed(None)
        else:
            self.throttle.lift()
            self.channels.finish(lambda: self._free_exclusive_queues(freed))

    def _fail(self, error: Exception, method: int) -> None:
        if self.state is State.CLOSING or self.state is State.CLOSED:
            return
        if not isinstance(error, BrokerError):
            self._journal.bug(error)
            error = InternalError("see the broker's log")
        if self._is_live():
            reason = self._handshake.refusal or reply_for(error).text(error).decode()
            is_forced = isinstance(error, ConnectionForcedError)
            self._journal.closed(reason, logging.INFO if is_forced else logging.WARNING)
        self.state = State.CLOSING
        if isinstance(error, LoginRefusedError) and self.terms.hears_login_refusal:
            method = methods.NO_METHOD
        elif not self.terms.user:
            # As in RabbitMQ, a stranger is told nothing.
            self._end()
            return
        self._unsent_close = close_arguments(error, method)
        self.throttle.lift()
        self._heartbeats.stop()
        try:
            if self.channels is not None:
                self.channels.abort()
        finally:
            self._free_exclusive_queues(self._send_close)

    def _send_close(self, _: object) -> None:
        self.outbox.method(0, methods.CONNECTION_CLOSE, self._unsent_close)
        self._unsent_close = b""
        if self.outbox.is_open:
            self._set_timer(CLOSE_OK_WAIT_MS, self._end)
        else:
            self._end()

    def _free_exclusive_queues(self, done: Callable[[object], None]) -> None:
        countdown = Countdown(done)
        if self.session is not None:
            self.session.exclusive_queues.delete_all(countdown)
        countdown.start_with_patience(self._broker.runtime.clock, CLOSE_PATIENCE_MS)

    def _end(self) -> None:
        if self.state is not State.CLOSED:
            self.state = State.CLOSED
            if self.session is not None:
                self.session.end()
            self._close_socket()
            self._on_change(self)

    def _close_socket(self) -> None:
        socket = self._socket
        if socket is not None and self.outbox.is_open:
            self.outbox.flush()
            self._go_deaf_and_mute()
            self._set_timer(LINGER_MS, socket.abort)
            socket.close()

    def _go_deaf_and_mute(self) -> None:
        self._reader.stop()
        self.outbox.is_open = False
        self.throttle.detach()
        self._heartbeats.stop()

    def _is_live(self) -> bool:
        return self.state is State.STARTING or self.state is State.RUNNING

    def _set_timer(self, delay_ms: int, action: Callable[[], None] | None) -> None:
        if self._timer is not None:
            self._timer.cancel()
        clock = self._broker.runtime.clock
        self._timer = None if action is None else clock.call_later(delay_ms, action)

    def _handshake_timed_out(self) -> None:
        self.drop(f"no handshake within {self._broker.settings.handshake_timeout} ms")

    def _went_silent(self) -> None:
        self.drop(f"missed heartbeats from client, timeout: {self.terms.heartbeat}s")
