"""The keys of `auth_oauth2`: resource servers, and the providers that sign their tokens."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from ssl import SSLContext
from typing import Any, Final
from urllib.parse import urlencode

from warrenmq.server.config import values
from warrenmq.server.config.file import ConfigFile
from warrenmq.server.config.logins import terms
from warrenmq.server.config.logins.connecting import client_tls, url
from warrenmq.server.config.logins.signing_keys import (
    ALGORITHMS,
    SigningKey,
    key_from_file,
    key_from_term,
)
from warrenmq.server.errors import NodeError

_APPLICATION: Final = "rabbitmq_auth_backend_oauth2"
_ROOT: Final = "auth_oauth2"
_ENDPOINTS: Final = ("jwks_uri", "authorization_endpoint", "token_endpoint", "end_session_endpoint")
_DISCOVERY_PATH: Final = ".well-known/openid-configuration"
_NAME_CLAIMS: Final = ("sub", "client_id")

https_url: Final = url("https")


@dataclass(frozen=True)
class ProviderSettings:
    issuer: str | None
    verifies_issuer: bool
    discovery_url: str | None
    # By their names in the discovery document, which they override.
    endpoints: Mapping[str, str]
    keys: Mapping[str, SigningKey]
    default_key: str | None
    # Empty for all that suit the key.
    algorithms: tuple[str, ...]
    tls: SSLContext

    @property
    def publishes_keys(self) -> bool:
        return self.discovery_url is not None or "jwks_uri" in self.endpoints


@dataclass(frozen=True)
class ResourceServer:
    """An audience that tokens may have."""

    id: str
    provider: str
    prefix: str
    # Of the `authorization_details` that are meant for it.
    type: str
    scope_claims: tuple[str, ...]
    name_claims: tuple[str, ...]
    aliases: Mapping[str, tuple[str, ...]]


@dataclass(frozen=True)
class OAuthSettings:
    # By id.
    servers: Mapping[str, ResourceServer]
    # The server for a token of any other audience, if `verify_aud` is off.
    fallback: str | None
    # By name. That of the keys directly below `auth_oauth2` is empty.
    providers: Mapping[str, ProviderSettings]


def names_below(file: ConfigFile, prefix: str) -> list[str]:
    """Each NAME that some key `prefix.NAME.something` has."""
    return list(dict.fromkeys(key.partition(".")[0] for key in file.keys_below(prefix)))


def oauth_settings(file: ConfigFile) -> OAuthSettings:
    providers = {"": _with_key_config(file, _provider(file, _ROOT))}
    for name in names_below(file, f"{_ROOT}.oauth_providers"):
        providers[name] = _provider(file, f"{_ROOT}.oauth_providers.{name}")

    def provider_name(name: str) -> str:
        if not name or name not in providers:
            raise ValueError(f"there is no such provider below {_ROOT}.oauth_providers")
        return name

    root_id = file.take(f"{_ROOT}.resource_server_id", values.text, "")
    default_provider = file.take(f"{_ROOT}.default_oauth_provider", provider_name, "")
    aliases = file.take_term(_APPLICATION, "scope_aliases", _aliases_from_term, {})
    bare = ResourceServer(root_id, default_provider, f"{root_id}.", "", (), _NAME_CLAIMS, aliases)
    root = _server(file, _ROOT, bare)
    servers = {root_id: root} if root_id else {}
    for name in names_below(file, f"{_ROOT}.resource_servers"):
        key = f"{_ROOT}.resource_servers.{name}"
        own_id = file.take(f"{key}.id", values.text, name)
        provider = file.take(f"{key}.oauth_provider_id", provider_name, default_provider)
        prefix = file.take(f"{_ROOT}.scope_prefix", _prefix, f"{own_id}.")
        inherited = replace(root, id=own_id, provider=provider, prefix=prefix)
        servers[own_id] = _server(file, key, inherited)
    checks_audience = file.take(f"{_ROOT}.verify_aud", values.boolean, True)
    if not root_id and not (servers and checks_audience):
        raise NodeError(f"auth_backends names oauth2, but {_ROOT}.resource_server_id is not set")
    for server in servers.values():
        if not (providers[server.provider].keys or providers[server.provider].publishes_keys):
            raise NodeError(
                f"nothing can verify the tokens for {server.id!r}: "
                f"set {_ROOT}.issuer, {_ROOT}.jwks_uri or {_ROOT}.signing_keys.ID"
            )
    return OAuthSettings(servers, None if checks_audience else root_id, providers)


def _provider(file: ConfigFile, key: str) -> ProviderSettings:
    issuer = file.take(f"{key}.issuer", https_url, None)
    path = file.take(f"{key}.discovery_endpoint_path", values.text, _DISCOVERY_PATH)
    query = urlencode(file.take_all(f"{key}.discovery_endpoint_params", str))
    endpoints = {name: file.take(f"{key}.{name}", https_url, None) for name in _ENDPOINTS}
    older = file.take(f"{key}.jwks_url", https_url, None)
    endpoints["jwks_uri"] = endpoints["jwks_uri"] or older
    return ProviderSettings(
        issuer=issuer,
        verifies_issuer=file.take(f"{key}.verify_issuer", values.boolean, True),
        discovery_url=issuer and f"{issuer.rstrip('/')}/{path.lstrip('/')}?{query}".rstrip("?"),
        endpoints={name: address for name, address in endpoints.items() if address},
        keys=file.take_all(f"{key}.signing_keys", key_from_file),
        default_key=file.take(f"{key}.default_key", values.text, None),
        algorithms=tuple(file.take_all(f"{key}.algorithms", values.one_of(*ALGORITHMS)).values()),
        tls=client_tls(file, f"{key}.https").context,
    )


def _with_key_config(file: ConfigFile, provider: ProviderSettings) -> ProviderSettings:
    """advanced.config is the only place for a shared secret."""

    def read(term: object) -> ProviderSettings:
        changes: dict[str, Any] = {}
        for name, value in terms.table(term).items():
            if name == "signing_keys":
                changes["keys"] = {k: key_from_term(v) for k, v in terms.table(value).items()}
            elif name == "default_key":
                changes[name] = terms.text(value)
            elif name == "algorithms":
                changes[name] = tuple(map(values.one_of(*ALGORITHMS), terms.texts(value)))
            elif name in ("jwks_url", "jwks_uri"):
                address = https_url(terms.text(value))
                changes["endpoints"] = {**provider.endpoints, "jwks_uri": address}
            else:
                raise ValueError(f"{name} is not read from here: set it below {_ROOT}")
        return replace(provider, **changes)

    return file.take_term(_APPLICATION, "key_config", read, provider)


def _server(file: ConfigFile, key: str, usual: ResourceServer) -> ResourceServer:
    claims = file.take_all(f"{key}.preferred_username_claims", values.text)
    preferred = [claims[n] for n in sorted(claims, key=lambda number: (len(number), number))]
    return replace(
        usual,
        prefix=file.take(f"{key}.scope_prefix", _prefix, usual.prefix),
        type=file.take(f"{key}.resource_server_type", values.text, usual.type),
        scope_claims=file.take(f"{key}.additional_scopes_key", terms.texts, usual.scope_claims),
        name_claims=(*preferred, *_NAME_CLAIMS) if preferred else usual.name_claims,
        aliases=_aliases(file, f"{key}.scope_aliases") or usual.aliases,
    )


def _prefix(value: str) -> str:
    return "" if value in ("", '""') else values.text(value)


def _aliases(file: ConfigFile, key: str) -> dict[str, tuple[str, ...]]:
    """`ALIAS = scopes`, or for an alias that is no valid key, `N.alias` and `N.scope`."""
    given, aliases = file.take_all(key, values.text), {}
    for name, value in given.items():
        number, _, part = name.rpartition(".")
        if not number or part not in ("alias", "scope"):
            aliases[name] = terms.texts(value)
        elif not {f"{number}.alias", f"{number}.scope"} <= given.keys():
            raise file.error(f"{key}.{name}", f"give both {number}.alias and {number}.scope")
        elif part == "alias":
            aliases[value] = terms.texts(given[f"{number}.scope"])
    return aliases


def _aliases_from_term(term: object) -> dict[str, tuple[str, ...]]:
    return {alias: terms.texts(scopes) for alias, scopes in terms.table(term).items()}
