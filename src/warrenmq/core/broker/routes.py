"""Where a publish goes, remembered by the raw bytes of its exchange and routing key."""

from typing import Final, final

from warrenmq.core.broker.statistics import ExchangeTraffic
from warrenmq.core.forwarding.proxy.handle import QueueHandle

# Routes and their queues, over the whole node: some tens of MiB at worst. Clients choose the keys,
# so everything is forgotten at this size.
ROUTE_ENTRIES_MAX: Final = 65_536


@final
class Route:
    """Exists only if the user may publish to this address."""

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
class RouteCache:
    """One table for each user in each vhost, shared by their connections."""

    def __init__(self) -> None:
        self._tables: dict[tuple[str, str], dict[bytes, Route]] = {}
        self._filled: list[dict[bytes, Route]] = []
        self._entries = 0

    def table_for(self, vhost: str, user: str) -> dict[bytes, Route]:
        return self._tables.setdefault((vhost, user), {})

    def drop_table(self, vhost: str, user: str) -> None:
        """Its connections may keep using it: `clear` still reaches it."""
        self._tables.pop((vhost, user), None)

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
