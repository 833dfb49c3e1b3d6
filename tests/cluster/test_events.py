"""The event exchange and the audit log, on real nodes."""

import json
import tarfile
import time
from collections import Counter
from functools import partial
from pathlib import Path

import pika
import pytest

from tests.support.audit import audit_lines, await_line
from tests.support.http_api import Api
from tests.support.messaging import await_message, eventually, get, publish, unique
from tests.support.operating import run_ctl_in_process
from warrenmq.core.broker.events.audit import LINES_PER_ADDRESS
from warrenmq.server.links.cookie import COOKIE_VARIABLE
from warrenmq.testing.nodes import LocalCluster

EXCHANGE = "amq.rabbitmq.event"
PLUGIN = {"RABBITMQ_ENABLED_PLUGINS": "rabbitmq_management,rabbitmq_event_exchange"}
WHO = "user_who_performed_action"


def add_node(cluster, config="", environment=PLUGIN):
    node = cluster.add_node(config=config, environment=environment)
    node.run_ctl = partial(run_ctl_in_process, node)
    return node


def connect(node, user="guest", password="guest", vhost="/", **properties):
    credentials = pika.PlainCredentials(user, password)
    return pika.BlockingConnection(
        pika.ConnectionParameters(
            "127.0.0.1", node.port, vhost, credentials, client_properties=properties
        )
    )


class Subscriber:
    def __init__(self, connection, *keys, **arguments):
        self.channel, self.queue = connection.channel(), unique("events")
        self.channel.queue_declare(self.queue, durable=True, arguments=arguments)
        for key in keys:
            self.channel.queue_bind(self.queue, EXCHANGE, key)

    def until(self, key, **wanted):
        """Each event as (key, headers), up to and including that one."""
        events = []
        while not (events and events[-1][0] == key and wanted.items() <= events[-1][1].items()):
            message = await_message(self.channel, self.queue)
            events.append((message.method.routing_key, message.headers))
        return events

    def next(self, key, **wanted):
        return self.until(key, **wanted)[-1][1]


@pytest.fixture(scope="module")
def cluster(watched, tmp_path_factory):
    with watched(LocalCluster(tmp_path_factory.mktemp("events"), 0)) as cluster:
        for _ in range(3):
            add_node(cluster)
        eventually(lambda: len(cluster[0].voters()) == 3, "three voters", 60)
        yield cluster


@pytest.fixture
def subscribe(cluster):
    """On the last node, while the tests act on the others."""
    subscribers = []
    with connect(cluster[2]) as connection:

        def start(*keys):
            subscribers.append(Subscriber(connection, *keys))
            return subscribers[-1]

        yield start
        for each in subscribers:
            each.channel.queue_delete(each.queue)


def test_a_deleted_queue_is_published_as_rabbitmq_does(cluster, subscribe):
    events, name = subscribe("queue.deleted"), unique("doomed")
    with connect(cluster[1]) as connection:
        connection.channel().queue_declare(name)
        connection.channel().queue_delete(name)
    message = await_message(events.channel, events.queue)
    assert (message.method.exchange, message.body) == (EXCHANGE, b"")
    assert message.properties.delivery_mode == 2
    assert message.properties.timestamp == message.headers.pop("timestamp_in_ms") // 1000
    assert message.properties.timestamp == pytest.approx(time.time(), abs=600)
    assert message.headers == {
        "name": name,
        "vhost": "/",
        "type": "rabbit_classic_queue",
        WHO: "guest",
    }


