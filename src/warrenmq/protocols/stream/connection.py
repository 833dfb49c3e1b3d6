"""One stream connection, from its first byte to the end of its socket."""

# Interpreted: `StreamFrames` takes the frames that are on a message's path.

import logging
from collections.abc import Callable, Iterator
from typing import Final

from warrenmq.core.broker.client_output import ClientOutput
from warrenmq.core.broker.connection import BrokerConnection, ListingRow
from warrenmq.core.broker.connection_log import log_connection
from warrenmq.core.broker.connection_socket import SEE_LOG, ConnectionSocket
from warrenmq.core.broker.events.clients import ClientEvents
from warrenmq.core.broker.intake import Intake
from warrenmq.core.broker.keep_alive import KeepAlive
from warrenmq.core.broker.session import VhostSession
from warrenmq.core.broker.sockets import Endpoints, Socket
from warrenmq.core.broker.statistics import Traffic
from warrenmq.core.broker.throttle import BLOCKED, TURN_SPENT, Throttle
from warrenmq.core.errors import BrokerError
from warrenmq.core.message.tables import encode_table
from warrenmq.protocols.stream import codes, listings
from warrenmq.protocols.stream.codes import BadFrameError
from warrenmq.protocols.stream.commands import StreamCommands
from warrenmq.protocols.stream.consumer_updates import ConsumerUpdates
from warrenmq.protocols.stream.context import StreamContext
from warrenmq.protocols.stream.fields import CommandFields, frame, long, short, string
from warrenmq.protocols.stream.frames import StreamFrames
from warrenmq.protocols.stream.handshake import StreamHandshake
from warrenmq.protocols.stream.request import StreamRequest
from warrenmq.protocols.stream.service import StreamProtocolService
from warrenmq.protocols.stream.uses import StreamUses

# How long the client has to read our close.
CLOSE_WAIT_MS: Final = 500
# Two whole intervals, in ticks of half an interval.
_SILENT_TICKS_MAX: Final = 4
_HEARTBEAT_MAX_S: Final = 0xFFFF
# Beyond the largest message, in a frame that has only that.
_FRAME_OVERHEAD_BYTES: Final = 1024
# A code says no more than that, so the log has the cause.
_LOGGED_CODES: Final = (codes.ACCESS_REFUSED, codes.PRECONDITION_FAILED, codes.INTERNAL_ERROR)


