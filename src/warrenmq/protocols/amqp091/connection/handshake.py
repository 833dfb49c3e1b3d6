"""From connection.start to connection.open-ok: the login, the limits and the vhost."""

import platform
from collections.abc import Callable
from typing import Any, Final, final

from mypy_extensions import i64

from warrenmq import RABBITMQ_VERSION, __version__
from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.errors import LoginRefusedError, NotAllowedError
from warrenmq.core.broker.events.audit import without_tokens
from warrenmq.core.broker.events.clients import ClientEvents
from warrenmq.core.broker.principal import AnswerPending, Principal
from warrenmq.core.broker.session import VhostSession
from warrenmq.core.broker.sockets import Endpoints
from warrenmq.core.broker.throttle import AUTHORIZING, Throttle
from warrenmq.core.catalog.records import Owner
from warrenmq.core.errors import BrokerError
from warrenmq.core.message.tables import decode_table, encode_table
from warrenmq.core.runtime import Runtime
from warrenmq.protocols.amqp091.codec import methods
from warrenmq.protocols.amqp091.codec.arguments import (
    Arguments,
    long,
    long_string,
    short,
    short_string,
)
from warrenmq.protocols.amqp091.codec.errors import CommandInvalidError
from warrenmq.protocols.amqp091.codec.frames import FRAME_MIN_BYTES
from warrenmq.protocols.amqp091.codec.sasl import credentials_in, mechanisms_for
from warrenmq.protocols.amqp091.connection.lifecycle import Lifecycle
from warrenmq.protocols.amqp091.connection.outbox import Outbox
from warrenmq.protocols.amqp091.connection.terms import Terms

CAPABILITIES: Final = (
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
)
_PLATFORM: Final = f"Python {platform.python_version()}"


