"""Tailing a queue or an exchange. The traffic is on one node, and the reader asks the other."""

import json
import subprocess

import pika
import pytest

from tests.support.http_api import Api, eventually, quoted
from warrenmq.core.broker.tails import KEPT_MAX_MESSAGES, TAILS_PER_USER_MAX


class Tail:
    def __init__(self, api, path, **limits):
        self.api, self.path = api, f"{path}/tail"
        self.page = api.post(self.path, **limits)

    def send(self, method):
        return self.api.send(method, f"{self.path}?cursor={quoted(self.page['cursor'])}")

    def read(self):
        self.page = self.send("GET").json()
        return self.page["messages"]

    def events(self, count):
        seen = []
        eventually(lambda: seen.extend(self.read()) or len(seen) >= count)
        return [(each["event"], each["payload"]) for each in seen]


@pytest.fixture
def tail(api):
    started = []

    def start(path, client=api, **limits):
        started.append(Tail(client, path, **limits))
        return started[-1]

    yield start
    for each in started:
        if each.page.get("cursor"):
            each.send("DELETE")


@pytest.fixture
def channel(channel):
    channel.confirm_delivery()
    return channel


@pytest.mark.parametrize("arguments", [{}, {"x-queue-type": "quorum"}, {"x-partitions": 2}])
def test_a_queue_shows_what_comes_and_goes_for_clients_already_at_work(
    shared, vhost, channel, tail, arguments
):
    channel.queue_declare("q", durable=True, arguments=arguments)
    channel.queue_declare("other")
    deliveries = channel.consume("q", auto_ack=True)
    channel.basic_publish("", "q", b"before")
    next(deliveries)
    watch = tail(f"queues/{vhost}/q")
    channel.basic_publish("", "other", b"elsewhere")
    channel.basic_publish("", "q", b"during", pika.BasicProperties(headers={"n": 1}))
    method, _, body = next(deliveries)
    assert (body, method.redelivered) == (b"during", False)
    published, delivered = watch.read()
    assert (published["event"], delivered["event"]) == ("publish", "deliver")
    for each in (published, delivered):
        assert (each["payload"], each["queues"], each["user"]) == ("during", ["q"], "guest")
        assert (each["node"], each["headers"][0]["value"]) == (shared[1].name, "1")
    assert watch.send("DELETE").status_code == 204
    channel.basic_publish("", "q", b"after")
    assert next(deliveries)[2] == b"after"
    assert watch.read() == []
    assert watch.page["unwatched"] == [node.name for node in shared]


def test_an_exchange_shows_what_reaches_it_by_any_way(shared, api, vhost, channel, tail):
    channel.exchange_declare("inner", "fanout")
    channel.exchange_declare("outer", arguments={"alternate-exchange": "inner"})
    channel.exchange_declare("late", "x-delayed-message", arguments={"x-delayed-type": "fanout"})
    channel.exchange_bind("inner", "late")
    channel.queue_declare("dying", arguments={"x-dead-letter-exchange": "outer", "x-max-length": 0})
    watch = tail(f"exchanges/{vhost}/inner")
    channel.basic_publish("outer", "", b"unroutable")
    assert watch.events(1) == [("publish", "unroutable")]
    # Any node can go on with it.
    watch.api = Api(shared[1])
    api.publish(vhost, "dying", "dead")
    assert watch.events(1) == [("dead_letter", "dead")]
    channel.basic_publish("late", "", b"late", pika.BasicProperties(headers={"x-delay": 1}))
    assert watch.events(1) == [("delay_over", "late")]
    transactional = channel.connection.channel()
    transactional.tx_select()
    for body, end in ((b"undone", transactional.tx_rollback), (b"done", transactional.tx_commit)):
        transactional.basic_publish("inner", "", body)
        end()
    assert watch.events(1) == [("publish", "done")]


