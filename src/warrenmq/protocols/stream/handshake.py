"""From a client's first frame to its open vhost, and the logins that renew its secret later."""

# Interpreted: it is on no message's path.

import platform
from collections.abc import Callable
from typing import Final

from warrenmq import RABBITMQ_4_VERSION, __version__
from warrenmq.core.broker.errors import LoginRefusedError, NotAllowedError
from warrenmq.core.broker.events.audit import without_tokens
from warrenmq.core.broker.events.clients import ClientEvents
from warrenmq.core.broker.principal import Credentials, Principal
from warrenmq.core.broker.requester import when_authorized
from warrenmq.core.broker.session import VhostSession
from warrenmq.core.broker.sockets import Endpoints
from warrenmq.core.catalog.records import Owner
from warrenmq.core.errors import BrokerError
from warrenmq.core.runtime import Runtime
from warrenmq.protocols.amqp091.codec.sasl import credentials_in, mechanisms_for
from warrenmq.protocols.stream import codes
from warrenmq.protocols.stream.codes import BadFrameError, CommandRefusedError
from warrenmq.protocols.stream.fields import CommandFields, frame, long, pairs, strings
from warrenmq.protocols.stream.request import CommandHandler, StreamRequest
from warrenmq.protocols.stream.service import StreamProtocolService

_PLATFORM: Final = f"Python {platform.python_version()}"


class StreamHandshake:
    """Each of its refusals ends the connection."""

    def __init__(
        self,
        service: StreamProtocolService,
        runtime: Runtime,
        owner: Owner,
        endpoints: Endpoints,
        events: ClientEvents,
        send: Callable[[bytes], None],
        on_session: Callable[[VhostSession], None],
        on_expiry: Callable[[BrokerError], None],
    ) -> None:
        """`on_session` is called when the vhost has been entered, and after each new secret."""
        self._service = service
        self._broker = service.broker
        self._runtime = runtime
        self._owner = owner
        self._endpoints = endpoints
        self._events = events
        self._send = send
        self._on_session = on_session
        self._on_expiry = on_expiry
        self._session: VhostSession | None = None
        self.principal: Principal | None = None
        self.client_properties: dict[str, str] = {}
        self.mechanism = ""
        self.frame_max = service.settings.frame_max
        self.heartbeat = 0

    def handler_for(self, key: int) -> CommandHandler:
        """Before the connection is open."""
        handlers: dict[int, CommandHandler]
        if self.principal is not None:
            handlers = {codes.OPEN: self._open}
        else:
            handlers = {
                codes.PEER_PROPERTIES: self._exchange_properties,
                codes.SASL_HANDSHAKE: self._list_mechanisms,
                codes.SASL_AUTHENTICATE: self.authenticate,
            }
        if key not in handlers:
            raise BadFrameError(f"command {key:#06x} is not expected at this step of the handshake")
        return handlers[key]

    def tune(self, fields: CommandFields) -> None:
        self.frame_max, self.heartbeat = fields.long(), fields.long()

    def authenticate(self, request: StreamRequest, fields: CommandFields) -> None:
        credentials = self._credentials_in(fields.string(), fields.blob())

        def refused(error: BrokerError) -> None:
            raise self._refusal(codes.AUTHENTICATION_FAILURE, credentials.name, str(error))

        answered = request.wait(lambda principal: self._logged_in(request, principal), refused)
        # A remote client of a loopback user is refused below, with a code of its own.
        self._broker.log_in(credentials, True, answered)

    def _exchange_properties(self, request: StreamRequest, fields: CommandFields) -> None:
        self.client_properties = fields.pairs()
        cluster = self._broker.catalog.cluster
        properties = {
            "cluster_name": cluster.name if cluster else self._broker.peers.name,
            "copyright": "Copyright (c) the WarrenMQ authors",
            "information": "A clustered message broker, compatible with RabbitMQ",
            "platform": _PLATFORM,
            "product": "WarrenMQ",
            "version": RABBITMQ_4_VERSION,
            "warrenmq_version": __version__,
        }
        request.succeed(pairs(properties))

    def _list_mechanisms(self, request: StreamRequest, _: CommandFields) -> None:
        request.succeed(strings(mechanisms_for(self._broker.settings, self._endpoints)))

    def _credentials_in(self, mechanism: str, response: bytes) -> Credentials:
        settings, users = self._broker.settings, self._broker.catalog.users
        if self.principal is not None and mechanism != self.mechanism:
            text = f"the mechanism cannot change from {self.mechanism}"
            raise CommandRefusedError(codes.SASL_CANNOT_CHANGE_MECHANISM, text)
        if mechanism not in mechanisms_for(settings, self._endpoints):
            text = f"unknown authentication mechanism '{mechanism}'"
            raise CommandRefusedError(codes.SASL_MECHANISM_NOT_SUPPORTED, text)
        self.mechanism = mechanism
        try:
            return credentials_in(settings, self._endpoints, users, mechanism, response)
        except LoginRefusedError as error:
            raise self._refusal(codes.AUTHENTICATION_FAILURE, "", str(error)) from None
        except BrokerError as error:
            raise self._refusal(codes.SASL_ERROR, "", str(error)) from None

    def _logged_in(self, request: StreamRequest, principal: Principal) -> None:
        name, session = principal.name, self._session
        if name in self._broker.settings.loopback_users and not self._endpoints.loopback:
            text = f"user '{name}' can only connect via localhost"
            raise self._refusal(codes.SASL_AUTHENTICATION_FAILURE_LOOPBACK, name, text)
        if session is not None and name != session.principal.name:
            text = f"the new secret belongs to another user, '{name}'"
            raise self._refusal(codes.SASL_CANNOT_CHANGE_USERNAME, name, text)
        self._service.logins.count(True)
        self._events.logged_in(name, self.mechanism)
        if session is not None:
            when_authorized(request, lambda: self._renew(request, session, principal))
            return
        self.principal = principal
        request.succeed()
        offer = self._service.settings
        self._send(frame(codes.TUNE, long(offer.frame_max) + long(offer.heartbeat)))

    def _renew(self, request: StreamRequest, session: VhostSession, principal: Principal) -> None:
        session.renew(principal, self._on_expiry)
        self.principal = principal
        request.succeed()
        self._on_session(session)

    def _refusal(self, code: int, user: str, reason: str) -> CommandRefusedError:
        reason = without_tokens(reason)
        self._service.logins.count(False)
        self._events.login_refused(user, self.mechanism, reason)
        return CommandRefusedError(code, f"{self.mechanism} login refused: {reason}")

    def _open(self, request: StreamRequest, fields: CommandFields) -> None:
        assert self.principal is not None
        actor = self._events.actor(self.principal.name)
        session = VhostSession(
            self._broker, self.principal, fields.string(), self._runtime, self._owner, actor
        )
        try:
            session.open(self._on_expiry)
        except NotAllowedError as error:
            self._events.access_refused(self.principal.name, str(error))
            raise
        self._session = session
        host, port = self._service.directory.own_address(bool(self._endpoints.tls_version))
        self._on_session(session)
        request.succeed(pairs({"advertised_host": host, "advertised_port": str(port)}))
