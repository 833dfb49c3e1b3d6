import time

import pytest
from pika.spec import Basic

from tests.support.messaging import (
    Consumer,
    await_depth,
    await_message,
    bodies,
    depth,
    drain,
    get,
    numbered,
    publish,
    unique,
)

QUORUM = {"x-queue-type": "quorum"}


def forward_to(queue):
    return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}


def reject_next(channel, queue):
    message = await_message(channel, queue, auto_ack=False)
    channel.basic_reject(message.tag, requeue=False)
    return message


def deaths(message):
    return [(d["queue"], d["reason"], d["count"]) for d in message.headers["x-death"]]


def test_the_death_record_and_its_types(wire, channel, new_queue, graveyard, to_graveyard):
    key = unique("key")
    queue = new_queue(to_graveyard, bound_to="amq.direct", key=key)
    publish(channel, key, b"doomed", exchange="amq.direct", expiration="600000")
    reject_next(channel, queue)
    await_depth(channel, graveyard, 1)

    dead = wire.call(Basic.Get(queue=graveyard))
    assert (dead.exchange, dead.routing_key, dead.redelivered) == ("", graveyard, False)
    headers = dead.content.headers
    tag, [(entry_tag, entry)] = headers.pop("x-death")
    time_tag, died_at = entry.pop("time")
    assert (tag, entry_tag, time_tag) == ("A", "F", "T")
    assert died_at == pytest.approx(time.time(), abs=60)
    place = {
        "queue": ("S", queue.encode()),
        "reason": ("S", b"rejected"),
        "exchange": ("S", b"amq.direct"),
    }
    assert entry == place | {
        "count": ("l", 1),
        "routing-keys": ("A", [("S", key.encode())]),
        "original-expiration": ("S", b"600000"),
    }
    assert headers == {
        f"x-{which}-death-{name}": value
        for which in ("first", "last")
        for name, value in place.items()
    }


def test_properties_are_kept_but_for_the_expiration(channel, new_queue, graveyard, to_graveyard):
    kept = {"content_type": "a/b", "delivery_mode": 2, "message_id": "id", "app_id": "app"}
    publish(channel, new_queue(to_graveyard), b"", expiration="1", headers={"mine": 1}, **kept)
    dead = await_message(channel, graveyard)
    assert {name: getattr(dead.properties, name) for name in kept} == kept
    assert (dead.properties.expiration, dead.headers["mine"]) == (None, 1)
    assert dead.headers["x-first-death-reason"] == "expired"


def test_without_a_key_all_original_keys_are_used(channel, new_exchange, new_queue):
    exchange = new_exchange()
    queue = new_queue({"x-dead-letter-exchange": exchange})
    by_key, by_cc = (new_queue(bound_to=exchange, key=key) for key in (queue, "copy"))
    publish(channel, queue, b"", headers={"CC": ["copy"]})
    reject_next(channel, queue)
    for target in (by_key, by_cc):
        dead = await_message(channel, target)
        assert (dead.method.exchange, dead.method.routing_key) == (exchange, queue)
        assert dead.headers["CC"] == ["copy"]
        assert dead.headers["x-death"][0]["routing-keys"] == [queue, "copy"]


def test_a_dead_letter_key_stops_cc_from_routing(channel, new_queue, graveyard, to_graveyard):
    queue, copy = new_queue(to_graveyard), new_queue()
    publish(channel, queue, b"", headers={"CC": [copy]})
    reject_next(channel, queue)
    assert await_message(channel, graveyard).headers["CC"] == [copy]
    assert depth(channel, copy) == 1


def test_a_multiple_nack_dead_letters_in_order(channel, new_queue, graveyard, to_graveyard):
    queue = new_queue(to_graveyard)
    publish(channel, queue, *numbered(20))
    channel.basic_nack(Consumer(channel, queue).take(20)[-1].tag, multiple=True, requeue=False)
    assert bodies(Consumer(channel, graveyard).take(20)) == numbered(20)


