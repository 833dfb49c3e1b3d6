"""Peer discovery, against a mock of the Kubernetes API server on loopback."""

import asyncio

import pytest

from tests.support.certificates import Authority
from tests.support.kubernetes_api import kubernetes_api
from tests.support.metadata import assert_shared, await_log
from warrenmq.core.errors import UnavailableError
from warrenmq.server.config.file import ConfigFile
from warrenmq.server.config.formation import formation_settings
from warrenmq.server.errors import NodeError
from warrenmq.server.links.discovery import DnsDiscovery


@pytest.fixture
def api(tmp_path):
    with kubernetes_api(tmp_path) as server:
        yield server


def discover(settings, **environ):
    file = ConfigFile(settings, "rabbitmq.conf", environ)
    return asyncio.run(formation_settings(file).discovery.nodes("rabbit@mq-0.mq"))


def pods(ready, not_ready=()):
    return {"subsets": [{"addresses": ready, "notReadyAddresses": not_ready}]}


def test_pods_are_named_by_address_or_by_hostname_whether_ready_or_not(api):
    assert discover(api.settings) == []
    api.endpoints = pods(
        [{"ip": "192.0.2.1", "hostname": "mq-0"}], [{"ip": "192.0.2.2", "hostname": "mq-1"}]
    )
    assert discover(api.settings) == ["rabbit@192.0.2.1", "rabbit@192.0.2.2"]
    by_name = f"{api.settings}\ncluster_formation.k8s.address_type = hostname"
    assert discover(by_name, K8S_HOSTNAME_SUFFIX=".mq") == [
        "rabbit@mq-0.mq",
        "rabbit@mq-1.mq",
    ]
    api.endpoints = pods([{"ip": "192.0.2.1"}])
    with pytest.raises(UnavailableError, match="have no hostnames"):
        discover(by_name)


def test_a_refusal_or_a_strange_answer_is_never_taken_for_an_empty_list(api, tmp_path):
    api.token = "second"
    with pytest.raises(UnavailableError, match="answered 401"):
        discover(api.settings)
    (tmp_path / "token").write_text("second")
    with pytest.raises(UnavailableError, match="answered 404"):
        discover(api.settings, K8S_SERVICE_NAME="other")
    api.endpoints = {"subsets": "none"}
    with pytest.raises(UnavailableError, match="subsets"):
        discover(api.settings)
    api.endpoints = pods([{"ip": "../etc"}])
    with pytest.raises(UnavailableError, match="not a node name"):
        discover(api.settings)


def test_the_token_goes_only_to_a_trusted_server(api, tmp_path):
    with pytest.raises(UnavailableError, match="certificate"):
        discover(api.settings, K8S_CERT_PATH=str(Authority(tmp_path / "other").file))
    assert api.requests == 0
    with pytest.raises(NodeError, match="verify_none"):
        discover(f"{api.settings}\ncluster_formation.k8s.tls.verify = verify_none")


def test_dns_names_a_node_for_each_address():
    assert asyncio.run(DnsDiscovery("127.0.0.1").nodes("hare@alpha")) == ["hare@localhost"]


def test_a_discovered_node_founds_nothing_until_the_whole_cluster_is_listed(api, start_cluster):
    config = f"""{api.settings}
        cluster_formation.target_cluster_size_hint = 2
        distribution.listener.interface = 127.0.0.1
    """
    cluster = start_cluster(0)
    nodes = [cluster.add_node(config=config, join=False, start=False) for _ in range(2)]
    for number, node in enumerate(nodes, start=1):
        node.name = f"rabbit@127.0.0.{number}"
    nodes[0].start(wait=False)
    await_log(nodes[0], "1 nodes are discovered, and more may exist")
    nodes[1].start(wait=False)
    await_log(nodes[1], "waiting to form a cluster")
    api.endpoints = pods([], [{"ip": "127.0.0.1"}, {"ip": "127.0.0.2"}])
    for node in nodes:
        node.wait_until_ready()
    assert_shared(nodes)
