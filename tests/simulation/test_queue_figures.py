"""A queue's head timestamp and consumer capacity, against a clock that the test holds."""

import pytest
from pika.spec import BasicProperties

from tests.simulation.world import World
from warrenmq.core.forwarding.proxy.publishing import NO_CONFIRMS
from warrenmq.core.message.message import NO_TTL, Message


def publish(world, timestamp, size=1, priority=0):
    properties = b"".join(BasicProperties(timestamp=timestamp, priority=priority).encode())
    message = Message(b"\0\1q", properties, b"." * size, True, priority, NO_TTL)
    world["b"].handle("q").publish(message, NO_CONFIRMS, 0)
    world.ask("b", "q", "sync")


@pytest.mark.parametrize("size", [1, 100_000])
def test_the_head_timestamp_is_read_from_a_mirror_and_from_disk(size):
    world = World(memory_bytes=200_000)
    world.declare("q", arguments={"x-queue-type": "quorum"})
    assert world.ask("b", "q", "inspect").head_timestamp is None
    for number in range(20):
        publish(world, 2**63 + number, size)
    world.crash("a")
    assert world.ask("b", "q", "inspect").head_timestamp == 2**63
    for name in "bc":
        world.stop(name)
    world.run(5_000)
    world.recover()
    world.run_until(lambda: world["b"].serving)
    assert world.ask("b", "q", "inspect").head_timestamp == 2**63
    world.ask("b", "q", "get")
    assert world.ask("b", "q", "inspect").head_timestamp == 2**63 + 1


def test_the_head_is_the_message_that_goes_out_next():
    world = World("ab")
    world.declare("q", arguments={"x-max-priority": 2})
    heads = []
    for timestamp, priority in ((10, 0), (20, 1), (None, 2)):
        publish(world, timestamp, priority=priority)
        heads.append(world.ask("b", "q", "inspect").head_timestamp)
    assert heads == [10, 20, None]


def test_capacity_falls_while_messages_wait_for_a_consumer_and_rises_after():
    world = World("ab")
    world.declare("q")

    def capacity_after(duration_ms):
        world.run(duration_ms)
        return round(world.ask("b", "q", "inspect").capacity, 1)

    assert capacity_after(0) == 0
    world.consumer("b", "q", prefetch=1)
    world.publisher("b").publish_confirmed("q")
    assert capacity_after(10_000) == 1
    world.publisher("b").publish_confirmed("q")
    assert (capacity_after(1_400), capacity_after(10_000)) == (0.5, 0)
    world.ask("b", "q", "purge")
    assert (capacity_after(1_400), capacity_after(10_000)) == (0.5, 1)