def test_ack_purge_and_delete_make_no_dead_letters(channel, new_queue, graveyard, to_graveyard):
    queue = new_queue(to_graveyard)
    publish(channel, queue, b"acked", b"purged")
    channel.basic_ack(get(channel, queue, auto_ack=False).tag)
    channel.queue_purge(queue)
    publish(channel, queue, b"deleted")
    channel.queue_delete(queue)
    Consumer(channel, graveyard).expect_nothing()


def test_a_missing_exchange_drops_dead_letters_until_it_exists(channel, new_exchange, new_queue):
    exchange = unique("exchange")
    queue = new_queue({"x-dead-letter-exchange": exchange})
    publish(channel, queue, b"lost", b"saved")
    reject_next(channel, queue)
    saved = get(channel, queue, auto_ack=False)
    channel.connection.sleep(0.05)
    target = new_queue(bound_to=new_exchange("fanout", name=exchange))
    channel.basic_reject(saved.tag, requeue=False)
    assert await_message(channel, target).body == b"saved"


def test_dead_letters_route_by_their_death_headers(channel, new_exchange, new_queue, graveyard):
    exchange = new_exchange("headers", internal=True)
    binding = {"x-match": "all-with-x", "x-first-death-reason": "expired"}
    channel.queue_bind(graveyard, exchange, arguments=binding)
    queue = new_queue({"x-dead-letter-exchange": exchange})
    publish(channel, queue, b"rejected")
    reject_next(channel, queue)
    publish(channel, queue, b"expired", expiration="1")
    assert await_message(channel, graveyard).body == b"expired"


def test_a_retry_loop_counts_deaths_most_recent_first(channel, new_queue):
    work = unique("work")
    wait = new_queue({"x-message-ttl": 1} | forward_to(work))
    new_queue(forward_to(wait), name=work)
    publish(channel, work, b"retried")
    for _ in range(3):
        reject_next(channel, work)
    message = await_message(channel, work)
    assert deaths(message) == [(wait, "expired", 3), (work, "rejected", 3)]
    assert message.headers["x-first-death-queue"] == work
    assert message.headers["x-last-death-queue"] == wait


def test_a_cycle_without_a_rejection_is_cut(channel, new_exchange, new_queue):
    exchange = new_exchange("fanout")
    loop = new_queue({"x-message-ttl": 1, "x-dead-letter-exchange": exchange}, bound_to=exchange)
    witness = Consumer(channel, new_queue(bound_to=exchange))
    publish(channel, loop, b"once round")
    assert deaths(witness.take_exactly(1)[0]) == [(loop, "expired", 1)]


def test_a_cycle_through_two_queues_is_cut(channel, new_exchange, new_queue):
    exchange = new_exchange("fanout")
    second = new_queue({"x-max-length": 0, "x-dead-letter-exchange": exchange})
    first = new_queue({"x-message-ttl": 1} | forward_to(second), bound_to=exchange)
    witness = Consumer(channel, new_queue(bound_to=exchange))
    publish(channel, first, b"once round")
    assert deaths(witness.take_exactly(1)[0]) == [(second, "maxlen", 1), (first, "expired", 1)]


def test_a_republished_dead_letter_that_dies_again_is_counted(
    channel, new_queue, graveyard, to_graveyard
):
    queue, headers = new_queue(to_graveyard), None
    for _ in range(2):
        publish(channel, queue, b"again", headers=headers)
        reject_next(channel, queue)
        dead = await_message(channel, graveyard)
        headers = dead.headers
    assert deaths(dead) == [(queue, "rejected", 2)]
    assert headers["x-death"][0]["routing-keys"] == [queue]


