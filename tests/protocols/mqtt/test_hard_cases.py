"""Crowds, floods, old state and narrow permissions."""

import pytest

from tests.support.client_bench import Bench, Recorder
from tests.support.mqtt_bench import MqttBench, subscribe_packet
from tests.support.mqtt_clients import (
    CONNACK,
    DISCONNECT,
    PUBCOMP,
    PUBREL,
    SUBACK,
    connect_packet,
    packet,
    publish_packet,
    string,
)
from warrenmq.core.catalog.commands.topology import DeleteQueue
from warrenmq.core.catalog.commands.users import SetPermission
from warrenmq.core.catalog.records import Permission, TopicPermission
from warrenmq.core.errors import UnavailableError
from warrenmq.protocols.mqtt.stored.keyed import KeyedStore

KEPT = {"clean": False, "SessionExpiryInterval": 600}


def test_a_crowd_that_waits_for_its_turn_is_not_dropped_as_unfinished_handshakes():
    supervisor, spent, devices = Recorder(), [], []
    supervisor.stopwatch = lambda: len(spent) / 1000
    bench = MqttBench(supervisor)
    bench.broker.settings = bench.service.settings = Bench(handshakes_max=16).broker.settings

    def departure():
        yield spent.append("a millisecond")

    def arrive():
        devices.append(bench.dial_mqtt())
        devices[-1].connection.received(connect_packet(f"d{len(devices)}"))
        if len(devices) < 40:
            bench.clock.call_soon(arrive)

    for _ in range(400):
        bench.broker.runtime.in_slices(departure())
    arrive()
    bench.clock.run(100)
    assert [device.is_closed for device in devices] == [False] * 40
    assert {device.packets()[0][0] for device in devices} == {CONNACK}


def leave_before_connack(bench, *packets):
    """All within one turn that has no time left for a login."""

    def visit():
        device = bench.dial_mqtt()
        device.connection.received(connect_packet("d", will="will") + b"".join(packets))
        assert not device.connection.is_open
        device.connection.lost("closed")
        yield

    bench.broker.runtime.in_slices(visit())
    bench.clock.run(100)


@pytest.mark.parametrize(
    ("alarm", "packets", "expected"),
    [
        (None, [publish_packet("t", b"21.5", 1), packet(DISCONNECT)], [b"21.5"]),
        (None, [publish_packet("t", b"21.5")], [b"21.5", b"gone"]),
        (None, [], []),
        ("low on memory", [publish_packet("t", b"21.5"), packet(DISCONNECT)], []),
    ],
)
def test_a_client_need_not_wait_for_connack_to_publish_and_leave(alarm, packets, expected):
    bench = MqttBench()
    watcher = bench.device("w", "#")
    bench.service.set_blocked(alarm)
    leave_before_connack(bench, *packets)
    assert watcher.payloads() == expected
    assert len(bench.service.connections) == 1


def test_a_new_session_does_not_inherit_the_packet_ids_of_one_that_has_ended():
    bench = MqttBench()
    watcher, device = bench.device("w", "out"), bench.device("d", "in", qos=2, **KEPT)
    bench.device("p").ask(publish_packet("in", b"unfinished", 2))
    device.ask(publish_packet("out", b"old", 2, 1))
    device.ask(publish_packet("other", b"", 2, 3))
    device.close()
    bench.clock.run(100)
    bench.workbench.run(DeleteQueue(bench.catalog.queues["/", "mqtt-subscription-dqos1"].id))

    device = bench.dial_mqtt()
    assert device.ask(connect_packet("d", **KEPT))[0][1][0] == 0
    device.ask(subscribe_packet("in", 2))
    device.close()
    bench.device("d", **KEPT).ask(publish_packet("out", b"new", 2, 1))
    assert watcher.payloads() == [b"old", b"new"]


def test_releases_do_not_pile_up_while_the_store_is_slow(monkeypatch):
    bench, writes, write = MqttBench(), [], KeyedStore.write
    device = bench.device("d", **KEPT)
    with monkeypatch.context() as patch:
        patch.setattr(KeyedStore, "write", lambda *given, **named: writes.append((given, named)))
        device.ask(publish_packet("t", b"", 2, 1), packet(PUBREL, b"\0\2") * 10_000)
    assert not device.is_read
    ((given, named),) = writes
    write(*given, **named)
    assert [first for first, _ in device.ask()].count(PUBCOMP) == 10_000
    assert device.is_read


