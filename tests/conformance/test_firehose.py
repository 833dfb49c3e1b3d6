"""`trace_on`: publishes and deliveries are copied to amq.rabbitmq.trace."""

import pika
import pytest

from tests.support.brokers import VHOST
from tests.support.http_api import eventually

TRACE = "amq.rabbitmq.trace"


@pytest.fixture(scope="module")
def tracing(broker):
    assert f"Trace enabled for vhost {VHOST}" in broker.ctl("trace_on", "-p", VHOST)
    yield
    broker.ctl("trace_off", "-p", VHOST)


@pytest.fixture
def traces(tracing, new_queue, channel):
    name = new_queue(bound_to=TRACE, key="#")
    yield name
    channel.queue_delete(name)


def take(channel, queue):
    def look():
        method, properties, body = channel.basic_get(queue, auto_ack=True)
        return method and (method, properties, body)

    return eventually(look)


def test_a_publish_is_copied_with_what_is_known_of_it(
    broker, channel, traces, new_exchange, new_queue
):
    exchange = new_exchange()
    queue = new_queue(bound_to=exchange, key="copy")
    sent = {"content_type": "text/plain", "delivery_mode": 2, "priority": 3, "timestamp": 17}
    headers = {"CC": ["copy"], "n": 2**40}
    with_bcc = headers | {"BCC": ["blind"]}
    channel.basic_publish(exchange, "key", b"body", pika.BasicProperties(**sent, headers=with_bcc))
    method, properties, body = take(channel, traces)
    assert (method.exchange, method.routing_key, body) == (TRACE, f"publish.{exchange}", b"body")
    assert (properties.delivery_mode, properties.content_type) == (None, None)
    found = properties.headers
    assert "@" in found.pop("node")
    assert " -> " in found.pop("connection")
    assert found == {
        "exchange_name": exchange,
        "routing_keys": ["key", "copy", "blind"],
        "properties": sent | {"headers": headers},
        "vhost": VHOST,
        "channel": channel.channel_number,
        "user": broker.user,
        "routed_queues": [queue],
    }


def test_an_unroutable_publish_is_copied(channel, traces):
    channel.basic_publish("amq.direct", "nowhere", b"lost")
    method, properties, _ = take(channel, traces)
    assert method.routing_key == "publish.amq.direct"
    assert (properties.headers["routed_queues"], properties.headers["properties"]) == ([], {})


def test_gets_and_deliveries_are_copied_but_not_those_of_traces(broker, channel, traces, queue):
    channel.basic_publish("", queue, b"one")
    assert take(channel, traces)[0].routing_key == "publish."
    channel.basic_reject(channel.basic_get(queue)[0].delivery_tag)
    next(channel.consume(queue, auto_ack=True))
    channel.cancel()
    for redelivered in (0, 1):
        method, properties, body = take(channel, traces)
        assert (method.routing_key, body) == (f"deliver.{queue}", b"one")
        del properties.headers["node"], properties.headers["connection"]
        assert properties.headers == {
            "exchange_name": "",
            "routing_keys": [queue],
            "properties": {},
            "vhost": VHOST,
            "channel": channel.channel_number,
            "user": broker.user,
            "redelivered": redelivered,
        }
    channel.basic_publish("", queue, b"last")
    assert take(channel, traces)[2] == b"last"


def test_clients_that_are_already_at_work_follow_the_switch(broker, channel, traces, queue):
    deliveries = channel.consume(queue, auto_ack=True)

    def pass_through(body):
        channel.basic_publish("", queue, body)
        assert next(deliveries)[2] == body

    assert f"Trace disabled for vhost {VHOST}" in broker.ctl("trace_off", "-p", VHOST)
    pass_through(b"unseen")
    broker.ctl("trace_on", "-p", VHOST)
    assert f"{VHOST}\ttrue" in broker.ctl("list_vhosts", "name", "tracing")
    pass_through(b"seen")
    copies = [take(channel, traces) for _ in range(2)]
    assert [(method.routing_key, body) for method, _, body in copies] == [
        ("publish.", b"seen"),
        (f"deliver.{queue}", b"seen"),
    ]
