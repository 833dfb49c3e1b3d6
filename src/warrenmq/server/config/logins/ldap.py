"""The keys of `auth_ldap`, and the queries in advanced.config."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Final, TypeVar

from warrenmq.server.config import values
from warrenmq.server.config.erlang import parse_term
from warrenmq.server.config.file import ConfigFile
from warrenmq.server.config.logins.connecting import ClientTls, client_tls, seconds
from warrenmq.server.config.logins.ldap_queries import Query, QueryReader, attribute_name
from warrenmq.server.errors import NodeError

_Value = TypeVar("_Value")

_APPLICATION: Final = "rabbitmq_auth_backend_ldap"
# A client has 10 s for its handshake, in which two servers can be tried.
_TIMEOUT_SECONDS: Final = 4.0
# As in RabbitMQ, for a query that is not set.
_ALLOW_ALL: Final[Query] = True


@dataclass(frozen=True)
class LdapLogin:
    """Both are empty for an anonymous bind."""

    dn: str
    password: bytes = field(repr=False)


@dataclass(frozen=True)
class LdapSettings:
    urls: tuple[str, ...]
    tls: ClientTls | None
    starts_tls: bool
    seconds: float
    idle_seconds: float
    pool_size: int
    bind_pattern: str
    dn_pattern: str
    # Empty if a user's DN is not looked up.
    lookup_attribute: str
    lookup_base: str
    group_base: str
    # Who looks the DN up, and who runs the queries. None for the user itself.
    lookup_bind: LdapLogin | None
    other_bind: LdapLogin | None
    vhost_query: Query
    resource_query: Query
    topic_query: Query
    tag_queries: dict[str, Query]


def ldap_settings(file: ConfigFile) -> LdapSettings:
    if find_spec("ldap") is None:
        raise NodeError("auth_backends names ldap, which needs the extra warrenmq[ldap] installed")
    hosts = file.take_all("auth_ldap.servers", _host).values()
    if not hosts:
        raise NodeError("auth_backends names ldap, but auth_ldap.servers.1 is not set")
    is_ldaps = file.take("auth_ldap.use_ssl", values.boolean, False)
    starts_tls = file.take("auth_ldap.use_starttls", values.boolean, False)
    if is_ldaps and starts_tls:
        raise file.error("auth_ldap.use_starttls", "give either this or auth_ldap.use_ssl")
    tls = None
    if is_ldaps or starts_tls:
        tls = client_tls(file, "auth_ldap.ssl_options", takes_password=False)
    else:
        file.dismiss("auth_ldap.ssl_options", "neither use_ssl nor use_starttls is true")
    port = file.take("auth_ldap.port", values.integer(1, 2**16 - 1), 389)
    attribute = file.take("auth_ldap.dn_lookup_attribute", _unless_none(attribute_name), "")
    lookup_base = file.take("auth_ldap.dn_lookup_base", _unless_none(values.text), "")
    if attribute and not lookup_base:
        raise file.error("auth_ldap.dn_lookup_attribute", "this needs auth_ldap.dn_lookup_base")
    group_base = file.take("auth_ldap.group_lookup_base", _unless_none(values.text), "")
    reader = QueryReader(has_group_base=bool(group_base or lookup_base))
    access: dict[str, Query] = {
        kind: _query(file, f"{kind}_access", f"{kind}_access_query", reader.query, _ALLOW_ALL)
        for kind in ("vhost", "resource", "topic")
    }
    dn_pattern = file.take("auth_ldap.user_dn_pattern", values.text, "${username}")
    bind_pattern = file.take("auth_ldap.user_bind_pattern", _unless_none(values.text), "")
    return LdapSettings(
        urls=tuple(f"{'ldaps' if is_ldaps else 'ldap'}://{host}:{port}" for host in hosts),
        tls=tls,
        starts_tls=starts_tls,
        seconds=file.take("auth_ldap.timeout", seconds, _TIMEOUT_SECONDS),
        idle_seconds=file.take("auth_ldap.idle_timeout", _idle_seconds, 300.0),
        pool_size=file.take("auth_ldap.connection_pool_size", values.integer(1, 1024), 64),
        bind_pattern=bind_pattern or dn_pattern,
        dn_pattern=dn_pattern,
        lookup_attribute=attribute,
        lookup_base=lookup_base,
        group_base=group_base or lookup_base,
        lookup_bind=_bind(file, "auth_ldap.dn_lookup_bind"),
        other_bind=_bind(file, "auth_ldap.other_bind"),
        vhost_query=access["vhost"],
        resource_query=access["resource"],
        topic_query=access["topic"],
        tag_queries=_query(file, "tags", "tag_queries", reader.tags, {}),
    )


def _host(value: str) -> str:
    if ":" in value and "/" not in value:
        return f"[{values.ip_address(value)}]"
    if not re.fullmatch(r"[\w.-]+", value, re.ASCII):
        raise ValueError(f"{value!r} is not a host name or an IP address")
    return value


def _unless_none(read: Callable[[str], str]) -> Callable[[str], str]:
    return lambda value: "" if value == "none" else read(value)


def _idle_seconds(value: str) -> float:
    return seconds(value) if value == "infinity" else values.integer(0, 2**40)(value) / 1000


def _bind(file: ConfigFile, key: str) -> LdapLogin | None:
    mode = file.take(key, values.one_of("as_user", "anon"), None)
    dn = file.take(f"{key}.user_dn", values.text, None)
    password = file.take(f"{key}.password", values.text, None)
    if dn is None and password is None:
        return LdapLogin("", b"") if mode == "anon" else None
    if dn is None or password is None or mode is not None:
        given = f"{key}.user_dn" if dn else f"{key}.password"
        raise file.error(given, f"give {key}.user_dn and {key}.password, or else only {key}")
    return LdapLogin(dn, password.encode())


def _query(
    file: ConfigFile, key: str, term_key: str, read: Callable[[object], _Value], default: _Value
) -> _Value:
    """From advanced.config, or from rabbitmq.conf as RabbitMQ 4 allows."""
    in_conf = file.take(f"auth_ldap.queries.{key}", lambda text: read(parse_term(text)), default)
    return file.take_term(_APPLICATION, term_key, read, in_conf)
