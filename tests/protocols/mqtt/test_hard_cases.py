"""Crowds, floods, old state and narrow permissions."""

import pytest

from tests.support.client_bench import Bench, Recorder
from tests.support.mqtt_bench import MqttBench, subscribe_packet
from tests.support.mqtt_clients import (
    CONNACK,
    PUBCOMP,
    PUBREL,
    SUBACK,
    connect_packet,
    packet,
    publish_packet,
)
from warrenmq.core.catalog.commands.topology import DeleteQueue
from warrenmq.core.catalog.commands.users import SetPermission
from warrenmq.core.catalog.records import Permission, TopicPermission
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