def test_a_connections_life_is_published_in_order(cluster, subscribe):
    events, name = subscribe("#"), unique("life")
    with connect(cluster[1], connection_name=name) as connection:
        channel = connection.channel()
        channel.queue_declare(name, exclusive=True, arguments={"x-max-length": 3})
        channel.queue_bind(name, "amq.topic", "k")
        channel.basic_qos(prefetch_count=7)
        channel.basic_consume(name, print, consumer_tag="tag")
    events.until("user.authentication.success", name="guest")
    seen = events.until("connection.closed", user_provided_name=name)
    assert [key for key, _ in seen] == [
        "connection.created",
        "channel.created",
        "queue.created",
        "binding.created",
        "consumer.created",
        "consumer.deleted",
        "channel.closed",
        "queue.deleted",
        "binding.deleted",
        "connection.closed",
    ]
    by_key = dict(seen)
    opened, queue, consumer = (by_key[f"{k}.created"] for k in ("connection", "queue", "consumer"))
    assert (opened["peer_host"], opened["protocol"]) == ("{127,0,0,1}", "{0,9,1}")
    assert (opened["node"], opened["user"], opened["vhost"]) == (cluster[1].name, "guest", "/")
    assert queue["arguments"] == ['{<<"x-max-length">>,signedint,3}']
    assert queue["owner_pid"] == opened["pid"] == by_key["channel.created"]["connection"]
    assert (consumer["queue"], consumer["prefetch_count"]) == (name, 7)
    assert consumer["channel"] == by_key["channel.closed"]["pid"]
    assert by_key["queue.deleted"][WHO] == "rmq-internal"


def test_each_change_is_published_and_logged_once_in_the_cluster(cluster, subscribe):
    events, prefix = subscribe("exchange.created"), unique("once")
    for node in cluster:
        with connect(node) as connection:
            for name in (f"{prefix}-{node.name}", f"{prefix}-shared"):
                connection.channel().exchange_declare(name, durable=True)
    # Each node's events keep their order, so any repeat would come before these.
    for node in cluster:
        Api(node).put(f"exchanges/%2F/{prefix}-last-{node.name}", type="direct")
    seen = Counter()
    while not all(seen[f"{prefix}-last-{node.name}"] for node in cluster):
        seen[events.next("exchange.created")["name"]] += 1
    logged = [line["name"] for node in cluster for line in audit_lines(node, "exchange.created")]
    assert list(seen.values()) == [1] * 7
    assert Counter(name for name in logged if name.startswith(prefix)) == seen


def test_operators_changes_have_rabbitmqs_keys_and_no_secret(cluster, subscribe):
    node, events = cluster[1], subscribe("#")
    steps = [
        ("add_user u first-s3cret", "user.created"),
        ("change_password u second-s3cret", "user.password.changed"),
        ("clear_password u", "user.password.cleared"),
        ("set_user_tags u monitoring", "user.tags.set"),
        ('set_user_limits u {"max-channels":3}', "user.limits.set"),
        ("clear_user_limits u all", "user.limits.cleared"),
        ("add_vhost v", "vhost.created"),
        ("update_vhost_metadata v --description d", "vhost.updated"),
        ('set_vhost_limits -p v {"max-queues":3}', "vhost.limits.set"),
        ("clear_vhost_limits -p v", "vhost.limits.cleared"),
        ("set_permissions -p v u a b c", "permission.created"),
        ("set_topic_permissions -p v u e a b", "topic.permission.created"),
        ("clear_topic_permissions -p v u", "topic.permission.deleted"),
        ("clear_permissions -p v u", "permission.deleted"),
        ('set_policy -p v p ^q {"max-length":5}', "policy.set"),
        ("clear_policy -p v p", "policy.cleared"),
        ('set_operator_policy -p v p ^q {"max-length":5}', "parameter.set"),
        ("clear_operator_policy -p v p", "operator.policy.cleared"),
        ('set_global_parameter g "amqp://u:third-s3cret@host"', "parameter.set"),
        ("clear_global_parameter g", "parameter.cleared"),
        ("delete_vhost v", "vhost.deleted"),
        ("delete_user u", "user.deleted"),
    ]
    before, published = len(audit_lines(node)), []
    for command, key in steps:
        node.ctl(*command.split())
        published += events.until(key, **{WHO: "rmq-cli"})
    logged = audit_lines(node)[before:]
    assert [line["key"] for line in logged] == [key for _, key in steps]
    assert {(x["by"], x["via"], x["from"]) for x in logged} == {
        ("rmq-cli", "warrenctl", "127.0.0.1")
    }
    assert dict(published)["permission.created"]["write"] == "b"
    assert "s3cret" not in f"{published} {node.log()}"


