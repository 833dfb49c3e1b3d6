"""The event exchange's bounds, in the simulator."""

import pytest

from tests.simulation.world import World
from warrenmq.core.broker import notices
from warrenmq.core.broker.events import exchange
from warrenmq.core.broker.events.headers import event_properties
from warrenmq.core.catalog.commands.topology import EVENT_EXCHANGE, Bind, DeclareEventExchange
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


def test_a_burst_beyond_the_bound_is_dropped_and_counted(world, monkeypatch, caplog):
    monkeypatch.setattr(notices, "WAITING_MAX_BYTES", 10 * WEIGHT_MAX)
    events = exchange_on(world["a"])
    for _ in range(50):
        events.publish("test", EVENT)
    world.run_until(lambda: "dropped 39 events" in caplog.text, 20_000)
    assert (depth(world, "near"), depth(world, "far")) == (11, 11)


def test_a_queue_that_does_not_confirm_costs_the_others_nothing(world, monkeypatch):
    monkeypatch.setattr(notices, "QUEUE_UNCONFIRMED_MAX_BYTES", 10 * WEIGHT_MAX)
    monkeypatch.setattr(notices, "UNCONFIRMED_MAX_BYTES", 10 * WEIGHT_MAX)
    events = exchange_on(world["a"])
    world.freeze("c")
    for _ in range(20):
        events.publish("test", EVENT)
        world.time.run(50)
    world.thaw("c")
    world.time.run(500)
    assert depth(world, "near") == 20
    assert 10 <= depth(world, "far") <= 11


def test_whatever_a_client_sent_becomes_headers_that_fit_and_decode():
    fields = {"name": "\ud800", "arguments": b"\x01aF\0\0\0\x01?", "large": "x" * 9_000, "n": 2**70}
    assert decode_table(headers_of(event_properties(fields, 5, 3_000))) == {
        "name": "\\ud800",
        "arguments": "(malformed)",
        "n": "(malformed)",
        "headers_left_out": ["large"],
        "timestamp_in_ms": 5,
    }
