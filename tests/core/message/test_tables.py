from decimal import Decimal
from random import Random

import pytest
from pamqp import decode as pamqp_decode

from warrenmq.core.message.tables import (
    DEPTH_MAX,
    Field,
    decode_fields,
    decode_table,
    encode_table,
    find_field,
    join_table,
    split_table,
)

TABLE = {
    "text": "héllo",
    "yes": True,
    "number": -(2**40),
    "real": 1.5,
    "money": Decimal("12.34"),
    "bytes": b"\x00\xff",
    "nothing": None,
    "list": [1, "two", [3]],
    "table": {"inner": {}},
}


def test_plain_values_survive_a_round_trip():
    assert decode_table(encode_table(TABLE)) == TABLE


def test_a_client_library_reads_what_we_write():
    content = encode_table(TABLE)
    assert pamqp_decode.field_table(len(content).to_bytes(4) + content)[1] == TABLE


@pytest.mark.parametrize(
    ("tag", "width", "value"),
    [
        ("b", 1, -1),
        ("B", 1, 2**8 - 1),
        ("s", 2, -1),
        ("u", 2, 2**16 - 1),
        ("I", 4, -1),
        ("i", 4, 2**32 - 1),
        ("l", 8, -1),
        ("L", 8, -1),
        ("T", 8, 2**64 - 1),
    ],
)
def test_integers_are_read_as_rabbitmq_reads_them_and_keep_their_tags(tag, width, value):
    content = b"\x01n" + tag.encode() + b"\xff" * width
    assert decode_table(content) == {"n": value}
    assert encode_table(dict(decode_fields(content))) == content


def test_text_that_is_not_utf8_survives():
    content = b"\x01\xffS\x00\x00\x00\x02\xc3("
    assert encode_table(decode_table(content)) == content


def test_the_first_of_two_entries_with_one_name_counts():
    content = encode_table({"a": 1}) + encode_table({"a": 2})
    assert decode_table(content) == {"a": 1}
    assert find_field(content, b"a").integer() == 1
    assert join_table(split_table(content)) == content


def test_nesting_is_limited():
    content = b""
    for _ in range(DEPTH_MAX):
        content = encode_table({"t": Field("F", content)})
    assert "t" in decode_table(content)
    with pytest.raises(ValueError, match="nested"):
        decode_table(encode_table({"t": Field("F", content)}))


@pytest.mark.parametrize("value", [2**63, Decimal("1e20"), Decimal("NaN"), object()])
def test_a_value_that_does_not_fit_is_refused(value):
    with pytest.raises(ValueError, match="field table"):
        encode_table({"a": value})


def test_a_damaged_table_is_either_whole_or_a_value_error():
    random = Random(1)
    refused = 0
    for _ in range(3000):
        damaged = bytearray(encode_table(TABLE))
        damaged[random.randrange(len(damaged))] = random.randrange(256)
        content = bytes(damaged[: random.choice([None, random.randrange(len(damaged))])])
        try:
            decode_table(content)
        except ValueError:
            refused += 1
        else:
            assert join_table(split_table(content)) == content
    assert 0 < refused < 3000