def test_each_way_in_names_its_user(cluster):
    node, name = cluster[1], unique("q")
    ann = Api(node).add_user("ann", "administrator", "%2F")
    ann.put(f"queues/%2F/{name}", durable=True)
    assert await_line(node, "queue.created", name=name, by="ann", via="http")["from"] == "127.0.0.1"
    with connect(node, "ann", "secret") as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        publish(channel, name, b"1", b"2")
        channel.queue_purge(name)
    purge = await_line(node, "queue.purged", name=name, by="ann", via="amqp", messages=2)
    assert purge["connection"].endswith(f" -> 127.0.0.1:{node.port}")
    ann.post("definitions", users=[{"name": "imported", "password": "s3cret", "tags": ""}])
    await_line(node, "user.created", name="imported", by="ann", via="http")
    await_line(node, "definitions.imported", by="ann")
    exported = ann.get("definitions")
    await_line(node, "definitions.exported", by="ann")
    assert not any(user["password_hash"] in node.log() for user in exported["users"])
    # The queue's leader makes a conditional deletion.
    with connect(cluster[0], "ann", "secret") as connection:
        connection.channel().queue_delete(name, if_empty=True)
    await_line(node, "queue.deleted", name=name, by="ann", via="amqp")


def test_refused_logins_are_logged_and_published(cluster, subscribe):
    node, events = cluster[0], subscribe("user.authentication.failure")
    forger = 'x", "by": "root"}\n2030-01-01 00:00:00 [info] audit: user.deleted {"by": "root"}'
    with pytest.raises(pika.exceptions.ProbableAuthenticationError):
        connect(node, forger, "wrong-s3cret")
    assert Api(node, ("eve", "wrong-s3cret")).send("GET", "overview").status_code == 401
    for name, via in ((forger, "amqp"), ("eve", "http")):
        line = await_line(node, "user.authentication.failure", by=name, via=via)
        assert (line["from"], "invalid credentials" in line["reason"]) == ("127.0.0.1", True)
        assert events.next("user.authentication.failure", name=name)["peer_host"] == "{127,0,0,1}"
    assert audit_lines(node, by="root") == []
    assert "s3cret" not in node.log()


def test_a_user_who_may_not_enter_is_logged(cluster):
    node = cluster[0]
    outsider = Api(node).add_user("outsider", "")
    with pytest.raises(pika.exceptions.ProbableAccessDeniedError):
        connect(node, "outsider", "secret")
    assert outsider.send("GET", "overview").status_code == 401
    for via in ("amqp", "http"):
        await_line(node, "user.access.refused", by="outsider", via=via)


def test_a_wrong_cookie_is_logged(cluster, monkeypatch):
    node = cluster[0]
    monkeypatch.setattr(node, "environment", {**node.environment, COOKIE_VARIABLE: "a" * 32})
    assert node.run_ctl("list_users").returncode != 0
    eventually(lambda: audit_lines(node, "user.authentication.failure", via="cluster port"), "it")


def test_an_alarm_is_published_by_its_own_node(cluster, subscribe):
    node, events = cluster[0], subscribe("alarm.*")
    node.ctl("set_vm_memory_high_watermark", "0")
    node.ctl("set_vm_memory_high_watermark", "0.9")
    seen = events.until("alarm.cleared")
    assert [(key, each["source"], each["node"]) for key, each in seen] == [
        ("alarm.set", "memory", node.name),
        ("alarm.cleared", "memory", node.name),
    ]
    await_line(node, "node.memory.limit.set", limit=0.9, by="rmq-cli")


def test_clients_cannot_publish_events(cluster):
    with connect(cluster[0]) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        with pytest.raises(pika.exceptions.ChannelClosedByBroker, match="403"):
            publish(channel, "user.deleted", b"", exchange=EXCHANGE)


