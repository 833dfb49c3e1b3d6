import re

import pytest
from pika.spec import Basic, Queue

from tests.conformance.wire import publish_frames
from tests.support.brokers import VHOST
from tests.support.messaging import (
    Consumer,
    await_depth,
    bodies,
    channel_error,
    depth,
    drain,
    eventually,
    get,
    numbered,
    publish,
    round_trip,
    status,
)


def test_get_describes_the_message_and_what_is_left(wire, channel, queue):
    wire.send(Basic.Get(queue=queue))
    wire.expect(Basic.GetEmpty)
    publish(channel, queue, b"first", b"second")
    fetched = wire.call(Basic.Get(queue=queue))
    assert (fetched.delivery_tag, fetched.redelivered, fetched.message_count) == (1, False, 1)
    assert (fetched.exchange, fetched.routing_key, fetched.content.body) == ("", queue, b"first")


def test_consume_ok_comes_before_the_first_delivery(wire, channel, queue):
    publish(channel, queue, b"waiting")
    tag = wire.call(Basic.Consume(queue=queue)).consumer_tag
    assert re.fullmatch(r"amq\.ctag-[\w-]{22}", tag)
    delivery = wire.expect(Basic.Deliver)
    assert (delivery.consumer_tag, delivery.delivery_tag, delivery.redelivered) == (tag, 1, False)
    assert (delivery.exchange, delivery.routing_key) == ("", queue)


def test_delivery_tags_count_per_channel_across_queues(connection, channel, new_queue):
    first, second = new_queue(), new_queue()
    publish(channel, first, b"", b"")
    publish(channel, second, b"", b"")
    assert get(channel, first).tag == 1
    assert get(connection.channel(), second).tag == 1
    assert Consumer(channel, first, auto_ack=True).next().tag == 2
    assert Consumer(channel, second).next().tag == 3


def test_a_consumer_tag_cannot_be_reused(wire, queue):
    wire.call(Basic.Consume(queue=queue, consumer_tag="mine"))
    wire.send(Basic.Consume(queue=queue, consumer_tag="mine"))
    assert wire.connection_error() == (530, "NOT_ALLOWED - attempt to reuse consumer tag 'mine'")


def test_consumers_take_turns(channel, queue):
    consumers = [Consumer(channel, queue) for _ in range(3)]
    publish(channel, queue, *numbered(6))
    shares = sorted(bodies(consumer.take(2)) for consumer in consumers)
    assert shares == [[b"0", b"3"], [b"1", b"4"], [b"2", b"5"]]


def test_no_ack_deliveries_are_never_requeued(connection, channel, queue):
    publish(channel, queue, b"got", b"consumed")
    get(channel, queue)
    Consumer(channel, queue, auto_ack=True).next()
    channel.close()
    assert drain(connection.channel(), queue) == []


@pytest.mark.parametrize(
    ("settlement", "left"),
    [
        (Basic.Ack(2), [b"1", b"3"]),
        (Basic.Ack(2, multiple=True), [b"3"]),
        (Basic.Ack(0, multiple=True), []),
        (Basic.Reject(2, requeue=False), [b"1", b"3"]),
        (Basic.Reject(2, requeue=True), [b"1", b"2", b"3"]),
        (Basic.Nack(2, requeue=False), [b"1", b"3"]),
        (Basic.Nack(2, multiple=True, requeue=False), [b"3"]),
        (Basic.Nack(0, multiple=True, requeue=False), []),
        (Basic.Nack(2, multiple=True, requeue=True), [b"1", b"2", b"3"]),
    ],
    ids=str,
)
def test_settlements(wire, channel, queue, settlement, left):
    publish(channel, queue, b"1", b"2", b"3")
    for _ in range(3):
        wire.call(Basic.Get(queue=queue))
    wire.send(settlement)
    wire.call(Basic.Recover(requeue=True))
    assert wire.call(Queue.Declare(queue=queue, passive=True)).message_count == len(left)
    assert drain(channel, queue) == left


@pytest.mark.parametrize(
    "settlement",
    [Basic.Ack(1), Basic.Ack(2), Basic.Ack(9), Basic.Ack(9, True), Basic.Nack(9), Basic.Reject(9)],
    ids=["already acked", "no_ack", "ack", "multiple", "nack", "reject"],
)
def test_unknown_delivery_tag(wire, channel, queue, settlement):
    publish(channel, queue, b"acked", b"no_ack", b"held")
    for no_ack in (False, True, False):
        wire.call(Basic.Get(queue=queue, no_ack=no_ack))
    wire.send(Basic.Ack(1))
    wire.send(settlement)
    text = f"PRECONDITION_FAILED - unknown delivery tag {settlement.delivery_tag}"
    assert wire.channel_error() == (406, text)


def test_one_ack_may_cover_several_queues(connection, channel, new_queue):
    queues = [new_queue(), new_queue()]
    for queue in queues:
        publish(channel, queue, b"")
        last = get(channel, queue, auto_ack=False)
    channel.basic_ack(last.tag, multiple=True)
    channel.basic_recover(requeue=True)
    assert [depth(channel, queue) for queue in queues] == [0, 0]


