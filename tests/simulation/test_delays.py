"""Delayed messages, against a clock that the test holds."""

from random import Random

import pytest

from tests.simulation.clients import DELAYING
from tests.simulation.world import World
from warrenmq.catalog.topology import DeleteExchange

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


def test_deleting_the_exchange_deletes_what_waits_on_every_node():
    world = delaying()
    delay(world, "b", "q", [YEAR_MS])
    delay_id = world.delay_placement().queue_id
    assert all(delay_id in node.storage.logs for node in world.nodes.values())
    world.change(DeleteExchange("/", DELAYING))
    assert not any(delay_id in node.storage.logs for node in world.nodes.values())
