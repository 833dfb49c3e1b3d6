"""From CONNECT to CONNECTED: the version, the user, the vhost and the heart-beats."""

# Interpreted: it is not on a message's path.

from base64 import b64decode
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final

from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.errors import LoginRefusedError, NotAllowedError
from warrenmq.core.broker.events.audit import without_tokens
from warrenmq.core.broker.events.clients import ClientEvents
from warrenmq.core.broker.principal import Credentials, Principal
from warrenmq.core.broker.requester import when_authorized
from warrenmq.core.broker.session import VhostSession
from warrenmq.core.broker.sockets import Endpoints
from warrenmq.core.catalog.records import Owner
from warrenmq.core.errors import BrokerError
from warrenmq.core.message.tables import decode_text
from warrenmq.core.runtime import Runtime
from warrenmq.protocols.amqp091.codec.sasl import name_in
from warrenmq.protocols.stomp.codec.errors import FatalStompError, StompError, shown
from warrenmq.protocols.stomp.codec.frames import VERSIONS, Frame, encode_frame, number_in
from warrenmq.protocols.stomp.connection.requests import Requests
from warrenmq.protocols.stomp.settings import StompSettings

# Clients enable features by the version, so it is that of the RabbitMQ that we match.
_SERVER: Final = b"WarrenMQ/4.2.5"
_INTERVAL_MAX_MS: Final = 2**31 - 1


@dataclass
class Terms:
    """What is known of a client so far."""

    version: str = ""
    # Where its credentials came from, in RabbitMQ's words: stomp_headers, ssl or config.
    mechanism: str = ""
    user: str = ""
    vhost: str = ""
    session_id: str = ""
    # The intervals of heart-beats. 0 is none.
    send_ms: int = 0
    receive_ms: int = 0


class BadConnectError(FatalStompError):
    def __init__(self, told: str, reason: str = "") -> None:
        super().__init__("Bad CONNECT", told)
        # For the log only, as it may tell which users and vhosts exist.
        self.reason = reason or told


class Login:
    """One connection's login. Each step may wait for a backend."""

    def __init__(
        self,
        broker: Broker,
        settings: StompSettings,
        runtime: Runtime,
        owner: Owner,
        endpoints: Endpoints,
        terms: Terms,
        requests: Requests,
        on_open: Callable[[VhostSession, ClientEvents], None],
        on_expiry: Callable[[BrokerError], None],
    ) -> None:
        self._broker = broker
        self._settings = settings
        self._runtime = runtime
        self._owner = owner
        self._endpoints = endpoints
        self._terms = terms
        self._requests = requests
        self._on_open = on_open
        self._on_expiry = on_expiry

    def start(self, frame: Frame) -> None:
        terms, endpoints, headers = self._terms, self._endpoints, frame.headers
        terms.version = _version(headers.get(b"accept-version", b"1.0"))
        if terms.version == "1.0":
            headers = {name: value.lstrip(b" ") for name, value in headers.items()}
        terms.receive_ms, terms.send_ms = _intervals(headers.get(b"heart-beat", b"0,0"))
        host = headers.get(b"host")
        vhost = self._settings.default_vhost if host is None else decode_text(host)
        name = "'Web STOMP'" if endpoints.is_websocket else "'STOMP'"
        protocol = f'{{{name},"{terms.version}"}}'
        events = ClientEvents(self._broker.events, self._owner, endpoints, "stomp", protocol)
        try:
            credentials = self._credentials(headers)
        except LoginRefusedError as error:
            raise self._refusal(events, "", error) from None
        user = credentials.name

        def refused(error: BrokerError) -> None:
            raise self._refusal(events, user, error)

        answer = self._requests.wait(lambda found: self._enter(events, found, vhost), refused)
        self._broker.log_in(credentials, endpoints.loopback, answer)

    def _credentials(self, headers: dict[bytes, bytes]) -> Credentials:
        settings, endpoints, terms = self._settings, self._endpoints, self._terms
        if endpoints.is_websocket and settings.use_http_auth:
            terms.mechanism = "config"
            if endpoints.authorization:
                return Credentials(*_basic(endpoints.authorization), endpoints.peer_host)
            headers = {}
        elif b"login" in headers:
            terms.mechanism = "stomp_headers"
        elif settings.ssl_cert_login and endpoints.certificate is not None:
            terms.mechanism = "ssl"
            name = name_in(endpoints.certificate, self._broker.settings, self._broker.catalog.users)
            return Credentials(name, None, endpoints.peer_host)
        else:
            terms.mechanism = "config"
        return Credentials(
            decode_text(headers.get(b"login", settings.default_user.encode())),
            headers.get(b"passcode", settings.default_pass.encode()),
            endpoints.peer_host,
        )

    def _refusal(self, events: ClientEvents, user: str, error: BrokerError) -> BadConnectError:
        reason = without_tokens(str(error))
        self._broker.statistics.logins["stomp"].count(False)
        events.login_refused(user, self._terms.mechanism, reason)
        return BadConnectError(f"Access refused for user '{user}'", f"login refused: {reason}")

    def _enter(self, events: ClientEvents, principal: Principal, vhost: str) -> None:
        broker, terms, user = self._broker, self._terms, principal.name
        broker.statistics.logins["stomp"].count(True)
        events.logged_in(user, terms.mechanism)
        terms.user = user
        actor = events.actor(user)
        session = VhostSession(broker, principal, vhost, self._runtime, self._owner, actor)
        session.traffic.protocol = "stomp"

        def enter() -> None:
            try:
                session.open(self._on_expiry)
            except NotAllowedError as error:
                events.access_refused(user, str(error))
                raise BadConnectError(f"Virtual host '{vhost}' access denied", str(error)) from None
            terms.vhost, terms.session_id = vhost, session.unique_name("session-")
            self._on_open(session, events)

        when_authorized(self._requests, enter)


def connected_frame(terms: Terms, settings: StompSettings) -> bytes:
    headers = {} if settings.hide_server_info else {b"server": _SERVER}
    headers[b"session"] = terms.session_id.encode()
    headers[b"heart-beat"] = b"%d,%d" % (terms.send_ms, terms.receive_ms)
    headers[b"version"] = terms.version.encode()
    return encode_frame(b"CONNECTED", headers)


def _version(accepted: bytes) -> str:
    common = {version.strip() for version in accepted.split(b",")}.intersection(VERSIONS)
    if not common:
        supported = b",".join(VERSIONS).decode()
        raise FatalStompError("Version mismatch", f"Supported versions are {supported}\n")
    return max(common).decode()


def _intervals(header: bytes) -> tuple[int, int]:
    """As in RabbitMQ, the client has its way, in whole seconds and at least one."""
    try:
        first, second = (
            number_in(b"heart-beat", part, 0, _INTERVAL_MAX_MS) for part in header.split(b",")
        )
    except (StompError, ValueError):
        problem = f"'heart-beat' must be two numbers of milliseconds, not '{shown(header)}'"
        raise BadConnectError(problem) from None
    return first and max(1, first // 1000) * 1000, second and max(1, second // 1000) * 1000


def _basic(authorization: str) -> tuple[str, bytes]:
    scheme, _, encoded = authorization.partition(" ")
    try:
        user, colon, password = b64decode(encoded.strip(), validate=True).partition(b":")
    except ValueError:
        colon = b""
    if scheme.lower() != "basic" or not colon:
        raise LoginRefusedError("the Authorization header is not that of Basic authentication")
    return decode_text(user), password
