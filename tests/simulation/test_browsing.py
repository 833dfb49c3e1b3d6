"""Browsing what is on disk, and moving messages while any node fails."""

from random import Random

import pytest

from tests.simulation.clients import DELAYING, NO_PROPERTIES
from tests.simulation.world import World
from warrenmq.core.catalog.parts import hidden_queue_of
from warrenmq.core.forwarding.browsing.records import BORROW, READY, Criteria, Search
from warrenmq.core.forwarding.browsing.transfer import IN_DOUBT, MOVED, Destination, Transfer
from warrenmq.core.forwarding.proxy.consuming import ACK, REQUEUE
from warrenmq.core.forwarding.proxy.publishing import NO_CONFIRMS
from warrenmq.core.log.bodies.store import HUGE_BYTES, PIECE_BYTES
from warrenmq.core.message.message import NO_TTL, Message
from warrenmq.core.message.properties import with_headers
from warrenmq.core.message.tables import to_field
from warrenmq.core.queues.rules import RELEASE

# Any return that counted would destroy the message.
FRAGILE = {"x-queue-type": "quorum", "x-delivery-limit": 0}


def numbered(count, padding=0):
    return [b"<%d>" % number + b"." * padding for number in range(count)]


def fill(world, on, bodies, priorities=1):
    for number, body in enumerate(bodies):
        message = Message(b"\0\1q", NO_PROPERTIES, body, True, number % priorities, NO_TTL)
        world[on].handle("q").publish(message, NO_CONFIRMS, 0)
    world.ask(on, "q", "sync")


def answer(world, ask, *arguments):
    answers = []
    ask(*arguments, answers.append)
    world.run_until(lambda: answers, "an answer")
    return answers[0]


def browse(world, on, queue="q", **criteria):
    messages, after_id = [], 0
    while True:
        search = Search(Criteria(**criteria), 1000, 20, after_id=after_id)
        found = answer(world, world[on].handle(queue).browse, search)
        messages += found.messages
        if not (after_id := found.last_id):
            return messages


def move(world, on, ids):
    node, ended = world[on], []
    target = node.handle("to")
    transfer = Transfer(
        node.catalog, node.handle("q"), MOVED, lambda each: Destination(target, each), ended.append
    )
    transfer.start(ids)
    return transfer, ended


def test_a_search_reads_the_disk_and_loads_nothing():
    world = World("a", memory_bytes=100_000)
    world.declare("q")
    huge = b"<huge>".ljust(2 * PIECE_BYTES - 2, b".") + b"needle" + bytes(HUGE_BYTES)
    bodies = [*numbered(3000, padding=200), huge]
    fill(world, "a", bodies)
    world.run(5_000)
    held = world.log_of("q", "a").messages
    weight = held.weight
    assert weight < 100_000
    assert [each.body for each in browse(world, "a")] == [body[:20] for body in bodies]
    assert [each.body for each in browse(world, "a", search="<2999>")] == [bodies[2999][:20]]
    assert [each.size for each in browse(world, "a", search="needle")] == [len(huge)]
    assert held.weight == weight
    assert world["a"].storage.bodies.count() <= 1


@pytest.mark.parametrize("seed", range(5))
def test_borrowing_and_getting_in_any_order_keep_the_queue_in_order(seed):
    world, random = World("a"), Random(seed)
    world.declare("q", arguments={"x-max-priority": 2})
    fill(world, "a", numbered(60), priorities=3)
    handle = world["a"].handle("q")
    number_of = {each.id: number for number, each in enumerate(browse(world, "a"))}
    ready, held = set(number_of), []
    for _ in range(150):
        step = random.choice(["get", "borrow", "settle"])
        if step == "get" and ready:
            fetched = world.ask("a", "q", "get")
            first = min(ready, key=lambda each: (-(number_of[each] % 3), each))
            assert fetched.message.body == b"<%d>" % number_of[first]
            ready.remove(first)
            held.append((first, fetched.receipt, REQUEUE))
        elif step == "borrow":
            ids = sorted(random.sample(list(number_of), 3))
            lent = [each for each in answer(world, handle.pick, ids, BORROW) if each.receipt]
            assert {each.id for each in lent} == ready & set(ids)
            ready -= set(ids)
            held += [(each.id, each.receipt, RELEASE) for each in lent]
        for _ in range(min(len(held), 4 * (step == "settle"))):
            message_id, receipt, back = held.pop(random.randrange(len(held)))
            outcome = random.choice([ACK, *[back] * 5])
            receipt.settle(outcome)
            ready |= {message_id} if outcome == back else set()
        assert {each.id for each in browse(world, "a", state=READY)} == ready


