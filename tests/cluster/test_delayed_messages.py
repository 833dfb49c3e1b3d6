"""The `x-delayed-message` exchange, with real clients on real nodes."""

import json
import time
from decimal import Decimal

import pytest
import requests

from tests.support.documents import run_example
from tests.support.http_api import Api
from tests.support.messaging import (
    Consumer,
    await_message,
    bodies,
    channel_error,
    depth,
    eventually,
    get,
    numbered,
    publish,
    unique,
)
from tests.support.metadata import channel_on
from warrenmq.testing.nodes import LocalCluster
from warrenmq.testing.ports import free_port

DAY_MS = 86_400_000


@pytest.fixture(scope="module")
def metrics_port():
    return free_port()


@pytest.fixture(scope="module")
def lone(watched, tmp_path_factory, metrics_port):
    config = f"prometheus.tcp.port = {metrics_port}"
    with watched(LocalCluster(tmp_path_factory.mktemp("delays"), 1, config)) as cluster:
        yield cluster[0]


@pytest.fixture
def channel(lone):
    with channel_on(lone) as channel:
        channel.confirm_delivery()
        yield channel


def declare(channel, kind="direct", name=None, arguments=None):
    name = name or unique("later")
    arguments = {"x-delayed-type": kind, **(arguments or {})}
    channel.exchange_declare(name, "x-delayed-message", durable=True, arguments=arguments)
    return name


def bound_queue(channel, exchange, key="key", **options):
    queue = unique("queue")
    channel.queue_declare(queue, durable=True, **options)
    channel.queue_bind(queue, exchange, key)
    return queue


def delay(channel, exchange, body, delay_ms, key="key", headers=None, **properties):
    headers = {"x-delay": delay_ms, **(headers or {})}
    publish(channel, key, body, exchange=exchange, mandatory=True, headers=headers, **properties)


def test_the_example_in_the_docs(lone):
    assert run_example("using/delayed-messages.md", lone.url) == ["after 100 ms", "after 900 ms"]


@pytest.mark.parametrize(
    ("kind", "problem"),
    [
        (None, "'x-delayed-type' must be an existing exchange type"),
        ("sideways", "'x-delayed-type' must be an existing exchange type"),
        ("x-delayed-message", "'x-delayed-message' can't be used for 'x-delayed-type'"),
    ],
)
def test_it_needs_a_type_to_route_by(channel, kind, problem):
    with channel_error(406, f"PRECONDITION_FAILED - Invalid argument, {problem}"):
        declare(channel, kind)


@pytest.mark.parametrize("delay_ms", [DAY_MS, 2**40, str(DAY_MS), Decimal(DAY_MS)])
def test_any_positive_number_delays(channel, delay_ms):
    exchange = declare(channel)
    queue = bound_queue(channel, exchange)
    delay(channel, exchange, b"long", delay_ms)
    delay(channel, exchange, b"short", 20)
    assert await_message(channel, queue).body == b"short"
    assert depth(channel, queue) == 0


@pytest.mark.parametrize("delay_ms", [0, -5, None, "soon", "inf", True])
def test_anything_else_is_routed_at_once(channel, delay_ms):
    exchange = declare(channel)
    queue = bound_queue(channel, exchange)
    delay(channel, exchange, b"now", delay_ms)
    assert get(channel, queue).headers == {"x-delay": delay_ms}


def test_it_arrives_as_published_and_its_ttl_starts_then(channel):
    exchange = declare(channel, "topic")
    queues = [bound_queue(channel, exchange, key) for key in ("a.*", "copy", "blind")]
    consumers = [Consumer(channel, queue) for queue in queues]
    headers = {"CC": ["copy"], "BCC": ["blind"]}
    delay(channel, exchange, b"body", 300, "a.b", headers, expiration="100", priority=3)
    for method, properties, body in (consumer.next() for consumer in consumers):
        assert (method.exchange, method.routing_key, method.redelivered) == (exchange, "a.b", False)
        assert (body, properties.expiration, properties.priority) == (b"body", "100", 3)
        assert properties.headers == {"x-delay": -300, "CC": ["copy"]}


