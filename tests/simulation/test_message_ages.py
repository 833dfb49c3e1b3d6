"""The age of a queue's oldest message, against a clock that the test holds."""

import pytest

from tests.simulation.world import World
from warrenmq.core.forwarding.proxy.consuming import ACK
from warrenmq.core.forwarding.proxy.publishing import NO_CONFIRMS
from warrenmq.core.log.arrivals import MARK_EVERY_MS, ArrivalMarks
from warrenmq.core.message.message import NO_TTL, Message

QUORUM = {"x-queue-type": "quorum"}


def publish(world, persistent=True, priority=0):
    """Returns when. The message has no properties, so no timestamp."""
    message = Message(b"\0\1q", b"\0\0", b".", persistent, priority, NO_TTL)
    sent_ms = world.time.now
    world["b"].handle("q").publish(message, NO_CONFIRMS, 0)
    world.ask("b", "q", "sync")
    return sent_ms


def assert_oldest_is_from(world, sent_ms):
    age_ms = world.ask("b", "q", "inspect").oldest_age_ms
    assert age_ms == pytest.approx(world.time.now - sent_ms, abs=MARK_EVERY_MS)


def take(world):
    world.ask("b", "q", "get").receipt.settle(ACK)
    world.ask("b", "q", "sync")


def restart_all(world):
    for name in [node.name for node in world.serving()]:
        world.stop(name)
    world.run(5_000)
    world.recover()
    world.run_until(lambda: world["b"].serving)


def test_the_oldest_message_may_be_unacknowledged_or_of_a_low_priority():
    world = World("ab")
    world.declare("q", arguments={"x-max-priority": 2})
    assert world.ask("b", "q", "inspect").oldest_age_ms is None
    sent = []
    for priority in (0, 2, 0):
        sent.append(publish(world, priority=priority))
        world.run(5_000)
    take(world)
    assert_oldest_is_from(world, sent[0])
    held = world.ask("b", "q", "get")
    assert_oldest_is_from(world, sent[0])
    held.receipt.settle(ACK)
    assert_oldest_is_from(world, sent[2])
    take(world)
    assert world.ask("b", "q", "inspect").oldest_age_ms is None


def test_ages_outlast_a_failover_and_a_restart():
    world = World()
    world.declare("q", arguments=QUORUM)
    sent = []
    for _ in range(3):
        sent.append(publish(world))
        world.run(5_000)
    world.crash("a")
    assert_oldest_is_from(world, sent[0])
    take(world)
    assert_oldest_is_from(world, sent[1])
    for _ in range(2):
        restart_all(world)
        assert_oldest_is_from(world, sent[1])
    take(world)
    assert_oldest_is_from(world, sent[2])


def test_a_mirror_that_is_filled_later_learns_the_ages():
    world = World()
    world.declare("q")
    sent_ms = publish(world, persistent=False)
    world.run(5_000)
    publish(world)
    world.set_policy({"ha-mode": "all"})
    world.run_until(lambda: len(world.placement("q").in_sync) == 3)
    world.crash("a")
    assert_oldest_is_from(world, sent_ms)


def test_a_mark_that_came_with_a_transient_message_is_stored_for_the_next():
    world = World("ab")
    world.declare("q")
    publish(world)
    world.run(10_000)
    publish(world, persistent=False)
    sent_ms = publish(world)
    world.cut_power("a")
    world.recover()
    take(world)
    assert_oldest_is_from(world, sent_ms)


def test_a_days_backlog_needs_few_marks_and_no_age_is_a_twentieth_too_high():
    marks, seconds = ArrivalMarks(), 86_400
    for second in range(1, seconds + 1):
        marks.apply([1, second, second * 1000])
    assert len(marks.whole()) // 2 < 400
    for second in range(1, seconds + 1):
        assert 0 <= second - marks.time_of(second) / 1000 <= (seconds - second) / 20
    marks.apply([seconds + 1, seconds + 1, 0])
    assert marks.whole() == [seconds + 1, seconds + 1, 0]
