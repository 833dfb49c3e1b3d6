"""A node that has lost its data folder comes back under its old name."""

import pytest

from tests.simulation.test_failover import ON_D_AND_E, await_members, drain, mirrored
from tests.simulation.world import World
from warrenmq.core.errors import NotFoundError


@pytest.mark.parametrize("wiped", "ab")
def test_a_wiped_leader_or_mirror_is_refilled(wiped):
    world = mirrored()
    bodies = world.publisher("c").publish_confirmed("q", 5)
    world.wipe(wiped)
    world.run_until(lambda: world.is_whole("q"))
    for other in set("abc") - {wiped}:
        world.drain(other)
    world.run_until(lambda: world.placement("q").leader == wiped)
    assert drain(world, wiped) == bodies


def test_a_durable_queue_with_no_other_copy_stays_and_starts_empty():
    world = World()
    world.declare("q", "a")
    world.fan_out_to("q")
    records = list(world.catalog.records())
    world.publisher("b").publish_confirmed("q", 2)
    world.wipe("a")
    later = world.publisher("b").publish_confirmed("q")
    assert drain(world, "b") == later
    assert len(list(world.catalog.records())) == len(records)


def test_a_wiped_copy_does_not_lead_while_a_whole_one_is_down():
    world = mirrored("abcde", {**ON_D_AND_E, "ha-min-in-sync": 2}, on="d")
    bodies = world.publisher("a").publish_confirmed("q", 2)
    world.crash("e")
    world.wipe("d")
    world.run(60_000)
    assert isinstance(world.ask("a", "q", "inspect"), NotFoundError)
    world.start("e")
    world.run_until(lambda: world.is_whole("q"))
    assert drain(world, "a") == bodies


def test_a_wiped_copy_does_not_lead_before_a_damaged_one():
    world = mirrored("abcde", {**ON_D_AND_E, "ha-min-in-sync": 2}, on="d")
    bodies = world.publisher("a").publish_confirmed("q", 2)
    world.freeze("e")
    world.log_of("q", "e").damaged = True
    world.wipe("d")
    world.thaw("e")
    world.run_until(lambda: world.is_whole("q"))
    assert drain(world, "a") == bodies


def test_neither_a_stale_mirror_nor_the_wiped_leader_leads_until_the_operator_chooses():
    world = mirrored("abcde", ON_D_AND_E, on="d")
    kept = world.publisher("a").publish_confirmed("q")
    world.crash("e")
    world.publisher("a").publish_confirmed("q")
    await_members(world, "d")
    epoch = world.placement("q").epoch
    world.wipe("d")
    world.start("e")
    world.run(120_000)
    assert isinstance(world.ask("a", "q", "inspect"), NotFoundError)
    assert world.placement("q").epoch == epoch

    world.checker.loss_is_chosen = True
    world.set_policy({**ON_D_AND_E, "ha-promote-on-failure": "always"})
    world.run_until(lambda: world.is_whole("q"))
    assert drain(world, "a") == kept
