"""A connection's state, and every way in which it ends."""

import logging
from collections.abc import Callable, Iterator
from enum import Enum
from typing import Final, final

from warrenmq.core.broker.connection_socket import SEE_LOG, ConnectionSocket
from warrenmq.core.broker.countdown import Countdown
from warrenmq.core.broker.errors import ConnectionForcedError, LoginRefusedError
from warrenmq.core.broker.sockets import Socket
from warrenmq.core.broker.throttle import Throttle
from warrenmq.core.broker.work import WorkQueue
from warrenmq.core.errors import BrokerError
from warrenmq.core.runtime import Runtime
from warrenmq.protocols.amqp091.channel.channel import CLOSE_PATIENCE_MS
from warrenmq.protocols.amqp091.codec import methods
from warrenmq.protocols.amqp091.codec.errors import InternalError
from warrenmq.protocols.amqp091.codec.replies import reply_for
from warrenmq.protocols.amqp091.connection.channels import Channels, close_arguments
from warrenmq.protocols.amqp091.connection.context import ConnectionContext
from warrenmq.protocols.amqp091.connection.heartbeats import Heartbeats
from warrenmq.protocols.amqp091.connection.log import ConnectionLog
from warrenmq.protocols.amqp091.connection.outbox import Outbox
from warrenmq.protocols.amqp091.connection.reader import FrameReader
from warrenmq.protocols.amqp091.connection.terms import Terms

