"""A browsed message as plain data. Its values are text, as JSON's readers round large numbers."""

from base64 import b64encode
from codecs import getincrementaldecoder

from warrenmq.admin.reach import Row
from warrenmq.admin.values import readable
from warrenmq.core.forwarding.browsing.matching import text_of
from warrenmq.core.forwarding.browsing.records import DELAYED, FoundMessage
from warrenmq.core.message.message import split_address
from warrenmq.core.message.properties import (
    HEADERS,
    NAMES,
    NUMBER_PROPERTIES,
    find_property,
    headers_of,
)
from warrenmq.core.message.tables import TYPE_NAMES, Field, decode_table, split_array, split_table
from warrenmq.core.routing.last_death import last_death


def row_of(name: str, message: FoundMessage) -> Row:
    return {
        "id": name,
        "state": message.state,
        "redelivered": message.redelivered,
        "delivery_count": message.returns,
        "due_at" if message.state == DELAYED else "expires_at": message.expires_at_ms or None,
        **content_of(message.address, message.properties, message.body, message.size),
    }


def content_of(address: bytes, properties: bytes, body: bytes, size: int) -> Row:
    """`body` may be only the start of the `size` bytes."""
    exchange, key = split_address(address)
    death = last_death(properties)
    return {
        "exchange": readable(exchange),
        "routing_key": readable(key),
        "properties": _properties(properties),
        "headers": _headers(headers_of(properties)),
        "death": death and {"reason": death.reason, "source": death.queue},
        "payload_bytes": size,
        **_payload(body, len(body) < size),
    }


def _payload(body: bytes, is_cut: bool) -> Row:
    try:
        # A character that the cut has split is left out, and does not make the rest binary.
        text, encoding = getincrementaldecoder("utf-8")().decode(body, not is_cut), "string"
    except UnicodeDecodeError:
        text, encoding = b64encode(body).decode(), "base64"
    return {"payload": text, "payload_encoding": encoding, "truncated": is_cut}


def _properties(encoded: bytes) -> dict[str, str]:
    return {
        name: str(int.from_bytes(value)) if flag & NUMBER_PROPERTIES else readable(value)
        for name, flag in NAMES.items()
        if flag != HEADERS and (value := find_property(encoded, flag)) is not None
    }


def _headers(content: bytes) -> list[Row]:
    try:
        decode_table(content)
    except ValueError:
        return [{"name": "(malformed)", "type": "binary", "value": content.hex()}]
    return _entries(content)


def _entries(content: bytes) -> list[Row]:
    return [{"name": readable(name), **_typed(field)} for name, field in split_table(content)]


def _typed(field: Field) -> Row:
    value: object
    if field.tag == "F":
        value = _entries(field.data)
    elif field.tag == "A":
        value = [_typed(item) for item in split_array(field.data)]
    else:
        value = readable(text_of(field))
    return {"type": TYPE_NAMES[field.tag], "value": value}