@pytest.mark.parametrize(
    ("client_id", "text", "code"),
    [("a", "own/a", 0), ("#", "own/#", 0x87), ("*", "own/+", 0x87), ("a.#", "own/a/#", 0x87)],
)
def test_a_client_id_is_no_wildcard_in_a_topic_permission(client_id, text, code):
    bench = MqttBench()
    own = TopicPermission("/", "guest", "amq.topic", "", r"^own\.{client_id}$")
    bench.catalog.load(bench.catalog.version + 1, [*bench.catalog.records(), own])
    answers = bench.device(client_id).ask(subscribe_packet(text))
    assert answers[0] == (SUBACK, b"\0\1\0" + bytes([code]))


@pytest.mark.parametrize(("expiry", "code"), [(600, 0), (1, 0x87), (0, 0x87)])
def test_changing_how_long_a_session_lasts_needs_the_right_to_configure(expiry, code):
    bench = MqttBench()
    bench.device("d", "t", qos=1, **KEPT).close()
    bench.workbench.run(SetPermission(Permission("/", "guest", "", ".*", ".*")))
    device = bench.dial_mqtt()
    answers = device.ask(connect_packet("d", clean=False, SessionExpiryInterval=expiry))
    assert answers[0][1][1] == code
    device.ask(packet(0xE0, b"\0\5\x11\0\0\0\0"))
    bench.clock.run(5_000)
    assert ("/", "mqtt-subscription-dqos1") in bench.catalog.queues


def take_the_store_down(patch):
    patch.setattr(KeyedStore, "refresh", lambda _, done: done(UnavailableError("it is down")))


@pytest.mark.parametrize("wait_ms", [0, 2_000])
def test_a_clean_start_ends_the_state_of_qos_2_though_the_store_is_down(monkeypatch, wait_ms):
    bench = MqttBench()
    watcher, device = bench.device("w", "out"), bench.device("d", **KEPT)
    device.ask(publish_packet("out", b"old", 2, 1))
    device.ask(publish_packet("other", b"", 2, 3))
    bench.clock.run(3_000)
    with monkeypatch.context() as patch:
        take_the_store_down(patch)
        bench.device("d").close()
    bench.clock.run(wait_ms)
    assert bool(bench.mqtt.stores.sessions("/").index) == (wait_ms == 0)
    bench.device("d", **KEPT).ask(publish_packet("out", b"new", 2, 1))
    assert watcher.payloads() == [b"old", b"new"]


def test_a_persistent_session_does_not_begin_before_the_old_one_is_discarded(monkeypatch):
    bench = MqttBench()
    bench.device("d", **KEPT).ask(publish_packet("out", b"old", 2, 1))
    take_the_store_down(monkeypatch)
    answers = bench.dial_mqtt().ask(connect_packet("d", SessionExpiryInterval=600))
    assert answers == [(CONNACK, b"\0\x88\0")]


@pytest.mark.parametrize("order", [1, -1])
def test_an_unfinished_publish_does_not_keep_an_expired_session_present(order):
    bench, brief = MqttBench(), {"clean": False, "SessionExpiryInterval": 2}
    device = bench.device("d", **brief)
    for each in [subscribe_packet("in", 1), publish_packet("out", b"x", 2, 1)][::order]:
        device.ask(each)
    device.close()
    bench.clock.run(10_000)
    assert ("/", "mqtt-subscription-dqos1") not in bench.catalog.queues
    assert bench.dial_mqtt().ask(connect_packet("d", **brief))[0][1][:2] == b"\0\0"


def test_the_levels_of_a_session_s_filters_are_bounded():
    device, deep = MqttBench().device("d"), "/" * 126 + "/+"
    answers = device.ask(*(subscribe_packet(f"{n}{deep}") for n in range(513)))
    assert [content[-1] for _, content in answers] == [0] * 512 + [0x97]
    assert device.ask(subscribe_packet("$share/g/a"))[0][1][-1] == 0x97
    assert device.ask(subscribe_packet(f"0{deep}"))[0][1][-1] == 0
    device.ask(packet(0xA2, b"\0\1\0" + string(f"0{deep}")))
    assert device.ask(subscribe_packet(f"512{deep}"))[0][1][-1] == 0
