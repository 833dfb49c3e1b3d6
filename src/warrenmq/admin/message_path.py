"""Where a message would go, step by step, found with the router's own matchers."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Final

from msgspec import Struct

from warrenmq.admin.messages import scan_content
from warrenmq.admin.reach import Action, running
from warrenmq.admin.slices import in_slices
from warrenmq.admin.values import plain_table, readable, table_of
from warrenmq.core.broker.replies.direct import REPLY_PREFIX
from warrenmq.core.catalog.checks import require_exchange, require_vhost
from warrenmq.core.catalog.parts import DELAYED, RECENT_HISTORY, routing_kind
from warrenmq.core.catalog.records import Exchange, Queue
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.message.message import NO_TTL, Message, check_routing_key, join_address
from warrenmq.core.message.properties import HEADERS, with_property
from warrenmq.core.message.scan import PropertyScan, copy_keys, without_bcc
from warrenmq.core.message.tables import decode_text, encode_text
from warrenmq.core.routing.dead_letters import unrouted_letter
from warrenmq.core.routing.delays import delay_in, with_delay_served
from warrenmq.core.routing.history import blind_copy_history
from warrenmq.core.routing.partition_keys import NO_KEY, partition_for
from warrenmq.core.routing.router import Router, is_remembered
from warrenmq.server.node import NodeServer

# Of the drawing. The queues that the message itself reaches are listed whatever their number.
STEPS_MAX: Final = 1_000
DEPTH_MAX: Final = 64


class Step(Struct):
    """An exchange or a queue on the way. It follows from the last step before it of less depth."""

    depth: int
    kind: str
    name: str
    # "publish", "binding", "default", "alternate", or why it would die: "expired" or "rejected".
    via: str
    # The binding's key, or else the routing key that the message has here.
    key: str
    # The binding's.
    arguments: dict[str, object] = {}
    type: str = ""
    # "queued", "routed", "delayed", "repeat", "unroutable", "missing", "cycle" or "reply".
    outcome: str = ""
    notes: list[str] = []


class MessagePath(Struct):
    # Those that the message itself would reach: at once, after a delay, or if chance picks them.
    queues: list[str] = []
    delayed_queues: list[str] = []
    possible_queues: list[str] = []
    steps: list[Step] = []
    # Whether steps are left out.
    is_cut_short: bool = False


async def find_message_path(
    node: NodeServer, vhost: str, exchange: str, routing_key: str, headers: dict[str, Any]
) -> MessagePath:
    properties = with_property(bytes(2), HEADERS, table_of(headers))
    message, keys = message_of(node, exchange, routing_key, properties)
    return await path_of(node, vhost, exchange, message, keys)


def message_of(
    node: NodeServer, exchange: str, routing_key: str, properties: bytes
) -> tuple[Message, list[bytes]]:
    """As a publish would leave it, with its routing key and those of CC and BCC."""
    check_routing_key(routing_key.encode())
    scan = scan_content(running(node).core.settings, properties, b"")
    return published(join_address(exchange.encode(), routing_key.encode()), properties, scan)


def published(address: bytes, properties: bytes, scan: PropertyScan) -> tuple[Message, list[bytes]]:
    keys, blind_keys = [address[address[0] + 2 :]], []
    if scan.copies_at:
        blind_keys = copy_keys(properties, scan.copies_at, "BCC")
        keys += copy_keys(properties, scan.copies_at, "CC") + blind_keys
        properties = without_bcc(properties, scan.copies_at)
    history = blind_copy_history(blind_keys)
    return Message(address, properties, b"", False, scan.priority, scan.ttl_ms, history), keys


async def path_of(
    node: NodeServer, vhost: str, exchange: str, message: Message, keys: list[bytes]
) -> MessagePath:
    broker = running(node)
    require_vhost(broker.catalog, vhost)
    require_exchange(broker.catalog, vhost, exchange)
    finder = PathFinder(broker.catalog, broker.core.router, vhost)
    async for _ in in_slices(finder.follow(exchange, message, keys)):
        pass
    return finder.path


@dataclass
class _Routing:
    """One call of the router, which passes each exchange and reaches each queue once."""

    message: Message
    keys: list[bytes]
    is_delayed: bool = False
    is_dead_letter: bool = False
    died_in: list[bytes] = field(default_factory=list)
    # By kind and name: whether that was so only by chance.
    reached: dict[tuple[str, str], bool] = field(default_factory=dict)


@dataclass
class _Arrival:
    """A step, and what is needed to go on from it."""

    step: Step
    routing: _Routing
    by_chance: bool = False
    children: list["_Arrival"] = field(default_factory=list)


class PathFinder:
    """Follows one message. Its own way comes first, and that of its dead letters after."""

    def __init__(self, catalog: Catalog, router: Router, vhost: str) -> None:
        self.path = MessagePath()
        self._catalog = catalog
        self._router = router
        self._vhost = vhost
        self._pending: deque[_Arrival] = deque()
        self._dying: deque[tuple[_Arrival, Queue]] = deque()
        # Each queue whose dead letters are followed, with the keys that they had there.
        self._followed: set[tuple[int, tuple[bytes, ...]]] = set()
        self._drawn = 1
        self._at_once: dict[str, None] = {}
        self._later: dict[str, None] = {}
        self._perhaps: dict[str, None] = {}

    def follow(self, exchange: str, message: Message, keys: list[bytes]) -> Iterator[None]:
        """Fills in `path`, a little with each step."""
        first = Step(0, "exchange", exchange, "publish", readable(keys[0]))
        root = _Arrival(first, _Routing(message, list(dict.fromkeys(keys))))
        self._pending.append(root)
        while self._pending or (self._dying and self._drawn < STEPS_MAX):
            if not self._pending:
                self._die(*self._dying.popleft())
            elif (arrival := self._pending.popleft()).step.kind == "queue":
                self._enter_queue(arrival)
            else:
                yield from self._enter_exchange(arrival)
            yield
        path = self.path
        path.is_cut_short |= bool(self._dying)
        path.queues, path.delayed_queues = sorted(self._at_once), sorted(self._later)
        path.possible_queues = sorted(self._perhaps.keys() - self._at_once - self._later.keys())
        unlisted = [root]
        while unlisted:
            arrival = unlisted.pop()
            path.steps.append(arrival.step)
            unlisted += reversed(arrival.children)

    def _enter_exchange(self, arrival: _Arrival) -> Iterator[None]:
        step = arrival.step
        exchange = self._catalog.exchanges.get((self._vhost, step.name))
        if exchange is None:
            _end(step, "missing", "There is no such exchange.")
            return
        step.type = exchange.kind
        if _is_repeat(arrival):
            _end(step, "repeat", "The message passes an exchange only once.")
        elif step.name or step.via == "alternate":
            yield from self._follow_bindings(arrival, exchange)
        else:
            step.outcome = "routed"
            for key in arrival.routing.keys:
                self._go(arrival, Step(0, "queue", readable(key), "default", readable(key)))
                yield

    def _follow_bindings(self, arrival: _Arrival, exchange: Exchange) -> Iterator[None]:
        step = arrival.step
        step.outcome = "routed"
        if exchange.internal and step.via == "publish":
            step.notes.append("It is internal, so no client can publish to it.")
        properties = arrival.routing.message.properties
        if exchange.kind == DELAYED and (delay_ms := delay_in(properties)) > 0:
            _end(step, "delayed", f"It waits {delay_ms:,} ms, and goes by the bindings of then.")
            properties = with_delay_served(properties)
            arrival.routing = _after_delay(arrival, properties)
        elif exchange.kind == RECENT_HISTORY and is_remembered(properties):
            step.notes.append("It keeps the message for queues that are bound later.")
        bindings = self._router.possible_bindings(exchange, arrival.routing.keys, properties)
        alternate = None if bindings else self._router.alternate_of(exchange)
        kind = routing_kind(exchange)
        if kind == "x-local-random":
            step.notes.append("Only queues led by the publisher's machine count: here, this one.")
        is_drawn = kind in ("x-random", "x-local-random") and len(bindings) > 1
        if is_drawn:
            step.notes.append("It picks one of these at random.")
        if alternate is not None:
            self._go(arrival, Step(0, "exchange", alternate, "alternate", _key_of(arrival.routing)))
        elif not bindings:
            _end(step, "unroutable", "No binding matches, and it has no alternate exchange.")
        for binding in bindings:
            end = "queue" if binding.to_queue else "exchange"
            terms = readable(binding.routing_key), plain_table(binding.arguments)
            self._go(arrival, Step(0, end, binding.destination, "binding", *terms), is_drawn)
            yield

    def _enter_queue(self, arrival: _Arrival) -> None:
        step, routing = arrival.step, arrival.routing
        queue = self._catalog.queues.get((self._vhost, step.name))
        if queue is None:
            if step.name.startswith(decode_text(REPLY_PREFIX)) and not routing.is_dead_letter:
                _end(step, "reply", "A direct reply, if the client that asked is still there.")
            else:
                _end(step, "missing", "There is no such queue.")
            return
        step.type = queue.kind.type
        if encode_text(queue.name) in routing.died_in:
            _end(step, "cycle", "Dropped: it has died here, and no consumer has rejected it since.")
        elif _is_repeat(arrival):
            _end(step, "repeat", "The queue gets it only once.")
        else:
            step.outcome = "queued"
            self._take(arrival, queue)

    def _take(self, arrival: _Arrival, queue: Queue) -> None:
        step, routing = arrival.step, arrival.routing
        if not routing.is_dead_letter:
            certain = self._later if routing.is_delayed else self._at_once
            (self._perhaps if arrival.by_chance else certain)[queue.name] = None
        if queue.partitions:
            number = partition_for(routing.message.properties, queue.partitions)
            step.notes.append("To any partition." if number == NO_KEY else f"Partition {number}.")
        if self._catalog.settings_of(queue).dead_letter_exchange is None:
            return
        if (queue.id, tuple(routing.keys)) in self._followed:
            step.notes.append("From here it goes on as already shown.")
        else:
            self._followed.add((queue.id, tuple(routing.keys)))
            self._dying.append((arrival, queue))

    def _die(self, arrival: _Arrival, queue: Queue) -> None:
        """Of its TTL if it has one there, and otherwise by a consumer's rejection."""
        settings, message = self._catalog.settings_of(queue), arrival.routing.message
        if settings.dead_letter_exchange is None:
            return
        expires = settings.message_ttl_ms is not None or message.ttl_ms != NO_TTL
        reason = "expired" if expires else "rejected"
        letter, keys, died_in = unrouted_letter(queue, settings, message, reason, 0)
        routing = _Routing(letter, list(dict.fromkeys(keys)), is_dead_letter=True, died_in=died_in)
        step = Step(0, "exchange", settings.dead_letter_exchange, reason, _key_of(routing))
        self._go(replace(arrival, routing=routing), step)

    def _go(self, parent: _Arrival, step: Step, by_chance: bool = False) -> None:
        step.depth = parent.step.depth + 1
        arrival = _Arrival(step, parent.routing, parent.by_chance or by_chance)
        is_drawn = self._drawn < STEPS_MAX and step.depth <= DEPTH_MAX
        if is_drawn:
            self._drawn += 1
            parent.children.append(arrival)
        else:
            self.path.is_cut_short = True
        if is_drawn or not arrival.routing.is_dead_letter:
            self._pending.append(arrival)


def _is_repeat(arrival: _Arrival) -> bool:
    """Notes the arrival. What was reached only by chance is gone through again for certain."""
    reached, key = arrival.routing.reached, (arrival.step.kind, arrival.step.name)
    if key in reached and (arrival.by_chance or not reached[key]):
        return True
    reached[key] = arrival.by_chance
    return False


def _after_delay(arrival: _Arrival, properties: bytes) -> _Routing:
    """The exchange routes it afresh, and with no regard for where it has died."""
    routing, old = arrival.routing, arrival.routing.message
    message = Message(old.address, properties, b"", False, old.priority, old.ttl_ms, old.history)
    reached = {("exchange", arrival.step.name): False}
    return _Routing(message, routing.keys, True, routing.is_dead_letter, reached=reached)


def _key_of(routing: _Routing) -> str:
    return readable(routing.keys[0])


def _end(step: Step, outcome: str, note: str) -> None:
    step.outcome = outcome
    step.notes.append(note)


ACTIONS: Final[tuple[Action, ...]] = (find_message_path,)
