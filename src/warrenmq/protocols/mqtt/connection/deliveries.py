"""All that one client is sent: from its queues, straight from publishers, and retained."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Final, final

from mypy_extensions import i64

from warrenmq.core.catalog.records import Queue
from warrenmq.core.forwarding.proxy.consuming import ACK, REJECT, REQUEUE, Receipt
from warrenmq.core.message.message import Message, split_address
from warrenmq.core.queues.rules import RELEASE
from warrenmq.protocols.mqtt.codec.properties import SUBSCRIPTION_ID, TOPIC_ALIAS, number_property
from warrenmq.protocols.mqtt.codec.wire import DUP, MQTT_5, PACKET_MAX_BYTES, RETAIN, varint_size
from warrenmq.protocols.mqtt.connection.client import MqttClient
from warrenmq.protocols.mqtt.connection.feeds import FeedSink, MqttFeed
from warrenmq.protocols.mqtt.connection.outgoing import MessageRun, OutgoingPublish
from warrenmq.protocols.mqtt.filters import DOLLAR, FilterIndex, MqttSubscription
from warrenmq.protocols.mqtt.messages import Publication, publish_size, write_publish_header

if TYPE_CHECKING:
    from warrenmq.protocols.mqtt.connection.exactly_once import ExactlyOnce

# Packet ids up to this one are for QoS 1, and those above it for QoS 2.
QOS_1_IDS: Final = 32_767
# The topics that a replay of retained messages keeps in mind. Beyond that, an older retained
# message can follow a newer one.
_OVERTAKEN_MAX: Final = 65_536
_ALIAS_BYTES: Final = 3


@final
class MqttDeliveries(FeedSink):
    def __init__(self, client: MqttClient, once: "Callable[[], ExactlyOnce]") -> None:
        self.client = client
        self._output = client.output
        self._once = once
        self.subscriptions: dict[bytes, MqttSubscription] = {}
        self.feeds: list[MqttFeed] = []
        # Made when a message first has to be matched, which few need.
        self._index: FilterIndex[MqttSubscription] | None = None
        self._with_options: i64 = 0
        # Of all the subscriptions' filters together.
        self.levels = 0
        # By packet id: those at QoS 1 that have been sent.
        self._unacked: dict[int, OutgoingPublish] = {}
        # Those that wait for the client's Receive Maximum, or for their id to be stored.
        self._waiting: list[OutgoingPublish] = []
        self._in_flight: i64 = 0
        # Whether any message at QoS 2 has a packet id, which a redelivery must get again.
        self.has_exactly_once = False
        self._aliases: dict[bytes, int] | None = None
        self._last_id: i64 = 0
        # While retained messages are being sent: the topics for which a newer one has been.
        self.overtaken: set[bytes] | None = None
        self._on_idle: Callable[[], None] | None = None
        self.dropped: i64 = 0

    def subscribe(self, subscription: MqttSubscription) -> None:
        self.unsubscribe(subscription.key)
        self.subscriptions[subscription.key] = subscription
        self.levels += subscription.key.count(b".") + 1
        self._with_options += int(subscription.has_options())
        self.client.marks_own |= subscription.no_local
        if self._index is not None:
            self._index.put(subscription.key, subscription)

    def unsubscribe(self, key: bytes) -> None:
        subscription = self.subscriptions.pop(key, None)
        if subscription is not None:
            self.levels -= key.count(b".") + 1
            self._with_options -= int(subscription.has_options())
            if self._index is not None:
                self._index.remove(key)

    # The three sources.

    def take_run(self, run: MessageRun, source: Queue) -> i64:
        """Returns what that has cost, in about microseconds."""
        client, output = self.client, self._output
        count: i64 = len(run.messages)
        if not output.has_slack():
            self._count_drops(count)
            return 1
        is_watched = client.broker.router.taps.is_any_on or self.overtaken is not None
        is_particular = client.alias_max != 0 or client.packet_max != PACKET_MAX_BYTES
        if self._with_options == 0 and not is_particular and not is_watched:
            for part in run.encoded(client.version):
                output.add(part)
            output.written()
            client.traffic.deliver_no_ack += count
            return 1 + count // 16
        for message in run.messages:
            outgoing = self._outgoing(message, 0, None)
            if outgoing is not None:
                self._write(outgoing)
                client.session.show_delivery(source, message, False, 0)
        return count * (2 + self._with_options // 16)

    def take_queued(
        self, feed: MqttFeed, message: Message, receipt: Receipt, redelivered: bool
    ) -> None:
        is_resumed = False
        if self.has_exactly_once and feed.qos != 0 and feed.shared is None:
            if self._once().take_again(feed, receipt):
                return
            is_resumed = self._once().has_id_for(receipt.message_id())
        outgoing = self._outgoing(message, feed.qos, feed.shared)
        if outgoing is not None and is_resumed:
            outgoing.qos = 2
        # At QoS 0, a message that may have been sent is not sent again.
        if outgoing is None or (redelivered and outgoing.qos == 0):
            feed.settle(receipt, ACK)
            return
        outgoing.feed, outgoing.receipt = feed, receipt
        outgoing.is_repeat = redelivered
        feed.traffic.count_delivery(feed.qos == 0, redelivered)
        self._offer(outgoing)
        self.client.session.show_delivery(feed.handle.queue, message, redelivered, 0)

    def take_retained(
        self, message: Message, publication: Publication, subscription: MqttSubscription
    ) -> None:
        if self.overtaken is not None and publication.topic in self.overtaken:
            return
        outgoing = OutgoingPublish(message, publication, min(publication.qos, subscription.qos))
        outgoing.retain = True
        if subscription.identifier != 0:
            outgoing.identifiers = number_property(SUBSCRIPTION_ID, subscription.identifier)
        self._offer(outgoing)

    # Progress.

    def acknowledged(self, packet_id: i64, is_accepted: bool) -> None:
        outgoing = self._unacked.pop(packet_id, None)
        if outgoing is not None:
            self.settle(outgoing, is_accepted)
            self.landed()

    def settle(self, outgoing: OutgoingPublish, is_accepted: bool) -> None:
        self._output.is_reader = True
        self.client.traffic.ack += 1
        if outgoing.feed is not None:
            outgoing.feed.traffic.ack += 1
        outgoing.settle(ACK if is_accepted else REJECT)

    def count_in_flight(self) -> None:
        """For an exchange of packets that an earlier connection began."""
        self._in_flight += 1

    def landed(self) -> None:
        """One message no longer counts towards the client's Receive Maximum."""
        self._in_flight -= 1
        if self._waiting:
            self.send_waiting()

    def in_flight(self) -> i64:
        return self._in_flight

    def send_waiting(self) -> None:
        count: i64 = 0
        while count < len(self._waiting) and self._may_send(self._waiting[count]):
            count += 1
            self._send(self._waiting[count - 1])
        del self._waiting[:count]
        self._report_idle()

    def when_idle(self, action: Callable[[], None]) -> None:
        """Once nothing waits to be sent, and the socket keeps up. Only one action may wait."""
        self._on_idle = action
        self._report_idle()

    def output_ready(self) -> None:
        for feed in self.feeds:
            feed.resume()
        self._report_idle()

    def give_back(self) -> None:
        """The connection is over."""
        self._on_idle = None
        for outgoing in self._unacked.values():
            outgoing.settle(REQUEUE)
        for outgoing in self._waiting:
            outgoing.settle(RELEASE)
        self._unacked.clear()
        self._waiting.clear()
        # A queue may still deliver until it has heard of the end.
        if not self.feeds:
            self._once = _no_session

    def _report_idle(self) -> None:
        action = self._on_idle
        if action is not None and not self._waiting and self._output.has_room(0):
            self._on_idle = None
            action()

    def _outgoing(
        self, message: Message, feed_qos: i64, shared: MqttSubscription | None
    ) -> OutgoingPublish | None:
        """None if it is not for this client after all."""
        client = self.client
        message = client.converter.with_payload(message)
        publication = client.converter.from_message(message, client.version == MQTT_5)
        outgoing = OutgoingPublish(message, publication, min(publication.qos, feed_qos))
        overtaken = self.overtaken
        if overtaken is not None and publication.retain and len(overtaken) < _OVERTAKEN_MAX:
            overtaken.add(publication.topic)
        is_reserved = publication.topic[0] == DOLLAR
        if shared is not None:
            if is_reserved and shared.key[0] != DOLLAR:
                return None
            outgoing.qos = 0
            matches = [shared]
        elif self._with_options != 0 or is_reserved or publication.qos == 2:
            found = self._match(split_address(message.address)[1])
            matches = [each for each in found if (each.qos == 0) == (feed_qos == 0)]
            if not matches:
                # It was queued before the client unsubscribed, or not by a subscription at all.
                return None if is_reserved else outgoing
            if publication.publisher and publication.publisher == client.id.encode():
                matches = [each for each in matches if not each.no_local]
                if not matches:
                    return None
            outgoing.qos = 0
        else:
            return outgoing
        for each in matches:
            outgoing.qos = max(outgoing.qos, min(publication.qos, each.qos))
            outgoing.retain |= each.keeps_retain and publication.retain
            if each.identifier != 0:
                outgoing.identifiers += number_property(SUBSCRIPTION_ID, each.identifier)
        return outgoing

    def _match(self, key: bytes) -> list[MqttSubscription]:
        index = self._index
        if index is None:
            index = self._index = FilterIndex()
            for subscription in self.subscriptions.values():
                index.put(subscription.key, subscription)
        return index.match(key)

    def _offer(self, outgoing: OutgoingPublish) -> None:
        if self._is_too_large(outgoing):
            # The specification has it count as sent. RabbitMQ dead-letters it.
            outgoing.settle(REJECT)
            return
        if outgoing.qos == 2:
            self._once().send(outgoing)
        feed = outgoing.feed
        is_unpaced = outgoing.qos == 0 and feed is not None and feed.qos == 0
        if is_unpaced or (not self._waiting and self._may_send(outgoing)):
            self._send(outgoing)
        else:
            self._waiting.append(outgoing)

    def _may_send(self, outgoing: OutgoingPublish) -> bool:
        return outgoing.qos == 0 or (
            outgoing.is_cleared and self._in_flight < self.client.receive_max
        )

    def _send(self, outgoing: OutgoingPublish) -> None:
        if outgoing.qos == 1:
            outgoing.packet_id = self._free_id(outgoing.receipt)
            self._unacked[outgoing.packet_id] = outgoing
        outgoing.is_sent = True
        self._write(outgoing)
        if outgoing.qos == 0:
            outgoing.settle(ACK)
        else:
            self._in_flight += 1

    def _free_id(self, receipt: Receipt | None) -> i64:
        """Made from the message's id, so that a redelivery by any node has the same."""
        self._last_id = self._last_id + 1 if receipt is None else receipt.message_id()
        packet_id = (self._last_id + QOS_1_IDS - 1) % QOS_1_IDS + 1
        while packet_id in self._unacked:
            packet_id = packet_id % QOS_1_IDS + 1
        return packet_id

    def _properties_of(self, outgoing: OutgoingPublish) -> bytes:
        publication = outgoing.publication
        if publication.deadline_ms == 0 and not outgoing.identifiers:
            return publication.properties
        return publication.properties_at(self.client.runtime.wall_ms()) + outgoing.identifiers

    def _is_too_large(self, outgoing: OutgoingPublish) -> bool:
        client = self.client
        if client.packet_max == PACKET_MAX_BYTES:
            return False
        topic, properties = outgoing.publication.topic, self._properties_of(outgoing)
        if client.alias_max != 0:
            properties += bytes(_ALIAS_BYTES)
        size = publish_size(MQTT_5, topic, outgoing.qos != 0, properties, outgoing.message.size)
        return 1 + varint_size(size) + size > client.packet_max

    def _write(self, outgoing: OutgoingPublish) -> None:
        client, output, message = self.client, self._output, outgoing.message
        topic, properties = outgoing.publication.topic, b""
        if client.version == MQTT_5:
            if outgoing.qos == 0 and self._is_too_large(outgoing):
                return
            properties = self._properties_of(outgoing)
            if client.alias_max != 0:
                topic, properties = self._with_alias(topic, properties)
        flags = outgoing.qos << 1 | (RETAIN if outgoing.retain else 0)
        if outgoing.is_repeat:
            flags |= DUP
        write_publish_header(
            output.out, client.version, flags, topic, outgoing.packet_id, properties, message.size
        )
        output.add(message.body)
        output.written()
        client.traffic.count_delivery(outgoing.qos == 0, outgoing.is_repeat)

    def _with_alias(self, topic: bytes, properties: bytes) -> tuple[bytes, bytes]:
        """The first topics get the aliases, and keep them."""
        aliases = self._aliases
        if aliases is None:
            aliases = self._aliases = {}
        if topic in aliases:
            return b"", properties + number_property(TOPIC_ALIAS, aliases[topic])
        if len(aliases) >= self.client.alias_max:
            return topic, properties
        aliases[topic] = len(aliases) + 1
        return topic, properties + number_property(TOPIC_ALIAS, aliases[topic])

    def _count_drops(self, count: i64) -> None:
        if self._output.is_open:
            self.dropped += count
            self.client.broker.statistics.mqtt_dropped += count


def _no_session() -> "ExactlyOnce":
    raise AssertionError("a message at QoS 2 came after the end of its connection")
