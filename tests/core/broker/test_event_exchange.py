"""The event exchange's bounds, in the simulator."""

import re

import pytest

from tests.simulation.world import World
from warrenmq.core.broker import notices
from warrenmq.core.broker.events import exchange
from warrenmq.core.broker.events.headers import event_properties
from warrenmq.core.catalog.commands.topology import (
    EVENT_EXCHANGE,
    Bind,
    DeclareEventExchange,
    Unbind,
)
from warrenmq.core.catalog.records import Binding
from warrenmq.core.message.properties import headers_of
from warrenmq.core.message.tables import decode_table
from warrenmq.core.runtime import Runtime

EVENT = {"padding": "x" * 10_000}
WEIGHT_MAX = 10_400


@pytest.fixture
def world():
    world = World()
    world.change(DeclareEventExchange("/"))
    for queue, node in (("near", "a"), ("far", "c")):
        world.declare(queue, on=node)
        world.change(Bind(Binding("/", EVENT_EXCHANGE, queue, True, b"#")))
    return world


def exchange_on(node):
    parts = (node.catalog, node.changes, node.router, node.queues)
    return exchange.EventExchange(Runtime(node, node.world.random), *parts, "/", 131_072)


def depth(world, queue):
    answers = []
    world["a"].handle(queue).inspect(answers.append)
    world.run_until(lambda: answers)
    return answers[0].ready


def filling(max_bytes):
    """The numbers of events that it may take to reach a bound."""
    return range(max_bytes // WEIGHT_MAX, max_bytes // len(EVENT["padding"]) + 2)


def test_a_burst_beyond_the_bound_is_dropped_and_counted(world, caplog):
    # Only every tenth event goes to a queue, which so stays within its own bound.
    for queue in ("near", "far"):
        world.change(Unbind(Binding("/", EVENT_EXCHANGE, queue, True, b"#")))
        world.change(Bind(Binding("/", EVENT_EXCHANGE, queue, True, b"test0")))
    events = exchange_on(world["a"])
    for number in range(2_000):
        events.publish(f"test{number % 10}", EVENT)
    world.run_until(lambda: "dropped" in caplog.text, "the report")
    kept = 2_000 - int(re.search(r"dropped (\d+) events", caplog.text)[1])
    assert kept in filling(notices.WAITING_MAX_BYTES)
    assert depth(world, "near") == depth(world, "far") == len(range(0, kept, 10))


def test_a_queue_that_does_not_confirm_costs_the_others_nothing(world):
    events = exchange_on(world["a"])
    world.freeze("c")
    for _ in range(20):
        for _ in range(50):
            events.publish("test", EVENT)
        world.time.run(50)
    world.thaw("c")
    world.time.run(2_000)
    assert depth(world, "near") == 1_000
    assert depth(world, "far") in filling(notices.QUEUE_UNCONFIRMED_MAX_BYTES)


def test_whatever_a_client_sent_becomes_headers_that_fit_and_decode():
    fields = {"name": "\ud800", "arguments": b"\x01aF\0\0\0\x01?", "large": "x" * 9_000, "n": 2**70}
    assert decode_table(headers_of(event_properties(fields, 5, 3_000))) == {
        "name": "\\ud800",
        "arguments": "(malformed)",
        "n": "(malformed)",
        "headers_left_out": ["large"],
        "timestamp_in_ms": 5,
    }
