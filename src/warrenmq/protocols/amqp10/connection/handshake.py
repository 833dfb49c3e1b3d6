"""From the SASL header to the broker's open: the login, the vhost and the limits."""

# Interpreted: no message comes this way.

import platform
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Final

from warrenmq import RABBITMQ_4_VERSION, __version__
from warrenmq.core.broker.client_output import ClientOutput
from warrenmq.core.broker.errors import LoginRefusedError, NotAllowedError
from warrenmq.core.broker.events.audit import without_tokens
from warrenmq.core.broker.events.clients import ClientEvents
from warrenmq.core.broker.principal import AnswerPending, Credentials, Principal
from warrenmq.core.broker.session import VhostSession
from warrenmq.core.broker.sockets import Endpoints
from warrenmq.core.broker.throttle import AUTHORIZING, Throttle
from warrenmq.core.catalog.levels import LEVEL_0_2, NEEDS_UPGRADE
from warrenmq.core.catalog.records import Owner
from warrenmq.core.errors import BrokerError
from warrenmq.core.message.amqp10.fields import field_of
from warrenmq.core.message.amqp10.values import Described, TypedValue, symbols, uint
from warrenmq.core.message.amqp10.writing import composite
from warrenmq.core.runtime import Runtime
from warrenmq.protocols.amqp091.codec.sasl import credentials_in, mechanisms_for
from warrenmq.protocols.amqp10.codec import errors, frames
from warrenmq.protocols.amqp10.codec.errors import CONNECTION, ConditionError
from warrenmq.protocols.amqp10.codec.performatives import Fields, OpenFrame, with_symbol_keys
from warrenmq.protocols.amqp10.service import Amqp10Service

# As in RabbitMQ. A shorter one would have the broker do little but send empty frames.
IDLE_MIN_MS: Final = 1_000
# A longer frame would keep a session's other links waiting.
SENT_FRAME_MAX_BYTES: Final = 1024 * 1024

_ANONYMOUS: Final = "ANONYMOUS"
_SASL_OK: Final = 0
_SASL_REFUSED: Final = 1


@dataclass
class Terms:
    """Who the client is and its limits, as far as the handshake has come."""

    user: str = ""
    vhost: str = ""
    mechanism: str = ""
    container_id: str = ""
    # Of the frames that we send.
    frame_max: int = frames.FRAME_MIN_BYTES
    channel_max: int = 0
    # How long the client lets us be silent. 0 is for ever.
    idle_ms: int = 0
    properties: dict[str, object] = field(default_factory=dict)

    @property
    def connection_name(self) -> str:
        name = self.properties.get("connection_name")
        return name if isinstance(name, str) else ""

    def client_properties(self) -> bytes:
        """As the content of a field table."""
        table = field_of(self.properties)
        return b"" if table is None else table.data


