"""Turns what a client publishes into a `Message`, and any message into what a subscriber gets.

The conversions to and from AMQP 0-9-1's properties are RabbitMQ's. Most messages need no `origin`.
Where there is one, its tag is followed by a byte of flags, the fields that those announce, and the
properties that are passed on.
"""

from typing import Final, final
from urllib.parse import unquote_to_bytes

from librt.strings import BytesWriter, read_i64_be, write_i64_be
from mypy_extensions import i64, u8

from warrenmq.core.message import properties as amqp
from warrenmq.core.message.message import (
    NAME_MAX_BYTES,
    NO_TTL,
    ORIGIN_AMQP10,
    ORIGIN_MQTT,
    Message,
)
from warrenmq.core.message.properties import find_property, headers_of, with_property
from warrenmq.core.message.scan import EXPIRATION_MAX_MS
from warrenmq.core.message.tables import Field, join_table, split_table
from warrenmq.protocols.mqtt.codec import properties as named
from warrenmq.protocols.mqtt.codec.properties import (
    NO_PROPERTIES,
    MqttProperties,
    number_property,
    string_property,
    user_property,
)
from warrenmq.protocols.mqtt.codec.reasons import violation
from warrenmq.protocols.mqtt.codec.wire import (
    MQTT_5,
    PUBLISH,
    PacketCursor,
    is_text,
    sized,
    varint_size,
    write_two_bytes,
    write_varint,
)
from warrenmq.protocols.mqtt.topics import PublishedTopic, TopicNames

# Properties that have nothing but a delivery mode.
TRANSIENT: Final = b"\x10\x00\x01"
PERSISTENT: Final = b"\x10\x00\x02"

_QOS_BITS: Final = 0x03
_RETAINED: Final = 0x04
_HAS_DEADLINE: Final = 0x08
_HAS_TOPIC: Final = 0x10
_HAS_PUBLISHER: Final = 0x20

_REPLY_TOPIC: Final = b"x-reply-to-topic"
_LONG_CORRELATION: Final = b"x-correlation-id"
_STRING_MAX_BYTES: Final = 0xFFFF
# What a header takes besides its name and value.
_HEADER_BYTES: Final = 6