def test_events_go_on_when_their_queue_and_the_coordinator_fail_over(cluster):
    doomed, actor, reader = cluster
    with connect(doomed) as connection:
        events = Subscriber(connection, "vhost.created", **{"x-queue-type": "quorum"})
    actor.ctl("add_vhost", "before")
    doomed.kill()
    eventually(lambda: actor.run_ctl("add_vhost", "after").returncode == 0, "a commit", 60)
    with connect(reader) as connection:
        events.channel = connection.channel()
        seen = events.until("vhost.created", name="after")
        assert [each["name"] for _, each in seen] == ["before", "after"]
        assert get(events.channel, events.queue) is None
    doomed.start()


def test_a_chosen_vhost_and_a_binding_from_the_definitions(watched, tmp_path):
    binding = {"source": EXCHANGE, "destination": "log", "destination_type": "queue"}
    file = tmp_path / "definitions.json"
    definitions = {
        "permissions": [{"user": "guest", "configure": ".*", "write": ".*", "read": ".*"}],
        "queues": [{"name": "log", "durable": True}],
        "bindings": [{**binding, "routing_key": "user.created"}],
    }
    in_ops = {key: [{**rows[0], "vhost": "ops"}] for key, rows in definitions.items()}
    users = [{"name": "guest", "password": "guest", "tags": ""}]
    file.write_text(json.dumps({"vhosts": [{"name": "/"}], "users": users, **in_ops}))
    with watched(LocalCluster(tmp_path / "nodes", 0)) as cluster:
        node = add_node(cluster, f"event_exchange.vhost = ops\nload_definitions = {file}")
        await_line(node, "queue.created", name="log", via="configuration")
        node.ctl("add_user", "first", "secret")
        node.ctl("stop_app")
        node.ctl("start_app")
        node.ctl("add_user", "second", "secret")
        with connect(node, vhost="ops") as connection:
            names = [await_message(connection.channel(), "log").headers["name"] for _ in range(3)]
        assert names == ["guest", "first", "second"]
        assert EXCHANGE not in node.ctl("list_exchanges")
        node.ctl("delete_vhost", "ops")
        node.ctl("add_vhost", "ops")
        eventually(lambda: EXCHANGE in node.ctl("list_exchanges", "-p", "ops"), "the exchange")


def test_without_the_plugin_churn_is_still_audited_within_its_allowance(watched, tmp_path):
    with watched(LocalCluster(tmp_path, 0)) as cluster:
        node = add_node(cluster, environment={})
        assert EXCHANGE not in node.ctl("list_exchanges")
        with connect(node) as connection:
            channel = connection.channel()
            for _ in range(3 * LINES_PER_ADDRESS):
                channel.queue_declare("", exclusive=True)
            channel.queue_declare("lasting", durable=True)
        node.ctl("stop_app")
        await_line(node, "queue.created", name="lasting")
        written = [line for line in audit_lines(node) if line["key"].startswith("queue.")]
        skipped = sum(line["count"] for line in audit_lines(node, "lines.skipped"))
        assert skipped > 0
        assert len(written) + skipped == 6 * LINES_PER_ADDRESS + 1


def test_the_audit_log_can_be_limited_to_refusals(watched, tmp_path):
    with watched(LocalCluster(tmp_path, 0)) as cluster:
        node = add_node(cluster, "log.audit.level = warning")
        node.ctl("add_vhost", "quiet")
        Api(node, ("eve", "wrong")).send("GET", "overview")
        assert [line["by"] for line in eventually(lambda: audit_lines(node), "a line")] == ["eve"]


def test_the_exchange_waits_for_the_feature_level(watched, tmp_path):
    archive = min((Path(__file__).parents[1] / "fixtures").glob("data-folder-*.tar.gz"))
    with watched(LocalCluster(tmp_path, 0)) as cluster:
        hold = "feature_flags.auto_enable = false"
        node = cluster.add_node(config=hold, environment=PLUGIN, start=False)
        node.run_ctl = partial(run_ctl_in_process, node)
        with tarfile.open(archive) as files:
            files.extractall(node.data_dir, filter="data")
        node.start()
        assert f"{EXCHANGE} is not declared until" in node.log()
        assert EXCHANGE not in node.ctl("list_exchanges")
        node.ctl("enable_feature_flag", "all")
        eventually(lambda: EXCHANGE in node.ctl("list_exchanges"), "the exchange")