@pytest.mark.parametrize("how", ["crash", "cut_power", "freeze", "isolate"])
@pytest.mark.parametrize("victim", "abc", ids=["source", "destination", "mover"])
def test_a_failure_at_any_moment_of_a_move_loses_nothing(victim, how):
    is_over, after_ms = False, 0
    while not is_over:
        world = World(seed=after_ms)
        world.declare("q", "a", arguments=FRAGILE)
        world.declare("to", "b", arguments=FRAGILE)
        bodies = numbered(10)
        fill(world, "a", bodies)
        transfer, ended = move(world, "c", [each.id for each in browse(world, "c")][1::2])
        world.run(after_ms)
        is_over, after_ms = bool(ended), after_ms + 4
        getattr(world, how)(victim)
        world.run(6_000)
        world.recover()
        world.run(1_000)

        left, moved = ([each.body for each in browse(world, "b", name)] for name in ("q", "to"))
        assert not browse(world, "b", state="unacked")
        if victim != "c":
            assert ended == [None]
            assert {each.kind for each in transfer.outcomes.values()} == {MOVED}
            assert (left, moved) == (bodies[::2], bodies[1::2])
        assert {*left, *moved} == set(bodies)
        if ended and len(left + moved) > len(bodies):
            assert {each.kind for each in transfer.outcomes.values()} == {IN_DOUBT}
    assert after_ms > 12, "the failures came at several moments"


def test_a_loan_that_outlives_a_leader_and_then_loses_its_node_counts_as_no_return():
    world = World("abcd")
    world.declare("q", "a", arguments=FRAGILE | {"x-quorum-initial-group-size": 3})
    fill(world, "a", numbered(3))
    (mover,) = set("bcd") - set(world.placement("q").mirrors)
    other = min(set("bcd") - {mover})
    ids = [each.id for each in browse(world, mover)]
    answer(world, world[mover].handle("q").pick, ids[:2], BORROW)
    world.crash("a")
    assert len(browse(world, other, state="unacked")) == 2
    world.crash(mover)
    world.run(10_000)
    assert [each.body for each in browse(world, other, state=READY)] == numbered(3)


def test_a_borrowed_delayed_message_is_sent_on_only_if_it_is_returned():
    world = World("a")
    world.declare("q")
    world.delay_into("q")
    handle = world["a"].queues.handle(hidden_queue_of(world.catalog.exchanges["/", DELAYING]))
    delayed = with_headers(NO_PROPERTIES, {b"x-delay": to_field(900)})
    address = bytes([len(DELAYING)]) + DELAYING.encode() + b"\1q"
    for body in numbered(3):
        handle.publish(Message(address, delayed, body, True, 0, NO_TTL), NO_CONFIRMS, 0)
    answer(world, handle.sync)
    ids = [each.id for each in answer(world, handle.browse, Search(Criteria(), 3)).messages]
    deleted, returned = answer(world, handle.pick, ids[:2], BORROW)
    world.run(2_000)
    assert answer(world, handle.pick, ids[2:], BORROW)[0].receipt is None, "it is due"
    deleted.receipt.settle(ACK)
    returned.receipt.settle(RELEASE)
    world.run(1_000)
    assert [each.body for each in browse(world, "a")] == numbered(3)[1:]
    assert answer(world, handle.inspect).ready == 0
