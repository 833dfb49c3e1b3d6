"""One client connection, from its first byte to the end of its socket."""

import logging
from collections.abc import Callable, Iterator
from enum import Enum
from typing import Final, final

from mypy_extensions import i64

from warrenmq.amqp import methods
from warrenmq.amqp.arguments import Arguments, long, short_string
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
from warrenmq.clients.budget import PATIENCE_MS
from warrenmq.clients.channel import CLOSE_PATIENCE_MS, Channel
from warrenmq.clients.channels import Channels, close_arguments
from warrenmq.clients.countdown import Countdown
from warrenmq.clients.handshake import Handshake, Terms
from warrenmq.clients.heartbeats import Heartbeats
from warrenmq.clients.intake import Intake
from warrenmq.clients.journal import Journal
from warrenmq.clients.outbox import Outbox
from warrenmq.clients.reader import FrameReader, FrameSink
from warrenmq.clients.session import Session
from warrenmq.clients.sockets import Endpoints, Socket
from warrenmq.clients.throttle import BLOCKED, Throttle
from warrenmq.clients.unsent import Unsent
from warrenmq.clients.work import WorkQueue
from warrenmq.errors import BrokerError
from warrenmq.runtime import Timer

# How long the client has to answer our close, and then to read what is still unsent.
CLOSE_OK_WAIT_MS: Final = 2_000
LINGER_MS: Final = 30_000
# How much is read from a client that is being held, in order to hear its heartbeats.
LISTEN_MAX_BYTES: Final = 64 * 1024

