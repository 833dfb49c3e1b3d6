"""Connections to the LDAP servers. The library blocks, so each request runs in a thread."""

import asyncio
import ssl
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

import ldap
from ldap.filter import escape_filter_chars

from warrenmq.server.auth.backend import BackendError, DeniedError, RequestLimit
from warrenmq.server.config.logins.connecting import ClientTls
from warrenmq.server.config.logins.ldap import LdapLogin, LdapSettings

_Result = TypeVar("_Result")


class LdapConnection:
    """One connection, used by one thread at a time."""

    def __init__(self, settings: LdapSettings, url: str) -> None:
        self.url = url
        self.idle_since = 0.0
        self._link = link = ldap.initialize(url)
        link.timeout = settings.seconds
        for option, value in _options(settings):
            link.set_option(option, value)
        if settings.starts_tls:
            link.start_tls_s()

    def bind(self, who: LdapLogin) -> None:
        try:
            self._link.simple_bind_s(who.dn, who.password)
        except (ldap.INVALID_CREDENTIALS, ldap.INVALID_DN_SYNTAX):
            raise DeniedError(f"the directory refused the bind as {who.dn!r:.300}") from None

    def has(self, dn: str, attribute: str = "", value: str = "") -> bool | None:
        """Whether the entry has that value. None if there is no such entry."""
        test = _equality(attribute, value) if attribute else "(objectClass=*)"
        entries = self._search(dn, ldap.SCOPE_BASE, test, "1.1")
        return None if entries is None else bool(entries)

    def values(self, dn: str, attribute: str) -> list[str]:
        entries = self._search(dn, ldap.SCOPE_BASE, "(objectClass=*)", attribute) or []
        lists = [values for _, attributes in entries for values in attributes.values()]
        return [value.decode(errors="replace") for values in lists for value in values]

    def find(self, base: str, attribute: str, value: str, is_deep: bool = True) -> list[str]:
        """The DNs of the entries below `base` that have that value."""
        scope = ldap.SCOPE_SUBTREE if is_deep else ldap.SCOPE_ONELEVEL
        entries = self._search(base, scope, _equality(attribute, value), "1.1")
        if entries is None:
            raise BackendError(f"the directory has no {base!r}, or hides it")
        return [dn for dn, _ in entries]

    def close(self) -> None:
        with suppress(ldap.LDAPError):
            self._link.unbind_ext()

    def _search(self, base: str, scope: int, test: str, wanted: str) -> list[Any] | None:
        try:
            found = self._link.search_ext_s(base, scope, test, [wanted], timeout=self._link.timeout)
        except (ldap.NO_SUCH_OBJECT, ldap.INVALID_DN_SYNTAX):
            return None
        # Active Directory adds referrals, which have no DN.
        return [entry for entry in found if entry[0]]


