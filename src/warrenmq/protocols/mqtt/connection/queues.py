"""The queues and bindings that stand for a session's subscriptions, named as in RabbitMQ."""

# Interpreted: it is not on a message's path.

from typing import Final

from warrenmq.core.catalog.changed_arguments import arguments_in_force
from warrenmq.core.catalog.checks import normal_binding
from warrenmq.core.catalog.commands.arguments import ChangeQueueArguments
from warrenmq.core.catalog.kinds import CLASSIC, EXCLUSIVE, QUORUM
from warrenmq.core.catalog.records import Binding, Queue
from warrenmq.core.errors import AccessRefusedError, PreconditionFailedError, UnavailableError
from warrenmq.core.message.tables import Field, decode_table, encode_table, find_field
from warrenmq.protocols.mqtt.codec.wire import MQTT_5
from warrenmq.protocols.mqtt.connection.deliveries import MqttDeliveries
from warrenmq.protocols.mqtt.connection.feeds import MqttFeed
from warrenmq.protocols.mqtt.filters import MqttSubscription
from warrenmq.protocols.mqtt.settings import NEVER, MqttSettings
from warrenmq.protocols.mqtt.tasks import Steps, authorized, pause, request

QUEUE_PREFIX: Final = "mqtt-subscription-"
# In a binding that only records a session's place in a shared subscription: that one's filter.
SHARED_FILTER: Final = "x-mqtt-shared-filter"
_OPTIONS: Final = "x-mqtt-subscription-opts"
# The connection before this one may hold the queue until its node has been given up.
_HELD_MAX_MS: Final = 20_000
# Ten years, the most that `x-expires` takes.
_EXPIRES_MAX_SECONDS: Final = 315_360_000


