import time

import pytest
from pika.exceptions import UnroutableError

from tests.support.messaging import (
    Consumer,
    await_depth,
    await_message,
    bodies,
    channel_error,
    depth,
    drain,
    eventually,
    get,
    numbered,
    publish,
    queue_exists,
    status,
    unique,
)

LONG_MS = 600_000


@pytest.mark.parametrize(
    ("queue_ttl", "expiration"),
    [(150, None), (None, "150"), (150, str(LONG_MS)), (LONG_MS, "150")],
    ids=["queue", "message", "queue is shorter", "message is shorter"],
)
def test_a_message_expires_at_the_earlier_deadline(
    channel, new_queue, graveyard, to_graveyard, queue_ttl, expiration
):
    queue = new_queue(to_graveyard | ({"x-message-ttl": queue_ttl} if queue_ttl else {}))
    started = time.monotonic()
    publish(channel, queue, b"brief", expiration=expiration)
    assert await_message(channel, graveyard).body == b"brief"
    assert time.monotonic() - started >= 0.149
    assert depth(channel, queue) == 0


def test_expired_messages_vanish_without_a_dead_letter_exchange(channel, queue):
    publish(channel, queue, b"brief", expiration="20")
    publish(channel, queue, b"lasting", expiration=str(2**32 + 20))
    await_depth(channel, queue, 1)
    assert drain(channel, queue) == [b"lasting"]


def test_a_message_that_expired_behind_another_is_not_delivered(channel, queue):
    publish(channel, queue, b"first")
    publish(channel, queue, b"expired", expiration="1")
    publish(channel, queue, b"last")
    channel.connection.sleep(0.05)
    assert bodies(Consumer(channel, queue).take(2)) == [b"first", b"last"]


@pytest.mark.parametrize("source", ["queue", "message"])
def test_zero_ttl_reaches_only_a_waiting_consumer(
    channel, new_queue, graveyard, to_graveyard, source
):
    queue = new_queue(to_graveyard | ({"x-message-ttl": 0} if source == "queue" else {}))
    expiration = "0" if source == "message" else None
    publish(channel, queue, b"nobody there", expiration=expiration)
    assert await_message(channel, graveyard).body == b"nobody there"
    consumer = Consumer(channel, queue, prefetch=1)
    publish(channel, queue, b"at once", b"consumer is full", expiration=expiration, delivery_mode=2)
    assert consumer.next().body == b"at once"
    assert await_message(channel, graveyard).body == b"consumer is full"


def test_a_held_message_expires_only_when_requeued(channel, new_queue, graveyard, to_graveyard):
    queue = new_queue(to_graveyard | {"x-message-ttl": 300})
    consumer = Consumer(channel, queue, prefetch=1)
    publish(channel, queue, b"held", b"waiting")
    held = consumer.next()
    assert await_message(channel, graveyard).body == b"waiting"
    channel.basic_reject(held.tag)
    assert await_message(channel, graveyard).body == b"held"


@pytest.mark.parametrize(
    ("expiration", "complaint"),
    [
        ("soon", "no_integer"),
        ("", "no_integer"),
        ("-1", "{value_negative,-1}"),
        ("1.5", '{leftover_string,".5"}'),
        ("999999999999999", "{value_too_large,999999999999999}"),
    ],
)
def test_invalid_expiration(channel, queue, expiration, complaint):
    with channel_error(
        406, f"PRECONDITION_FAILED - invalid expiration '{expiration}': {complaint}"
    ):
        publish(channel, queue, b"", expiration=expiration)


def test_an_unused_queue_expires_and_its_messages_are_not_dead_lettered(
    channel, new_queue, graveyard, to_graveyard
):
    queue = new_queue(to_graveyard | {"x-expires": 300})

    def is_gone():
        # Publishing is no use of the queue, whereas a passive declare would be.
        try:
            publish(channel, queue, b"unread", mandatory=True)
        except UnroutableError:
            return True
        return False

    eventually(is_gone, "the queue to expire")
    assert not queue_exists(channel.connection, queue)
    assert drain(channel, graveyard) == []


def test_each_kind_of_use_keeps_a_queue_alive(channel, new_queue):
    arguments = {"x-expires": 1000}
    consumed = new_queue(arguments)
    consumer = Consumer(channel, consumed)
    polled, inspected, redeclared = (new_queue(arguments) for _ in range(3))
    publish(channel, redeclared, b"kept")
    deadline = time.monotonic() + 1.3
    while time.monotonic() < deadline:
        get(channel, polled)
        status(channel, inspected)
        channel.queue_declare(redeclared, durable=True, arguments=arguments)
        channel.connection.sleep(0.05)
    assert drain(channel, redeclared) == [b"kept"]
    consumer.cancel()
    assert queue_exists(channel.connection, consumed)


def test_a_delay_queue_redeclared_before_each_publish_loses_nothing(
    channel, graveyard, to_graveyard
):
    queue, arguments = unique("delay"), to_graveyard | {"x-message-ttl": 200, "x-expires": 800}
    for body in numbered(6):
        channel.queue_declare(queue, durable=True, arguments=arguments)
        publish(channel, queue, body)
        channel.connection.sleep(0.18)
    assert bodies(Consumer(channel, graveyard).take(6)) == numbered(6)


def test_the_timer_of_a_deleted_queue_spares_its_successor(channel, new_queue):
    queue = new_queue({"x-expires": 200})
    channel.queue_delete(queue)
    new_queue(name=queue)
    channel.connection.sleep(0.3)
    assert queue_exists(channel.connection, queue)