@final
class Publication:
    """A message as MQTT sees it, without its payload."""

    def __init__(self, topic: bytes, qos: i64) -> None:
        self.topic = topic
        self.qos = qos
        self.retain = False
        # The client's id, if that client has a subscription with No Local.
        self.publisher = b""
        # Wall-clock time; 0 for never.
        self.deadline_ms: i64 = 0
        self.properties = b""

    def properties_at(self, wall_ms: i64) -> bytes:
        """With what is left of its expiry interval."""
        if self.deadline_ms == 0:
            return self.properties
        left = min(max(0, self.deadline_ms - wall_ms + 999) // 1000, 0xFFFF_FFFF)
        return self.properties + number_property(named.MESSAGE_EXPIRY, left)

    def origin(self, with_topic: bool) -> bytes:
        flags = self.qos | (_RETAINED if self.retain else 0) | (_HAS_TOPIC if with_topic else 0)
        flags |= _HAS_DEADLINE if self.deadline_ms != 0 else 0
        flags |= _HAS_PUBLISHER if self.publisher else 0
        out = BytesWriter()
        out.append(u8(ORIGIN_MQTT))
        out.append(u8(flags))
        if self.deadline_ms != 0:
            write_i64_be(out, self.deadline_ms)
        if with_topic:
            out.write(sized(self.topic))
        if self.publisher:
            out.write(sized(self.publisher))
        out.write(self.properties)
        return out.getvalue()


@final
class MqttConverter:
    def __init__(self, topics: TopicNames, headers_max: i64) -> None:
        """`headers_max` is what fits in a frame of AMQP 0-9-1."""
        self._topics = topics
        self._headers_max = headers_max
        self._reply_prefix = b"/exchanges/" + topics.exchange + b"/"
        # The last properties that came from another protocol, and what they became.
        self._foreign = b""
        self._converted = b""

    def to_message(
        self,
        topic: PublishedTopic,
        qos: i64,
        retain: bool,
        properties: MqttProperties,
        payload: bytes,
        publisher: bytes,
        wall_ms: i64,
    ) -> Message:
        publication = Publication(topic.name, qos)
        publication.retain = retain
        publication.publisher = publisher
        publication.properties = properties.forwarded
        view = TRANSIENT if qos == 0 else PERSISTENT
        ttl_ms: i64 = NO_TTL
        if properties is not NO_PROPERTIES:
            view = self._with_converted(view, properties)
            if named.MESSAGE_EXPIRY in properties.numbers:
                interval_ms: i64 = 1000 * properties.numbers[named.MESSAGE_EXPIRY]
                publication.deadline_ms = wall_ms + interval_ms
                ttl_ms = min(interval_ms, EXPIRATION_MAX_MS)
                view = with_property(view, amqp.EXPIRATION, str(ttl_ms).encode())
        origin = publication.origin(not topic.is_restorable)
        return Message(topic.address, view, payload, qos != 0, 0, ttl_ms, b"", origin)

    def with_payload(self, message: Message) -> Message:
        """A body of AMQP 1.0 that is not data stays encoded, and its content type says so."""
        if not message.origin or message.origin[0] != ORIGIN_AMQP10:
            return message
        if find_property(message.properties, amqp.TYPE) != b"amqp-1.0":
            return message
        view = with_property(message.properties, amqp.CONTENT_TYPE, b"message/vnd.rabbitmq.amqp")
        return Message(message.address, view, message.body, message.persistent, 0, NO_TTL)

    def from_message(self, message: Message, with_properties: bool) -> Publication:
        topic, view = self._topics.name_at(message.address), message.properties
        if is_from_mqtt(message):
            publication = read_origin(message.origin, topic)
            # A dead letter has lost its expiry, and may have been given another key.
            if message.ttl_ms == NO_TTL:
                publication.deadline_ms = 0
            if publication.topic != topic and not self._stands_for(topic, publication.topic):
                publication.topic = topic
            return publication
        if view == TRANSIENT:
            return Publication(topic, 0)
        if view == PERSISTENT:
            return Publication(topic, 1)
        # Not by `persistent`, which a quorum queue sets on every message.
        publication = Publication(topic, int(find_property(view, amqp.DELIVERY_MODE) == b"\2"))
        if with_properties:
            if view != self._foreign:
                self._converted = self._properties_from(view)
                self._foreign = view
            publication.properties = self._converted
        return publication

    def _stands_for(self, restored: bytes, published: bytes) -> bool:
        return self._topics.name_of(self._topics.key_of(published)) == restored

    def _with_converted(self, view: bytes, properties: MqttProperties) -> bytes:
        headers: dict[bytes, bytes] = {}
        content_type = properties.strings.get(named.CONTENT_TYPE)
        if content_type is not None and len(content_type) < 256 and content_type.isascii():
            view = with_property(view, amqp.CONTENT_TYPE, content_type)
        correlation = properties.strings.get(named.CORRELATION_DATA)
        if correlation is not None and len(correlation) < 256 and is_text(correlation):
            view = with_property(view, amqp.CORRELATION_ID, correlation)
        elif correlation is not None:
            headers[_LONG_CORRELATION] = correlation
        reply = properties.strings.get(named.RESPONSE_TOPIC)
        if reply is not None:
            if b"+" in reply or b"#" in reply:
                raise violation("a response topic may not have a wildcard")
            headers[_REPLY_TOPIC] = self._topics.key_of(reply)
        for name, value in properties.user:
            # As strings, these two would make the message invalid wherever it is published again.
            if len(name) <= NAME_MAX_BYTES and name != b"CC" and name != b"BCC":
                headers.setdefault(name, value)
        entries: list[tuple[bytes, Field]] = []
        room = self._headers_max
        for name in sorted(headers):
            size: i64 = len(name) + len(headers[name]) + _HEADER_BYTES
            if size <= room:
                room -= size
                entries.append((name, Field("S", headers[name])))
        return with_property(view, amqp.HEADERS, join_table(entries)) if entries else view

    def _properties_from(self, view: bytes) -> bytes:
        parts: list[bytes] = []
        correlation, reply = find_property(view, amqp.CORRELATION_ID), b""
        address = find_property(view, amqp.REPLY_TO)
        if address is not None and address.startswith(self._reply_prefix):
            reply = unquote_to_bytes(address[len(self._reply_prefix) :])
        for name, field in split_table(headers_of(view)):
            if name == _REPLY_TOPIC and field.tag == "S":
                reply = field.data
            elif name == _LONG_CORRELATION and field.tag in "Sx" and correlation is None:
                correlation = field.data
            elif name != b"x-delivery-count":
                text = _text_of(field)
                if text is not None and is_text(name):
                    parts.append(user_property(name, text))
        content_type = find_property(view, amqp.CONTENT_TYPE)
        if content_type is not None and is_text(content_type):
            parts.append(string_property(named.CONTENT_TYPE, content_type))
        if reply and len(reply) <= NAME_MAX_BYTES:
            parts.append(string_property(named.RESPONSE_TOPIC, self._topics.name_of(reply)))
        if correlation is not None and len(correlation) <= _STRING_MAX_BYTES:
            parts.append(string_property(named.CORRELATION_DATA, correlation))
        return b"".join(parts)


def is_from_mqtt(message: Message) -> bool:
    return len(message.origin) > 1 and message.origin[0] == ORIGIN_MQTT


def read_origin(origin: bytes, topic: bytes) -> Publication:
    """`topic` counts unless the origin has one."""
    flags: i64 = origin[1]
    cursor = PacketCursor(origin, 2, len(origin))
    publication = Publication(topic, flags & _QOS_BITS)
    publication.retain = flags & _RETAINED != 0
    if flags & _HAS_DEADLINE != 0:
        publication.deadline_ms = read_i64_be(origin, cursor.skip(8))
    if flags & _HAS_TOPIC != 0:
        publication.topic = cursor.binary()
    if flags & _HAS_PUBLISHER != 0:
        publication.publisher = cursor.binary()
    publication.properties = cursor.rest()
    return publication


def publish_size(version: i64, topic: bytes, has_id: bool, properties: bytes, size: i64) -> i64:
    """What follows the fixed header of a PUBLISH whose payload has that size."""
    length: i64 = size + len(topic) + (4 if has_id else 2)
    if version == MQTT_5:
        length += varint_size(len(properties)) + len(properties)
    return length


def write_publish_header(
    out: BytesWriter,
    version: i64,
    flags: i64,
    topic: bytes,
    packet_id: i64,
    properties: bytes,
    size: i64,
) -> None:
    """All of a PUBLISH but its payload."""
    out.append(u8(PUBLISH | flags))
    write_varint(out, publish_size(version, topic, packet_id != 0, properties, size))
    write_two_bytes(out, len(topic))
    out.write(topic)
    if packet_id != 0:
        write_two_bytes(out, packet_id)
    if version == MQTT_5:
        write_varint(out, len(properties))
        out.write(properties)


def _text_of(field: Field) -> bytes | None:
    """A header as a user property's value, if it can be one."""
    if field.tag == "S":
        return field.data if len(field.data) <= _STRING_MAX_BYTES and is_text(field.data) else None
    if field.tag == "t":
        return b"false" if field.data == b"\0" else b"true"
    if field.is_integer() or field.tag in "Tfd":
        return str(field.value()).encode()
    return b"" if field.tag == "V" else None
