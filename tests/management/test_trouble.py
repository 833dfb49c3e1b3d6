"""What the API and the metrics say while a cluster is in trouble."""

import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from tests.support.http_api import Api, eventually
from warrenmq.testing.ports import free_port


@pytest.fixture
def metrics_port():
    return free_port()


def scrape(port, path=""):
    """Each sample's value, by its name and its `queue` label."""
    reply = requests.get(f"http://127.0.0.1:{port}/metrics{path}")
    assert reply.ok
    return {
        (sample.name, sample.labels.get("queue")): sample.value
        for family in text_string_to_metric_families(reply.text)
        for sample in family.samples
    }


def test_a_frozen_node_is_marked_and_its_failover_shows(start_cluster, metrics_port):
    cluster = start_cluster(2)
    watcher = cluster.add_node(config=f"prometheus.tcp.port = {metrics_port}")
    api, victim = Api(watcher), cluster[1]
    eventually(lambda: all(node["voter"] for node in api.get("nodes")))
    on_two = {"ha-mode": "nodes", "ha-params": [victim.name, watcher.name]}
    api.put("policies/%2F/ha", pattern="^ha", definition=on_two)
    for name in ("alone", "ha"):
        api.put(f"queues/%2F/{name}", durable=True, node=victim.name)
        api.publish("%2F", name, "kept", delivery_mode=2)
    assert api.get("cluster-map")["health"] == {"down": 0, "degraded": 0}

    victim.freeze()

    def has_moved():
        (_, row) = api.get("queues?columns=node,state,messages")
        assert row["messages"] == 1 and api.get("overview")["queue_totals"]["messages"] >= 1
        return (row["node"], row["state"]) == (watcher.name, "running")

    eventually(has_moved)
    assert api.get("overview")["unreachable_nodes"] == [victim.name]
    eventually(lambda: api.get("cluster-map")["health"] == {"down": 1, "degraded": 1})
    reply = api.send("GET", "queues?columns=name,node,state,messages")
    assert reply.headers["X-Unreachable-Nodes"] == victim.name
    assert reply.json() == [
        {"name": "alone", "node": victim.name, "state": "down"},
        {"name": "ha", "node": watcher.name, "state": "running", "messages": 1},
    ]
    assert [node["running"] for node in api.get("nodes")] == [True, False, True]
    assert api.send("GET", "health/checks/node-is-mirror-sync-critical").status_code == 503
    samples = scrape(metrics_port)
    assert samples["warrenmq_failovers_total", None] == 1
    assert samples["rabbitmq_unreachable_cluster_peers_count", None] == 1
    victim.kill()


def test_metrics_and_probes_through_an_alarm_and_a_stop(start_cluster, metrics_port):
    (node,) = start_cluster(1, f"prometheus.tcp.port = {metrics_port}")
    api, odd = Api(node), 'a"b\\'
    for name in ("q", odd):
        api.put(f"queues/%2F/{name}", durable=True)
        api.publish("%2F", name, "four", delivery_mode=2)
    totals = scrape(metrics_port)
    assert totals["rabbitmq_queue_messages_ready", None] == 2
    assert totals["rabbitmq_global_messages_received_total", None] == 2
    assert totals["warrenmq_fsync_seconds_total", None] > 0
    assert totals["warrenmq_contained_faults_total", None] == 0
    ticks = totals["warrenmq_event_loop_lag_seconds_count", None]
    assert totals["warrenmq_event_loop_lag_seconds_bucket", None] == ticks > 0
    assert scrape(metrics_port, "/per-object")["rabbitmq_queue_messages_bytes", odd] == 4
    detailed = scrape(metrics_port, "/detailed?family=queue_coarse_metrics&vhost=/")
    assert detailed["rabbitmq_detailed_queue_messages", "q"] == 1
    assert ("rabbitmq_detailed_queue_consumers", "q") not in detailed
    elsewhere = scrape(metrics_port, "/detailed?family=queue_coarse_metrics&vhost=other")
    assert {name for name, _ in elsewhere} == {"rabbitmq_identity_info", "rabbitmq_build_info"}

    probes = ("aliveness-test/%2F", "health/checks/alarms", "health/checks/local-alarms")
    assert [api.get(path)["status"] for path in probes] == ["ok"] * 3
    node.ctl("set_vm_memory_high_watermark", "0")
    assert scrape(metrics_port)["rabbitmq_alarms_memory_used_watermark", None] == 1
    for path in probes:
        reply = api.send("GET", path)
        assert (reply.status_code, reply.json()["status"]) == (503, "failed")

    node.ctl("stop_app")
    assert api.send("GET", "health/checks/virtual-hosts").status_code == 503
    node.ctl("start_app")
    assert api.get("queues/%2F/q")["messages"] == 1
    assert api.get(f"health/checks/port-listener/{node.port}")["status"] == "ok"
