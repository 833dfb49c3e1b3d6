import struct
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warrenmq.core.framing import (
    BATCH_BYTES,
    BULK,
    CALLS,
    CALLS_SHARE_BYTES,
    JOINED_MAX_BYTES,
    URGENT,
    PayloadQueue,
    ProtocolError,
    Reassembler,
)
from warrenmq.server.links import messages

LANES = {0: URGENT, 1: URGENT, 2: URGENT, 3: CALLS}

long_payloads = st.builds(
    lambda pattern, size: (pattern * size)[:size],
    st.binary(min_size=1, max_size=7),
    st.integers(BATCH_BYTES - 20, BATCH_BYTES + 20) | st.just(2 * BATCH_BYTES + 3),
)
sends = st.tuples(st.integers(0, 5), st.binary(max_size=40) | long_payloads)


def by_topic(payloads):
    return sorted(payloads, key=lambda item: item[0])


@settings(max_examples=60)
@given(st.lists(sends | st.none(), max_size=12), st.randoms(use_true_random=False))
def test_payloads_arrive_whole_and_in_order_however_the_stream_is_cut(steps, random):
    outbox, stream = PayloadQueue(), b""
    for step in steps:
        if step is None:
            stream += outbox.take_batch()
        else:
            outbox.add(*step, LANES.get(step[0], BULK))
    while outbox:
        stream += outbox.take_batch()

    cuts = sorted(random.randint(0, len(stream)) for _ in range(20))
    reassembler, arrived = Reassembler(), []
    for start, end in zip([0, *cuts], [*cuts, len(stream)], strict=True):
        arrived += reassembler.feed(stream[start:end])

    assert by_topic(arrived) == by_topic(filter(None, steps))
    assert all(type(payload) is bytes for _, payload in arrived)


@given(st.lists(st.tuples(st.integers(0, 127), st.binary(max_size=9)), max_size=8))
def test_a_stream_may_arrive_byte_by_byte(payloads):
    outbox, reassembler = PayloadQueue(), Reassembler()
    for topic, payload in payloads:
        outbox.add(topic, payload, BULK)
    arrived = [item for byte in outbox.take_batch() for item in reassembler.feed(bytes([byte]))]
    assert arrived == payloads


@pytest.mark.parametrize("size", [JOINED_MAX_BYTES // 2, JOINED_MAX_BYTES, 2 * JOINED_MAX_BYTES])
def test_long_payloads_arrive_whole_whether_they_are_joined_or_grow_in_place(size):
    sent = [(6, Random(seed).randbytes(size)) for seed in range(2)]
    outbox, reassembler, arrived = PayloadQueue(), Reassembler(), []
    for topic, payload in sent:
        outbox.add(topic, payload, BULK)
    while outbox:
        arrived += reassembler.feed(outbox.take_batch())
    assert arrived == sent, "a payload was changed on its way"


def test_frames_are_as_release_0_1_wrote_them():
    outbox = PayloadQueue()
    outbox.add(6, bytes(BATCH_BYTES), BULK)
    outbox.add(1, b"ab", URGENT)
    assert outbox.take_batch() == b"\x01\0\0\0\x02ab\x86\0\x03\xff\xf9" + bytes(BATCH_BYTES - 7)
    assert outbox.take_batch() == b"\x06\0\0\0\x07" + bytes(7)


def test_an_urgent_payload_overtakes_a_long_one_that_has_begun():
    outbox, reassembler = PayloadQueue(), Reassembler()
    outbox.add(6, bytes(10 * BATCH_BYTES), BULK)
    assert reassembler.feed(outbox.take_batch()) == []
    outbox.add(1, b"change", URGENT)
    assert reassembler.feed(outbox.take_batch()) == [(1, b"change")]


def test_a_long_answer_holds_up_neither_heartbeats_nor_messages():
    outbox, reassembler = PayloadQueue(), Reassembler()
    outbox.add(3, bytes(10 * BATCH_BYTES), CALLS)
    assert reassembler.feed(outbox.take_batch()) == []
    outbox.add(6, b"message", BULK)
    outbox.add(0, b"", URGENT)
    batch = outbox.take_batch()
    assert reassembler.feed(batch) == [(0, b""), (6, b"message")]
    assert len(batch) < CALLS_SHARE_BYTES + 100


def test_a_flood_of_messages_does_not_starve_an_answer():
    outbox, reassembler = PayloadQueue(), Reassembler()
    outbox.add(6, bytes(10 * BATCH_BYTES), BULK)
    outbox.add(3, bytes(2 * CALLS_SHARE_BYTES), CALLS)
    assert [topic for topic, _ in reassembler.feed(outbox.take_batch() + outbox.take_batch())] == [
        3
    ]


def test_an_oversized_payload_is_refused_from_its_header():
    reassembler = Reassembler(payload_max_bytes=10)
    assert reassembler.feed(struct.pack(">BI", 0x81, 6) + b"123456") == []
    with pytest.raises(ProtocolError, match="larger than 10 bytes"):
        reassembler.feed(struct.pack(">BI", 1, 5))


@given(st.binary(max_size=200))
def test_noise_is_never_more_than_a_protocol_error(noise):
    try:
        payloads = Reassembler(payload_max_bytes=100).feed(noise)
    except ProtocolError as error:
        assert "larger than" in str(error)
    else:
        assert sum(5 + len(payload) for _, payload in payloads) <= len(noise)


@given(st.integers(0, 200), st.integers(0, 255))
def test_a_damaged_greeting_is_a_message_or_a_protocol_error(position, byte):
    identity = messages.Identity("cluster", "rabbit@host", "node")
    greeting = bytearray(messages.encode(messages.Hello(1, identity, 7, identity)))
    greeting[position % len(greeting)] = byte
    try:
        assert isinstance(messages.decode(bytes(greeting)), messages.Hello)
    except ProtocolError as error:
        assert "unreadable" in str(error)