def test_requeued_messages_go_back_to_their_places(channel, queue):
    publish(channel, queue, *numbered(5))
    held = [get(channel, queue, auto_ack=False) for _ in range(4)]
    for index in (2, 0, 3):
        channel.basic_reject(held[index].tag)
    assert drain(channel, queue) == [b"0", b"2", b"3", b"4"]


@pytest.mark.parametrize("recover", [Basic.Recover, Basic.RecoverAsync])
def test_recover_redelivers_under_a_new_tag(wire, channel, queue, recover):
    publish(channel, queue, b"again")
    wire.call(Basic.Qos(prefetch_count=1))
    wire.call(Basic.Consume(queue=queue))
    wire.expect(Basic.Deliver)
    wire.send(recover(requeue=True))
    if recover is Basic.Recover:
        wire.expect(Basic.RecoverOk)
    again = wire.expect(Basic.Deliver)
    assert (again.delivery_tag, again.redelivered, again.content.body) == (2, True, b"again")


def test_recover_without_requeue_is_not_implemented(wire):
    wire.send(Basic.Recover(requeue=False))
    assert wire.connection_error() == (540, "NOT_IMPLEMENTED - requeue=false")


def test_cancel_leaves_deliveries_to_be_settled(wire, channel, queue):
    publish(channel, queue, b"acked", b"requeued")
    wire.call(Basic.Consume(queue=queue, consumer_tag="tag"))
    for _ in range(2):
        wire.expect(Basic.Deliver)
    assert wire.call(Basic.Cancel("tag")).consumer_tag == "tag"
    assert (depth(channel, queue), status(channel, queue).consumer_count) == (0, 0)
    wire.send(Basic.Ack(1))
    wire.call(Basic.Recover(requeue=True))
    await_depth(channel, queue, 1)
    assert drain(channel, queue) == [b"requeued"]


def test_cancelling_an_unknown_tag_succeeds(wire):
    assert wire.call(Basic.Cancel("unknown")).consumer_tag == "unknown"


@pytest.mark.parametrize("no_ack", [False, True], ids=["ack", "no_ack"])
def test_cancel_straight_after_consuming_from_a_full_queue(wire, channel, queue, no_ack):
    wire.write(publish_frames(queue, b"backlog") * 2000)
    await_depth(channel, queue, 2000)
    wire.call(Basic.Consume(queue=queue, consumer_tag="brief", no_ack=no_ack))
    wire.send(Basic.Cancel("brief"))
    delivered = len(wire.until(Basic.CancelOk))
    wire.expect_nothing()
    await_depth(channel, queue, 2000 - delivered)


def test_a_tag_is_free_straight_after_its_cancel(wire, channel, new_queue):
    first, second = new_queue(), new_queue()
    wire.call(Basic.Consume(queue=first, consumer_tag="tag"))
    wire.call(Basic.Cancel("tag"))
    wire.call(Basic.Consume(queue=second, consumer_tag="tag"))
    publish(channel, first, b"first")
    publish(channel, second, b"second")
    assert wire.expect(Basic.Deliver).content.body == b"second"


def test_deleting_a_queue_cancels_its_consumers(wire, channel, queue):
    publish(channel, queue, b"held")
    wire.call(Basic.Consume(queue=queue, consumer_tag="tag"))
    wire.expect(Basic.Deliver)
    channel.queue_delete(queue)
    cancel = wire.expect(Basic.Cancel)
    assert (cancel.consumer_tag, cancel.nowait) == ("tag", True)
    wire.send(Basic.Ack(1))
    wire.call(Basic.Cancel("tag"))


def test_no_cancel_notice_for_a_client_that_did_not_ask(dial, channel, queue):
    wire = dial().open(capabilities={})
    wire.call(Basic.Consume(queue=queue))
    channel.queue_delete(queue)
    wire.expect_nothing()


def test_a_cancel_that_crosses_the_brokers_own(wire, dial, new_queue):
    deleter = dial().open()
    for _ in range(10):
        queue = new_queue(durable=False)
        wire.call(Basic.Consume(queue=queue, consumer_tag=queue))
        deleter.send(Queue.Delete(queue=queue))
        wire.send(Basic.Cancel(queue))
        assert all(isinstance(method, Basic.Cancel) for method in wire.until(Basic.CancelOk))
        deleter.expect(Queue.DeleteOk)
    wire.call(Basic.Qos())


def test_a_reset_in_mid_delivery_requeues_each_message_once(dial, connection, channel, queue):
    sent = [body.ljust(1000) for body in numbered(1000)]
    publish(connection.channel(), queue, *sent)
    await_depth(channel, queue, 1000)
    wire = dial(receive_buffer=4096).open()
    wire.call(Basic.Consume(queue=queue))
    wire.expect(Basic.Deliver)
    wire.reset()
    eventually(lambda: status(channel, queue).consumer_count == 0, "the consumer to go")
    await_depth(channel, queue, 1000)
    assert bodies(Consumer(channel, queue, auto_ack=True).take_exactly(1000)) == sent


