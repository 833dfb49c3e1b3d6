"""Machines with several cores: where copies go, and what happens when a core or a machine does."""

from collections import Counter

import pytest

from tests.simulation.checker import has_one_copy_per_machine
from tests.simulation.test_failover import drain
from tests.simulation.world import World
from warrenmq.core.catalog.machines import machine_of, machines_among
from warrenmq.core.members.commands import AddMember, RemoveCore
from warrenmq.core.members.voters import choose_voters, voter_count

EVERYWHERE = {"ha-mode": "all"}


def holders(world, queue="q"):
    placement = world.placement(queue)
    return sorted([placement.leader, *placement.mirrors])


def declare_on(world, core, name="q"):
    """Led by that very core."""
    queue = world.declaration(name, core).queue
    world.change(world[core].queues.placer.declare_queue(queue, core))


def test_declarations_that_are_under_way_together_still_spread():
    world = World(cores="3")
    commands = [world.declaration(f"q{number}", "a~2") for number in range(9)]
    leaders = Counter(command.placements[0].leader for command in commands)
    assert leaders == {"a": 3, "a~2": 3, "a~3": 3}


@pytest.mark.parametrize(
    ("policy", "machines"),
    [
        (EVERYWHERE, 3),
        ({"ha-mode": "exactly", "ha-params": 2}, 2),
        ({"ha-mode": "exactly", "ha-params": 5}, 3),
        ({"ha-mode": "nodes", "ha-params": ["a", "a~2", "b"]}, 2),
    ],
)
def test_copies_are_counted_by_machine(policy, machines):
    world = World(cores="321")
    world.set_policy(policy)
    world.declare("q", "a", arguments={"x-partitions": 6})
    for placement in world.placements("q"):
        assert has_one_copy_per_machine(placement)
        assert len(placement.in_sync) == machines


def test_partitions_reach_every_machine_before_any_has_two():
    world = World(cores="331")
    world.declare("q", "a", arguments={"x-partitions": 3})
    assert machines_among(each.leader for each in world.placements("q")) == {"a", "b", "c"}


def test_cores_never_vote():
    world = World("ab", cores="33")
    members = world.catalog.members
    assert voter_count(members.values()) == 1
    assert choose_voters(world.catalog.cluster, members, lambda _: True) == ["a"]


def test_a_core_that_is_long_down_keeps_its_copy():
    world = World(cores="13")
    world.set_policy(EVERYWHERE)
    world.declare("q", "a")
    before = holders(world)
    world.crash(before[1])
    world.run(60_000)
    assert holders(world) == before


def test_a_new_machine_gets_its_copies_once_it_has_all_its_cores():
    world = World()
    world.set_policy(EVERYWHERE)
    world.declare("q", "a", arguments={"x-partitions": 4})
    world.cores["d"] = 2
    world.join("d")
    world.run(5_000)
    world.join("d~2")
    world.run_until(lambda: all(len(each.in_sync) == 4 for each in world.placements("q")))
    assert Counter(each.mirrors[-1] for each in world.placements("q")) == {"d": 2, "d~2": 2}


def test_a_surplus_core_cannot_leave_before_its_queue_has():
    world = World(cores="2")
    declare_on(world, "a~2")
    bodies = world.publisher("b").publish_confirmed("q", 5)
    answers, member = [], world.catalog.members["a~2"]
    world["b"].changes.submit(RemoveCore("a~2", member.node_id), answers.append)
    world.run_until(lambda: answers)
    assert "still has queues" in str(answers[0])

    world.set_cores("a", 1)
    world.run_until(world.release_surplus_cores)
    assert holders(world) == ["a"]
    assert drain(world, "b") == bodies


def test_a_queue_is_not_declared_on_a_core_that_has_just_left():
    world = World(cores="2")
    late = world["a~2"].queues.placer.declare_queue(world.declaration("q", "a").queue, "a~2")
    world.set_cores("a", 1)
    world.run_until(world.release_surplus_cores)
    answers = []
    world["b"].changes.submit(late, answers.append)
    world.run_until(lambda: answers)
    assert "has just left" in str(answers[0]) and not world.catalog.queues


def test_two_cores_of_one_machine_are_not_a_majority():
    """The queue's other machine is down, so the surplus core's successor joins the set."""
    world = World("abcde", cores="11121")
    world.set_policy({"ha-mode": "nodes", "ha-params": ["d", "e"], "ha-min-in-sync": 2})
    world.checker.floor = 2
    declare_on(world, "d~2")
    bodies = world.publisher("a").publish_confirmed("q", 2)
    world.crash("e")
    world.set_cores("d", 1)
    world.run(60_000)
    assert machines_among(world.placement("q").in_sync) == {"d", "e"}
    world.start("e")
    world.run_until(world.release_surplus_cores)
    assert drain(world, "a") == bodies


def test_draining_and_forgetting_take_the_whole_machine():
    world = World("abcd", cores="1113")
    world.set_policy(EVERYWHERE)
    declare_on(world, "d~3")
    bodies = world.publisher("a").publish_confirmed("q", 3)
    world.drain("d")
    world.run_until(lambda: machine_of(world.placement("q").leader) != "d")
    world.crash_machine("d")
    world.forget("d")
    assert sorted(world.catalog.members) == holders(world) == ["a", "b", "c"]
    assert drain(world, "a") == bodies


def test_a_core_does_not_join_below_the_feature_level():
    world, answers = World(level=1), []
    world["a"].changes.submit(AddMember(world._member("a~2"), 2), answers.append)
    world.run_until(lambda: answers)
    assert "feature level" in str(answers[0])
