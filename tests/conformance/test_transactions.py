import pytest
from pika.spec import Basic, Tx

from tests.support.messaging import (
    Consumer,
    await_depth,
    await_message,
    channel_error,
    depth,
    drain,
    get,
    publish,
    round_trip,
)


@pytest.fixture
def transaction(connection):
    channel = connection.channel()
    channel.tx_select()
    return channel


def test_publishes_wait_for_the_commit(transaction, channel, new_queue):
    first, second = new_queue(), new_queue()
    publish(transaction, first, b"1", b"2", delivery_mode=2)
    publish(transaction, second, b"3")
    assert depth(transaction, first) == 0
    transaction.tx_commit()
    assert (drain(channel, first), drain(channel, second)) == ([b"1", b"2"], [b"3"])


def test_rollback_drops_publishes_and_starts_afresh(transaction, queue):
    publish(transaction, queue, b"dropped")
    transaction.tx_rollback()
    publish(transaction, queue, b"kept")
    transaction.tx_select()
    transaction.tx_commit()
    transaction.tx_commit()
    assert drain(transaction, queue) == [b"kept"]


def test_closing_the_channel_rolls_back(transaction, channel, queue):
    publish(channel, queue, b"acked in vain")
    transaction.basic_ack(get(transaction, queue, auto_ack=False).tag)
    publish(transaction, queue, b"never committed")
    transaction.close()
    await_depth(channel, queue, 1)
    assert drain(channel, queue) == [b"acked in vain"]


def test_a_rolled_back_ack_leaves_the_message_held(transaction, channel, queue):
    publish(channel, queue, b"held")
    tag = get(transaction, queue, auto_ack=False).tag
    transaction.basic_ack(tag)
    transaction.tx_rollback()
    assert depth(transaction, queue) == 0
    transaction.basic_ack(tag)
    transaction.tx_commit()
    transaction.basic_recover(requeue=True)
    assert depth(transaction, queue) == 0


def test_an_ack_frees_prefetch_only_at_the_commit(transaction, channel, queue):
    publish(channel, queue, b"1", b"2")
    consumer = Consumer(transaction, queue, prefetch=1)
    transaction.basic_ack(consumer.next().tag)
    consumer.expect_nothing()
    transaction.tx_commit()
    assert consumer.next().body == b"2"


def test_rejections_wait_for_the_commit(transaction, channel, new_queue, graveyard, to_graveyard):
    queue = new_queue(to_graveyard)
    publish(channel, queue, b"requeued", b"dead")
    for requeue in (True, False):
        transaction.basic_reject(get(transaction, queue, auto_ack=False).tag, requeue)
    assert (depth(transaction, queue), depth(transaction, graveyard)) == (0, 0)
    transaction.tx_commit()
    assert drain(transaction, queue) == [b"requeued"]
    assert await_message(channel, graveyard).body == b"dead"


def test_an_unknown_tag_is_refused_before_the_commit(transaction):
    with channel_error(406, "PRECONDITION_FAILED - unknown delivery tag 5"):
        transaction.basic_ack(5)
        round_trip(transaction)


def test_a_return_comes_at_the_commit(wire):
    wire.call(Tx.Select())
    wire.publish("nowhere", mandatory=True)
    wire.call(Basic.Qos())
    wire.send(Tx.Commit())
    wire.expect(Basic.Return)
    wire.expect(Tx.CommitOk)


def test_a_commit_fails_when_a_queue_refuses(transaction, new_queue):
    queue = new_queue({"x-max-length": 1, "x-overflow": "reject-publish"})
    publish(transaction, queue, b"fits", b"refused")
    with channel_error(406, "PRECONDITION_FAILED - partial tx completion"):
        transaction.tx_commit()


@pytest.mark.parametrize("method", [Tx.Commit, Tx.Rollback])
def test_outside_a_transaction(wire, method):
    wire.send(method())
    assert wire.channel_error() == (406, "PRECONDITION_FAILED - channel is not transactional")


def test_confirms_and_transactions_exclude_each_other(transaction, channel):
    with channel_error(406, "PRECONDITION_FAILED - cannot switch from tx to confirm mode"):
        transaction.confirm_delivery()
    with channel_error(406, "PRECONDITION_FAILED - cannot switch from confirm to tx mode"):
        channel.tx_select()
