"""One client connection, from its first byte to the end of its socket."""

import logging
from collections.abc import Callable, Iterator
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.budget import PATIENCE_MS
from warrenmq.core.broker.connection import BrokerConnection, ListingRow
from warrenmq.core.broker.errors import ConnectionForcedError
from warrenmq.core.broker.events.clients import ClientEvents
from warrenmq.core.broker.holdings import Holding
from warrenmq.core.broker.intake import Intake
from warrenmq.core.broker.session import VhostSession
from warrenmq.core.broker.sockets import Endpoints, Socket
from warrenmq.core.broker.throttle import BLOCKED, Throttle
from warrenmq.core.broker.work import WorkQueue
from warrenmq.protocols.amqp091 import listings
from warrenmq.protocols.amqp091.channel.channel import Channel
from warrenmq.protocols.amqp091.codec import methods
from warrenmq.protocols.amqp091.codec.arguments import Arguments, long, short_string
from warrenmq.protocols.amqp091.codec.errors import ChannelError, FrameError, UnexpectedFrameError
from warrenmq.protocols.amqp091.codec.frames import (
    BODY,
    HEADER,
    HEARTBEAT,
    METHOD,
    OVERHEAD,
    PROTOCOL_HEADER,
)
from warrenmq.protocols.amqp091.connection.channels import Channels
from warrenmq.protocols.amqp091.connection.context import ConnectionContext
from warrenmq.protocols.amqp091.connection.handshake import Handshake
from warrenmq.protocols.amqp091.connection.heartbeats import Heartbeats
from warrenmq.protocols.amqp091.connection.lifecycle import Lifecycle, State
from warrenmq.protocols.amqp091.connection.log import ConnectionLog
from warrenmq.protocols.amqp091.connection.outbox import Outbox
from warrenmq.protocols.amqp091.connection.reader import FrameReader, FrameSink
from warrenmq.protocols.amqp091.connection.terms import Terms
from warrenmq.protocols.amqp091.connection.unsent import Unsent
from warrenmq.protocols.amqp091.holdings import holdings_of

# How much is read from a client that is being held, in order to hear its heartbeats.
LISTEN_MAX_BYTES: Final = 64 * 1024

# RabbitMQ also takes the header of AMQP 0-9, which some clients still send.
_PROTOCOL_HEADERS: Final = (PROTOCOL_HEADER, b"AMQP\x01\x01\x00\x09")
_UNLIMITED_FRAME_BYTES: Final = 0xFFFF_FFFF
_CLOSE: Final = long(methods.CONNECTION_CLOSE)


