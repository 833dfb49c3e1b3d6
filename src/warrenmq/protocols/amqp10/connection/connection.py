"""One AMQP 1.0 connection, from its first byte to the end of its socket."""

# Interpreted: it hands each read to the compiled reader whole.

import logging
from collections.abc import Callable, Iterator
from enum import Enum
from functools import partial
from typing import Final

from warrenmq.core.broker.connection import BrokerConnection, ListingRow
from warrenmq.core.broker.connection_log import log_connection
from warrenmq.core.broker.connection_socket import SEE_LOG, ConnectionSocket
from warrenmq.core.broker.consuming.paced_output import PacedOutput
from warrenmq.core.broker.countdown import Countdown
from warrenmq.core.broker.errors import ConnectionForcedError
from warrenmq.core.broker.events.clients import ClientEvents
from warrenmq.core.broker.holdings import Holding
from warrenmq.core.broker.intake import Intake
from warrenmq.core.broker.keep_alive import KeepAlive
from warrenmq.core.broker.session import VhostSession
from warrenmq.core.broker.sockets import Endpoints, Socket
from warrenmq.core.broker.throttle import Throttle
from warrenmq.core.errors import BrokerError
from warrenmq.core.message.amqp10.reading import ValueReader
from warrenmq.core.message.amqp10.writing import composite
from warrenmq.protocols.amqp10.codec import errors, frames, performatives
from warrenmq.protocols.amqp10.codec.errors import CONNECTION, ConditionError
from warrenmq.protocols.amqp10.connection import listings
from warrenmq.protocols.amqp10.connection.context import ConnectionContext
from warrenmq.protocols.amqp10.connection.handshake import Handshake, Terms, received_frame_max
from warrenmq.protocols.amqp10.connection.reader import FrameReader
from warrenmq.protocols.amqp10.connection.sessions import Sessions
from warrenmq.protocols.amqp10.service import Amqp10Service
from warrenmq.protocols.amqp10.session.session import END_PATIENCE_MS

# How long the client has to answer our close.
CLOSE_WAIT_MS: Final = 2_000
_TICKS_PER_IDLE_TIMEOUT: Final = 4


class Phase(Enum):
    """A connection only ever moves down this list."""

    SASL = "sasl"
    OPENING = "opening"
    RUNNING = "running"
    # The client has closed, or gone. What it sent before that is still carried out.
    FINISHING = "finishing"
    # We have closed, because of an error.
    CLOSING = "closing"
    CLOSED = "closed"


_LIVE: Final = (Phase.SASL, Phase.OPENING, Phase.RUNNING)


