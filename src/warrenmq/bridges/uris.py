"""The URIs of a bridge's ends, as RabbitMQ spells them. No text made here has a password in it."""

# Interpreted: it is not on a message's path.

from dataclasses import dataclass, field
from typing import Final
from urllib.parse import SplitResult, parse_qsl, quote, unquote, urlsplit

from warrenmq.client.url import AMQP_PORTS, BrokerUrl
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.message.message import NAME_MAX_BYTES

URIS_MAX: Final = 32
# Seconds, as in RabbitMQ's own client. A peer that is silent for two of them is lost.
_HEARTBEAT: Final = 10
_CONNECTION_TIMEOUT_MS: Final = 10_000
_SASL: Final = {None: "", "plain": "PLAIN", "anon": "ANONYMOUS", "external": "EXTERNAL"}
_TLS_KEYS: Final = (
    "cacertfile",
    "certfile",
    "keyfile",
    "password",
    "verify",
    "server_name_indication",
)


@dataclass(frozen=True)
class BridgeUri:
    """Where an end is. One without a host is a vhost of this cluster."""

    scheme: str
    host: str
    port: int
    vhost: str
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    heartbeat: int = _HEARTBEAT
    timeout_ms: int = _CONNECTION_TIMEOUT_MS
    mechanism: str = "PLAIN"
    # By their names in the query.
    tls: dict[str, str] = field(default_factory=dict, repr=False)
    # RabbitMQ shows a default port or vhost only where the URI names it.
    names_port: bool = field(default=False, compare=False)
    names_vhost: bool = field(default=False, compare=False)
    # For AMQP 1.0, if the query has them: the name in its open, and the mechanism.
    hostname: str = ""
    sasl: str = ""

    @property
    def is_local(self) -> bool:
        return not self.host

    @property
    def url(self) -> BrokerUrl:
        user = "guest" if self.user is None else self.user
        password = "guest" if self.password is None else self.password
        return BrokerUrl(self.scheme, self.host, self.port, user, password)

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        port = f":{self.port}" if self.names_port or self.port != AMQP_PORTS[self.scheme] else ""
        path = f"/{quote(self.vhost, safe='')}" if self.names_vhost or self.vhost != "/" else ""
        return f"{self.scheme}://{host}{port}{path}"


def parse_uris(given: object, default_vhost: str = "/") -> tuple[BridgeUri, ...]:
    """One URI, or a list of those to try."""
    texts = given if isinstance(given, list) else [given]
    if not 0 < len(texts) <= URIS_MAX or not all(isinstance(text, str) for text in texts):
        raise PreconditionFailedError(f"expected a URI, or a list of 1 to {URIS_MAX} of them")
    return tuple(parse_uri(str(text), default_vhost) for text in texts)


def parse_uri(text: str, default_vhost: str = "/") -> BridgeUri:
    """A refusal quotes nothing, as any part of a URI that is misspelt may be its password."""
    try:
        text.encode()
        parts = urlsplit(text)
        host, port = parts.hostname or "", parts.port
        host.encode("idna")
        query = parse_qsl(parts.query.replace("+", "%2B"), keep_blank_values=True)
    except ValueError:
        raise _invalid("its host or port is malformed, or its password is not escaped") from None
    if parts.scheme not in AMQP_PORTS or not text.lower().startswith(f"{parts.scheme}://"):
        raise _invalid("it must start with amqp:// or amqps://")
    # A password with one of these in it would be read as a port and a vhost, and so be shown.
    if "#" in text or "@" in parts.path or ("@" in parts.query and parts.username is None):
        raise _invalid("'#', '/', '?' and '@' must be percent-encoded in its parts")
    if port == 0 or not text.isprintable() or " " in text:
        raise _invalid("it has a space, a control character or the port 0")
    # Both were escaped as one, and a user's name is shown.
    if parts.password is None and ":" in unquote(parts.username or ""):
        raise _invalid("the ':' between its user and its password must not be percent-encoded")
    options = dict(query)
    if options.get("verify", "verify_peer") not in ("verify_peer", "verify_none"):
        raise _invalid("verify must be verify_peer or verify_none")
    if options.get("sasl") not in _SASL:
        raise _invalid("sasl must be plain, anon or external")
    return BridgeUri(
        parts.scheme,
        # As in RabbitMQ, a port alone means this machine, over the network.
        host or ("" if port is None else "localhost"),
        port or AMQP_PORTS[parts.scheme],
        _vhost_in(parts) or default_vhost,
        None if parts.username is None else unquote(parts.username),
        None if parts.password is None else unquote(parts.password),
        _number(options, "heartbeat", _HEARTBEAT, 65_535),
        _number(options, "connection_timeout", 0, 3_600_000) or _CONNECTION_TIMEOUT_MS,
        _mechanism([value.upper() for key, value in query if key == "auth_mechanism"]),
        {key: options[key] for key in _TLS_KEYS if key in options},
        names_port=port is not None,
        names_vhost=bool(parts.path[1:]),
        hostname=options.get("hostname", ""),
        sasl=_SASL[options.get("sasl")],
    )


def without_credentials(value: object) -> object:
    """A parameter's value, with no user, password or query in its URIs."""
    if isinstance(value, list):
        return [without_credentials(each) for each in value]
    if not isinstance(value, dict):
        return value
    return {key: _shown(each) if key.endswith("uri") else each for key, each in value.items()}


def _shown(given: object) -> object:
    if isinstance(given, list):
        return [_shown(each) for each in given]
    try:
        return str(parse_uris(given)[0])
    except PreconditionFailedError:
        return None


def _vhost_in(parts: SplitResult) -> str:
    vhost = unquote(parts.path[1:])
    if "/" in parts.path[1:] or len(vhost.encode()) > NAME_MAX_BYTES:
        raise _invalid("its path must be one virtual host, in which '/' is written %2F")
    return vhost


def _number(options: dict[str, str], key: str, default: int, highest: int) -> int:
    text = options.get(key, str(default))
    if not (text.isascii() and text.isdigit() and len(text) < 10 and int(text) <= highest):
        raise _invalid(f"{key} must be a whole number up to {highest}")
    return int(text)


def _mechanism(named: list[str]) -> str:
    if not set(named) <= {"PLAIN", "AMQPLAIN", "EXTERNAL"}:
        raise _invalid("auth_mechanism must be plain, amqplain or external")
    return "EXTERNAL" if named[:1] == ["EXTERNAL"] else "PLAIN"


def _invalid(problem: str) -> PreconditionFailedError:
    return PreconditionFailedError(f"not a valid URI: {problem}")
