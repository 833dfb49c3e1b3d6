"""A client's PUBLISH packets, on their way to the exchange."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Final, final

from mypy_extensions import i64

from warrenmq.core.broker.intake import Intake
from warrenmq.core.broker.producer import Producer
from warrenmq.core.broker.routes import Route
from warrenmq.core.broker.used_queues import UsedQueues
from warrenmq.core.broker.work import ChannelWork, WorkQueue
from warrenmq.core.errors import AccessRefusedError
from warrenmq.core.forwarding.proxy.handle import QueueHandle
from warrenmq.core.forwarding.proxy.publishing import NO_CONFIRMS
from warrenmq.core.message.message import NO_TTL, Message
from warrenmq.protocols.mqtt.codec import reasons
from warrenmq.protocols.mqtt.codec.properties import (
    IN_PUBLISH,
    NO_PROPERTIES,
    TOPIC_ALIAS,
    MqttProperties,
    read_properties,
)
from warrenmq.protocols.mqtt.codec.reasons import MqttError, malformed, violation
from warrenmq.protocols.mqtt.codec.wire import DUP, MQTT_5, PUBACK, PUBREC, RETAIN, PacketCursor
from warrenmq.protocols.mqtt.connection.acks import MqttAcks
from warrenmq.protocols.mqtt.connection.client import MqttClient
from warrenmq.protocols.mqtt.messages import PERSISTENT, TRANSIENT
from warrenmq.protocols.mqtt.topics import PublishedTopic, TopicNames

if TYPE_CHECKING:
    from warrenmq.protocols.mqtt.connection.exactly_once import ExactlyOnce
    from warrenmq.protocols.mqtt.service import MqttService

# In about microseconds.
_COST: Final = 2
_ROUTING_COST: Final = 16


@final
class MqttPublishing:
    """Made at the first publish, as many clients only subscribe."""

    def __init__(
        self, client: MqttClient, service: "MqttService", once: "Callable[[], ExactlyOnce]"
    ) -> None:
        self._client = client
        self._session = client.session
        self._service = service
        self._topics: TopicNames = service.topics
        self._once = once
        self._aliases: dict[int, PublishedTopic] = {}
        self.acks = MqttAcks(client)
        self.intake = Intake(client.runtime, client.broker.intake, client.throttle, client.fail)
        self.used = UsedQueues(client.broker)
        self.work = ChannelWork(WorkQueue(client.runtime))
        self._producer = Producer(self.intake, client.throttle, self.used, self.work)

    def publish(self, first: i64, cursor: PacketCursor) -> i64:
        """Returns what it has cost. It has had no effect if it raises `AnswerPending`."""
        client = self._client
        qos = first >> 1 & 3
        if qos == 3 or (qos == 0 and first & DUP != 0):
            raise malformed(f"PUBLISH has the flags {first & 0x0F}")
        name = cursor.binary()
        packet_id: i64 = 0 if qos == 0 else cursor.packet_id()
        cost: i64 = _COST
        properties = NO_PROPERTIES
        if client.version == MQTT_5:
            properties = read_properties(cursor, IN_PUBLISH)
        if properties is NO_PROPERTIES:
            topic = self._topics.published(name)
        else:
            topic = self._topic_of(name, properties)
            cost += _COST + len(properties.user)
        try:
            route = self._session.route_to(topic.address)
        except AccessRefusedError:
            if self._service.settings.disconnect_on_unauthorized or (
                qos != 0 and client.version != MQTT_5
            ):
                raise
            if qos != 0:
                self.acks.issue(
                    PUBACK if qos == 1 else PUBREC, packet_id, reasons.NOT_AUTHORIZED, 0
                )
            return _ROUTING_COST
        retain = first & RETAIN != 0
        if retain:
            self._service.stores.retained(self._session.vhost).require()
        message = self._message_of(topic, qos, retain, properties, cursor.rest())
        if route.is_fixed:
            handles = route.handles
            route.traffic.count(len(handles))
        else:
            handles = self._route(route, message)
            cost += _ROUTING_COST
        client.traffic.publish += 1
        code = self._unroutable(qos) if not handles else reasons.SUCCESS
        if qos == 2:
            self._once().receive(
                self, packet_id, message, handles, code, topic.name if retain else b""
            )
            return cost + _ROUTING_COST
        tag: i64 = 0
        if qos == 1:
            tag = self.acks.issue(PUBACK, packet_id, code, len(handles) + int(retain))
        if retain:
            store = self._service.stores.retained(self._session.vhost)
            store.retain(topic.name, message, self.acks, tag, self.intake)
            cost += _ROUTING_COST
        self._producer.send(message, handles, NO_CONFIRMS if qos == 0 else self.acks, tag)
        return cost

    def _message_of(
        self,
        topic: PublishedTopic,
        qos: i64,
        retain: bool,
        properties: MqttProperties,
        payload: bytes,
    ) -> Message:
        client = self._client
        is_plain = qos < 2 and properties is NO_PROPERTIES and topic.is_restorable
        if is_plain and not retain and not client.marks_own:
            view = TRANSIENT if qos == 0 else PERSISTENT
            return Message(topic.address, view, payload, qos != 0, 0, NO_TTL)
        publisher = client.id.encode() if client.marks_own else b""
        return client.converter.to_message(
            topic, qos, retain, properties, payload, publisher, client.runtime.wall_ms()
        )

    def _topic_of(self, name: bytes, properties: MqttProperties) -> PublishedTopic:
        alias = properties.numbers.get(TOPIC_ALIAS)
        if alias is None:
            return self._topics.published(name)
        if not 0 < alias <= self._service.settings.topic_alias_maximum:
            raise MqttError(reasons.TOPIC_ALIAS_INVALID, f"topic alias {alias} is out of range")
        if name:
            self._aliases[alias] = self._topics.published(name)
        elif alias not in self._aliases:
            raise violation(f"topic alias {alias} has not been set")
        return self._aliases[alias]

    def _route(self, route: Route, message: Message) -> list[QueueHandle]:
        scan = self._client.broker.scan
        scan.read(message.properties)
        routed = self._session.route_message(
            route, scan, message.properties, message.body, b"", message.origin
        )
        self._session.show_publish(routed, 0)
        return routed.handles

    def _unroutable(self, qos: i64) -> i64:
        """The code of its answer."""
        if qos == 0:
            self._client.traffic.drop_unroutable += 1
        else:
            self._client.traffic.return_unroutable += 1
        # A node that is cut off may not have heard of the subscription that would have matched.
        if qos != 0 and not self._client.broker.changes.is_current():
            return reasons.IMPLEMENTATION_SPECIFIC
        return reasons.NO_MATCHING_SUBSCRIBERS
