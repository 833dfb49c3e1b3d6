"""The packets that open, change and end a session."""

# Interpreted: they are not on a message's path.

from typing import Final, NamedTuple

from warrenmq.protocols.mqtt.codec import properties as named
from warrenmq.protocols.mqtt.codec import reasons, wire
from warrenmq.protocols.mqtt.codec.properties import NO_PROPERTIES, MqttProperties, read_properties
from warrenmq.protocols.mqtt.codec.reasons import MqttError, malformed, violation
from warrenmq.protocols.mqtt.codec.wire import MQTT_5, PacketCursor, packet, varint

_NAMES: Final = {wire.MQTT_3_1: b"MQIsdp", wire.MQTT_3_1_1: b"MQTT", MQTT_5: b"MQTT"}
# Mosquitto adds this to the level when it connects as a bridge.
_BRIDGE: Final = 0x80
_REASON_MAX_BYTES: Final = 512


class WillFields(NamedTuple):
    topic: bytes
    payload: bytes
    qos: int
    retain: bool
    properties: MqttProperties


class ConnectPacket(NamedTuple):
    client_id: str
    clean_start: bool
    keep_alive: int
    user: str | None
    password: bytes | None
    will: WillFields | None
    properties: MqttProperties


class FilterRequest(NamedTuple):
    """One entry of a SUBSCRIBE."""

    filter: bytes
    qos: int
    no_local: bool
    retain_as_published: bool
    retain_handling: int
    identifier: int


def read_version(cursor: PacketCursor) -> int:
    """The start of a CONNECT."""
    name, level = cursor.string(), cursor.byte() & ~_BRIDGE
    if name not in _NAMES.values():
        raise malformed(f"it names the protocol {name[:16]!r}")
    if _NAMES.get(level) != name:
        raise MqttError(reasons.UNSUPPORTED_VERSION, f"protocol level {level} is not supported")
    return level


def read_connect(cursor: PacketCursor, version: int) -> ConnectPacket:
    flags, keep_alive = cursor.byte(), cursor.two_bytes()
    has_will, will_qos, will_retain = flags & 0x04, flags >> 3 & 3, flags & 0x20 != 0
    if flags & 0x01 or will_qos == 3 or (not has_will and (will_qos or will_retain)):
        raise malformed(f"CONNECT has the flags {flags:#04x}")
    properties = _properties(cursor, version, named.IN_CONNECT)
    client_id = cursor.string().decode()
    will = None
    if has_will:
        will_properties = _properties(cursor, version, named.IN_WILL)
        will = WillFields(cursor.string(), cursor.binary(), will_qos, will_retain, will_properties)
    user = cursor.string().decode() if flags & 0x80 else None
    password = cursor.binary() if flags & 0x40 else None
    cursor.finish()
    return ConnectPacket(client_id, flags & 0x02 != 0, keep_alive, user, password, will, properties)


def read_subscribe(cursor: PacketCursor, version: int) -> tuple[int, list[FilterRequest]]:
    packet_id = cursor.packet_id()
    numbers = _properties(cursor, version, named.IN_SUBSCRIBE).numbers
    identifier = numbers.get(named.SUBSCRIPTION_ID, 0)
    requests = []
    while cursor.has_more():
        text, options = cursor.string(), cursor.byte()
        qos, handling = options & 3, options >> 4
        if qos == 3 or handling > 2 or (version < MQTT_5 and options != qos):
            raise malformed(f"a subscription has the options {options:#04x}")
        requests.append(
            FilterRequest(text, qos, options & 4 != 0, options & 8 != 0, handling, identifier)
        )
    if not requests:
        raise violation("SUBSCRIBE has no topic filter")
    return packet_id, requests


def read_unsubscribe(cursor: PacketCursor, version: int) -> tuple[int, list[bytes]]:
    packet_id = cursor.packet_id()
    _properties(cursor, version, named.IN_UNSUBSCRIBE)
    filters = []
    while cursor.has_more():
        filters.append(cursor.string())
    if not filters:
        raise violation("UNSUBSCRIBE has no topic filter")
    return packet_id, filters


def read_disconnect(cursor: PacketCursor, version: int) -> tuple[int, int | None]:
    """The reason code, and the session's new expiry if it has one."""
    code, properties = reasons.SUCCESS, NO_PROPERTIES
    if version == MQTT_5 and cursor.has_more():
        code = cursor.byte()
        if cursor.has_more():
            properties = read_properties(cursor, named.IN_DISCONNECT)
    cursor.finish()
    return code, properties.numbers.get(named.SESSION_EXPIRY)


def connack(version: int, is_present: bool, properties: bytes) -> bytes:
    # MQTT 3.1 has no flag for a session that is present.
    start = bytes([is_present and version != wire.MQTT_3_1, reasons.SUCCESS])
    tail = varint(len(properties)) + properties if version == MQTT_5 else b""
    return packet(wire.CONNACK, start + tail)


def refusing_connack(version: int, code: int) -> bytes:
    """A stranger is told nothing but the code."""
    if version == MQTT_5:
        return packet(wire.CONNACK, bytes([0, code, 0]))
    is_garbled = code in (
        reasons.MALFORMED_PACKET,
        reasons.PROTOCOL_ERROR,
        reasons.PACKET_TOO_LARGE,
    )
    return b"" if is_garbled else packet(wire.CONNACK, bytes([0, reasons.return_code_of(code)]))


def suback(version: int, packet_id: int, codes: list[int]) -> bytes:
    if version < MQTT_5:
        content = bytes([min(code, reasons.UNSPECIFIED) for code in codes])
    else:
        content = bytes([0, *codes])
    return packet(wire.SUBACK, packet_id.to_bytes(2) + content)


def unsuback(version: int, packet_id: int, codes: list[int]) -> bytes:
    content = bytes([0, *codes]) if version == MQTT_5 else b""
    return packet(wire.UNSUBACK, packet_id.to_bytes(2) + content)


def disconnect(code: int, reason: str, packet_max: int) -> bytes:
    """For MQTT 5. The reason is left out if the client takes no packet of that size."""
    if code == reasons.SERVER_UNAVAILABLE:
        # Only CONNACK has that one.
        code = reasons.IMPLEMENTATION_SPECIFIC
    cut = reason.encode(errors="replace")[:_REASON_MAX_BYTES].decode(errors="ignore")
    text = "".join(filter(str.isprintable, cut)).encode()
    properties = named.string_property(named.REASON_STRING, text)
    whole = packet(wire.DISCONNECT, bytes([code]) + varint(len(properties)) + properties)
    return whole if len(whole) <= packet_max else packet(wire.DISCONNECT, bytes([code]))


def _properties(cursor: PacketCursor, version: int, allowed: int) -> MqttProperties:
    return read_properties(cursor, allowed) if version == MQTT_5 else NO_PROPERTIES
