"""The cluster run proves something only while its queues really are remote and mirrored."""

import pytest

from tests.support.brokers import replicas
from tests.support.messaging import publish, unique


def test_queues_are_mirrored_and_led_by_another_node(broker, channel, new_queue):
    if not broker.mirroring:
        pytest.skip("only the cluster has other nodes")
    holders = set(broker.mirroring["ha-params"])
    governed = new_queue(name=unique("governed"))
    broker.set_policy(governed, governed, {"max-length": 1})
    classic = [
        new_queue(),
        new_queue(durable=False, auto_delete=True),
        governed,
        channel.queue_declare(unique("declared-by-the-client")).method.queue,
        channel.queue_declare("").method.queue,
    ]
    quorum = new_queue({"x-queue-type": "quorum"})
    for queue in [*classic, quorum]:
        publish(channel, queue, b"")

    placed = replicas(broker)
    for queue in classic:
        leader, mirrors = placed[queue]
        assert leader in holders and mirrors == holders - {leader}
    leader, mirrors = placed[quorum]
    assert leader in holders and len(mirrors) == 2


def test_the_locator_chooses_the_leader(broker, new_queue):
    if not broker.mirroring:
        pytest.skip("only the cluster has other nodes")
    quorum = {"x-queue-type": "quorum"}
    local = [new_queue(quorum | {"x-queue-leader-locator": "client-local"}) for _ in range(3)]
    balanced = new_queue(quorum | {"x-queue-leader-locator": "balanced"})
    placed = replicas(broker)
    home = broker.mirroring["ha-params"][0]
    assert {placed[queue][0] for queue in local} == {home}
    assert placed[balanced][0] != home
