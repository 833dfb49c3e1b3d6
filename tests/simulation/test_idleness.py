"""What a federated queue's link is told about the queue's consumers."""

import pytest

from tests.simulation.world import World
from warrenmq.core.forwarding.leader.idleness import IDLENESS_WAIT_MAX_MS

AT_ONCE_MS = IDLENESS_WAIT_MAX_MS // 2


class Watcher:
    def __init__(self, world, on):
        self.world, self.handle, self.answers = world, world[on].handle("q"), []
        self.is_idle = False
        self.handle.await_idleness(False, self.told)

    def told(self, is_idle):
        self.answers.append(is_idle)
        self.is_idle = is_idle
        self.handle.await_idleness(is_idle, self.told)

    def expect(self, is_idle):
        self.world.run_until(lambda: self.is_idle is is_idle, "the news", AT_ONCE_MS)


@pytest.fixture
def world():
    world = World()
    world.set_policy({"ha-mode": "all"})
    world.declare("q", "a")
    world.run_until(lambda: world.is_whole("q"))
    return world


@pytest.mark.parametrize("on", ["a", "b"])
def test_it_is_idle_while_a_consumer_has_room_and_nothing_is_ready(world, on):
    watcher = Watcher(world, on)
    consumer = world.consumer("c", "q", prefetch=1)
    watcher.expect(True)
    world.publisher("b").publish_confirmed("q")
    watcher.expect(False)
    world.run_until(lambda: consumer.unsettled)
    consumer.settle(1)
    watcher.expect(True)
    consumer.close()
    watcher.expect(False)
    assert watcher.answers == [True, False, True, False]


def test_a_consumer_with_a_shared_limit_counts_until_a_message_has_to_wait(world):
    watcher, consumer = Watcher(world, "b"), world.consumer("c", "q", prefetch=1)
    watcher.expect(True)
    consumer.limit(1, on_demand=True)
    world.run(100)
    watcher.expect(True)
    world.publisher("b").publish_confirmed("q", 2)
    watcher.expect(False)
    consumer.ack_from_now_on()
    watcher.expect(True)


def test_the_question_follows_the_leader_and_sees_a_consumers_node_go(world):
    watcher = Watcher(world, "b")
    world.run(100)
    world.crash("a")
    world.run_until(lambda: world.placement("q").leader != "a")
    world.start("a")
    world.run_until(lambda: world.is_whole("q"))
    world.consumer("a", "q")
    watcher.expect(True)
    world.crash("a")
    watcher.expect(False)


def test_no_question_waits_for_ever(world):
    watcher = Watcher(world, "b")
    world.run(IDLENESS_WAIT_MAX_MS + 1_000)
    assert watcher.answers == [False]
