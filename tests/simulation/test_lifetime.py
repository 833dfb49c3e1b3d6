"""Queues that delete themselves, and messages that expire or are dropped, amid faults."""

import pytest

from tests.simulation.world import World
from warrenmq.core.errors import NotFoundError
from warrenmq.core.queues.rules import DROPS_PER_TURN


def test_a_replaced_leader_does_not_expire_a_queue_that_is_in_use():
    world = World()
    world.set_policy({"ha-mode": "all"})
    world.declare("q", arguments={"x-expires": 10_000})
    world.freeze("a")
    consumer = world.consumer("b", "q")
    bodies = world.publisher("b").publish_confirmed("q", 3)
    world.run(20_000)
    world.thaw("a")
    world.run(20_000)
    assert consumer.active
    assert world.ask("c", "q", "inspect").unacked == len(bodies)


def test_a_queue_that_is_being_deleted_answers_nobody_that_it_is_there():
    world = World()
    world.declare("q", arguments={"x-expires": 1_000})
    world.ask("a", "q", "inspect")
    world.time.run(2_000, until=lambda: ("/", "q") not in world.catalog.queues)
    assert ("/", "q") in world["a"].catalog.queues
    assert isinstance(world.ask("a", "q", "inspect"), NotFoundError)


def test_a_ttl_of_zero_still_reaches_a_consumer_that_is_asked_for_its_credit():
    world = World()
    world.declare("q", arguments={"x-message-ttl": 0})
    consumer = world.consumer("b", "q")
    world.run(100)
    consumer.limit(2, on_demand=True)
    world.run(100)
    bodies = world.publisher("c").publish_confirmed("q", 3)
    world.run(1_000)
    assert consumer.bodies == bodies[:2]
    assert world.ask("a", "q", "inspect").ready == 0


def test_a_get_finds_the_message_behind_many_expired_ones():
    world = World("a")
    world.declare("q")
    publisher = world.publisher("a")
    publisher.publish_confirmed("q", 4 * DROPS_PER_TURN, persistent=False, ttl_ms=1_000)
    (body,) = publisher.publish_confirmed("q", persistent=False)
    world.freeze("a")
    world.run(2_000)
    answers = []
    world["a"].handle("q").get(answers.append)
    world.thaw("a")
    world.run_until(lambda: answers)
    assert answers[0].message.body == body


def test_dead_letters_wait_for_a_target_that_is_down_while_the_limit_holds():
    world = World()
    world.declare("dead", on="c")
    to_dead = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    world.declare("q", arguments={"x-max-length": 2, **to_dead})
    world.crash("c")
    world.publisher("b").publish_confirmed("q", 50, persistent=False)
    world.run(5_000)
    assert world.ask("b", "q", "inspect").ready == 2
    world.start("c")
    world.run(5_000)
    assert world.ask("b", "dead", "inspect").ready == 48
    assert world.log_of("q", "a").messages.count == 2


@pytest.mark.parametrize("arguments", [{"x-expires": 300}, None])
def test_nobody_is_served_while_a_deletion_may_yet_commit(arguments):
    world = World()
    world.declare("q", auto_delete=arguments is None, arguments=arguments)
    first = world.consumer("a", "q")
    world.run(100)
    world.stall_store()
    first.close()
    world.run(20_000)
    consumer, publisher = world.consumer("b", "q"), world.publisher("b")
    sent = [publisher.publish("q") for _ in range(20)]
    world.run(20_000)
    assert not consumer.bodies
    assert not any(each.accepted for each in sent)
    world.resume_store()
    world.run_until(lambda: not consumer.active)
    assert ("/", "q") not in world.catalog.queues
    assert not consumer.bodies
