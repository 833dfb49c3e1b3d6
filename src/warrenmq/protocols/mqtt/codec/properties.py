"""MQTT 5's properties: which a packet may have, and how each is written."""

from typing import Final, final

from librt.strings import BytesWriter
from mypy_extensions import i64, u8

from warrenmq.protocols.mqtt.codec.reasons import PACKET_TOO_LARGE, MqttError, malformed, violation
from warrenmq.protocols.mqtt.codec.wire import PacketCursor, sized, varint

PAYLOAD_FORMAT: Final = 0x01
MESSAGE_EXPIRY: Final = 0x02
CONTENT_TYPE: Final = 0x03
RESPONSE_TOPIC: Final = 0x08
CORRELATION_DATA: Final = 0x09
SUBSCRIPTION_ID: Final = 0x0B
SESSION_EXPIRY: Final = 0x11
ASSIGNED_CLIENT_ID: Final = 0x12
AUTHENTICATION_METHOD: Final = 0x15
AUTHENTICATION_DATA: Final = 0x16
REQUEST_PROBLEM_INFORMATION: Final = 0x17
WILL_DELAY: Final = 0x18
REQUEST_RESPONSE_INFORMATION: Final = 0x19
REASON_STRING: Final = 0x1F
RECEIVE_MAXIMUM: Final = 0x21
TOPIC_ALIAS_MAXIMUM: Final = 0x22
TOPIC_ALIAS: Final = 0x23
USER_PROPERTY: Final = 0x26
MAXIMUM_PACKET_SIZE: Final = 0x27

# Of one packet. They are read in one turn of the loop.
PROPERTIES_MAX_BYTES: Final = 256 * 1024


def _mask(names: list[int]) -> i64:
    return sum([1 << name for name in names])


# Those that go on to a subscriber as they came.
_FORWARDED: Final = _mask(
    [PAYLOAD_FORMAT, CONTENT_TYPE, RESPONSE_TOPIC, CORRELATION_DATA, USER_PROPERTY]
)
IN_PUBLISH: Final = _FORWARDED | _mask([MESSAGE_EXPIRY, TOPIC_ALIAS])
IN_WILL: Final = _FORWARDED | _mask([MESSAGE_EXPIRY, WILL_DELAY])
IN_ACK: Final = _mask([REASON_STRING, USER_PROPERTY])
IN_SUBSCRIBE: Final = _mask([SUBSCRIPTION_ID, USER_PROPERTY])
IN_UNSUBSCRIBE: Final = _mask([USER_PROPERTY])
IN_DISCONNECT: Final = _mask([SESSION_EXPIRY, REASON_STRING, USER_PROPERTY])
IN_CONNECT: Final = _mask(
    [
        SESSION_EXPIRY,
        AUTHENTICATION_METHOD,
        AUTHENTICATION_DATA,
        REQUEST_PROBLEM_INFORMATION,
        REQUEST_RESPONSE_INFORMATION,
        RECEIVE_MAXIMUM,
        TOPIC_ALIAS_MAXIMUM,
        USER_PROPERTY,
        MAXIMUM_PACKET_SIZE,
    ]
)

_FLAGS: Final = _mask([PAYLOAD_FORMAT, REQUEST_PROBLEM_INFORMATION, REQUEST_RESPONSE_INFORMATION])
_TWO_BYTES: Final = _mask([RECEIVE_MAXIMUM, TOPIC_ALIAS_MAXIMUM, TOPIC_ALIAS])
_FOUR_BYTES: Final = _mask([MESSAGE_EXPIRY, SESSION_EXPIRY, WILL_DELAY, MAXIMUM_PACKET_SIZE])
_BINARY: Final = _mask([CORRELATION_DATA, AUTHENTICATION_DATA])
_NEVER_ZERO: Final = _mask([SUBSCRIPTION_ID, RECEIVE_MAXIMUM, MAXIMUM_PACKET_SIZE])


@final
class MqttProperties:
    """One packet's properties, checked."""

    def __init__(self) -> None:
        self.numbers: dict[int, int] = {}
        self.strings: dict[int, bytes] = {}
        self.user: list[tuple[bytes, bytes]] = []
        # The encoding of those that a subscriber gets, in their order.
        self.forwarded = b""


NO_PROPERTIES: Final = MqttProperties()


def read_properties(cursor: PacketCursor, allowed: i64) -> MqttProperties:
    size = cursor.varint()
    if size == 0:
        return NO_PROPERTIES
    start = cursor.skip(size)
    if size > PROPERTIES_MAX_BYTES:
        raise MqttError(PACKET_TOO_LARGE, f"properties may be {PROPERTIES_MAX_BYTES} bytes at most")
    fields = PacketCursor(cursor.data, start, cursor.at)
    found, forwarded = MqttProperties(), BytesWriter()
    while fields.has_more():
        start = fields.at
        name = fields.byte()
        bit: i64 = 0
        if name <= MAXIMUM_PACKET_SIZE:
            bit = i64(1) << name
        if bit & allowed == 0:
            raise malformed(f"it may not have the property {name}")
        _read_value(fields, name, bit, found)
        if bit & _FORWARDED != 0:
            forwarded.write(fields.data[start : fields.at])
    found.forwarded = forwarded.getvalue()
    return found


def _read_value(fields: PacketCursor, name: i64, bit: i64, found: MqttProperties) -> None:
    if name == USER_PROPERTY:
        key = fields.string()
        found.user.append((key, fields.string()))
        return
    if name in found.numbers or name in found.strings:
        raise violation(f"the property {name} is given twice")
    number: i64
    if bit & _FLAGS != 0:
        number = fields.byte()
    elif bit & _TWO_BYTES != 0:
        number = fields.two_bytes()
    elif bit & _FOUR_BYTES != 0:
        number = fields.four_bytes()
    elif name == SUBSCRIPTION_ID:
        number = fields.varint()
    else:
        found.strings[name] = fields.binary() if bit & _BINARY != 0 else fields.string()
        return
    if (number == 0 and bit & _NEVER_ZERO != 0) or (number > 1 and bit & _FLAGS != 0):
        raise violation(f"the property {name} may not be {number}")
    found.numbers[name] = number


def number_property(name: i64, value: int) -> bytes:
    if name == SUBSCRIPTION_ID:
        return _named(name, varint(value))
    is_short = (i64(1) << name) & _TWO_BYTES != 0
    return _named(name, value.to_bytes(2 if is_short else 4, "big"))


def string_property(name: i64, value: bytes) -> bytes:
    return _named(name, sized(value))


def user_property(key: bytes, value: bytes) -> bytes:
    return _named(USER_PROPERTY, sized(key) + sized(value))


def _named(name: i64, value: bytes) -> bytes:
    out = BytesWriter()
    out.append(u8(name))
    out.write(value)
    return out.getvalue()
