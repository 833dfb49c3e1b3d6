"""What one event may cost when it concerns many queues."""

from tests.simulation.test_failover import EVERYWHERE, await_members, drain
from tests.simulation.world import World
from warrenmq.core.catalog.records import Queue
from warrenmq.core.replication.mirror_link import LAG_BYTES_MAX, REFILL_BYTES_MAX
from warrenmq.core.replication.mirror_sender import REFILL_BYTES
from warrenmq.core.replication.pacing import ACTIONS_AT_ONCE

KIB = 1024


def declare_many(world, count, on="a"):
    node, names = world[on], [f"q{number}" for number in range(count)]
    for name in names:
        queue = Queue("/", name, node.queues.placer.new_id(), True, False)
        node.changes.submit(node.queues.placer.declare_queue(queue), lambda error: None)
    world.run_until(lambda: all(len(each.catalog.queues) == count for each in world.serving()))
    return names


def all_whole(world):
    return all(p.mirrors and world.has_every_copy(p) for p in world.catalog.placements.values())


def copied(world, names, to):
    logs = [world.log_of(name, to) for name in names]
    return [log.messages.count if log else 0 for log in logs]


def test_refills_share_one_budget_and_take_turns():
    world = World("ab", memory_bytes=1 << 30, wal_bytes=1 << 30)
    names = declare_many(world, 12)
    for name in names:
        world.publisher("a").publish_confirmed(name, 3, padding=REFILL_BYTES, persistent=False)
    world.network.slowness_ms = 200
    world.set_policy(EVERYWHERE)
    while not all_whole(world):
        world.run(1)
        counts = copied(world, names, "b")
        in_flight = world.network.bytes_to["b"] - sum(counts) * REFILL_BYTES
        assert in_flight < REFILL_BYTES_MAX + 2 * REFILL_BYTES
        assert max(counts) - min(counts) <= 2
    assert copied(world, names, "b") == [3] * len(names)


def test_a_mirror_that_is_not_answering_holds_up_no_other_nodes_refills():
    world = World(memory_bytes=1 << 30, wal_bytes=1 << 30)
    (name,) = declare_many(world, 1)
    world.publisher("a").publish_confirmed(name, 12, padding=REFILL_BYTES)
    world.hang_disk("c")
    world.set_policy(EVERYWHERE)
    world.run_until(lambda: "b" in world.placement(name).in_sync, "b to be filled", 1_000)


def test_mirrors_that_fall_behind_share_one_allowance():
    world = World("ab", memory_bytes=1 << 30, wal_bytes=1 << 30)
    names = declare_many(world, 8)
    world.hang_disk("b")
    world.set_policy(EVERYWHERE)
    world.run(100)
    publisher = world.publisher("a")
    for _ in range(LAG_BYTES_MAX // KIB // KIB // 4):
        for name in names:
            publisher.publish_confirmed(name, padding=KIB * KIB, persistent=False)
    assert LAG_BYTES_MAX < world.network.bytes_to["b"] < LAG_BYTES_MAX + 4 * KIB * KIB
    world["b"].disk.resume()
    world.run_until(lambda: all_whole(world))


def test_a_node_that_is_low_on_disk_is_not_refilled_until_it_has_room():
    world = World("ab", memory_bytes=1 << 30, wal_bytes=1 << 30)
    world.declare("q")
    bodies = world.publisher("a").publish_confirmed("q", 12, padding=REFILL_BYTES)
    world["b"].queues.replicas.set_disk_low(True)
    world.set_policy(EVERYWHERE)
    world.run(30_000)
    assert world.network.bytes_to["b"] < REFILL_BYTES_MAX + 2 * REFILL_BYTES
    world["b"].queues.replicas.set_disk_low(False)
    await_members(world, "ab")
    assert drain(world, "b") == bodies


def test_more_queues_than_one_turn_takes_are_mirrored_fail_over_and_are_handed_over():
    world = World()
    names = declare_many(world, 4 * ACTIONS_AT_ONCE)
    publisher = world.publisher("c")
    sent = [publisher.publish(name) for name in names]
    world.set_policy(EVERYWHERE)
    world.run_until(lambda: all_whole(world))
    world.network.reset("a", "b")
    sent += [publisher.publish(name) for name in names]
    world.run(3)
    world.crash("a")
    world.run_until(lambda: all(each.accepted for each in sent))
    world.start("a")
    world.run_until(lambda: all_whole(world))
    world.stop("b")
    world.run_until(lambda: not world["b"].alive)
    assert not any("b" in p.in_sync for p in world.catalog.placements.values())
    assert copied(world, names, "a") == copied(world, names, "c") == [2] * len(names)
