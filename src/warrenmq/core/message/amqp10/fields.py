"""Values between AMQP 1.0 and field tables, by RabbitMQ's published type conversions."""

# Interpreted: strings and the commonest numbers do not come this way.

import math
import re
import struct
from urllib.parse import quote, unquote_to_bytes

from warrenmq.core.message.amqp10.reading import NESTING_MAX
from warrenmq.core.message.amqp10.values import (
    TypedArray,
    TypedValue,
    by_name,
    kind_of,
    plain,
    symbol,
    uint,
    ulong,
)
from warrenmq.core.message.tables import (
    Field,
    decode_fields,
    encode_text,
    join_table,
    split_array,
    split_table,
    to_field,
)

QUEUES_PREFIX = b"/queues/"
# A longer long string is not examined, and becomes a binary. As in RabbitMQ.
_TEXT_MAX_BYTES = 4096
_UUID_URN = re.compile(rb"urn:uuid:[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
_NUMBERS = {
    "byte": ("b", ">b"),
    "ubyte": ("B", ">B"),
    "short": ("s", ">h"),
    "ushort": ("u", ">H"),
    "int": ("I", ">i"),
    "uint": ("i", ">I"),
    "long": ("l", ">q"),
    "ulong": ("l", ">Q"),
    "float": ("f", ">f"),
    "double": ("d", ">d"),
}
_NUMBER_KINDS = {tag: kind for kind, (tag, _) in _NUMBERS.items() if kind != "ulong"} | {
    "L": "long"
}
_TIMESTAMP_MAX_MS = 2**63 - 1


def field_of(typed: object) -> Field | None:
    """None for a value that a field table has no type for."""
    kind, value = kind_of(typed), plain(typed)
    if kind in _NUMBERS:
        if isinstance(value, float) and not math.isfinite(value):
            return None
        tag, layout = _NUMBERS[kind]
        return Field(tag, struct.pack(layout, value))
    if kind == "timestamp" and isinstance(value, int):
        return Field("T", seconds_of(value))
    if kind == "binary" and isinstance(value, bytes):
        return Field("S", value)
    if kind == "uuid" and isinstance(value, bytes):
        return Field("S", urn_of(value))
    if kind in ("null", "boolean", "string", "symbol"):
        return to_field(value)
    if isinstance(value, list | TypedArray):
        items = [field_of(item) for item in (value if isinstance(value, list) else value.items)]
        return Field("A", b"".join([item.encode() for item in items if item is not None]))
    if isinstance(value, dict):
        entries = [(encode_text(name), field_of(item)) for name, item in by_name(value).items()]
        return Field("F", join_table([(n, f) for n, f in entries if f and len(n) <= 0xFF]))
    return None


def value_of(field: Field, depth: int = 0) -> object:
    """A decimal, which RabbitMQ cannot convert, becomes a string. What is too deep is null."""
    if field.tag == "S":
        return text_or_binary(field.data) if len(field.data) <= _TEXT_MAX_BYTES else field.data
    if field.tag in _NUMBER_KINDS:
        kind = _NUMBER_KINDS[field.tag]
        return field.value() if kind in ("long", "double") else TypedValue(kind, field.value())
    if field.tag == "T":
        return timestamp_of(field.data)
    if field.tag not in "AF":
        return str(field.value()) if field.tag == "D" else field.value()
    # The section and its map are two levels.
    if depth >= NESTING_MAX - 2:
        return None
    if field.tag == "A":
        return [value_of(item, depth + 1) for item in split_array(field.data)]
    return {
        symbol(name.decode(errors="replace")): value_of(item, depth + 1)
        for name, item in split_table(field.data)
    }


def text_or_binary(data: bytes) -> str | bytes:
    try:
        return data if b"\0" in data else data.decode()
    except UnicodeDecodeError:
        return data


def seconds_of(milliseconds: int) -> bytes:
    return max(0, milliseconds // 1000).to_bytes(8, "big")


def timestamp_of(seconds: bytes) -> TypedValue:
    return TypedValue("timestamp", min(int.from_bytes(seconds, "big") * 1000, _TIMESTAMP_MAX_MS))


def urn_of(uuid: bytes) -> bytes:
    text = uuid.hex()
    return f"urn:uuid:{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}".encode()


def identifier_of(text: bytes) -> object:
    """A message id or a correlation id."""
    if _UUID_URN.fullmatch(text):
        return TypedValue("uuid", bytes.fromhex(text[9:].decode().replace("-", "")))
    return text_or_binary(text)


def address_of_queue(name: bytes) -> str:
    return QUEUES_PREFIX.decode() + quote(name, safe="")


def address_of_exchange(name: bytes, key: bytes) -> str:
    return f"/exchanges/{quote(name, safe='')}/{quote(key, safe='')}"


def reply_queue_of(address: bytes) -> bytes:
    if address.startswith(QUEUES_PREFIX):
        return unquote_to_bytes(address.removeprefix(QUEUES_PREFIX))
    return address


def deaths_as_annotation(header: Field) -> TypedArray | None:
    """`x-death` as `x-opt-deaths`. None if a client has put something else under that name."""
    try:
        deaths = [_death_as_map(decode_fields(item.data)) for item in split_array(header.data)]
    except (KeyError, ValueError):
        return None
    return TypedArray("map", deaths) if header.tag == "A" else None


def _death_as_map(death: dict[str, Field]) -> object:
    entries: dict[str, object] = {}
    if "original-expiration" in death:
        entries["ttl"] = uint(min(abs(int(death["original-expiration"].data)), 2**32 - 1))
    keys: list[object] = [key.text() for key in split_array(death["routing-keys"].data)]
    entries |= {
        "queue": death["queue"].text(),
        "reason": symbol(death["reason"].text()),
        "count": ulong(death["count"].integer() % 2**64),
        # The header has only the time of the first death.
        "first-time": timestamp_of(death["time"].data),
        "last-time": timestamp_of(death["time"].data),
        "exchange": death["exchange"].text(),
        "routing-keys": TypedArray("string", keys),
    }
    return {symbol(name): value for name, value in entries.items()}


def deaths_as_header(annotation: object) -> Field | None:
    if not isinstance(annotation, TypedArray) or annotation.kind != "map":
        return None
    return field_of([_death_as_table(by_name(death)) for death in annotation.items])


def _death_as_table(death: dict[str, object]) -> dict[str, object]:
    names = ("count", "reason", "queue", "exchange", "routing-keys")
    table = {name: death.get(name) for name in names} | {"time": death.get("first-time")}
    if "ttl" in death:
        table["original-expiration"] = str(plain(death["ttl"]))
    return table