# How long the client has to answer our close.
CLOSE_OK_WAIT_MS: Final = 2_000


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
class Lifecycle:
    """The state machine of a connection."""

    def __init__(
        self,
        runtime: Runtime,
        socket: Socket,
        outbox: Outbox,
        throttle: Throttle,
        reader: FrameReader,
        heartbeats: Heartbeats,
        terms: Terms,
        log: ConnectionLog,
        work: WorkQueue,
        on_change: Callable[[], None],
    ) -> None:
        self._runtime = runtime
        self._socket = ConnectionSocket(runtime, socket, self._carry_on_alone)
        self._outbox = outbox
        self._throttle = throttle
        self._reader = reader
        self._heartbeats = heartbeats
        self._terms = terms
        self._log = log
        self._work = work
        self._on_change = on_change
        self.state = State.STARTING
        self._context: ConnectionContext | None = None
        self._channels: Channels | None = None
        # Our connection.close, until it has been sent.
        self._unsent_close = b""
        # How many the client has sent, if it was the first to close.
        self.client_closes = 0
        self._has_spoken = True

    def limit_handshake(self, limit_ms: int, time_out: Callable[[], None]) -> None:
        self._socket.set_deadline(limit_ms, time_out)

    def open(self, context: ConnectionContext, channels: Channels) -> None:
        self._socket.clear_deadline()
        self.state = State.RUNNING
        self._context = context
        self._channels = channels
        self._log.opened()
        self._on_change()

    def lost(self, reason: str, has_spoken: bool) -> None:
        self._has_spoken = has_spoken
        self._socket.lost(reason)

    def has_socket(self) -> bool:
        return self._socket.is_there()

    def drop(self, reason: str, has_spoken: bool = True) -> None:
        """Close the socket without a word."""
        self._has_spoken = has_spoken
        self._socket.drop(reason)

    def shut_down(self) -> None:
        """After `fail`: wait for neither the cluster nor the client."""
        if self._unsent_close:
            self._outbox.method(0, methods.CONNECTION_CLOSE, self._unsent_close)
        self._close_socket()

    def take_close(self, reason: str) -> None:
        """The client's connection.close, which may not be its first."""
        if self.is_live():
            self.client_closes = 1
            self.finish(reason, logging.INFO)
        elif self.state is State.FINISHING:
            self.client_closes = 2
        else:
            self._outbox.method(0, methods.CONNECTION_CLOSE_OK)

    def take_close_ok(self) -> None:
        if not self._unsent_close:
            self._end()

    # The two ways to end. Both free the exclusive queues before they tell the client, which may
    # reconnect at once and declare them again.

    def finish(self, reason: str, level: int) -> None:
        if not self.is_live():
            return
        self.state = State.FINISHING
        self._reader.channels = {}
        self._log.closed(reason, level)
        if self._channels is None:
            self._finished()
        else:
            self._throttle.lift()
            self._channels.finish(lambda: self._free_exclusive_queues(self._finished))

    def _carry_on_alone(self, reason: str) -> None:
        self._stop_listening()
        self._outbox.discard()
        self._socket.clear_deadline()
        if self.state is State.CLOSED:
            self._on_change()
            return
        if self.state is State.STARTING and not self._has_spoken:
            # A load balancer's probe.
            self.finish(reason, logging.DEBUG)
        else:
            self.finish(reason, logging.WARNING)
        if self.state is State.CLOSING and not self._unsent_close:
            self._end()
        elif self.state is State.FINISHING and self._channels is not None:
            self._socket.set_deadline(CLOSE_PATIENCE_MS, self._give_up_on_channels)
            self._channels.stop_waiting()

    def _give_up_on_channels(self) -> None:
        if (
            self.state is State.FINISHING
            and self._channels is not None
            and self._channels.by_number
        ):
            self._channels.abort()
            self._free_exclusive_queues(self._finished)

    def _finished(self) -> None:
        if self.state is not State.FINISHING:
            return
        if self.client_closes == 0 or not self._outbox.is_open:
            self._end()
            return
        for _ in range(self.client_closes):
            self._outbox.method(0, methods.CONNECTION_CLOSE_OK)
        # A second close may be crossing our answer, and RabbitMQ answers that too.
        self._heartbeats.stop()
        self._socket.set_deadline(CLOSE_OK_WAIT_MS, self._close_socket)
        self._leave_service()

    def contain(self, _: Exception) -> None:
        self._outbox.drop_unfinished()
        self._socket.close_after_fault(
            lambda: self.refuse(InternalError(SEE_LOG)),
            CLOSE_PATIENCE_MS + CLOSE_OK_WAIT_MS,
            self._leave_service,
        )

    def refuse(self, error: BrokerError) -> None:
        self.fail(error, methods.NO_METHOD)

    def fail(self, error: Exception, method: int, detail: str = "") -> None:
        """`detail` is for the log, in place of what the client is told."""
        if self.state is State.CLOSING or self.state is State.CLOSED:
            return
        if not isinstance(error, BrokerError):
            self._outbox.drop_unfinished()
            self._runtime.supervisor.fault(self._runtime.owner, error)
            error = InternalError(SEE_LOG)
        if self.is_live():
            reason = detail or reply_for(error).text(error).decode()
            is_forced = isinstance(error, ConnectionForcedError)
            self._log.closed(reason, logging.INFO if is_forced else logging.WARNING)
        self.state = State.CLOSING
        if isinstance(error, LoginRefusedError) and self._terms.supports_login_refusal:
            method = methods.NO_METHOD
        elif not self._terms.user:
            # As in RabbitMQ, a stranger is told nothing.
            self._end()
            return
        self._unsent_close = close_arguments(error, method)
        self._throttle.lift()
        self._heartbeats.stop()
        try:
            if self._channels is not None:
                self._channels.abort()
        finally:
            self._free_exclusive_queues(self._send_close)

    def _send_close(self) -> None:
        if self.state is State.CLOSED:
            return
        self._outbox.method(0, methods.CONNECTION_CLOSE, self._unsent_close)
        self._unsent_close = b""
        if self._outbox.is_open:
            self._socket.set_deadline(CLOSE_OK_WAIT_MS, self._end)
        else:
            self._end()

    def _free_exclusive_queues(self, done: Callable[[], None]) -> None:
        self._work.run(self._delete_exclusive_queues(Countdown(lambda _: self._runtime.run(done))))

    def _delete_exclusive_queues(self, countdown: Countdown) -> Iterator[int]:
        if self._context is not None:
            yield from self._context.session.exclusive_queues.delete_all(countdown)
        countdown.start_with_patience(self._runtime, CLOSE_PATIENCE_MS)

    def _end(self) -> None:
        self._close_socket()
        self._leave_service()

    def _leave_service(self) -> None:
        if self.state is not State.CLOSED:
            self.state = State.CLOSED
            self._on_change()
            if self._context is not None:
                self._context.intake.congestion_cleared()
                self._context.session.close()
                self._context.events.closed(self._terms.identity())

    def _close_socket(self) -> None:
        if self._socket.is_there() and self._outbox.is_open:
            self._stop_listening()
            self._socket.linger()
            self._outbox.close()

    def _stop_listening(self) -> None:
        self._reader.stop()
        self._throttle.detach()
        self._heartbeats.stop()

    def is_live(self) -> bool:
        return self.state is State.STARTING or self.state is State.RUNNING
