"""Shared subscriptions, `$share/GROUP/FILTER`: a group's members consume one queue.

A persistent session records its membership in a binding to its own queue, whose key no topic has.
The group's queue goes with its last member, or expires if that one's session does.
"""

# Interpreted: it is not on a message's path.

from hashlib import blake2b
from typing import TYPE_CHECKING, Final

from warrenmq.core.broker.queue_requests import delete_queue
from warrenmq.core.catalog.commands.topology import Bind, Unbind
from warrenmq.core.catalog.draft import Command
from warrenmq.core.catalog.records import Binding
from warrenmq.core.errors import BrokerError, NotFoundError
from warrenmq.core.message.message import NAME_MAX_BYTES
from warrenmq.protocols.mqtt.codec.reasons import TOPIC_FILTER_INVALID, MqttError
from warrenmq.protocols.mqtt.codec.wire import is_text
from warrenmq.protocols.mqtt.connection.deliveries import MqttDeliveries
from warrenmq.protocols.mqtt.connection.queues import QUEUE_PREFIX, SessionQueues, expires_ms_of
from warrenmq.protocols.mqtt.filters import MqttSubscription
from warrenmq.protocols.mqtt.tasks import Steps, authorized, request, until
from warrenmq.protocols.mqtt.topics import SHARE_PREFIX, is_valid_filter

if TYPE_CHECKING:
    from warrenmq.protocols.mqtt.service import MqttService

# The queue of a group whose members' node has died waits this long for one to come back.
_EXPIRY_MIN_SECONDS: Final = 60
# The last member may be leaving, and taking the queue with it, just as another joins.
_JOIN_ATTEMPTS: Final = 3


class SharedSubscriptions:
    """One session's. They are granted QoS 1 at most, as a message may go on to another member."""

    def __init__(
        self, service: "MqttService", deliveries: MqttDeliveries, queues: SessionQueues
    ) -> None:
        self._service = service
        self._deliveries = deliveries
        self._client = deliveries.client
        self._queues = queues
        # By filter, each with the binding that records it, if the session is persistent.
        self.joined: dict[bytes, Binding | None] = {}

    def subscribe(self, text: bytes, wanted: MqttSubscription) -> Steps[int]:
        """Returns the QoS that is granted."""
        queues, name = self._queues, _queue_name(text)
        subscription = self._subscription(text, wanted)
        yield from authorized(lambda: queues.check(name, subscription.key))
        former, record = self.joined.get(text), None
        if self._client.expiry:
            marker = MqttSubscription(
                _marker_key(name), subscription.qos, False, wanted.keeps_retain, wanted.identifier
            )
            record = queues.binding_for(marker, 0, text)
            yield from queues.open_own(1)
            yield from self._submit(Bind(record))
        if former is not None and former != record:
            yield from self._submit(Unbind(former))
        self.joined[text] = record
        yield from self._join(name, subscription)
        feed = queues.feed_of(name)
        assert feed is not None
        feed.shared = subscription
        feed.start()
        return subscription.qos

    def resume(self, text: bytes, record: Binding, stored: MqttSubscription) -> Steps[None]:
        name, subscription = _queue_name(text), self._subscription(text, stored)
        yield from authorized(lambda: self._queues.check(name, subscription.key))
        self.joined[text] = record
        yield from self._join(name, subscription)

    def unsubscribe(self, text: bytes) -> Steps[None]:
        name, record = _queue_name(text), self.joined[text]
        if record is not None:
            yield from self._submit(Unbind(record))
        del self.joined[text]
        feed = self._queues.feed_of(name)
        if feed is not None:
            self._deliveries.feeds.remove(feed)
            yield from until(feed.close)
        yield from self.delete_if_deserted(text)

    def delete_if_deserted(self, text: bytes) -> Steps[None]:
        """It may run after the connection has ended."""
        service, broker, session = self._service, self._client.broker, self._client.session
        queue = self._queues.find(_queue_name(text))
        exchange = broker.catalog.exchanges.get((session.vhost, service.settings.exchange))
        if queue is None or exchange is None:
            return
        key = _marker_key(queue.name)
        members = broker.router.possible_bindings(exchange, [key], b"\0\0")
        if any(each.routing_key == key for each in members):
            return
        try:
            yield from request(
                service.runtime,
                lambda requester, done: delete_queue(
                    broker, service.runtime, session.actor, queue, True, False, requester, done
                ),
            )
        except BrokerError:
            # It has other consumers, or is out of reach and will expire.
            return

    def _subscription(self, text: bytes, wanted: MqttSubscription) -> MqttSubscription:
        key = self._service.topics.key_of(text.split(b"/", 2)[2])
        return MqttSubscription(
            key, min(wanted.qos, 1), False, wanted.keeps_retain, wanted.identifier
        )

    def _join(self, name: str, subscription: MqttSubscription) -> Steps[None]:
        queues, expiry = self._queues, max(self._client.expiry, _EXPIRY_MIN_SECONDS)
        for attempts_left in reversed(range(_JOIN_ATTEMPTS)):
            try:
                if queues.find(name) is None:
                    yield from queues.declare(name, 1, expiry)
                if queues.feed_of(name) is None:
                    yield from queues.consume(name, 1, subscription)
                break
            except NotFoundError:
                if not attempts_left:
                    raise
        yield from queues.bind(queues.plain_binding(name, subscription.key))
        queue = queues.find(name)
        if queue is not None and (expires_ms_of(queue) or 1000 * expiry) < 1000 * expiry:
            change = queues.expiry_change(queue, expiry)
            if change is not None:
                yield from self._submit(change)

    def _submit(self, command: Command) -> Steps[None]:
        client = self._client
        yield lambda done: client.broker.changes.submit(command, done, client.session.actor)


def is_shared_filter(text: bytes) -> bool:
    """Whether it is a valid one."""
    parts = text.split(b"/", 2)
    return (
        len(parts) == 3
        and text.startswith(SHARE_PREFIX)
        and is_text(text)
        and parts[1] != b""
        and not set(parts[1]) & set(b"+#")
        and is_valid_filter(parts[2])
    )


def _queue_name(text: bytes) -> str:
    name = f"{QUEUE_PREFIX}{text.removeprefix(SHARE_PREFIX).decode()}/shared"
    if len(name.encode()) > NAME_MAX_BYTES or "\n" in name or "\r" in name:
        raise MqttError(TOPIC_FILTER_INVALID, "a shared filter is too long, or has a line break")
    return name


def _marker_key(name: str) -> bytes:
    return b"$share." + blake2b(name.encode(), digest_size=16).hexdigest().encode()
