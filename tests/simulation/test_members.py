"""An operator changes a quorum queue's members while it is used, and while nodes fail."""

from contextlib import suppress

import pytest

from tests.simulation.world import World
from warrenmq.core.catalog.commands.topology import MovePlacement
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.replication.membership import with_member, without_member


def quorum_world(seed=0):
    world = World("abcde", seed)
    world.declare("q", arguments={"x-queue-type": "quorum"})
    return world


def replicas(world):
    placement = world.placement("q")
    return {placement.leader, *placement.mirrors}


def proposal(world, on, member, adds):
    node = world[on]
    queue = node.catalog.queues["/", "q"]
    subject = (queue, node.catalog.placements[queue.id], member)
    if adds:
        return with_member(node.queues.placer, *subject)
    return without_member(node.queues.placer, node.peers, *subject)


@pytest.mark.parametrize("seed", range(12))
def test_random_changes_and_crashes_lose_nothing_that_was_confirmed(seed):
    world = quorum_world(seed)
    random, publisher, chosen = world.random, world.publisher("e"), set()
    for _ in range(25):
        for _ in range(5):
            publisher.publish("q")
        member = random.choice("abcde")
        with suppress(PreconditionFailedError):
            if changed := proposal(world, "e", member, adds=member not in replicas(world)):
                world["e"].changes.submit(MovePlacement(changed), lambda _: None)
        world.run(random.choice([0, 3, 10, 500]))
        if random.random() < 0.3:
            victim = random.choice("abcd")
            world.crash(victim)
            world.run(random.choice([10, 2_000]))
            world.start(victim)
        chosen.add(world.placement("q").members)
    world.recover()
    world.run_until(lambda: replicas(world) == set(world.placement("q").members), "the members")
    world.run_until(lambda: world.is_whole("q"), "every copy")
    confirmed = [sent.body for sent in publisher.sent if sent.accepted]
    consumer = world.consumer("e", "q")
    world.run_until(lambda: set(confirmed) <= set(consumer.bodies), "every confirmed message")
    assert confirmed and len(chosen) > 2
    assert [body for body in consumer.bodies if body in confirmed] == confirmed


def test_the_majority_is_not_given_up_but_a_member_that_is_down_can_go():
    world = quorum_world()
    down, other = world.placement("q").mirrors
    world.crash(down)
    world.run(1_000)
    with pytest.raises(PreconditionFailedError, match=f"no majority.*{down}"):
        proposal(world, "a", other, adds=False)
    world.change(MovePlacement(proposal(world, "a", down, adds=False)))
    world.run(30_000)
    assert replicas(world) == {"a", other}
    world.publisher("a").publish_confirmed("q")


def test_a_forgotten_node_is_no_longer_a_chosen_member():
    world = quorum_world()
    first, newcomer = replicas(world), max(set("abcde") - replicas(world))
    world.change(MovePlacement(proposal(world, "a", newcomer, adds=True)))
    world.run_until(lambda: world.is_whole("q"))
    world.crash(newcomer)
    world.forget(newcomer)
    assert set(world.placement("q").members) == replicas(world) == first


def test_an_operator_may_keep_a_queue_in_one_zone():
    world = World("abcd", zones="xyzx")
    world.declare("q", arguments={"x-queue-type": "quorum"})
    for member, adds in (("d", True), ("b", False), ("c", False)):
        world.change(MovePlacement(proposal(world, "a", member, adds)))
        world.run(1_000)
    assert replicas(world) == {"a", "d"}
    assert world.is_whole("q")
