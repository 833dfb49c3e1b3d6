"""`VhostSession`: all that a logged-in user can do in a vhost, over any protocol or the HTTP API.

A request calls `done` at once or later, and raises a `BrokerError` if it is refused at once. Any
method that checks a permission may also raise `AnswerPending`, before it has had an effect.
"""

from base64 import urlsafe_b64encode
from collections.abc import Callable
from typing import Final, final

from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.errors import ConnectionForcedError, NotAllowedError
from warrenmq.core.broker.exclusive import ExclusiveQueues
from warrenmq.core.broker.principal import Principal
from warrenmq.core.broker.queue_requests import (
    GENERATED_PREFIX,
    DeclaredQueue,
    QueueDeclaration,
    audited_purge,
    delete_queue,
)
from warrenmq.core.broker.replies.direct import REPLY_PREFIX
from warrenmq.core.broker.requester import Requester, when_authorized
from warrenmq.core.broker.routes import Route, RoutedMessage
from warrenmq.core.broker.statistics import ConnectionTraffic, Traffic
from warrenmq.core.catalog import checks
from warrenmq.core.catalog.access import Right
from warrenmq.core.catalog.actors import Actor
from warrenmq.core.catalog.commands.topology import Bind, DeleteExchange, Unbind
from warrenmq.core.catalog.draft import Command
from warrenmq.core.catalog.parts import RECENT_HISTORY, hidden_queue_of, routing_kind
from warrenmq.core.catalog.records import Binding, Exchange, Owner, Queue
from warrenmq.core.catalog.wording import exchange_name, queue_name
from warrenmq.core.errors import (
    AccessRefusedError,
    BrokerError,
    NotFoundError,
    PreconditionFailedError,
)
from warrenmq.core.forwarding.proxy.handle import QueueHandle
from warrenmq.core.members.commands import Barrier
from warrenmq.core.message.message import NAME_MAX_BYTES, Message, check_routing_key, split_address
from warrenmq.core.message.scan import (
    DIRECT_REPLY_TO,
    MalformedMessageError,
    PropertyScan,
    copy_keys,
    string_at,
    with_string,
    without_bcc,
)
from warrenmq.core.message.tables import decode_text, find_field
from warrenmq.core.queues.control import QueueStatus
from warrenmq.core.routing.history import blind_copy_history
from warrenmq.core.routing.taps import DELIVER, PUBLISH, Passage
from warrenmq.core.runtime import Runtime, Timer

# What permissions call the exchange whose name is empty.
_DEFAULT_EXCHANGE: Final = "amq.default"


