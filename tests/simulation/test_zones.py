"""Copies are spread over zones, so that losing one loses nothing."""

import pytest

from tests.simulation.test_failover import EVERYWHERE, await_members, drain
from tests.simulation.world import World
from warrenmq.core.members.commands import SetZone
from warrenmq.core.members.placing import REPLACE_AFTER_MS

QUORUM = {"x-queue-type": "quorum"}
TWO_COPIES = {"ha-mode": "exactly", "ha-params": 2}


def zones_of(world, placement):
    replicas = (placement.leader, *placement.mirrors)
    return "".join(sorted(world.catalog.members[name].zone for name in replicas))


def nodes_in(world, zone):
    return [name for name in world.nodes if world.zones[name] == zone]


@pytest.mark.parametrize("zone", "xyz")
def test_losing_one_of_three_zones_for_good_loses_nothing(zone):
    world = World("abcdefg", zones="xyzxyzx")
    world.set_policy(TWO_COPIES, "^pair")
    queues = {f"pair-{name}": (name, {}) for name in world.nodes}
    queues |= {f"quorum-{name}": (name, QUORUM) for name in world.nodes}
    survivor = next(name for name in world.nodes if world.zones[name] != zone)
    publisher, sent = world.publisher(survivor), {}
    for queue, (leader, arguments) in queues.items():
        world.declare(queue, leader, arguments=arguments)
        sent[queue] = publisher.publish_confirmed(queue, 2)
    for name in nodes_in(world, zone):
        world.cut_power(name)
    consumers = {}
    for queue in queues:
        sent[queue] += publisher.publish_confirmed(queue)
        consumers[queue] = world.consumer(survivor, queue)
    world.run_until(lambda: {q: each.bodies for q, each in consumers.items()} == sent)


def test_each_partition_and_the_delayed_messages_are_spread():
    world = World("abcdef", zones="xxyyzz")
    world.declare("q", arguments={**QUORUM, "x-partitions": 6})
    world.delay_into("q")
    placements = [*world.placements("q"), world.delay_placement()]
    assert [zones_of(world, placement) for placement in placements] == ["xyz"] * 7


def test_a_spare_stands_in_for_a_lost_zone_until_that_is_back():
    world = World("abcd", zones="xyzx")
    world.declare("q", arguments=QUORUM)
    bodies = world.publisher("a").publish_confirmed("q", 3)
    world.crash("c")
    world.run(REPLACE_AFTER_MS)
    await_members(world, "abd")
    world.start("c")
    await_members(world, "abc")
    assert drain(world, "b") == bodies


def test_a_copy_moves_when_zones_are_named_but_goes_only_once_the_new_one_is_whole():
    world = World()
    world.set_policy(TWO_COPIES)
    world.declare("q")
    (mirror,) = world.placement("q").mirrors
    (spare,) = set("bc") - {mirror}
    bodies = world.publisher("a").publish_confirmed("q", 3)
    world.checker.floor = 2
    for name in ("a", mirror):
        world.change(SetZone(name, "x"))
    await_members(world, f"a{spare}")
    assert world.placement("q").mirrors == (spare,)
    world.checker.floor = 1
    world.crash("a")
    assert drain(world, spare) == bodies


def test_a_copy_is_kept_while_its_successor_restarts():
    world = World()
    world.set_policy(TWO_COPIES)
    world.declare("q")
    (mirror,) = world.placement("q").mirrors
    (spare,) = set("bc") - {mirror}
    for name in ("a", mirror):
        world.change(SetZone(name, "x"))
    world.run_until(lambda: spare in world.placement("q").mirrors)
    world.crash(spare)
    world.run(REPLACE_AFTER_MS // 2)
    assert set(world.placement("q").in_sync) == {"a", mirror}
    world.start(spare)
    await_members(world, f"a{spare}")


def test_one_zone_of_three_never_confirms_alone():
    world = World("abcde", zones="xxxyz")
    world.set_policy(EVERYWHERE)
    world.declare("q")
    world.crash("d")
    world.crash("e")
    sent = world.publisher("a").publish("q")
    world.run(30_000)
    assert not sent.accepted
    world.start("d")
    world.run_until(lambda: sent.accepted)


def test_the_larger_of_two_zones_goes_on_alone():
    world = World(zones="xxy")
    world.declare("q", arguments=QUORUM)
    world.crash("c")
    bodies = world.publisher("a").publish_confirmed("q")
    assert drain(world, "a") == bodies
