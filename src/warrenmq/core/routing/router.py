"""Finds the queues that a message goes to."""

from random import Random
from typing import final

from warrenmq.core.catalog.arguments import FEDERATION_UPSTREAM
from warrenmq.core.catalog.parts import DELAYED, RECENT_HISTORY, hidden_queue_of, routing_kind
from warrenmq.core.catalog.policies.matching import Choice
from warrenmq.core.catalog.records import Binding, Exchange, Policy, Queue
from warrenmq.core.catalog.state import Catalog, Change
from warrenmq.core.message.message import Message, split_address
from warrenmq.core.message.properties import headers_of
from warrenmq.core.message.tables import decode_text, find_field
from warrenmq.core.routing.consistent_hash import ConsistentHashMatcher
from warrenmq.core.routing.delays import delay_in
from warrenmq.core.routing.federation import FederationMatcher
from warrenmq.core.routing.headers import HeadersMatcher, HeadersReader
from warrenmq.core.routing.matcher import DirectMatcher, FanoutMatcher, Matcher
from warrenmq.core.routing.outlets import Outlet
from warrenmq.core.routing.pick_one import LocalRandomMatcher, ModulusHashMatcher, RandomMatcher
from warrenmq.core.routing.taps import Passage, Taps
from warrenmq.core.routing.topic import TopicMatcher


def is_remembered(properties: bytes) -> bool:
    no_store = find_field(headers_of(properties), b"x-recent-history-no-store")
    return no_store is None or no_store.tag != "t" or no_store.data == b"\0"


@final
class _LiveExchange:
    """An exchange with the matcher that holds its bindings."""

    def __init__(self, catalog: Catalog, exchange: Exchange, matcher: Matcher) -> None:
        self.exchange = exchange
        argument = find_field(exchange.arguments, b"alternate-exchange")
        self._own_alternate = None if argument is None else argument.text()
        self._policies: Choice | None = None
        self.hidden_queue = hidden_queue_of(exchange) if exchange.queue_id else None
        self.delays = exchange.kind == DELAYED
        self.matcher = matcher
        for binding in catalog.stored_bindings_from(exchange.vhost, exchange.name):
            self.matcher.add(binding)

    def alternate(self, catalog: Catalog) -> str | None:
        """Looked up on use, so that a change of policy costs nothing for each exchange."""
        if self._own_alternate is not None:
            return self._own_alternate
        self._policies = catalog.choose_policies(self.exchange, self._policies)
        policy = self._policies.user
        return None if policy is None else policy.definition.get("alternate-exchange")