class SessionQueues:
    __slots__ = ("_client", "_deliveries", "_settings")

    def __init__(self, deliveries: MqttDeliveries, settings: MqttSettings) -> None:
        self._deliveries = deliveries
        self._client = deliveries.client
        self._settings = settings

    def name_of(self, qos: int) -> str:
        """QoS 2 shares the queue of QoS 1."""
        return f"{QUEUE_PREFIX}{self._client.id}qos{min(qos, 1)}"

    def find(self, name: str) -> Queue | None:
        return self._client.broker.catalog.queues.get((self._client.session.vhost, name))

    def feed_of(self, name: str) -> MqttFeed | None:
        return next((f for f in self._deliveries.feeds if f.handle.queue.name == name), None)

    def check(self, name: str, key: bytes) -> None:
        """All that RabbitMQ asks of a subscriber, even if its queue is never made."""
        session, exchange = self._client.session, self._settings.exchange
        session.check("read", "exchange", exchange)
        session.check_topic("read", exchange, key)
        session.check("configure", "queue", name)
        session.check("read", "queue", name)
        session.check("write", "queue", name)
        session.find_exchange(exchange)

    def open_own(self, qos: int) -> Steps[None]:
        """Make the session's queue for that QoS, and consume it."""
        name = self.name_of(qos)
        if self.feed_of(name) is None:
            if self.find(name) is None:
                yield from self.declare(name, qos, self._client.expiry)
            (yield from self.consume(name, min(qos, 1), None)).start()

    def declare(self, name: str, qos: int, expiry: int) -> Steps[None]:
        arguments: dict[str, object] = {}
        if expiry and _expires_ms(expiry) is not None:
            arguments["x-expires"] = _expires_ms(expiry)
        if expiry and qos and self._settings.durable_queue_type == "quorum":
            arguments["x-queue-type"] = "quorum"
        session, table = self._client.session, encode_table(arguments)
        try:
            yield from request(
                self._client.runtime,
                lambda requester, done: session.declare_queue(
                    name, True, False, table, requester, done, exclusive=not expiry
                ),
            )
        except PreconditionFailedError:
            # Another member of a group may have been first, with another expiry.
            if self.find(name) is None:
                raise

    def consume(self, name: str, qos: int, shared: MqttSubscription | None) -> Steps[MqttFeed]:
        """The feed has yet to be started."""
        client, feeds, waited_ms = self._client, self._deliveries.feeds, 0
        while True:
            handle = yield from authorized(lambda: client.session.open_queue(name))
            if handle.queue.partitions or handle.queue.kind not in (CLASSIC, EXCLUSIVE, QUORUM):
                raise PreconditionFailedError(f"queue '{name}' is not a classic or quorum queue")
            feed = MqttFeed(client, self._deliveries, handle, qos, shared)
            feeds.append(feed)
            try:
                yield feed.open
                return feed
            except AccessRefusedError:
                feeds.remove(feed)
                if waited_ms > _HELD_MAX_MS:
                    raise UnavailableError(f"queue '{name}' has another consumer") from None
            except Exception:
                feeds.remove(feed)
                raise
            delay_ms = min(5 + waited_ms, 500)
            waited_ms += delay_ms
            yield from pause(client.runtime, delay_ms)

    def expiry_change(self, queue: Queue, expiry: int) -> ChangeQueueArguments | None:
        wanted = _expires_ms(expiry)
        if wanted == expires_ms_of(queue):
            return None
        return ChangeQueueArguments(queue.vhost, queue.name, encode_table({"x-expires": wanted}))

    def binding_for(
        self, subscription: MqttSubscription, retain_handling: int, shared_filter: bytes = b""
    ) -> Binding:
        arguments: dict[str, object] = {}
        if self._client.version == MQTT_5 or subscription.qos == 2 or shared_filter:
            options: dict[str, object] = {
                "no-local": subscription.no_local,
                "qos": Field("B", bytes([subscription.qos])),
                "retain-as-published": subscription.keeps_retain,
                "retain-handling": Field("B", bytes([retain_handling])),
            }
            if subscription.identifier:
                options = {"id": Field("i", int(subscription.identifier).to_bytes(4))} | options
            arguments = {_OPTIONS: options, "x-binding-key": Field("S", subscription.key)}
        if shared_filter:
            arguments[SHARED_FILTER] = Field("S", shared_filter)
        name = self.name_of(1 if shared_filter else subscription.qos)
        return self.plain_binding(name, subscription.key, encode_table(arguments))

    def plain_binding(self, name: str, key: bytes, arguments: bytes = b"") -> Binding:
        vhost, exchange = self._client.session.vhost, self._settings.exchange
        return normal_binding(Binding(vhost, exchange, name, True, key, arguments))

    def bindings_to(self, name: str) -> list[Binding]:
        bindings = self._client.broker.catalog.bindings_to(self._client.session.vhost, name, True)
        return [each for each in bindings if each.source == self._settings.exchange]

    def bind(self, binding: Binding) -> Steps[None]:
        session = self._client.session
        yield from request(self._client.runtime, lambda r, done: session.bind(binding, r, done))

    def unbind(self, binding: Binding) -> Steps[None]:
        session = self._client.session
        yield from request(self._client.runtime, lambda r, done: session.unbind(binding, r, done))


def subscription_in(binding: Binding, queue_qos: int) -> MqttSubscription:
    """Anyone may have made the binding, so nothing in it is taken on trust."""
    options = decode_table(binding.arguments).get(_OPTIONS)
    if not isinstance(options, dict):
        options = {}
    qos, identifier = options.get("qos"), options.get("id")
    return MqttSubscription(
        binding.routing_key,
        qos if queue_qos and isinstance(qos, int) and qos in (0, 2) else queue_qos,
        options.get("no-local") is True,
        options.get("retain-as-published") is True,
        identifier if isinstance(identifier, int) and 0 < identifier < 1 << 28 else 0,
    )


def shared_filter_in(binding: Binding) -> bytes:
    field = find_field(binding.arguments, SHARED_FILTER.encode())
    return b"" if field is None else field.data


def expires_ms_of(queue: Queue) -> int | None:
    field = find_field(arguments_in_force(queue), b"x-expires")
    return None if field is None else field.integer()


def _expires_ms(expiry: int) -> int | None:
    return None if expiry == NEVER else 1000 * min(expiry, _EXPIRES_MAX_SECONDS)
