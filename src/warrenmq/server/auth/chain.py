"""The `auth_backends` chain: the first link that accepts a login decides its rights."""

import asyncio
import logging
from collections.abc import Coroutine

from warrenmq.core.broker.errors import LoginRefusedError
from warrenmq.core.broker.internal_users import InternalUsers
from warrenmq.core.broker.principal import Credentials, LoginCallback, Principal
from warrenmq.server.auth.backend import Backend, BackendError, DeniedError
from warrenmq.server.auth.cache import CachedBackend
from warrenmq.server.auth.internal import InternalAccount, InternalBackend
from warrenmq.server.auth.rights import AccountRights
from warrenmq.server.config.logins.chain import Link, LoginSettings

log = logging.getLogger(__name__)


class BackendChain:
    """An `Authenticator`. A backend's library is imported only if a link names it."""

    def __init__(self, settings: LoginSettings, users: InternalUsers) -> None:
        self.backends: dict[str, Backend] = {"internal": InternalBackend(users)}
        self._links = settings.links
        self._tasks: set[asyncio.Task[None]] = set()
        if settings.oauth:
            from warrenmq.server.auth.oauth.backend import OAuthBackend

            self.backends["oauth2"] = OAuthBackend(settings.oauth)
        if settings.ldap:
            from warrenmq.server.auth.ldap.backend import LdapBackend

            self.backends["ldap"] = LdapBackend(settings.ldap)
        if settings.http:
            from warrenmq.server.auth.http import HttpBackend

            self.backends["http"] = HttpBackend(settings.http)
        for name in self.backends.keys() & {"ldap", "http"}:
            self.backends[f"cached {name}"] = CachedBackend(
                self.backends[name], settings.cache_seconds, settings.caches_refusals
            )

    def authenticate(self, credentials: Credentials, done: LoginCallback) -> None:
        async def report() -> None:
            done(await self._log_in(credentials))

        self._spawn(report())

    def renew(self, principal: Principal, secret: bytes, done: LoginCallback) -> None:
        assert isinstance(principal.rights, AccountRights)
        self.authenticate(Credentials(principal.name, secret, principal.rights.address), done)

    def clear_cache(self) -> None:
        for backend in self.backends.values():
            if isinstance(backend, CachedBackend):
                backend.clear()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        for backend in self.backends.values():
            await backend.close()

    async def _log_in(self, credentials: Credentials) -> Principal | LoginRefusedError:
        reasons = []
        for link in self._links:
            try:
                return await self._try(link, credentials)
            except (DeniedError, BackendError) as error:
                reasons.append(f"{link}: {error}")
            except Exception:
                log.exception("the %s login backend failed", link)
                reasons.append(f"{link}: it failed")
        return LoginRefusedError(f"user '{credentials.name}' - {'; '.join(reasons)}")

    async def _try(self, link: Link, credentials: Credentials) -> Principal:
        password = credentials.password
        who = rights = await self.backends[link.authn].authenticate(credentials.name, password)
        if link.authz != link.authn:
            rights = await self.backends[link.authz].authorize(who.name, password)
        elif isinstance(who, InternalAccount):
            return who.principal
        tags = tuple(dict.fromkeys(who.tags + rights.tags))
        ends = [int(each.expires_at * 1000) for each in (who, rights) if each.expires_at]
        answers = AccountRights(rights, tags, credentials.peer_host, self._spawn)
        return Principal(who.name, tags, answers, min(ends, default=None))

    def _spawn(self, work: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
