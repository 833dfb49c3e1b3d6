"""Disc nodes keep the metadata, and RAM nodes load it from them."""

import pytest

from tests.support.messaging import await_message, publish
from tests.support.metadata import (
    assert_shared,
    await_changes,
    await_log,
    channel_on,
    declare_exchange,
    etcd_pids,
    has_exchange,
    layout,
    names,
    refusal_of_changes,
    status,
    while_stopped,
)
from warrenmq.server.errors import NodeError
from warrenmq.testing.nodes import CtlError


def keeps_catalog(node):
    return any(node.data_dir.glob("*/catalog.sqlite"))


def test_a_ram_node_keeps_messages_but_loads_its_metadata_from_a_disc_node(start_cluster):
    disc, ram = start_cluster(["disc", "ram"])
    assert (status(ram)["disk_nodes"], status(ram)["ram_nodes"]) == ([disc.name], [ram.name])
    with channel_on(ram) as channel:
        channel.confirm_delivery()
        channel.queue_declare("on-the-ram-node", durable=True)
        publish(channel, "on-the-ram-node", b"persistent", delivery_mode=2)
    ram.kill()
    missed = declare_exchange(disc)
    disc.kill()
    assert (keeps_catalog(disc), keeps_catalog(ram)) == (True, False)

    ram.start(wait=False)
    await_log(ram, f"waiting for {disc.name}, to get a current catalog")
    with pytest.raises(NodeError, match="not ready"):
        ram.wait_until_ready(timeout=0)
    disc.start()
    ram.wait_until_ready()
    assert has_exchange(ram, missed)
    with channel_on(disc) as channel:
        assert await_message(channel, "on-the-ram-node").body == b"persistent"


def test_while_no_disc_node_is_up_changes_are_refused_and_queues_keep_flowing(start_cluster):
    disc, home, other = start_cluster(["disc", "ram", "ram"])
    assert (layout(other), etcd_pids(disc)) == (("sqlite", [disc.name]), [])
    with channel_on(home) as consuming, channel_on(other) as publishing:
        consuming.queue_declare("steady", durable=True)
        disc.kill()
        assert f"no disc node is running (waiting for {disc.name})" in refusal_of_changes(other)
        publishing.confirm_delivery()
        publish(publishing, "steady", b"still flowing")
        assert await_message(consuming, "steady").body == b"still flowing"
    disc.start()
    assert has_exchange(disc, await_changes(other))


def test_the_last_disc_node_can_neither_leave_nor_become_a_ram_node(start_cluster):
    disc, ram = start_cluster(["disc", "ram"])
    disc.ctl("stop_app")
    for command in (["reset"], ["change_cluster_node_type", "ram"]):
        with pytest.raises(CtlError, match="only disc node"):
            disc.ctl(*command)
    with pytest.raises(CtlError, match="disc node"):
        ram.ctl("forget_cluster_node", disc.name)
    disc.ctl("start_app")
    await_changes(ram)
    assert_shared([disc, ram])


def test_two_nodes_swap_types(start_cluster):
    first, second = start_cluster(["disc", "ram"])
    kept = declare_exchange(first)
    while_stopped(second, "change_cluster_node_type", "disc")
    while_stopped(first, "change_cluster_node_type", "ram")
    assert (keeps_catalog(first), keeps_catalog(second)) == (False, True)
    first.kill()
    second.kill()
    second.start()
    assert has_exchange(second, kept)
    assert (status(second)["ram_nodes"], layout(second)) == (
        [first.name],
        ("sqlite", [second.name]),
    )


def test_a_ram_node_breaks_the_tie_until_there_is_a_third_disc_node(start_cluster):
    cluster = start_cluster(["disc", "disc", "ram"])
    assert layout(cluster[2]) == ("etcd", names(cluster))
    for victim in cluster:
        victim.kill()
        assert_shared([node for node in cluster if node is not victim])
        victim.start()
    assert not keeps_catalog(cluster[2])

    third_disc = cluster.add_node()
    assert layout(cluster[2]) == ("etcd", names([cluster[0], cluster[1], third_disc]))
    while_stopped(cluster[0], "change_cluster_node_type", "ram")
    assert status(third_disc)["ram_nodes"] == names([cluster[0], cluster[2]])
    cluster[1].kill()
    assert_shared([cluster[0], cluster[2], third_disc])
