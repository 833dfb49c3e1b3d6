"""What real sockets and clocks make hard to show: limits, alarms and time."""

import gc

import pytest

from tests.support.mqtt_bench import MqttBench, subscribe_packet
from tests.support.mqtt_clients import (
    CONNACK,
    DISCONNECT,
    PUBACK,
    PUBCOMP,
    PUBREC,
    PUBREL,
    SUBACK,
    connect_packet,
    packet,
    publish_packet,
    string,
)
from warrenmq.core.broker.principal import AnswerPending, Principal
from warrenmq.core.catalog.levels import LEVEL_0_1
from warrenmq.core.catalog.records import GlobalParameter, TopicPermission, Vhost

KEPT = {"clean": False, "SessionExpiryInterval": 600}
MIB = 1024 * 1024


def add_records(bench, *records):
    bench.catalog.load(bench.catalog.version + 1, [*bench.catalog.records(), *records])


def test_it_is_refused_until_the_cluster_is_upgraded():
    device = MqttBench(level=LEVEL_0_1).dial_mqtt()
    assert device.ask(connect_packet("a")) == [(CONNACK, b"\0\x88\0")]
    assert device.is_closed


def test_clean_qos_0_subscribers_change_nothing_in_the_catalog():
    bench = MqttBench()
    before = bench.catalog.revision
    devices = [bench.device(f"d{n}", f"own/{n}", "all/#") for n in range(20)]
    writes = [device.writes for device in devices]
    bench.device("p").ask(*(publish_packet(f"all/{n}", b"x") for n in range(50)))
    assert [device.payloads() for device in devices] == [[b"x"] * 50] * 20
    assert [device.writes - 1 for device in devices] == writes
    for device in devices:
        device.close()
    bench.clock.run(100)
    assert bench.catalog.revision == before
    assert not bench.mqtt.live("/").filters.values


def test_a_subscriber_that_does_not_read_costs_bounded_memory_and_counted_drops():
    bench = MqttBench()
    stuck, reader, publisher = bench.device("stuck", "t"), bench.device("r", "t"), bench.device("p")
    stuck.hang()
    received = 0
    for _ in range(30):
        publisher.ask(publish_packet("t", bytes(MIB)))
        received += len(reader.payloads())
    assert received == 30
    assert bench.broker.unsent.of(False, 0).used < 12 * MIB
    stuck.read_on()
    dropped = stuck.connection.row()["qos0_messages_dropped"]
    assert len(stuck.payloads()) + dropped == 30
    assert bench.broker.statistics.mqtt_dropped == dropped > 0


def test_a_queue_holds_back_what_its_subscriber_does_not_read():
    bench = MqttBench()
    stuck, publisher = bench.device("stuck", "t", **KEPT), bench.device("p")
    stuck.hang()
    for _ in range(30):
        publisher.ask(publish_packet("t", bytes(MIB)))
    assert bench.broker.unsent.of(False, 0).used < 4 * MIB
    stuck.read_on()
    assert len(stuck.payloads()) == 30


def test_an_alarm_holds_publishers_and_not_subscribers():
    bench = MqttBench()
    subscriber, publisher = bench.device("s", "t"), bench.device("p", keep_alive=1)
    bench.service.set_blocked("low on memory")
    assert publisher.ask(publish_packet("t", b"held", 1)) == []
    assert subscriber.ask(subscribe_packet("u"))[0][0] == SUBACK
    bench.clock.run(5_000)
    assert publisher.connection.row()["state"] == "blocked"
    bench.service.set_blocked(None)
    assert (publisher.ask(), subscriber.payloads()) == ([(PUBACK, b"\0\1")], [b"held"])


def test_what_was_sent_before_the_socket_closed_is_carried_out():
    bench = MqttBench()
    watcher, device = bench.device("w", "#"), bench.device("d", will="will")
    bench.store.slow = True
    device.ask(publish_packet("t", b"waits for its store", retain=True), packet(DISCONNECT))
    device.close()
    bench.clock.run(100)
    bench.store.catch_up()
    assert watcher.payloads() == [b"waits for its store"]
    assert len(bench.service.connections) == 1


def test_a_client_that_says_nothing_is_dropped():
    bench = MqttBench(login_timeout=500)
    device = bench.dial_mqtt()
    bench.clock.run(600)
    assert device.is_closed and not bench.service.connections


def test_a_delayed_will_waits_and_is_withdrawn_by_a_return():
    bench = MqttBench()
    watcher = bench.device("w", "#")

    def lose(client_id):
        delay = b"\5\x18\0\0\0\x0a"
        start = string("MQTT") + b"\5\4\0\0\5\x11\0\0\1\0" + string(client_id)
        device = bench.dial_mqtt()
        device.ask(packet(0x10, start + delay + string("wills") + string(client_id)))
        device.close()

    lose("returns")
    lose("stays away")
    bench.clock.run(9_000)
    bench.device("returns", **KEPT)
    assert watcher.payloads() == []
    bench.clock.run(60_000)
    assert watcher.payloads() == [b"stays away"]
    store = bench.catalog.queues["/", "amq.mqtt.sessions"]
    assert bench.queues.status_of(store.id).ready == 0