def test_it_is_bounded_and_says_what_it_skipped(vhost, channel, tail):
    path = f"exchanges/{vhost}/amq.fanout"
    whole = tail(path, truncate=3)
    counted, timed = tail(path, count=2), tail(f"exchanges/{vhost}/amq.direct", seconds=1)
    unconfirmed = channel.connection.channel()
    for _ in range(KEPT_MAX_MESSAGES + 50):
        unconfirmed.basic_publish("amq.fanout", "", b"abcdef")
    unconfirmed.close()
    assert [(m["payload"], m["payload_bytes"]) for m in whole.read()] == [("abc", 6)] * 250
    assert whole.page["skipped"] == 50
    assert len(counted.read()) == 2
    assert (counted.page["cursor"], counted.page["ended_by"]) == (None, "count")
    eventually(lambda: timed.read() or timed.page["ended_by"] == "seconds")
    # An answer that is lost on its way.
    channel.basic_publish("amq.fanout", "", b"")
    whole.send("GET")
    assert (whole.read(), whole.page["skipped"]) == ([], 1)


def test_a_user_sees_only_what_they_could_have_consumed(api, vhost, channel, tail):
    client = api.add_user("watcher", "management", vhost, "", "", "^mine|^amq")
    api.put(f"topic-permissions/{vhost}/watcher", exchange="amq.topic", write="", read="^mine")
    for name in ("mine", "theirs"):
        channel.queue_declare(name)
    channel.queue_declare("mine-exclusive", exclusive=True)
    assert client.send("POST", f"queues/{vhost}/theirs/tail").status_code == 401
    assert "exclusive" in client.send("POST", f"queues/{vhost}/mine-exclusive/tail").text
    for exchange, name, withheld in (("amq.topic", "amq.topic", 1), ("", "amq.default", 2)):
        watch = tail(f"exchanges/{vhost}/{name}", client)
        for key in ("mine", "theirs", "mine-exclusive")[: 1 + withheld]:
            channel.basic_publish(exchange, key, b"")
        (seen,) = watch.read()
        assert (seen["routing_key"], watch.page["withheld"]) == ("mine", withheld)
        assert "connection" not in seen
    api.put(f"permissions/{vhost}/watcher", configure="", write="", read="")
    assert watch.send("GET").status_code == 401


def test_the_default_exchange_shows_only_what_reached_the_users_queues(api, vhost, channel, tail):
    def send(key, exchange="", **headers):
        channel.basic_publish(exchange, key, b"secret", pika.BasicProperties(headers=headers))

    many = [f"mine-{number}" for number in range(20)]
    for name in ("mine", "theirs", *many):
        channel.queue_declare(name)
    channel.exchange_declare("closed", arguments={"alternate-exchange": ""})
    channel.queue_declare("dying", arguments={"x-dead-letter-exchange": "", "x-max-length": 0})
    channel.queue_bind("dying", "closed", "mine-dead")
    channel.basic_consume("amq.rabbitmq.reply-to", lambda *_: None, auto_ack=True)
    channel.basic_publish("", "theirs", b"", pika.BasicProperties(reply_to="amq.rabbitmq.reply-to"))
    reply_name = channel.basic_get("theirs", auto_ack=True)[1].reply_to
    client = api.add_user("default-watcher", "management", vhost, "", "", "^mine|^amq")
    watch = tail(f"exchanges/{vhost}/amq.default", client)

    send(reply_name)
    send("mine-missing", BCC=[reply_name])
    send("mine", CC=["theirs"])
    send("mine", BCC=[*many, "theirs"])
    send("mine-unbound", "closed")
    send("mine-dead", "closed")
    channel.queue_declare("mine-exclusive", exclusive=True)
    send("mine-exclusive")
    channel.queue_delete("mine-exclusive")
    channel.basic_publish("", "mine", b"open")

    shown, withheld = [], []

    def is_all_read():
        shown.extend(each["payload"] for each in watch.read())
        withheld.append(watch.page["withheld"])
        return len(shown) + sum(withheld) >= 8

    eventually(is_all_read)
    assert (shown, sum(withheld)) == (["open"], 7)


def test_a_queue_withholds_what_an_exclusive_one_of_its_name_had(vhost, channel, tail):
    channel.queue_declare("q")
    watch = tail(f"queues/{vhost}/q")
    for body, exclusive in ((b"secret", True), (b"open", False)):
        channel.queue_delete("q")
        channel.queue_declare("q", exclusive=exclusive)
        channel.basic_publish("", "q", body)
        channel.basic_get("q", auto_ack=True)
    assert ([each["payload"] for each in watch.read()], watch.page["withheld"]) == (["open"] * 2, 2)


