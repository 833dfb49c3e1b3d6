"""Messages between AMQP 1.0 and AMQP 0-9-1."""

import uuid

import pika

from tests.support.amqp10_wire import message
from warrenmq.core.message.amqp10.values import Described, TypedValue, symbol, ulong
from warrenmq.core.message.amqp10.writing import encode_value

ID = uuid.UUID("550e8400-e29b-41d4-a716-446655440000")


def test_the_bare_message_and_its_footer_are_unchanged(wire, queue, address):
    application = {"id": TypedValue("uuid", ID.bytes), "c": TypedValue("char", b"\0\0\0a")}
    footer = encode_value(Described(ulong(0x78), {symbol("x-sum"): 7}))
    bare = message(b"one", application=application, message_id=ulong(5)) + message(b"two") + footer
    header = {"durable": True, "priority": 7, "ttl": 600_000}
    before = message(header=header, annotations={"x-kept": symbol("s")}).removesuffix(message())
    wire.publish_all(address, [before + bare])
    wire.receiver(address, 1)
    got = wire.take()
    assert got.payload.endswith(bare)
    assert header.items() <= vars(got.header).items()
    assert got.annotations == {"x-kept": "s", "x-exchange": "", "x-routing-key": queue}


def test_a_message_is_read_over_0_9_1(wire, channel, queue, address):
    payloads = [
        message(
            b"data",
            header={"durable": True, "priority": 7, "ttl": 600_000},
            annotations={"x-note": "n", "x-basic-type": "order"},
            application={"text": "t", "number": TypedValue("int", 3), "flag": True},
            message_id=TypedValue("uuid", ID.bytes),
            correlation_id=ulong(9),
            user_id=b"guest",
            reply_to="/queues/a%2Fb",
            content_type="text/plain",
            creation_time=1_700_000_000_900,
            group_id="shop",
        ),
        message("a value"),
        message(b"one") + message(b"two"),
    ]
    wire.publish_all(address, payloads)
    got = [channel.basic_get(queue, auto_ack=True) for _ in payloads]
    assert [body for _, _, body in got] == [b"data", payloads[1], b"onetwo"]
    assert got[1][1].type == "amqp-1.0"
    assert {name: value for name, value in vars(got[0][1]).items() if value} == {
        "delivery_mode": 2,
        "priority": 7,
        "expiration": "600000",
        "type": "order",
        "headers": {"x-note": "n", "text": "t", "number": 3, "flag": True},
        "message_id": ID.urn,
        "correlation_id": "9",
        "user_id": "guest",
        "reply_to": "a/b",
        "content_type": "text/plain",
        "timestamp": 1_700_000_000,
        "app_id": "shop",
    }


def test_a_message_of_0_9_1_is_read(wire, channel, queue, address):
    properties = pika.BasicProperties(
        delivery_mode=2,
        priority=3,
        expiration="600000",
        type="order",
        headers={"text": "t", "table": {"a": 1}, "x-list": [1, "b"]},
        message_id=ID.urn,
        correlation_id="c",
        reply_to="a/b",
        content_type="text/plain",
        timestamp=1_700_000_000,
        app_id="shop",
    )
    channel.basic_publish("", queue, b"data", properties)
    wire.receiver(address, 1)
    got = wire.take()
    assert (got.header.durable, got.header.priority, got.header.ttl) == (True, 3, 600_000)
    assert (got.body, got.application) == (b"data", {"text": "t"})
    assert got.annotations == {
        "x-basic-type": "order",
        "x-list": [1, "b"],
        "x-exchange": "",
        "x-routing-key": queue,
    }
    assert {name: value for name, value in vars(got.properties).items() if value} == {
        "kind": "properties",
        "message_id": ID.bytes,
        "correlation_id": "c",
        "reply_to": "/queues/a%2Fb",
        "content_type": "text/plain",
        "creation_time": 1_700_000_000_000,
        "group_id": "shop",
    }