def test_a_queue_takes_a_repeated_qos_2_message_once_in_whatever_order():
    bench = MqttBench()
    subscriber, first = bench.device("s", "t", qos=1), bench.device("p", **KEPT)
    first.ask(*(publish_packet("t", b"%d" % n, 2, n) for n in (1, 2)))
    # What has been confirmed is not stored yet, so the next connection forwards both again.
    second = bench.device("p", **KEPT)
    answers = second.ask(*(publish_packet("t", b"%d" % n, 2, n, n < 3) for n in (3, 2, 1)))
    assert [first for first, _ in answers] == [PUBREC] * 3
    assert second.ask(packet(PUBREL, b"\0\1")) == [(PUBCOMP, b"\0\1")]
    assert subscriber.payloads() == [b"1", b"2", b"3"]


def test_a_client_is_held_to_the_receive_maximum_at_qos_2():
    device, first = MqttBench().device("d"), publish_packet("t", b"", 2, 1)
    device.offer(b"".join(first[:5] + n.to_bytes(2) + first[7:] for n in range(1, 16_386)))
    last, content = device.ask()[-1]
    assert (last, content[0]) == (DISCONNECT, 0x93)


def test_a_node_that_is_cut_off_does_not_say_that_nobody_wanted_a_message():
    bench = MqttBench()
    publisher = bench.device("p")
    bench.store.reachable = False
    assert publisher.ask(publish_packet("t", b"x", 1)) == [(PUBACK, b"\0\1\x83")]


def test_a_refused_publish_need_not_end_the_connection():
    bench = MqttBench(disconnect_on_unauthorized=False)
    add_records(bench, TopicPermission("/", "guest", "amq.topic", "^open", "^open"))
    device = bench.device("d")
    assert device.ask(publish_packet("closed", b"x", 1)) == [(PUBACK, b"\0\1\x87")]
    assert device.ask(subscribe_packet("closed")) == [(SUBACK, b"\0\1\0\x87")]
    assert not device.is_closed


def test_a_will_needs_permission():
    bench = MqttBench()
    add_records(bench, TopicPermission("/", "guest", "amq.topic", "^open", ".*"))
    watcher = bench.device("w", "#")
    bench.device("d", will="closed").close()
    assert watcher.payloads() == []


class SlowBackend:
    """Answers every login and every question later, as a server would."""

    def __init__(self):
        self.asked = []
        self.bench = MqttBench(authenticator=self)

    def authenticate(self, credentials, done):
        clock = self.bench.clock
        principal = Principal(credentials.name, (), self, clock.wall_ms() + 5_000)
        clock.call_later(1, lambda: done(principal))

    def _ask(self, *question):
        if question not in self.asked:
            raise AnswerPending(lambda resume: (self.asked.append(question), resume()))
        return True

    may_enter = may_access = may_use_topic = _ask


@pytest.mark.parametrize("qos", [0, 1])
def test_a_backend_may_answer_later(qos):
    backend = SlowBackend()
    bench = backend.bench
    device = bench.dial_mqtt()
    answers = device.ask(connect_packet("d"), subscribe_packet("t", qos), publish_packet("t", b"x"))
    assert [first for first, _ in answers] == [CONNACK, SUBACK, 0x30]
    assert ("/", "write", "amq.topic", b"t") in backend.asked
    bench.clock.run(5_000)
    assert [(first, content[0]) for first, content in device.packets()] == [(DISCONNECT, 0xA0)]


def test_a_port_may_stand_for_a_vhost():
    bench = SlowBackend().bench
    mapping = GlobalParameter("mqtt_port_to_vhost_mapping", b'{"5672": "plant"}')
    add_records(bench, Vhost("plant"), mapping)
    assert bench.device("d").connection.open_vhost() == "plant"


def test_anonymous_logins_can_be_turned_off():
    device = MqttBench(allow_anonymous=False).dial_mqtt()
    assert device.ask(connect_packet("d")) == [(CONNACK, b"\0\x86\0")]


def test_sparkplug_keeps_its_version_in_one_word():
    topics = MqttBench(sparkplug=True).mqtt.topics
    assert topics.key_of(b"spBv1.0/plant/+") == b"spBv1___0.plant.*"
    assert topics.name_of(b"spBv1___0.plant.a") == b"spBv1.0/plant/a"


def test_a_subscriber_that_is_lost_is_freed_without_the_collector():
    def parts():
        kinds = {"MqttConnection", "MqttSession", "MqttDeliveries", "MqttClient", "ClientOutput"}
        return sum(type(each).__name__ in kinds for each in gc.get_objects())

    bench = MqttBench()
    device = bench.device("passing", "a/#")
    gc.collect()
    gc.disable()
    try:
        before = parts()
        device.close()
        device.ask()
        device.connection = None
        assert parts() == before - 5
    finally:
        gc.enable()
