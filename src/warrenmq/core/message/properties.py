"""Reads and edits a message's properties in their wire form. An edit keeps every other byte.

Malformed properties raise `ValueError`.
"""

from typing import Final

from librt.strings import read_u32_be
from mypy_extensions import i64

from warrenmq.core.message.message import Message
from warrenmq.core.message.tables import Field, join_table, long_field, split_table, without_field

# Each property's bit in the flags. The values follow the flags in this order.
CONTENT_TYPE: Final = 1 << 15
CONTENT_ENCODING: Final = 1 << 14
HEADERS: Final = 1 << 13
DELIVERY_MODE: Final = 1 << 12
PRIORITY: Final = 1 << 11
CORRELATION_ID: Final = 1 << 10
REPLY_TO: Final = 1 << 9
EXPIRATION: Final = 1 << 8
MESSAGE_ID: Final = 1 << 7
TIMESTAMP: Final = 1 << 6
TYPE: Final = 1 << 5
USER_ID: Final = 1 << 4
APP_ID: Final = 1 << 3
CLUSTER_ID: Final = 1 << 2
NAMES: Final = {
    "content_type": CONTENT_TYPE,
    "content_encoding": CONTENT_ENCODING,
    "headers": HEADERS,
    "delivery_mode": DELIVERY_MODE,
    "priority": PRIORITY,
    "correlation_id": CORRELATION_ID,
    "reply_to": REPLY_TO,
    "expiration": EXPIRATION,
    "message_id": MESSAGE_ID,
    "timestamp": TIMESTAMP,
    "type": TYPE,
    "user_id": USER_ID,
    "app_id": APP_ID,
    "cluster_id": CLUSTER_ID,
}
NUMBER_PROPERTIES: Final = DELIVERY_MODE | PRIORITY | TIMESTAMP
# How many of the returns in `x-delivery-count` an AMQP 1.0 client has said were no failures.
RELEASES_HEADER: Final = b"x-released-count"


def find_property(properties: bytes, flag: i64) -> bytes | None:
    """The value without its length, or None if it is absent."""
    if not _flags_of(properties) & flag:
        return None
    start = _start_of(properties, flag)
    return properties[start + _length_width(flag) : _end_of(properties, flag, start)]


def with_property(properties: bytes, flag: i64, value: bytes | None) -> bytes:
    """Set a property, or remove it if `value` is None."""
    flags = _flags_of(properties)
    start = _start_of(properties, flag)
    end = _end_of(properties, flag, start) if flags & flag else start
    if value is None:
        flags &= ~flag
        encoded = b""
    else:
        flags |= flag
        width = _length_width(flag)
        encoded = len(value).to_bytes(width, "big") + value if width else value
    return int(flags).to_bytes(2, "big") + properties[2:start] + encoded + properties[end:]


def headers_of(properties: bytes) -> bytes:
    """The content of the headers table; empty if there is none."""
    return find_property(properties, HEADERS) or b""


def with_headers(properties: bytes, headers: dict[bytes, Field]) -> bytes:
    """Add `headers`, in place of any that have their names."""
    entries = [entry for entry in split_table(headers_of(properties)) if entry[0] not in headers]
    entries.extend(headers.items())
    return with_property(properties, HEADERS, join_table(entries))


def without_header(properties: bytes, name: bytes) -> bytes:
    headers = headers_of(properties)
    kept = without_field(headers, name)
    return properties if len(kept) == len(headers) else with_property(properties, HEADERS, kept)


def with_delivery_count(message: Message, count: int) -> Message:
    return Message(
        message.address,
        with_headers(message.properties, {b"x-delivery-count": long_field(count)}),
        message.body,
        message.persistent,
        message.priority,
        message.ttl_ms,
        message.history,
        message.origin,
    )


def _flags_of(properties: bytes) -> i64:
    if len(properties) < 2:
        raise ValueError("the properties end inside their flags")
    return properties[0] << 8 | properties[1]


def _length_width(flag: i64) -> i64:
    if flag == HEADERS:
        return 4
    return 0 if flag & NUMBER_PROPERTIES else 1


def _start_of(properties: bytes, wanted: i64) -> i64:
    flags = _flags_of(properties)
    at: i64 = 2
    flag: i64 = CONTENT_TYPE
    while flag > wanted:
        if flags & flag:
            at = _end_of(properties, flag, at)
        flag >>= 1
    return at


def _end_of(properties: bytes, flag: i64, start: i64) -> i64:
    width = _length_width(flag)
    end = start + width
    if width == 0:
        end += 8 if flag == TIMESTAMP else 1
    elif end <= len(properties):
        end += i64(read_u32_be(properties, start)) if width == 4 else i64(properties[start])
    if end > len(properties):
        raise ValueError("the properties end inside a value")
    return end
