import pika
import pytest

from tests.support.brokers import VHOST
from tests.support.messaging import await_message, numbered, unique
from tests.support.mqtt_clients import PUBACK


@pytest.mark.parametrize("qos", [0, 1])
@pytest.mark.parametrize(
    ("pattern", "matched"),
    [
        ("a/+", ["a/b", "a/"]),
        ("a/#", ["a", "a/b", "a/b/c", "a/"]),
        ("+/b/#", ["a/b", "a/b/c", "/b"]),
        ("a/b", ["a/b"]),
    ],
)
def test_wildcards(device, sender, topic, qos, pattern, matched):
    subscriber = device()
    subscriber.subscribe(f"{topic}/{pattern}", qos)
    subscriber.subscribe(f"{topic}/end", qos)
    for name in ("a", "a/b", "a/b/c", "a/", "/b", "b", "end"):
        sender.publish(f"{topic}/{name}", name)
    assert subscriber.payloads(len(matched) + 1) == [each.encode() for each in [*matched, "end"]]


@pytest.mark.parametrize("qos", [0, 1])
def test_messages_keep_their_order(device, sender, topic, qos):
    subscribers = [device(), device(version=4)]
    for subscriber in subscribers:
        subscriber.subscribe(f"{topic}/#", qos)
    payloads = numbered(150)
    for number, payload in enumerate(payloads):
        sender.send(f"{topic}/{number % 3}", payload, qos)
    sender.round_trip()
    assert [subscriber.payloads(150) for subscriber in subscribers] == [payloads, payloads]


@pytest.mark.parametrize("qos", [0, 1])
def test_overlapping_filters_give_one_copy_and_unsubscribing_ends_it(device, sender, topic, qos):
    subscriber = device()
    for pattern in ("a/#", "a/+", "end"):
        subscriber.subscribe(f"{topic}/{pattern}", qos)
    sender.publish(f"{topic}/a/b", "once")
    assert subscriber.next().payload == b"once"
    assert subscriber.unsubscribe([f"{topic}/a/#", f"{topic}/a/+", "other"]) == [0, 0, 0x11]
    sender.publish(f"{topic}/a/b", "unwanted")
    sender.publish(f"{topic}/end", "end")
    assert subscriber.next().payload == b"end"


def test_the_lower_qos_counts_and_subscribing_again_replaces(device, sender, topic):
    subscriber = device()
    seen = []
    for granted, published in ((1, 0), (0, 1), (1, 1)):
        subscriber.subscribe(topic, granted)
        sender.publish(topic, f"{granted}{published}", published)
        message = subscriber.next()
        seen.append((message.payload, message.qos))
    assert seen == [(b"10", 0), (b"01", 0), (b"11", 1)]


def test_puback_says_whether_anyone_wanted_it(device, sender, topic):
    assert sender.publish(topic, "x") == 0x10
    device().subscribe(topic)
    assert sender.publish(topic, "x") == 0


def test_a_full_queue_refuses(sender, new_queue, topic):
    new_queue({"x-max-length": 0, "x-overflow": "reject-publish"}, bound_to="amq.topic", key=topic)
    assert sender.publish(topic, "x") == 0x83


def test_before_mqtt_5_a_refusal_closes_the_connection(device, new_queue, topic, warrenmq_only):
    new_queue({"x-max-length": 0, "x-overflow": "reject-publish"}, bound_to="amq.topic", key=topic)
    publisher = device(version=4)
    publisher.send(topic, "x")
    publisher.await_close()
    assert not publisher.answers


def test_pubacks_keep_the_order_of_their_publishes(raw, topic, warrenmq_only):
    raw().connect(SessionExpiryInterval=5).subscribe(topic, 1)
    wire = raw().connect()
    for packet_id in range(1, 21):
        wire.publish(topic if packet_id % 2 else f"{topic}/nobody", b"x", 1, packet_id)
    assert [wire.expect_ack(PUBACK)[0] for _ in range(20)] == list(range(1, 21))


@pytest.mark.parametrize("qos", [0, 1])
def test_a_dot_stays_in_its_topic(device, sender, topic, qos, warrenmq_only):
    subscriber = device()
    subscriber.subscribe(f"{topic}/v1.0/#", qos)
    sender.publish(f"{topic}/v1.0/a.b", "x")
    assert subscriber.next().topic == f"{topic}/v1.0/a.b"


