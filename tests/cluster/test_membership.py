"""Joining, leaving and being forgotten."""

import os
import shutil
import socket
from contextlib import suppress

import pytest

from tests.support.messaging import await_message, eventually, publish, queue_exists
from tests.support.metadata import (
    assert_shared,
    await_changes,
    await_log,
    channel_on,
    declare_exchange,
    etcd_pids,
    has_exchange,
    layout,
    mirrors_in_sync,
    names,
    refusal_of_changes,
    status,
    while_stopped,
)
from warrenmq.server.errors import NodeError
from warrenmq.server.links.registry import FOLDER_VARIABLE
from warrenmq.testing.nodes import CtlError


def test_a_cluster_moves_to_etcd_as_it_grows_and_keeps_it_as_it_shrinks(start_cluster):
    cluster = start_cluster(1)
    original = declare_exchange(cluster[0])
    cluster.add_node()
    assert layout(cluster[1]) == ("sqlite", [cluster[0].name])
    assert "failover needs a third node" in cluster[1].ctl("cluster_status")

    assert layout(cluster.add_node()) == ("etcd", names(cluster))
    assert_shared(cluster.nodes)

    staying = list(cluster)
    while len(staying) > 1:
        leaver = staying.pop(0)
        leaver.ctl("stop_app")
        leaver.ctl("reset")
        assert etcd_pids(leaver) == []
        eventually(lambda: len(status(staying[-1])["voters"]) == 1, "one voter")
        assert_shared(staying)

    (last,) = staying
    last.kill()
    last.start()
    assert (status(last)["disk_nodes"], layout(last)) == ([last.name], ("etcd", [last.name]))
    assert has_exchange(last, original)
    cluster[0].ctl("start_app")
    assert not has_exchange(cluster[0], original)


def test_only_an_empty_and_stopped_node_joins(start_cluster):
    cluster = start_cluster(1)
    seed, other = cluster[0], cluster.add_node(join=False)
    ours, theirs = declare_exchange(seed), declare_exchange(other)
    with pytest.raises(CtlError, match="stop_app"):
        other.ctl("join_cluster", seed.name)
    other.ctl("stop_app")
    with pytest.raises(CtlError, match="only an empty node may join"):
        other.ctl("join_cluster", seed.name)
    other.ctl("start_app")
    assert has_exchange(other, theirs)

    other.ctl("stop_app")
    other.ctl("reset")
    other.ctl("join_cluster", seed.name)
    other.ctl("join_cluster", seed.name)
    other.ctl("start_app")
    assert status(seed)["running_nodes"] == names(cluster)
    assert (has_exchange(other, ours), has_exchange(other, theirs)) == (True, False)


def test_a_name_is_taken_until_its_node_has_stopped(start_cluster, tmp_path):
    cluster = start_cluster(2)
    first, second = cluster
    namesake = cluster.add_node(start=False, environment={FOLDER_VARIABLE: str(tmp_path)})
    namesake.name = second.name
    with pytest.raises(NodeError, match=f"already has a node named {second.name}"):
        namesake.start()
    assert_shared([first, second])
    second.kill()
    namesake.start()
    assert_shared([first, namesake])
    with pytest.raises(NodeError, match="has been removed from its cluster"):
        second.start()


def test_a_voter_opens_for_clients_only_once_its_etcd_runs(start_cluster, tmp_path):
    voter, *others = start_cluster(3)
    late, started = tmp_path / "etcd", tmp_path / "started"
    late.write_text(
        f'#!/bin/sh\n[ "$1" = --version ] || {{ sleep 1; touch {started}; }}\n'
        f'exec {shutil.which("etcd")} "$@"\n'
    )
    late.chmod(0o755)
    voter.kill()
    voter.environment["PATH"] = f"{tmp_path}:{os.environ['PATH']}"
    voter.start()
    assert started.exists()
    others[0].kill()
    assert_shared([voter, others[1]])


def test_a_join_that_needs_etcd_is_refused_until_it_is_installed(start_cluster, tmp_path):
    cluster = start_cluster(1)
    cluster.add_node(environment={"PATH": str(tmp_path)})
    third = cluster.add_node(start=False)
    with pytest.raises(NodeError, match=f"missing on {cluster[1].name}: install etcd .*apt"):
        third.start()
    assert status(cluster[0])["disk_nodes"] == names(cluster.nodes[:2])

    (tmp_path / "etcd").symlink_to(shutil.which("etcd"))

    def joins():
        with suppress(NodeError):
            third.start()
            return True
        third.wait_for_exit()
        return False

    eventually(joins, "the running node to find etcd")
    assert layout(third) == ("etcd", names(cluster))


