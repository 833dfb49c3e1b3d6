"""A refused connection starts a failover, but nothing is given up without more evidence."""

from tests.simulation.world import World
from warrenmq.core.catalog.records import Owner, Queue
from warrenmq.core.members.endings import ABANDON_AFTER_MS, REFUSED_FOR_MS
from warrenmq.core.members.peers import Reachability

SHORT_LIVED = {("/", "transient"), ("/", "exclusive")}


def world_with_queues_on_c():
    world = World()
    world.declare("transient", on="c", durable=False)
    placer, owner = world["c"].queues.placer, Owner("c", world["c"].peers.boot, 1)
    world.change(placer.declare_queue(Queue("/", "exclusive", placer.new_id(), owner=owner)))
    return world


def refuse(world, node, others):
    for other in others:
        world.network.refusing.add(frozenset((node, other)))
        world.network.reset(node, other)
    world.run_until(
        lambda: all(world[other].peers.reach(node) is Reachability.DEAD for other in others)
    )


def admit(world):
    world.network.refusing.clear()
    world.network.review()


def test_a_node_that_refuses_everyone_for_a_moment_keeps_its_queues_and_their_clients():
    world = world_with_queues_on_c()
    consumer, publisher = world.consumer("a", "transient"), world.publisher("b")
    bodies = publisher.publish_confirmed("transient", 3, persistent=False)
    for _ in range(2):
        refuse(world, "c", "ab")
        world.run(REFUSED_FOR_MS - 500)
        admit(world)
        world.run(1_000)
    bodies += publisher.publish_confirmed("transient", 3, persistent=False)
    world.run(10_000)
    assert set(world.catalog.queues) == SHORT_LIVED
    assert consumer.active
    assert set(consumer.bodies) == set(bodies)


def test_a_node_keeps_its_queues_for_as_long_as_any_member_has_a_link_to_it():
    world = world_with_queues_on_c()
    refuse(world, "c", "a")
    world.run(2 * ABANDON_AFTER_MS)
    assert set(world.catalog.queues) == SHORT_LIVED
    world.network.reset("b", "c")
    world.run(10_000)
    assert set(world.catalog.queues) == SHORT_LIVED


def test_the_queues_of_a_killed_node_go_within_seconds():
    world = world_with_queues_on_c()
    world.crash("c")
    world.run_until(lambda: not world.catalog.queues, within_ms=REFUSED_FOR_MS + 200)


def test_the_queues_of_a_node_that_said_goodbye_go_at_once():
    world = world_with_queues_on_c()
    world["c"].peers.say_goodbye()
    world.run(10)
    world.crash("c")
    world.run_until(lambda: not world.catalog.queues, within_ms=200)


def test_a_failover_waits_for_no_proof():
    world = World()
    world.set_policy({"ha-mode": "all"})
    world.declare("q", on="c")
    world.crash("c")
    world.run_until(lambda: world.placement("q").leader != "c", within_ms=200)


def test_a_sweep_reaches_every_queue():
    world = World()
    placer = world["c"].queues.placer
    for number in range(250):
        command = placer.declare_queue(Queue("/", f"q{number}", placer.new_id()))
        world["c"].changes.submit(command, lambda _: None)
    world.run_until(lambda: len(world.catalog.queues) == 250)
    world.crash("c")
    world.run_until(lambda: not world.catalog.queues, within_ms=REFUSED_FOR_MS + 1_000)
