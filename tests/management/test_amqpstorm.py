"""AMQPStorm's management client, unchanged, against a cluster."""

import pika
import pytest
from amqpstorm.management import ApiError, ManagementApi

from tests.support.http_api import eventually


@pytest.fixture
def storm(shared):
    with ManagementApi(shared[0].management_url, "guest", "guest") as client:
        yield client


def test_cluster(storm, shared):
    assert storm.aliveness_test("/") == {"status": "ok"}
    assert storm.whoami()["tags"] == ["administrator"]
    assert storm.overview()["node"] == shared[0].name
    assert [(node["type"], node["running"]) for node in storm.nodes()] == [
        ("disc", True),
        ("ram", True),
    ]
    assert storm.healthchecks.get() == {"status": "ok"}


def test_topology_and_messages(storm, vhost):
    storm.exchange.declare("orders", "topic", vhost, durable=True)
    storm.queue.declare("eu.new", vhost, durable=True, arguments={"x-max-length": 5})
    storm.queue.bind("eu.new", "orders", "eu.*", vhost)
    assert storm.basic.publish("one", "eu.fr", "orders", vhost) == {"routed": True}
    assert storm.basic.publish("two", "us.ny", "orders", vhost) == {"routed": False}
    assert storm.queue.get("eu.new", vhost)["messages"] == 1
    assert [message.body for message in storm.basic.get("eu.new", vhost, requeue=True)] == ["one"]
    storm.queue.purge("eu.new", vhost)
    assert [(each["name"], each["messages"]) for each in storm.queue.list(vhost)] == [("eu.new", 0)]

    assert [each["routing_key"] for each in storm.exchange.bindings("orders", vhost)] == ["eu.*"]
    storm.queue.unbind("eu.new", "orders", "eu.*", vhost)
    assert storm.exchange.bindings("orders", vhost) == []
    assert len(storm.exchange.list(vhost, page_size=3)) == 8
    storm.exchange.delete("orders", vhost)
    storm.queue.delete("eu.new", vhost)
    with pytest.raises(ApiError) as refusal:
        storm.queue.declare("eu.new", vhost, passive=True)
    assert refusal.value.error_code == 404


def test_users_and_vhosts(storm):
    storm.virtual_host.create("a/b")
    storm.user.create("storm", "secret", tags="monitoring")
    storm.user.set_permission("storm", "a/b", configure_regex="^x")
    assert storm.user.get("storm")["tags"] == ["monitoring"]
    assert storm.user.get_permission("storm", "a/b")["configure"] == "^x"
    assert {each["user"] for each in storm.virtual_host.get_permissions("a/b")} == {
        "guest",
        "storm",
    }
    storm.user.delete_permission("storm", "a/b")
    assert storm.user.get_permissions("storm") == []
    storm.user.delete("storm")
    storm.virtual_host.delete("a/b")
    assert "a/b" not in [each["name"] for each in storm.virtual_host.list()]


def test_a_connection_on_another_node_is_listed_and_closed(storm, shared, vhost, channel):
    (connection,) = [each for each in storm.connection.list() if each["vhost"] == vhost]
    assert connection["node"] == shared[1].name
    assert connection["client_properties"]["capabilities"]["basic.nack"] is True
    assert storm.channel.get(f"{connection['name']} (1)")["number"] == 1
    storm.connection.close(connection["name"], reason="time to go")
    with pytest.raises(pika.exceptions.ConnectionClosedByBroker, match="time to go"):
        eventually(channel.connection.process_data_events)
