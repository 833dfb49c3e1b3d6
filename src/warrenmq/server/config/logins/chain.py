"""`auth_backends`, `auth_cache`, and the keys of the management plugin that concern logins."""

from typing import TYPE_CHECKING, Final, NamedTuple

from warrenmq.server.config import values
from warrenmq.server.config.file import ConfigFile
from warrenmq.server.errors import NodeError

if TYPE_CHECKING:
    from warrenmq.server.config.logins.http import HttpBackendSettings
    from warrenmq.server.config.logins.ldap import LdapSettings
    from warrenmq.server.config.logins.oauth import OAuthSettings
    from warrenmq.server.config.logins.single_sign_on import SignOnClient

# Room for some hundred scopes, each of which a question may have to try.
TOKEN_MAX_BYTES: Final = 32 * 1024
# For the frame, the header or the form that brings one.
TOKEN_CARRIER_MAX_BYTES: Final = TOKEN_MAX_BYTES + 8 * 1024

_BACKENDS: Final = ("internal", "oauth2", "ldap", "http", "cache")
# As long as a login to RabbitMQ's UI lasts.
_SESSION_MINUTES: Final = 8 * 60
# RabbitMQ has no bound, and people write a huge number for "never".
_SESSION_MINUTES_MAX: Final = 2**31 - 1


class Link(NamedTuple):
    """Who authenticates, and who authorises: a backend's name, perhaps after "cached "."""

    authn: str
    authz: str

    def __str__(self) -> str:
        return self.authn if self.authn == self.authz else f"{self.authn} with {self.authz}"


INTERNAL: Final = Link("internal", "internal")


class LoginSettings(NamedTuple):
    links: tuple[Link, ...]
    cache_seconds: float
    caches_refusals: bool
    oauth: "OAuthSettings | None"
    ldap: "LdapSettings | None"
    http: "HttpBackendSettings | None"
    # By the id of their resource server.
    sign_on: "dict[str, SignOnClient]"
    # Whether the HTTP API takes basic authentication, and the UI's form a password.
    api_takes_passwords: bool
    ui_takes_passwords: bool
    session_seconds: int


def login_settings(file: ConfigFile) -> LoginSettings:
    links = _links(file)
    cache_ms, caches_refusals = 0, False
    if any("cache" in link for link in links):
        links = _through_cache(file, links)
        cache_ms = file.take("auth_cache.cache_ttl", values.integer(0, 2**40), 15_000)
        caches_refusals = file.take("auth_cache.cache_refusals", values.boolean, False)
        # RabbitMQ's four differ only in speed.
        modules = (f"rabbit_auth_cache_{m}" for m in ("dict", "ets", "ets_segmented"))
        stores = values.one_of(*modules, "rabbit_auth_cache_ets_segmented_stateless")
        file.take("auth_cache.cache_module", stores, None)
    else:
        file.dismiss("auth_cache", "auth_backends does not name cache")
    named = {name.removeprefix("cached ") for link in links for name in link}
    for name in {"oauth2", "ldap", "http"} - named:
        file.dismiss(f"auth_{name}", f"auth_backends does not name {name}")
    oauth = ldap = http = None
    if "oauth2" in named:
        from warrenmq.server.config.logins.oauth import oauth_settings

        oauth = oauth_settings(file)
    if "ldap" in named:
        from warrenmq.server.config.logins.ldap import ldap_settings

        ldap = ldap_settings(file)
    if "http" in named:
        from warrenmq.server.config.logins.http import http_backend_settings

        http = http_backend_settings(file)
    sign_on = {}
    if file.take("management.oauth_enabled", values.boolean, False):
        from warrenmq.server.config.logins.single_sign_on import sign_on_clients

        sign_on = sign_on_clients(file, oauth)
    else:
        for key in file.keys_below("management"):
            if key.startswith("oauth_"):
                file.dismiss(f"management.{key}", "management.oauth_enabled is not true")
    no_basic = file.take("management.disable_basic_auth", values.boolean, False)
    no_form = bool(sign_on) and file.take(
        "management.oauth_disable_basic_auth", values.boolean, True
    )
    minutes = values.integer(1, _SESSION_MINUTES_MAX)
    return LoginSettings(
        links=links,
        cache_seconds=cache_ms / 1000,
        caches_refusals=caches_refusals,
        oauth=oauth,
        ldap=ldap,
        http=http,
        sign_on=sign_on,
        api_takes_passwords=not no_basic,
        ui_takes_passwords=not (no_basic or no_form),
        session_seconds=60
        * file.take("management.login_session_timeout", minutes, _SESSION_MINUTES),
    )


def _backend(value: str) -> str:
    name = value.removeprefix("rabbit_auth_backend_")
    return values.one_of(*_BACKENDS)("oauth2" if name == "oauth" else name)


def _links(file: ConfigFile) -> tuple[Link, ...]:
    given, links = file.take_all("auth_backends", _backend), {}
    for key in given:
        number, _, role = key.partition(".")
        if not (number.isascii() and number.isdigit()) or role not in ("", "authn", "authz"):
            problem = "expected auth_backends.N, auth_backends.N.authn or auth_backends.N.authz"
            raise file.error(f"auth_backends.{key}", problem)
        links[int(number)] = _link(file, f"auth_backends.{number}")
    return tuple(links[number] for number in sorted(links)) or (INTERNAL,)


def _link(file: ConfigFile, key: str) -> Link:
    both = file.take(key, _backend, None)
    authn, authz = (file.take(f"{key}.{role}", _backend, None) for role in ("authn", "authz"))
    if both and (authn or authz):
        raise file.error(key, f"give either this, or {key}.authn and {key}.authz")
    # As in RabbitMQ, a role that is left out goes to the backend that has the other.
    other = both or authn or authz or "internal"
    return Link(authn or other, authz or other)


def _through_cache(file: ConfigFile, links: tuple[Link, ...]) -> tuple[Link, ...]:
    behind = _link(file, "auth_cache.cached_backend")
    if "cache" in behind:
        raise NodeError("auth_cache.cached_backend: the cache cannot be its own backend")
    # The other two answer at once, and a cache would only keep alive what has been revoked.
    authn, authz = (f"cached {name}" if name in ("ldap", "http") else name for name in behind)
    return tuple(Link(authn if n == "cache" else n, authz if z == "cache" else z) for n, z in links)
