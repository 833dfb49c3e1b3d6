"""Acks, rejections and transactions in any order, against a plain model."""

from hypothesis import given
from hypothesis import strategies as st
from pika.spec import Basic, Channel, Queue, Tx

from tests.conformance.wire import publish_frames
from tests.support.client_bench import Bench


def holding(count):
    """A client with unacknowledged deliveries 1 to `count`, whose bodies are their tags."""
    bench = Bench()
    client = bench.connect()
    client.call(Queue.Declare(queue="work"))
    client.feed(b"".join(publish_frames("work", b"%d" % tag) for tag in range(1, count + 1)))
    client.send(Basic.Consume(queue="work", consumer_tag="worker"))
    assert len(client.methods()) == 1 + count
    client.call(Basic.Cancel("worker"))
    return bench, client


@given(st.integers(1, 120), st.booleans(), st.randoms(use_true_random=False))
def test_exactly_the_unsettled_return_when_the_channel_closes(count, transactional, random):
    bench, client = holding(count)
    if transactional:
        client.call(Tx.Select())
    committed = unsettled = list(range(1, count + 1))
    for _ in range(random.randint(0, count)):
        if not unsettled:
            break
        multiple = random.random() < 0.1
        tag = random.choice(unsettled[:5] if multiple else unsettled)
        client.send(random.choice([Basic.Ack(tag, multiple), Basic.Nack(tag, multiple, False)]))
        unsettled = [t for t in unsettled if t > tag or (t < tag and not multiple)]
        if not transactional:
            committed = unsettled
        elif (chance := random.random()) < 0.1:
            client.call(Tx.Commit())
            committed = unsettled
        elif chance < 0.2:
            client.call(Tx.Rollback())
            unsettled = committed
    client.call(Channel.Close(200, "", 0, 0))
    assert bench.connect().drain("work") == [b"%d" % tag for tag in committed]


@given(st.sets(st.integers(1, 80), min_size=1), st.booleans(), st.randoms(use_true_random=False))
def test_a_tag_cannot_be_settled_twice(tags, multiple, random):
    _, client = holding(80)
    client.send(*map(Basic.Ack, random.sample(sorted(tags), len(tags))))
    again = random.choice(sorted(tags))
    client.send(Basic.Ack(again, multiple))
    (close,) = client.methods()
    assert close.reply_text == f"PRECONDITION_FAILED - unknown delivery tag {again}"
