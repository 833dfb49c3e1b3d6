import pytest

from tests.support.messaging import eventually, numbered
from tests.support.mqtt_clients import PUBACK, packet, string

pytestmark = pytest.mark.usefixtures("warrenmq_only")
KEPT = {"clean": False, "SessionExpiryInterval": 600}


def test_each_group_gets_each_message_once(device, broker, sender, topic):
    members = [device(manual_ack=True), device(port=broker.home_ports.mqtt, manual_ack=True)]
    other = device(version=4)
    for member in members:
        assert member.subscribe(f"$share/a/{topic}/+", 2, identifier=5) == 1
    assert other.subscribe(f"$share/b/{topic}/+", 0) == 0
    for payload in numbered(20):
        sender.publish(f"{topic}/x", payload)
    # Each has room for ten.
    taken = [message for member in members for message in member.take(10)]
    assert sorted(each.payload for each in taken) == sorted(numbered(20))
    assert {(each.topic, *each.properties.SubscriptionIdentifier) for each in taken} == {
        (f"{topic}/x", 5)
    }
    assert other.payloads(20) == numbered(20)


def test_what_a_lost_member_held_goes_to_another(raw, topic):
    lost, publisher, other = raw().connect(), raw().connect(), raw().connect()
    lost.subscribe(f"$share/g/{topic}", 1)
    publisher.publish(topic, b"x", 1)
    publisher.expect_ack(PUBACK)
    lost.next()
    other.subscribe(f"$share/g/{topic}", 1)
    lost.close()
    assert other.next().payload == b"x"


def test_a_group_lasts_as_long_as_any_members_session(device, sender, topic):
    text = f"$share/g/{topic}"
    staying, passing = device(**KEPT), device()
    for member in (staying, passing):
        member.subscribe(text, 1)
    staying.disconnect()
    assert passing.unsubscribe(text) == [0]
    sender.publish(topic, "kept")
    back = device(staying.id, **KEPT)
    assert (back.is_present, back.next().payload) == (True, b"kept")
    assert back.unsubscribe(text) == [0]
    assert sender.publish(topic, "x") == 0x10


def test_a_group_of_clean_sessions_ends_with_the_last(device, sender, topic):
    member = device()
    member.subscribe(f"$share/g/{topic}")
    member.vanish()
    eventually(lambda: sender.publish(topic, "x") == 0x10, "the group to end")


def test_it_gets_no_retained_message(device, sender, topic):
    sender.publish(topic, "retained", retain=True)
    member = device()
    member.subscribe(f"$share/g/{topic}", 1)
    sender.publish(topic, "live")
    assert member.next().payload == b"live"


@pytest.mark.parametrize(
    "text", ["$share/g", "$share//a", "$share/g+/a", "$share/g/", "a/#/b", "a+"]
)
def test_a_bad_filter_is_refused(raw, text):
    assert raw().connect().subscribe(text) == 0x8F


def test_no_local_is_a_protocol_error(raw):
    wire = raw().connect()
    wire.send(packet(0x82, b"\0\1\0" + string("$share/g/a") + b"\4"))
    assert wire.last_code() == 0x82
