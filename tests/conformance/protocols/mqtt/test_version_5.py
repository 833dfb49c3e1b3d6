import pytest

from tests.support.mqtt_clients import PUBACK


@pytest.mark.parametrize("qos", [0, 1])
def test_properties_arrive_unchanged(device, sender, topic, qos):
    subscriber = device()
    subscriber.subscribe(topic, qos)
    given = {
        "PayloadFormatIndicator": 1,
        "ContentType": "tëxt",
        "ResponseTopic": "answers/v1.0",
        "CorrelationData": b"\0\xff",
        "UserProperty": [("z", "1"), ("a", "2"), ("z", "3"), ("CC", "x")],
    }
    sender.publish(topic, "x", MessageExpiryInterval=600, **given)
    seen = subscriber.next().properties
    assert {name: getattr(seen, name) for name in given} == given
    assert 500 < seen.MessageExpiryInterval <= 600


@pytest.mark.parametrize("qos", [0, 1])
def test_a_message_names_each_subscription_that_it_matches(device, sender, topic, qos):
    subscriber = device()
    subscriber.subscribe(f"{topic}/#", qos, identifier=1)
    subscriber.subscribe(f"{topic}/a", qos, identifier=268_435_455)
    sender.publish(f"{topic}/a", "both")
    sender.publish(f"{topic}/b", "one")
    seen = [sorted(each.properties.SubscriptionIdentifier) for each in subscriber.take(2)]
    assert seen == [[1, 268_435_455], [1]]


@pytest.mark.parametrize("qos", [0, 1])
def test_no_local_keeps_back_a_clients_own_messages(device, sender, topic, qos):
    subscriber = device()
    subscriber.subscribe(topic, qos, noLocal=True)
    subscriber.publish(topic, "own")
    sender.publish(topic, "other")
    assert subscriber.next().payload == b"other"


@pytest.mark.parametrize("qos", [0, 1])
def test_retain_as_published(device, sender, topic, qos):
    keeping, plain = device(), device()
    keeping.subscribe(topic, qos, retainAsPublished=True, retainHandling=2)
    plain.subscribe(topic, qos, retainHandling=2)
    sender.publish(topic, "x", retain=True)
    assert (keeping.next().retain, plain.next().retain) == (True, False)


def test_topic_aliases_in_both_directions(raw, topic):
    subscriber, publisher = raw().connect(TopicAliasMaximum=1), raw().connect()
    subscriber.subscribe(f"{topic}/#")
    publisher.publish(f"{topic}/a", b"1", TopicAlias=3)
    publisher.publish("", b"2", TopicAlias=3)
    publisher.publish(f"{topic}/b", b"3")
    seen = [subscriber.next() for _ in range(3)]
    assert [each.topic for each in seen] == [f"{topic}/a", "", f"{topic}/b"]
    assert [getattr(each.properties, "TopicAlias", None) for each in seen] == [1, 1, None]


@pytest.mark.parametrize(
    ("name", "alias", "code"), [("a", 17, 0x94), ("a", 0, 0x94), ("", 1, 0x82)]
)
def test_a_bad_alias_ends_the_connection(raw, name, alias, code):
    wire = raw().connect()
    wire.send(
        bytes([0x30, 6 + len(name), 0, len(name)]) + name.encode() + bytes([3, 0x23, 0, alias])
    )
    assert wire.last_code() == code


def test_receive_maximum_holds_messages_back(raw, topic):
    subscriber, publisher = raw().connect(ReceiveMaximum=2), raw().connect()
    subscriber.subscribe(topic, 1)
    for packet_id in (1, 2, 3):
        publisher.publish(topic, b"%d" % packet_id, 1, packet_id)
        publisher.expect_ack(PUBACK)
    first, _ = subscriber.next(), subscriber.next()
    subscriber.ping()
    subscriber.ack(PUBACK, first.packet_id)
    assert subscriber.next().payload == b"3"


@pytest.mark.parametrize("qos", [0, 1])
def test_what_a_client_cannot_take_is_left_out(device, sender, topic, qos):
    subscriber = device(MaximumPacketSize=200)
    subscriber.subscribe(topic, qos)
    sender.publish(topic, bytes(200))
    sender.publish(topic, "small")
    assert subscriber.next().payload == b"small"


def test_the_longest_session_is_a_day(device):
    assert device(SessionExpiryInterval=0xFFFF_FFFF).properties.SessionExpiryInterval == 86_400
