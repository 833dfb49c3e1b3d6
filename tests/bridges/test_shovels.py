"""What a shovel moves, and how, between every kind of end."""

import json

import pytest
import requests

from tests.bridges.proxy import Proxy
from tests.support.messaging import (
    Consumer,
    await_message,
    bodies,
    drain,
    eventually,
    numbered,
    publish,
)
from tests.support.operating import run_ctl_in_process

WAYS = ("local", "remote")
either_way = pytest.mark.parametrize("way", WAYS)


def take(site, queue, count):
    with site.connection.channel() as channel:
        return Consumer(channel, queue, auto_ack=True).take(count)


@pytest.mark.parametrize("mode", ["on-confirm", "on-publish", "no-ack"])
@pytest.mark.parametrize("source", WAYS)
@pytest.mark.parametrize("destination", WAYS)
def test_every_message_is_moved_once_and_in_order(here, there, source, destination, mode):
    sent = [*numbered(150), b"", bytes(range(256)) * 1500, b"last"]
    here.declare("out", *sent)
    ends = {"src_uri": here.uri(source), "dest_uri": there.uri(destination)}
    here.set_shovel(**ends, src_queue="out", dest_queue="in", ack_mode=mode, prefetch_count=20)

    status = here.await_shovel(lambda row: row["forwarded"] == len(sent))
    assert (status["state"], status["pending"], status["dest_queue"]) == ("running", 0, "in")
    assert bodies(take(there, "in", len(sent))) == sent
    here.clear_shovel()
    eventually(lambda: not here.api.get(f"queues/{here.vhost}/out")["messages"], "the last acks")
    assert there.depth("in") == 0


@either_way
def test_more_than_a_pump_may_hold_gets_through(here, there, way):
    sent = [bytes([number]) * 1_000_000 for number in range(12)]
    here.declare("out", *sent)
    here.set_shovel(
        src_uri=here.uri(way), dest_uri=there.uri(way), src_queue="out", dest_queue="in"
    )
    there.await_depth("in", len(sent))
    assert drain(there.channel, "in") == sent


def test_a_partitioned_queue_is_emptied_into_many_queues(here):
    here.declare("out", *numbered(100), **{"x-partitions": 3})
    queues = [f"in-{number}" for number in range(20)]
    for queue in queues:
        here.channel.queue_declare(queue)
        here.channel.queue_bind(queue, "amq.fanout")
    here.set_shovel(src_queue="out", dest_exchange="amq.fanout", src_prefetch_count=10)
    here.await_shovel(lambda row: row["forwarded"] == 100)
    assert {here.depth(queue) for queue in queues} == {100}


@either_way
def test_a_stream_is_read_from_the_offset_in_the_consumers_arguments(here, way):
    stream = {"x-queue-type": "stream"}
    here.declare("out", *numbered(10), **stream)
    keys = {"src_consumer_args": {"x-stream-offset": 4}, "dest_queue_args": stream}
    here.set_shovel(src_uri=here.uri(way), src_queue="out", dest_queue="in", **keys)
    here.await_shovel(lambda row: row["forwarded"] == 6)
    reader = Consumer(here.channel, "in", prefetch=10, arguments={"x-stream-offset": "first"})
    assert bodies(reader.take(6)) == numbered(10)[4:]


def test_what_is_not_a_broker_is_named_as_such(here):
    port = here.node.management_url.rpartition(":")[2]
    here.set_shovel(dest_uri=here.uri("remote", port), src_queue="out", reconnect_delay=0)
    assert f"127.0.0.1:{port}" in here.await_shovel("terminated")["reason"]


def test_missing_queues_are_declared_and_others_are_taken_as_they_are(here):
    here.declare("out", **{"x-max-length": 7})
    arguments = {"src_queue_args": {"x-max-length": 1}, "dest_queue_args": {"x-max-length": 9}}
    here.set_shovel(src_queue="out", dest_queue="in", **arguments)
    here.await_shovel()
    queues = {row["name"]: row for row in here.api.get(f"queues/{here.vhost}")}
    assert [queues[name]["arguments"]["x-max-length"] for name in ("out", "in")] == [7, 9]
    assert queues["in"]["durable"]


@either_way
def test_a_predeclared_queue_is_waited_for(here, way):
    here.declare("out", b"one")
    here.set_shovel(dest_uri=here.uri(way), src_queue="out", dest_queue="in", dest_predeclared=True)
    assert here.await_reason("no queue 'in'")["state"] == "terminated"
    assert here.depth("out") == 1
    here.declare("in")
    here.await_depth("in", 1)


