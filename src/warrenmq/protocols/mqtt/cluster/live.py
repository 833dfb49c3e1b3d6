"""The subscriptions that have no queue: those at QoS 0 of sessions that end with their connection.

They live on their client's node, and other nodes learn only which filters it wants. So they cost
no change of the catalog, and a message crosses each link once, however many want it there.
"""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Final, final

from mypy_extensions import i64

from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.work import QUEUE_COST, WorkQueue
from warrenmq.core.catalog.records import Queue
from warrenmq.core.errors import BrokerError
from warrenmq.core.forwarding.proxy.handle import QueueHandle, Serial
from warrenmq.core.forwarding.proxy.publishing import Publisher
from warrenmq.core.message.message import Message, split_address
from warrenmq.core.routing.outlets import Outlet
from warrenmq.core.runtime import Runtime
from warrenmq.protocols.mqtt.connection.deliveries import MqttDeliveries
from warrenmq.protocols.mqtt.connection.outgoing import MessageRun
from warrenmq.protocols.mqtt.filters import FilterIndex, MqttSubscription, is_exact
from warrenmq.protocols.mqtt.messages import MqttConverter

if TYPE_CHECKING:
    from warrenmq.protocols.mqtt.cluster.mesh import MqttMesh

# What tails and the firehose call these subscribers together.
NAME: Final = "amq.mqtt.qos0"
_RUN_WEIGHT: Final = 256 * 1024
# Of messages not yet handed to their subscribers. Above the first, this node's publishers wait.
# Above the second, what cannot be made to wait is dropped.
_CONGESTED_WEIGHT: Final = 2 * 1024 * 1024
_BACKLOG_MAX_WEIGHT: Final = 64 * 1024 * 1024


@final
class LiveFilter:
    def __init__(self) -> None:
        self.subscribers: dict[MqttDeliveries, MqttSubscription] = {}
        # The other nodes that want it.
        self.nodes: list[str] = []


@final
class _LiveBatch:
    """Messages in a row that match the same filters."""

    def __init__(self, filters: list[LiveFilter], version: i64, is_own: bool) -> None:
        self.filters = filters
        self.version = version
        # Whether they were published on this node, and so go to the others too.
        self.is_own = is_own
        self.messages: list[Message] = []
        self.weight: i64 = 0
        self.publishers: list[Publisher] = []
        self.tags: list[int] = []


