"""The types of AMQP 1.0 and its messages, against Qpid Proton's codec."""

import uuid

import proton
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warrenmq.core.message import properties as basic
from warrenmq.core.message.amqp10.content import MessageContent
from warrenmq.core.message.amqp10.decoder import METADATA_MAX_BYTES, MessageDecoder
from warrenmq.core.message.amqp10.encoder import MessageEncoder
from warrenmq.core.message.amqp10.reading import NESTING_MAX, VALUES_MAX, decode_value
from warrenmq.core.message.amqp10.values import Described, TypedArray, TypedValue, symbol, ulong
from warrenmq.core.message.amqp10.writing import encode_value
from warrenmq.core.message.message import NO_TTL, Message, join_address
from warrenmq.core.message.scan import PropertyScan
from warrenmq.core.message.tables import Field, decode_table, encode_table, to_field

ADDRESS = join_address(b"orders", b"new")
DATA = b"\x00\x53\x75\xa0\x02hi"
FOOTER = encode_value(Described(ulong(0x78), {symbol("x-sum"): 7}))
ID = uuid.UUID("550e8400-e29b-41d4-a716-446655440000")


def numbers(kind, low, high):
    return st.integers(low, high).map(lambda number: TypedValue(kind, number))


SCALARS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(-(2**63), 2**63 - 1),
    st.floats(allow_nan=False),
    st.text(),
    st.binary(max_size=300),
    st.from_regex("[a-z]*", fullmatch=True).map(symbol),
    *[numbers(kind, 0, 2**bits - 1) for kind, bits in [("ubyte", 8), ("uint", 32), ("ulong", 64)]],
    *[numbers(kind, -100, 100) for kind in ("byte", "short", "int", "timestamp")],
    st.lists(st.text()).map(lambda items: TypedArray("string", items)),
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: (
        st.lists(inner)
        | st.dictionaries(st.text(), inner)
        | inner.map(lambda value: Described(ulong(9), value))
    ),
    max_leaves=10,
)


def decoded(data):
    data = bytes(data)
    decoder = MessageDecoder()
    decoder.read(data, 0, len(data))
    message = decoder.message(ADDRESS)
    PropertyScan().read(message.properties)
    return message


def as_proton(message):
    result = proton.Message()
    result.decode(MessageEncoder().encode(message))
    return result


def from_properties(body=b"hi", **named):
    properties = b"\0\0"
    for name, value in named.items():
        properties = basic.with_property(properties, basic.NAMES[name], value)
    return Message(ADDRESS, properties, body, False, 0, NO_TTL)