@final
class Connection(BrokerConnection, FrameSink):
    """An AMQP 0-9-1 connection: joins its parts, and takes the methods of channel 0."""

    def __init__(
        self,
        broker: Broker,
        socket: Socket,
        endpoints: Endpoints,
        kernel_bytes: Callable[[], int],
        on_change: Callable[[BrokerConnection], None],
    ) -> None:
        runtime = broker.runtime.scope(f"connection {endpoints.describe()}", self._contain)
        owner = broker.new_connection()
        super().__init__(runtime, owner.connection, endpoints)
        self.terms = Terms()
        self.bytes_received: i64 = 0
        self.throttle = Throttle(runtime, socket, self._held, self._read_on)
        self._work = WorkQueue(runtime)
        unsent = Unsent(broker.unsent, lambda: runtime.run(self._stopped_reading), kernel_bytes)
        self.outbox = Outbox(runtime, socket, self.throttle, unsent, self._work)
        self.session: VhostSession | None = None
        self.channels: Channels | None = None
        self._broker = broker
        self._events = ClientEvents(broker.events, owner, endpoints, "amqp", "{0,9,1}")
        self._log = ConnectionLog(endpoints, self.terms)
        self._reader = FrameReader(self, broker, self.throttle)
        self._heartbeats = Heartbeats(
            runtime, self.outbox, self.throttle, self._went_silent, self._listen
        )
        self._life = Lifecycle(
            runtime,
            socket,
            self.outbox,
            self.throttle,
            self._reader,
            self._heartbeats,
            self.terms,
            self._log,
            self._work,
            lambda: on_change(self),
        )
        self._handshake = Handshake(
            broker,
            runtime,
            owner,
            endpoints,
            self.terms,
            self.outbox,
            self.throttle,
            self._life,
            self._events,
            self._open,
        )
        self._life.limit_handshake(broker.settings.handshake_timeout, self._handshake.time_out)

    @property
    def state(self) -> State:
        return self._life.state

    def has_socket(self) -> bool:
        return self._life.has_socket()

    def is_over(self) -> bool:
        return self.state is State.CLOSED

    def user(self) -> str:
        return self.terms.user

    def open_vhost(self) -> str:
        return "" if self.channels is None else self.terms.vhost

    def row(self) -> ListingRow:
        return listings.connection_row(self)

    def channel_rows(self) -> list[ListingRow]:
        return listings.channel_rows(self)

    def consumer_rows(self) -> list[ListingRow]:
        return listings.consumer_rows(self)

    def holdings(self, queue_id: int | None, now_ms: int) -> Iterator[list[Holding]]:
        for channel in listings.channels_of(self):
            if channel.is_open:
                yield holdings_of(channel, listings.name_of(self, channel), queue_id, now_ms)

    # What happens to the socket.

    def received(self, data: bytes) -> None:
        self.bytes_received += len(data)
        self._heartbeats.silent_ticks = 0
        try:
            self._reader.feed(data)
        except Exception as error:
            self._reader.stop()
            if self._life.client_closes == 0:
                self._life.fail(error, methods.NO_METHOD)
        if self.throttle.is_listening and self._reader.unread_bytes() > LISTEN_MAX_BYTES:
            self.throttle.set_listening(False)

    def set_stalled(self, stalled: bool) -> None:
        self.outbox.set_stalled(stalled)

    def lost(self, reason: str) -> None:
        self._life.lost(reason, self.bytes_received != 0)

    # What the service and operators do.

    def drop(self, reason: str) -> None:
        self._life.drop(reason, self.bytes_received != 0)

    def force_close(self, reason: str) -> None:
        self.runtime.run(lambda: self._life.refuse(ConnectionForcedError(reason)))

    def shut_down(self, reason: str) -> None:
        self.force_close(reason)
        self._life.shut_down()

    def unblock(self) -> None:
        if self.throttle.reasons & BLOCKED:
            if self.terms.supports_blocked:
                self.outbox.method(0, methods.CONNECTION_UNBLOCKED)
            self.throttle.release(BLOCKED)

    def cancel_forbidden(self) -> Iterator[None]:
        if self.channels is not None:
            yield from self.channels.cancel_forbidden()

    def follow_taps(self) -> Iterator[None]:
        for channel in [] if self.channels is None else list(self.channels.by_number.values()):
            self.runtime.run(channel.consumers.follow_taps)
            yield

    # What the reader finds.

    def greeted(self, header: bytes) -> None:
        if header in _PROTOCOL_HEADERS:
            self._handshake.start()
        else:
            self.outbox.raw(PROTOCOL_HEADER)
            self._life.finish(
                f"the client sent {header!r}, not AMQP 0-9-1's header", logging.WARNING
            )

    def take_frame(self, kind: i64, number: i64, payload: bytes) -> None:
        is_for_channel = number != 0 and kind in (METHOD, HEADER, BODY)
        if is_for_channel and self.channels is not None and self.state is State.RUNNING:
            self.channels.take(kind, number, payload)
            return
        if self.state is State.FINISHING or self.state is State.CLOSED:
            if kind == METHOD and number == 0 and payload.startswith(_CLOSE):
                self._life.take_close("")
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
            self._life.fail(error, method)

    def refused(self, channel: Channel, error: Exception, method: i64) -> None:
        assert self.channels is not None
        self.channels.channel_failed(channel, error, method)

    def block(self) -> None:
        if self.state is not State.RUNNING:
            return
        if self.terms.supports_blocked:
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

    def _held(self) -> None:
        self._heartbeats.probe_while_held()

    def _read_on(self) -> None:
        self.received(b"")

    def _take_method(self, number: i64, arguments: Arguments) -> None:
        method = arguments.method
        if self.state is State.CLOSING:
            if number == 0 and method == methods.CONNECTION_CLOSE:
                self._life.take_close("")
            elif number == 0 and method == methods.CONNECTION_CLOSE_OK:
                self._life.take_close_ok()
        elif number != 0:
            raise ChannelError("unexpected method on a channel before the connection is open")
        elif method == methods.CONNECTION_CLOSE:
            code, text = arguments.short(), arguments.short_string().decode("utf-8", "replace")
            self._life.take_close(f"the client closed it ({code} {text})")
        elif self.state is State.STARTING:
            self._handshake.step(arguments)
        elif method == methods.CONNECTION_UPDATE_SECRET:
            assert self.session is not None
            self._handshake.update_secret(arguments, self.session, self._renewed)
        else:
            raise ChannelError("unexpected method in connection state running")

    def _renewed(self) -> None:
        self.runtime.in_slices(self.cancel_forbidden())

    def _open(self, session: VhostSession) -> None:
        runtime, throttle = self.runtime, self.throttle
        intake = Intake(runtime, self._broker.intake, throttle, self._life.refuse)
        context = ConnectionContext(
            session, runtime, self.terms, self.outbox, throttle, self._work, intake, self._events
        )
        self.session = session
        self.channels = Channels(context, self._log, self._life.fail)
        frame_max = self.terms.frame_max or _UNLIMITED_FRAME_BYTES
        self.outbox.payload_max = frame_max - OVERHEAD
        self._reader.payload_max = frame_max
        self._reader.channels = self.channels.by_number
        self._heartbeats.start(self.terms.heartbeat)
        self._life.open(context, self.channels)
        negotiated = self.terms.negotiated() | {"connected_at": self.connected_at_ms}
        self._events.opened(self.terms.user, session.vhost, negotiated)

    def _contain(self, error: Exception) -> None:
        self._life.contain(error)

    def _stopped_reading(self) -> None:
        self.drop(f"it read nothing for {PATIENCE_MS // 1000} s, while others needed its memory")

    def _went_silent(self) -> None:
        self.drop(f"missed heartbeats from client, timeout: {self.terms.heartbeat}s")