def test_the_bindings_of_its_time_count_and_then_the_alternate_exchange(channel):
    channel.exchange_declare(spare := unique("spare"), "fanout")
    exchange = declare(channel, arguments={"alternate-exchange": spare})
    unrouted, gone = bound_queue(channel, spare), bound_queue(channel, exchange)
    delay(channel, exchange, b"orphan", 1_000)
    channel.queue_delete(gone)
    assert await_message(channel, unrouted).headers == {"x-delay": -1_000}


def test_other_exchanges_and_dead_letters_can_feed_it(channel):
    exchange = declare(channel)
    channel.exchange_bind(exchange, "amq.direct", exchange)
    queue = bound_queue(channel, exchange, exchange)
    delay(channel, "amq.direct", b"bound", 10, exchange)
    assert await_message(channel, queue).headers == {"x-delay": -10}
    # A queue of the exchange's own name is no cycle.
    dying = {"x-message-ttl": 0, "x-dead-letter-exchange": exchange}
    channel.queue_declare(exchange, arguments=dying)
    delay(channel, "", b"dead", 10, exchange)
    assert await_message(channel, queue).headers["x-delay"] == -10


def test_the_api_and_metrics_count_what_waits(lone, channel, metrics_port):
    exchange, api = declare(channel), Api(lone)
    for body in numbered(3):
        delay(channel, exchange, body, DAY_MS)
    eventually(lambda: api.get(f"exchanges/%2F/{exchange}")["messages_delayed"] == 3, "the count")
    assert exchange not in [queue["name"] for queue in api.get("queues")]
    metrics = requests.get(f"http://127.0.0.1:{metrics_port}/metrics/per-object", timeout=30).text
    assert f'warrenmq_exchange_delayed_messages{{exchange="{exchange}",vhost="/"}} 3' in metrics
    definitions = api.get("definitions")
    channel.exchange_delete(exchange)
    api.call("POST", "definitions", definitions)
    assert api.get(f"exchanges/%2F/{exchange}")["messages_delayed"] == 0


def test_none_is_lost_or_early_when_the_leader_is_killed_and_then_every_node(start_cluster):
    cluster = start_cluster(3)
    cluster[0].ctl("set_policy", "ha", ".*", json.dumps({"ha-mode": "all"}))
    with channel_on(cluster[0]) as channel:
        exchange = declare(channel)
        queue = bound_queue(channel, exchange)
    leader = cluster.named(Api(cluster[0]).get(f"exchanges/%2F/{exchange}")["delayed"]["leader"])
    survivor = next(node for node in cluster if node is not leader)
    with channel_on(survivor) as channel:
        channel.confirm_delivery()
        consumer, due = Consumer(channel, queue, auto_ack=True), {}
        delay(channel, exchange, b"tomorrow", DAY_MS)
        for number, body in enumerate(numbered(200)):
            delay_ms = 1 + number * 7 % 1_000
            due[body] = time.time() + delay_ms / 1000
            delay(channel, exchange, body, delay_ms, delivery_mode=2)
            if number == 100:
                leader.kill()
        missing = set(due)
        while missing:
            body = consumer.next().body
            assert time.time() >= due[body]
            missing.discard(body)
        consumer.cancel()
        delay(channel, exchange, b"after the blackout", 1_000, delivery_mode=2)
    for node in cluster:
        node.kill()
    cluster.start()
    with channel_on(leader) as channel:
        consumer = Consumer(channel, queue, auto_ack=True)
        eventually(
            lambda: consumer.poll() and b"after the blackout" in bodies(consumer.arrived), "it", 30
        )
    api = Api(leader)
    eventually(lambda: api.get(f"exchanges/%2F/{exchange}")["messages_delayed"] == 1, "tomorrow's")
