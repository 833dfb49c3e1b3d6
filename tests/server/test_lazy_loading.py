"""What a node has not been asked to do costs it neither memory nor time to start."""

import os
import re

import pytest

from tests.support.http_api import Api
from warrenmq.testing.nodes import LocalCluster

ON_DEMAND = re.compile(
    r"amqp10|mqtt|stomp|stream|bridg|shovel|federation|backup|migration|websocket"
    r"|^warrenmq\.(client|perf|server\.auth|server\.cores|management\.metrics)"
)
LIBRARIES_ON_DEMAND = {"difflib", "jwt", "ldap", "prometheus_client"}
# What has to be there for the first use to find the rest.
HOOKS = {
    # Routes and verbs.
    "admin.backup",
    "admin.bridges",
    "admin.federation",
    "admin.migration",
    "admin.migration.format",
    "admin.shovels",
    "admin.streams",
    "admin.why.bridge_causes",
    "management.api.federation",
    "management.api.migration",
    "management.api.shovels",
    "management.api.streams",
    # What any peer may send.
    "core.catalog.commands.bridges",
    "core.forwarding.backup",
    "core.forwarding.backup.records",
    "core.forwarding.streams",
    "core.forwarding.streams.control",
    "server.links.stream",
    # What waits for a first definition or client.
    "bridges",
    "bridges.components",
    "client",
    "client.local",
    "core.routing.federation",
    "server.bridging",
    "server.protocols.amqp10",
}
LIST_MODULES_AT_EXIT = """
import atexit, pathlib, sys
listing = pathlib.Path(__file__).with_name("modules")
atexit.register(lambda: listing.write_text(" ".join(sys.modules)))
"""


@pytest.fixture
def modules_after(watched, tmp_path):
    """What a node has loaded, once a function has used it."""
    (tmp_path / "sitecustomize.py").write_text(LIST_MODULES_AT_EXIT)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))

    def run(use):
        with watched(LocalCluster(tmp_path / "cluster", 0)) as cluster:
            use(cluster.add_node(environment={"PYTHONPATH": path}))
        return (tmp_path / "modules").read_text().split()

    return run


def test_the_http_server_waits_for_its_first_client(modules_after):
    loaded = modules_after(lambda node: node.ctl("list_queues"))
    assert "uvloop" in loaded
    assert "aiohttp" not in loaded


def test_a_node_with_only_queues_loads_nothing_of_the_other_features(modules_after):
    def use(node):
        api = Api(node)
        api.put("queues/%2F/orders", durable=True)
        api.publish("%2F", "orders", "one")
        assert api.payloads("%2F", "orders") == ["one"]
        api.get("overview")

    loaded = modules_after(use)
    ours = [name for name in loaded if name.startswith("warrenmq.") and ON_DEMAND.search(name)]
    assert {name.removeprefix("warrenmq.") for name in ours} - HOOKS == set()
    assert "aiohttp" in loaded
    assert LIBRARIES_ON_DEMAND.isdisjoint(loaded)