def view(message):
    found = {name: basic.find_property(message.properties, n) for name, n in basic.NAMES.items()}
    found["headers"] = decode_table(found["headers"] or b"")
    return {name: value for name, value in found.items() if value}


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(VALUES)
def test_a_value_survives_proton(value):
    data = proton.Data()
    encoded = encode_value(value)
    assert decode_value(encoded) == value
    assert data.decode(encoded) == len(encoded)
    assert decode_value(bytes(data.encode())) == value


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (b"", "ends before a value"),
        (b"\xa1\x05ab", "ends inside a value"),
        (b"\xb0\x00", "ends inside a size"),
        (b"\x01", "unknown constructor"),
        (b"\xc1\x02\x01\x40", "key without a value"),
        (b"\xc1\x03\x02\x45\x40", "key of type list"),
        (b"\xc0\x03\x01\x40\x40", "do not fill"),
        (b"\xf0\x00\x00\x00\x05\xff\xff\xff\xff\x40", "more items than bytes"),
        (encode_value([None] * (VALUES_MAX + 1)), f"more than {VALUES_MAX} values"),
        (b"\x00\x44" * (NESTING_MAX + 1) + b"\x40", "nested more than"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_value_is_refused(data, problem):
    with pytest.raises(ValueError, match=problem):
        decode_value(data)


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (b"\x00\x53\x70\x45", "has no body"),
        (b"\x00\x53\x73\x45\x00\x53\x70\x45" + DATA, "out of place"),
        (DATA + b"\x00\x53\x77\x40", "out of place"),
        (b"\x00\x53\x75\xa1\x00", "not a binary"),
        (encode_value(Described(ulong(0x74), {"a": bytes(METADATA_MAX_BYTES)})), "before its body"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_message_is_refused(data, problem):
    with pytest.raises(ValueError, match=problem):
        decoded(data)


@pytest.mark.parametrize(
    ("sections", "body"),
    [
        (DATA, b"hi"),
        (b"\x00\xa3\x10amqp:data:binary\xb0\x00\x00\x00\x02hi", b"hi"),
        (DATA + FOOTER, b"hi"),
        (DATA + b"\x00\x53\x75\xa0\x00" + DATA + FOOTER, b"hihi"),
        (b"\x00\x53\x77\xa1\x02hi" + FOOTER, None),
        (b"\x00\x53\x76\x45" * 2, None),
    ],
)
def test_the_bare_message_and_its_footer_come_back_byte_for_byte(sections, body):
    bare = b"\x00\x53\x73\xd0\x00\x00\x00\x07\x00\x00\x00\x01\xa1\x01m" + sections
    message = decoded(bare)
    assert MessageEncoder().encode(message).endswith(bare)
    assert message.body == (body or sections)
    assert view(message).get("type") == (None if body else b"amqp-1.0")


def test_a_reused_decoder_and_encoder_keep_messages_apart():
    decoder, encoder = MessageDecoder(), MessageEncoder()
    for subject, body in [("a", b"1"), ("a", b"2"), ("b", b"2"), ("b", b"34"), (None, b"34")]:
        data = bytes(proton.Message(subject=subject, body=body, inferred=True).encode())
        decoder.read(data, 0, len(data))
        got = proton.Message()
        got.decode(encoder.encode(decoder.message(ADDRESS)))
        assert (got.subject, got.body) == (subject, body)


def test_properties_become_those_of_0_9_1():
    sent = proton.Message(
        body=b"hi",
        inferred=True,
        durable=True,
        priority=7,
        ttl=2.5,
        id=ID,
        correlation_id=b"\xff",
        user_id=b"guest",
        reply_to="/queues/my%2Fqueue",
        content_type="text/plain",
        creation_time=1_700_000_000.9,
        group_id="shop",
        properties={"n": proton.int32(3), "s": "é", "nan": float("nan")},
        annotations={proton.symbol("x-cc"): ["k"], proton.symbol("other"): 1},
    )
    message = decoded(sent.encode())
    assert (message.persistent, message.priority, message.ttl_ms) == (True, 7, 2500)
    assert view(message) == {
        "content_type": b"text/plain",
        "headers": {"CC": ["k"], "x-correlation-id": b"\xff", "n": 3, "s": "é"},
        "delivery_mode": b"\2",
        "priority": b"\7",
        "reply_to": b"my/queue",
        "expiration": b"2500",
        "message_id": ID.urn.encode(),
        "timestamp": (1_700_000_000).to_bytes(8, "big"),
        "user_id": b"guest",
        "app_id": b"shop",
    }


def test_properties_of_0_9_1_become_sections():
    headers = {"s": "text", "raw": Field("S", b"\xff"), "nested": {"a": 1}, "x-list": [1, "b"]}
    message = from_properties(
        headers=encode_table(headers),
        delivery_mode=b"\2",
        message_id=ID.urn.encode(),
        reply_to=b"my/queue",
        type=b"order",
        app_id=b"shop",
    )
    got = as_proton(message)
    assert (got.durable, got.id, got.group_id, got.body) == (True, ID, "shop", b"hi")
    assert got.reply_to == "/queues/my%2Fqueue"
    assert got.properties == {"s": "text", "raw": b"\xff"}
    assert got.annotations == {
        "x-basic-type": "order",
        "x-list": [1, "b"],
        "x-exchange": "orders",
        "x-routing-key": "new",
    }
    assert view(decoded(MessageEncoder().encode(message)))["type"] == b"order"


@pytest.mark.parametrize(("body", "seen"), [(b"\x00\x53\x77\xa1\x02hi", "hi"), (b"hi", b"hi")])
def test_a_body_that_says_it_is_encoded_is_passed_on_if_it_is(body, seen):
    assert as_proton(from_properties(body, type=b"amqp-1.0")).body == seen


def test_headers_that_the_broker_adds_become_annotations():
    sent = proton.Message(body="hi", properties={"x-own": 1}, annotations={"x-kept": ID})
    old = decoded(sent.encode())
    death = {"count": 2, "reason": "rejected", "queue": "q", "exchange": "", "routing-keys": ["q"]}
    deaths = to_field([death | {"time": Field("T", (5).to_bytes(8, "big"))}])
    properties = basic.with_headers(old.properties, {b"x-death": deaths})
    letter = Message(ADDRESS, properties, old.body, False, 0, NO_TTL, b"", old.origin)
    got = as_proton(letter)
    assert set(got.annotations) == {"x-opt-deaths", "x-kept", "x-exchange", "x-routing-key"}
    assert (got.annotations["x-kept"], got.first_acquirer) == (ID, False)
    stored = view(decoded(MessageEncoder().encode(letter)))
    assert stored["headers"]["x-death"] == [death | {"time": 5}]


def test_an_entry_of_a_stream_has_its_address_and_offset():
    entry = MessageEncoder().encode(from_properties(content_type=b"a", app_id=b"b"))
    decoder = MessageDecoder()
    for offset in (5, 6):
        message = decoder.from_stream(entry, join_address(b"", b"log"), offset)
        assert message.address == ADDRESS
        assert view(message)["headers"] == {"x-stream-offset": offset}
        assert as_proton(message).annotations["x-stream-offset"] == offset
    again = decoder.from_stream(MessageEncoder().encode(message), ADDRESS, 9)
    assert MessageContent(again).annotations() == {"x-stream-offset": 9}
    assert decoder.from_stream(b"not AMQP", ADDRESS, 7).body == b"not AMQP"


def test_content_is_read_whatever_the_protocol():
    native = decoded(proton.Message(body="hi", group_id="g", properties={"n": 1}).encode())
    converted = from_properties(app_id=b"g", headers=encode_table({"n": 1}))
    for content in map(MessageContent, (native, converted)):
        assert (content.property("group-id"), content.application_properties()) == ("g", {"n": 1})