def test_a_dead_voter_is_forgotten_replaced_and_refused_when_it_returns(start_cluster):
    first, *others = start_cluster(4)
    with channel_on(first) as channel:
        channel.queue_declare("homed-there", durable=True)
    with pytest.raises(CtlError, match="is running"):
        others[0].ctl("forget_cluster_node", first.name)
    first.kill()
    others[2].ctl("forget_cluster_node", first.name)
    assert layout(others[0]) == ("etcd", names(others))
    with pytest.raises(CtlError, match="not a member"):
        others[0].ctl("forget_cluster_node", first.name)
    with channel_on(others[1]) as channel:
        channel.queue_declare("homed-there", durable=False)
        assert queue_exists(channel.connection, "homed-there")

    with pytest.raises(NodeError, match="has been removed from its cluster"):
        first.start()
    others[0].kill()
    assert_shared(others[1:])


def test_a_stopped_node_that_was_forgotten_starts_again_once_it_is_reset(start_cluster):
    first, second = start_cluster(2)
    second.ctl("stop_app")
    first.ctl("forget_cluster_node", second.name)
    with pytest.raises(CtlError, match="has been removed from its cluster"):
        second.ctl("start_app")
    second.ctl("reset")
    second.ctl("start_app")
    assert status(second)["disk_nodes"] == [second.name]


def test_the_sqlite_voter_hands_over_when_it_leaves(start_cluster):
    first, second = start_cluster(2)
    kept = declare_exchange(first)
    while_stopped(first, "reset")
    second.kill()
    second.start()
    assert layout(second) == ("sqlite", [second.name])
    assert (has_exchange(second, kept), has_exchange(first, kept)) == (True, False)


def test_a_voter_that_lost_its_etcd_data_joins_etcd_anew(warrenmq_cluster):
    warrenmq_cluster[1].stop()
    (lost,) = warrenmq_cluster[1].data_dir.glob("*/etcd-*")
    shutil.rmtree(lost)
    warrenmq_cluster[1].start()
    eventually(lambda: etcd_pids(warrenmq_cluster[1]), "a new etcd member")
    eventually(
        lambda: status(warrenmq_cluster[0])["voters"] == names(warrenmq_cluster), "three voters"
    )
    assert not lost.exists()
    warrenmq_cluster[0].kill()
    assert_shared(warrenmq_cluster[1:])


def test_a_voter_says_that_its_etcd_port_is_taken_and_moves_to_another(
    warrenmq_cluster, start_cluster
):
    mover, spare = warrenmq_cluster[2], start_cluster(0).add_node(start=False)
    mover.stop()
    with socket.create_server(("127.0.0.1", mover.cluster_port + 100)):
        mover.start()
        await_log(mover, "address already in use")
        mover.stop()
        mover.port = spare.port
        mover.start()
        (members,) = warrenmq_cluster[1].data_dir.glob("*/roster.json")
        eventually(lambda: f":{mover.cluster_port + 100}" in members.read_text(), "etcd to move")
        warrenmq_cluster[0].kill()
        assert has_exchange(mover, await_changes(warrenmq_cluster[1]))


def test_force_boot_goes_on_without_a_majority_and_fences_the_old_catalog(warrenmq_cluster):
    survivor, *lost = reversed(warrenmq_cluster)
    before = declare_exchange(survivor)
    survivor.ctl("stop_app")
    unseen = declare_exchange(lost[0])
    for node in lost:
        node.kill()
    survivor.ctl("force_boot")
    survivor.ctl("start_app")
    after = declare_exchange(survivor)

    for node in lost:
        node.start()
    eventually(lambda: layout(survivor) == ("etcd", names(warrenmq_cluster)), "three voters again")
    for node in warrenmq_cluster:
        assert [has_exchange(node, name) for name in (before, unseen, after)] == [True, False, True]
    survivor.kill()
    assert_shared(lost)


def test_of_two_disc_nodes_only_the_first_commits_unless_the_second_is_forced(start_cluster):
    first, second = start_cluster(2)
    kept = declare_exchange(second)
    first.ctl("set_policy", "mirrored", ".*", '{"ha-mode": "all"}')
    with channel_on(first) as channel:
        channel.confirm_delivery()
        channel.queue_declare("orders", durable=True)
        eventually(lambda: mirrors_in_sync(first) == {"orders": 1}, "the mirror")
        publish(channel, "orders", b"confirmed", delivery_mode=2)
    first.kill()
    assert f"waiting for {first.name}" in refusal_of_changes(second)
    with pytest.raises(CtlError, match=r"is the only voter.*force_boot"):
        second.ctl("forget_cluster_node", first.name)
    while_stopped(second, "force_boot")
    second.ctl("forget_cluster_node", first.name)
    assert has_exchange(second, kept)
    with channel_on(second) as channel:
        assert await_message(channel, "orders").body == b"confirmed"
    with pytest.raises(NodeError, match="has been removed from its cluster"):
        first.start()
