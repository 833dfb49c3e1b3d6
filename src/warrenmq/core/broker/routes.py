"""Where a publish goes, remembered by the raw bytes of its exchange and routing key."""

from typing import Final, final

from warrenmq.core.broker.principal import Principal
from warrenmq.core.broker.statistics import ExchangeTraffic
from warrenmq.core.catalog.records import Placement
from warrenmq.core.catalog.state import Catalog, Change
from warrenmq.core.forwarding.proxy.handle import QueueHandle
from warrenmq.core.message.message import Message

# Routes and their queues, over the whole node: some tens of MiB at worst. Clients choose the keys,
# so everything is forgotten at this size.
ROUTE_ENTRIES_MAX: Final = 65_536


@final
class Route:
    """An address that the user may publish to, with its queues if those never vary."""

    def __init__(self, address: bytes, exchange: str, key: bytes, traffic: ExchangeTraffic) -> None:
        # Shared by all the messages that take the route.
        self.address = address
        self.exchange = exchange
        self.key = key
        self.traffic = traffic
        # Whether `handles` holds for every message, whatever its properties.
        self.is_fixed = False
        self.handles: list[QueueHandle] = []


@final
class RoutedMessage:
    """A message and where it goes, as routed when it was published."""

    def __init__(self, message: Message, handles: list[QueueHandle], replies: list[bytes]) -> None:
        self.message = message
        self.handles = handles
        # The names of channels that wait for direct replies.
        self.replies = replies

    def reaches_queue(self) -> bool:
        """An exchange's history does not count: a message that goes only there is unroutable."""
        return any(not handle.is_history for handle in self.handles)


@final
class RouteCache:
    """One table of routes for each principal in each vhost, shared by its connections."""

    def __init__(self, catalog: Catalog) -> None:
        self._tables: dict[tuple[str, Principal], dict[bytes, Route]] = {}
        self._sessions: dict[tuple[str, Principal], int] = {}
        self._filled: list[dict[bytes, Route]] = []
        self._entries = 0
        catalog.watch(self._catalog_changed)

    def acquire(self, vhost: str, principal: Principal) -> dict[bytes, Route]:
        self._sessions[vhost, principal] = self._sessions.get((vhost, principal), 0) + 1
        return self._tables.setdefault((vhost, principal), {})

    def release(self, vhost: str, principal: Principal) -> None:
        self._sessions[vhost, principal] -= 1
        if self._sessions[vhost, principal] == 0:
            del self._sessions[vhost, principal]
            del self._tables[vhost, principal]

    def remember(self, table: dict[bytes, Route], route: Route) -> None:
        if self._entries >= ROUTE_ENTRIES_MAX:
            self.clear()
        if not table:
            self._filled.append(table)
        table[route.address] = route
        self._entries += 1

    def fix(self, route: Route, handles: list[QueueHandle]) -> None:
        route.is_fixed = True
        route.handles = handles
        self._entries += len(handles)

    def clear(self) -> None:
        for table in self._filled:
            table.clear()
        self._filled.clear()
        self._entries = 0

    def _catalog_changed(self, changes: list[Change]) -> None:
        if not all(isinstance(new or old, Placement) for old, new in changes):
            self.clear()
