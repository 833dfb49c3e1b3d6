"""Who may log in, and what they may touch."""

import re
from typing import Final, Literal

from warrenmq.core.catalog.parts import routing_kind
from warrenmq.core.catalog.passwords import password_matches
from warrenmq.core.catalog.patterns import compile_pattern
from warrenmq.core.catalog.records import Permission, TopicPermission, User, Vhost
from warrenmq.core.catalog.state import Catalog, Change
from warrenmq.core.errors import AccessRefusedError
from warrenmq.core.message.tables import decode_text

Right = Literal["configure", "write", "read"]

# Clients choose the names, so the remembered answers are dropped whenever there are this many.
_REMEMBERED_MAX: Final = 10_000
_VARIABLE: Final = re.compile(r"\{(username|vhost)\}")


class Access:
    def __init__(self, catalog: Catalog) -> None:
        # Raised whenever any answer may have changed, for callers that remember answers too.
        self.generation = 0
        self._catalog = catalog
        self._granted: set[tuple[str, str, str, str]] = set()
        catalog.watch(self._on_changes)

    def authenticate(self, name: str, password: bytes) -> User | None:
        user = self._catalog.users.get(name)
        return user if user is not None and password_matches(user, password) else None

    def may_enter(self, user: str, vhost: str) -> bool:
        return (vhost, user) in self._catalog.permissions

    def check(self, user: str, vhost: str, right: Right, kind: str, name: str) -> None:
        """`kind` is "queue" or "exchange"."""
        if kind == "exchange" and not name:
            name = "amq.default"
        request = (user, vhost, right, name)
        if request in self._granted:
            return
        permission = self._catalog.permissions.get((vhost, user))
        if permission is None or not _matches(getattr(permission, right), name):
            raise AccessRefusedError(
                f"{right} access to {kind} '{name}' in vhost '{vhost}' refused for user '{user}'"
            )
        if len(self._granted) >= _REMEMBERED_MAX:
            self._granted.clear()
        self._granted.add(request)

    def check_topic(
        self, user: str, vhost: str, right: Right, exchange: str, routing_key: bytes
    ) -> None:
        """Passes unless `exchange` is a topic exchange on which `user` has topic permissions."""
        permission = self._catalog.topic_permissions.get((vhost, user, exchange))
        if permission is None:
            return
        found = self._catalog.exchanges.get((vhost, exchange))
        if found is None or routing_kind(found) != "topic":
            return
        values = {"username": re.escape(user), "vhost": re.escape(vhost)}
        pattern = _VARIABLE.sub(lambda match: values[match[1]], getattr(permission, right))
        if not _matches(pattern, decode_text(routing_key)):
            raise AccessRefusedError(
                f"{right} access to topic '{routing_key.decode(errors='replace')}' in exchange "
                f"'{exchange}' in vhost '{vhost}' refused for user '{user}'"
            )

    def _on_changes(self, changes: list[Change]) -> None:
        for old, new in changes:
            if isinstance(new or old, User | Vhost | Permission | TopicPermission):
                self._granted.clear()
                self.generation += 1
                return


def _matches(pattern: str, name: str) -> bool:
    # As in RabbitMQ, the empty pattern allows nothing, where a regular expression would allow all.
    return compile_pattern(pattern or "^$").matches(name)
