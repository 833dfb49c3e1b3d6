"""Messages between AMQP 1.0 and the other protocols."""

import uuid

import pika
import pytest

from tests.support.amqp10_wire import message, queue_address
from tests.support.brokers import VHOST
from tests.support.messaging import unique
from tests.support.mqtt_clients import Device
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


@pytest.fixture
def device(broker):
    device = Device(broker.ports.mqtt, user=f"{VHOST}:guest", password="guest")
    yield device
    device.vanish()


def test_a_message_of_mqtt_is_read(wire, device, new_queue):
    topic = unique("topic")
    wire.receiver(queue_address(new_queue(bound_to="amq.topic", key=topic)), 2)
    user = [("a", "1"), ("x-b", "2")]
    device.publish(topic, b"data", CorrelationData=b"id", ResponseTopic="a/b", UserProperty=user)
    device.publish(topic, "é", PayloadFormatIndicator=1)
    got = wire.take()
    assert (got.body, got.header.durable, got.application) == (b"data", True, {"a": "1"})
    assert got.annotations == {"x-b": "2", "x-exchange": "amq.topic", "x-routing-key": topic}
    assert got.properties.correlation_id == b"id"
    assert got.properties.reply_to == "/exchanges/amq.topic/a.b"
    assert wire.take().body == "é".encode()


def test_a_message_is_read_over_mqtt(wire, device):
    topic = unique("topic")
    device.subscribe(topic, 1)
    payloads = [message(b"data", reply_to="/exchanges/amq.topic/a.b"), message("é")]
    wire.publish_all(f"/exchanges/amq.topic/{topic}", payloads)
    data, encoded = device.take(2)
    assert (data.payload, data.properties.ResponseTopic) == (b"data", "a/b")
    assert encoded.properties.ContentType == "message/vnd.rabbitmq.amqp"
    assert encoded.payload == b"\x00\x53\x77\xa1\x02" + "é".encode()