@pytest.mark.parametrize("forged", ["text", [1, "two"], [{"queue": 7}]], ids=str)
def test_a_nonsensical_x_death_does_no_harm(channel, new_queue, graveyard, to_graveyard, forged):
    queue = new_queue(to_graveyard)
    publish(channel, queue, b"odd", headers={"x-death": forged})
    reject_next(channel, queue)
    assert await_message(channel, graveyard).headers["x-death"][0]["queue"] == queue


@pytest.mark.parametrize("ending", ["requeue", "channel close"])
def test_delivery_limit(connection, channel, new_queue, graveyard, to_graveyard, ending):
    queue = new_queue(QUORUM | to_graveyard | {"x-delivery-limit": 2})
    publish(channel, queue, b"poison")
    counts = []
    for _ in range(3):
        worker = connection.channel()
        message = await_message(worker, queue, auto_ack=False)
        counts.append(message.headers.get("x-delivery-count", 0))
        if ending == "requeue":
            worker.basic_nack(message.tag)
        else:
            worker.close()
    assert counts == [0, 1, 2]
    assert deaths(await_message(channel, graveyard)) == [(queue, "delivery_limit", 1)]
    assert drain(channel, queue) == []


def test_a_quorum_queue_counts_redeliveries_in_a_long(wire, channel, new_queue):
    queue = new_queue(QUORUM)
    publish(channel, queue, b"again")
    wire.call(Basic.Consume(queue=queue))
    assert wire.expect(Basic.Deliver).content.properties == b"\0\0"
    wire.send(Basic.Reject(1))
    again = wire.expect(Basic.Deliver)
    assert (again.redelivered, again.content.headers) == (True, {"x-delivery-count": ("l", 1)})


def test_at_least_once_dead_lettering(channel, new_queue, graveyard, to_graveyard):
    safely = {"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}
    queue = new_queue(QUORUM | to_graveyard | safely | {"x-message-ttl": 10})
    publish(channel, queue, *numbered(3))
    assert bodies(Consumer(channel, graveyard).take_exactly(3)) == numbered(3)


def test_at_least_once_waits_for_room_in_the_target(own_broker, channel, new_queue):
    target = new_queue({"x-max-length": 1, "x-overflow": "reject-publish"})
    safely = {"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}
    queue = new_queue(QUORUM | forward_to(target) | safely)
    publish(channel, target, b"filler")
    publish(channel, queue, b"patient")
    reject_next(channel, queue)
    channel.connection.sleep(0.1)
    assert bodies(Consumer(channel, target).take(2)) == [b"filler", b"patient"]


def test_a_full_target_drops_ordinary_dead_letters(channel, new_queue):
    target = new_queue({"x-max-length": 1, "x-overflow": "reject-publish"})
    queue = new_queue(forward_to(target))
    publish(channel, queue, b"fits", b"dropped")
    for _ in range(2):
        reject_next(channel, queue)
    channel.connection.sleep(0.2)
    assert bodies(Consumer(channel, target).take_exactly(1)) == [b"fits"]


def test_a_rejected_message_may_return_to_the_back_of_its_own_queue(channel, new_queue):
    queue = new_queue({"x-dead-letter-exchange": ""})
    publish(channel, queue, b"first", b"second")
    reject_next(channel, queue)
    second, first = Consumer(channel, queue).take(2)
    assert (second.body, first.body) == (b"second", b"first")
    assert deaths(first) == [(queue, "rejected", 1)]


def test_a_dead_letter_gets_a_fresh_ttl_and_keeps_bcc_hidden(channel, new_exchange, new_queue):
    exchange, queue = new_exchange("fanout"), unique("queue")
    target = new_queue({"x-message-ttl": 600_000}, bound_to=exchange)
    new_queue({"x-dead-letter-exchange": exchange}, name=queue)
    publish(channel, queue, b"", expiration="1", headers={"BCC": ["hidden"]})
    await_depth(channel, target, 1)
    dead = get(channel, target)
    assert "BCC" not in dead.headers
    assert dead.headers["x-death"][0]["routing-keys"] == [queue]
