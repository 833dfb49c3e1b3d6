"""Every release opens the data folders of the releases before it, and then raises their level."""

import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
import requests

from tests.support.http_api import Api
from tests.support.messaging import await_message, drain, eventually, get
from tests.support.metadata import assert_shared, channel_on, while_stopped
from tests.support.stored_data import (
    assert_delayed_message_comes,
    assert_lone_folder_is_whole,
    folder_format,
)

FIXTURES = Path(__file__).parents[1] / "fixtures"
FOLDERS = sorted(FIXTURES.glob("data-folder-*.tar.gz"))
CLUSTERS = sorted(FIXTURES.glob("cluster-*.tar.gz"))
assert FOLDERS
assert CLUSTERS

HOLD = "feature_flags.auto_enable = false"
FLAG = "warrenmq_0.2.0"


def unpack(archive, folder):
    with tarfile.open(archive) as files:
        files.extractall(folder, filter="data")


def lone_node(cluster, archive, config=""):
    node = cluster.add_node(config=config, start=False)
    unpack(archive, node.data_dir)
    node.start()
    return node


def flags(node):
    return {flag["name"]: flag["state"] for flag in Api(node).get("feature-flags")}


def catalog_format(node):
    with closing(sqlite3.connect(node.data_dir / "catalog" / "catalog.sqlite")) as database:
        return database.execute("PRAGMA user_version").fetchone()[0]


@pytest.mark.parametrize("archive", FOLDERS, ids=lambda path: path.name)
@pytest.mark.parametrize("killed_after_the_rise", [False, True])
def test_a_released_data_folder_opens_whole(start_cluster, archive, killed_after_the_rise):
    node = lone_node(start_cluster(0), archive)
    eventually(lambda: flags(node)[FLAG] == "enabled", "the level to rise")
    assert (folder_format(node), catalog_format(node)) == (2, 2)
    assert_delayed_message_comes(node)
    if killed_after_the_rise:
        node.kill()
        node.start()
    assert_lone_folder_is_whole(node)


@pytest.mark.parametrize("archive", CLUSTERS, ids=lambda path: path.name)
def test_a_released_cluster_opens_whole_and_rises_when_its_operator_says(start_cluster, archive):
    cluster = start_cluster(0)
    first, second, third = (cluster.add_node(config=c, start=False) for c in ("", "", HOLD))
    unpack(archive, cluster.folder)
    cluster.start()
    second.kill()
    refusal = f"{second.name} is down"
    eventually(lambda: refusal in first.ctl("enable_feature_flag", FLAG, check=False), "a refusal")
    second.start()
    assert_shared(cluster)
    assert [folder_format(node) for node in cluster] == [1, 1, 1]
    assert catalog_format(first) == 1
    flagged = first.ctl_json("list_feature_flags")
    disabled = [each["name"] for each in flagged if each["state"] == "disabled"]
    assert disabled == ["stream_filtering", "stream_queue", "stream_single_active_consumer", FLAG]
    refused = first.ctl("enable_vhost_deletion_protection", "/", check=False)
    assert "needs the upgrade to be finished" in refused
    first.ctl("set_vhost_limits", '{"max-queues":-1}')
    assert second.ctl_json("list_vhost_limits") == [], "release 0.1.0 would enforce it"

    assert Api(second).send("PUT", "feature-flags/unknown/enable", {}).status_code == 400
    Api(second).put(f"feature-flags/{FLAG}/enable")
    assert [folder_format(node) for node in cluster] == [2, 2, 2]
    for node in cluster:
        node.kill()
    cluster.start()
    assert set(flags(third).values()) == {flags(third)[FLAG]} == {"enabled"}
    assert not any("damaged" in node.log() for node in cluster)
    with channel_on(third) as channel:
        assert await_message(channel, "orders").body == b"in a segment"
        last = get(channel, "orders")
        assert (last.body, last.headers, get(channel, "orders")) == (b"in the log", {"n": 7}, None)
        assert drain(channel, "ledger") == [b"first", b"second"]
        assert sorted(drain(channel, "spread")) == [key.encode() for key in "abcdef"]
        assert await_message(channel, "reminders").body == b"still waiting"


def test_a_released_folder_gets_its_cores_only_once_the_level_has_risen(start_cluster):
    node = start_cluster(0).add_node(config=HOLD, cores=2, start=False)
    unpack(FOLDERS[0], node.data_dir)
    node.start()
    assert "one core is used until" in node.log()
    assert (folder_format(node), list(node.core_pids())) == (1, [1])
    Api(node).put(f"feature-flags/{FLAG}/enable")
    eventually(lambda: "~2@localhost is ready" in node.log(), "the second core")
    assert_delayed_message_comes(node)
    assert any("~2@" in row["node"] and row["queues"] for row in node.ctl_json("rebalance"))
    assert_lone_folder_is_whole(node)


def test_a_logout_is_stored_only_once_the_level_has_risen(start_cluster):
    node = lone_node(start_cluster(0), FOLDERS[0], HOLD)
    api, guest = f"{node.management_url}/api", {"username": "guest", "password": "guest"}
    cookies = requests.post(f"{api}/login", json=guest).cookies.get_dict()

    def outlives_a_logout():
        assert requests.delete(f"{api}/login", cookies=cookies).ok
        return requests.get(f"{api}/whoami", headers={"X-Requested-With": "x"}, cookies=cookies).ok

    assert outlives_a_logout(), "release 0.1.0 could not read the record"
    assert "the logout of user 'guest' is not recorded" in node.log()
    Api(node).put(f"feature-flags/{FLAG}/enable")
    assert not outlives_a_logout()


def test_a_node_takes_the_level_of_the_cluster_that_it_is_in(start_cluster):
    cluster = start_cluster(0)
    old = lone_node(cluster, FOLDERS[0], HOLD)
    new = cluster.add_node(join=False)
    assert (folder_format(new), flags(new)[FLAG]) == (2, "enabled")

    while_stopped(new, "join_cluster", old.name)
    assert (folder_format(new), flags(new)[FLAG]) == (1, "disabled")
    while_stopped(old, "force_boot")
    assert (folder_format(old), catalog_format(old), flags(old)[FLAG]) == (1, 1, "disabled")

    eventually(lambda: old.run_ctl("enable_feature_flag", "all").returncode == 0, "the rise")
    old.stop()
    while_stopped(new, "force_boot")
    assert (folder_format(new), catalog_format(new), flags(new)[FLAG]) == (2, 2, "enabled")
    new.ctl("stop_app")
    new.ctl("force_reset")
    assert folder_format(new) == 1