@pytest.mark.parametrize(
    ("keys", "exchange", "key"),
    [
        ({}, "amq.topic", "a.b"),
        ({"dest_exchange": "amq.fanout"}, "amq.fanout", "a.b"),
        ({"dest_exchange_key": "c"}, "amq.topic", "c"),
        ({"dest_exchange": "amq.fanout", "dest_exchange_key": "c"}, "amq.fanout", "c"),
    ],
)
def test_what_is_not_given_of_an_address_stays(here, there, keys, exchange, key):
    there.declare("in")
    there.channel.queue_bind("in", exchange, "#")
    here.set_shovel(src_exchange="amq.topic", src_exchange_key="a.*", dest_uri=there.uri(), **keys)
    here.await_shovel()
    publish(here.channel, "b.b", b"passed over", exchange="amq.topic")
    publish(here.channel, "a.b", b"wanted", exchange="amq.topic")
    got = await_message(there.channel, "in")
    assert (got.body, got.method.exchange, got.method.routing_key) == (b"wanted", exchange, key)


@either_way
def test_an_exchanges_messages_wait_for_a_destination_that_is_down(here, there, way):
    def buffers():
        return [row["name"] for row in here.api.get(f"queues/{here.vhost}")]

    with Proxy(there.node.port) as proxy:
        proxy.cut()
        ends = {"src_uri": here.uri(way), "dest_uri": there.uri("remote", proxy.port)}
        here.set_shovel(**ends, src_exchange="amq.fanout", dest_queue="in")
        here.await_reason(f"127.0.0.1:{proxy.port}")
        publish(here.channel, "", *numbered(5), exchange="amq.fanout")
        here.set_shovel(**ends, src_exchange="amq.fanout", dest_queue="in", prefetch_count=1)
        proxy.heal()
        there.await_depth("in", 5)
        assert len(buffers()) == 1
        here.clear_shovel()
        eventually(lambda: not buffers(), "the shovel's own queue to go")


def test_headers_name_each_hop_and_properties_are_replaced(here, there):
    here.declare("out")
    here.fill("out", b"one", headers={"mine": 1}, app_id="old", message_id="kept")
    for name, ends in {
        "first": {"src_queue": "out", "dest_queue": "between"},
        "second": {"src_queue": "between", "dest_queue": "in", "dest_uri": there.uri("remote")},
    }.items():
        changes = {"dest_publish_properties": {"app_id": name, "priority": 3}}
        here.set_shovel(
            name, **ends, **changes, dest_add_forward_headers=True, add_timestamp_header=True
        )
    there.await_depth("in", 1)

    got = await_message(there.channel, "in")
    given = got.properties
    assert (given.app_id, given.priority, given.message_id) == ("second", 3, "kept")
    assert got.headers["mine"] == 1
    assert got.headers["x-shovelled-timestamp"] > 0
    second, first = got.headers["x-shovelled"]
    assert first["shovel-name"] == "first"
    assert second == {
        "shovelled-by": here.api.get("cluster-name")["name"],
        "shovel-type": "dynamic",
        "shovel-name": "second",
        "shovel-vhost": here.vhost,
        "src-uri": f"amqp:///{here.vhost}",
        "dest-uri": f"amqp://127.0.0.1:{there.node.port}/{there.vhost}",
        "src-queue": "between",
        "dest-queue": "in",
    }


@either_way
@pytest.mark.parametrize(("after", "moved"), [(0, 0), (7, 7), ("queue-length", 20)])
def test_a_shovel_deletes_itself_after_its_messages(here, way, after, moved):
    here.declare("out", *numbered(20))
    keys = {"src_delete_after": after, "src_prefetch_count": 3}
    here.set_shovel(src_uri=here.uri(way), src_queue="out", dest_queue="in", **keys)
    eventually(lambda: not here.api.get(f"parameters/shovel/{here.vhost}"), "it to go")
    here.await_depth("out", 20 - moved)
    assert drain(here.channel, "in") == numbered(moved)
    assert drain(here.channel, "out") == numbered(20)[moved:]


