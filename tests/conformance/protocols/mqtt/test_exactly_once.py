import pytest

from tests.support.messaging import numbered
from tests.support.mqtt_clients import PUBCOMP, PUBREC, PUBREL

pytestmark = pytest.mark.usefixtures("warrenmq_only")
KEPT = {"clean": False, "SessionExpiryInterval": 600}


@pytest.mark.parametrize("options", [{}, KEPT, {"version": 4, "clean": False}], ids=str)
def test_qos_2_from_end_to_end(device, broker, topic, options):
    subscriber, publisher = device(**options), device(port=broker.home_ports.mqtt, **options)
    assert subscriber.subscribe(topic, 2) == 2
    mids = [publisher.send(topic, payload, 2) for payload in numbered(30)]
    assert [publisher.answer_to(mid).value for mid in mids] == [0] * 30
    assert [(each.payload, each.qos) for each in subscriber.take(30)] == [
        (p, 2) for p in numbered(30)
    ]
    publisher.publish(topic, "lower", 1)
    assert subscriber.next().qos == 1


def test_a_publish_that_is_repeated_through_another_node_counts_once(raw, broker, topic):
    subscriber, first = raw().connect(), raw().connect(**KEPT)
    subscriber.subscribe(topic, 1)
    for is_repeat in (False, True):
        first.publish(topic, b"once", 2, 7, is_repeat)
        assert first.expect_ack(PUBREC) == (7, 0)
    second = raw(broker.home_ports.mqtt).connect(first.id, **KEPT)
    assert second.is_present
    second.publish(topic, b"once", 2, 7, is_repeat=True)
    assert second.expect_ack(PUBREC) == (7, 0)
    for code in (0, 0x92):
        second.ack(PUBREL, 7)
        assert second.expect_ack(PUBCOMP) == (7, code)
    raw().connect(first.id, **KEPT).publish(topic, b"the id again", 2, 7)
    assert [subscriber.next().payload for _ in range(2)] == [b"once", b"the id again"]


def test_a_clean_start_forgets_the_ids(raw, topic):
    subscriber, first = raw().connect(), raw().connect(**KEPT)
    subscriber.subscribe(topic, 1)
    first.publish(topic, b"first", 2, 7)
    first.expect_ack(PUBREC)
    raw().connect(first.id).publish(topic, b"second", 2, 7)
    assert [subscriber.next().payload for _ in range(2)] == [b"first", b"second"]


def test_a_delivery_goes_on_from_where_it_was(raw, broker, topic):
    first, publisher = raw().connect(**KEPT), raw().connect()
    first.subscribe(topic, 2)
    for packet_id, payload in enumerate((b"received", b"unanswered"), 1):
        publisher.publish(topic, payload, 2, packet_id)
    received, unanswered = first.next(), first.next()
    first.ack(PUBREC, received.packet_id)
    assert first.expect_ack(PUBREL) == (received.packet_id, 0)

    second = raw(broker.home_ports.mqtt).connect(first.id, **KEPT)
    assert second.expect_ack(PUBREL) == (received.packet_id, 0)
    again = second.next()
    assert (again.payload, again.packet_id) == (b"unanswered", unanswered.packet_id)
    assert again.is_repeat


def test_a_refused_message_frees_its_id(raw, broker, topic):
    full = {"x-max-length": 0, "x-overflow": "reject-publish"}
    broker.api.put(f"queues/%2F/{topic}", durable=True, arguments=full)
    broker.api.post(f"bindings/%2F/e/amq.topic/q/{topic}", routing_key=topic)
    first = raw().connect(**KEPT)
    first.publish(topic, b"x", 2, 7)
    assert first.expect_ack(PUBREC) == (7, 0x83)
    broker.api.call("DELETE", f"queues/%2F/{topic}")
    second = raw().connect(first.id, **KEPT)
    second.ack(PUBREL, 7)
    assert second.expect_ack(PUBCOMP) == (7, 0x92)