def test_bad_requests_name_their_cause(api, vhost, tail):
    path = f"exchanges/{vhost}/amq.topic"
    for body, cause in (({"seconds": 601}, "seconds"), ({"count": 0}, "count"), ({"n": 1}, "`n`")):
        reply = api.send("POST", f"{path}/tail", body)
        assert (reply.status_code, cause in reply.text) == (400, True)
    for cursor in ("", "é", "AAAA"):
        assert "cursor" in api.send("GET", f"{path}/tail?cursor={cursor}").json()["reason"]
    assert api.send("POST", f"queues/{vhost}/missing/tail").status_code == 404
    client = api.add_user("greedy", "management", vhost)
    for _ in range(TAILS_PER_USER_MAX):
        tail(path, client)
    assert "stop one first" in client.send("POST", f"{path}/tail").text
    assert tail(path).page["cursor"]


def test_warrenctl_prints_a_line_for_each_message(shared, vhost, channel):
    node = shared[0]
    command = [node.python, "-m", "warrenmq.cli.ctl", "-n", node.name, "-p", vhost, "tail"]
    command += ["exchange", "amq.fanout", "--count", "1"]
    with subprocess.Popen(command, env=node.environment, stdout=subprocess.PIPE, text=True) as ctl:
        assert ctl.stdout.readline().startswith("Tailing exchange")
        channel.basic_publish("amq.fanout", "k", b"two\nlines\x1b")
        line, ending = ctl.stdout.read().splitlines()
    cells = ["publish", "amq.fanout", "k", "[]", "10 B", r"two\012lines\033"]
    assert line.split("\t")[1:] == cells
    assert (ending, ctl.returncode) == ("Ended by --count: 1 shown, 0 skipped.", 0)


def test_the_http_api_switches_the_firehose_and_is_traced_itself(api, vhost, channel):
    channel.queue_declare("traces")
    channel.queue_bind("traces", "amq.rabbitmq.trace", "#")
    long_name = "é" * 127
    channel.queue_declare(long_name)
    api.put(f"vhosts/{vhost}", tracing=True)
    api.put(f"vhosts/{vhost}", description="tracing is left as it is")
    assert api.get(f"vhosts/{vhost}")["tracing"] is True
    assert "tracing" not in json.dumps(api.get("definitions")["vhosts"]).replace("tracing is", "")
    api.publish(vhost, long_name, "huge", headers={"padding": "x" * 130_500})
    api.take(vhost, long_name)
    api.put(f"vhosts/{vhost}", tracing=False)
    api.publish(vhost, long_name, "unseen")
    traces = api.take(vhost, "traces")
    assert [each["routing_key"] for each in traces] == ["publish.", f"deliver.{'é' * 123}"]
    assert traces[0]["properties"]["headers"]["headers_left_out"] == ["properties"]


def test_a_tail_and_the_firehose_outlast_a_failover(start_cluster):
    survivor, leader = start_cluster(["disc", "ram"])
    api = Api(survivor)
    api.put("policies/%2F/ha", pattern="", definition={"ha-mode": "all"})
    for name in ("q", "traces"):
        api.put(f"queues/%2F/{name}", durable=True, node=leader.name)
    api.post("bindings/%2F/e/amq.rabbitmq.trace/q/traces", routing_key="#")
    api.put("vhosts/%2F", tracing=True)
    eventually(lambda: api.get("cluster-map")["health"] == {"down": 0, "degraded": 0})
    watch = Tail(Api(leader), "queues/%2F/q")
    leader.kill()
    watch.api = api
    api.publish("%2F", "q", "without")
    assert watch.events(1) == [("publish", "without")]
    assert watch.page["unwatched"] == [leader.name]
    leader.start()
    eventually(lambda: watch.read() or not watch.page["unwatched"])
    Api(leader).publish("%2F", "q", "back")
    assert watch.events(1) == [("publish", "back")]
    eventually(lambda: api.payloads("%2F", "traces") == ["without", "back"])