@either_way
def test_what_a_full_queue_refuses_stays_at_the_source(here, there, way):
    here.declare("out", *numbered(30), **{"x-queue-type": "quorum", "x-delivery-limit": 1})
    there.declare("in", **{"x-max-length": 10, "x-overflow": "reject-publish"})
    ends = {"src_uri": here.uri(way), "dest_uri": there.uri(way)}
    here.set_shovel(**ends, src_queue="out", dest_queue="in")
    held = here.await_shovel(lambda row: row["forwarded"] == 10 and "reason" in row)
    assert (held["state"], held["blocked_status"]) == ("running", "blocked")
    assert "refuses a message" in held["reason"]
    if way == "local":
        findings = here.api.get(f"queues/{here.vhost}/out/why")["findings"]
        assert "shovel 's'" in {it["cause"]: it["detail"] for it in findings}["bridge_blocked"]

    here.clear_shovel()
    here.await_depth("out", 20)
    here.set_shovel(**ends, src_queue="out", dest_queue="in")
    assert sorted(bodies(take(there, "in", 30)), key=int) == numbered(30)


@either_way
def test_messages_for_a_queue_that_is_gone_wait_until_it_is_back(here, there, way):
    here.set_shovel(dest_uri=there.uri(way), src_queue="out", dest_queue="in")
    here.await_shovel()
    there.channel.queue_delete("in")
    here.fill("out", *numbered(5))
    assert here.await_reason("has no queue 'in'")["forwarded"] == 0
    there.declare("in")
    here.await_shovel(lambda row: row["forwarded"] == 5 and "reason" not in row)
    assert set(drain(there.channel, "in")) == set(numbered(5))


@either_way
def test_a_missing_exchange_costs_the_source_nothing(here, way):
    here.declare("out", b"one")
    here.set_shovel(
        dest_uri=here.uri(way), src_queue="out", dest_exchange="nope", dest_exchange_key=""
    )
    here.await_reason("no exchange 'nope'")
    assert not await_message(here.channel, "out").method.redelivered


@either_way
def test_a_source_queue_that_is_deleted_is_declared_again(here, way):
    here.set_shovel(src_uri=here.uri(way), src_queue="out", dest_queue="in")
    here.await_shovel()
    here.channel.queue_delete("out")
    here.await_depth("out", 0)
    here.fill("out", b"one")
    here.await_depth("in", 1)


def test_an_alarm_holds_a_shovel_into_this_cluster_and_one_into_another(here, there):
    for way in WAYS:
        here.declare(way, *numbered(50))
    run_ctl_in_process(
        here.node, "set_vm_memory_high_watermark", "absolute", "1"
    ).check_returncode()
    try:
        eventually(lambda: here.api.get("nodes")[0]["mem_alarm"], "the alarm")
        for way in WAYS:
            here.set_shovel(way, dest_uri=there.uri(way), src_queue=way, dest_queue=way)
        for way in WAYS:
            held = here.await_shovel(
                lambda row, way=way: row["name"] == way and row["pending"] and "reason" in row
            )
            assert "has blocked publishers" in held["reason"]
            assert (held["forwarded"], there.depth(way)) == (0, 0)
    finally:
        run_ctl_in_process(here.node, "set_vm_memory_high_watermark", "0.9").check_returncode()
    for way in WAYS:
        there.await_depth(way, 50)


@pytest.mark.parametrize("side", ["src_uri", "dest_uri"])
def test_a_connection_that_is_cut_loses_nothing(here, side):
    here.declare("out", *numbered(400))
    with Proxy(here.node.port) as proxy:
        uri = {side: here.uri("remote", proxy.port)}
        here.set_shovel(**uri, src_queue="out", dest_queue="in", src_prefetch_count=1)
        here.await_shovel(lambda row: row["forwarded"] > 0)
        proxy.cut()
        here.await_shovel("terminated")
        here.fill("out", b"400")
        proxy.heal()
        arrived, consumer = set(), Consumer(here.channel, "in", auto_ack=True)
        while len(arrived) < 401:
            arrived.add(consumer.next().body)
    assert arrived == set(numbered(401))


def test_a_peer_that_falls_silent_is_given_up_and_called_again(here):
    with Proxy(here.node.port) as proxy:
        uri = here.uri("remote", proxy.port) + "?heartbeat=1"
        here.set_shovel(dest_uri=uri, src_queue="out", dest_queue="in")
        here.await_shovel()
        proxy.silence()
        here.fill("out", b"one")
        eventually(lambda: here.depth("in"), "the message")
    assert "it sends no heartbeats" in here.node.log()


