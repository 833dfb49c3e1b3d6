"""A node's part of a tail, in the simulator."""

from tests.simulation.world import World
from warrenmq.core.broker.tails import KEPT_MAX_BYTES, UNREAD_MAX_MS, Tails
from warrenmq.core.message.message import NO_TTL, Message, join_address
from warrenmq.core.routing.taps import EXCHANGE, PUBLISH, Passage, Taps
from warrenmq.core.runtime import Runtime

KEY = ("guest", "id", "/", EXCHANGE, "")


def test_a_tail_lasts_while_it_is_read_and_then_leaves_no_tap():
    world, taps = World(), Taps()
    tails = Tails(Runtime(world["a"], world.random), taps)
    tail = tails.renew(KEY, 10)
    for _ in range(3):
        world.time.run(UNREAD_MAX_MS - 1)
        assert tails.renew(KEY, 10) is tail
    world.time.run(UNREAD_MAX_MS + 1)
    assert not taps.is_any_on


def test_large_properties_count_towards_what_is_kept():
    world = World()
    tail = Tails(Runtime(world["a"], world.random), Taps()).renew(KEY, 10)
    message = Message(join_address(b"", b""), bytes(KEPT_MAX_BYTES // 2), b"", False, 0, NO_TTL)
    for _ in range(5):
        tail.see(Passage(PUBLISH, "/", message, []))
    assert (len(tail.take()), tail.seen) == (2, 5)
