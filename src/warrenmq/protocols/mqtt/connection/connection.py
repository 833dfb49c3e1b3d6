"""One MQTT connection, from its first byte to the end of its socket."""

import logging
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Final, final

from mypy_extensions import i64

from warrenmq.core.broker.client_output import ClientOutput
from warrenmq.core.broker.connection import BrokerConnection, ListingRow
from warrenmq.core.broker.errors import ConnectionForcedError
from warrenmq.core.broker.events.clients import ClientEvents
from warrenmq.core.broker.intake import FREE_BYTES
from warrenmq.core.broker.principal import AnswerPending
from warrenmq.core.broker.sockets import Endpoints, Socket
from warrenmq.core.broker.throttle import BLOCKED, NO_ROOM, UNREAD, Throttle
from warrenmq.core.errors import BrokerError
from warrenmq.core.runtime import Timer, ignore
from warrenmq.protocols.mqtt import listings
from warrenmq.protocols.mqtt.codec import packets, reasons, wire
from warrenmq.protocols.mqtt.codec.properties import IN_ACK, read_properties
from warrenmq.protocols.mqtt.codec.reasons import MqttError, malformed, violation
from warrenmq.protocols.mqtt.codec.wire import MQTT_5, PUBACK, PUBLISH, TYPE_BITS, PacketCursor
from warrenmq.protocols.mqtt.connection.client import MqttClient
from warrenmq.protocols.mqtt.connection.deliveries import MqttDeliveries
from warrenmq.protocols.mqtt.connection.handshake import handshake
from warrenmq.protocols.mqtt.connection.publishing import MqttPublishing
from warrenmq.protocols.mqtt.connection.reader import NOT_NOW, PacketReader, PacketSink
from warrenmq.protocols.mqtt.tasks import SteppedTask, Steps, until

if TYPE_CHECKING:
    from warrenmq.protocols.mqtt.connection.session import MqttSession
    from warrenmq.protocols.mqtt.service import MqttService

# Of any packet but PUBLISH and CONNECT.
CONTROL_MAX_BYTES: Final = 64 * 1024
# How long a client has to read the last of its data, and what it has sent has to be carried out.
LINGER_MS: Final = 30_000
# In about microseconds.
_CONTROL_COST: Final = 64
_PINGRESP: Final = b"\xd0\x00"


