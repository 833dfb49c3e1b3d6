import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.reasoncodes import ReasonCode

from tests.support.brokers import VHOST
from tests.support.messaging import await_depth, eventually, queue_exists, unique
from tests.support.mqtt_clients import PUBACK

KEPT = {"clean": False, "SessionExpiryInterval": 600}


def queue_of(client_id, qos=1):
    return f"mqtt-subscription-{client_id}qos{qos}"


@pytest.mark.parametrize("options", [KEPT, {"version": 4, "clean": False}], ids=["5", "3.1.1"])
def test_a_session_waits_for_its_client_on_any_node(
    device, broker, sender, channel, topic, options
):
    first = device(**options)
    first.subscribe(f"{topic}/1", 1)
    first.subscribe(f"{topic}/0", 0)
    first.disconnect()
    sender.publish(f"{topic}/1", "kept")
    await_depth(channel, queue_of(first.id), 1)
    second = device(first.id, broker.home_ports.mqtt, **options)
    assert (first.is_present, second.is_present) == (False, True)
    assert second.next().payload == b"kept"
    sender.publish(f"{topic}/0", "still subscribed")
    assert second.next().payload == b"still subscribed"


def test_a_session_keeps_its_subscriptions_options(device, sender, topic):
    first = device(**KEPT)
    first.subscribe(topic, 1, identifier=9)
    first.disconnect()
    sender.publish(topic, "x")
    assert device(first.id, **KEPT).next().properties.SubscriptionIdentifier == [9]


def test_a_clean_start_discards_the_session(device, sender, topic):
    first = device(**KEPT)
    first.subscribe(topic, 1)
    first.disconnect()
    assert not device(first.id).is_present
    assert sender.publish(topic, "x") == 0x10


@pytest.mark.parametrize("qos", [0, 1])
def test_a_clean_session_ends_with_its_connection(device, sender, topic, qos):
    first = device()
    first.subscribe(topic, qos)
    first.vanish()
    eventually(lambda: sender.publish(topic, "x") == 0x10, "the subscription to go")
    assert not device(first.id, **KEPT).is_present


def test_a_session_expires(device, broker, topic):
    first = device(SessionExpiryInterval=600)
    first.subscribe(topic, 1)
    # A passive declaration would count as a use of the queue.
    path = f"queues/{VHOST}/{queue_of(first.id)}"
    assert broker.api.get(path)["arguments"]["x-expires"] == 600_000
    first.disconnect(SessionExpiryInterval=1)
    eventually(lambda: broker.api.send("GET", path).status_code == 404, "the session to expire")
    assert not device(first.id, **KEPT).is_present


def test_disconnect_can_end_a_session(device, topic, warrenmq_only):
    first = device(**KEPT)
    first.subscribe(topic, 1)
    first.disconnect(SessionExpiryInterval=0)
    assert not device(first.id, **KEPT).is_present


def test_what_was_not_acknowledged_comes_again_in_order(raw, broker, topic):
    first, publisher = raw().connect(**KEPT), raw().connect()
    first.subscribe(topic, 1)
    for number in (1, 2, 3):
        publisher.publish(topic, b"%d" % number, 1, number)
    before = [first.next() for _ in range(3)]
    first.ack(PUBACK, before[0].packet_id)
    first.ping()
    second = raw(broker.home_ports.mqtt).connect(first.id, **KEPT)
    after = [second.next(), second.next()]
    assert [(each.payload, each.is_repeat) for each in after] == [(b"2", True), (b"3", True)]
    if not broker.is_rabbitmq:
        assert [each.packet_id for each in after] == [each.packet_id for each in before[1:]]


def test_a_waiting_message_expires(device, sender, channel, topic):
    first = device(**KEPT)
    first.subscribe(topic, 1)
    first.disconnect()
    sender.publish(topic, "brief", MessageExpiryInterval=1)
    sender.publish(topic, "lasting", MessageExpiryInterval=600)
    await_depth(channel, queue_of(first.id), 1)
    message = device(first.id, **KEPT).next()
    assert message.payload == b"lasting"
    assert message.properties.MessageExpiryInterval <= 600


def test_deleting_its_queue_ends_the_connection(device, channel, topic):
    subscriber = device(**KEPT)
    subscriber.subscribe(topic, 1)
    channel.queue_delete(queue_of(subscriber.id))
    assert subscriber.await_close() >= 0x80


def test_qos_0_in_a_clean_session_needs_no_queue(device, connection, topic, warrenmq_only):
    subscriber = device()
    subscriber.subscribe(topic)
    assert not queue_exists(connection, queue_of(subscriber.id, 0))


def test_a_will_is_published_unless_the_client_says_goodbye(device, sender, topic):
    sender.subscribe(topic, 1)
    device(will=(topic, "polite", 1, False, {})).disconnect()
    device(will=(topic, "lost", 1, False, {"UserProperty": [("a", "b")]})).vanish()
    message = sender.next()
    assert (message.payload, message.properties.UserProperty) == (b"lost", [("a", "b")])
    with_will = ReasonCode(PacketTypes.DISCONNECT, identifier=4)
    device(will=(topic, "asked for", 0, False, {})).disconnect(with_will)
    assert sender.next().payload == b"asked for"


def test_a_delayed_will_is_dropped_if_the_client_comes_back(device, broker, sender, topic):
    sender.subscribe(topic, 1)
    will = (topic, "returned", 1, False, {"WillDelayInterval": 1})
    returning = device(will=will, **KEPT)
    # Taken over, so that no pause of the test can outlast the delay.
    device(returning.id, broker.home_ports.mqtt, will=will, **KEPT)
    device(will=(topic, "missed", 1, False, {"WillDelayInterval": 1}), **KEPT).vanish()
    assert sender.next().payload == b"missed"


def test_a_delayed_will_is_due_when_its_session_ends(device, broker, sender, topic, warrenmq_only):
    sender.subscribe(topic, 1)
    will = (topic, "ended", 1, True, {"WillDelayInterval": 600})
    resumed, restarted = unique("resumed"), unique("restarted")
    for client_id, clean in ((resumed, False), (restarted, True)):
        lost = device(client_id, will=(topic, client_id, *will[2:]), **KEPT)
        lost.disconnect(ReasonCode(PacketTypes.DISCONNECT, identifier=4))
        device(client_id, broker.home_ports.mqtt, clean=clean).disconnect()
    assert sender.next().payload == restarted.encode()
    late = device()
    late.subscribe(topic)
    assert late.next().payload == restarted.encode()
