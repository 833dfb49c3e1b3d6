"""What every login backend offers: an `Account`, which answers each `Question` about rights."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Final, NamedTuple

# A node's clients may all reconnect at once. Logins beyond this many are refused without waiting.
LOGINS_WAITING_MAX: Final = 2_000


class DeniedError(Exception):
    """The backend said no. The text is for the log, and holds no secret."""


class BackendError(Exception):
    """The backend gave no answer. That refuses too, but is never cached."""


class Question(NamedTuple):
    # "vhost", "queue", "exchange" or "topic".
    kind: str
    vhost: str
    # Of the queue or exchange.
    name: str = ""
    right: str = ""
    routing_key: str = ""
    # The client's, and only in a question about a vhost.
    address: str = ""
    # Of an MQTT client.
    client_id: str = ""


class Account(ABC):
    """A user as one backend knows it."""

    def __init__(self, name: str, tags: tuple[str, ...], expires_at: float | None = None) -> None:
        self.name = name
        self.tags = tags
        # In seconds since the epoch.
        self.expires_at = expires_at

    @abstractmethod
    def decide(self, question: Question) -> bool | None:
        """The answer, or None if only `ask` can tell."""

    async def ask(self, question: Question, tags: tuple[str, ...]) -> bool:
        """`tags` are all of the user's, also those from other backends."""
        return bool(self.decide(question))


class Backend(ABC):
    @abstractmethod
    async def authenticate(self, name: str, password: bytes | None) -> Account:
        """Without a password, a client certificate has already proved the name."""

    async def authorize(self, name: str, password: bytes | None) -> Account:
        """The rights of a user whom another backend has authenticated. Its tags are added."""
        return await self.authenticate(name, password)

    async def close(self) -> None:  # noqa: B027
        """Drop the connections to its server."""


class RequestLimit:
    """Bounds the requests to one server: how many run, how many wait, and for how long."""

    def __init__(self, running_max: int, seconds: float) -> None:
        # Apart, so that a crowd of logins cannot hold up the clients that are in.
        self._slots = {is_login: asyncio.Semaphore(running_max) for is_login in (True, False)}
        self._seconds = seconds
        self._logins = 0

    @asynccontextmanager
    async def turn(self, is_login: bool) -> AsyncIterator[None]:
        """Only logins are counted: a client that is in has one question open at most."""
        if is_login and self._logins >= LOGINS_WAITING_MAX:
            raise BackendError(f"{LOGINS_WAITING_MAX} logins are waiting already")
        self._logins += is_login
        try:
            async with asyncio.timeout(self._seconds), self._slots[is_login]:
                yield
        except TimeoutError:
            raise BackendError(f"no answer in {self._seconds:g} s") from None
        finally:
            self._logins -= is_login
