"""The membership changes while clients publish and consume, and nothing confirmed is lost."""

import pytest

from tests.chaos.history import violations
from tests.chaos.workload import Workload
from tests.support.messaging import eventually
from tests.support.metadata import channel_on, layout, mirrors_in_sync, names, while_stopped

PATIENCE_S = 60
# Nobody consumes the hoard until every node that first held it is gone.
QUEUES = ("flowing", "hoard")


@pytest.mark.timeout(300)
def test_a_cluster_grows_to_five_and_shrinks_to_another_node_under_load(start_cluster):
    cluster = start_cluster(1)
    first = cluster[0]
    first.ctl("set_policy", "everywhere", ".*", '{"ha-mode": "all"}')
    with channel_on(first) as channel:
        for queue in QUEUES:
            channel.queue_declare(queue, durable=True)

    def load(node):
        workload.consume(node, "flowing")
        for queue in QUEUES:
            workload.publish(node, queue)

    def await_whole(nodes):
        workload.await_confirms(PATIENCE_S)
        whole = dict.fromkeys(QUEUES, len(nodes) - 1)
        eventually(lambda: mirrors_in_sync(nodes[-1]) == whole, "whole mirrors", PATIENCE_S)

    with Workload(rate=20) as workload:
        load(first)
        await_whole([first])
        newcomers = [cluster.add_node(start=False) for _ in range(4)]
        for node in newcomers:
            node.start(wait=False)
        for node in newcomers:
            node.wait_until_ready()
        second, third, fourth, last = newcomers
        load(last)
        await_whole(cluster.nodes)
        assert layout(last) == ("etcd", names(cluster))

        workload.leave(first)
        first.kill()
        last.ctl("forget_cluster_node", first.name)
        assert len(layout(last)[1]) == 3
        while_stopped(second, "change_cluster_node_type", "ram")
        staying = list(newcomers)
        for leaver in (third, fourth, second):
            await_whole(staying)
            leaver.ctl("stop_app")
            leaver.ctl("reset")
            staying.remove(leaver)
        await_whole([last])

        workload.consume(last, "hoard")
        events = workload.finish(PATIENCE_S)
    assert violations(events) == []
    assert [event for event in events if event.kind == "refused"] == []
    assert layout(last) == ("etcd", [last.name])