# RabbitMQ also takes the header of AMQP 0-9, which some clients still send.
_PROTOCOL_HEADERS: Final = (PROTOCOL_HEADER, b"AMQP\x01\x01\x00\x09")
_UNLIMITED_FRAME_BYTES: Final = 0xFFFF_FFFF
_CLOSE: Final = long(methods.CONNECTION_CLOSE)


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
        """`on_change` is called when the connection has opened, when it is over, and when its
        socket has gone.
        """
        runtime = broker.runtime.scope(f"connection {endpoints.describe()}", self._contain)
        self.runtime = runtime
        self.number = number
        self.endpoints = endpoints
        self.state = State.STARTING
        self.terms = Terms()
        self.connected_at_ms = runtime.clock.wall_ms()
        self.bytes_received: i64 = 0
        self.throttle = Throttle(runtime, socket)
        self._work = WorkQueue(runtime)
        unsent = Unsent(broker.unsent, lambda: runtime.run(self._stopped_reading))
        self.outbox = Outbox(runtime, socket, self.throttle, unsent, self._work)
        self.session: Session | None = None
        self.channels: Channels | None = None
        self._broker = broker
        self._socket: Socket | None = socket
        self._on_change = on_change
        self._journal = Journal(endpoints, self.terms)
        self._handshake = Handshake(broker, endpoints, self.outbox, self.terms)
        self._reader = FrameReader(self, broker, self.throttle)
        self._heartbeats = Heartbeats(
            runtime, self.outbox, self.throttle, self._went_silent, self._listen
        )
        # Our connection.close, until it has been sent.
        self._unsent_close = b""
        # The client's own, that we have yet to answer.
        self._unanswered_closes = 0
        self._is_faulty = False
        self._timer: Timer | None = None
        self.throttle.on_hold = self._heartbeats.probe_while_held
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
            if self._unanswered_closes == 0:
                self._fail(error, methods.NO_METHOD)
        if self.throttle.is_listening and self._reader.unread_bytes() > LISTEN_MAX_BYTES:
            self.throttle.set_listening(False)

    def set_stalled(self, stalled: bool) -> None:
        """The socket has not taken all that was written to it, or now has."""
        self.outbox.set_stalled(stalled)

    def lost(self, reason: str) -> None:
        if self._socket is not None:
            self._socket = None
            self.runtime.run(lambda: self._carry_on_alone(reason))

    def has_socket(self) -> bool:
        return self._socket is not None

    def _carry_on_alone(self, reason: str) -> None:
        self._stop_listening()
        self.outbox.discard()
        self._set_timer(0, None)
        if self.state is State.CLOSED:
            self._on_change(self)
            return
        if self.state is State.STARTING and self.bytes_received == 0:
            # A load balancer's probe.
            self._finish(reason, logging.DEBUG)
        else:
            self._finish(reason, logging.WARNING)
        if self.state is State.CLOSING and not self._unsent_close:
            self._end()
        elif self.state is State.FINISHING and self.channels is not None:
            self._set_timer(CLOSE_PATIENCE_MS, self._give_up_on_channels)
            self.channels.stop_waiting()

    # What the service and operators do.

    def drop(self, reason: str) -> None:
        """Close the socket without a word."""
        socket = self._socket
        self.lost(reason)
        if socket is not None:
            socket.abort()

    def force_close(self, reason: str) -> None:
        self.runtime.run(lambda: self._refuse(ConnectionForcedError(reason)))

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
        if self.state is State.FINISHING or self.state is State.CLOSED:
            if kind == METHOD and number == 0 and payload.startswith(_CLOSE):
                self._closed_again()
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

    def _listen(self) -> None:
        """A held client that hangs must not keep what others wait for, so its heartbeats count.

        One that only publishes is left in peace, as in RabbitMQ: some send none while they wait.
        """
        session, channels = self.session, self.channels
        if session is None or channels is None or self._reader.unread_bytes() > LISTEN_MAX_BYTES:
            return
        if not session.exclusive_queues.is_empty() or channels.is_consuming():
            self.throttle.set_listening(True)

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
            self._unanswered_closes = 1
            self._finish(f"the client closed it ({code} {text})", logging.INFO)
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
        broker, runtime, throttle = self._broker, self.runtime, self.throttle
        intake = Intake(runtime, broker.intake, throttle, self._refuse)
        self.session = Session(
            broker, runtime, self.number, self.terms, self.outbox, throttle, self._work, intake
        )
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

    def _finish(self, reason: str, level: int) -> None:
        if not self._is_live():
            return
        self.state = State.FINISHING
        self._reader.channels = {}
        self._journal.closed(reason, level)
        if self.channels is None:
            self._finished()
        else:
            self.throttle.lift()
            self.channels.finish(lambda: self._free_exclusive_queues(self._finished))

    def _give_up_on_channels(self) -> None:
        if self.state is State.FINISHING and self.channels is not None and self.channels.by_number:
            self.channels.abort()
            self._free_exclusive_queues(self._finished)

    def _finished(self) -> None:
        if self.state is not State.FINISHING:
            return
        if self._unanswered_closes == 0 or not self.outbox.is_open:
            self._end()
            return
        for _ in range(self._unanswered_closes):
            self.outbox.method(0, methods.CONNECTION_CLOSE_OK)
        # A second close may be crossing our answer, and RabbitMQ answers that too.
        self._heartbeats.stop()
        self._set_timer(CLOSE_OK_WAIT_MS, self._close_socket)
        self._leave_service()

    def _closed_again(self) -> None:
        if self.state is State.FINISHING:
            self._unanswered_closes = 2
        elif self._unanswered_closes != 0:
            self.outbox.method(0, methods.CONNECTION_CLOSE_OK)

    def _contain(self, _: Exception) -> None:
        """A bug in this connection's work, perhaps called from a queue, which must go on first."""
        self.outbox.drop_unfinished()
        if not self._is_faulty:
            self._is_faulty = True
            self.runtime.defer(self._close_after_fault)

    def _close_after_fault(self) -> None:
        try:
            self._refuse(InternalError("see the broker's log"))
        finally:
            # In case the fault has broken the closing itself, or is met in it again.
            self.runtime.call_later(CLOSE_PATIENCE_MS + CLOSE_OK_WAIT_MS, self._give_up)

    def _give_up(self) -> None:
        self.drop("see the broker's log")
        self._leave_service()

    def _refuse(self, error: BrokerError) -> None:
        self._fail(error, methods.NO_METHOD)

    def _fail(self, error: Exception, method: int) -> None:
        if self.state is State.CLOSING or self.state is State.CLOSED:
            return
        if not isinstance(error, BrokerError):
            self.outbox.drop_unfinished()
            self.runtime.supervisor.fault(self.runtime.owner, error)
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

    def _send_close(self) -> None:
        if self.state is State.CLOSED:
            return
        self.outbox.method(0, methods.CONNECTION_CLOSE, self._unsent_close)
        self._unsent_close = b""
        if self.outbox.is_open:
            self._set_timer(CLOSE_OK_WAIT_MS, self._end)
        else:
            self._end()

    def _free_exclusive_queues(self, done: Callable[[], None]) -> None:
        self._work.run(self._delete_exclusive_queues(Countdown(lambda _: self.runtime.run(done))))

    def _delete_exclusive_queues(self, countdown: Countdown) -> Iterator[int]:
        if self.session is not None:
            yield from self.session.exclusive_queues.delete_all(countdown)
        countdown.start_with_patience(self.runtime, CLOSE_PATIENCE_MS)

    def _end(self) -> None:
        self._close_socket()
        self._leave_service()

    def _leave_service(self) -> None:
        if self.state is not State.CLOSED:
            self.state = State.CLOSED
            self._on_change(self)
            if self.session is not None:
                self.session.end()

    def _close_socket(self) -> None:
        if self._socket is not None and self.outbox.is_open:
            self._stop_listening()
            self._set_timer(LINGER_MS, lambda: self.drop("it did not read the last of its data"))
            self.outbox.close()

    def _stop_listening(self) -> None:
        self._reader.stop()
        self.throttle.detach()
        self._heartbeats.stop()

    def _is_live(self) -> bool:
        return self.state is State.STARTING or self.state is State.RUNNING

    def _set_timer(self, delay_ms: int, action: Callable[[], None] | None) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = None if action is None else self.runtime.call_later(delay_ms, action)

    def _handshake_timed_out(self) -> None:
        self.drop(f"no handshake within {self._broker.settings.handshake_timeout} ms")

    def _stopped_reading(self) -> None:
        self.drop(f"it read nothing for {PATIENCE_MS // 1000} s, while others needed its memory")

    def _went_silent(self) -> None:
        self.drop(f"missed heartbeats from client, timeout: {self.terms.heartbeat}s")
