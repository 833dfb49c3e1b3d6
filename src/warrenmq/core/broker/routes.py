"""Where a publish goes, remembered by the raw bytes of its exchange and routing key."""

from typing import Final, final

from warrenmq.core.broker.principal import Principal
from warrenmq.core.broker.statistics import ExchangeTraffic
from warrenmq.core.catalog.records import Binding, Exchange, Placement, Queue
from warrenmq.core.catalog.state import Catalog, Change
from warrenmq.core.forwarding.proxy.handle import QueueHandle
from warrenmq.core.message.message import Message
from warrenmq.core.message.tables import encode_text
from warrenmq.core.routing.router import Router
from warrenmq.core.routing.taps import Tap

# Routes and their queues, over the whole node: some tens of MiB at worst. Clients choose the keys,
# so everything is forgotten at this size.
ROUTE_ENTRIES_MAX: Final = 65_536


@final
class Route:
    """An address that the user may publish to, with its queues if those never vary."""

    def __init__(
        self,
        table: "dict[bytes, Route]",
        address: bytes,
        exchange: str,
        key: bytes,
        traffic: ExchangeTraffic,
    ) -> None:
        # Where its user's sessions find it.
        self.table = table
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

    def __init__(
        self,
        message: Message,
        handles: list[QueueHandle],
        replies: list[bytes],
        taps: list[Tap] | None = None,
    ) -> None:
        self.message = message
        self.handles = handles
        # The names of channels that wait for direct replies.
        self.replies = replies
        # Those on its way, if there are any.
        self.taps = taps

    def reaches_queue(self) -> bool:
        """An exchange's history does not count: a message that goes only there is unroutable."""
        return any(not handle.is_history for handle in self.handles)


@final
class RouteCache:
    """One table of routes for each principal in each vhost, shared by its connections.

    Clients that come and go change queues, bindings and exchanges all the time, so such a change
    costs only the routes that it can affect. Any other, such as of permissions, costs them all.
    """

    def __init__(self, catalog: Catalog, router: Router) -> None:
        self._catalog = catalog
        self._router = router
        self._tables: dict[tuple[str, Principal], dict[bytes, Route]] = {}
        self._sessions: dict[tuple[str, Principal], int] = {}
        # Every table's routes: by vhost and exchange, and then by routing key.
        self._by_exchange: dict[tuple[str, str], dict[bytes, list[Route]]] = {}
        # By vhost and exchange: the other exchanges from which a route has led to it.
        self._upstream: dict[tuple[str, str], set[str]] = {}
        self._entries = 0
        catalog.watch(self._catalog_changed)
        router.taps.watch(self._clear)

    def acquire(self, vhost: str, principal: Principal) -> dict[bytes, Route]:
        self._sessions[vhost, principal] = self._sessions.get((vhost, principal), 0) + 1
        return self._tables.setdefault((vhost, principal), {})

    def release(self, vhost: str, principal: Principal) -> None:
        self._sessions[vhost, principal] -= 1
        if self._sessions[vhost, principal] == 0:
            del self._sessions[vhost, principal]
            del self._tables[vhost, principal]

    def remember(self, vhost: str, route: Route) -> None:
        if self._entries >= ROUTE_ENTRIES_MAX:
            self._clear()
        route.table[route.address] = route
        by_key = self._by_exchange.setdefault((vhost, route.exchange), {})
        by_key.setdefault(route.key, []).append(route)
        self._entries += 1

    def fix(self, vhost: str, route: Route, handles: list[QueueHandle], visited: set[str]) -> None:
        """`visited` has the exchanges that the router looked for, on its way to `handles`."""
        route.is_fixed = True
        route.handles = handles
        self._entries += len(handles)
        for exchange in visited:
            if exchange != route.exchange:
                upstream = self._upstream.setdefault((vhost, exchange), set())
                if route.exchange not in upstream:
                    upstream.add(route.exchange)
                    self._entries += 1

    def outlet_changed(self, vhost: str, exchange: str, key: bytes | None) -> None:
        """The exchange's outlet has changed its mind about that key, or about any."""
        self._router.generation += 1
        self._forget_through(vhost, exchange, key)

    def size(self) -> int:
        """What counts towards `ROUTE_ENTRIES_MAX`."""
        return self._entries

    def _catalog_changed(self, changes: list[Change]) -> None:
        for old, new in changes:
            if not self._entries:
                return
            record = old if new is None else new
            if isinstance(record, Queue):
                self._forget_from(record.vhost, "", encode_text(record.name))
                # A queue can give way to another of its name, while the bindings stay as they are.
                for binding in self._catalog.bindings_to(record.vhost, record.name, True):
                    self._forget_binding(binding)
            elif isinstance(record, Binding):
                self._forget_binding(record)
            elif isinstance(record, Exchange):
                self._forget_through(record.vhost, record.name, None)
            elif not isinstance(record, Placement):
                self._clear()

    def _forget_binding(self, binding: Binding) -> None:
        self._forget_through(binding.vhost, binding.source, self._router.only_key_of(binding))

    def _forget_through(self, vhost: str, exchange: str, key: bytes | None) -> None:
        self._forget_from(vhost, exchange, key)
        # Whatever their keys, so that the set can go too, and no later change walks it again.
        for first in self._upstream.pop((vhost, exchange), ()):
            self._entries -= 1
            self._forget_from(vhost, first, None)

    def _forget_from(self, vhost: str, exchange: str, key: bytes | None) -> None:
        """The routes that start at `exchange`: those with `key`, or all."""
        by_key = self._by_exchange.get((vhost, exchange))
        if by_key is None:
            return
        for each in list(by_key) if key is None else [key]:
            for route in by_key.pop(each, ()):
                del route.table[route.address]
                self._entries -= 1 + len(route.handles)
        if not by_key:
            del self._by_exchange[vhost, exchange]

    def _clear(self) -> None:
        for by_key in self._by_exchange.values():
            for routes in by_key.values():
                for route in routes:
                    route.table.clear()
        self._by_exchange.clear()
        self._upstream.clear()
        self._entries = 0
