"""A disk whose fsync never returns."""

import pytest

from tests.simulation.test_failover import EVERYWHERE, await_members, drain, mirrored
from tests.simulation.world import World

FAILOVER_MS = 10_000


def await_known_hung(world, name):
    def known():
        return all(name in node.queues.placer.hung for node in world.serving())

    world.run_until(known, "every node to know", FAILOVER_MS)


@pytest.mark.parametrize("arguments", [None, {"x-queue-type": "quorum"}])
def test_a_leader_with_a_hung_disk_hands_over_and_returns_as_a_mirror(arguments):
    world = mirrored(arguments=arguments)
    publisher = world.publisher("a")
    before = publisher.publish_confirmed("q", 3)
    world.hang_disk("a")
    caught = publisher.publish("q")
    world.run_until(lambda: caught.accepted, "a confirm", FAILOVER_MS)
    assert sorted(world.placement("q").in_sync) == ["b", "c"]
    after = publisher.publish_confirmed("q", 3)
    world.run(60_000)
    assert sorted(world.placement("q").in_sync) == ["b", "c"]
    world["a"].disk.resume()
    await_members(world, "abc")
    assert not world["b"].queues.placer.hung
    assert drain(world, "a") == [*before, caught.body, *after]


def test_an_idle_node_with_a_hung_disk_is_given_no_queue_and_does_not_coordinate():
    world = World()
    world.set_policy({"ha-mode": "exactly", "ha-params": 2})
    assert world["b"].changes.coordinator() == "a"
    world.hang_disk("a")
    await_known_hung(world, "a")
    assert world["b"].changes.coordinator() == "b"
    for name in "pqrs":
        world.declare(name, on="a")
        assert sorted(world.placement(name).in_sync) == ["b", "c"]
        world.publisher("a").publish_confirmed(name)
    world["a"].disk.resume()
    world.run_until(lambda: world["b"].changes.coordinator() == "a")


@pytest.mark.parametrize("hung", "bc")
@pytest.mark.parametrize("leave", [World.crash, World.stop])
def test_a_mirror_with_a_hung_disk_does_not_take_over(hung, leave):
    # The floor keeps it in the set.
    world = mirrored(policy={**EVERYWHERE, "ha-min-in-sync": 3})
    world.hang_disk(hung)
    await_known_hung(world, hung)
    leave(world, "a")
    world.run(5_000)
    placement = world.placement("q")
    assert placement.leader not in ("a", hung)
    assert placement.epoch == 2


def test_a_node_that_links_later_is_told_of_a_hung_disk():
    world = World()
    world.crash("c")
    world.hang_disk("a")
    world.run(FAILOVER_MS)
    world.start("c")
    world.run_until(lambda: "a" in world["c"].queues.placer.hung)


def test_a_spare_node_replaces_a_mirror_whose_disk_stays_hung():
    world = mirrored(policy={"ha-mode": "exactly", "ha-params": 2})
    (mirror,) = world.placement("q").mirrors
    bodies = world.publisher("a").publish_confirmed("q", 3)
    world.hang_disk(mirror)
    await_members(world, sorted({"a", "b", "c"} - {mirror}))
    assert drain(world, "a") == bodies


def test_the_only_copy_waits_for_its_disk():
    world = World()
    world.declare("q", on="a")
    world.hang_disk("a")
    sent = world.publisher("b").publish("q")
    world.run(60_000)
    assert sent.accepted is None
    world["a"].disk.resume()
    world.run_until(lambda: sent.accepted)
    assert drain(world, "b") == [sent.body]


def test_neither_a_slow_disk_nor_a_frozen_process_is_taken_for_a_hung_disk():
    world = World("a")
    world["a"].disk.slowness_ms = 3_000
    for _ in range(20):
        world.freeze("a")
        world.run(10_000)
        world.thaw("a")
        for _ in range(30):
            world.run(100)
            assert not world["a"].queues.placer.hung