class Connection(BrokerConnection):
    def __init__(
        self,
        service: Amqp10Service,
        socket: Socket,
        endpoints: Endpoints,
        kernel_bytes: Callable[[], int],
        on_change: Callable[[BrokerConnection], None],
    ) -> None:
        broker = service.broker
        runtime = broker.runtime.scope(f"connection {endpoints.describe()}", self._contain)
        owner = broker.new_connection()
        super().__init__(runtime, owner.connection, endpoints)
        self.phase = Phase.SASL
        self.terms = Terms()
        self.bytes_received = 0
        self.sessions: Sessions | None = None
        self.throttle = Throttle(runtime, socket, self._held, lambda: self.received(b""))
        self._paced = PacedOutput(
            runtime, broker.unsent, socket, self.throttle, kernel_bytes, self.drop
        )
        self.output = self._paced.output
        self._service = service
        self._socket = ConnectionSocket(runtime, socket, self._carry_on_alone)
        self._on_change = on_change
        self._events = ClientEvents(broker.events, owner, endpoints, "amqp", "{1,0}")
        self._reader = FrameReader(
            self.throttle, broker.settings.initial_frame_max, self._take_header, self._take_frame
        )
        self._idle = KeepAlive(
            runtime,
            self.output,
            self.throttle,
            frames.EMPTY_FRAME,
            lambda: self.bytes_received,
            self._went_silent,
        )
        self._handshake = Handshake(
            service=service,
            runtime=runtime,
            owner=owner,
            endpoints=endpoints,
            output=self.output,
            throttle=self.throttle,
            events=self._events,
            terms=self.terms,
            fail=self._fail,
            on_login=self._logged_in,
            on_open=self._open,
            on_expiry=self._expired,
        )
        # Our close, until it has been sent.
        self._unsent_close: object = None
        limit_ms = broker.settings.handshake_timeout
        self._socket.set_deadline(limit_ms, lambda: self.drop(f"no handshake within {limit_ms} ms"))

    def is_over(self) -> bool:
        return self.phase is Phase.CLOSED

    def has_socket(self) -> bool:
        return self._socket.is_there()

    def user(self) -> str:
        return self.terms.user

    def open_vhost(self) -> str:
        return self.terms.vhost

    def row(self) -> ListingRow:
        return self.socket_columns() | listings.connection_row(self._listed(), self._state())

    def channel_rows(self) -> list[ListingRow]:
        return listings.channel_rows(self._listed())

    def consumer_rows(self) -> list[ListingRow]:
        return listings.consumer_rows(self._listed())

    def session_rows(self) -> list[ListingRow]:
        return listings.session_rows(self._listed())

    def holdings(self, queue_id: int | None, now_ms: int) -> Iterator[list[Holding]]:
        return listings.holdings(self._listed(), queue_id, now_ms)

    # What happens to the socket.

    def received(self, data: bytes) -> None:
        self.bytes_received += len(data)
        try:
            self._reader.feed(data)
        except BrokerError as error:
            self._reader.stop()
            self.runtime.run(partial(self._fail, error))
        except Exception as error:
            self._reader.stop()
            self.runtime.fail(error)

    def set_stalled(self, stalled: bool) -> None:
        self.output.set_stalled(stalled)

    def lost(self, reason: str) -> None:
        self._socket.lost(reason)

    # What the node and operators do.

    def drop(self, reason: str) -> None:
        self._socket.drop(reason)

    def force_close(self, reason: str) -> None:
        self.runtime.run(lambda: self._fail(ConnectionForcedError(reason)))

    def shut_down(self, reason: str) -> None:
        self.force_close(reason)
        self._send_close()
        self._close_socket()

    def alarm_raised(self) -> None:
        self.unblock()

    def unblock(self) -> None:
        if self.sessions is not None:
            self.sessions.follow_alarm()

    def cancel_forbidden(self) -> Iterator[None]:
        return iter(()) if self.sessions is None else self.sessions.check_access()

    # What the reader finds.

    def _take_header(self, header: bytes) -> None:
        if self.phase is Phase.SASL and header == frames.SASL_HEADER:
            self._handshake.start()
            return
        wanted = frames.SASL_HEADER if self.phase is Phase.SASL else frames.AMQP_HEADER
        self.output.answer(wanted)
        if header != wanted:
            text = f"the client sent {header!r}, not {wanted!r}: AMQP 1.0 needs SASL"
            self._fail(ConditionError(CONNECTION, errors.FRAMING_ERROR, text))

    def _take_frame(self, kind: int, channel: int, body: bytes) -> None:
        reader = ValueReader(body, 0, len(body))
        try:
            code = reader.descriptor(frames.DESCRIPTOR_NAMES)
            if kind != (frames.SASL_FRAME if self.phase is Phase.SASL else frames.AMQP_FRAME):
                raise ConditionError(CONNECTION, errors.FRAMING_ERROR, f"a frame has type {kind}")
            if self.phase is Phase.SASL:
                self._handshake.take_sasl(code, reader.value())
            elif code == frames.CLOSE:
                self._take_close(performatives.Fields("close", reader.value()).values[0])
            elif self.phase is Phase.OPENING and code == frames.OPEN:
                self._handshake.take_open(performatives.read_open(reader.value()))
            elif self.phase in _LIVE:
                self._take_unowned(code, channel, reader)
        except ValueError as error:
            self._fail(errors.malformed_frame(error))
        except BrokerError as error:
            self._fail(error)

    def _take_unowned(self, code: int, channel: int, reader: ValueReader) -> None:
        """Any but a begin may have been on its way to a session that we have ended."""
        if self.sessions is None or not frames.BEGIN <= code <= frames.END:
            text = f"performative {hex(code)} is not expected now"
            raise ConditionError(CONNECTION, errors.ILLEGAL_STATE, text)
        if channel > self.terms.channel_max:
            text = f"channel number ({channel}) exceeds maximum channel number"
            raise ConditionError(
                CONNECTION, errors.FRAMING_ERROR, f"{text} ({self.terms.channel_max})"
            )
        if code == frames.BEGIN:
            self.sessions.begin(channel, performatives.read_begin(reader.value()))

    def _logged_in(self) -> None:
        self.phase = Phase.OPENING
        self._reader.expects_header = True

    def _open(self, session: VhostSession) -> None:
        runtime, terms, settings = self.runtime, self.terms, session.broker.settings
        intake = Intake(runtime, session.broker.intake, self.throttle, self._fail)
        context = ConnectionContext(
            self._service,
            session,
            runtime,
            self._paced,
            self.throttle,
            intake,
            self._events,
            terms.frame_max,
        )
        self.sessions = Sessions(
            context, self._reader.sessions, self._fail, self._expired, self._log
        )
        self.phase = Phase.RUNNING
        self._socket.clear_deadline()
        self._reader.frame_max = received_frame_max(settings.frame_max)
        self.output.answer(frames.frame(0, self._handshake.own_open()))
        ticks = _TICKS_PER_IDLE_TIMEOUT
        self._idle.start(terms.idle_ms // ticks, settings.heartbeat * 1000 // ticks, ticks + 1)
        self._log(logging.INFO, f"opened with AMQP 1.0, by container '{terms.container_id}'")
        self._on_change(self)
        negotiated = listings.negotiated(self._listed()) | {"connected_at": self.connected_at_ms}
        self._events.opened(terms.user, terms.vhost, negotiated)

    # The two ways to end. Both free the exclusive queues before they tell the client, which may
    # reconnect at once and declare them again.

    def _take_close(self, error: object) -> None:
        if self.phase in _LIVE:
            reason = f"the client closed it ({performatives.describe_error(error) or 'no error'})"
            self._finish(reason, logging.INFO)
        elif self.phase is Phase.CLOSING and self._unsent_close is None:
            self._end()

    def _finish(self, reason: str, level: int) -> None:
        self._leave_live(Phase.FINISHING, reason, level)
        self._reader.stop()
        self._unsent_close = composite(frames.CLOSE, [])
        if self.sessions is None:
            self._finished()
        else:
            self._socket.set_deadline(2 * END_PATIENCE_MS, self.sessions.abort)
            self.sessions.finish(lambda: self._free_exclusive_queues(self._finished))

    def _finished(self) -> None:
        self._send_close()
        self._end()

    def _fail(self, error: BrokerError, detail: str = "") -> None:
        """`detail` is for the log, in place of what the client is told."""
        if self.phase not in _LIVE:
            if self.sessions is not None:
                self.sessions.abort()
            return
        level = logging.INFO if isinstance(error, ConnectionForcedError) else logging.WARNING
        self._leave_live(Phase.CLOSING, detail or str(error), level)
        self._unsent_close = composite(frames.CLOSE, [errors.as_protocol_error(error).as_value()])
        try:
            if self.sessions is not None:
                self.sessions.abort()
        finally:
            self._free_exclusive_queues(self._await_close)

    def _leave_live(self, phase: Phase, reason: str, level: int) -> None:
        self.phase = phase
        self._handshake.is_over = True
        self._log(level, f"closed: {reason}")
        self.throttle.lift()
        self._idle.stop()

    def _await_close(self) -> None:
        self._send_close()
        if self.output.is_open and self.sessions is not None and not self._reader.is_stopped:
            self._socket.set_deadline(CLOSE_WAIT_MS, self._end)
        else:
            self._end()

    def _send_close(self) -> None:
        """A refused open is not answered: RabbitMQ's client would reconnect for ever."""
        close, self._unsent_close = self._unsent_close, None
        if close is not None and self.sessions is not None:
            self.output.answer(frames.frame(0, close))

    def _free_exclusive_queues(self, done: Callable[[], None]) -> None:
        if self.sessions is None:
            done()
            return
        context, countdown = self.sessions.context, Countdown(lambda _: self.runtime.run(done))

        def steps() -> Iterator[int]:
            yield from context.session.exclusive_queues.delete_all(countdown)
            countdown.start_with_patience(self.runtime, END_PATIENCE_MS)

        context.work.run(steps())

    def _carry_on_alone(self, reason: str) -> None:
        self._stop_listening()
        self.output.discard()
        if self.phase in _LIVE:
            self._finish(reason, logging.WARNING)
        elif self.phase is Phase.CLOSED:
            self._socket.clear_deadline()
            self._on_change(self)
        elif self._unsent_close is None:
            self._end()

    def _end(self) -> None:
        self._socket.clear_deadline()
        self._close_socket()
        if self.phase is not Phase.CLOSED:
            self.phase = Phase.CLOSED
            self._on_change(self)
            if self.sessions is not None:
                self.sessions.context.intake.congestion_cleared()
                self.sessions.context.session.close()
                self._events.closed({"client_properties": self.terms.client_properties()})

    def _close_socket(self) -> None:
        if self._socket.is_there():
            self._stop_listening()
            self._socket.linger()
            self.output.close()

    def _stop_listening(self) -> None:
        self._reader.stop()
        self.throttle.detach()
        self._idle.stop()

    def _contain(self, _: Exception) -> None:
        self.output.drop_unfinished()
        error = ConditionError(CONNECTION, errors.INTERNAL_ERROR, SEE_LOG)
        self._socket.close_after_fault(
            partial(self._fail, error), END_PATIENCE_MS + CLOSE_WAIT_MS, self._end
        )

    def _expired(self, error: BrokerError) -> None:
        self._fail(ConditionError(CONNECTION, errors.UNAUTHORIZED_ACCESS, str(error)))

    def _went_silent(self) -> None:
        text = "no frame received from client within idle timeout threshold"
        self._fail(ConditionError(CONNECTION, errors.RESOURCE_LIMIT_EXCEEDED, text))

    def _held(self) -> None:
        self._idle.probe_while_held()

    def _state(self) -> str:
        if self.phase is not Phase.RUNNING:
            return "starting" if self.phase in _LIVE else "closing"
        return listings.state_of(self._listed())

    def _listed(self) -> listings.ListedConnection:
        return listings.ListedConnection(
            self.endpoints.describe(),
            self.terms,
            self._service.broker.settings,
            self.sessions,
            self.bytes_received,
            self.output.bytes_sent,
        )

    def _log(self, level: int, event: str) -> None:
        terms = self.terms
        known = {"name": terms.connection_name, "user": terms.user, "vhost": terms.vhost}
        log_connection(level, self.endpoints, known, event)
