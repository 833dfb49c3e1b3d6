import pytest
from hypothesis import given
from hypothesis import strategies as st

from warrenmq.core.log.formats import FILE_HEADER_BYTES, FrameScan, file_header, frame_header
from warrenmq.core.log.message_batch import MessageBatch, decode_message_batch, encode_parts
from warrenmq.core.log.ranges import RangeBuilder, count_in, ids_in, split_after, subtract
from warrenmq.core.message.message import Message

FIELDS = ("address", "properties", "body", "persistent", "priority", "ttl_ms", "history", "origin")
SHORT = st.sampled_from([b"", b"a", b"bc"]) | st.binary(max_size=20)
MESSAGES = st.builds(
    lambda expires_at_ms, fields: Message(*fields).stamped(fields[3], expires_at_ms),
    st.integers(0, 2**50),
    st.tuples(
        SHORT,
        SHORT,
        SHORT,
        st.booleans(),
        st.integers(0, 255),
        st.integers(-1, 2**40),
        SHORT,
        SHORT,
    ),
)
IDS = st.sets(st.integers(0, 60))


def fields_of(messages):
    return [[getattr(m, field) for field in (*FIELDS, "expires_at_ms")] for m in messages]


def ranges_of(ids):
    builder = RangeBuilder()
    for message_id in ids:
        builder.add(message_id)
    return builder.take()


@given(st.lists(MESSAGES, max_size=6))
def test_a_message_batch_comes_back_as_it_went(messages):
    assert fields_of(decode_message_batch(MessageBatch(messages).encoded()).messages) == fields_of(
        messages
    )


@given(st.lists(MESSAGES, max_size=4), st.integers(0, 4))
def test_a_message_batch_encoded_in_stretches_is_the_same(messages, cut):
    cut = min(cut, len(messages))
    parts = encode_parts(messages, 0, cut) + encode_parts(messages, cut, len(messages))
    assert b"".join(parts) == MessageBatch(messages).encoded()


@given(IDS, st.integers(0, 61))
def test_ranges_split_after_a_number_of_ids(ids, count):
    head, rest = split_after(ranges_of(sorted(ids)), count)
    assert (head, rest) == (ranges_of(sorted(ids)[:count]), ranges_of(sorted(ids)[count:]))


@given(MESSAGES, st.data())
def test_a_message_batch_that_is_cut_short_is_refused(message, data):
    encoded = MessageBatch([message]).encoded()
    with pytest.raises(ValueError, match="cut short"):
        decode_message_batch(encoded[: data.draw(st.integers(1, len(encoded) - 1))])


@given(st.lists(st.integers(0, 20), unique=True))
def test_ranges_keep_ids_in_their_order(ids):
    assert ids_in(ranges_of(ids)) == ids
    assert count_in(ranges_of(ids)) == len(ids)


@given(IDS, IDS)
def test_subtracting_ranges_is_subtracting_sets(ids, removed):
    difference = subtract(ranges_of(sorted(ids)), ranges_of(sorted(removed)))
    assert ids_in(difference) == sorted(ids - removed)


def scan_of(data, salt=7):
    scan = FrameScan(data, salt)
    return scan, list(iter(scan.next_payload, None))


def file_of(payloads, salt=7):
    return file_header(salt) + b"".join(frame_header(p, salt) + p for p in payloads)


@given(st.lists(st.binary(min_size=1, max_size=30), min_size=1, max_size=4), st.data())
def test_a_flipped_bit_costs_its_frame_and_never_passes_for_a_torn_write(payloads, data):
    damaged = bytearray(file_of(payloads))
    at = data.draw(st.integers(FILE_HEADER_BYTES, len(damaged) - 1))
    damaged[at] ^= 1 << data.draw(st.integers(0, 7))
    hit = next(n for n in range(len(payloads)) if at < len(file_of(payloads[: n + 1])))
    scan, found = scan_of(bytes(damaged))
    assert found == payloads[:hit] + payloads[hit + 1 :]
    assert scan.skipped_damage or not scan.ends_unfinished()


@given(st.lists(st.binary(max_size=30), max_size=4), st.data())
def test_a_file_cut_anywhere_gives_its_whole_frames(payloads, data):
    whole = file_of(payloads)
    size = data.draw(st.integers(FILE_HEADER_BYTES, len(whole)))
    scan, found = scan_of(whole[:size])
    assert found == [p for n, p in enumerate(payloads) if len(file_of(payloads[: n + 1])) <= size]
    assert scan.ends_unfinished()
    assert not scan.skipped_damage


def test_a_body_that_looks_like_a_frame_is_not_taken_for_one():
    forged = frame_header(b"forged", 8) + b"forged"
    assert scan_of(file_of([forged + b"tail"])[:-1])[1] == []
