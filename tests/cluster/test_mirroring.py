import json

import pytest

from tests.support.messaging import drain, eventually, numbered, publish
from tests.support.metadata import channel_on, names
from tests.support.traffic import Traffic


def set_policy(node, pattern, **definition):
    definition = {key.replace("_", "-"): value for key, value in definition.items()}
    node.ctl("set_policy", pattern, f"^{pattern}$", json.dumps(definition))


def declare(node, queue):
    with channel_on(node) as channel:
        channel.queue_declare(queue, durable=True)


def replicas(node, queue):
    """The leader, and the mirrors that are in sync."""
    rows = node.ctl_json("list_queues", "name", "leader", "synchronised_mirrors")
    (row,) = (row for row in rows if row["name"] == queue)
    return row["leader"], row["synchronised_mirrors"]


def await_whole(node, queue, mirrors=2):
    eventually(
        lambda: len(replicas(node, queue)[1]) == mirrors, f"{mirrors} mirrors of {queue}", 30
    )


@pytest.mark.parametrize("kinds", [("disc",) * 3, ("disc", "disc", "ram")], ids="-".join)
def test_killing_any_node_under_load_loses_nothing(start_cluster, kinds):
    cluster = start_cluster(kinds)
    set_policy(cluster[0], ".*", ha_mode="all")
    for victim in cluster:
        one, other = (node for node in cluster if node is not victim)
        led, mirrored = f"led-by-{victim.port}", f"mirrored-on-{victim.port}"
        declare(victim, led)
        declare(one, mirrored)
        with Traffic(one, other, led) as first, Traffic(other, one, mirrored) as second:
            first.await_progress()
            victim.kill()
            first.await_progress()
            second.await_progress()
            assert replicas(one, led)[0] != victim.name
            victim.start()
            await_whole(one, led)
            await_whole(one, mirrored)
        first.assert_nothing_lost()
        second.assert_nothing_lost()


def test_a_frozen_leader_is_replaced_and_comes_back_as_a_mirror(warrenmq_cluster):
    set_policy(warrenmq_cluster[0], "q", ha_mode="all")
    declare(warrenmq_cluster[0], "q")
    with Traffic(warrenmq_cluster[1], warrenmq_cluster[2], "q") as traffic:
        traffic.await_progress()
        warrenmq_cluster[0].freeze()
        traffic.await_progress()
        warrenmq_cluster[0].thaw()
        eventually(
            lambda: warrenmq_cluster[0].name in replicas(warrenmq_cluster[1], "q")[1],
            "the old leader",
            30,
        )
        traffic.await_progress()
    traffic.assert_nothing_lost()


def test_a_rolling_restart_and_then_a_blackout_keep_the_backlog(warrenmq_cluster):
    set_policy(warrenmq_cluster[0], "q", ha_mode="all")
    declare(warrenmq_cluster[0], "q")
    with channel_on(warrenmq_cluster[1]) as channel:
        channel.confirm_delivery()
        publish(channel, "q", *numbered(100), delivery_mode=2)
    for node in warrenmq_cluster:
        node.stop()
        node.start()
    assert any(
        "takes over from rabbit1@localhost, which is stopping" in n.log() for n in warrenmq_cluster
    )
    for node in warrenmq_cluster:
        node.kill()
    for node in warrenmq_cluster:
        node.start()
    await_whole(warrenmq_cluster[0], "q")
    with channel_on(warrenmq_cluster[2]) as channel:
        assert drain(channel, "q") == numbered(100)


def test_each_mode_puts_mirrors_where_it_says_also_on_a_live_queue(warrenmq_cluster):
    first, second, third = warrenmq_cluster
    declare(first, "q")
    with channel_on(second) as channel:
        channel.confirm_delivery()
        publish(channel, "q", *numbered(20))
        assert replicas(first, "q") == (first.name, [])

        set_policy(second, "q", ha_mode="exactly", ha_params=2)
        await_whole(third, "q", 1)
        set_policy(second, "q", ha_mode="all")
        eventually(lambda: replicas(third, "q") == (first.name, names([second, third])), "all")
        set_policy(second, "q", ha_mode="nodes", ha_params=[third.name])
        eventually(lambda: replicas(second, "q") == (third.name, []), "the move")

        first.kill()
        assert drain(channel, "q") == numbered(20)
