"""A stream is copied, and stays as it is on the source."""

from tests.migration.migrating import INCOMPLETE, between, gate_before, migrate, migrating
from tests.support.messaging import PATIENCE_S, await_depth, depth, numbered, publish

STREAM = {"x-queue-type": "stream"}


def read(channel, count):
    channel.basic_qos(prefetch_count=count)
    taken = []
    start = {"x-stream-offset": "first"}
    for delivery, properties, body in channel.consume(
        "events", arguments=start, inactivity_timeout=PATIENCE_S
    ):
        taken.append((delivery.exchange, delivery.routing_key, vars(properties), body))
        if len(taken) == count:
            break
    channel.cancel()
    return taken


def test_a_killed_copy_resumes_and_adds_nothing_twice(source, target, vhost, old, new):
    old.queue_declare("events", durable=True, arguments=STREAM)
    publish(old, "events", *numbered(600), message_id="m", headers={"x-stream-filter-value": "a"})
    publish(old, "events", b"large" * 100_000, b"")
    await_depth(old, "events", 602)

    with (
        gate_before(target, holds_reply=True) as gate,
        migrating(*between(source, gate), "--vhost", vhost),
    ):
        gate.await_batch()
    output = migrate(*between(source, target), "--vhost", vhost)

    assert "Moved 102 messages" in output
    assert "none of the source's stored offsets" in output
    assert depth(new, "events") == 602
    assert read(new, 602) == read(old, 602)


def test_what_is_published_during_a_copy_is_listed_and_left(source, target, vhost, old, new):
    old.queue_declare("events", durable=True, arguments=STREAM)
    publish(old, "events", *numbered(100))
    await_depth(old, "events", 100)

    with (
        gate_before(target) as gate,
        migrating(*between(source, gate), "--vhost", vhost) as process,
    ):
        gate.await_batch()
        publish(old, "events", b"late")
        read(old, 101)
        gate.open()
        output, _ = process.communicate(timeout=PATIENCE_S)

    assert process.returncode == INCOMPLETE
    assert "published during the copy" in output
    assert depth(new, "events") == 100
