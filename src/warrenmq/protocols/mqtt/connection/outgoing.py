"""A message on its way to one client, and a run of them on its way to many."""

from typing import Final, final

from librt.strings import BytesWriter
from mypy_extensions import i64

from warrenmq.core.forwarding.proxy.consuming import Receipt
from warrenmq.core.message.message import Message
from warrenmq.protocols.mqtt.codec.wire import MQTT_3_1_1, MQTT_5
from warrenmq.protocols.mqtt.connection.feeds import MqttFeed
from warrenmq.protocols.mqtt.messages import MqttConverter, Publication, write_publish_header

# A longer payload is not copied.
_COPIED_MAX_BYTES: Final = 16 * 1024


@final
class OutgoingPublish:
    def __init__(self, message: Message, publication: Publication, qos: i64) -> None:
        self.message = message
        self.publication = publication
        self.qos = qos
        self.retain = False
        self.is_repeat = False
        # The properties that name the subscriptions which it matches.
        self.identifiers = b""
        # Both None unless it came from a queue.
        self.feed: MqttFeed | None = None
        self.receipt: Receipt | None = None
        self.packet_id: i64 = 0
        # At QoS 2, its packet's id must be stored before it is sent.
        self.is_cleared = True
        self.is_sent = False

    def settle(self, outcome: i64) -> None:
        feed, receipt = self.feed, self.receipt
        self.receipt = None
        if feed is not None and receipt is not None:
            feed.settle(receipt, outcome)


@final
class MessageRun:
    """Messages at QoS 0 for the same subscribers, encoded once for all that speak one version."""

    def __init__(self, converter: MqttConverter, messages: list[Message], wall_ms: i64) -> None:
        self.messages = messages
        self._converter = converter
        self._wall_ms = wall_ms
        self._before_5: list[bytes] | None = None
        self._for_5: list[bytes] | None = None

    def encoded(self, version: i64) -> list[bytes]:
        parts = self._for_5 if version == MQTT_5 else self._before_5
        if parts is not None:
            return parts
        if version == MQTT_5:
            parts = self._for_5 = self._encode(MQTT_5)
        else:
            parts = self._before_5 = self._encode(MQTT_3_1_1)
        return parts

    def _encode(self, version: i64) -> list[bytes]:
        parts: list[bytes] = []
        out = BytesWriter()
        for given in self.messages:
            message = self._converter.with_payload(given)
            publication = self._converter.from_message(message, version == MQTT_5)
            properties = publication.properties_at(self._wall_ms) if version == MQTT_5 else b""
            write_publish_header(out, version, 0, publication.topic, 0, properties, message.size)
            if message.size <= _COPIED_MAX_BYTES:
                out.write(message.body)
            else:
                parts += [out.getvalue(), message.body]
                out.truncate(0)
        parts.append(out.getvalue())
        return parts
