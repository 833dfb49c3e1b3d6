import pytest
from pika.exceptions import NackError

from tests.support.messaging import (
    Consumer,
    await_message,
    bodies,
    depth,
    drain,
    get,
    numbered,
    publish,
)

LIMITS_OF_TWO = pytest.mark.parametrize(
    "limit", [{"x-max-length": 2}, {"x-max-length-bytes": 4}], ids=["count", "bytes"]
)


@LIMITS_OF_TWO
def test_the_oldest_are_dropped_by_default(channel, new_queue, graveyard, to_graveyard, limit):
    queue = new_queue(limit | to_graveyard)
    publish(channel, queue, b"m1", b"m2", b"m3", b"m4", headers={"not": "counted in the size"})
    assert drain(channel, queue) == [b"m3", b"m4"]
    dropped = Consumer(channel, graveyard).take(2)
    assert bodies(dropped) == [b"m1", b"m2"]
    assert dropped[0].headers["x-first-death-reason"] == "maxlen"


@LIMITS_OF_TWO
def test_reject_publish_nacks_until_there_is_room(
    channel, new_queue, graveyard, to_graveyard, limit
):
    queue = new_queue(limit | to_graveyard | {"x-overflow": "reject-publish"})
    publish(channel, queue, b"m1", b"m2")
    with pytest.raises(NackError):
        publish(channel, queue, b"m3")
    get(channel, queue)
    publish(channel, queue, b"m4")
    assert drain(channel, queue) == [b"m2", b"m4"]
    assert drain(channel, graveyard) == []


@LIMITS_OF_TWO
def test_reject_publish_dlx_also_dead_letters(channel, new_queue, graveyard, to_graveyard, limit):
    queue = new_queue(limit | to_graveyard | {"x-overflow": "reject-publish-dlx"})
    publish(channel, queue, b"m1", b"m2")
    with pytest.raises(NackError):
        publish(channel, queue, b"m3")
    refused = await_message(channel, graveyard)
    assert (refused.body, refused.headers["x-first-death-reason"]) == (b"m3", "maxlen")
    assert drain(channel, queue) == [b"m1", b"m2"]


@LIMITS_OF_TWO
def test_held_messages_count_only_once_requeued(channel, new_queue, limit):
    queue = new_queue(limit)
    publish(channel, queue, b"m1")
    held = get(channel, queue, auto_ack=False)
    publish(channel, queue, b"m2", b"m3")
    assert depth(channel, queue) == 2
    channel.basic_reject(held.tag)
    assert drain(channel, queue) == [b"m2", b"m3"]


def test_a_requeue_may_overfill_a_reject_publish_queue(channel, new_queue):
    queue = new_queue({"x-max-length": 1, "x-overflow": "reject-publish"})
    publish(channel, queue, b"m1")
    held = get(channel, queue, auto_ack=False)
    publish(channel, queue, b"m2")
    channel.basic_reject(held.tag)
    assert drain(channel, queue) == [b"m1", b"m2"]


def test_the_tighter_of_two_limits_wins(channel, new_queue):
    queue = new_queue({"x-max-length": 2, "x-max-length-bytes": 10})
    publish(channel, queue, b"a", b"b", b"c")
    assert drain(channel, queue) == [b"b", b"c"]
    publish(channel, queue, b"a", b"ten bytes!")
    assert drain(channel, queue) == [b"ten bytes!"]
    publish(channel, queue, b"a", b"over ten bytes")
    assert drain(channel, queue) == []


def test_length_zero_reaches_only_a_waiting_consumer(channel, new_queue):
    queue = new_queue({"x-max-length": 0})
    publish(channel, queue, b"dropped")
    consumer = Consumer(channel, queue)
    publish(channel, queue, b"at once", delivery_mode=2)
    assert consumer.next().body == b"at once"


def test_a_burst_to_a_ready_consumer_overflows_nothing(connection, channel, new_queue):
    queue = new_queue({"x-max-length": 1})
    consumer = Consumer(channel, queue, prefetch=20)
    publish(connection.channel(), queue, *numbered(20), delivery_mode=2)
    assert bodies(consumer.take(20)) == numbered(20)


def test_one_full_queue_nacks_a_fanout_that_others_still_get(channel, new_exchange, new_queue):
    exchange = new_exchange("fanout")
    full = new_queue({"x-max-length": 1, "x-overflow": "reject-publish"}, bound_to=exchange)
    roomy = new_queue(bound_to=exchange)
    publish(channel, full, b"filler")
    with pytest.raises(NackError):
        publish(channel, "", b"partly", exchange=exchange)
    assert (drain(channel, full), drain(channel, roomy)) == ([b"filler"], [b"partly"])


def test_refusal_is_silent_without_confirms(connection, new_queue):
    queue = new_queue({"x-max-length": 1, "x-overflow": "reject-publish"})
    channel = connection.channel()
    publish(channel, queue, *numbered(500), mandatory=True)
    assert drain(channel, queue) == [b"0"]
