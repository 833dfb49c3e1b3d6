"""The stream protocol on real nodes that fail, or have several cores."""

import re
from contextlib import ExitStack, closing

import pytest
import requests

from tests.support.messaging import eventually, numbered
from tests.support.stream_wire import Code, Key, StreamWire, entry
from warrenmq.server.process import port_answers
from warrenmq.testing.nodes import LocalCluster
from warrenmq.testing.ports import free_port

PLUGIN = "rabbitmq_stream"


@pytest.fixture
def connect():
    with ExitStack() as wires:
        yield lambda port: wires.enter_context(closing(StreamWire(port))).open("/")


@pytest.mark.warrenmq_plugins(PLUGIN)
def test_clients_of_other_nodes_only_pause_when_the_leader_dies(warrenmq_cluster, connect):
    leader, *others = warrenmq_cluster
    doomed, writer, reader = (connect(node.port_of(PLUGIN)) for node in warrenmq_cluster)
    assert doomed.create("s") == Code.OK
    eventually(lambda: len(writer.metadata("s")["s"].replicas) == 2, "the replicas")
    assert doomed.join(0, "s", "group") == reader.join(0, "s", "group") == Code.OK
    assert writer.declare_publisher(0, "s", "writer") == Code.OK
    writer.store_offset("group", "s", 41)
    assert writer.offset("group", "s") == (Code.OK, 41)

    bodies = numbered(200)
    for number, body in enumerate(bodies):
        writer.send_entries(0, {number: entry(body)})
        if number == 100:
            leader.kill()
    assert writer.confirmed(0, 200) == list(range(200))
    assert reader.consumer_update() == (0, True)
    assert reader.bodies(200) == bodies
    assert reader.offset("group", "s") == (Code.OK, 41)
    assert reader.sequence("writer", "s") == (Code.OK, 199)
    assert not writer.has_got(Key.METADATA_UPDATE)

    status = others[0].ctl_json("stream_status", "s")
    (new_leader,) = (row["node"] for row in status if row["role"] == "writer")
    (spare,) = (node for node in others if node.name != new_leader)
    assert spare.name in spare.ctl("restart_stream", "s")
    assert reader.metadata("s")["s"].leader == ("localhost", spare.port_of(PLUGIN))
    writer.publish(0, {200: entry(b"after")})
    assert reader.bodies(1) == [b"after"]

    spare.ctl("delete_replica", "s", leader.name)
    copies = {row["node"] for row in spare.ctl_json("stream_status", "s")}
    assert copies == {node.name for node in others}


def test_each_core_advertises_a_port_of_its_own(watched, tmp_path, connect):
    config = "stream.advertised_host = mq.example"
    with watched(LocalCluster(tmp_path, 0, config, plugins=[PLUGIN])) as cluster:
        node = cluster.add_node(cores=2)
        shared = node.port_of(PLUGIN)
        own = shared + 1, shared + 2
        eventually(lambda: all(map(port_answers, own)), "both cores to listen", 60)
        wires = {port: connect(port) for port in own}
        for port, wire in wires.items():
            assert wire.advertised == {
                "advertised_host": "mq.example",
                "advertised_port": str(port),
            }
        anywhere = connect(shared)
        assert int(anywhere.advertised["advertised_port"]) in wires

        names = [f"s{number}" for number in range(4)]
        for name in names:
            assert anywhere.create(name) == Code.OK
            anywhere.fill(name, name.encode())

        def leaders():
            return {each.leader[1] for each in anywhere.metadata(*names).values()}

        eventually(lambda: leaders() == wires.keys(), "a leader on each core")
        for wire in wires.values():
            assert wire.subscribe(0, "s0") == Code.OK
            assert wire.bodies(1) == [b"s0"]


def test_refusals_and_lag_are_in_the_metrics(watched, tmp_path, connect):
    port = free_port()

    def metric(name):
        text = requests.get(f"http://127.0.0.1:{port}/metrics", timeout=90).text
        return [
            float(each) for each in re.findall(rf"^{name}(?:{{.*}})? (\S+)$", text, re.MULTILINE)
        ]

    with watched(
        LocalCluster(tmp_path, 1, f"prometheus.tcp.port = {port}", plugins=[PLUGIN])
    ) as on:
        wire = connect(on[0].port_of(PLUGIN))
        assert (wire.create("s"), wire.create("s")) == (Code.OK, Code.STREAM_EXISTS)
        refusals = "rabbitmq_global_stream_error_stream_already_exists_total"
        assert eventually(lambda: metric(refusals), "the metrics") == [1]
        wire.fill("s", b"read")
        assert wire.subscribe(0, "s", credit=1) == Code.OK
        wire.chunk()
        wire.fill("s", *numbered(5))
        eventually(lambda: metric("rabbitmq_stream_consumer_max_offset_lag") == [5], "the lag")
        # Those of AMQP 0-9-1, and then of this protocol.
        assert metric("rabbitmq_global_consumers") == [0, 1]
        assert metric("rabbitmq_global_publishers") == [0, 1]