class Directory:
    def __init__(self, settings: LdapSettings) -> None:
        self._settings = settings
        # Time to try each server, and a second for the work.
        self._seconds = settings.seconds * len(settings.urls) + 1
        self._limit = RequestLimit(settings.pool_size, self._seconds)
        # A thread outlives a request that has timed out, so it is counted apart.
        self._threads = asyncio.Semaphore(settings.pool_size)
        # The longest idle first. Only the loop's thread touches it.
        self._idle: deque[LdapConnection] = deque()
        self._sweep: asyncio.TimerHandle | None = None
        # The server that answered last comes first.
        self._urls = settings.urls

    async def run(self, work: Callable[[LdapConnection], _Result], is_login: bool) -> _Result:
        """`work` begins with a bind, and may be run again on another connection."""
        async with self._limit.turn(is_login):
            await self._threads.acquire()
            outcome: Future[_Result] = Future()
            arguments = (asyncio.get_running_loop(), self._idle.pop() if self._idle else None)
            threading.Thread(
                target=self._serve, args=(*arguments, work, outcome), name="ldap", daemon=True
            ).start()
            return await asyncio.wrap_future(outcome)

    def close(self) -> None:
        if self._sweep is not None:
            self._sweep.cancel()
        while self._idle:
            self._idle.pop().close()

    def _serve(
        self,
        loop: asyncio.AbstractEventLoop,
        connection: LdapConnection | None,
        work: Callable[[LdapConnection], _Result],
        outcome: Future[_Result],
    ) -> None:
        try:
            if outcome.set_running_or_notify_cancel():
                connection = self._try_servers(connection, work, outcome)
        except Exception as error:
            connection = None
            outcome.set_exception(error)
        # The loop is closed if the node has stopped meanwhile.
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(self._on_thread_done, connection)

    def _try_servers(
        self,
        connection: LdapConnection | None,
        work: Callable[[LdapConnection], _Result],
        outcome: Future[_Result],
    ) -> LdapConnection:
        """Settles `outcome` and returns the connection that did, or raises."""
        problems = []
        urls = list(self._urls)
        while urls:
            url, is_reused = (connection.url, True) if connection else (urls[0], False)
            try:
                connection = connection or LdapConnection(self._settings, url)
                outcome.set_result(work(connection))
            except DeniedError as refusal:
                outcome.set_exception(refusal)
            except (ldap.LDAPError, ValueError) as error:
                problems.append(f"{url}: {_describe(error)}")
                connection = None
                # A server closes idle connections, so only silence counts against it then.
                if url in urls and (not is_reused or isinstance(error, ldap.TIMEOUT)):
                    urls.remove(url)
                continue
            assert connection is not None
            self._urls = (url, *(other for other in self._settings.urls if other != url))
            return connection
        raise BackendError("; ".join(dict.fromkeys(problems)))

    def _on_thread_done(self, connection: LdapConnection | None) -> None:
        self._threads.release()
        if connection is not None:
            connection.idle_since = time.monotonic()
            self._idle.append(connection)
            if self._sweep is None:
                self._close_idle()

    def _close_idle(self) -> None:
        self._sweep = None
        while self._idle:
            left = self._idle[0].idle_since + self._settings.idle_seconds - time.monotonic()
            if left > 0:
                self._sweep = asyncio.get_running_loop().call_later(left, self._close_idle)
                return
            self._idle.popleft().close()


def _options(settings: LdapSettings) -> list[tuple[int, object]]:
    options: list[tuple[int, object]] = [
        (ldap.OPT_PROTOCOL_VERSION, 3),
        # Following one would send the password to whichever server it names.
        (ldap.OPT_REFERRALS, 0),
        (ldap.OPT_NETWORK_TIMEOUT, settings.seconds),
        (ldap.OPT_TIMEOUT, settings.seconds),
    ]
    if (tls := settings.tls) is not None:
        files = {
            # A connection's own context does not inherit the system's authorities.
            ldap.OPT_X_TLS_CACERTFILE: tls.cacertfile or ssl.get_default_verify_paths().cafile,
            ldap.OPT_X_TLS_CERTFILE: tls.certfile,
            ldap.OPT_X_TLS_KEYFILE: tls.keyfile or tls.certfile,
        }
        options += [(option, str(path)) for option, path in files.items() if path]
        check = ldap.OPT_X_TLS_DEMAND if tls.verifies else ldap.OPT_X_TLS_NEVER
        options += [
            # Otherwise no timeout applies to the handshake, and a frozen server keeps the thread.
            (ldap.OPT_CONNECT_ASYNC, 1),
            (ldap.OPT_X_TLS_REQUIRE_CERT, check),
            *_version_options(tls),
            # Last, since it is what puts the others into effect.
            (ldap.OPT_X_TLS_NEWCTX, 0),
        ]
    return options


def _version_options(tls: ClientTls) -> list[tuple[int, object]]:
    if ldap.get_option(ldap.OPT_X_TLS_PACKAGE) == "GnuTLS":
        # It ignores the two options below.
        versions = "".join(f":+VERS-TLS1.{version.name[-1]}" for version in tls.versions)
        return [(ldap.OPT_X_TLS_CIPHER_SUITE, f"NORMAL:-VERS-ALL{versions}")]
    oldest, newest = int(min(tls.versions)), int(max(tls.versions))
    return [(ldap.OPT_X_TLS_PROTOCOL_MIN, oldest), (ldap.OPT_X_TLS_PROTOCOL_MAX, newest)]


def _equality(attribute: str, value: str) -> str:
    return f"({attribute}={escape_filter_chars(value)})"


def _describe(error: Exception) -> str:
    details = error.args[0] if error.args else None
    if isinstance(details, dict):
        text = ", ".join(str(details[key]) for key in ("desc", "info") if details.get(key))
        # All that the library says when GnuTLS refuses a certificate.
        return text.replace("(unknown error code)", "TLS failed: check its certificate and name")
    return type(error).__name__
