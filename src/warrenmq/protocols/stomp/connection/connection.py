"""One STOMP connection, from its first byte to the end of its socket."""

import logging
from collections.abc import Callable, Iterator
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.connection import BrokerConnection, ListingRow
from warrenmq.core.broker.connection_log import log_connection
from warrenmq.core.broker.connection_socket import SEE_LOG, ConnectionSocket
from warrenmq.core.broker.consuming.paced_output import PacedOutput
from warrenmq.core.broker.errors import ConnectionForcedError, NotAllowedError
from warrenmq.core.broker.events.clients import ClientEvents
from warrenmq.core.broker.holdings import Holding
from warrenmq.core.broker.intake import Intake
from warrenmq.core.broker.keep_alive import KeepAlive
from warrenmq.core.broker.principal import AnswerPending
from warrenmq.core.broker.session import VhostSession
from warrenmq.core.broker.sockets import Endpoints, Socket
from warrenmq.core.broker.throttle import BLOCKED, Throttle
from warrenmq.core.errors import BrokerError
from warrenmq.protocols.stomp import listings
from warrenmq.protocols.stomp.channel.channel import Channel
from warrenmq.protocols.stomp.channel.context import CLOSE_PATIENCE_MS, ChannelContext
from warrenmq.protocols.stomp.codec.errors import FatalStompError, is_fatal, title_and_detail
from warrenmq.protocols.stomp.codec.frames import HEARTBEAT, Frame, error_frame, receipt_frame
from warrenmq.protocols.stomp.connection.login import BadConnectError, Login, Terms, connected_frame
from warrenmq.protocols.stomp.connection.reader import FrameReader, FrameSink
from warrenmq.protocols.stomp.connection.requests import Requests
from warrenmq.protocols.stomp.settings import StompSettings

# How much is read from a client that is being held, in order to hear its heart-beats.
LISTEN_MAX_BYTES: Final = 64 * 1024
# Refusals that leave the connection open are logged only this often for each.
_LOGGED_REFUSALS_MAX: Final = 10
# Two whole intervals, in ticks of half an interval.
_SILENT_TICKS_MAX: Final = 4


