"""Delayed messages, against a clock that the test holds."""

from random import Random

import pytest
from msgspec.structs import replace

from tests.simulation.clients import DELAYING
from tests.simulation.node import WALL_CLOCK_START_MS
from tests.simulation.world import World
from warrenmq.core.catalog.commands.topology import DeleteExchange
from warrenmq.core.catalog.draft import Together, encode_command
from warrenmq.core.forwarding.delayed.dispatcher import RETRY_MAX_MS
from warrenmq.core.forwarding.delayed.schedule import CHUNK_BYTES, HELD_BYTES, Schedule

YEAR_MS = 365 * 86_400_000


def delaying(names="abc", on="a", arguments=None, **limits):
    world = World(names, **limits)
    world.declare("q", on, arguments=arguments)
    world.delay_into("q")
    return world


def delay(world, on, queue, delays_ms, **options):
    publisher = world.publisher(on)
    sent = [publisher.publish(queue, delay_ms=each, **options) for each in delays_ms]
    world.run_until(lambda: sent[-1].accepted)
    return sent


def by_time(sent):
    return [each.body for each in sorted(sent, key=lambda each: each.due_ms)]


def test_each_message_fires_at_its_own_time():
    world = delaying("a")
    consumer = world.consumer("a", "q")
    delay(world, "a", "q", [YEAR_MS])
    for sent in sorted(delay(world, "a", "q", [200_000, 90, 5_000]), key=lambda s: s.due_ms):
        world.run(sent.due_ms - world.time.now)
        assert sent.body not in consumer.bodies
        world.run(30)
        assert consumer.bodies[-1] == sent.body


@pytest.mark.parametrize("restarts", [False, True])
def test_far_more_than_fits_in_memory_comes_in_the_order_of_its_times(restarts):
    world, random = delaying("a", memory_bytes=500_000), Random(1)
    world.checker.harmed.add("a")
    delays_ms = [random.randrange(1_000, 200_000, 100) for _ in range(2_500)]
    sent = delay(world, "a", "q", delays_ms, padding=10_000)
    if restarts:
        world.cut_power("a")
        world.run(100_000)
        world.start("a")
        world.run_until(lambda: world["a"].serving)
    consumer = world.consumer("a", "q")
    consumer.ack_from_now_on()
    world.run_until(lambda: len(consumer.bodies) == len(sent), within_ms=300_000)
    assert consumer.bodies == by_time(sent)


@pytest.mark.parametrize("victim", "abc")
def test_any_node_may_die_with_no_policy_set(victim):
    survivor = next(name for name in "abc" if name != victim)
    world = delaying(on=survivor)
    consumer = world.consumer(survivor, "q")
    sent = delay(world, survivor, "q", range(100, 3_000, 100), persistent=False)
    world.run(1_000)
    world.crash(victim)
    world.run_until(lambda: set(consumer.bodies) == set(by_time(sent)), within_ms=2_100)


def test_a_queue_that_is_down_loses_nothing_and_holds_up_no_other():
    world = delaying("abcd", on="d")
    world.declare("other", "a")
    world.delay_into("other")
    stranded = delay(world, "a", "q", [1_000] * 30, padding=100_000)
    (flowing,) = delay(world, "a", "other", [2_000])
    world.crash("d")
    other = world.consumer("a", "other")
    world.run_until(lambda: other.bodies == [flowing.body], within_ms=2_100)
    world.run(60_000)
    world.start("d")
    world.run_until(lambda: world["d"].serving)
    consumer = world.consumer("a", "q")
    world.run_until(lambda: sorted(consumer.bodies) == sorted(by_time(stranded)), within_ms=17_000)


def test_what_a_full_queue_refuses_waits_for_room():
    world = delaying("a", arguments={"x-max-length": 2, "x-overflow": "reject-publish"})
    sent = delay(world, "a", "q", [10] * 5)
    world.run(5_000)
    consumer = world.consumer("a", "q")
    world.run_until(lambda: consumer.bodies == by_time(sent))
    assert not any(consumer.flags)


def test_a_crowd_that_a_short_queue_refused_does_not_return_all_at_once():
    world = delaying("a", arguments={"x-max-length": 2, "x-overflow": "reject-publish"})
    sent = delay(world, "a", "q", [10] * 100)
    world.run(60_000)
    consumer = world.consumer("a", "q", prefetch=1)
    consumer.ack_from_now_on()
    world.run_until(lambda: len(consumer.bodies) == len(sent), within_ms=2 * RETRY_MAX_MS)


def test_deleting_the_exchange_deletes_what_waits_on_every_node():
    world = delaying()
    delay(world, "b", "q", [YEAR_MS])
    queue_id = world.delay_placement().queue_id
    assert all(queue_id in node.storage.logs for node in world.nodes.values())
    world.change(DeleteExchange("/", DELAYING))
    assert not any(queue_id in node.storage.logs for node in world.nodes.values())


def test_a_queue_that_never_answers_holds_up_no_other():
    world = World("abcde")
    world.set_policy({"ha-mode": "nodes", "ha-params": ["d", "e"], "ha-min-in-sync": 2}, "stuck")
    world.declare("stuck", "d")
    world.declare("q", "a")
    world.delay_into("stuck")
    world.delay_into("q")
    stranded = delay(world, "a", "stuck", [1_000] * 60, padding=100_000)
    flowing = delay(world, "a", "q", [2_000, 9_000])
    world.crash("e")
    consumer = world.consumer("a", "q")
    for sent in flowing:
        world.run(sent.due_ms + 50 - world.time.now)
        assert consumer.bodies[-1:] == [sent.body]
    world.start("e")
    late = world.consumer("a", "stuck")
    world.run_until(lambda: sorted(late.bodies) == sorted(by_time(stranded)))


def test_large_messages_that_are_due_together_are_not_all_read_ahead():
    world = delaying("a")
    sent = delay(world, "a", "q", [20_000] * 80, padding=CHUNK_BYTES)
    schedule = Schedule(world["a"].storage.logs[world.delay_placement().queue_id].messages)
    due_ms = WALL_CLOCK_START_MS + sent[0].due_ms
    for wall_ms in (due_ms - 10_000, due_ms - 1):
        for _ in sent:
            schedule.begin_turn(1 << 60)
            assert schedule.due(wall_ms) is None
    assert HELD_BYTES < schedule.held_bytes < 3 * HELD_BYTES
    assert schedule.next_ms() >= due_ms


def test_an_exchange_that_is_replaced_in_one_step_leaves_nothing_behind():
    world = delaying()
    delay(world, "b", "q", [YEAR_MS])
    old = world.catalog.exchanges["/", DELAYING]
    again = world["a"].queues.placer.declare_exchange(replace(old, queue_id=0))
    world.change(Together([encode_command(DeleteExchange("/", DELAYING)), encode_command(again)]))
    assert world.catalog.exchanges["/", DELAYING].queue_id != old.queue_id
    for node in world.nodes.values():
        assert node.catalog.queues_by_id.keys() == node.catalog.placements.keys()
        assert old.queue_id not in node.storage.logs
