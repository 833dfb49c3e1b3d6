"""Where the brokers are, and how to log in. No error quotes a URL, which may hold a password."""

import ssl
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Final
from urllib.parse import unquote, urlsplit

from warrenmq.migration.errors import MigrationError, cause_of

_DEFAULT_PORTS: Final = {"amqp": 5672, "amqps": 5671, "http": 15672, "https": 15671}
_MANAGEMENT_OFFSET: Final = 10_000
_PORT_MAX: Final = 65_535


@dataclass(frozen=True)
class Endpoint:
    scheme: str
    host: str
    port: int
    user: str
    password: str = field(repr=False)
    # What a proxy puts before /api.
    prefix: str = ""

    @property
    def is_secure(self) -> bool:
        return self.scheme.endswith("s")

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}"


@dataclass(frozen=True)
class Endpoints:
    source: Endpoint
    source_api: Endpoint
    # Nodes of one cluster.
    target_apis: list[Endpoint]
    tls: ssl.SSLContext


def parse_endpoints(
    source: str, source_api: str | None, targets: list[str], ca_file: Path | None
) -> Endpoints:
    amqp = _parse("--from", source, ("amqp", "amqps"))
    if source_api is None:
        api = _management_of(amqp, "give --from-management")
    else:
        api = _parse("--from-management", source_api, ("http", "https"), amqp)
    nodes: list[Endpoint] = []
    for text in targets:
        node = _parse("--to", text, tuple(_DEFAULT_PORTS), nodes[0] if nodes else None)
        nodes.append(_management_of(node, "give --to as an http:// or https:// URL"))
    try:
        tls = ssl.create_default_context()
        if ca_file is not None:
            tls.load_verify_locations(ca_file)
    except OSError as error:
        raise MigrationError(f"cannot use {ca_file} as a CA file: {cause_of(error)}") from None
    # As before Python 3.13. Few private authorities' certificates meet the strict profile.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return Endpoints(amqp, api, nodes, tls)


def _parse(
    option: str, text: str, schemes: tuple[str, ...], login: Endpoint | None = None
) -> Endpoint:
    """A URL that names no user has the user of `login`, or else guest."""
    invalid = MigrationError(
        f"{option} takes {'|'.join(schemes)}://USER:PASSWORD@HOST:PORT, "
        "with special characters in the password percent-encoded"
    )
    try:
        text.encode()
        url = urlsplit(text)
        port = url.port
        (url.hostname or "").encode("idna")
    except ValueError:
        raise invalid from None
    # A password with a slash in it would otherwise pass for a port and a path.
    if (
        url.scheme not in schemes
        or not url.hostname
        or url.query
        or url.fragment
        or "@" in url.path
    ):
        raise invalid
    is_amqp = url.scheme.startswith("amqp")
    if is_amqp and unquote(url.path) not in ("", "/", "//"):
        raise MigrationError(f"{option} must not name a vhost: every vhost is migrated")
    user, password = (login.user, login.password) if login else ("guest", "guest")
    if url.username is not None:
        user, password = unquote(url.username), unquote(url.password or "")
    port = _DEFAULT_PORTS[url.scheme] if port is None else port
    prefix = "" if is_amqp else url.path.rstrip("/")
    return Endpoint(url.scheme, url.hostname, port, user, password, prefix)


def _management_of(endpoint: Endpoint, remedy: str) -> Endpoint:
    if endpoint.scheme.startswith("http"):
        return endpoint
    port = endpoint.port + _MANAGEMENT_OFFSET
    if port > _PORT_MAX:
        raise MigrationError(f"the management port of {endpoint} cannot be {port}: {remedy}")
    return replace(endpoint, scheme="https" if endpoint.is_secure else "http", port=port)
