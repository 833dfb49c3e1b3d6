"""Nodes that are given the same `cluster_formation.classic_config` form one cluster."""

import shutil

import pytest

from tests.support.messaging import await_message, eventually, publish, queue_exists
from tests.support.metadata import (
    assert_shared,
    await_log,
    channel_on,
    layout,
    mirrors_in_sync,
    names,
    status,
)
from warrenmq.server.errors import NodeError


@pytest.fixture
def listed_nodes(start_cluster):
    """Makes nodes of the given kinds that list each other, and starts none of them."""

    def make(*kinds, bootstrap=False):
        cluster = start_cluster(0)
        nodes = [cluster.add_node(join=False, start=False) for _ in kinds]
        listing = "".join(
            f"cluster_formation.classic_config.nodes.{n} = {node.name}:{node.cluster_port}\n"
            for n, node in enumerate(reversed(nodes), start=1)
        )
        if bootstrap:
            listing += f"cluster_formation.bootstrap_node = {nodes[-1].name}\n"
        for node, kind in zip(nodes, kinds, strict=True):
            config = node.log_file.with_suffix(".conf")
            config.write_text(f"{listing}cluster_formation.node_type = {kind}\n")
        return nodes

    return make


def test_nodes_started_together_form_one_cluster_founded_by_a_disc_node(listed_nodes):
    nodes = listed_nodes("ram", "disc", "disc")
    for node in nodes:
        node.start(wait=False)
    for node in nodes:
        node.wait_until_ready()
    assert layout(nodes[0]) == ("etcd", names(nodes))
    assert status(nodes[2])["ram_nodes"] == [nodes[0].name]
    assert_shared(nodes)


def test_the_others_wait_for_the_first_which_never_founds_a_second_cluster(listed_nodes):
    first, second = listed_nodes("disc", "disc")
    second.start(wait=False)
    await_log(second, f"waiting to form a cluster: {first.name} is to found it")
    first.start()
    second.wait_until_ready()
    assert_shared([first, second])

    first.kill()
    shutil.rmtree(first.data_dir)
    first.start(wait=False)
    await_log(first, "waiting to form a cluster: the cluster cannot accept changes")
    with pytest.raises(NodeError, match="not ready"):
        first.wait_until_ready(timeout=0)


def test_a_wiped_first_node_waits_for_the_others_then_rejoins_and_is_refilled(listed_nodes):
    first, *others = nodes = listed_nodes("disc", "disc", "disc")
    for node in nodes:
        node.start(wait=False)
    for node in nodes:
        node.wait_until_ready()
    with channel_on(first) as channel:
        channel.confirm_delivery()
        channel.queue_declare("only-there", durable=True)
        channel.queue_declare("orders", durable=True, arguments={"x-queue-type": "quorum"})
        publish(channel, "orders", b"confirmed", delivery_mode=2)
    for node in nodes:
        node.kill()
    shutil.rmtree(first.data_dir)
    logged = len(first.log())
    first.start(wait=False)
    silent = f"no answer from {others[0].name}, {others[1].name}"
    eventually(lambda: silent in first.log()[logged:], "the first node to wait")

    for node in others:
        node.start(wait=False)
    first.wait_until_ready()
    eventually(lambda: mirrors_in_sync(first) == {"only-there": 0, "orders": 2}, "the refill")
    eventually(lambda: layout(first) == ("etcd", names(nodes)), "three voters")
    others[0].kill()
    with channel_on(first) as channel:
        assert await_message(channel, "orders").body == b"confirmed"
        assert queue_exists(channel.connection, "only-there")


def test_a_bootstrap_node_founds_the_cluster_alone(listed_nodes):
    first, second = listed_nodes("disc", "disc", bootstrap=True)
    second.start()
    first.start()
    assert layout(first) == ("sqlite", [second.name])