@final
class VhostSession:
    """One user in one vhost. A connection calls `open` and `close`; an HTTP request neither."""

    def __init__(
        self,
        broker: Broker,
        principal: Principal,
        vhost: str,
        runtime: Runtime | None = None,
        owner: Owner | None = None,
        actor: Actor | None = None,
    ) -> None:
        """A connection gives its own scope of the runtime, and itself as `owner`."""
        self.broker = broker
        self.principal = principal
        self.vhost = vhost
        self.actor = actor or Actor(principal.name)
        self.exclusive_queues = ExclusiveQueues(broker.runtime, broker.changes)
        self.traffic = ConnectionTraffic(vhost)
        # For a federation link: it may publish to internal exchanges, and with any `user_id`.
        self.is_trusted = False
        self._catalog = broker.catalog
        self._runtime = runtime or broker.runtime
        self._owner = owner
        self._routes: dict[bytes, Route] = {}
        self._expiry: Timer | None = None

    # A connection's life.

    def open(self, on_expiry: Callable[[BrokerError], None]) -> None:
        assert self._owner is not None
        if self.vhost not in self._catalog.vhosts:
            raise NotAllowedError(f"vhost {self.vhost} not found")
        self._check_entry(self.principal)
        self.broker.quotas.add_connection(self.vhost, self.principal.name)
        self.broker.statistics.open_connection(self.traffic)
        self.broker.exclusive_queues[self._owner.connection] = self.exclusive_queues
        self._take_up_principal(on_expiry)

    def renew(self, principal: Principal, on_expiry: Callable[[BrokerError], None]) -> None:
        """Go on with the rights and the expiry of a new secret."""
        self._check_entry(principal)
        self._drop_principal()
        self.principal = principal
        self._take_up_principal(on_expiry)

    def close(self) -> None:
        assert self._owner is not None
        self._drop_principal()
        del self.broker.exclusive_queues[self._owner.connection]
        self.broker.quotas.remove_connection(self.vhost, self.principal.name)
        self.broker.statistics.close_connection(self.traffic)

    def open_channel(self) -> Traffic:
        self.broker.quotas.add_channel(self.principal.name)
        return self.broker.statistics.open_channel(self.traffic)

    def close_channel(self, traffic: Traffic) -> None:
        self.broker.quotas.remove_channel(self.principal.name)
        self.broker.statistics.close_channel(self.traffic, traffic)

    def _take_up_principal(self, on_expiry: Callable[[BrokerError], None]) -> None:
        self._routes = self.broker.routes.acquire(self.vhost, self.principal)
        expires_at_ms = self.principal.expires_at_ms
        if expires_at_ms is not None:
            self._expiry = self._runtime.call_later(
                max(0, expires_at_ms - self._runtime.clock.wall_ms()),
                lambda: on_expiry(ConnectionForcedError("credential expired")),
            )

    def _drop_principal(self) -> None:
        self.broker.routes.release(self.vhost, self.principal)
        if self._expiry is not None:
            self._expiry.cancel()

    # Permissions.

    def check(self, right: Right, kind: str, name: str) -> None:
        """`kind` is "queue" or "exchange"."""
        if kind == "exchange" and not name:
            name = _DEFAULT_EXCHANGE
        if not self.principal.rights.may_access(self.vhost, right, kind, name):
            raise self._refusal(right, f"{kind} '{name}'")

    def check_topic(self, right: Right, exchange: str, routing_key: bytes) -> None:
        found = self._catalog.exchanges.get((self.vhost, exchange))
        if found is None or routing_kind(found) != "topic":
            return
        if not self.principal.rights.may_use_topic(self.vhost, right, exchange, routing_key):
            key = routing_key.decode(errors="replace")
            raise self._refusal(right, f"topic '{key}' in exchange '{exchange}'")

    def _check_entry(self, principal: Principal) -> None:
        if not principal.rights.may_enter(self.vhost):
            raise NotAllowedError(
                f"access to vhost '{self.vhost}' refused for user '{principal.name}'"
            )

    def _refusal(self, right: Right, subject: str) -> AccessRefusedError:
        return AccessRefusedError(
            f"{right} access to {subject} in vhost '{self.vhost}' "
            f"refused for user '{self.principal.name}'"
        )

    # Queues.

    def find_queue(self, name: str) -> Queue:
        """The queue, unless it is missing or exclusive to another connection."""
        queue = checks.require_queue(self._catalog, self.vhost, name)
        checks.check_queue_access(queue, self._owner)
        return queue

    def open_queue(self, name: str) -> QueueHandle:
        """For getting, consuming or purging its messages."""
        self.check("read", "queue", name)
        return self.broker.queues.handle(self.find_queue(name))

    def unique_name(self, prefix: str) -> str:
        random = urlsafe_b64encode(self._runtime.random.randbytes(16))
        return prefix + random.decode().rstrip("=")

    def declare_queue(
        self,
        name: str,
        durable: bool,
        auto_delete: bool,
        arguments: bytes,
        requester: Requester,
        done: Callable[[DeclaredQueue], None],
        exclusive: bool = False,
        leader: str = "",
        with_counts: bool = False,
    ) -> None:
        """An empty name asks for a generated one. `with_counts` needs the queue to be up."""
        _check_name(name)
        if name.startswith("amq."):
            raise AccessRefusedError(f"queue name '{name}' contains reserved prefix 'amq.*'")
        given = Queue(
            self.vhost,
            name or self.unique_name(GENERATED_PREFIX),
            self.broker.queues.placer.new_id(),
            # An exclusive queue cannot outlive its connection, so it is never durable.
            durable=durable and not exclusive,
            auto_delete=auto_delete,
            owner=self._owner if exclusive else None,
            arguments=arguments,
        )

        def start() -> None:
            self.check("configure", "queue", given.name)
            wanted = checks.with_queue_type(self._catalog, given)
            if wanted.kind.is_permanent and not name:
                raise PreconditionFailedError(
                    f"Cannot declare a server-named queue for type rabbit_{wanted.kind.type}_queue"
                )
            QueueDeclaration(
                self.broker,
                requester,
                self.actor,
                wanted,
                self.exclusive_queues,
                lambda: self._queue_creation(wanted, leader),
                with_counts,
                done,
            ).start()

        # Waits here, as running the whole request again would ask about another generated name.
        when_authorized(requester, start)

    def _queue_creation(self, queue: Queue, leader: str) -> Command:
        self._check_forwarding("queue", queue.name, queue.arguments, b"x-dead-letter-exchange")
        if leader and not (leader in self._catalog.members and self.broker.peers.is_up(leader)):
            raise PreconditionFailedError(f"Node {leader} could not be contacted")
        return self.broker.queues.placer.declare_queue(queue, leader)

    def inspect_queue(
        self, name: str, requester: Requester, done: Callable[[DeclaredQueue], None]
    ) -> None:
        """A passive declaration."""

        def inspected(status: QueueStatus) -> None:
            self.broker.statistics.count_declare()
            done(DeclaredQueue(name, False, status.ready, status.consumers))

        handle = self.broker.queues.handle(self.find_queue(name))
        handle.inspect(requester.wait(inspected), renew=True)

    def inspect_reply_name(
        self, name: str, requester: Requester, done: Callable[[DeclaredQueue], None]
    ) -> None:
        """How a server asks whether the client that wants a direct reply is still there."""

        def answer(exists: bool) -> None:
            if not exists:
                raise NotFoundError(f"no {queue_name(self.vhost, name)}")
            done(DeclaredQueue(name, False, 0, 1))

        if name.encode() == DIRECT_REPLY_TO:
            answer(True)
        else:
            self.broker.replies.ask(self.vhost, name.encode(), requester.wait(answer))

    def purge_queue(self, name: str, requester: Requester, done: Callable[[int], None]) -> None:
        self.open_queue(name).purge(
            audited_purge(self.actor, self.vhost, name, requester.wait(done))
        )

    def delete_queue(
        self,
        name: str,
        if_unused: bool,
        if_empty: bool,
        requester: Requester,
        done: Callable[[int], None],
    ) -> None:
        def delete(_: object) -> None:
            if (self.vhost, name) not in self._catalog.queues:
                done(0)
                return
            queue = self.find_queue(name)
            delete_queue(
                self.broker, self._runtime, self.actor, queue, if_unused, if_empty, requester, done
            )

        self.check("configure", "queue", name)
        if (self.vhost, name) in self._catalog.queues or self.broker.changes.is_current():
            delete(None)
        else:
            # A node that is cut off cannot know that the queue does not exist.
            self.broker.changes.submit(Barrier(), requester.wait(delete))

    # Exchanges and bindings. `done` is told whether a change was needed.

    def find_exchange(self, name: str) -> Exchange:
        checks.check_not_default_exchange(name)
        return checks.require_exchange(self._catalog, self.vhost, name)

    def declare_exchange(
        self, exchange: Exchange, requester: Requester, done: Callable[[bool], None]
    ) -> None:
        _check_name(exchange.name)
        checks.check_not_default_exchange(exchange.name)
        self.check("configure", "exchange", exchange.name)
        if checks.check_exchange_declare(self._catalog, exchange) is not None:
            done(False)
            return
        self._check_forwarding("exchange", exchange.name, exchange.arguments, b"alternate-exchange")
        self._submit(self.broker.queues.placer.declare_exchange(exchange), requester, done)

    def delete_exchange(
        self, name: str, if_unused: bool, requester: Requester, done: Callable[[bool], None]
    ) -> None:
        exchange = checks.check_exchange_delete(self._catalog, self.vhost, name, False)
        self.check("configure", "exchange", name)
        if exchange is None and self.broker.changes.is_current():
            done(False)
        else:
            self._submit(DeleteExchange(self.vhost, name, if_unused), requester, done)

    def bind(self, binding: Binding, requester: Requester, done: Callable[[bool], None]) -> None:
        self._check_binding(binding)
        if checks.check_bind(self._catalog, binding):
            done(False)
        else:
            self._submit(Bind(binding), requester, lambda _: self._bound(binding, requester, done))

    def _bound(self, binding: Binding, requester: Requester, done: Callable[[bool], None]) -> None:
        source = self._catalog.exchanges.get((self.vhost, binding.source))
        if source is None or source.kind != RECENT_HISTORY:
            done(True)
        else:
            history = self.broker.queues.handle_of_part(hidden_queue_of(source))
            history.replay_history(binding, requester.wait(lambda _: done(True)))

    def unbind(self, binding: Binding, requester: Requester, done: Callable[[bool], None]) -> None:
        self._check_binding(binding)
        # A node that is cut off cannot know that the binding does not exist.
        if not checks.check_unbind(self._catalog, binding) and self.broker.changes.is_current():
            done(False)
        else:
            self._submit(Unbind(binding), requester, done)

    def _check_binding(self, binding: Binding) -> None:
        check_routing_key(binding.routing_key)
        self.check("write", "queue" if binding.to_queue else "exchange", binding.destination)
        checks.check_not_default_exchange(binding.source)
        self.check("read", "exchange", binding.source)
        self.check_topic("read", binding.source, binding.routing_key)
        if binding.to_queue and (self.vhost, binding.destination) in self._catalog.queues:
            self.find_queue(binding.destination)

    def _check_forwarding(self, kind: str, name: str, arguments: bytes, argument: bytes) -> None:
        """An argument that names an exchange lets the user move messages into it."""
        target = find_field(arguments, argument)
        if target is not None:
            self.check("read", kind, name)
            self.check("write", "exchange", target.text())

    def _submit(self, command: Command, requester: Requester, done: Callable[[bool], None]) -> None:
        self.broker.changes.submit(command, requester.wait(lambda _: done(True)), self.actor)

    # Publishing: find the route, route the message, and give it to a `Producer`.

    def route_to(self, address: bytes) -> Route:
        """Refuses an address that the user may not publish to."""
        route = self._routes.get(address)
        return self._resolve(address) if route is None else route

    def route_message(
        self,
        route: Route,
        scan: PropertyScan,
        properties: bytes,
        body: bytes,
        reply_name: bytes,
        origin: bytes = b"",
    ) -> RoutedMessage:
        """`scan` has read `properties`. `reply_name` is the publisher's, if it takes replies."""
        keys, history = [route.key], b""
        if scan.user_id_at != 0:
            self._check_user_id(decode_text(string_at(properties, scan.user_id_at)))
        # From the back to the front, so that each edit leaves the next one's position right.
        if scan.direct_reply_at != 0:
            if not reply_name:
                raise PreconditionFailedError("fast reply consumer does not exist")
            properties = with_string(properties, scan.direct_reply_at, reply_name)
        if scan.copies_at != 0:
            keys += self._permitted(route, copy_keys(properties, scan.copies_at, "CC"))
            blind_keys = self._permitted(route, copy_keys(properties, scan.copies_at, "BCC"))
            keys += blind_keys
            history = blind_copy_history(blind_keys)
            properties = without_bcc(properties, scan.copies_at)
        message = Message(
            route.address,
            properties,
            body,
            scan.persistent,
            scan.priority,
            scan.ttl_ms,
            history,
            origin,
        )
        replies: list[bytes] = []
        if not route.exchange:
            replies = [key for key in dict.fromkeys(keys) if key.startswith(REPLY_PREFIX)]
        routed = self._routed(route, keys, message, replies)
        route.traffic.count(len(routed.handles))
        return routed

    def show_publish(self, routed: RoutedMessage, channel: int) -> None:
        """To the taps on its way, as it is given to its queues."""
        if routed.taps:
            queues = [handle.queue for handle in routed.handles]
            passage = Passage(PUBLISH, self.vhost, routed.message, queues, self.actor, channel)
            passage.show_to(routed.taps)

    def show_delivery(
        self, queue: Queue, message: Message, redelivered: bool, channel: int
    ) -> None:
        """To the queue's taps."""
        taps = self.broker.router.taps
        if taps.is_any_on:
            passage = Passage(
                DELIVER, self.vhost, message, [queue], self.actor, channel, redelivered
            )
            passage.show_to(taps.on_queue(queue))

    def send_replies(self, routed: RoutedMessage) -> bool:
        """Returns whether the message has anywhere to go, counting its queues."""
        is_routed = routed.reaches_queue()
        for name in routed.replies:
            is_routed |= self.broker.replies.send(self.vhost, name, routed.message)
        return is_routed

    def _resolve(self, address: bytes) -> Route:
        raw_exchange, key = split_address(address)
        try:
            exchange = raw_exchange.decode()
        except UnicodeDecodeError:
            raise MalformedMessageError("Malformed UTF-8 in shortstr") from None
        self.check("write", "exchange", exchange)
        if exchange:
            if self.find_exchange(exchange).internal and not self.is_trusted:
                subject = exchange_name(self.vhost, exchange)
                raise AccessRefusedError(f"cannot publish to internal {subject}")
            self.check_topic("write", exchange, key)
        traffic = self.broker.statistics.of_exchange(self.vhost, exchange)
        route = Route(self._routes, address, exchange, key, traffic)
        self.broker.routes.remember(self.vhost, route)
        return route

    def _permitted(self, route: Route, keys: list[bytes]) -> list[bytes]:
        # Or CC would be a way around topic permissions.
        for key in keys:
            self.check_topic("write", route.exchange, key)
        return keys

    def _routed(
        self, route: Route, keys: list[bytes], message: Message, replies: list[bytes]
    ) -> RoutedMessage:
        cache = len(keys) == 1 and not replies
        if cache and route.is_fixed:
            return RoutedMessage(message, route.handles, replies)
        broker = self.broker
        queues, by_key_alone, visited = broker.router.resolve(
            self.vhost, route.exchange, keys, message.properties
        )
        handles = [broker.queues.handle(queue) for queue in queues]
        taps = broker.router.taps
        found = taps.on_route(self.vhost, visited, queues) if taps.is_any_on else None
        # A tapped route stays unfixed, so that its messages keep coming this way.
        if cache and by_key_alone and not found:
            broker.routes.fix(self.vhost, route, handles, visited)
        return RoutedMessage(message, handles, replies, found)

    def _check_user_id(self, claimed: str) -> None:
        name = self.principal.name
        if claimed != name and "impersonator" not in self.principal.tags and not self.is_trusted:
            raise PreconditionFailedError(
                f"user_id property set to '{claimed}' but authenticated user was '{name}'"
            )


def _check_name(name: str) -> None:
    # AMQP 0-9-1 drops line breaks from names, so its clients could not reach this one.
    if len(name.encode()) > NAME_MAX_BYTES or "\n" in name or "\r" in name:
        raise PreconditionFailedError(
            f"a name may be {NAME_MAX_BYTES} bytes at most, and may not have a line break"
        )
