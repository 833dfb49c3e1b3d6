"""What a node does when a test uses it, or misuses it."""

import pytest
import requests

from tests.support.metadata import assert_shared
from warrenmq.testing import NodeError, temporary_cluster, temporary_node


def test_misuse_is_refused_or_harmless():
    with temporary_node() as node:
        node.thaw()
        with pytest.raises(NodeError, match="running already"):
            node.start()
        node.freeze()
        node.freeze()
        for refused in (node.start, lambda: node.ctl("status")):
            with pytest.raises(NodeError, match="is frozen"):
                refused()
        for harmless in (node.stop, node.stop, node.kill, node.thaw):
            harmless()
        with pytest.raises(NodeError, match="not running"):
            node.freeze()
        node.start()
        overview = requests.get(f"{node.management_url}/api/overview", auth=("guest", "guest"))
        assert overview.json()["node"] == node.name
        with pytest.raises(NodeError, match="warrenctl exited"):
            node.ctl("delete_vhost", "missing")
    with pytest.raises(NodeError, match="is gone"):
        node.start()


def test_a_cluster_that_is_wholly_down_can_be_started_node_by_node(warrenmq_cluster):
    assert type(warrenmq_cluster) is list and len(warrenmq_cluster) == 3
    for node in warrenmq_cluster:
        node.kill()
    for node in reversed(warrenmq_cluster):
        node.start()
    assert_shared(warrenmq_cluster)


def test_a_node_that_cannot_start_says_why_and_shows_its_log():
    with (
        pytest.raises(NodeError, match=r"did not start: .*heartbeat") as raised,
        temporary_node(config="heartbeat = often"),
    ):
        pass
    assert "log of rabbit1@localhost" in raised.value.__notes__[0]


def test_a_cluster_needs_a_node():
    with pytest.raises(ValueError, match="at least one node"), temporary_cluster(0):
        pass
