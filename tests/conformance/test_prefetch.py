import pytest
from pika.spec import Basic

from tests.support.messaging import Consumer, bodies, depth, eventually, get, numbered, publish


@pytest.fixture
def backlog(channel, new_queue):
    def backlog(count=10):
        queue = new_queue()
        publish(channel, queue, *numbered(count))
        return queue

    return backlog


@pytest.mark.parametrize(
    "settle",
    [
        pytest.param(lambda channel, tag: channel.basic_ack(tag), id="ack"),
        pytest.param(lambda channel, tag: channel.basic_nack(tag, requeue=False), id="nack"),
        pytest.param(lambda channel, tag: channel.basic_reject(tag), id="requeue"),
    ],
)
@pytest.mark.parametrize("shared", [False, True], ids=["per consumer", "global"])
def test_each_settlement_makes_room_for_one_more(channel, backlog, settle, shared):
    channel.basic_qos(prefetch_count=3, global_qos=shared)
    consumer = Consumer(channel, backlog())
    held = consumer.take(3)
    settle(channel, held[1].tag)
    assert consumer.take_exactly(1)[0].tag == 4


def test_prefetch_leaves_the_rest_for_others(connection, channel, backlog):
    queue = backlog()
    assert bodies(Consumer(channel, queue, prefetch=2).take(2)) == [b"0", b"1"]
    assert depth(channel, queue) == 8
    assert bodies(Consumer(connection.channel(), queue).take(8)) == numbered(10)[2:]


def test_a_wide_prefetch_is_whole_again_after_single_acks(channel, queue):
    consumer = Consumer(channel, queue, prefetch=64)
    for body in numbered(3):
        publish(channel, queue, body)
        channel.basic_ack(consumer.next().tag)
    publish(channel, queue, *numbered(70))
    assert bodies(consumer.take(64)) == numbered(70)[:64]
    consumer.expect_nothing()


def test_each_consumer_has_its_own_allowance(channel, backlog):
    channel.basic_qos(prefetch_count=2)
    queue = backlog()
    for _ in range(2):
        Consumer(channel, queue).take(2)
    assert depth(channel, queue) == 6


def test_a_change_applies_only_to_later_consumers(channel, backlog):
    earlier = Consumer(channel, backlog(), prefetch=1)
    earlier.next()
    Consumer(channel, backlog(), prefetch=3).take_exactly(3)
    assert not earlier.arrived


@pytest.mark.parametrize("shared", [False, True], ids=["per consumer", "global"])
def test_get_and_no_ack_consumers_use_none_of_the_limit(channel, backlog, shared):
    channel.basic_qos(prefetch_count=1, global_qos=shared)
    queue = backlog()
    assert all(get(channel, queue, auto_ack=False) for _ in range(3))
    assert bodies(Consumer(channel, queue, auto_ack=True).take(7)) == numbered(10)[3:]
    Consumer(channel, backlog()).take_exactly(1)


def test_global_limit_is_shared_across_queues(channel, backlog):
    channel.basic_qos(prefetch_count=3, global_qos=True)
    first, second = Consumer(channel, backlog(3)), Consumer(channel, backlog(3))
    held = first.take(3)
    second.expect_nothing()
    channel.basic_ack(held[1].tag, multiple=True)
    second.take_exactly(2)


def test_an_idle_consumer_holds_none_of_the_global_limit(channel, backlog, queue):
    channel.basic_qos(prefetch_count=4, global_qos=True)
    idle = Consumer(channel, queue)
    publish(channel, queue, b"only one")
    channel.basic_ack(idle.next().tag)
    assert bodies(Consumer(channel, backlog()).take_exactly(4)) == numbered(4)


def test_global_limit_changes_for_running_consumers(channel, backlog):
    channel.basic_qos(prefetch_count=1, global_qos=True)
    consumer = Consumer(channel, backlog())
    consumer.next()
    channel.basic_qos(prefetch_count=3, global_qos=True)
    second, third = consumer.take_exactly(2)
    channel.basic_qos(prefetch_count=1, global_qos=True)
    channel.basic_ack(second.tag, multiple=True)
    consumer.expect_nothing()
    channel.basic_ack(third.tag)
    consumer.take_exactly(1)
    channel.basic_qos(prefetch_count=0, global_qos=True)
    assert bodies(consumer.take(6)) == numbered(10)[4:]


def test_both_limits_apply_together(channel, backlog):
    channel.basic_qos(prefetch_count=2)
    channel.basic_qos(prefetch_count=3, global_qos=True)
    Consumer(channel, backlog()).take_exactly(2)
    Consumer(channel, backlog()).take_exactly(1)


def test_a_global_limit_of_one_drains_many_queues(channel, backlog):
    channel.basic_qos(prefetch_count=1, global_qos=True)
    queues, received = [backlog(5) for _ in range(3)], []

    def work(_channel, method, _properties, body):
        received.append((method.routing_key, body))
        channel.basic_ack(method.delivery_tag)

    for queue in queues:
        channel.basic_consume(queue, work)
    eventually(
        lambda: channel.connection.process_data_events(0.05) or len(received) == 15, "all messages"
    )
    for queue in queues:
        assert [body for source, body in received if source == queue] == numbered(5)


def test_prefetch_size_is_not_implemented(wire):
    wire.send(Basic.Qos(prefetch_size=1024))
    assert wire.connection_error() == (540, "NOT_IMPLEMENTED - prefetch_size!=0 (1024)")
