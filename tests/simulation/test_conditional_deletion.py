"""A queue that is deleted if empty, or if unused, is still so when the deletion commits."""

import pytest

from tests.simulation.world import World
from warrenmq.core.catalog.actors import INTERNAL, Actor
from warrenmq.core.errors import OutcomeUnknownError, PreconditionFailedError
from warrenmq.core.forwarding.proxy.deletion import ConditionalDeletion


def delete(world, on, if_empty=False, if_unused=False, actor=INTERNAL):
    node, answers = world[on], []
    leader = node.handle("q")
    deletion = ConditionalDeletion(
        leader.runtime, node.catalog, node.changes, leader, if_empty, if_unused, actor
    )
    deletion.start(answers.append)
    world.run_until(lambda: answers)
    return answers[0]


@pytest.mark.parametrize("on", ["a", "b"])
def test_the_conditions_are_heeded_from_any_node(on):
    world = World()
    world.declare("q", on="a")
    world.publisher("c").publish_confirmed("q", 3)
    assert isinstance(delete(world, on, if_empty=True), PreconditionFailedError)
    assert delete(world, on, if_unused=True) == 3
    assert all(("/", "q") not in node.catalog.queues for node in world.nodes.values())


@pytest.mark.parametrize("condition", ["if_empty", "if_unused"])
def test_nobody_is_served_while_the_deletion_may_yet_commit(condition):
    world = World()
    world.declare("q", on="a")
    world.run(100)
    world.stall_store()
    assert isinstance(delete(world, "b", **{condition: True}), OutcomeUnknownError)
    consumer, publisher = world.consumer("c", "q"), world.publisher("c")
    sent = [publisher.publish("q") for _ in range(20)]
    world.run(20_000)
    assert not consumer.bodies and not any(each.accepted for each in sent)
    world.resume_store()
    world.run_until(lambda: not consumer.active)
    assert ("/", "q") not in world.catalog.queues


def test_a_deletion_that_a_failover_cuts_short_is_carried_out_by_the_next_leader():
    world = World()
    world.set_policy({"ha-mode": "all"})
    world.declare("q", on="a")
    world.run_until(lambda: world.is_whole("q"))
    world.crash("a")
    assert delete(world, "b", if_empty=True) == 0
    assert ("/", "q") not in world.catalog.queues


def test_the_leader_reports_the_deletion_as_that_of_whoever_asked():
    world, actors = World(), []
    world.declare("q", on="a")
    world["a"].changes.own.watch(lambda actor, _: actors.append(actor))
    assert delete(world, "b", if_empty=True, actor=Actor("ann\udcff", "amqp")) == 0
    assert actors == [Actor("ann\\udcff", "amqp")]
