"""Field tables, with RabbitMQ's type tags rather than the specification's.

Every function here takes or returns a table's content, without its four-byte length. Malformed
input raises `ValueError`.
"""

import struct
from decimal import Decimal
from typing import Final, final

from librt.strings import read_u32_be
from mypy_extensions import i64

# Far beyond real use, and far below the interpreter's recursion limit. Deeper is malformed.
DEPTH_MAX: Final = 100

TYPE_NAMES: Final = {
    "t": "bool",
    "b": "byte",
    "B": "unsignedbyte",
    "s": "short",
    "u": "unsignedshort",
    "I": "signedint",
    "i": "unsignedint",
    "l": "long",
    "L": "long",
    "f": "float",
    "d": "double",
    "D": "decimal",
    "T": "timestamp",
    "S": "longstr",
    "x": "binary",
    "A": "array",
    "F": "table",
    "V": "void",
}
INTEGER_TAGS: Final = "bBsuIilL"

_ALL: Final = 1 << 32
_SIGNED_TAGS: Final = "bsIlL"
_LENGTH_PREFIXED: Final = 254
_UNKNOWN: Final = 255
_FIXED_WIDTHS: Final = {"V": 0, "tbB": 1, "su": 2, "Iif": 4, "D": 5, "lLdT": 8}


def _widths_by_tag() -> bytes:
    widths = bytearray([_UNKNOWN] * 256)
    for tags, width in [*_FIXED_WIDTHS.items(), ("SxAF", _LENGTH_PREFIXED)]:
        for tag in tags:
            widths[ord(tag)] = width
    return bytes(widths)


_WIDTHS: Final = _widths_by_tag()


@final
class Field:
    """A value as it was sent, so that it can be sent on with its type unchanged."""

    def __init__(self, tag: str, data: bytes) -> None:
        self.tag = tag
        # Without the length that precedes strings, arrays and tables.
        self.data = data

    def is_integer(self) -> bool:
        return self.tag in INTEGER_TAGS

    def integer(self) -> int:
        return int.from_bytes(self.data, "big", signed=self.tag in _SIGNED_TAGS)

    def text(self) -> str:
        return decode_text(self.data)

    def value(self) -> object:
        return _decode_value(self, 0)

    def comparable(self) -> object:
        """Equal for equal values, whichever width or kind of string a client chose for them."""
        if self.tag in "Sx":
            return self.data
        if self.is_integer() or self.tag == "T":
            return self.integer()
        if self.tag in "AF":
            return (self.tag, self.data)
        # The tag keeps true, 1 and 1.0 apart.
        return ("d" if self.tag == "f" else self.tag, self.value())

    def encode(self) -> bytes:
        if _WIDTHS[ord(self.tag)] == _LENGTH_PREFIXED:
            return self.tag.encode() + len(self.data).to_bytes(4, "big") + self.data
        return self.tag.encode() + self.data


def decode_text(data: bytes) -> str:
    """Bytes that are not UTF-8 survive the trip back through `encode_text`."""
    return data.decode("utf-8", "surrogateescape")