@dataclass
class Handshake:
    """Each step may wait for an authentication backend, while nothing more is read."""

    service: Amqp10Service
    runtime: Runtime
    owner: Owner
    endpoints: Endpoints
    output: ClientOutput
    throttle: Throttle
    events: ClientEvents
    terms: Terms
    # Closes the connection. The text is for the log, in place of the error's own.
    fail: Callable[[BrokerError, str], None]
    on_login: Callable[[], None]
    on_open: Callable[[VhostSession], None]
    on_expiry: Callable[[BrokerError], None]
    is_over: bool = False
    _principal: Principal | None = None
    _claimed_user: str = ""
    _is_waiting: bool = False

    def start(self) -> None:
        self.output.answer(frames.SASL_HEADER)
        self._send_sasl(frames.SASL_MECHANISMS, symbols(self._mechanisms()))

    def take_sasl(self, code: int, value: object) -> None:
        fields, terms = Fields("a SASL frame", value), self.terms
        if code == frames.SASL_INIT and not terms.mechanism:
            terms.mechanism = fields.required(0, str)
            response = fields.optional(1, bytes)
            if response is None and terms.mechanism == "PLAIN":
                self._send_sasl(frames.SASL_CHALLENGE, b"")
                return
        elif code == frames.SASL_RESPONSE and terms.mechanism:
            response = fields.required(0, bytes)
        else:
            raise ConditionError(CONNECTION, errors.ILLEGAL_STATE, "unexpected frame during SASL")
        try:
            credentials = self._credentials(response or b"")
        except BrokerError as error:
            self._logged_in(LoginRefusedError(str(error)))
            return
        self._claimed_user = credentials.name
        broker = self.service.broker
        self._ask(
            lambda done: broker.log_in(credentials, self.endpoints.loopback, done), self._logged_in
        )

    def take_open(self, asked: OpenFrame) -> None:
        broker, terms = self.service.broker, self.terms
        assert self._principal is not None
        terms.container_id, terms.properties = asked.container_id, asked.properties
        terms.channel_max = min(asked.channel_max, broker.settings.sessions_max - 1)
        if broker.catalog.level < LEVEL_0_2:
            text = f"AMQP 1.0 needs {NEEDS_UPGRADE}"
            raise ConditionError(CONNECTION, errors.NOT_IMPLEMENTED, text)
        if asked.frame_max < frames.FRAME_MIN_BYTES:
            text = f"max_frame_size ({asked.frame_max}) < minimum maximum frame size (512)"
            raise ConditionError(CONNECTION, errors.FRAME_SIZE_TOO_SMALL, text)
        if 0 < asked.idle_ms < IDLE_MIN_MS:
            text = f"idle-time-out ({asked.idle_ms} ms) < minimum idle-time-out ({IDLE_MIN_MS} ms)"
            raise ConditionError(CONNECTION, errors.NOT_ALLOWED, text)
        terms.frame_max, terms.idle_ms = min(asked.frame_max, SENT_FRAME_MAX_BYTES), asked.idle_ms
        names_vhost = asked.hostname.startswith("vhost:")
        vhost = asked.hostname.removeprefix("vhost:") if names_vhost else self.service.default_vhost
        actor = self.events.actor(self._principal.name)
        session = VhostSession(broker, self._principal, vhost, self.runtime, self.owner, actor)
        session.traffic.protocol = "amqp10"
        self._proceed(self._enter, session)

    def own_open(self) -> Described:
        broker = self.service.broker
        settings, cluster = broker.settings, broker.catalog.cluster
        name = cluster.name if cluster else broker.peers.name
        properties: dict[str, object] = {
            "node": broker.peers.name,
            "cluster_name": name,
            "copyright": "Copyright (c) the WarrenMQ authors",
            "information": "A clustered message broker, compatible with RabbitMQ",
            "platform": f"Python {platform.python_version()}",
            "product": settings.amqp10_product,
            "version": RABBITMQ_4_VERSION,
            "warrenmq_version": __version__,
        }
        limits = [
            uint(received_frame_max(settings.frame_max)),
            TypedValue("ushort", self.terms.channel_max),
            # Half of what we wait, as the specification advises.
            uint(settings.heartbeat * 500),
        ]
        offered = symbols(["LINK_PAIR_V1_0", "ANONYMOUS-RELAY"])
        rest = [None, None, offered, None, with_symbol_keys(properties)]
        return composite(frames.OPEN, [name, None, *limits, *rest])

    def _mechanisms(self) -> list[str]:
        settings = self.service.broker.settings
        offered = mechanisms_for(settings, self.endpoints)
        is_anonymous = settings.offers_anonymous and settings.anonymous_login is not None
        return [*offered, _ANONYMOUS] if is_anonymous else offered

    def _credentials(self, response: bytes) -> Credentials:
        broker, mechanism = self.service.broker, self.terms.mechanism
        anonymous = broker.settings.anonymous_login
        if mechanism == _ANONYMOUS and anonymous and mechanism in self._mechanisms():
            return Credentials(anonymous[0], anonymous[1].encode(), self.endpoints.peer_host)
        users = broker.catalog.users
        return credentials_in(broker.settings, self.endpoints, users, mechanism, response)

    def _logged_in(self, answer: Principal | LoginRefusedError) -> None:
        mechanism, is_admitted = self.terms.mechanism, isinstance(answer, Principal)
        self.service.logins.count(is_admitted)
        code = _SASL_OK if is_admitted else _SASL_REFUSED
        self._send_sasl(frames.SASL_OUTCOME, TypedValue("ubyte", code))
        if isinstance(answer, LoginRefusedError):
            reason = without_tokens(str(answer))
            self.events.login_refused(self._claimed_user, mechanism, reason)
            self.fail(answer, f"{mechanism} login refused: {reason}")
            return
        self.events.logged_in(answer.name, mechanism)
        self._principal = answer
        self.terms.user = answer.name
        self.on_login()

    def _enter(self, session: VhostSession) -> None:
        is_known = session.vhost in self.service.broker.catalog.vhosts
        try:
            session.open(self.on_expiry)
        except NotAllowedError as error:
            self.events.access_refused(session.principal.name, str(error))
            if is_known and session.principal.rights.may_enter(session.vhost):
                raise
            raise ConditionError(CONNECTION, errors.UNAUTHORIZED_ACCESS, str(error)) from None
        self.terms.vhost = session.vhost
        self.on_open(session)

    def _send_sasl(self, code: int, value: object) -> None:
        self.output.answer(frames.frame(0, composite(code, [value]), frames.SASL_FRAME))

    def _ask(
        self, ask: Callable[[Callable[[Any], None]], None], then: Callable[[Any], None]
    ) -> None:
        self._is_waiting = True
        ask(lambda answer: self.runtime.run(lambda: self._proceed(then, answer)))
        if self._is_waiting:
            self.throttle.hold(AUTHORIZING)

    def _proceed(self, then: Callable[[Any], None], answer: object) -> None:
        self._is_waiting = False
        if self.is_over:
            return
        try:
            then(answer)
        except AnswerPending as pending:
            wait = pending.wait
            self._ask(lambda done: wait(lambda: done(answer)), then)
        except BrokerError as error:
            self.fail(error, "")
        if not self._is_waiting:
            self.throttle.release(AUTHORIZING)


def received_frame_max(setting: int) -> int:
    """A frame is held whole, so there is a limit even where the operator has set none."""
    return setting or SENT_FRAME_MAX_BYTES
