"""MQTT on a cluster of its own, which loses nodes."""

from contextlib import ExitStack

import pytest
import requests

from tests.support.certificates import Authority
from tests.support.messaging import eventually
from tests.support.mqtt_clients import PUBACK, PUBCOMP, PUBREC, PUBREL, Device, MqttWire
from warrenmq.testing.nodes import LocalCluster
from warrenmq.testing.ports import reserve_port

KEPT = {"clean": False, "SessionExpiryInterval": 600}
MQTT = "rabbitmq_mqtt"


@pytest.fixture
def wires():
    with ExitStack() as stack:

        def wire(node, *arguments, **options):
            made = MqttWire(node.port_of(MQTT))
            stack.callback(made.close)
            return made.connect(*arguments, **options)

        yield wire


def test_sessions_retained_messages_and_qos_2_outlive_their_node(
    etcd_installed, tmp_path, watched, wires
):
    config = "mqtt.durable_queue_type = quorum"
    with watched(LocalCluster(tmp_path, 3, config, plugins=[MQTT])) as cluster:
        doomed, second, third = cluster
        eventually(lambda: len(doomed.voters()) == 3, "three voters", 60)
        subscriber, publisher = wires(doomed, **KEPT), wires(doomed, **KEPT)
        subscriber.subscribe("orders/#", 2)
        watcher = wires(third)
        watcher.subscribe("status/#")
        publisher.publish("status/door", b"open", 1, 1, retain=True)
        assert publisher.expect_ack(PUBACK) == (1, 0)
        assert watcher.next().payload == b"open"
        for packet_id in (2, 3):
            publisher.publish("orders/new", b"order %d" % packet_id, 2, packet_id)
            assert publisher.expect_ack(PUBREC) == (packet_id, 0)
        received, unanswered = subscriber.next(), subscriber.next()
        subscriber.ack(PUBREC, received.packet_id)
        subscriber.expect_ack(PUBREL)

        doomed.kill()

        def resumed(node, former):
            """A node refuses a session until it is in touch with the majority again."""
            try:
                return wires(node, former.id, **KEPT)
            except AssertionError:
                return None

        publisher = eventually(lambda: resumed(second, publisher), "the publisher's session", 60)
        assert publisher.is_present
        publisher.publish("orders/new", b"order 3", 2, 3, is_repeat=True)
        assert publisher.expect_ack(PUBREC)[0] == 3
        publisher.ack(PUBREL, 3)
        assert publisher.expect_ack(PUBCOMP) == (3, 0)
        publisher.publish("orders/new", b"order 4", 2, 3)

        subscriber = eventually(lambda: resumed(third, subscriber), "the subscriber's session", 60)
        assert subscriber.expect_ack(PUBREL) == (received.packet_id, 0)
        again, new = subscriber.next(), subscriber.next()
        assert (again.payload, again.packet_id) == (b"order 3", unanswered.packet_id)
        assert new.payload == b"order 4"

        late = wires(second)
        late.subscribe("+/door")
        assert late.next().payload == b"open"
        publisher.publish("status/door", b"shut")
        assert watcher.next().payload == b"shut"


def test_a_lone_node_with_certificates_operators_and_kill_9(tmp_path, watched, wires):
    authority = Authority(tmp_path / "tls")
    certificate, key = authority.issue("server")
    with ExitStack() as stack:
        secure_port, metrics_port = reserve_port(stack), reserve_port(stack)
        config = f"""
            mqtt.listeners.ssl.default = 127.0.0.1:{secure_port}
            mqtt.ssl_cert_login = true
            ssl_cert_login_from = common_name
            ssl_options.cacertfile = {authority.file}
            ssl_options.certfile = {certificate}
            ssl_options.keyfile = {key}
            ssl_options.verify = verify_peer
            prometheus.tcp.ip = 127.0.0.1
            prometheus.tcp.port = {metrics_port}
        """
        plugins = [MQTT, "rabbitmq_prometheus"]
        cluster = LocalCluster(tmp_path / "nodes", 1, config, plugins=plugins)
        (node,) = stack.enter_context(watched(cluster))

        def with_certificate(name):
            device = Device(secure_port, name, tls=authority.client_context(authority.issue(name)))
            stack.callback(device.vanish)
            return device

        assert with_certificate("stranger").code == 0x86
        sensor = with_certificate("guest")
        for topic, payload in (
            ("a", "old"),
            ("a", "kept"),
            ("b", "cleared"),
            ("b", ""),
            ("c", "end"),
        ):
            assert sensor.publish(topic, payload, retain=True) < 0x80
        rows = node.ctl_json("list_mqtt_connections", "client_id", "user", "protocol")
        assert rows == [{"client_id": "guest", "user": "guest", "protocol": "MQTT 5-0"}]
        metrics = requests.get(f"http://127.0.0.1:{metrics_port}/metrics", timeout=30).text
        assert 'rabbitmq_global_messages_received_total{protocol="mqtt50"} 5' in metrics
        assert 'queue_type="rabbit_mqtt_qos0_queue"' in metrics

        node.kill()
        node.start()
        late = wires(node)
        late.subscribe("+")
        assert [late.next().payload for _ in range(2)] == [b"kept", b"end"]