@final
class LiveSubscribers(QueueHandle):
    """One vhost's. To the router and to publishers of any protocol, they look like one queue."""

    def __init__(
        self,
        broker: Broker,
        runtime: Runtime,
        mesh: "MqttMesh",
        converter: MqttConverter,
        vhost: str,
        exchange: str,
    ) -> None:
        super().__init__(Queue(vhost, NAME, -1 - len(broker.queues.outlets)))
        self._broker = broker
        self._runtime = runtime
        self._mesh = mesh
        self._converter = converter
        self._vhost = vhost
        self._exchange = exchange
        self._work = WorkQueue(runtime)
        self.filters: FilterIndex[LiveFilter] = FilterIndex()
        # Rises with each change of the subscriptions.
        self._version: i64 = 0
        # The last address, and what it matched.
        self._address = b""
        self._matched: list[LiveFilter] = []
        self._open: _LiveBatch | None = None
        self._backlog: i64 = 0
        self._waiters: list[Callable[[], None]] = []
        broker.queues.outlets[self.queue.id] = self
        broker.router.outlets[vhost, exchange] = Outlet(self.queue, self._wants)

    def subscribe_here(self, deliveries: MqttDeliveries, subscription: MqttSubscription) -> None:
        live = self._filter(subscription.key)
        if not live.subscribers:
            self._mesh.announce_filter(self._vhost, subscription.key, True)
        # One that replaces another misses nothing.
        former = live.subscribers.get(deliveries)
        subscription.since = self._version if former is None else former.since
        live.subscribers[deliveries] = subscription

    def unsubscribe_here(self, deliveries: MqttDeliveries, key: bytes) -> None:
        live = self.filters.values.get(key)
        if live is None or live.subscribers.pop(deliveries, None) is None:
            return
        if not live.subscribers:
            self._mesh.announce_filter(self._vhost, key, False)
            self._forget_if_unused(key, live)

    def set_wanted(self, node: str, key: bytes, is_wanted: bool) -> None:
        live = self._filter(key) if is_wanted else self.filters.values.get(key)
        if live is None or (node in live.nodes) == is_wanted:
            return
        if is_wanted:
            live.nodes.append(node)
        else:
            live.nodes.remove(node)
            self._forget_if_unused(key, live)

    def take_forwarded(self, messages: list[tuple[bytes, bytes, bytes, bytes, int]]) -> None:
        for address, properties, body, origin, ttl_ms in messages:
            self._add(Message(address, properties, body, False, 0, ttl_ms, b"", origin), False)

    # As a queue.

    def publish(self, message: Message, publisher: Publisher, tag: i64) -> None:
        batch = self._add(message, True)
        if tag != 0:
            batch.publishers.append(publisher)
            batch.tags.append(tag)

    def publish_once(
        self, message: Message, publisher: Publisher, tag: i64, serial: Serial
    ) -> None:
        if serial.may_repeat:
            self._runtime.defer(lambda: publisher.confirm(tag, True))
        else:
            self.publish(message, publisher, tag)

    def flag_as_repeat(self) -> None:
        """QoS 0 has no such flag."""

    def is_unavailable(self) -> bool:
        return False

    def when_clear(self, action: Callable[[], None]) -> None:
        if self.congested:
            self._waiters.append(action)
        else:
            self._runtime.defer(action)

    def sync(self, done: Callable[[BrokerError | None], None]) -> None:
        self._runtime.defer(lambda: done(None))

    def _wants(self, key: bytes) -> bool:
        return len(self.filters.match(key)) != 0

    def _filter(self, key: bytes) -> LiveFilter:
        self._version += 1
        live = self.filters.values.get(key)
        if live is None:
            live = LiveFilter()
            self.filters.put(key, live)
            self._filters_changed(key)
        return live

    def _forget_if_unused(self, key: bytes, live: LiveFilter) -> None:
        if not live.subscribers and not live.nodes:
            self.filters.remove(key)
            self._filters_changed(key)

    def _filters_changed(self, key: bytes) -> None:
        self._address = b""
        only_key = key if is_exact(key) else None
        self._broker.routes.outlet_changed(self._vhost, self._exchange, only_key)

    def _add(self, message: Message, is_own: bool) -> _LiveBatch:
        if message.address != self._address:
            self._address = message.address
            self._matched = self.filters.match(split_address(message.address)[1])
        batch = self._open
        if (
            batch is None
            or batch.version != self._version
            or batch.is_own != is_own
            or batch.weight >= _RUN_WEIGHT
            or (batch.filters is not self._matched and batch.filters != self._matched)
        ):
            batch = self._open = _LiveBatch(self._matched, self._version, is_own)
            self._work.run_soon(self._hand_over(batch))
        if self._backlog > _BACKLOG_MAX_WEIGHT:
            self._broker.statistics.mqtt_dropped += 1
            return batch
        batch.messages.append(message)
        batch.weight += message.weight
        self._backlog += message.weight
        if self._backlog > _CONGESTED_WEIGHT:
            self.congested = True
        return batch

    def _hand_over(self, batch: _LiveBatch) -> Iterator[int]:
        if self._open is batch:
            self._open = None
        try:
            if batch.is_own:
                self._forward(batch)
            run = MessageRun(self._converter, batch.messages, self._runtime.wall_ms())
            cost: i64 = 1 + len(batch.messages) // 2
            for deliveries in _subscribers_of(batch):
                if cost >= QUEUE_COST:
                    yield cost
                    cost = 0
                cost += self._give(deliveries, run)
            yield cost
        finally:
            self._finish(batch)

    def _give(self, deliveries: MqttDeliveries, run: MessageRun) -> i64:
        try:
            return deliveries.take_run(run, self.queue)
        except Exception as error:
            deliveries.client.runtime.fail(error)
            return QUEUE_COST

    def _forward(self, batch: _LiveBatch) -> None:
        nodes: list[str] = []
        for live in batch.filters:
            for node in live.nodes:
                if node not in nodes:
                    nodes.append(node)
        if nodes:
            fields = [
                (each.address, each.properties, each.body, each.origin, int(each.ttl_ms))
                for each in batch.messages
            ]
            self._mesh.forward(nodes, self._vhost, fields, batch.weight)

    def _finish(self, batch: _LiveBatch) -> None:
        self._backlog -= batch.weight
        for index in range(len(batch.tags)):
            batch.publishers[index].confirm(batch.tags[index], True)
        if self.congested and self._backlog <= _CONGESTED_WEIGHT // 2:
            self.congested = False
            waiters, self._waiters = self._waiters, []
            for action in waiters:
                action()


def _subscribers_of(batch: _LiveBatch) -> list[MqttDeliveries]:
    """Each once, and none that subscribed after the messages came."""
    found: list[MqttDeliveries] = []
    for live in batch.filters:
        for deliveries, subscription in live.subscribers.items():
            if subscription.since <= batch.version:
                found.append(deliveries)
    return found if len(batch.filters) == 1 else list(dict.fromkeys(found))
