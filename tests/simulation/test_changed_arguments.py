"""A change of a live queue's arguments outlasts its leader."""

import pytest

from tests.simulation.world import World
from warrenmq.core.catalog.commands.arguments import ChangeQueueArguments
from warrenmq.core.catalog.levels import LEVEL_0_1, NEEDS_UPGRADE
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.message.tables import encode_table

SHORTER = ChangeQueueArguments("/", "q", encode_table({"x-max-length": 3}))


def test_it_holds_after_a_failover_and_a_restart_of_every_node():
    world = World()
    world.set_policy({"ha-mode": "all"})
    world.declare("q", arguments={"x-max-length": 100})
    world.publisher("b").publish_confirmed("q", 10, persistent=False)
    world.change(SHORTER)
    world.crash("a")
    world.publisher("b").publish_confirmed("q", 10, persistent=False)
    assert world.ask("c", "q", "inspect").ready == 3
    for name in "bc":
        world.crash(name)
    world.recover()
    world.run_until(lambda: len(world.serving()) == 3 and world.is_whole("q"))
    world.publisher("a").publish_confirmed("q", 10, persistent=False)
    assert world.ask("c", "q", "inspect").ready == 3
    world.change(ChangeQueueArguments("/", "q", b"", reset=True))
    world.publisher("a").publish_confirmed("q", 10, persistent=False)
    assert world.ask("c", "q", "inspect").ready == 13


def test_a_new_expiry_deletes_an_idle_queue():
    world = World()
    world.declare("q")
    world.change(ChangeQueueArguments("/", "q", encode_table({"x-expires": 5_000})))
    world.run(4_000)
    assert ("/", "q") in world.catalog.queues
    world.run_until(lambda: ("/", "q") not in world.catalog.queues)


def test_it_is_refused_while_an_older_node_could_lead():
    world = World(level=LEVEL_0_1)
    world.declare("q")
    with pytest.raises(PreconditionFailedError, match=NEEDS_UPGRADE):
        SHORTER.changed_queue(world.catalog)