@pytest.mark.parametrize("qos", [0, 1])
def test_a_leading_wildcard_passes_over_dollar_topics(device, sender, topic, qos, warrenmq_only):
    subscriber, insider = device(), device()
    subscriber.subscribe(f"+/{topic}", qos)
    insider.subscribe("$app/#", qos)
    sender.publish(f"$app/{topic}", "hidden")
    sender.publish(f"app/{topic}", "shown")
    assert (subscriber.next().payload, insider.next().payload) == (b"shown", b"hidden")


def test_amqp_reads_what_mqtt_publishes(sender, channel, new_queue, topic):
    queue = new_queue(bound_to="amq.topic", key=f"{topic}.*")
    sender.publish(
        f"{topic}/a",
        "body",
        ContentType="text/plain",
        CorrelationData=b"id-1",
        ResponseTopic="answers/here",
        MessageExpiryInterval=60,
        UserProperty=[("b", "2"), ("a", "1"), ("a", "ignored")],
    )
    sender.publish(f"{topic}/b", "plain", 0, CorrelationData=b"\xff\0")
    first, second = await_message(channel, queue), await_message(channel, queue)
    assert (first.method.exchange, first.method.routing_key) == ("amq.topic", f"{topic}.a")
    seen = first.properties
    assert (seen.content_type, seen.correlation_id) == ("text/plain", "id-1")
    assert (seen.delivery_mode, seen.expiration) == (2, "60000")
    assert seen.headers == {"a": "1", "b": "2", "x-reply-to-topic": "answers.here"}
    assert (second.properties.delivery_mode, second.headers) == (1, {"x-correlation-id": b"\xff\0"})


@pytest.mark.parametrize("qos", [0, 1])
def test_mqtt_reads_what_amqp_publishes(device, channel, topic, qos):
    subscriber = device()
    subscriber.subscribe(f"{topic}/+", qos)
    headers = {"n": 7, "s": "text", "t": True, "table": {}, "x-reply-to-topic": "a.b"}
    properties = pika.BasicProperties("text/plain", None, headers, 2, correlation_id="id-1")
    channel.basic_publish("amq.topic", f"{topic}.a", b"body", properties)
    message = subscriber.next()
    assert (message.topic, message.payload, message.qos) == (f"{topic}/a", b"body", qos)
    seen = message.properties
    assert (seen.ContentType, seen.CorrelationData) == ("text/plain", b"id-1")
    assert seen.ResponseTopic == "a/b"
    assert sorted(seen.UserProperty) == [("n", "7"), ("s", "text"), ("t", "true")]


def test_dead_letters_and_bound_exchanges_reach_qos_0(
    device, channel, new_queue, new_exchange, topic
):
    subscriber = device()
    subscriber.subscribe(topic)
    arguments = {"x-dead-letter-exchange": "amq.topic", "x-dead-letter-routing-key": topic}
    channel.basic_publish("", new_queue(arguments | {"x-message-ttl": 0}), b"dead")
    assert subscriber.next().payload == b"dead"
    upstream = new_exchange("fanout")
    channel.exchange_bind("amq.topic", upstream)
    channel.basic_publish(upstream, topic, b"passed on")
    assert subscriber.next().payload == b"passed on"


def test_topic_permissions_may_name_the_client(device, broker, topic):
    name = unique("user")
    broker.api.add_user(name, "", VHOST)
    own = rf"^{topic}\.{{client_id}}\."
    broker.api.put(f"topic-permissions/{VHOST}/{name}", exchange="amq.topic", write=own, read=own)
    first, second = device(user=f"{VHOST}:{name}"), device(user=f"{VHOST}:{name}")
    assert first.subscribe(f"{topic}/{first.id}/#") == 0
    assert first.publish(f"{topic}/{first.id}/a", "own") == 0
    assert first.next().payload == b"own"
    second.send(f"{topic}/{first.id}/a", "foreign")
    second.await_close()
    assert not second.answers
    assert first.subscribe(f"{topic}/#") == 0x87
    first.await_close()
    assert not first.messages