def encode_text(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def skip_value(content: bytes, at: i64) -> i64:
    """Where the value whose tag is at `at` ends."""
    size: i64 = len(content)
    if at >= size:
        raise ValueError("a field table ends before a value")
    width: i64 = _WIDTHS[content[at]]
    if width == _UNKNOWN:
        raise ValueError(f"a field table has the unknown type tag {content[at]}")
    end: i64 = at + 1 + width
    if width == _LENGTH_PREFIXED:
        end = at + 5
        if end <= size:
            end += i64(read_u32_be(content, at + 1))
    if end > size:
        raise ValueError("a field table ends inside a value")
    return end


def field_between(content: bytes, at: i64, end: i64) -> Field:
    tag = content[at]
    start: i64 = at + 5 if _WIDTHS[tag] == _LENGTH_PREFIXED else at + 1
    return Field(chr(tag), content[start:end])


def split_table(content: bytes, count: int = _ALL) -> list[tuple[bytes, Field]]:
    """The first `count` entries, repeated names included. Nested values are not looked into."""
    entries: list[tuple[bytes, Field]] = []
    at: i64 = 0
    while at < len(content) and len(entries) < count:
        tag_at: i64 = at + 1 + content[at]
        end = skip_value(content, tag_at)
        entries.append((content[at + 1 : tag_at], field_between(content, tag_at, end)))
        at = end
    return entries


def join_table(entries: list[tuple[bytes, Field]]) -> bytes:
    parts: list[bytes] = []
    for name, field in entries:
        if len(name) > 255:
            raise ValueError("a field's name is longer than 255 bytes")
        parts.append(bytes([len(name)]) + name + field.encode())
    return b"".join(parts)


def split_array(content: bytes, count: int = _ALL) -> list[Field]:
    fields: list[Field] = []
    at: i64 = 0
    while at < len(content) and len(fields) < count:
        end = skip_value(content, at)
        fields.append(field_between(content, at, end))
        at = end
    return fields


def without_field(content: bytes, name: bytes) -> bytes:
    """Without any entry of that name. The others are not taken apart."""
    kept: list[bytes] = []
    kept_from: i64 = 0
    while (at := _next_named(content, name, kept_from)) < len(content):
        kept.append(content[kept_from:at])
        kept_from = skip_value(content, at + 1 + len(name))
    kept.append(content[kept_from:])
    return b"".join(kept)


def find_field(content: bytes, name: bytes) -> Field | None:
    """The first entry of that name, which is the one that RabbitMQ heeds."""
    at = _next_named(content, name, 0)
    if at == len(content):
        return None
    tag_at: i64 = at + 1 + len(name)
    return field_between(content, tag_at, skip_value(content, tag_at))


def _next_named(content: bytes, name: bytes, at: i64) -> i64:
    """Where the next entry of that name starts, or else where the table ends."""
    while at < len(content):
        length: i64 = content[at]
        tag_at: i64 = at + 1 + length
        if length == len(name) and content[at + 1 : tag_at] == name:
            break
        at = skip_value(content, tag_at)
    return at


def sort_table(content: bytes) -> bytes:
    """The same entries by name, so that tables that differ only in order compare equal."""
    return join_table(sorted(split_table(content), key=lambda entry: entry[0]))


def decode_fields(content: bytes) -> dict[str, Field]:
    fields: dict[str, Field] = {}
    for name, field in split_table(content):
        fields.setdefault(decode_text(name), field)
    return fields


def decode_table(content: bytes) -> dict[str, object]:
    """Plain values: long strings become `str`, byte arrays `bytes` and timestamps `int`."""
    return _decode_table(content, 0)


def _decode_table(content: bytes, depth: i64) -> dict[str, object]:
    table: dict[str, object] = {}
    for name, field in split_table(content):
        table.setdefault(decode_text(name), _decode_value(field, depth))
    return table


def _decode_value(field: Field, depth: i64) -> object:
    tag = field.tag
    data = field.data
    if tag == "S":
        return field.text()
    if field.is_integer() or tag == "T":
        return field.integer()
    if tag == "t":
        return data[0] != 0
    if tag == "x":
        return data
    if tag == "V":
        return None
    if tag == "D":
        return Decimal(int.from_bytes(data[1:], "big", signed=True)).scaleb(-data[0])
    if tag in "fd":
        return struct.unpack(">" + tag, data)[0]
    if depth >= DEPTH_MAX:
        raise ValueError(f"a field table is nested more than {DEPTH_MAX} deep")
    if tag == "F":
        return _decode_table(data, depth + 1)
    return [_decode_value(item, depth + 1) for item in split_array(data)]


def encode_table(table: dict[str, object]) -> bytes:
    """The inverse of `decode_table`. A value that is a `Field` keeps its tag."""
    return join_table([(encode_text(name), to_field(value)) for name, value in table.items()])


def long_field(number: int) -> Field:
    if not -(2**63) <= number < 2**63:
        raise ValueError(f"{number} does not fit in a field table")
    return Field("l", number.to_bytes(8, "big", signed=True))


def to_field(value: object) -> Field:
    if isinstance(value, Field):
        return value
    if isinstance(value, str):
        return Field("S", encode_text(value))
    if isinstance(value, bool):
        return Field("t", b"\x01" if value else b"\x00")
    if isinstance(value, int):
        return long_field(value)
    if isinstance(value, float):
        return Field("d", struct.pack(">d", value))
    if isinstance(value, bytes):
        return Field("x", value)
    if value is None:
        return Field("V", b"")
    if isinstance(value, dict):
        return Field("F", encode_table(value))
    if isinstance(value, list | tuple):
        return Field("A", b"".join([to_field(item).encode() for item in value]))
    if isinstance(value, Decimal):
        return _decimal_field(value)
    raise ValueError(f"a field table cannot hold a value of type {type(value).__name__}")


def _decimal_field(value: Decimal) -> Field:
    exponent = value.as_tuple().exponent
    if isinstance(exponent, int):
        scale = max(0, -exponent)
        digits = int(value.scaleb(scale))
        if scale <= 255 and -(2**31) <= digits < 2**31:
            return Field("D", bytes([scale]) + digits.to_bytes(4, "big", signed=True))
    raise ValueError(f"{value} does not fit in a field table")
