from random import Random

import pika
import pytest

from warrenmq.core.message import properties as wire
from warrenmq.core.message.message import Message
from warrenmq.core.message.tables import decode_table

# Each of pika's properties with its flag, a value, and that value on the wire.
FIELDS = {
    "content_type": (wire.CONTENT_TYPE, "text/plain", b"text/plain"),
    "content_encoding": (wire.CONTENT_ENCODING, "gzip", b"gzip"),
    "headers": (wire.HEADERS, {"a": True}, b"\x01at\x01"),
    "delivery_mode": (wire.DELIVERY_MODE, 2, b"\x02"),
    "priority": (wire.PRIORITY, 9, b"\x09"),
    "correlation_id": (wire.CORRELATION_ID, "", b""),
    "reply_to": (wire.REPLY_TO, "replies", b"replies"),
    "expiration": (wire.EXPIRATION, "100", b"100"),
    "message_id": (wire.MESSAGE_ID, "m" * 255, b"m" * 255),
    "timestamp": (wire.TIMESTAMP, 7, (7).to_bytes(8)),
    "type": (wire.TYPE, "order", b"order"),
    "user_id": (wire.USER_ID, "guest", b"guest"),
    "app_id": (wire.APP_ID, "shop", b"shop"),
    "cluster_id": (wire.CLUSTER_ID, "c", b"c"),
}


def encoded(names=(), **values):
    return b"".join(pika.BasicProperties(**{n: FIELDS[n][1] for n in names}, **values).encode())


@pytest.mark.parametrize("name", FIELDS)
def test_reading_setting_and_removing_agree_with_pika(name):
    flag, _, value = FIELDS[name]
    random = Random(name)
    for _ in range(30):
        others = {other for other in FIELDS if other != name and random.random() < 0.5}
        absent, present = encoded(others), encoded(others | {name})
        assert wire.find_property(absent, flag) is None
        assert wire.find_property(present, flag) == value
        assert wire.with_property(absent, flag, value) == present
        assert wire.with_property(present, flag, value) == present
        assert wire.with_property(present, flag, None) == absent


def test_removing_a_header_keeps_the_rest():
    before = encoded(["type"], headers={"z": 1, "BCC": ["x"], "a": 2})
    assert wire.without_header(before, b"BCC") == encoded(["type"], headers={"z": 1, "a": 2})
    assert wire.without_header(encoded(["type"]), b"BCC") == encoded(["type"])


def test_the_delivery_count_replaces_an_earlier_one():
    message = Message(b"\x00\x01q", encoded(headers={"a": 1}), b"body", True, 3, 50, b"history")
    counted = wire.with_delivery_count(wire.with_delivery_count(message, 1), 2)
    assert decode_table(wire.headers_of(counted.properties)) == {"a": 1, "x-delivery-count": 2}
    assert (counted.body, counted.priority, counted.ttl_ms) == (b"body", 3, 50)
    assert counted.history == b"history"


def test_cut_properties_are_a_value_error():
    whole = encoded(FIELDS)
    for length in range(len(whole)):
        with pytest.raises(ValueError, match="properties end"):
            wire.find_property(whole[:length], wire.CLUSTER_ID)
