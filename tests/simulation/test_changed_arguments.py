"""A change of a live queue's arguments outlasts its leader."""

import pytest

from tests.simulation.clients import NO_PROPERTIES
from tests.simulation.world import World
from warrenmq.core.catalog.commands.arguments import ChangeQueueArguments
from warrenmq.core.catalog.levels import LEVEL_0_1, NEEDS_UPGRADE
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.forwarding.proxy.publishing import NO_CONFIRMS
from warrenmq.core.message.message import NO_TTL, Message
from warrenmq.core.message.tables import encode_table
from warrenmq.core.queues.rules import DROPS_PER_TURN
from warrenmq.core.routing.taps import QUEUE, Tap

EMPTY = Message(b"\0\1q", NO_PROPERTIES, b"", True, 0, NO_TTL)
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


class Runs(Tap):
    """Counts what passes between the moments at which other work could run."""

    def __init__(self, defer):
        self.defer, self.ended, self.count = defer, [], 0

    def see(self, passage):
        if not self.count:
            self.defer(self.end)
        self.count += 1

    def end(self):
        self.ended.append(self.count)
        self.count = 0


def test_a_lower_limit_sends_its_dead_letters_on_in_slices():
    world = World()
    world.set_policy({"ha-mode": "all"})
    world.declare("dead")
    world.declare(
        "q", arguments={"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    )
    for _ in range(3 * DROPS_PER_TURN + 3):
        world["a"].handle("q").publish(EMPTY, NO_CONFIRMS, 0)
    world.ask("a", "q", "sync")
    runs, turns = Runs(world["a"].runtime.defer), Runs(world["a"].runtime.defer_write)
    for tap in (runs, turns):
        world["a"].router.taps.add("/", QUEUE, "dead", tap)
    world.change(SHORTER)
    world.run_until(lambda: sum(runs.ended) == 3 * DROPS_PER_TURN)
    assert max(runs.ended) == DROPS_PER_TURN
    # What is left of the recent arrivals allows one more share.
    assert max(turns.ended) <= 2 * DROPS_PER_TURN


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