@final
class StompConnection(BrokerConnection, FrameSink):
    """Joins a connection's parts, and sees to each way in which it ends."""

    def __init__(
        self,
        settings: StompSettings,
        broker: Broker,
        socket: Socket,
        endpoints: Endpoints,
        kernel_bytes: Callable[[], int],
        on_change: Callable[[BrokerConnection], None],
    ) -> None:
        runtime = broker.runtime.scope(f"connection {endpoints.describe()}", self._contain)
        owner = broker.new_connection()
        super().__init__(runtime, owner.connection, endpoints)
        self.settings = settings
        self.terms = Terms()
        self.bytes_received: i64 = 0
        self.throttle = Throttle(runtime, socket, self._held, self._read_on)
        self._paced = PacedOutput(
            runtime, broker.unsent, socket, self.throttle, kernel_bytes, self.drop
        )
        self.output = self._paced.output
        self.requests = Requests(runtime, self.throttle, self._refuse_frame, self._read_on)
        self.channel: Channel | None = None
        self._broker = broker
        self._owner = owner
        self._socket = ConnectionSocket(runtime, socket, self._carry_on_alone)
        self._on_change = on_change
        self._intake = Intake(runtime, broker.intake, self.throttle, self._fail)
        self._reader = FrameReader(self, broker, self.throttle, self.requests, self._intake)
        self._heartbeats = KeepAlive(
            runtime,
            self.output,
            self.throttle,
            HEARTBEAT,
            self._heard,
            self._went_silent,
            self._listen,
        )
        # Of the frame that is being handled, for an error to name.
        self._receipt: bytes | None = None
        self._is_implicit = False
        self._refusals = 0
        # Why the socket went, and the last frame until it has been sent.
        self._loss = ""
        self._farewell = b""
        self._is_orderly = self._is_over = False
        self._socket.set_deadline(settings.login_timeout, self._time_out)

    def is_over(self) -> bool:
        return self._is_over

    def has_socket(self) -> bool:
        return self._socket.is_there()

    def user(self) -> str:
        return self.terms.user

    def open_vhost(self) -> str:
        return self.terms.vhost

    def row(self) -> ListingRow:
        return listings.connection_row(self)

    def channel_rows(self) -> list[ListingRow]:
        return listings.channel_rows(self)

    def consumer_rows(self) -> list[ListingRow]:
        return listings.consumer_rows(self)

    def holdings(self, queue_id: int | None, now_ms: int) -> Iterator[list[Holding]]:
        return listings.holdings(self, queue_id, now_ms)

    # What happens to the socket.

    def received(self, data: bytes) -> None:
        self.bytes_received += len(data)
        if self.requests.is_open:
            self._reader.parser.feed(data)
            self._read_on()
            if self.throttle.is_listening and self._reader.parser.unread_bytes() > LISTEN_MAX_BYTES:
                self.throttle.set_listening(False)

    def set_stalled(self, stalled: bool) -> None:
        self.output.set_stalled(stalled)

    def lost(self, reason: str) -> None:
        self._socket.lost(reason)

    # What the service and operators do.

    def drop(self, reason: str) -> None:
        self._socket.drop(reason)

    def force_close(self, reason: str) -> None:
        self.runtime.run(lambda: self._fail(ConnectionForcedError(reason)))

    def shut_down(self, reason: str) -> None:
        self.force_close(reason)
        self._close_socket()

    def unblock(self) -> None:
        self.throttle.release(BLOCKED)

    def cancel_forbidden(self) -> Iterator[None]:
        for subscription in [] if self.channel is None else self.channel.subscriptions.listed():
            self.runtime.run(subscription.cancel_if_forbidden)
            yield

    def follow_taps(self) -> Iterator[None]:
        for subscription in [] if self.channel is None else self.channel.subscriptions.listed():
            self.runtime.run(subscription.follow_taps)
            yield

    # Frames.

    def expects(self, frame: Frame) -> bool:
        if self.channel is not None or _is_connect(frame):
            return True
        if not self.settings.implicit_connect or self.endpoints.is_websocket:
            raise FatalStompError("Illegal command", "You must log in using CONNECT first")
        self._is_implicit = True
        self._log_in(Frame(b"CONNECT", {}))
        return False

    def take_frame(self, frame: Frame, body: bytes) -> None:
        channel = self.channel
        self._receipt = frame.headers.get(b"receipt")
        try:
            if channel is None:
                self._log_in(frame)
            elif not channel.take(frame, body):
                self._take_own(frame)
        except AnswerPending as pending:
            self._retry(pending, frame, body)
        except Exception as error:
            self._refuse_frame(error)

    def _retry(self, pending: AnswerPending, frame: Frame, body: bytes) -> None:
        self.requests.retry(pending, lambda: self.take_frame(frame, body))

    def _take_own(self, frame: Frame) -> None:
        if _is_connect(frame):
            raise BadConnectError("The client is already connected")
        farewell = b"" if self._receipt is None else receipt_frame(self._receipt)
        self._leave(logging.INFO, "the client disconnected", farewell, True)

    def _read_on(self) -> None:
        try:
            self._reader.read()
        except Exception as error:
            self._fail(error)
        if not self._socket.is_there() and not self.requests.is_waiting:
            self._leave_unheard()

    def _log_in(self, frame: Frame) -> None:
        login = Login(
            self._broker,
            self.settings,
            self.runtime,
            self._owner,
            self.endpoints,
            self.terms,
            self.requests,
            self._open,
            self._fail,
        )
        login.start(frame)

    def _open(self, session: VhostSession, events: ClientEvents) -> None:
        terms, parser = self.terms, self._reader.parser
        try:
            traffic = session.open_channel()
        except NotAllowedError:
            session.close()
            raise
        context = ChannelContext(
            self.runtime,
            self.settings,
            terms,
            session,
            traffic,
            events,
            self._paced,
            self.throttle,
            self._intake,
            self.requests,
            self._fail_with,
        )
        events.opened(terms.user, terms.vhost, {"connected_at": self.connected_at_ms})
        self.channel = Channel(context)
        parser.frame_max = self.settings.max_frame_size
        parser.trims_values = terms.version == "1.0"
        if not self._is_implicit:
            self.output.answer(connected_frame(terms, self.settings))
        if self._socket.is_there():
            self._socket.clear_deadline()
            self._heartbeats.start(terms.send_ms // 2, terms.receive_ms // 2, _SILENT_TICKS_MAX)
        self._log(logging.INFO, f"opened, with STOMP {terms.version}")
        self._on_change(self)

    # A client that is silent, or is held.

    def _heard(self) -> int:
        return self.bytes_received

    def _went_silent(self) -> None:
        self.drop(f"missed heartbeats from client, timeout: {self.terms.receive_ms // 1000}s")

    def _time_out(self) -> None:
        self.drop(f"no login within {self.settings.login_timeout} ms")

    def _held(self) -> None:
        self._heartbeats.probe_while_held()

    def _listen(self) -> None:
        """A held subscriber that hangs must not keep what others wait for."""
        is_subscribed = self.channel is not None and len(self.channel.subscriptions.by_tag) != 0
        if is_subscribed and self._reader.parser.unread_bytes() <= LISTEN_MAX_BYTES:
            self.throttle.set_listening(True)

    # Errors.

    def _refuse_frame(self, error: Exception) -> None:
        if not isinstance(error, BrokerError) or is_fatal(error):
            self._fail_with(error, self._receipt)
            return
        self.output.answer(_error_frame(error, self._receipt))
        self._refusals += 1
        if self._refusals <= _LOGGED_REFUSALS_MAX:
            self._log(logging.WARNING, f"had a frame refused: {str(error).strip()}")

    def _fail(self, error: Exception) -> None:
        self._fail_with(error, None)

    def _fail_with(self, error: Exception, receipt: bytes | None) -> None:
        if not isinstance(error, BrokerError):
            self.output.drop_unfinished()
            self.runtime.supervisor.fault(self.runtime.owner, error)
            error = BrokerError(SEE_LOG)
        level = logging.INFO if isinstance(error, ConnectionForcedError) else logging.WARNING
        reason = error.reason if isinstance(error, BadConnectError) else str(error).strip()
        self._leave(level, reason, _error_frame(error, receipt), False)

    def _contain(self, _: Exception) -> None:
        self.output.drop_unfinished()
        self._socket.close_after_fault(
            lambda: self._fail(BrokerError(SEE_LOG)), 3 * CLOSE_PATIENCE_MS, self._end
        )

    # The end.

    def _carry_on_alone(self, reason: str) -> None:
        """The frames that the client sent before it went are still carried out."""
        self._loss = reason
        self.output.discard()
        self._stop_listening()
        self._socket.clear_deadline()
        if self._is_over:
            self._on_change(self)
        elif self.requests.is_open:
            self._socket.set_deadline(CLOSE_PATIENCE_MS, self._leave_unheard)
            self._read_on()

    def _leave_unheard(self) -> None:
        # One that has said nothing is a load balancer's probe.
        level = logging.WARNING if self.bytes_received != 0 else logging.DEBUG
        self._leave(level, self._loss, b"", False)

    def _leave(self, level: int, reason: str, farewell: bytes, is_orderly: bool) -> None:
        """The client is told last, as it may reconnect at once and want its queues again."""
        if not self.requests.is_open:
            if not is_orderly and self._is_orderly:
                # A message was refused while DISCONNECT waited, whose receipt would now mislead.
                self._is_orderly, self._farewell = False, farewell or self._farewell
            return
        self.requests.is_open, self._is_orderly = False, is_orderly
        self._farewell = farewell
        self._log(level, f"closed: {reason}")
        self._socket.clear_deadline()
        self.throttle.lift()
        self._stop_listening()
        self._reader.stop()
        if self.channel is None:
            self._end()
        else:
            self.channel.close(is_orderly, self._end)

    def _stop_listening(self) -> None:
        self.throttle.detach()
        self._heartbeats.stop()
        self._paced.takes_deliveries = False
        if self.channel is not None:
            self.channel.subscriptions.refuse_deliveries()

    def _end(self) -> None:
        if self._is_over:
            return
        self._is_over = True
        self._close_socket()
        self._on_change(self)
        if self.channel is not None:
            self.channel.context.release()

    def _close_socket(self) -> None:
        if self._socket.is_there() and self.output.is_open:
            self._socket.linger()
            self.output.write(self._farewell)
            self.output.close()

    def _log(self, level: int, event: str) -> None:
        known = {"user": self.terms.user, "vhost": self.terms.vhost}
        log_connection(level, self.endpoints, known, event)


def _is_connect(frame: Frame) -> bool:
    return frame.command == b"CONNECT" or frame.command == b"STOMP"


def _error_frame(error: BrokerError, receipt: bytes | None) -> bytes:
    title, detail = title_and_detail(error)
    return error_frame(title, detail, {} if receipt is None else {b"receipt-id": receipt})
