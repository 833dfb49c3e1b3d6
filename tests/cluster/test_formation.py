"""Nodes that are given the same `cluster_formation.classic_config` form one cluster."""

import shutil

import pytest

from tests.support.metadata import assert_shared, await_log, layout, names, status
from warrenmq.server.errors import NodeError


@pytest.fixture
def listed_nodes(start_cluster):
    """Makes nodes of the given kinds that list each other, and starts none of them."""

    def make(*kinds):
        cluster = start_cluster(0)
        nodes = [cluster.add_node(join=False, start=False) for _ in kinds]
        listing = "".join(
            f"cluster_formation.classic_config.nodes.{n} = {node.name}:{node.cluster_port}\n"
            for n, node in enumerate(reversed(nodes), start=1)
        )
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
