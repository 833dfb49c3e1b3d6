"""The routes and verbs that monitoring and provisioning tools use. Values are RabbitMQ's."""

import re
from contextlib import closing

import amqp
import pytest

from tests.support.audit import await_line
from tests.support.http_api import Api, eventually
from tests.support.login_servers import AuthService
from tests.support.operating import Clients, run_ctl_in_process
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


def test_rabbitmqs_flags_are_enabled_but_for_khepri(shared, api):
    flags = {flag["name"]: flag["state"] for flag in api.get("feature-flags")}
    assert flags["quorum_queue"] == flags["user_limits"] == flags["feature_flags_v2"] == "enabled"
    assert flags["stream_queue"] == "enabled" and "khepri_db" not in flags
    for name in ("all", "quorum_queue", "stream_queue"):
        shared[1].ctl("enable_feature_flag", name)
        api.put(f"feature-flags/{name}/enable")
    assert shared[1].run_ctl("enable_feature_flag", "khepri_db").returncode == 64
    assert api.send("PUT", "feature-flags/khepri_db/enable", {}).status_code == 400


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
    assert shared[0].ctl_json("list_queues", "-p", vhost, "memory")[0]["memory"] >= 2_000_000
    assert "\nqueue_procs: 2.0" in shared[1].ctl("memory_breakdown", "--unit", "MB")

    node = api.get(path)
    # The node, a connection, its channel and a queue.
    assert 4 <= node["proc_used"] < node["proc_total"] and node["run_queue"] >= 0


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


def test_a_consumer_is_listed_with_the_timeout_that_applies(shared, api, vhost, channel):
    channel.queue_declare("plain")
    channel.queue_declare("timed", arguments={"x-consumer-timeout": 90_000})
    channel.basic_consume("plain", print, consumer_tag="none")
    channel.basic_consume("timed", print, consumer_tag="queue")
    channel.basic_consume("timed", print, consumer_tag="own", arguments={"x-consumer-timeout": 70})
    listed = {row["consumer_tag"]: row["consumer_timeout"] for row in api.get(f"consumers/{vhost}")}
    assert listed == {"none": None, "queue": 90_000, "own": 70}


def test_a_queues_replicas_are_given_in_the_words_of_raft(shared, api, vhost):
    api.put(f"policies/{vhost}/ha", pattern="", definition={"ha-mode": "all"})
    api.put(f"queues/{vhost}/q", node=shared[1].name)

    def replicas():
        rows = api.get(f"queues/quorum/{vhost}/q/status")
        return [(row["Node Name"], row["Raft State"], row["Membership"]) for row in rows]

    expected = [(shared[0].name, "follower", "voter"), (shared[1].name, "leader", "voter")]
    eventually(lambda: replicas() == expected)
    assert api.send("GET", f"queues/quorum/{vhost}/absent/status").status_code == 404


def test_the_policies_that_match_are_listed_with_the_one_in_force_first(shared, api, vhost):
    api.put(f"queues/{vhost}/amq-like")
    for name, pattern, priority, target in (
        ("low", "^amq", 0, "all"),
        ("high", "like$", 5, "queues"),
        ("other-name", "^b", 9, "all"),
        ("other-type", "", 9, "quorum_queues"),
    ):
        terms = {"pattern": pattern, "priority": priority, "apply-to": target}
        api.put(f"policies/{vhost}/{name}", definition={"max-length": 1}, **terms)
    api.put(f"operator-policies/{vhost}/cap", pattern="", definition={"max-length": 1})

    def matching(*subject):
        rows = shared[1].ctl_json("list_policies_that_match", "-p", vhost, *subject)
        return [row["name"] for row in rows]

    assert matching("amq-like") == ["high", "low"]
    assert matching("amq.topic", "--object-type", "exchange") == ["low"]
    assert shared[1].run_ctl("list_policies_that_match", "absent").returncode == 69


def test_only_as_many_connections_as_asked_are_closed(shared, api, vhost):
    with closing(Clients()) as connect:
        for _ in range(3):
            connect(shared[0], vhost)
        pace = ("--limit", "2", "--per-connection-delay", "1")
        assert "Closed 2 " in shared[0].ctl("close_all_connections", "-p", vhost, *pace, "why")
        states = [row["state"] for row in api.get(f"vhosts/{vhost}/connections")]
        assert states.count("running") == 1
    line = await_line(shared[0], "connections.closed", value=vhost)
    assert (line["by"], line["from"], line["reason"]) == ("rmq-cli", "127.0.0.1", "why")


