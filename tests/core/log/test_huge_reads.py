"""A huge body that has left memory is not read back in one step."""

import pytest

from tests.core.log.lone_storage import MEBIBYTE
from tests.simulation.world import World
from warrenmq.core.log.bodies.store import HUGE_BYTES, BodyStore
from warrenmq.core.log.ranges import ids_in


@pytest.fixture
def whole_reads(monkeypatch):
    sizes, load = [], BodyStore.load

    def noting(store, body):
        if body.data is None:
            sizes.append(body.size)
        return load(store, body)

    monkeypatch.setattr(BodyStore, "load", noting)
    return sizes


def test_dead_letters(whole_reads):
    world = World("a", memory_bytes=MEBIBYTE)
    world.declare("dead")
    to_dead = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    world.declare("q", arguments={"x-message-ttl": 10_000, **to_dead})
    bodies = world.publisher("a").publish_confirmed("q", 3, padding=HUGE_BYTES)
    world.run_until(lambda: world["a"].storage.bodies.count() == 0)
    world.run_until(lambda: world.log_of("q", "a").messages.count == 0)
    assert not whole_reads
    dead = world.log_of("dead", "a").messages
    assert [dead.get(message_id).body for message_id in ids_in(dead.held())] == bodies


def test_delayed_messages(whole_reads):
    world = World("a", memory_bytes=MEBIBYTE)
    world.declare("q")
    world.delay_into("q")
    consumer, publisher = world.consumer("a", "q"), world.publisher("a")
    sent = [
        publisher.publish("q", delay_ms=delay_ms, padding=padding)
        for delay_ms, padding in [(12_000, 0), (11_000, HUGE_BYTES), (10_000, HUGE_BYTES)]
    ]
    world.run_until(lambda: len(consumer.bodies) == 3)
    assert consumer.bodies == [each.body for each in reversed(sent)]
    assert not whole_reads