@final
class MqttConnection(BrokerConnection, PacketSink):
    def __init__(
        self,
        service: "MqttService",
        socket: Socket,
        endpoints: Endpoints,
        kernel_bytes: Callable[[], int],
        on_change: Callable[[BrokerConnection], None],
    ) -> None:
        broker = self._broker = service.broker
        runtime = broker.runtime.scope(f"connection {endpoints.describe()}", self._contain)
        self.owner = broker.new_connection()
        super().__init__(runtime, self.owner.connection, endpoints)
        self._service = service
        self._socket: Socket | None = socket
        self._on_change = on_change
        self.throttle = Throttle(runtime, socket, ignore, self._read_on)
        self.output = ClientOutput(
            runtime, broker.unsent, socket, self.throttle, kernel_bytes, self._drained, self.drop
        )
        self._reader = PacketReader(self, self.throttle)
        # 0 until CONNECT has said.
        self.version: i64 = 0
        self.keep_alive: i64 = 0
        self.bytes_received: i64 = 0
        self.client: MqttClient | None = None
        self.session: MqttSession | None = None
        self.deliveries: MqttDeliveries | None = None
        self.publishing: MqttPublishing | None = None
        self.is_open = False
        self._is_ended = False
        self._packet_max: i64 = service.settings.max_packet_size_unauthenticated
        # The size of the large packet that is being received, for which room is reserved.
        self._reserved: i64 = 0
        self._heard_ms: i64 = 0
        # Why the socket has gone, while packets from before that are still being carried out.
        self._loss = ""
        self._task: SteppedTask | None = None
        self._timer: Timer | None = None
        self._set_timer(service.settings.login_timeout, self._time_out)

    # What the handshake calls.

    def events(self) -> ClientEvents:
        name = listings.event_protocol(self.version, self.endpoints)
        return ClientEvents(self._broker.events, self.owner, self.endpoints, "mqtt", name)

    def enter(self, client: MqttClient, session: "MqttSession") -> None:
        self.client, self.session, self.deliveries = client, session, session.deliveries
        # From here on it waits for the cluster, which has limits of its own.
        if not self._loss:
            self._set_timer(0, None)
        self._on_change(self)

    def open(self, keep_alive: i64) -> None:
        self.is_open = True
        self.keep_alive = keep_alive
        self._packet_max = self._service.settings.max_packet_size_authenticated
        self._heard_ms = self.runtime.now_ms()
        if not self._loss:
            self._check_keep_alive()
        listings.report_opened(self)

    def fail(self, error: BrokerError) -> None:
        is_forced = isinstance(error, ConnectionForcedError)
        self._end(
            reasons.code_of(error), str(error), logging.INFO if is_forced else logging.WARNING
        )

    def expire(self, error: BrokerError) -> None:
        self._end(reasons.MAXIMUM_CONNECT_TIME, str(error), logging.INFO)

    def take_over(self, resumes: bool) -> None:
        reason = "another connection has its client id"
        self.runtime.run(
            lambda: self._end(reasons.SESSION_TAKEN_OVER, reason, logging.INFO, resumes)
        )

    # What happens to the socket.

    def received(self, data: bytes) -> None:
        if data:
            self.bytes_received += len(data)
            self._heard_ms = self.runtime.now_ms()
        try:
            if self._reserved != 0:
                self._publishing().intake.note_commit_progress(len(data))
            self._reader.feed(data)
        except BrokerError as error:
            self.runtime.run(partial(self.fail, error))
        except Exception as error:
            self._reader.stop()
            self.runtime.fail(error)
        if self._loss and not self._reader.is_held():
            self.runtime.run(self._end_lost)

    def set_stalled(self, stalled: bool) -> None:
        self.output.set_stalled(stalled)

    def lost(self, reason: str) -> None:
        if self._socket is None:
            return
        self._socket = None
        self._loss = reason
        self.output.discard()
        is_stuck = self.throttle.reasons & (BLOCKED | NO_ROOM) != 0
        self.throttle.detach()
        if self._is_ended:
            self._set_timer(0, None)
            self._on_change(self)
            self._untie()
        else:
            # A client need not wait for CONNACK before it publishes and leaves.
            is_ahead = self._reader.has_waiting() and self._broker.alarm is None
            if is_stuck or not (self.is_open or is_ahead):
                self._reader.stop()
            self.runtime.in_slices(self._carry_on_alone())

    # What the node and operators do.

    def drop(self, reason: str) -> None:
        socket = self._socket
        self._reader.stop()
        self.lost(reason)
        self.runtime.run(self._end_lost)
        if socket is not None:
            socket.abort()

    def force_close(self, reason: str) -> None:
        self.runtime.run(lambda: self.fail(ConnectionForcedError(reason)))

    def shut_down(self, reason: str) -> None:
        self.runtime.run(lambda: self._end(reasons.SERVER_SHUTTING_DOWN, reason, logging.INFO))

    def unblock(self) -> None:
        self.throttle.release(BLOCKED)

    def cancel_forbidden(self) -> Iterator[None]:
        """MQTT cannot end a subscription from this side, so the connection ends."""
        try:
            if self.session is not None:
                self.session.check_access()
        except BrokerError as error:
            self.fail(error)
        return iter(())

    # What they ask.

    def is_over(self) -> bool:
        return self._is_ended

    def has_socket(self) -> bool:
        return self._socket is not None

    def user(self) -> str:
        return "" if self.client is None else self.client.session.principal.name

    def open_vhost(self) -> str:
        return "" if self.client is None else self.client.session.vhost

    def row(self) -> ListingRow:
        return listings.connection_row(self)

    def consumer_rows(self) -> list[ListingRow]:
        return listings.consumer_rows(self)

    # What the reader finds.

    def expect_packet(self, first: i64, size: i64) -> bool:
        is_publish = first & TYPE_BITS == PUBLISH
        if (first == wire.CONNECT) == self.is_open:
            raise violation("CONNECT must come first, and only once")
        limit = self._packet_max if is_publish or not self.is_open else CONTROL_MAX_BYTES
        if size > limit:
            reason = f"a packet of {size} bytes is larger than the limit of {limit}"
            raise MqttError(reasons.PACKET_TOO_LARGE, reason)
        if not is_publish:
            return True
        if self._broker.alarm is not None and not self._loss:
            self.throttle.hold(BLOCKED)
            return False
        if size > FREE_BYTES and self._reserved == 0:
            self._reserved = size
            self._publishing().intake.begin_body(size)
        return not self.throttle.halted

    def take_packet(self, first: i64, data: bytes, at: i64, end: i64) -> i64:
        cursor = PacketCursor(data, at, end)
        if first & TYPE_BITS == PUBLISH:
            return self._take_publish(first, cursor)
        if first in (PUBACK, wire.PUBREC, wire.PUBREL, wire.PUBCOMP):
            return self._take_ack(first, cursor)
        if first == wire.PINGREQ:
            cursor.finish()
            self.output.answer(_PINGRESP)
            return 1
        self._take_request(first, cursor)
        return _CONTROL_COST + end - at

    def _take_publish(self, first: i64, cursor: PacketCursor) -> i64:
        try:
            cost = self._publishing().publish(first, cursor)
        except AnswerPending as pending:
            self._start(until(pending.wait))
            return NOT_NOW
        if self._reserved != 0:
            self._give_up_room(self._reserved)
        return cost

    def _take_ack(self, first: i64, cursor: PacketCursor) -> i64:
        session, deliveries = self.session, self.deliveries
        assert session is not None and deliveries is not None
        packet_id = cursor.packet_id()
        is_accepted = True
        if self.version == MQTT_5 and cursor.has_more():
            is_accepted = cursor.byte() < 0x80
            if cursor.has_more():
                read_properties(cursor, IN_ACK)
        cursor.finish()
        if first == PUBACK:
            deliveries.acknowledged(packet_id, is_accepted)
            return 1
        if first == wire.PUBREC:
            session.once().take_receipt(packet_id, is_accepted)
        elif first == wire.PUBREL:
            session.once().take_release(packet_id)
        else:
            session.once().take_completion(packet_id)
        return 4

    def _take_request(self, first: i64, cursor: PacketCursor) -> None:
        session, client = self.session, self.client
        if session is None or client is None:
            self.version = packets.read_version(cursor)
            steps = handshake(self._service, self, packets.read_connect(cursor, self.version))
            self._queue_up(steps)
        elif first == wire.SUBSCRIBE:
            packet_id, requests = packets.read_subscribe(cursor, self.version)
            self._start(session.subscribe(packet_id, requests))
        elif first == wire.UNSUBSCRIBE:
            packet_id, filters = packets.read_unsubscribe(cursor, self.version)
            self._start(session.unsubscribe(packet_id, filters))
        elif first == wire.DISCONNECT:
            code, expiry = packets.read_disconnect(cursor, self.version)
            if expiry and client.expiry == 0:
                raise violation("DISCONNECT cannot give an expiry to a session that had none")
            if expiry is not None:
                longest = self._service.settings.max_session_expiry_interval_seconds
                client.expiry = min(expiry, longest)
            if code == reasons.SUCCESS:
                session.will = None
            self._end(reasons.SUCCESS, "the client disconnected", logging.INFO)
        else:
            raise malformed(f"a client may not send one that begins with {first}")

    def _publishing(self) -> MqttPublishing:
        publishing = self.publishing
        if publishing is None:
            assert self.client is not None and self.session is not None
            publishing = MqttPublishing(self.client, self._service, self.session.once)
            self.publishing = publishing
        return publishing

    def _give_up_room(self, published: i64) -> None:
        intake = self._publishing().intake
        intake.end_body(self._reserved, 0)
        self._reserved = 0
        intake.after_body(published)

    def _start(self, steps: Steps[None]) -> None:
        """The client's next packets wait until it has ended."""
        task = self._task = SteppedTask(self.runtime, steps, self._task_ended)
        task.start()
        self._reader.is_waiting = self._task is not None

    # Devices come and go in their thousands at once, so both wait for a slice of a turn.

    def _queue_up(self, steps: Steps[None]) -> None:
        # A longer line would have its oldest dropped as unfinished handshakes. Logging in at once
        # slows the accepting instead.
        if 4 * self._service.unadmitted >= self._broker.settings.handshakes_max:
            self._start(steps)
        else:
            self._service.unadmitted += 1
            self._reader.is_waiting = True
            self.runtime.in_slices(self._admit(steps))

    def _admit(self, steps: Steps[None]) -> Iterator[None]:
        self._service.unadmitted -= 1
        if not self._is_ended and (not self._loss or self._reader.has_waiting()):
            self._start(steps)
        yield

    def _carry_on_alone(self) -> Iterator[None]:
        """Its last packets may be a publish and DISCONNECT, behind one that waits."""
        self._read_on()
        if not (self.is_open or self._reader.has_waiting()):
            self._end_lost()
        elif not self._is_ended:
            self._set_timer(LINGER_MS, self._end_lost)
        yield

    def _task_ended(self, error: BrokerError | None) -> None:
        self._task = None
        if error is not None:
            self.fail(error)
        elif self._reader.is_waiting:
            self._reader.go_on()
            self._read_on()

    def _read_on(self) -> None:
        self.received(b"")

    def _drained(self) -> None:
        if self.deliveries is not None:
            self.deliveries.output_ready()

    # Time, and the end.

    def _set_timer(self, delay_ms: int, action: Callable[[], None] | None) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = None if action is None else self.runtime.call_later(delay_ms, action)

    def _time_out(self) -> None:
        limit = f"{self._service.settings.login_timeout} ms"
        if self.version == 0:
            self.drop(f"no CONNECT within {limit}")
        else:
            reason = f"no login backend answered within {limit}"
            self._end(reasons.SERVER_UNAVAILABLE, reason, logging.WARNING)

    def _check_keep_alive(self) -> None:
        if self.keep_alive == 0:
            return
        now_ms = self.runtime.now_ms()
        # A client cannot be heard while it is the node that does not read.
        if self.throttle.reasons & ~UNREAD != 0:
            self._heard_ms = now_ms
        left_ms = self._heard_ms + 1500 * self.keep_alive - now_ms
        if left_ms > 0:
            self._set_timer(left_ms, self._check_keep_alive)
        else:
            reason = f"it was silent beyond its keep-alive of {self.keep_alive} s"
            self._end(reasons.KEEP_ALIVE_TIMEOUT, reason, logging.WARNING)

    def _contain(self, _: Exception) -> None:
        """A bug in this connection's work, perhaps called from a queue, which must go on first."""
        self.output.drop_unfinished()
        self._reader.stop()
        if not self._is_ended:
            self.runtime.defer(
                lambda: self.fail(BrokerError("internal error: see the broker's log"))
            )

    def _end_lost(self) -> None:
        # One that has said nothing is a load balancer's probe.
        level = logging.WARNING if self.bytes_received != 0 else logging.DEBUG
        self._end(reasons.SUCCESS, self._loss, level)

    def _end(self, code: int, reason: str, level: int, is_resumed: bool = False) -> None:
        """The client is told a `code` other than success, as far as its version allows."""
        if self._is_ended:
            return
        self._is_ended = True
        self._reader.stop()
        self.throttle.lift()
        if self._task is not None:
            self._task.cancel()
            self._task = None
        self._say_why(code, reason)
        self.output.close()
        self._set_timer(LINGER_MS, None if self._socket is None else self._give_up_on_socket)
        listings.report_closed(self, reason, level)
        self._on_change(self)
        if self._reserved != 0:
            self._give_up_room(0)
        if self.publishing is not None:
            self.publishing.intake.congestion_cleared()
        client, session = self.client, self.session
        if client is not None and session is not None:
            self._service.ids.release(client.session.vhost, client.id, self)
            try:
                session.close(self.is_open, is_resumed)
            finally:
                client.session.close()
        if self._socket is None:
            self._untie()

    def _untie(self) -> None:
        """So that it is freed at once. The collector seldom looks at what has lived long."""
        self.runtime.disown()
        self.output.disown()
        if self.client is not None:
            self.client.fail = ignore

    def _say_why(self, code: int, reason: str) -> None:
        client = self.client
        if code == reasons.SUCCESS:
            return
        if client is None or not self.is_open:
            if code in (reasons.SERVER_SHUTTING_DOWN, reasons.SESSION_TAKEN_OVER):
                code = reasons.SERVER_UNAVAILABLE
            if self.version != 0 or code == reasons.UNSUPPORTED_VERSION:
                self.output.write(packets.refusing_connack(self.version, code))
        elif self.version == MQTT_5:
            self.output.write(packets.disconnect(code, reason, client.packet_max))

    def _give_up_on_socket(self) -> None:
        self.drop("it did not read the last of its data")
