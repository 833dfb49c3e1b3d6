from tests.support.messaging import Consumer, await_message, bodies, drain, get, publish


def publish_each(channel, queue, priorities, **properties):
    for body, priority in priorities.items():
        publish(channel, queue, body, priority=priority, **properties)


def test_higher_first_and_oldest_first_within_a_level(channel, new_queue):
    queue = new_queue({"x-max-priority": 5})
    publish_each(channel, queue, {b"e": 0, b"c": 3, b"f": None, b"a": 5, b"d": 3, b"b": 5})
    assert b"".join(bodies(Consumer(channel, queue).take(6))) == b"abcdef"


def test_a_priority_over_the_maximum_counts_as_the_maximum(channel, new_queue):
    queue = new_queue({"x-max-priority": 2})
    publish_each(channel, queue, {b"low": 1, b"top": 2, b"over": 255})
    assert get(channel, queue).body == b"top"
    assert get(channel, queue).properties.priority == 255


def test_an_ordinary_queue_ignores_priorities(channel, queue):
    publish_each(channel, queue, {b"low": 1, b"high": 9})
    assert drain(channel, queue) == [b"low", b"high"]


def test_an_urgent_message_overtakes_a_backlog(channel, new_queue):
    queue = new_queue({"x-max-priority": 255})
    publish(channel, queue, b"1", b"2", b"3")
    consumer = Consumer(channel, queue, prefetch=1)
    held = consumer.next()
    publish(channel, queue, b"urgent", priority=200)
    channel.basic_ack(held.tag)
    assert consumer.next().body == b"urgent"


def test_a_requeued_message_keeps_its_level(channel, new_queue):
    queue = new_queue({"x-max-priority": 5})
    publish_each(channel, queue, {b"b": 2, b"c": 2, b"d": 1})
    held = get(channel, queue, auto_ack=False)
    publish(channel, queue, b"a", priority=4)
    channel.basic_reject(held.tag)
    assert drain(channel, queue) == [b"a", b"b", b"c", b"d"]


def test_overflow_drops_the_head_which_is_the_most_urgent(channel, new_queue):
    queue = new_queue({"x-max-priority": 5, "x-max-length": 2})
    publish_each(channel, queue, {b"low": 1, b"high": 5, b"middle": 3})
    assert drain(channel, queue) == [b"middle", b"low"]


def test_every_level_expires_and_keeps_its_priority(channel, new_queue, graveyard, to_graveyard):
    queue = new_queue({"x-max-priority": 5} | to_graveyard)
    publish_each(channel, queue, {b"low": 1, b"high": 5}, expiration="30")
    assert {await_message(channel, graveyard).properties.priority for _ in range(2)} == {1, 5}


def test_purge_covers_every_level(channel, new_queue):
    queue = new_queue({"x-max-priority": 5})
    publish_each(channel, queue, {b"low": 0, b"middle": 3, b"high": 5})
    assert channel.queue_purge(queue).method.message_count == 3
    assert drain(channel, queue) == []
