"""The types of packet, and the fields that packets are made of."""

from typing import Final, final

from librt.strings import BytesWriter
from mypy_extensions import i64, u8

from warrenmq.protocols.mqtt.codec.reasons import malformed

# The protocol's levels.
MQTT_3_1: Final = 3
MQTT_3_1_1: Final = 4
MQTT_5: Final = 5

# A packet's first byte. That of PUBLISH has flags added.
CONNECT: Final = 0x10
CONNACK: Final = 0x20
PUBLISH: Final = 0x30
PUBACK: Final = 0x40
PUBREC: Final = 0x50
PUBREL: Final = 0x62
PUBCOMP: Final = 0x70
SUBSCRIBE: Final = 0x82
SUBACK: Final = 0x90
UNSUBSCRIBE: Final = 0xA2
UNSUBACK: Final = 0xB0
PINGREQ: Final = 0xC0
PINGRESP: Final = 0xD0
DISCONNECT: Final = 0xE0

TYPE_BITS: Final = 0xF0
DUP: Final = 0x08
RETAIN: Final = 0x01

# The most that a packet's length can say.
LENGTH_MAX: Final = 268_435_455
PACKET_MAX_BYTES: Final = LENGTH_MAX + 5


@final
class PacketCursor:
    """Reads the fields of a part of `data`, and refuses to go beyond it."""

    def __init__(self, data: bytes, at: i64, end: i64) -> None:
        self.data = data
        self.at = at
        self.end = end

    def has_more(self) -> bool:
        return self.at < self.end

    def skip(self, size: i64) -> i64:
        """Returns where it was."""
        start = self.at
        if start + size > self.end:
            raise malformed("it ends inside a field")
        self.at = start + size
        return start

    def byte(self) -> i64:
        return self.data[self.skip(1)]

    def two_bytes(self) -> i64:
        at = self.skip(2)
        high: i64 = self.data[at]
        low: i64 = self.data[at + 1]
        return high << 8 | low

    def four_bytes(self) -> i64:
        high = self.two_bytes()
        return high << 16 | self.two_bytes()

    def varint(self) -> i64:
        value: i64 = 0
        shift: i64 = 0
        while shift < 28:
            byte = self.byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
            shift += 7
        raise malformed("a variable integer has more than four bytes")

    def packet_id(self) -> i64:
        number = self.two_bytes()
        if number == 0:
            raise malformed("its identifier is 0")
        return number

    def binary(self) -> bytes:
        start = self.skip(self.two_bytes())
        return self.data[start : self.at]

    def string(self) -> bytes:
        value = self.binary()
        if not is_text(value):
            raise malformed("a string is not UTF-8, or has a null character")
        return value

    def rest(self) -> bytes:
        return self.data[self.skip(self.end - self.at) : self.end]

    def finish(self) -> None:
        if self.at != self.end:
            raise malformed("it goes on after its last field")


def is_text(value: bytes) -> bool:
    try:
        return "\0" not in value.decode()
    except UnicodeDecodeError:
        return False


def write_varint(out: BytesWriter, value: i64) -> None:
    while value > 0x7F:
        out.append(u8(value & 0x7F | 0x80))
        value >>= 7
    out.append(u8(value))


def write_two_bytes(out: BytesWriter, value: i64) -> None:
    out.append(u8(value >> 8))
    out.append(u8(value & 0xFF))


def varint(value: i64) -> bytes:
    out = BytesWriter()
    write_varint(out, value)
    return out.getvalue()


def varint_size(value: i64) -> i64:
    if value < 1 << 14:
        return 1 if value < 1 << 7 else 2
    return 3 if value < 1 << 21 else 4


def sized(value: bytes) -> bytes:
    return len(value).to_bytes(2, "big") + value


def packet(first: i64, content: bytes) -> bytes:
    out = BytesWriter()
    out.append(u8(first))
    write_varint(out, len(content))
    out.write(content)
    return out.getvalue()


def write_ack(out: BytesWriter, first: i64, packet_id: i64, code: i64) -> None:
    """PUBACK, PUBREC, PUBREL or PUBCOMP. Only MQTT 5 may be given a code other than 0."""
    out.append(u8(first))
    out.append(u8(2 if code == 0 else 3))
    write_two_bytes(out, packet_id)
    if code != 0:
        out.append(u8(code))


def ack_packet(first: i64, packet_id: i64, code: i64) -> bytes:
    out = BytesWriter()
    write_ack(out, first, packet_id, code)
    return out.getvalue()
