"""A logged-in user, and the interfaces that an authentication backend implements."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Protocol, final

from mypy_extensions import mypyc_attr

from warrenmq.core.broker.errors import LoginRefusedError
from warrenmq.core.catalog.access import Right


@mypyc_attr(native_class=False)
class AnswerPending(Exception):  # noqa: N818
    """Raised by `Rights` that must first ask a server.

    `wait(resume)` calls `resume` once the answer is at hand. The request is then run again from
    its start, which is safe because a request makes its checks before it has any effect. A caller
    that can do without the answer never calls `wait`.
    """

    def __init__(self, wait: Callable[[Callable[[], None]], None]) -> None:
        self.wait = wait


class Rights(Protocol):
    """What a user may do. Each method may raise `AnswerPending`."""

    def may_enter(self, vhost: str) -> bool: ...

    def may_access(self, vhost: str, right: Right, kind: str, name: str) -> bool:
        """`kind` is "queue" or "exchange". The default exchange is named "amq.default"."""

    def may_use_topic(self, vhost: str, right: Right, exchange: str, routing_key: bytes) -> bool:
        """Asked for topic exchanges only, after `may_access`."""


def rights_of_client(rights: Rights, vhost: str, exchange: str, client_id: str) -> Rights:
    """For an MQTT client. Rights that can depend on its id have a method `for_client`."""
    narrow = getattr(rights, "for_client", None)
    narrowed: Rights = rights if narrow is None else narrow(vhost, exchange, client_id)
    return narrowed


@final
@dataclass(eq=False)
class Principal:
    """A logged-in user. Two with one name may differ in rights, so caches key on the object."""

    name: str
    tags: tuple[str, ...]
    rights: Rights
    # Wall-clock time. Its connections are then closed, unless they have renewed their secret.
    expires_at_ms: int | None = None


@dataclass(frozen=True)
class Credentials:
    name: str
    # None if a verified certificate has proved the name.
    password: bytes | None = field(repr=False)
    peer_host: str


# The text of a refusal is for the log only, as it may tell which users exist.
LoginCallback = Callable[[Principal | LoginRefusedError], None]


class Authenticator(Protocol):
    """An authentication backend, or a chain of them. It calls `done` once: at once, or later."""

    def authenticate(self, credentials: Credentials, done: LoginCallback) -> None: ...

    def renew(self, principal: Principal, secret: bytes, done: LoginCallback) -> None:
        """Check the new secret of a principal that expires, and give its replacement."""