@final
class Router:
    def __init__(self, catalog: Catalog, node: str, random: Random) -> None:
        # Raised whenever any route may have changed.
        self.generation = 0
        self.taps = Taps()
        # By vhost and exchange. Whoever changes what one wants raises `generation`.
        self.outlets: dict[tuple[str, str], Outlet] = {}
        self._catalog = catalog
        self._node = node
        self._random = random
        self._headers = HeadersReader()
        self._exchanges: dict[tuple[str, str], _LiveExchange] = {
            key: _LiveExchange(catalog, exchange, self._matcher_for(exchange))
            for key, exchange in catalog.exchanges.items()
        }
        catalog.watch(self._on_changes)

    def route(self, vhost: str, exchange: str, keys: list[bytes], properties: bytes) -> list[Queue]:
        """Each queue once. `keys` is the routing key, followed by those of CC and BCC.

        A message that an exchange delays goes to that exchange's queue, and no further for now.
        One that an exchange remembers goes to its history queue besides.
        """
        return self.resolve(vhost, exchange, keys, properties)[0]

    def resolve(
        self, vhost: str, exchange: str, keys: list[bytes], properties: bytes
    ) -> tuple[list[Queue], bool, set[str]]:
        """`route`, whether it went by the keys alone, and the exchanges that it looked for.

        If it went by the keys alone, it holds for this generation.
        """
        queues: list[Queue] = []
        visited: set[str] = set()
        if len(keys) > 1:
            # A key that is repeated would find its bindings again each time.
            keys = list(dict.fromkeys(keys))
        if exchange:
            names, by_key_alone = self._follow_bindings(
                vhost, exchange, keys, properties, queues, visited
            )
        else:
            names, by_key_alone = {decode_text(key): None for key in keys}, True
        for name in names:
            queue = self._catalog.queues.get((vhost, name))
            if queue is not None:
                queues.append(queue)
        return queues, by_key_alone, visited

    def possible_bindings(
        self, exchange: Exchange, keys: list[bytes], properties: bytes
    ) -> list[Binding]:
        """Those of one exchange that take the message, or all among which chance would pick one."""
        matcher = self._exchanges[exchange.vhost, exchange.name].matcher
        if isinstance(matcher, RandomMatcher):
            return matcher.choices(self._catalog.bindings_from(exchange.vhost, exchange.name))
        return matcher.match_among(self._catalog.is_in_force, keys, properties)

    def alternate_of(self, exchange: Exchange) -> str | None:
        return self._exchanges[exchange.vhost, exchange.name].alternate(self._catalog)

    def show_to_taps(self, event: str, vhost: str, message: Message, queues: list[Queue]) -> None:
        """For a message that the broker itself has routed to `queues`."""
        exchange, key = split_address(message.address)
        visited = self.resolve(vhost, decode_text(exchange), [key], message.properties)[2]
        Passage(event, vhost, message, queues).show_to(self.taps.on_route(vhost, visited, queues))

    def only_key_of(self, binding: Binding) -> bytes | None:
        """The one routing key that `binding` matches, or None if it can affect others too."""
        live = self._exchanges.get((binding.vhost, binding.source))
        is_exact = live is not None and live.matcher.is_exact(binding.routing_key)
        return binding.routing_key if is_exact else None

    def _follow_bindings(
        self,
        vhost: str,
        first: str,
        keys: list[bytes],
        properties: bytes,
        hidden: list[Queue],
        visited: set[str],
    ) -> tuple[dict[str, None], bool]:
        by_key_alone = True
        queue_names: dict[str, None] = {}
        pending = [first]
        while pending:
            name = pending.pop()
            if name in visited:
                continue
            visited.add(name)
            live = self._exchanges.get((vhost, name))
            if live is None:
                continue
            if live.hidden_queue is not None:
                by_key_alone = False
                if live.delays and delay_in(properties) > 0:
                    hidden.append(live.hidden_queue)
                    continue
                if not live.delays and is_remembered(properties):
                    hidden.append(live.hidden_queue)
            if live.matcher.varies_by_message():
                by_key_alone = False
            if self._catalog.deletions:
                bindings = live.matcher.match_among(self._catalog.is_in_force, keys, properties)
            else:
                bindings = live.matcher.match(keys, properties)
            for binding in bindings:
                if binding.to_queue:
                    queue_names[binding.destination] = None
                else:
                    pending.append(binding.destination)
            outlet = self.outlets.get((vhost, name)) if self.outlets else None
            if outlet is not None and outlet.wants(keys[0]):
                hidden.append(outlet.queue)
            # As in RabbitMQ, a binding to an exchange counts even if no queue lies behind it.
            elif not bindings:
                alternate = live.alternate(self._catalog)
                if alternate is not None:
                    pending.append(alternate)
        return queue_names, by_key_alone

    def _on_changes(self, changes: list[Change]) -> None:
        records = [(old if new is None else new, new is not None) for old, new in changes]
        # Exchanges come first, and are built from the catalog with all of their bindings.
        rebuilt: set[tuple[str, str]] = set()
        for record, present in records:
            if isinstance(record, Exchange):
                rebuilt.add((record.vhost, record.name))
                self._set_exchange(record, present)
        for record, present in records:
            if isinstance(record, Binding) and (record.vhost, record.source) not in rebuilt:
                self._set_binding(record, present)
        if any(isinstance(record, Exchange | Binding | Queue | Policy) for record, _ in records):
            self.generation += 1

    def _matcher_for(self, exchange: Exchange) -> Matcher:
        kind = routing_kind(exchange)
        if kind == "direct":
            return DirectMatcher()
        if kind in ("fanout", RECENT_HISTORY):
            return FanoutMatcher()
        if kind == "topic":
            return TopicMatcher()
        if kind == "headers":
            return HeadersMatcher(self._headers)
        if kind == "x-consistent-hash":
            return ConsistentHashMatcher(exchange.arguments)
        if kind == "x-modulus-hash":
            return ModulusHashMatcher()
        if kind == "x-random":
            return RandomMatcher(self._random)
        if kind == "x-local-random":
            return LocalRandomMatcher(self._random, self._catalog, self._node)
        if kind == FEDERATION_UPSTREAM:
            return FederationMatcher(exchange.arguments)
        raise ValueError(f"the catalog holds an exchange of the unknown type {kind!r}")

    def _set_exchange(self, exchange: Exchange, present: bool) -> None:
        if present:
            live = _LiveExchange(self._catalog, exchange, self._matcher_for(exchange))
            self._exchanges[exchange.vhost, exchange.name] = live
        else:
            del self._exchanges[exchange.vhost, exchange.name]

    def _set_binding(self, binding: Binding, present: bool) -> None:
        # A deleted exchange's bindings may be removed after it.
        live = self._exchanges.get((binding.vhost, binding.source))
        if live is not None and present:
            live.matcher.add(binding)
        elif live is not None:
            live.matcher.remove(binding)
