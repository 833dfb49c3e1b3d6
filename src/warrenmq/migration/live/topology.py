"""One side's queues, exchanges and bindings, and the names of what the migration adds to them."""

from typing import Any, Final, NamedTuple

from msgspec import Struct, json

from warrenmq.core.catalog.records import Binding
from warrenmq.core.message.message import NAME_MAX_BYTES
from warrenmq.core.routing.matcher import DirectMatcher, FanoutMatcher, Matcher
from warrenmq.core.routing.topic import TopicMatcher
from warrenmq.migration.api import path_of
from warrenmq.migration.source import LIVE, SourceBroker, SourceQueue

# An exclusive queue, whose owner is the one command that follows this vhost.
LOCK_QUEUE: Final = "warrenmq.migrate"
# Before the name of a queue that the other side cannot have under that name.
STAND_IN: Final = "warrenmq.stand-in."
DIRECT_REPLY: Final = "amq.rabbitmq.reply-to."
# The argument of a temporary queue that no client has made, and so none may ever delete.
TWIN_MARK: Final = "x-warrenmq-twin"

_MATCHERS: Final = {"direct": DirectMatcher, "fanout": FanoutMatcher, "topic": TopicMatcher}


class ListedExchange(Struct):
    name: str
    type: str
    durable: bool = True
    auto_delete: bool = False
    internal: bool = False
    arguments: dict[str, Any] | tuple[()] = {}


class _ListedBinding(Struct):
    source: str
    destination: str
    destination_type: str
    routing_key: str
    properties_key: str
    arguments: dict[str, Any] | tuple[()] = {}


class BindingKey(NamedTuple):
    """A binding, in a form that is the same on both sides."""

    source: str
    destination: str
    to_queue: bool
    routing_key: str = ""
    # As JSON, with sorted keys.
    arguments: bytes = b"{}"


def is_private(queue: SourceQueue) -> bool:
    """Whether the other side cannot have it under its name.

    Nobody may declare a name that starts with `amq.`, and a twin of an exclusive queue would lock
    out a client that moves over and declares it again.
    """
    return bool(queue.exclusive) or queue.name.startswith("amq.")


def can_have_stand_in(name: str) -> bool:
    return len(f"{STAND_IN}{name}".encode()) <= NAME_MAX_BYTES


class VhostTopology:
    def __init__(
        self,
        queues: list[SourceQueue],
        exchanges: list[ListedExchange],
        bindings: dict[BindingKey, str],
    ) -> None:
        """`bindings` has the key by which the API names each."""
        self.queues = {queue.name: queue for queue in queues if queue.name != LOCK_QUEUE}
        self.exchanges = {exchange.name: exchange for exchange in exchanges}
        self.bindings = bindings
        self.private: dict[str, SourceQueue] = {}
        self.shared: dict[str, SourceQueue] = {}
        # By the name of the other side's queue that each stands in for.
        self.stand_ins: dict[str, SourceQueue] = {}
        for name, queue in self.queues.items():
            if name.startswith(STAND_IN):
                self.stand_ins[name.removeprefix(STAND_IN)] = queue
            else:
                (self.private if is_private(queue) else self.shared)[name] = queue
        self._matchers: dict[str, Matcher] | None = None

    def has_ends_of(self, binding: BindingKey) -> bool:
        destinations = self.queues if binding.to_queue else self.exchanges
        return binding.source in self.exchanges and binding.destination in destinations

    def leads_only_to(self, exchange: str, key: bytes, queue: str) -> bool:
        """Whether a client's publish is sure to reach that queue and no other."""
        if self._matchers is None:
            self._matchers = self._make_matchers()
        matcher = self._matchers.get(exchange)
        matched = [] if matcher is None else matcher.match([key], b"")
        return {(each.to_queue, each.destination) for each in matched} == {(True, queue)}

    def _make_matchers(self) -> dict[str, Matcher]:
        matchers: dict[str, Matcher] = {
            name: _MATCHERS[exchange.type]()
            for name, exchange in self.exchanges.items()
            if exchange.type in _MATCHERS and not exchange.internal
        }
        for source, destination, to_queue, key, arguments in self.bindings:
            if source in matchers:
                binding = Binding("", source, destination, to_queue, key.encode(), arguments)
                matchers[source].add(binding)
        return matchers


async def read_topology(broker: SourceBroker, vhost: str) -> VhostTopology:
    listed = await broker.api.get(path_of("bindings", vhost), list[_ListedBinding])
    bindings = {
        BindingKey(
            each.source,
            each.destination,
            each.destination_type == "queue",
            each.routing_key,
            json.encode(dict(each.arguments), order="sorted"),
        ): each.properties_key
        for each in listed
        # The default exchange's are implied.
        if each.source
    }
    exchanges = await broker.api.get(f"{path_of('exchanges', vhost)}?{LIVE}", list[ListedExchange])
    return VhostTopology(await broker.queues(vhost, counts=False), exchanges, bindings)
