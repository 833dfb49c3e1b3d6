"""The reader, fed streams that are cut anywhere or damaged anywhere."""

import logging
from itertools import pairwise
from random import Random

import pika
from hypothesis import given, settings
from hypothesis import strategies as st
from pika.spec import Basic, Confirm, Exchange, Queue

from tests.conformance.wire import BODY, frame, header_frame, method_frame, publish_frames
from tests.support.client_bench import Bench

# Each message as the payloads of its body frames.
messages = st.lists(st.lists(st.binary(min_size=1, max_size=20), max_size=3), max_size=8)

PROPERTIES = pika.BasicProperties(
    headers={"CC": ["inbox"], "nested": {"list": [1, "two"]}}, expiration="60000", user_id="guest"
)
SESSION = b"".join(
    [
        method_frame(Queue.Declare(queue="own", exclusive=True, arguments={"x-max-length": 5})),
        method_frame(Exchange.Declare(exchange="news", type="headers")),
        method_frame(Queue.Bind(queue="own", exchange="news", arguments={"x-match": "all"})),
        method_frame(Confirm.Select()),
        method_frame(Basic.Qos(prefetch_count=1)),
        publish_frames("own", b"first", PROPERTIES, exchange="news"),
        method_frame(Basic.Get(queue="own")),
        method_frame(Basic.Ack(1)),
        method_frame(Basic.Consume(queue="own", consumer_tag="c", arguments={"x-priority": 1})),
        method_frame(Queue.Delete(queue="own")),
    ]
)
# With the slow methods already done, these go through the reader's own short cuts.
HOT_SESSION = publish_frames("inbox", b"body", PROPERTIES) + method_frame(Basic.Ack(0, True))


def frames_of(pieces):
    return (
        method_frame(Basic.Publish(routing_key="inbox"))
        + header_frame(sum(map(len, pieces)))
        + b"".join(frame(BODY, 1, piece) for piece in pieces)
    )


def with_inbox(**options):
    bench = Bench(**options)
    client = bench.connect()
    client.call(Queue.Declare(queue="inbox"))
    return bench, client


@given(messages, st.lists(st.integers(min_value=0), max_size=10))
def test_where_the_reads_end_makes_no_difference(sent, cuts):
    _, client = with_inbox()
    stream = b"".join(map(frames_of, sent))
    edges = sorted({0, len(stream), *(cut % (len(stream) + 1) for cut in cuts)})
    client.feed(*(stream[start:end] for start, end in pairwise(edges)))
    assert client.drain("inbox") == [b"".join(pieces) for pieces in sent]


@settings(max_examples=25)
@given(
    st.lists(st.sampled_from([1, 16_384, 16_385, 65_536, 131_000]), min_size=3, max_size=8),
    st.lists(st.integers(min_value=0), max_size=4),
)
def test_nor_does_it_to_large_bodies_which_are_not_copied(sizes, cuts):
    _, client = with_inbox()
    bodies = [Random(seed).randbytes(size) for seed, size in enumerate(sizes)]
    stream = b"".join(frames_of([body]) for body in bodies)
    edges = sorted({0, len(stream), *(cut * 7919 % (len(stream) + 1) for cut in cuts)})
    client.feed(*(stream[start:end] for start, end in pairwise(edges)))
    assert client.drain("inbox") == bodies


def test_no_damaged_byte_causes_an_internal_error_or_harms_a_neighbour(caplog):
    caplog.set_level(logging.ERROR)
    bench, neighbour = with_inbox()
    codes = set()
    for stream in (SESSION, HOT_SESSION):
        for position, byte in enumerate(stream):
            for damage in {0, 0xFF, byte ^ 1} - {byte}:
                client = bench.connect()
                client.feed(stream[:position] + bytes([damage]) + stream[position + 1 :])
                codes |= {m.reply_code for m in client.methods() if m.NAME.endswith(".Close")}
                client.close()
    assert caplog.records == []
    assert {404, 406, 501, 503, 504, 505} <= codes and 541 not in codes
    neighbour.call(Basic.Qos())
    assert list(bench.service.connections.values()) == [neighbour.connection]
    assert [queue.name for queue in bench.catalog.queues.values() if queue.owner] == []


def test_a_batch_of_publishes_gets_one_confirm_in_one_write():
    _, client = with_inbox()
    client.call(Confirm.Select())
    writes = client.writes
    client.feed(publish_frames("inbox", b"small") * 500)
    assert [(m.delivery_tag, m.multiple) for m in client.methods()] == [(500, True)]
    assert client.writes == writes + 1


def test_an_oversized_message_is_refused_from_its_header():
    _, client = with_inbox(max_message_size=10)
    client.feed(publish_frames("inbox", bytes(10)))
    client.feed(method_frame(Basic.Publish(routing_key="inbox")) + header_frame(2**64 - 1))
    (close,) = client.methods()
    assert close.reply_text == (
        f"PRECONDITION_FAILED - message size {2**64 - 1} is larger than configured max size 10"
    )


def test_an_oversized_frame_is_refused_from_its_first_bytes():
    _, client = with_inbox()
    client.feed(b"\x03\x00\x01\xff\xff\xff\xff\x00")
    assert [method.reply_code for method in client.methods()] == [501]
