"""The limits on connections and channels that vhosts and users have, over the whole cluster.

Each node tells the others its counts for whatever has a limit. Nothing is reserved in advance, so
clients that arrive at several nodes within one link's delay can together pass a limit.
"""

from typing import Final, final

from msgspec import msgpack

from warrenmq.core.broker.errors import NotAllowedError
from warrenmq.core.catalog.records import Member, User, Vhost
from warrenmq.core.catalog.state import Catalog, Change
from warrenmq.core.members.peers import Peers, Topic
from warrenmq.core.runtime import Deferred, Runtime

# What is counted. These cross links, each with the name of its vhost or user.
_VHOST_CONNECTIONS: Final = 0
_USER_CONNECTIONS: Final = 1
_USER_CHANNELS: Final = 2

_COUNTS: Final = msgpack.Decoder(dict[tuple[int, str], int])


@final
class Quotas:
    def __init__(self, runtime: Runtime, peers: Peers, catalog: Catalog) -> None:
        self._peers = peers
        self._catalog = catalog
        self._here: dict[tuple[int, str], int] = {}
        self._elsewhere: dict[str, dict[tuple[int, str], int]] = {}
        self._announcement = Deferred(runtime, self._announce)
        peers.listen(Topic.CONNECTIONS, self._received)
        peers.watch(self._reach_changed)
        catalog.watch(self._catalog_changed)

    def add_connection(self, vhost: str, user: str) -> None:
        if self._is_reached(_VHOST_CONNECTIONS, vhost):
            raise NotAllowedError(
                f"access to vhost '{vhost}' refused for user '{user}': "
                f"connection limit ({self._limit(_VHOST_CONNECTIONS, vhost)}) is reached"
            )
        if self._is_reached(_USER_CONNECTIONS, user):
            raise NotAllowedError(
                f"connection refused for user '{user}': "
                f"user connection limit ({self._limit(_USER_CONNECTIONS, user)}) is reached"
            )
        self._count(_VHOST_CONNECTIONS, vhost, 1)
        self._count(_USER_CONNECTIONS, user, 1)

    def remove_connection(self, vhost: str, user: str) -> None:
        self._count(_VHOST_CONNECTIONS, vhost, -1)
        self._count(_USER_CONNECTIONS, user, -1)

    def add_channel(self, user: str) -> None:
        if self._is_reached(_USER_CHANNELS, user):
            raise NotAllowedError(
                f"number of channels opened for user '{user}' has reached the maximum "
                f"allowed user limit of ({self._limit(_USER_CHANNELS, user)})"
            )
        self._count(_USER_CHANNELS, user, 1)

    def remove_channel(self, user: str) -> None:
        self._count(_USER_CHANNELS, user, -1)

    def _limit(self, kind: int, name: str) -> int | None:
        if kind == _VHOST_CONNECTIONS:
            vhost = self._catalog.vhosts.get(name)
            return None if vhost is None else vhost.max_connections
        user = self._catalog.users.get(name)
        if user is None:
            return None
        return user.max_connections if kind == _USER_CONNECTIONS else user.max_channels

    def _is_reached(self, kind: int, name: str) -> bool:
        limit = self._limit(kind, name)
        if limit is None or limit < 0:
            return False
        everywhere = [self._here, *self._elsewhere.values()]
        return sum([counts.get((kind, name), 0) for counts in everywhere]) >= limit

    def _count(self, kind: int, name: str, change: int) -> None:
        count = self._here.pop((kind, name), 0) + change
        if count != 0:
            self._here[kind, name] = count
        if self._limit(kind, name) is not None:
            self._announcement.request()

    def _announce(self) -> None:
        limited = {key: n for key, n in self._here.items() if self._limit(*key) is not None}
        payload = msgpack.encode(limited)
        for node in sorted(self._catalog.members):
            if node != self._peers.name:
                self._peers.send(node, Topic.CONNECTIONS, payload)

    def _received(self, node: str, payload: bytes) -> None:
        self._elsewhere[node] = _COUNTS.decode(payload)

    def _reach_changed(self, node: str) -> None:
        if not self._peers.is_up(node):
            self._elsewhere.pop(node, None)
        elif self._here:
            self._announcement.request()

    def _catalog_changed(self, changes: list[Change]) -> None:
        # A limit may have been set, or a node have joined that is yet to hear our counts.
        if any(isinstance(new, User | Vhost | Member) for _, new in changes):
            self._announcement.request()