def test_of_several_uris_one_that_answers_is_used(here, there):
    with Proxy(here.node.port) as dead:
        dead.cut()
        uris = [there.uri("remote", dead.port)] * 3 + [there.uri("remote")]
        here.set_shovel(dest_uri=uris, src_queue="out", dest_queue="in", reconnect_delay=0)
        assert f":{there.node.port}/" in here.await_shovel()["dest_uri"]


def test_tls_verifies_the_peer_and_can_log_in_by_certificate(here, authority, tls_port):
    def shovel_with(query):
        uri = f"amqps://localhost:{tls_port}/{here.vhost}?{query}"
        here.set_shovel(dest_uri=uri, src_queue="out", dest_queue="in")

    here.declare("out", b"one")
    shovel_with("")
    here.await_reason("certificate verify failed")
    shovel_with("cacertfile=/no/such/file")
    here.await_reason("the cacertfile of amqps://")
    here.api.add_user(here.vhost, [], here.vhost)
    certificate, key = authority.issue(here.vhost)
    files = f"cacertfile={authority.file}&certfile={certificate}&keyfile={key}"
    shovel_with(f"{files}&auth_mechanism=external")
    here.await_depth("in", 1)
    eventually(
        lambda: here.vhost in [row["user"] for row in here.api.get("connections")], "its login"
    )


def test_ctl_shows_restarts_and_deletes_a_shovel_and_no_password_shows(here):
    def ctl(*arguments):
        return run_ctl_in_process(here.node, "-p", here.vhost, *arguments)

    uri = here.uri("remote").replace("guest:guest", f"{here.vhost}:hunter2")
    value = {"src-uri": here.uri(), "src-queue": "out", "dest-uri": uri, "reconnect-delay": 0}
    said = ctl("set_parameter", "shovel", "s", json.dumps(value)).stdout
    here.await_reason("ACCESS_REFUSED")
    (row,) = json.loads(ctl("shovel_status", "--formatter", "json").stdout)
    assert (row["name"], row["state"], row["source_queue"]) == ("s", "terminated", "out")
    shown = [said, row, here.shovels(), here.api.get(f"shovels/vhost/{here.vhost}/s")]
    report = run_ctl_in_process(here.node, "report").stdout
    assert ('"dest-uri":"amqp://127.0.0.1' in report, "hunter2" in report) == (True, False)
    assert "hunter2" not in f"{shown} {ctl('shovel_status').stdout} {here.node.log()}"

    here.api.put(f"users/{here.vhost}", password="hunter2", tags=[])
    here.api.put(f"permissions/{here.vhost}/{here.vhost}", configure="", write="", read="")
    assert ctl("restart_shovel", "s").returncode == 0
    here.await_shovel()
    assert ctl("delete_shovel", "s").returncode == 0
    eventually(lambda: here.shovels() == [], "it to go")
    for verb in ("restart_shovel", "delete_shovel"):
        refusal = ctl(verb, "s")
        assert (refusal.returncode, "no shovel 's'" in refusal.stderr) == (69, True)


def test_metrics_count_shovels_and_their_messages(here, metrics_port):
    here.declare("out", *numbered(3))
    here.set_shovel(src_queue="out", dest_queue="in")
    here.await_shovel(lambda row: row["forwarded"] == 3)
    text = requests.get(f"http://127.0.0.1:{metrics_port}/metrics/per-object", timeout=90).text
    assert 'rabbitmq_shovel_dynamic{status="running"}' in text
    labels = f'{{shovel="s",vhost="{here.vhost}"}}'
    assert f"warrenmq_shovel_messages_forwarded_total{labels} 3.0" in text
    assert f"warrenmq_shovel_running{labels} 1.0" in text


def test_a_shovel_goes_with_its_vhost(here, there):
    vhost = f"{here.vhost}-more"
    here.api.put(f"vhosts/{vhost}")
    value = {"src-uri": here.uri(), "src-queue": "out", "dest-uri": there.uri()}
    here.api.put(f"parameters/shovel/{vhost}/s", value=value)

    def consumers():
        return here.has("out") and here.channel.queue_declare("out", True).method.consumer_count

    eventually(consumers, "its consumer")
    here.api.call("DELETE", f"vhosts/{vhost}")
    eventually(lambda: not consumers(), "its consumer to go")
    assert vhost not in str(here.api.get("parameters"))
