"""The property scan, against pika's encoder and decoder."""

import pika
import pytest
from hypothesis import given
from hypothesis import strategies as st

from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.message.message import NO_TTL
from warrenmq.core.message.scan import (
    EXPIRATION_MAX_MS,
    MalformedMessageError,
    PropertyScan,
    copy_keys,
    string_at,
    with_string,
    without_bcc,
)
from warrenmq.core.message.tables import DEPTH_MAX
from warrenmq.protocols.amqp091.codec.arguments import long_string

REPLY_TO = "amq.rabbitmq.reply-to"

texts = st.text(max_size=12)
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=6,
)
headers = st.builds(
    lambda others, copies: others | copies,
    st.dictionaries(st.sampled_from(["a", "ABC", "cc", "C", ""]), values, max_size=3),
    st.dictionaries(st.sampled_from(["CC", "BCC"]), st.lists(texts, max_size=3)),
)
STRINGS = ["content_type", "content_encoding", "correlation_id", "message_id", "type", "app_id"]
properties = st.fixed_dictionaries(
    {},
    optional={
        **dict.fromkeys([*STRINGS, "user_id", "cluster_id"], texts),
        "headers": headers,
        "delivery_mode": st.integers(0, 3),
        "priority": st.integers(0, 255),
        "reply_to": texts | st.sampled_from([REPLY_TO, REPLY_TO.upper(), f"{REPLY_TO}.a"]),
        "expiration": st.integers(0, EXPIRATION_MAX_MS).map(str),
        "timestamp": st.integers(0, 2**64 - 1),
    },
)


def encode(**fields):
    return b"".join(pika.BasicProperties(**fields).encode())


def scanned(encoded):
    scan = PropertyScan()
    scan.read(encoded)
    return scan


@given(properties, properties)
def test_finds_what_was_encoded_and_forgets_the_message_before(earlier, fields):
    scan, encoded = scanned(encode(**earlier)), encode(**fields)
    scan.read(encoded)
    assert scan.persistent == (fields.get("delivery_mode") == 2)
    assert scan.priority == fields.get("priority", 0)
    assert scan.ttl_ms == int(fields.get("expiration", NO_TTL))
    assert bool(scan.direct_reply_at) == (fields.get("reply_to") == REPLY_TO)
    user_id = string_at(encoded, scan.user_id_at).decode() if scan.user_id_at else None
    assert user_id == fields.get("user_id")


@given(properties, headers)
def test_copy_keys_are_found_and_only_bcc_is_removed(fields, table):
    encoded = encode(**fields | {"headers": table})
    position = scanned(encoded).copies_at
    if not position:
        assert "CC" not in table and "BCC" not in table
        return
    for name in ("CC", "BCC"):
        assert copy_keys(encoded, position, name) == [key.encode() for key in table.get(name, [])]
    visible = {name: value for name, value in table.items() if name != "BCC"}
    assert without_bcc(encoded, position) == encode(**fields | {"headers": visible})


@given(properties)
def test_reply_to_is_replaced_and_nothing_else(fields):
    encoded = encode(**fields | {"reply_to": REPLY_TO})
    edited = with_string(encoded, scanned(encoded).direct_reply_at, b"elsewhere")
    assert edited == encode(**fields | {"reply_to": "elsewhere"})


@given(properties)
def test_properties_cut_short_or_padded_are_refused(fields):
    encoded = encode(**fields)
    for wrong in [encoded[:size] for size in range(len(encoded))] + [encoded + b"\0"]:
        with pytest.raises(MalformedMessageError):
            scanned(wrong)


@given(properties, st.integers(min_value=0), st.integers(0, 255))
def test_damaged_properties_are_refused_or_can_be_acted_on(fields, position, byte):
    damaged = bytearray(encode(**fields))
    damaged[position % len(damaged)] = byte
    try:
        scan = scanned(bytes(damaged))
    except (MalformedMessageError, PreconditionFailedError):
        return
    assert NO_TTL <= scan.ttl_ms <= EXPIRATION_MAX_MS
    if scan.copies_at:
        assert scanned(without_bcc(bytes(damaged), scan.copies_at)).ttl_ms == scan.ttl_ms


def test_headers_may_nest_only_so_deep():
    def nested(depth):
        value = b"V"
        for _ in range(depth):
            value = b"A" + long_string(value)
        return b"\x20\0" + long_string(b"\x04deep" + value)

    assert scanned(nested(DEPTH_MAX)).is_ordinary()
    with pytest.raises(MalformedMessageError, match="nested more than"):
        scanned(nested(DEPTH_MAX + 1))


@pytest.mark.parametrize(
    ("expiration", "problem"),
    [
        ("", "no_integer"),
        ("-", "no_integer"),
        (" 5", "no_integer"),
        ("1_000", '{leftover_string,"_000"}'),
        ("1.5", '{leftover_string,".5"}'),
        ("-1", "{value_negative,-1}"),
        ("9" * 30, f"{{value_too_large,{'9' * 30}}}"),
    ],
)
def test_an_expiration_is_a_whole_number_of_milliseconds(expiration, problem):
    with pytest.raises(PreconditionFailedError) as raised:
        scanned(encode(expiration=expiration))
    assert str(raised.value) == f"invalid expiration '{expiration}': {problem}"
