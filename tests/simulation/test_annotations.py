"""The headers that a consumer adds as it gives a message back outlast the queue's leader."""

import pytest

from tests.simulation.world import World
from warrenmq.core.forwarding.proxy.consuming import ACK, REJECT, REQUEUE
from warrenmq.core.message.properties import headers_of
from warrenmq.core.message.tables import decode_table, encode_table
from warrenmq.core.queues.annotations import MESSAGE_MAX_BYTES

QUORUM = {"x-queue-type": "quorum", "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "d"}


@pytest.fixture
def world():
    world = World("abc")
    world.set_policy({"ha-mode": "all"}, "^d$")
    world.declare("d", "b")
    world.declare("q", "a", arguments=QUORUM)
    world.run_until(lambda: world.is_whole("q"))
    world.publisher("b").publish_confirmed("q", 1)
    return world


def fetch(world, queue="q"):
    world.run(100)
    return world.ask("c", queue, "get")


def give_back(world, outcome=REQUEUE, **headers):
    fetch(world).receipt.settle_with(outcome, encode_table(headers))


def added_to(fetched):
    headers = decode_table(headers_of(fetched.message.properties))
    return {name: value for name, value in headers.items() if not name.startswith("x-")}


@pytest.mark.parametrize("is_committed", [True, False])
@pytest.mark.parametrize("outcome", [REQUEUE, REJECT])
def test_they_outlast_a_failover(world, outcome, is_committed):
    give_back(world, step="first", kept=1)
    give_back(world, outcome, step="second")
    if is_committed:
        world.run(100)
    world.crash("a")
    world.run(10_000)
    assert added_to(fetch(world, "q" if outcome == REQUEUE else "d")) == {
        "step": "second",
        "kept": 1,
    }


def test_they_outlast_a_restart_of_every_node(world):
    give_back(world, step="first")
    world.run(100)
    for name in "abc":
        world.crash(name)
    world.recover()
    world.run(10_000)
    assert added_to(fetch(world)) == {"step": "first"}


def test_they_are_bounded_and_go_with_their_message(world):
    give_back(world, step="first")
    give_back(world, long="x" * MESSAGE_MAX_BYTES)
    fetched = fetch(world)
    assert added_to(fetched) == {"step": "first"}
    fetched.receipt.settle(ACK)
    world.run(100)
    assert [world.log_of("q", name).deliveries.headers_bytes for name in "abc"] == [0, 0, 0]
