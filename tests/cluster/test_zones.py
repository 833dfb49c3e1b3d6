"""Real nodes in three zones, of which one is lost."""

import shutil

from tests.support.messaging import await_message, eventually, publish
from tests.support.metadata import assert_shared, await_changes, channel_on, mirrors_in_sync, status

QUEUES = {"pair": {}, "quorum": {"x-queue-type": "quorum"}}


def test_votes_and_copies_move_to_a_third_zone_and_losing_the_first_loses_nothing(start_cluster):
    cluster = start_cluster(0)
    first, twin, second = (cluster.add_node(config=f"node_tags.zone = {z}") for z in "aab")
    assert "Without zone 'a' no majority" in first.ctl("cluster_status")
    first.ctl("set_policy", "pair", "^pair", '{"ha-mode": "exactly", "ha-params": 2}')
    with channel_on(first) as channel:
        channel.confirm_delivery()
        for queue, arguments in QUEUES.items():
            channel.queue_declare(queue, durable=True, arguments=arguments)
            publish(channel, queue, b"confirmed", delivery_mode=2)

    third = cluster.add_node(config="node_tags.zone = c")

    def voting_zones():
        found = status(second)
        return sorted(found["zones"][name] for name in found["voters"])

    eventually(lambda: voting_zones() == ["a", "b", "c"], "a vote in each zone")
    eventually(lambda: twin.name not in first.ctl("quorum_status", "quorum"), "the copy to move")
    assert mirrors_in_sync(first) == {"pair": 1, "quorum": 2}
    assert status(second)["notes"] == []
    for node in (first, twin):
        node.kill()
        shutil.rmtree(node.data_dir)
    await_changes(second)
    assert_shared([second, third])
    with channel_on(third) as channel:
        for queue in QUEUES:
            assert await_message(channel, queue).body == b"confirmed"