def test_a_short_option_means_what_it_does_to_its_verb(shared, api, vhost):
    node = shared[1]
    node.ctl("update_vhost_metadata", "-d", "text", vhost, "--protected-from-deletion")
    described = api.get(f"vhosts/{vhost}")
    assert (described["description"], described["protected_from_deletion"]) == ("text", True)
    node.ctl("disable_vhost_deletion_protection", vhost)
    api.put(f"queues/{vhost}/q")
    api.publish(vhost, "q", "kept")
    assert "not empty" in node.ctl("delete_queue", "-e", "-p", vhost, "q", check=False)
    node.ctl("enable_feature_flag", "-e", "all")
    assert node.ctl("-q", "log_location", "-a") == "<stdout>\n"
    assert "Successfully" in node.ctl("check_port_connectivity", "-a", "127.0.0.1")
    assert node.run_ctl("list_queues", "-e").returncode == 64


def test_the_disk_limit_may_be_a_multiple_of_memory(shared):
    node, limits = shared[1], []
    for factor in ("0.001", "0.002"):
        node.ctl("set_disk_free_limit", "mem_relative", factor)
        limits.append(node.ctl_json("status")["disk_free_limit"])
    assert node.run_ctl("set_disk_free_limit", "mem_relative", "1000").returncode == 69
    assert node.run_ctl("set_disk_free_limit", "1GB", "2").returncode == 64
    node.ctl("set_disk_free_limit", "50MB")
    assert limits[0] > 0 and limits[1] // 2 == limits[0]
    assert "watermark: 50.0 MB\n" in node.ctl("status", "--unit", "MB")


def test_the_cookies_source_is_shown_without_the_cookie(shared):
    assert shared[0].ctl("erlang_cookie_sources") == "Cookie source: RABBITMQ_ERLANG_COOKIE\n"


def test_the_log_can_be_made_quiet_moved_and_read(start_cluster, tmp_path):
    path = tmp_path / "node.log"
    (node,) = start_cluster(1, config=f"log.file = {path}")
    assert node.ctl("-q", "log_location") == f"{path}\n"
    path.rename(tmp_path / "node.log.1")
    node.ctl("rotate_logs")
    for level in ("error", "warning", "info"):
        node.ctl("set_log_level", level)
    assert node.run_ctl("set_log_level", "loud").returncode == 69
    levels = re.findall(r"the log level is set to (\w+)", node.ctl("log_tail"))
    assert levels == ["error", "info"]
    assert len(node.ctl("-q", "log_tail", "-N", "1").splitlines()) == 1


def test_the_checks_of_a_cluster_that_is_still_forming(start_cluster):
    checks = ("has_reached_target_cluster_size", "check_if_metadata_store_is_initialized")
    checks = (*checks, f"{checks[1]}_with_data")
    cluster = start_cluster(1, config="cluster_formation.target_cluster_size_hint = 2")

    def exit_codes():
        return [cluster[0].run_ctl(check).returncode for check in checks]

    assert exit_codes() == [69, 0, 0]
    assert Api(cluster[0]).get("nodes")[0]["proc_used"] == 1, "Nagios fails an idle node on 0"
    cluster.add_node(ram=True)
    cluster[0].ctl("delete_vhost", "/")
    eventually(lambda: exit_codes() == [0, 0, 69])
    cluster[0].ctl("stop_app")
    assert exit_codes() == [69, 69, 69]


def test_each_node_counts_its_own_logins(shared, api):
    node, path = shared[1], f"auth/attempts/{shared[1].name}"

    def counts(rows):
        names = ("auth_attempts", "auth_attempts_failed", "auth_attempts_succeeded")
        return {row["protocol"]: [row[name] for name in names] for row in rows}

    api.call("DELETE", path)
    with closing(Clients()) as connect:
        connect(node)
        for _ in range(2):
            with pytest.raises(amqp.AccessRefused):
                connect(node, password="wrong")
    assert Api(node, ("guest", "wrong")).send("GET", "whoami").status_code == 401
    assert counts(api.get(path)) == {"amqp091": [3, 2, 1], "http": [1, 1, 0]}
    assert node.ctl_json("list_node_auth_attempt_stats") == api.get(path)
    node.ctl("reset_node_auth_attempt_metrics")
    assert counts(api.get(path)) == {"amqp091": [0, 0, 0], "http": [0, 0, 0]}
    assert counts(api.get(f"auth/attempts/{shared[0].name}"))["http"][2] >= 4
    assert api.send("GET", "auth/attempts/other@host").status_code == 404


def test_every_nodes_login_cache_is_cleared_through_one(shared, start_cluster):
    shared[0].ctl("clear_auth_backend_cache")
    cache = (
        "auth_backends.1 = cache\nauth_cache.cached_backend = http\nauth_cache.cache_ttl = 600000"
    )
    with AuthService() as service, closing(Clients()) as connect:
        first, second = start_cluster(["disc", "ram"], config=f"{cache}\n{service.config()}")

        def requests_after_login():
            connect(second, "/", "web-1", "secret").close()
            return len(service.asked("/user"))

        assert [requests_after_login(), requests_after_login()] == [1, 1]
        first.ctl("clear_auth_backend_cache")
        assert requests_after_login() == 2
        assert "login.cache.cleared" in first.log()
