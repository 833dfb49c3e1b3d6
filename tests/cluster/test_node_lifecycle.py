"""Stopping, starting and resetting the broker inside a running node."""

import pika
import pytest
from pika.exceptions import AMQPConnectionError

from tests.support.messaging import drain, eventually, publish, queue_exists
from warrenmq.testing.nodes import CtlError


def connect(node):
    return pika.BlockingConnection(pika.URLParameters(node.url))


def store(node, queue, body):
    with connect(node) as connection:
        channel = connection.channel()
        channel.queue_declare(queue, durable=True)
        channel.confirm_delivery()
        publish(channel, queue, body, delivery_mode=2)


def running_nodes(node):
    return sorted(node.ctl_json("cluster_status")["running_nodes"])


def test_stop_app_closes_amqp_and_start_app_brings_everything_back(warrenmq_node):
    store(warrenmq_node, "orders", b"one")
    for _ in range(2):
        warrenmq_node.ctl("stop_app")
    with pytest.raises(AMQPConnectionError):
        connect(warrenmq_node)
    assert warrenmq_node.name in warrenmq_node.ctl("status")
    for _ in range(2):
        warrenmq_node.ctl("start_app")
    with connect(warrenmq_node) as connection:
        assert drain(connection.channel(), "orders") == [b"one"]


def test_reset_empties_a_node_but_only_a_stopped_one(warrenmq_node):
    store(warrenmq_node, "orders", b"one")
    with pytest.raises(CtlError, match="stop_app"):
        warrenmq_node.ctl("reset")
    for verb in ("stop_app", "reset", "start_app"):
        warrenmq_node.ctl(verb)
    with connect(warrenmq_node) as connection:
        assert not queue_exists(connection, "orders")


def test_a_node_joins_and_leaves_as_rabbitmqs_guide_has_it(start_cluster):
    cluster = start_cluster(1)
    first, second = cluster[0], cluster.add_node(join=False)
    store(first, "orders", b"one")

    for command in (["stop_app"], ["reset"], ["join_cluster", "--ram", first.name], ["start_app"]):
        second.ctl(*command)
    assert running_nodes(first) == [first.name, second.name]
    with connect(second) as connection:
        assert drain(connection.channel(), "orders") == [b"one"]

    for verb in ("stop_app", "reset", "start_app"):
        second.ctl(verb)
    assert first.ctl_json("cluster_status")["ram_nodes"] == []
    assert running_nodes(second) == [second.name]


def test_a_node_that_waits_for_others_can_be_asked_and_stopped(start_cluster):
    disc, ram = start_cluster(["disc", "ram"])
    ram.stop()
    disc.stop()
    ram.start(wait=False)
    eventually(lambda: ram.run_ctl("status").returncode == 0, "the node to answer")
    with pytest.raises(AMQPConnectionError):
        connect(ram)
    ram.ctl("stop_app")
    ram.stop()
    assert ram.wait_for_exit() == 0


def test_a_frozen_node_is_missed_and_returns_by_itself(start_cluster):
    first, second = start_cluster(["disc", "ram"])
    second.freeze()
    eventually(lambda: f"lost the link to {second.name}: it was silent" in first.log(), "silence")
    second.thaw()
    eventually(lambda: len(running_nodes(first)) == 2, "the link to return")
    assert "it was silent" not in second.log()


def test_a_node_that_is_short_of_disk_blocks_publishers_on_every_node(start_cluster):
    cluster = start_cluster(1)
    full = cluster.add_node(ram=True, config="disk_free_limit.absolute = 1000000TB")
    events = []
    with connect(cluster[0]) as connection:
        connection.add_on_connection_blocked_callback(lambda _, f: events.append(f.method.reason))
        connection.add_on_connection_unblocked_callback(lambda *_: events.append("unblocked"))
        publish(connection.channel(), "nowhere", b"one")
        eventually(lambda: connection.process_data_events(0.01) or events, "connection.blocked")
        full.stop()
        eventually(lambda: connection.process_data_events(0.01) or events[1:], "the release")
    assert events == ["low on disk", "unblocked"]
