"""Checks passwords and permissions against the catalog's users."""

import re
from typing import Final, Literal

from warrenmq.core.catalog.passwords import password_matches
from warrenmq.core.catalog.patterns import compile_pattern
from warrenmq.core.catalog.records import Permission, TopicPermission, User, Vhost
from warrenmq.core.catalog.state import Catalog, Change
from warrenmq.core.message.tables import decode_text

Right = Literal["configure", "write", "read"]

# Clients choose the names, so the remembered answers are dropped whenever there are this many.
_REMEMBERED_MAX: Final = 10_000
_VARIABLE: Final = re.compile(r"\{(username|vhost|client_id)\}")


class Access:
    """Answers from the catalog, and remembers what it has granted until that may change."""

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

    def permits(self, user: str, vhost: str, right: Right, name: str) -> bool:
        request = (user, vhost, right, name)
        if request in self._granted:
            return True
        permission = self._catalog.permissions.get((vhost, user))
        if permission is None or not _matches(permission, right, name, {}):
            return False
        if len(self._granted) >= _REMEMBERED_MAX:
            self._granted.clear()
        self._granted.add(request)
        return True

    def permits_topic(
        self,
        user: str,
        vhost: str,
        right: Right,
        exchange: str,
        routing_key: bytes,
        client_id: str = "",
    ) -> bool:
        """Any key is permitted to a user who has no topic permissions on `exchange`."""
        permission = self._catalog.topic_permissions.get((vhost, user, exchange))
        if permission is None:
            return True
        values = {"username": re.escape(user), "vhost": re.escape(vhost)}
        # An id that is a wildcard would match a filter for every client's topics.
        if client_id and {"*", "#"}.isdisjoint(client_id.split(".")):
            values["client_id"] = re.escape(client_id)
        return _matches(permission, right, decode_text(routing_key), values)

    def names_client(self, user: str, vhost: str, exchange: str) -> bool:
        """Whether the user's topic permissions there depend on an MQTT client's id."""
        permission = self._catalog.topic_permissions.get((vhost, user, exchange))
        return permission is not None and "{client_id}" in permission.write + permission.read

    def _on_changes(self, changes: list[Change]) -> None:
        for old, new in changes:
            if isinstance(new or old, User | Vhost | Permission | TopicPermission):
                self._granted.clear()
                self.generation += 1
                return


def _matches(
    grant: Permission | TopicPermission, right: Right, name: str, variables: dict[str, str]
) -> bool:
    stored = getattr(grant, right)
    pattern = _VARIABLE.sub(lambda match: variables.get(match[1], match[0]), stored)
    # As in RabbitMQ, the empty pattern allows nothing, where a regular expression would allow all.
    return compile_pattern(pattern or "^$", stored in grant.as_pcre).matches(name)
