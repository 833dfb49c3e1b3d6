import pytest

from tests.support.brokers import VHOST
from tests.support.http_api import eventually
from tests.support.messaging import unique
from tests.support.mqtt_clients import CONNACK, connect_packet, packet, string


@pytest.mark.parametrize("version", [3, 4, 5])
@pytest.mark.parametrize("qos", [0, 1])
def test_each_version_publishes_and_subscribes(device, broker, topic, version, qos):
    subscriber = device(unique("d")[:23], version=version)
    assert subscriber.subscribe(topic, qos) == qos
    device(unique("d")[:23], broker.home_ports.mqtt, version=version).publish(topic, "hello", qos)
    message = subscriber.next()
    assert (message.topic, message.payload, message.qos) == (topic, b"hello", qos)


def test_it_works_over_tls_and_websocket(device, broker, sender, topic):
    secure = device(port=broker.ports.mqtt_tls, tls=broker.authority.client_context())
    browser = device(port=broker.ports.web_mqtt, transport="websockets")
    for subscriber in (secure, browser):
        subscriber.subscribe(topic, 1)
    sender.publish(topic, bytes(200_000))
    assert secure.next().payload == browser.next().payload == bytes(200_000)


def test_a_client_without_an_id_is_given_one(device):
    first, second = device(""), device("")
    assert first.properties.AssignedClientIdentifier != second.properties.AssignedClientIdentifier


def test_an_empty_id_needs_a_clean_session_before_mqtt_5(raw):
    wire = raw()
    wire.send(packet(0x10, string("MQTT") + b"\4\0\0\0" + string("")))
    assert wire.expect(CONNACK) == b"\0\2"


def test_an_unknown_version_is_refused(raw, warrenmq_only):
    wire = raw()
    wire.send(packet(0x10, string("MQTT") + b"\7\2\0\0" + string("x")))
    assert wire.expect(CONNACK) == b"\0\1"


@pytest.mark.parametrize(
    ("user", "password"),
    [("guest", "wrong"), ("nobody", "guest"), ("no-such-vhost:guest", "guest")],
)
def test_a_bad_login_is_refused(device, user, password):
    assert device(user=user, password=password).code == 0x86


def test_extended_authentication_is_refused(raw):
    wire = raw()
    wire.send(connect_packet("x", AuthenticationMethod="SCRAM-SHA-1"))
    assert wire.expect(CONNACK)[1] == 0x8C


def test_a_client_id_has_one_connection_in_the_cluster(raw, broker):
    first = raw(broker.home_ports.mqtt).connect()
    second = raw().connect(first.id)
    assert first.last_code() == 0x8E
    third = raw().connect(first.id)
    assert second.last_code() == 0x8E
    third.ping()


def test_one_id_may_be_used_in_two_vhosts(raw, device):
    first = raw().connect()
    device(first.id).round_trip()
    first.ping()


def test_a_silent_client_is_closed_and_its_will_is_published(raw, topic):
    watcher = raw().connect()
    watcher.subscribe(topic)
    assert raw().connect(keep_alive=1, will=topic).last_code() == 0x8D
    assert watcher.next().payload == b"gone"


def test_a_user_limit_refuses_one_more(device, broker):
    name = unique("user")
    broker.api.add_user(name, "", VHOST)
    broker.api.put(f"user-limits/{name}/max-connections", value=0)
    assert device(user=f"{VHOST}:{name}").code == 0x97


def test_a_user_without_the_vhost_is_refused(device, broker):
    name = unique("user")
    broker.api.add_user(name, "")
    assert device(user=f"{VHOST}:{name}").code == 0x87


def test_an_operator_sees_and_closes_a_connection(raw, broker):
    wire = raw().connect()

    def listed():
        rows = broker.api.get("connections")
        return [row for row in rows if row.get("client_properties", {}).get("client_id") == wire.id]

    (row,) = eventually(listed)
    assert (row["protocol"], row["user"], row["vhost"]) == ("MQTT 5-0", "guest", "/")
    broker.api.call("DELETE", f"connections/{row['name']}")
    # RabbitMQ closes it without a word.
    assert wire.read() is None if broker.is_rabbitmq else wire.last_code() == 0x98
