"""An exchange's history, when it is long, large, or loses its leader."""

import pytest

from tests.simulation.clients import NO_PROPERTIES
from tests.simulation.world import World
from warrenmq.core.catalog.checks import check_exchange_declare
from warrenmq.core.catalog.levels import LEVEL_0_1
from warrenmq.core.catalog.parts import RECENT_HISTORY, hidden_queue_of
from warrenmq.core.catalog.records import Binding, Exchange
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.forwarding.proxy.publishing import NO_CONFIRMS
from warrenmq.core.message.message import NO_TTL, Message
from warrenmq.core.queues.rules import DROPS_PER_TURN


def history_of(world, bodies):
    """Returns the handle of a node that does not lead the history, and the name of its leader."""
    world.change(world["a"].queues.placer.declare_exchange(Exchange("/", "h", RECENT_HISTORY)))
    history = hidden_queue_of(world.catalog.exchanges["/", "h"])
    leader = world.catalog.placements[history.id].leader
    on = min(set("abc") - {leader})
    world.declare("q", on)
    handle = world[on].queues.handle_of_part(history)
    for body in bodies:
        handle.publish(Message(b"\1h\0", NO_PROPERTIES, body, False, 0, NO_TTL), NO_CONFIRMS, 0)
    return handle, leader


@pytest.mark.parametrize(("count", "size"), [(0, 1), (7_000, 1), (25, 400_000)])
@pytest.mark.parametrize("crashes", [False, True])
def test_a_replay_has_just_the_last_messages(count, size, crashes):
    world, answers = World(), []
    bodies = [b"%d" % number + b"." * size for number in range(count)]
    handle, leader = history_of(world, bodies)
    handle.replay_history(Binding("/", "h", "q", True, b""), answers.append)
    if crashes:
        world.crash(leader)
    world.run_until(lambda: answers, "the replay")
    assert answers == [None]
    held = world.log_of("q", world.placement("q").leader).messages
    ranges = held.held()
    ids = [each for at in range(0, len(ranges), 2) for each in range(*ranges[at : at + 2])]
    assert [held.get(each).body for each in ids] == bodies[-20:]


def test_trimming_keeps_pace_with_a_burst():
    world, lengths = World(), []
    handle, leader = history_of(world, [b""] * 4 * DROPS_PER_TURN)
    node = world[leader]

    def between_turns(turn):
        node.call_later(0, turn)
        node.call_later(0, lambda: lengths.append(node.queues.status_of(handle.queue.id).ready))

    node.call_soon = between_turns
    world.run(2_000)
    assert max(lengths) == lengths[-1] == 20


@pytest.mark.parametrize("kind", ["x-random", "x-local-random", "x-modulus-hash", RECENT_HISTORY])
def test_a_new_type_of_exchange_waits_for_the_upgrade(kind):
    with pytest.raises(PreconditionFailedError, match="every node upgraded"):
        check_exchange_declare(World("a", level=LEVEL_0_1).catalog, Exchange("/", "x", kind))
