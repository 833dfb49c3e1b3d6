"""The routes and verbs that monitoring and provisioning tools use. Values are RabbitMQ's."""

import pytest

from tests.support.messaging import eventually
from tests.support.operating import run_ctl_in_process
from warrenmq.testing.nodes import LocalNode


@pytest.fixture(autouse=True)
def quick_ctl(monkeypatch):
    monkeypatch.setattr(LocalNode, "run_ctl", run_ctl_in_process)


def test_a_protected_vhost_cannot_be_deleted_through_any_node(shared, api, vhost):
    shared[1].ctl("enable_vhost_deletion_protection", vhost)
    api.put(f"vhosts/{vhost}", description="still protected")
    assert api.send("DELETE", f"vhosts/{vhost}").status_code == 412
    refusal = shared[1].run_ctl("delete_vhost", vhost)
    assert (refusal.returncode, "is protected from deletion" in refusal.stderr) == (69, True)

    (entry,) = [each for each in api.get("definitions")["vhosts"] if each["name"] == vhost]
    shared[0].ctl("disable_vhost_deletion_protection", vhost)
    api.call("DELETE", f"vhosts/{vhost}")
    api.post("definitions", vhosts=[{"name": vhost, "metadata": entry["metadata"]}])
    assert api.get(f"vhosts/{vhost}")["protected_from_deletion"] is True
    api.call("DELETE", f"vhosts/{vhost}/deletion/protection")
    assert api.get(f"vhosts/{vhost}")["protected_from_deletion"] is False


def test_a_vhosts_tags_are_replaced_and_cleared(shared, api, vhost):
    for tags in (["a", "b"], ["c"], []):
        shared[1].ctl("set_vhost_tags", vhost, *tags)
        assert api.get(f"vhosts/{vhost}")["tags"] == tags
    assert shared[1].run_ctl("set_vhost_tags", "absent").returncode == 65


def test_a_vhost_needs_no_starting(shared, api, vhost):
    assert "is already running" in shared[0].ctl("restart_vhost", "-p", vhost)
    assert shared[0].run_ctl("restart_vhost", "-p", "absent").returncode == 65
    assert api.send("POST", f"vhosts/{vhost}/start/{shared[1].name}").status_code == 204
    assert api.send("POST", f"vhosts/{vhost}/start/other@host").status_code == 400


def test_permissions_are_set_in_every_vhost(shared, api, vhost):
    api.add_user("everywhere", "")
    shared[0].ctl("set_permissions_globally", "everywhere", "c", "w", "r")
    granted = {each["vhost"]: each["write"] for each in api.get("users/everywhere/permissions")}
    assert granted == {each["name"]: "w" for each in api.get("vhosts")}
    api.call("DELETE", "users/everywhere")


def test_only_features_that_exist_have_a_flag(shared, api):
    flags = {flag["name"]: flag["state"] for flag in api.get("feature-flags")}
    assert flags["quorum_queue"] == flags["user_limits"] == "enabled"
    assert not [name for name in flags if "stream" in name]
    for name in ("all", "quorum_queue"):
        shared[1].ctl("enable_feature_flag", name)
        api.put(f"feature-flags/{name}/enable")
    assert shared[1].run_ctl("enable_feature_flag", "stream_queue").returncode == 64
    assert api.send("PUT", "feature-flags/stream_queue/enable", {}).status_code == 400


def test_a_ram_node_and_a_mirroring_policy_are_not_deprecated(shared, api, vhost):
    api.put(f"policies/{vhost}/ha", pattern="", definition={"ha-mode": "all"})
    assert api.get("deprecated-features") == api.get("deprecated-features/used") == []
    assert shared[1].ctl_json("list_deprecated_features", "--used") == []
    assert "no deprecated features" in shared[1].ctl("check_if_any_deprecated_features_are_used")


def test_any_node_tells_of_another_nodes_memory(shared, api, vhost, channel):
    channel.confirm_delivery()
    channel.queue_declare("large")
    channel.basic_publish("", "large", bytes(2_000_000))
    path = f"nodes/{shared[1].name}"
    memory = api.get(f"{path}/memory")["memory"]
    assert memory["queue_procs"] >= 2_000_000 > memory["quorum_queue_procs"]
    parts = ("queue_procs", "quorum_queue_procs", "other_system")
    assert sum(memory[part] for part in parts) == memory["total"]["rss"]
    relative = api.get(f"{path}/memory/relative")["memory"]
    assert 0 < relative["queue_procs"] < relative["total"] == 100
    assert api.get(f"{path}?memory=true")["memory"].keys() == memory.keys()
    assert api.send("GET", "nodes/other@host/memory").status_code == 404
    assert shared[1].ctl_json("memory_breakdown")["queue_procs"]["bytes"] == memory["queue_procs"]
    assert "\nqueue_procs: 2.0" in shared[1].ctl("memory_breakdown", "--unit", "MB")

    node = api.get(path)
    # A connection, its channel and a queue.
    assert 3 <= node["proc_used"] < node["proc_total"] and node["run_queue"] >= 0


def test_the_old_health_check_is_of_the_node_that_it_names(shared, api):
    def statuses():
        return [api.send("GET", f"healthchecks/node/{node.name}").status_code for node in shared]

    assert api.get(f"healthchecks/node/{shared[1].name}") == {"status": "ok"}
    assert api.send("GET", "healthchecks/node/other@host").status_code == 404
    shared[1].ctl("set_disk_free_limit", "1000000GB")
    try:
        eventually(lambda: statuses() == [200, 503])
        shared[1].ctl("node_health_check")
    finally:
        shared[1].ctl("set_disk_free_limit", "50MB")
    eventually(lambda: statuses() == [200, 200] and api.send("GET", "health/checks/alarms").ok)


def test_detailed_lists_every_queue_unless_a_vhost_has_that_name(api, vhost):
    api.put(f"queues/{vhost}/q")
    assert {"name": "q", "messages": 0} in api.get("queues/detailed?columns=name,messages")
    api.put("vhosts/detailed")
    api.put("queues/detailed/inside")
    assert api.get("queues/detailed?columns=name") == [{"name": "inside"}]
    api.call("DELETE", "vhosts/detailed")


def test_one_exchanges_topic_permissions(api, vhost):
    path = f"topic-permissions/{vhost}/guest"
    for exchange in ("amq.topic", "other"):
        api.put(f"{path}/{exchange}", exchange=exchange, write="w", read="r")
    assert [each["exchange"] for each in api.get(f"{path}/other")] == ["other"]
    api.call("DELETE", f"{path}/other")
    assert api.send("GET", f"{path}/other").status_code == 404
    assert len(api.get(path)) == 1


def test_a_report_has_every_vhosts_queues(shared, api, vhost):
    api.put(f"queues/{vhost}/reported")
    report = shared[1].ctl("report")
    assert f"RabbitMQ version: {api.get('version')}\n" in report
    assert "\nreported\tclassic\trunning\t0\t" in report.partition(f"for vhost {vhost} ")[2]
    assert "logs to standard output" in shared[1].ctl("log_tail", check=False)
    assert [row["node"] for row in shared[0].ctl_json("post_upgrade")] == [n.name for n in shared]
