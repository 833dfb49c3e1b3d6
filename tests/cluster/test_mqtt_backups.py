"""MQTT's retained messages in a backup."""

import json
from contextlib import closing

from tests.cluster.test_backups import add_vhost, ctl
from tests.support.mqtt_clients import PUBACK, MqttWire
from warrenmq.testing.nodes import LocalCluster

MQTT = "rabbitmq_mqtt"


def test_retained_messages_are_restored(tmp_path, watched):
    path = str(tmp_path / "backup.wmq")
    with watched(LocalCluster(tmp_path, 1, plugins=[MQTT])) as cluster:
        (node,) = cluster
        with closing(MqttWire(node.port_of(MQTT))) as wire:
            wire.connect()
            for topic, payload in [("a", b"old"), ("b", b"gone"), ("b", b""), ("a", b"new")]:
                wire.publish(f"s/{topic}", payload, 1, 1, retain=True)
                wire.expect_ack(PUBACK)
            wire.publish("s/c", b"last", 1, 1, retain=True)
            wire.expect_ack(PUBACK)
        ctl(node, "backup", "-p", "/", path)
        vhost = add_vhost(node)
        ctl(node, "restore", "-p", vhost, path)
        assert "and 0 messages" in ctl(node, "restore", "-p", vhost, path)
        port = node.port_of(MQTT)
        ctl(node, "set_global_parameter", "mqtt_port_to_vhost_mapping", json.dumps({port: vhost}))
        ctl(node, "purge_queue", "amq.mqtt.retained")
        with closing(MqttWire(port)) as wire:
            wire.connect()
            wire.subscribe("s/#")
            assert [wire.next().payload, wire.next().payload] == [b"new", b"last"]
