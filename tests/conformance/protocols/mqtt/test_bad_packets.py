import pytest

from tests.support.brokers import MESSAGE_SIZE_MAX_BYTES
from tests.support.mqtt_clients import CONNACK, connect_packet, packet, publish_packet, string

BAD = {
    "a second CONNECT": (connect_packet("again"), 0x82),
    "a reserved type": (packet(0x00), 0x81),
    "a server's packet": (packet(CONNACK, b"\0\0\0"), 0x81),
    "a length of five bytes": (b"\x30\xff\xff\xff\xff\x01", 0x81),
    "QoS 3": (packet(0x36, string("a") + b"\0\1\0"), 0x81),
    "packet id 0": (publish_packet("a", b"", 1, 0), 0x81),
    "a topic cut short": (packet(0x30, b"\0\x09a"), 0x81),
    "a topic that is not UTF-8": (publish_packet(b"\xff", b""), 0x81),
    "a wildcard in a topic": (publish_packet("a/+", b""), 0x90),
    "a topic that is too long": (publish_packet("a" * 256, b""), 0x90),
    "an unknown property": (packet(0x30, string("a") + b"\2\x7f\0"), 0x81),
    "a property twice": (packet(0x30, string("a") + b"\4\1\0\1\0"), 0x82),
    "a wildcard in a response topic": (publish_packet("a", b"", ResponseTopic="#"), 0x82),
    "SUBSCRIBE without a filter": (packet(0x82, b"\0\1\0"), 0x82),
    "SUBSCRIBE with wrong flags": (packet(0x80, b"\0\1\0" + string("a") + b"\0"), 0x81),
    "PINGREQ with content": (packet(0xC0, b"x"), 0x81),
    "an expiry only at DISCONNECT": (packet(0xE0, b"\0\5\x11\0\0\0\1"), 0x82),
    "a packet that is too large": (packet(0x30, bytes(MESSAGE_SIZE_MAX_BYTES))[:5], 0x95),
}


@pytest.mark.parametrize("what", BAD)
def test_a_bad_packet_ends_only_its_connection(raw, what, warrenmq_only):
    bystander, wire = raw().connect(), raw().connect()
    data, code = BAD[what]
    wire.send(data)
    assert wire.last_code() == code
    bystander.ping()


@pytest.mark.parametrize("data", [packet(0xC0), b"GET / HTTP/1.1\r\n\r\n" * 9, b"\x10\xff\xff\x7f"])
def test_a_stranger_is_closed_without_a_word(raw, data, warrenmq_only):
    wire = raw()
    wire.send(data)
    assert wire.read() is None


def test_packets_may_come_in_any_pieces(raw, topic):
    wire = raw()
    subscribe = packet(0x82, b"\0\1\0" + string(topic) + b"\0")
    for byte in connect_packet(topic) + subscribe + publish_packet(topic, b"x"):
        wire.send(bytes([byte]))
    assert [wire.read()[0] for _ in range(3)] == [0x20, 0x90, 0x30]


def test_a_large_message_passes(raw, topic):
    wire, payload = raw().connect(), bytes(range(256)) * 12_000
    wire.subscribe(topic)
    wire.publish(topic, payload)
    assert wire.next().payload == payload
