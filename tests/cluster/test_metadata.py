"""Metadata declared on one node is usable on every other, and outlives any of them."""

import asyncio
import os
import signal
from contextlib import suppress

import aio_pika
import pytest
from pika.exceptions import AMQPError

from tests.support.messaging import await_message, eventually, publish, queue_exists, unique
from tests.support.metadata import (
    assert_shared,
    await_changes,
    await_log,
    channel_on,
    declare_exchange,
    etcd_pids,
    has_exchange,
    refusal_of_changes,
)
from warrenmq.testing.nodes import LocalCluster


@pytest.fixture(scope="module")
def shared_cluster(watched, tmp_path_factory):
    with watched(LocalCluster(tmp_path_factory.mktemp("metadata"), 3)) as cluster:
        yield cluster


@pytest.fixture
def nodes(shared_cluster):
    shared_cluster.start()
    return shared_cluster.nodes


def test_a_reply_queue_is_known_on_every_node_from_its_declaration_to_its_deletion(nodes):
    with channel_on(nodes[0]) as client, channel_on(nodes[1]) as server:
        server.confirm_delivery()
        for _ in range(10):
            name = client.queue_declare("", exclusive=True).method.queue
            publish(server, name, b"reply", mandatory=True)
            with pytest.raises(AMQPError, match="RESOURCE_LOCKED"):
                server.connection.channel().queue_declare(name, passive=True)
            assert await_message(client, name).body == b"reply"
            client.queue_delete(name)
            assert not queue_exists(server.connection, name)


def test_each_declaration_is_usable_on_the_next_node_as_soon_as_it_is_answered(nodes):
    with channel_on(nodes[0]) as one, channel_on(nodes[1]) as two, channel_on(nodes[2]) as three:
        channels = [one, two, three]
        for turn in range(12):
            first, second, third = (channels[(turn + step) % 3] for step in range(3))
            name = unique("orders")
            first.exchange_declare(name, "direct")
            second.queue_declare(name)
            third.queue_bind(name, name, "key")
            publish(first, "key", b"routed", exchange=name)
            assert await_message(third, name).body == b"routed"
            first.queue_delete(name)
            assert not queue_exists(third.connection, name)


def test_vhosts_permissions_and_policies_are_shared(nodes):
    nodes[0].ctl("add_vhost", "shop")
    nodes[1].ctl("set_permissions", "-p", "shop", "guest", ".*", ".*", ".*")
    nodes[2].ctl("set_policy", "-p", "shop", "short", "^latest$", '{"max-length": 1}')
    with channel_on(nodes[0], "shop") as channel:
        channel.confirm_delivery()
        channel.queue_declare("latest")
        publish(channel, "latest", b"old", b"new")
        assert await_message(channel, "latest").body == b"new"


def test_racing_declarations_through_all_nodes_have_one_winner(nodes):
    async def declare(connection, name, kind):
        channel = await connection.channel()
        try:
            await channel.declare_exchange(name, kind)
        except aio_pika.exceptions.ChannelPreconditionFailed:
            return False
        return True

    async def race():
        connections = [await aio_pika.connect(node.url) for node in nodes]
        try:
            for _ in range(10):
                name, rivals = unique("raced"), zip(connections, kinds, strict=True)
                wins = await asyncio.gather(*(declare(c, name, kind) for c, kind in rivals))
                assert sum(wins) == 1
        finally:
            for connection in connections:
                await connection.close()

    kinds = ["direct", "fanout", "topic"]
    asyncio.run(race())


@pytest.mark.parametrize("victim", range(3))
def test_changes_go_on_when_any_node_is_killed_and_it_catches_up(nodes, victim):
    survivors = [node for node in nodes if node is not nodes[victim]]
    assert len(etcd_pids(nodes[victim])) == 1
    nodes[victim].kill()
    missed = declare_exchange(survivors[0])
    assert has_exchange(survivors[1], missed)
    eventually(lambda: not etcd_pids(nodes[victim]), "etcd to die with its node")
    nodes[victim].start()
    assert has_exchange(nodes[victim], missed)


def test_changes_go_on_while_the_coordinator_is_frozen(nodes):
    nodes[0].freeze()
    try:
        missed = declare_exchange(nodes[2])
    finally:
        nodes[0].thaw()
    eventually(lambda: has_exchange(nodes[0], missed), "the thawed node to catch up")
    await_changes(nodes[0])


def test_a_dead_etcd_is_started_again(nodes):
    (pid,) = etcd_pids(nodes[0])
    os.kill(pid, signal.SIGKILL)
    assert_shared(nodes)
    eventually(lambda: etcd_pids(nodes[0]) not in ([], [pid]), "a new etcd")
    nodes[1].kill()
    assert has_exchange(nodes[2], await_changes(nodes[0]))


def test_without_a_majority_changes_are_refused_and_queues_keep_flowing(nodes):
    queue = unique("steady")
    with channel_on(nodes[0]) as channel:
        channel.confirm_delivery()
        channel.queue_declare(queue, durable=True)
        nodes[1].kill()
        nodes[2].kill()
        assert "a majority of the voters is not running" in refusal_of_changes(nodes[0])
        channel.queue_declare(queue, durable=True)
        publish(channel, queue, b"still flowing")
        assert await_message(channel, queue).body == b"still flowing"
    nodes[2].start()
    assert has_exchange(nodes[2], await_changes(nodes[0]))


@pytest.mark.parametrize("order", [(2, 1, 0), (0, 2, 1)])
def test_the_whole_cluster_is_killed_and_comes_back_in_any_order(nodes, order):
    durable, transient = declare_exchange(nodes[1]), declare_exchange(nodes[1], durable=False)
    for node in nodes:
        node.kill()
    first, second, third = (nodes[index] for index in order)
    first.start(wait=False)
    await_log(first, f"waiting for {', '.join(sorted([second.name, third.name]))}, to get")
    second.start()
    first.wait_until_ready()
    third.start()
    assert [has_exchange(node, durable) for node in nodes] == [True] * 3
    assert [has_exchange(node, transient) for node in nodes] == [False] * 3


def test_the_name_of_a_killed_nodes_exclusive_queue_is_free_at_the_first_try(nodes):
    with suppress(AMQPError), channel_on(nodes[2]) as channel:
        channel.queue_declare("mine", exclusive=True)
        nodes[2].kill()
    assert not nodes[2].running
    with channel_on(nodes[1]) as channel:
        assert channel.queue_declare("mine", exclusive=True).method.queue == "mine"


def test_a_transient_exchange_outlives_each_node_in_turn(nodes):
    transient = declare_exchange(nodes[0], durable=False)
    for node in nodes:
        node.stop()
        node.start()
    assert has_exchange(nodes[0], transient)


def test_a_lone_node_needs_no_etcd_and_keeps_what_is_durable_through_a_kill(warrenmq_node):
    durable, transient = (
        declare_exchange(warrenmq_node),
        declare_exchange(warrenmq_node, durable=False),
    )
    assert etcd_pids(warrenmq_node) == []
    warrenmq_node.kill()
    warrenmq_node.start()
    assert (has_exchange(warrenmq_node, durable), has_exchange(warrenmq_node, transient)) == (
        True,
        False,
    )
