"""The cache backend: remembers for a while what an LDAP or HTTP backend has said."""

import hmac
import secrets
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Hashable
from typing import Final, Generic, TypeVar

from warrenmq.server.auth.backend import Account, Backend, DeniedError, Question

_Value = TypeVar("_Value")

# Of logins, and again of answers. Clients choose the names, so the oldest make room.
_ENTRIES_MAX: Final = 50_000


class _ExpiringTable(Generic[_Value]):
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        # Oldest first, which is also the order in which they expire.
        self._entries: OrderedDict[Hashable, tuple[float, _Value]] = OrderedDict()

    def get(self, key: Hashable) -> _Value | None:
        expires_at, value = self._entries.get(key, (0.0, None))
        return value if time.monotonic() < expires_at else None

    def clear(self) -> None:
        self._entries.clear()

    def put(self, key: Hashable, value: _Value) -> None:
        entries, now = self._entries, time.monotonic()
        entries.pop(key, None)
        # Two at a time outruns the additions, and is never long work.
        for _ in range(2):
            if entries and (len(entries) >= _ENTRIES_MAX or next(iter(entries.values()))[0] <= now):
                entries.popitem(last=False)
        entries[key] = (now + self._seconds, value)


class CachedBackend(Backend):
    def __init__(self, backend: Backend, seconds: float, keeps_refusals: bool) -> None:
        self._backend = backend
        self._keeps_refusals = keeps_refusals
        self._salt = secrets.token_bytes(16)
        # An account, or why it was refused.
        self._logins = _ExpiringTable[Account | str](seconds)
        self._answers = _ExpiringTable[bool](seconds)

    def clear(self) -> None:
        self._logins.clear()
        self._answers.clear()

    async def authenticate(self, name: str, password: bytes | None) -> Account:
        return await self._log_in(self._backend.authenticate, name, password)

    async def authorize(self, name: str, password: bytes | None) -> Account:
        return await self._log_in(self._backend.authorize, name, password)

    async def answer(self, account: Account, question: Question, tags: tuple[str, ...]) -> bool:
        key = (account.name, tags, question)
        answer = self._answers.get(key)
        if answer is None:
            answer = await account.ask(question, tags)
            if answer or self._keeps_refusals:
                self._answers.put(key, answer)
        return answer

    async def _log_in(
        self,
        log_in: Callable[[str, bytes | None], Awaitable[Account]],
        name: str,
        password: bytes | None,
    ) -> Account:
        # Of one size, however long a name the client sends.
        key = (log_in, hmac.digest(self._salt, repr((name, password)).encode(), "sha256"))
        known = self._logins.get(key)
        if isinstance(known, str):
            raise DeniedError(known)
        if known is None:
            try:
                known = _CachedAccount(self, await log_in(name, password))
            except DeniedError as error:
                if self._keeps_refusals:
                    self._logins.put(key, str(error))
                raise
            self._logins.put(key, known)
        return known


class _CachedAccount(Account):
    def __init__(self, cache: CachedBackend, account: Account) -> None:
        super().__init__(account.name, account.tags, account.expires_at)
        self._cache = cache
        self._account = account

    def decide(self, question: Question) -> bool | None:
        return self._account.decide(question)

    async def ask(self, question: Question, tags: tuple[str, ...]) -> bool:
        return await self._cache.answer(self._account, question, tags)