@pytest.mark.parametrize("exclusive", [(True, False), (False, True), (True, True)], ids=str)
def test_an_exclusive_consumer_tolerates_no_other(connect, channel, queue, exclusive):
    first = Consumer(connect(at_home=True).channel(), queue, exclusive=exclusive[0])
    with channel_error(
        403, f"ACCESS_REFUSED - queue '{queue}' in vhost '{VHOST}' in exclusive use"
    ):
        Consumer(connect().channel(), queue, exclusive=exclusive[1])
    first.cancel()
    second = Consumer(channel, queue, exclusive=exclusive[1])
    publish(channel, queue, b"handed over")
    assert second.next().body == b"handed over"


def test_higher_priority_consumers_are_filled_first(connection, channel, queue):
    low = Consumer(connection.channel(), queue, arguments={"x-priority": -1})
    normal = Consumer(connection.channel(), queue, prefetch=1)
    high = Consumer(connection.channel(), queue, prefetch=2, arguments={"x-priority": 5})
    publish(channel, queue, *numbered(4))
    assert bodies(high.take(2) + normal.take(1) + low.take(1)) == numbered(4)


def test_consumer_priority_must_be_a_number(channel, queue):
    with channel_error(
        406,
        f"PRECONDITION_FAILED - invalid arg 'x-priority' for queue '{queue}' in vhost '{VHOST}': "
        '"expected integer, got longstr"',
    ):
        Consumer(channel, queue, arguments={"x-priority": "high"})


@pytest.mark.parametrize("queue_type", ["classic", "quorum"])
def test_single_active_consumer_hands_over_in_order(connect, channel, new_queue, queue_type):
    queue = new_queue({"x-single-active-consumer": True, "x-queue-type": queue_type})
    first, second, third = (Consumer(connect().channel(), queue, prefetch=1) for _ in range(3))
    publish(channel, queue, b"1", b"2")
    first.channel.basic_ack(first.next().tag)
    first.channel.basic_ack(first.next().tag)
    round_trip(first.channel)
    first.cancel()
    publish(channel, queue, b"3")
    assert second.next().body == b"3"
    third.expect_nothing()
    second.channel.connection.close()
    taken_over = third.next()
    assert (taken_over.body, taken_over.method.redelivered) == (b"3", True)


def test_single_active_consumer_excludes_exclusive_consumers(channel, new_queue):
    queue = new_queue({"x-single-active-consumer": True})
    with channel_error(
        403, f"ACCESS_REFUSED - queue '{queue}' in vhost '{VHOST}' in exclusive use"
    ):
        Consumer(channel, queue, exclusive=True)


def test_cancel_on_failover_changes_nothing_until_one(channel, queue):
    consumer = Consumer(channel, queue, arguments={"x-cancel-on-ha-failover": True})
    publish(channel, queue, b"ordinary")
    assert consumer.next().body == b"ordinary"
    assert not consumer.cancelled


def test_consumer_timeout_closes_the_channel_and_requeues(own_broker, wire, channel, new_queue):
    queue = new_queue({"x-consumer-timeout": 300})
    publish(channel, queue, b"forgotten")
    wire.call(Basic.Consume(queue=queue))
    wire.expect(Basic.Deliver)
    assert wire.channel_error() == (
        406,
        "PRECONDITION_FAILED - delivery acknowledgement on channel 1 timed out. "
        "Timeout value used: 300 ms. This timeout value can be configured, "
        "see consumers doc guide to learn more",
    )
    await_depth(channel, queue, 1)


def test_a_consumer_that_acks_in_time_outlasts_its_timeout(own_broker, channel, queue):
    consumer = Consumer(channel, queue, arguments={"x-consumer-timeout": 1000})
    for body in numbered(6):
        publish(channel, queue, body)
        held = consumer.next()
        channel.connection.sleep(0.25)
        channel.basic_ack(held.tag)
    assert status(channel, queue).consumer_count == 1


@pytest.mark.parametrize("guard", ["exclusive", "single active"])
def test_get_works_beside_a_sole_consumer(connection, channel, new_queue, guard):
    queue = new_queue({"x-single-active-consumer": guard == "single active"})
    publish(channel, queue, b"consumed", b"fetched")
    Consumer(channel, queue, prefetch=1, exclusive=guard == "exclusive").next()
    assert get(connection.channel(), queue).body == b"fetched"


def test_a_consumer_that_stops_reading_holds_up_no_other(dial, channel, new_exchange, new_queue):
    exchange = new_exchange("fanout")
    neglected, served = (new_queue(bound_to=exchange, durable=False) for _ in range(2))
    stalled = dial(receive_buffer=4096).open()
    stalled.call(Basic.Consume(queue=neglected, no_ack=True))
    sent = [body.ljust(100_000) for body in numbered(150)]
    consumer = Consumer(channel, served, auto_ack=True)
    publish(channel, "", *sent, exchange=exchange)
    assert bodies(consumer.take(len(sent))) == sent
    assert [stalled.expect(Basic.Deliver).content.body for _ in sent] == sent