@final
class Handshake:
    """The methods that open a connection or renew its secret. Each may wait for a backend."""

    def __init__(
        self,
        broker: Broker,
        runtime: Runtime,
        owner: Owner,
        endpoints: Endpoints,
        terms: Terms,
        outbox: Outbox,
        throttle: Throttle,
        life: Lifecycle,
        events: ClientEvents,
        on_open: Callable[[VhostSession], None],
    ) -> None:
        self._broker = broker
        self._runtime = runtime
        self._owner = owner
        self._endpoints = endpoints
        self._terms = terms
        self._outbox = outbox
        self._throttle = throttle
        self._life = life
        self._events = events
        self._claimed_user = ""
        self._on_open = on_open
        self._expected: i64 = methods.CONNECTION_START_OK
        self._principal: Principal | None = None
        self._is_waiting = False

    def start(self) -> None:
        cluster = self._broker.catalog.cluster
        properties: dict[str, object] = {
            "capabilities": dict.fromkeys(CAPABILITIES, True),
            "cluster_name": cluster.name if cluster else self._broker.peers.name,
            "copyright": "Copyright (c) the WarrenMQ authors",
            "information": "A clustered message broker, compatible with RabbitMQ 3.13",
            "platform": _PLATFORM,
            "product": "WarrenMQ",
            "version": RABBITMQ_VERSION,
            "warrenmq_version": __version__,
        }
        mechanisms = " ".join(mechanisms_for(self._broker.settings, self._endpoints))
        fields = [encode_table(properties), mechanisms.encode(), b"en_US"]
        version = bytes([0, 9])
        self._outbox.method(
            0, methods.CONNECTION_START, version + b"".join([long_string(f) for f in fields])
        )

    def step(self, arguments: Arguments) -> None:
        """Take the client's next method."""
        if arguments.method != self._expected:
            raise CommandInvalidError("unexpected method during the connection's handshake")
        if arguments.method == methods.CONNECTION_START_OK:
            self._start_ok(arguments)
        elif arguments.method == methods.CONNECTION_TUNE_OK:
            self._tune_ok(arguments)
        else:
            self._open(arguments)

    def time_out(self) -> None:
        """A client whose backends are too slow is refused, since the delay is not its own."""
        limit = f"{self._broker.settings.handshake_timeout} ms"
        if self._is_waiting and self._principal is None and self._life.is_live():
            reason = f"user '{self._claimed_user}' - no backend answered within {limit}"
            self._logged_in(LoginRefusedError(reason))
        else:
            self._life.drop(f"no handshake within {limit}")

    def update_secret(
        self, arguments: Arguments, session: VhostSession, on_renewed: Callable[[], None]
    ) -> None:
        secret = arguments.long_string()
        arguments.short_string()
        arguments.end()

        def renewed(answer: Principal | LoginRefusedError) -> None:
            if isinstance(answer, LoginRefusedError):
                user = session.principal.name
                self._events.login_refused(user, "update-secret", str(answer))
                error = NotAllowedError("New secret was refused by one of the backends")
                self._life.fail(error, arguments.method, f"its new secret was refused: {answer}")
                return
            if answer is not session.principal:
                session.renew(answer, self._life.refuse)
                on_renewed()
            self._outbox.method(0, methods.CONNECTION_UPDATE_SECRET_OK)

        self._ask(
            arguments.method,
            lambda done: self._broker.renew(session.principal, secret, done),
            renewed,
        )

    def _start_ok(self, arguments: Arguments) -> None:
        broker, endpoints, terms = self._broker, self._endpoints, self._terms
        self._note_client(arguments.table())
        terms.mechanism = arguments.name()
        response = arguments.long_string()
        arguments.short_string()
        arguments.end()
        try:
            credentials = credentials_in(
                broker.settings, endpoints, broker.catalog.users, terms.mechanism, response
            )
        except LoginRefusedError as error:
            self._logged_in(error)
            return
        except BrokerError as error:
            self._events.login_refused("", terms.mechanism, str(error))
            raise
        self._claimed_user = credentials.name
        self._ask(
            arguments.method,
            lambda done: broker.log_in(credentials, endpoints.loopback, done),
            self._logged_in,
        )

    def _logged_in(self, answer: Principal | LoginRefusedError) -> None:
        mechanism, settings = self._terms.mechanism, self._broker.settings
        self._broker.statistics.logins["amqp091"].count(isinstance(answer, Principal))
        if isinstance(answer, LoginRefusedError):
            reason = without_tokens(str(answer))
            self._events.login_refused(self._claimed_user, mechanism, reason)
            error = LoginRefusedError(
                f"Login was refused using authentication mechanism {mechanism}. "
                "For details see the broker logfile."
            )
            self._life.fail(error, self._expected, f"{mechanism} login refused: {reason}")
            return
        self._events.logged_in(answer.name, mechanism)
        self._principal = answer
        self._terms.user = answer.name
        self._expected = methods.CONNECTION_TUNE_OK
        limits = short(settings.channel_max) + long(settings.frame_max) + short(settings.heartbeat)
        self._outbox.method(0, methods.CONNECTION_TUNE, limits)

    def _note_client(self, content: bytes) -> None:
        terms, properties = self._terms, decode_table(content)
        terms.client_properties = content
        terms.product = str(properties.get("product", ""))
        terms.connection_name = str(properties.get("connection_name") or "")
        capabilities = properties.get("capabilities")
        if isinstance(capabilities, dict):
            terms.supports_login_refusal = capabilities.get("authentication_failure_close") is True
            terms.supports_cancel_notify = capabilities.get("consumer_cancel_notify") is True
            terms.supports_blocked = capabilities.get("connection.blocked") is True

    def _tune_ok(self, arguments: Arguments) -> None:
        terms, settings = self._terms, self._broker.settings
        terms.channel_max = arguments.short()
        terms.frame_max = arguments.long()
        terms.heartbeat = arguments.short()
        arguments.end()
        _check_limit("frame_max", terms.frame_max, FRAME_MIN_BYTES, settings.frame_max)
        _check_limit("channel_max", terms.channel_max, 1, settings.channel_max)
        self._expected = methods.CONNECTION_OPEN

    def _open(self, arguments: Arguments) -> None:
        vhost = arguments.name()
        arguments.short_string()
        arguments.flag()
        arguments.end()
        assert self._principal is not None
        actor = self._events.actor(self._principal.name)
        session = VhostSession(
            self._broker, self._principal, vhost, self._runtime, self._owner, actor
        )
        self._proceed(arguments.method, self._enter, session)

    def _enter(self, session: VhostSession) -> None:
        try:
            session.open(self._life.refuse)
        except NotAllowedError as error:
            self._events.access_refused(session.principal.name, str(error))
            raise
        self._terms.vhost = session.vhost
        self._outbox.method(0, methods.CONNECTION_OPEN_OK, short_string(b""))
        self._on_open(session)

    def _ask(
        self, method: int, ask: Callable[[Callable[[Any], None]], None], then: Callable[[Any], None]
    ) -> None:
        """Nothing more is read until the backend's answer has gone to `then`."""
        self._is_waiting = True
        ask(lambda answer: self._runtime.run(lambda: self._proceed(method, then, answer)))
        if self._is_waiting:
            self._throttle.hold(AUTHORIZING)

    def _proceed(self, method: int, then: Callable[[Any], None], answer: object) -> None:
        self._is_waiting = False
        if not self._life.is_live():
            return
        try:
            then(answer)
        except AnswerPending as pending:
            wait = pending.wait
            self._ask(method, lambda done: wait(lambda: done(answer)), then)
        except Exception as error:
            self._life.fail(error, method)
        if not self._is_waiting:
            self._throttle.release(AUTHORIZING)


def _check_limit(name: str, asked: int, least: int, most: int) -> None:
    """For `asked` and `most`, 0 means no limit."""
    if 0 < asked < least:
        problem = f"{asked} is lower than the minimum allowed value ({least})"
    elif most != 0 and (asked == 0 or asked > most):
        problem = f"{asked or '0 (no limit)'} is higher than the maximum allowed value ({most})"
    else:
        return
    raise NotAllowedError(f"negotiated {name} = {problem}")
