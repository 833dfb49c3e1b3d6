"""`add_member`, `delete_member`, `grow` and `shrink`, by command and over HTTP."""

import json
import os

import pytest

from tests.support.http_api import Api
from tests.support.messaging import drain, eventually, numbered, publish
from tests.support.metadata import channel_on
from tests.support.operating import run_ctl_in_process
from warrenmq.testing.nodes import LocalCluster, LocalNode

SYNCED = "check_if_new_quorum_queue_replicas_have_finished_initial_sync"


@pytest.fixture(scope="module")
def cluster(watched, tmp_path_factory):
    with watched(LocalCluster(tmp_path_factory.mktemp("members"), 3)) as cluster:
        yield cluster


@pytest.fixture(autouse=True)
def quick_ctl(monkeypatch):
    monkeypatch.setattr(LocalNode, "run_ctl", run_ctl_in_process)


@pytest.fixture
def declare(cluster):
    names = []

    def declare(name, size, **more):
        arguments = {"x-queue-type": "quorum", "x-quorum-initial-group-size": size, **more}
        with channel_on(cluster[0]) as channel:
            channel.confirm_delivery()
            channel.queue_declare(name, durable=True, arguments=arguments)
            publish(channel, name, *numbered(20))
        names.append(name)

    yield declare
    for name in names:
        cluster[0].ctl("delete_queue", name)


def members(node):
    rows = node.ctl_json("list_queues", "name", "members")
    return {row["name"]: sorted(row["members"]) for row in rows}


def await_sync(node):
    eventually(lambda: node.run_ctl(SYNCED).returncode == 0, "the new replicas")


def test_with_nothing_to_do_each_verb_succeeds(cluster, declare):
    declare("q", 3)
    node = cluster[1]
    node.ctl(SYNCED)
    node.ctl("add_member", "q", node.name)
    node.ctl("delete_member", "q", "gone@localhost")
    assert (
        node.ctl_json("grow", node.name, "all") == node.ctl_json("shrink", "gone@localhost") == []
    )
    assert members(node) == {"q": [each.name for each in cluster]}


def test_grow_and_shrink_report_each_queue(cluster, declare):
    a, b, c = cluster
    declare("one", 1)
    declare("parted", 2, **{"x-partitions": 3})
    declare("skipped", 1)
    assert [row["name"] for row in a.ctl_json("grow", c.name, "even")] == ["parted"]
    assert a.ctl_json("grow", b.name, "all", "--queue-pattern", "^[op](?<!s|xx)")[0] == {
        "vhost": "/",
        "name": "one",
        "size": 2,
        "result": "ok",
    }
    await_sync(b)
    await_sync(c)
    shrunk = c.run_ctl("shrink", a.name, "--errors-only", "--formatter", "json")
    assert shrunk.returncode == os.EX_UNAVAILABLE
    (failed,) = json.JSONDecoder().raw_decode(shrunk.stdout)[0]
    assert failed["name"] == "skipped" and "last member" in failed["result"]
    assert members(c) == {"one": [b.name], "parted": [b.name, c.name], "skipped": [a.name]}
    c.ctl("rebalance")
    assert members(c)["parted"] == [b.name, c.name]
    with channel_on(a) as channel:
        assert drain(channel, "one") == numbered(20)
        assert sorted(drain(channel, "parted")) == sorted(numbered(20))


def test_the_routes(cluster, declare):
    a, b, c = (node.name for node in cluster)
    api = Api(cluster[2])
    declare("q", 1)
    api.post("queues/quorum/%2F/q/replicas/add", node=b)
    api.post(f"queues/quorum/replicas/on/{c}/grow", strategy="even", queue_pattern="^q$")
    assert members(cluster[0]) == {"q": [a, b, c]}
    for node in cluster:
        await_sync(node)
    assert api.send("DELETE", "queues/quorum/%2F/q/replicas/delete", {"node": a}).status_code == 202
    assert api.send("DELETE", f"queues/quorum/replicas/on/{b}/shrink").status_code == 202
    assert members(cluster[2]) == {"q": [c]}

    api.put("queues/%2F/classic")
    watcher = api.add_user("watcher", "monitoring", "%2F")
    for client, method, path, body, status in (
        (api, "DELETE", f"replicas/on/{c}/shrink", None, 400),
        (api, "POST", "%2F/q/replicas/add", {"node": "gone@localhost"}, 400),
        (api, "POST", "%2F/classic/replicas/add", {"node": b}, 400),
        (api, "POST", "%2F/missing/replicas/add", {"node": b}, 404),
        (api, "POST", "replicas/on/gone@localhost/grow", {"strategy": "all"}, 404),
        (watcher, "POST", "%2F/q/replicas/add", {"node": b}, 401),
    ):
        assert client.send(method, f"queues/quorum/{path}", body).status_code == status, path
    api.call("DELETE", "queues/%2F/classic")
    assert api.payloads("%2F", "q") == [body.decode() for body in numbered(20)]


def test_a_new_member_must_sync_before_the_old_one_may_go_and_that_outlasts_a_restart(
    cluster, declare
):
    a, b, c = cluster
    declare("q", 1)
    a.stop()
    eventually(lambda: c.run_ctl("add_member", "q", b.name).returncode == 0, "the change")
    assert "'q' in vhost '/'" in b.run_ctl(SYNCED).stderr
    assert "no majority" in c.run_ctl("delete_member", "q", a.name).stderr
    assert "not running" in c.run_ctl("grow", a.name, "all").stderr
    a.start()
    await_sync(b)
    c.ctl("delete_member", "q", a.name)
    b.kill()
    b.start()
    assert members(b) == {"q": [b.name]}
    with channel_on(b) as channel:
        assert drain(channel, "q") == numbered(20)


def test_a_node_that_is_decommissioned_is_replaced_among_chosen_members(cluster, declare):
    """Last, since the cluster is a node short afterwards."""
    a, b, c = cluster
    for name in ("led", "mirrored"):
        declare(name, 1)
        a.ctl("add_member", name, c.name)
    await_sync(c)
    a.ctl("delete_member", "led", a.name)
    a.ctl("add_member", "led", b.name)
    await_sync(b)
    c.ctl("decommission")
    assert members(a) == {"led": [a.name, b.name], "mirrored": [a.name, b.name]}
    with channel_on(b) as channel:
        assert drain(channel, "led") == drain(channel, "mirrored") == numbered(20)