class StreamConnection(BrokerConnection):
    def __init__(
        self,
        service: StreamProtocolService,
        socket: Socket,
        endpoints: Endpoints,
        kernel_bytes: Callable[[], int],
        on_change: Callable[[BrokerConnection], None],
    ) -> None:
        broker = service.broker
        owner = broker.new_connection()
        runtime = broker.runtime.scope(f"connection {endpoints.describe()}", self._contain)
        super().__init__(runtime, owner.connection, endpoints)
        self.service = service
        self._socket = ConnectionSocket(runtime, socket, self._end_without_socket)
        self._on_change = on_change
        self._bytes_received = 0
        self._throttle = throttle = Throttle(runtime, socket, lambda: None, self._read_on)
        self._output = output = ClientOutput(
            runtime, broker.unsent, socket, throttle, kernel_bytes, self._deliver_on, self.drop
        )
        # For the commands in progress, which must not go on once it is over.
        self._work = broker.runtime.scope(runtime.owner, self._contain)
        self._intake = Intake(runtime, broker.intake, throttle, self._expel)
        self._events = events = ClientEvents(broker.events, owner, endpoints, "stream", "stream")
        self._frames = StreamFrames(broker, throttle, self._intake, self._take_command)
        self._heartbeats = KeepAlive(
            runtime,
            output,
            throttle,
            frame(codes.HEARTBEAT),
            lambda: self._bytes_received,
            self._went_silent,
        )
        self._updates = ConsumerUpdates(runtime, output, self.drop)
        self._handshake = StreamHandshake(
            service, runtime, owner, endpoints, events, output.answer, self._enter, self._expel
        )
        self._session: VhostSession | None = None
        # Both are set for as long as it is open.
        self.uses: StreamUses | None = None
        self._commands: StreamCommands | None = None
        self._is_over = False
        limit_ms = broker.settings.handshake_timeout
        self._socket.set_deadline(limit_ms, lambda: self.drop(f"no handshake within {limit_ms} ms"))

    # What happens to the socket.

    def received(self, data: bytes) -> None:
        self._bytes_received += len(data)
        try:
            self._frames.feed(data)
        except BadFrameError as error:
            self._reject(error)
        except Exception as error:
            self._frames.stop()
            self.runtime.fail(error)

    def set_stalled(self, stalled: bool) -> None:
        self._output.set_stalled(stalled)

    def lost(self, reason: str) -> None:
        self._socket.lost(reason)

    # What the node and operators do.

    def drop(self, reason: str) -> None:
        self._socket.drop(reason)

    def force_close(self, reason: str) -> None:
        """With no close command, since clients take that as final, and would not come back."""
        self.runtime.run(lambda: self._close(reason, logging.INFO))

    def shut_down(self, reason: str) -> None:
        self.force_close(reason)

    def unblock(self) -> None:
        self._throttle.release(BLOCKED)

    def cancel_forbidden(self) -> Iterator[None]:
        return iter(()) if self.uses is None else self.uses.end_forbidden()

    # What they ask.

    def is_over(self) -> bool:
        return self._is_over

    def has_socket(self) -> bool:
        return self._socket.is_there()

    def user(self) -> str:
        principal = self._handshake.principal
        return "" if principal is None else principal.name

    def open_vhost(self) -> str:
        return "" if self._session is None else self._session.vhost

    def row(self) -> ListingRow:
        return {
            **self.socket_columns(),
            **self._terms(),
            "state": self._state(),
            "channels": 0,
            "protocol": "stream",
            "user": self.user(),
            "vhost": self.open_vhost(),
            "subscriptions": len(self.uses.subscriptions.by_number) if self.uses else 0,
            "recv_oct": self._bytes_received,
            "send_oct": self._output.bytes_sent,
            "message_stats": self._session.traffic.totals() if self._session else {},
        }

    def consumer_rows(self) -> list[ListingRow]:
        if self.uses is None:
            return []
        client = {
            "vhost": self.open_vhost(),
            "user": self.user(),
            "channel": f"{self.endpoints.describe()} (0)",
        }
        return [client | row for row in listings.consumer_rows(self.uses)]

    def _state(self) -> str:
        if self._session is None:
            return "starting"
        if self._throttle.reasons & BLOCKED:
            return "blocked"
        return "flow" if self._throttle.reasons & ~TURN_SPENT else "running"

    def _terms(self) -> ListingRow:
        handshake = self._handshake
        return {
            "auth_mechanism": handshake.mechanism,
            "channel_max": 0,
            "frame_max": handshake.frame_max,
            "timeout": handshake.heartbeat,
            "client_properties": encode_table({**handshake.client_properties}),
            "user_provided_name": handshake.client_properties.get("connection_name", ""),
        }

    # Commands.

    def _take_command(self, key: int, version: int, content: bytes) -> None:
        commands, handshake = self._commands, self._handshake
        if version != 1:
            raise BadFrameError(f"unknown version {version} of command {key:#06x}")
        if key == codes.HEARTBEAT:
            return
        if key == codes.CLOSE:
            self._request(key, self._refused).run(self._take_close, content)
        elif commands is None and key & ~codes.RESPONSE == codes.TUNE:
            handshake.tune(CommandFields(content))
        elif commands is None:
            self._request(key, self._turned_away).run(handshake.handler_for(key), content)
        elif key == codes.SASL_AUTHENTICATE:
            self._request(key, self._turned_away).run(handshake.authenticate, content)
        elif key == codes.CONSUMER_UPDATE | codes.RESPONSE:
            self._updates.take_answer(CommandFields(content))
        else:
            self._request(key, self._refused).run(commands.handler_for(key), content)

    def _request(self, key: int, on_refusal: Callable[[BrokerError], None]) -> StreamRequest:
        return StreamRequest(self._work, self._output, self._throttle, key, on_refusal)

    def _take_close(self, request: StreamRequest, fields: CommandFields) -> None:
        reason = f"the client closed it ({fields.short()} {fields.string()})"
        request.succeed()
        self._close(reason, logging.INFO)

    def _refused(self, error: BrokerError) -> None:
        if isinstance(error, BadFrameError):
            self._reject(error)
            return
        code = codes.code_for(error)
        self.service.error_counts[code] += 1
        if code in _LOGGED_CODES:
            self._log(logging.WARNING, f"was refused a command: {error}")

    def _turned_away(self, error: BrokerError) -> None:
        if isinstance(error, BadFrameError):
            self._reject(error)
        else:
            self.service.error_counts[codes.code_for(error)] += 1
            self._expel(error)

    def _enter(self, session: VhostSession) -> None:
        if self._session is not None:
            self.runtime.in_slices(self.cancel_forbidden())
            return
        service, traffic = self.service, Traffic()
        traffic.start_confirms()
        session.traffic.channels.add(traffic)
        session.traffic.protocol = "stream"
        self._session = session
        context = StreamContext(
            session,
            self.runtime,
            self._output,
            self._intake,
            self._events,
            traffic,
            service.error_counts,
        )
        self.uses = uses = StreamUses(context, service.rosters, self._updates)
        has_tls = bool(self.endpoints.tls_version)
        self._commands = StreamCommands(context, uses, service.directory, has_tls)
        self._frames.publishers, self._frames.subscriptions = uses.publishers, uses.subscriptions
        self._frames.frame_max = self._frame_max()
        tick_ms = min(self._handshake.heartbeat, _HEARTBEAT_MAX_S) * 500
        self._heartbeats.start(tick_ms, tick_ms, _SILENT_TICKS_MAX)
        self._socket.clear_deadline()
        self._log(logging.INFO, "opened")
        terms = self._terms() | {"connected_at": self.connected_at_ms}
        self._events.opened(self.user(), session.vhost, terms)
        self._on_change(self)

    def _frame_max(self) -> int:
        """RabbitMQ holds nobody to its proposal, so a client may ask for more."""
        most = self.service.broker.settings.max_message_size + _FRAME_OVERHEAD_BYTES
        proposed = self.service.settings.frame_max or most
        return max(proposed, min(self._handshake.frame_max, most))

    def _read_on(self) -> None:
        self.received(b"")

    def _deliver_on(self) -> None:
        if self.uses is not None:
            self.uses.subscriptions.resume()

    # The ways to end.

    def _end_without_socket(self, reason: str) -> None:
        self._output.discard()
        # One that has said nothing is a load balancer's probe.
        level = logging.WARNING if self._bytes_received else logging.DEBUG
        self.runtime.run(lambda: self._end(reason, level))
        self._socket.clear_deadline()
        self._on_change(self)

    def _went_silent(self) -> None:
        self.drop(f"missed heartbeats from client, timeout: {self._handshake.heartbeat}s")

    def _reject(self, error: BadFrameError) -> None:
        self.service.error_counts[error.code] += 1
        if not self.user():
            # As in RabbitMQ, a stranger is told nothing.
            self._expel(error)
            return
        self._output.answer(frame(codes.CLOSE, long(1) + short(error.code) + string(str(error))))
        self._output.flush()
        self._end(str(error), logging.WARNING)
        # To close while it still sends would reset the socket, and lose what it has not read.
        self._linger(CLOSE_WAIT_MS)

    def _expel(self, error: BrokerError) -> None:
        self._close(str(error), logging.WARNING)

    def _contain(self, _: Exception) -> None:
        """A bug in this connection's work, perhaps called from a stream, which must go on first."""
        self.runtime.defer(lambda: self.drop(SEE_LOG))

    def _close(self, reason: str, level: int) -> None:
        self._output.close()
        self._end(reason, level)
        self._linger(0)

    def _linger(self, open_ms: int) -> None:
        if not self._socket.is_there():
            return
        if open_ms:
            self._socket.set_deadline(open_ms, lambda: self._linger(0))
        else:
            self._output.close()
            self._socket.linger()

    def _end(self, reason: str, level: int) -> None:
        if self._is_over:
            return
        self._is_over = True
        self._log(level, f"closed: {reason}")
        uses, session = self.uses, self._session
        self.uses = self._commands = self._frames.publishers = self._frames.subscriptions = None
        self._work.close()
        self._frames.stop()
        self._heartbeats.stop()
        if not self._socket.is_there():
            self._throttle.detach()
        else:
            self._throttle.lift()
        if uses is not None and session is not None:
            self.runtime.run(uses.close)
            session.close()
            self._events.closed(self._terms())
        self._on_change(self)

    def _log(self, level: int, event: str) -> None:
        name = self._handshake.client_properties.get("connection_name", "")
        known = {"name": name, "user": self.user(), "vhost": self.open_vhost()}
        log_connection(level, self.endpoints, {"protocol": "stream"} | known, event)
