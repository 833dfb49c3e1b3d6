"""One pass over a published message's properties: checks them, and notes what the broker acts on.

Nothing is decoded or copied for an ordinary message. Its consumers get the publisher's own bytes.
"""

from typing import Final, final

from librt.strings import read_u16_be, read_u32_be
from mypy_extensions import i64, mypyc_attr

from warrenmq.core.errors import BrokerError, PreconditionFailedError
from warrenmq.core.message.message import NO_TTL
from warrenmq.core.message.tables import (
    DEPTH_MAX,
    TYPE_NAMES,
    find_field,
    join_table,
    skip_value,
    split_array,
    split_table,
)

DIRECT_REPLY_TO: Final = b"amq.rabbitmq.reply-to"
# Ten years, as in RabbitMQ.
EXPIRATION_MAX_MS: Final = 315_360_000_000

_CONTENT_TYPE: Final = 1 << 15
_CONTENT_ENCODING: Final = 1 << 14
_HEADERS: Final = 1 << 13
_DELIVERY_MODE: Final = 1 << 12
_PRIORITY: Final = 1 << 11
_CORRELATION_ID: Final = 1 << 10
_REPLY_TO: Final = 1 << 9
_EXPIRATION: Final = 1 << 8
_MESSAGE_ID: Final = 1 << 7
_TIMESTAMP: Final = 1 << 6
_TYPE: Final = 1 << 5
_USER_ID: Final = 1 << 4
_APP_ID: Final = 1 << 3
_CLUSTER_ID: Final = 1 << 2
_MORE_FLAGS: Final = 1

_PERSISTENT: Final = 2
_TAG_ARRAY: Final = 0x41
_TAG_TABLE: Final = 0x46
_LETTER_C: Final = 0x43


@mypyc_attr(native_class=False)
class MalformedMessageError(BrokerError):
    """A message's address or properties cannot be decoded."""


@final
class PropertyScan:
    """What the last `read` found, with 0 for a missing position. Reused, to spare an allocation."""

    def __init__(self) -> None:
        self.persistent = False
        self.priority: i64 = 0
        self.ttl_ms: i64 = NO_TTL
        # Of the headers, if they may have a CC or BCC.
        self.copies_at: i64 = 0
        # Of reply_to, if it asks for a direct reply.
        self.direct_reply_at: i64 = 0
        self.user_id_at: i64 = 0

    def is_ordinary(self) -> bool:
        return self.copies_at | self.direct_reply_at | self.user_id_at == 0

    def read(self, properties: bytes) -> None:
        self.persistent = False
        self.priority = 0
        self.ttl_ms = NO_TTL
        self.copies_at = 0
        self.direct_reply_at = 0
        self.user_id_at = 0
        try:
            end = self._read_fields(properties)
        except IndexError:
            raise MalformedMessageError("a message's properties are cut short") from None
        except ValueError as error:
            raise MalformedMessageError(f"a message's headers are malformed: {error}") from None
        if end != len(properties):
            raise MalformedMessageError("a message's properties do not fill their frame exactly")

    def _read_fields(self, properties: bytes) -> i64:
        flags = i64(read_u16_be(properties, 0))
        at: i64 = 2
        if flags == 0:
            return at
        if flags & _MORE_FLAGS:
            raise MalformedMessageError("a message has more properties than its class defines")
        if flags & _CONTENT_TYPE:
            at = _after_string(properties, at)
        if flags & _CONTENT_ENCODING:
            at = _after_string(properties, at)
        if flags & _HEADERS:
            at = self._read_headers(properties, at)
        if flags & _DELIVERY_MODE:
            self.persistent = properties[at] == _PERSISTENT
            at += 1
        if flags & _PRIORITY:
            self.priority = properties[at]
            at += 1
        if flags & _CORRELATION_ID:
            at = _after_string(properties, at)
        if flags & _REPLY_TO:
            if properties[at] == len(DIRECT_REPLY_TO) and (
                string_at(properties, at) == DIRECT_REPLY_TO
            ):
                self.direct_reply_at = at
            at = _after_string(properties, at)
        if flags & _EXPIRATION:
            self.ttl_ms = _parse_expiration(string_at(properties, at))
            at = _after_string(properties, at)
        if flags & _MESSAGE_ID:
            at = _after_string(properties, at)
        if flags & _TIMESTAMP:
            at += 8
        if flags & _TYPE:
            at = _after_string(properties, at)
        if flags & _USER_ID:
            self.user_id_at = at
            at = _after_string(properties, at)
        if flags & _APP_ID:
            at = _after_string(properties, at)
        if flags & _CLUSTER_ID:
            at = _after_string(properties, at)
        return at

    def _read_headers(self, properties: bytes, start: i64) -> i64:
        end = _after_table(properties, start)
        at = start + 4
        while at < end:
            value_at = _after_string(properties, at)
            if 3 <= value_at - at <= 4 and properties[value_at - 1] == _LETTER_C:
                self.copies_at = start
            at = _after_value(properties, value_at, 0)
        if at != end:
            raise ValueError("a value goes past the end of its table")
        return end


def string_at(properties: bytes, at: i64) -> bytes:
    end = _after_string(properties, at)
    if end > len(properties):
        raise IndexError
    return properties[at + 1 : end]


def with_string(properties: bytes, at: i64, value: bytes) -> bytes:
    return (
        properties[:at] + bytes([len(value)]) + value + properties[_after_string(properties, at) :]
    )


def copy_keys(properties: bytes, headers_at: i64, name: str) -> list[bytes]:
    """The routing keys in the CC or BCC header. As in RabbitMQ, only strings count."""
    headers = properties[headers_at + 4 : _after_table(properties, headers_at)]
    field = find_field(headers, name.encode())
    if field is None:
        return []
    if field.tag != "A":
        problem = f'{{unacceptable_type_in_header,"{name}",{TYPE_NAMES[field.tag]}}}'
        raise PreconditionFailedError(f"invalid message: {problem}")
    return [item.data for item in split_array(field.data) if item.tag == "S"]


def without_bcc(properties: bytes, headers_at: i64) -> bytes:
    end = _after_table(properties, headers_at)
    kept = [entry for entry in split_table(properties[headers_at + 4 : end]) if entry[0] != b"BCC"]
    headers = join_table(kept)
    return properties[:headers_at] + len(headers).to_bytes(4, "big") + headers + properties[end:]


def _after_string(properties: bytes, at: i64) -> i64:
    length: i64 = properties[at]
    return at + 1 + length


def _after_table(properties: bytes, at: i64) -> i64:
    return at + 4 + i64(read_u32_be(properties, at))


def _after_value(properties: bytes, start: i64, depth: i64) -> i64:
    """Looks inside nested values, as a malformed one would break every consumer that got it."""
    end = skip_value(properties, start)
    tag: i64 = properties[start]
    if tag != _TAG_TABLE and tag != _TAG_ARRAY:
        return end
    if depth >= DEPTH_MAX:
        raise ValueError(f"a field table is nested more than {DEPTH_MAX} deep")
    at = start + 5
    while at < end:
        if tag == _TAG_TABLE:
            at = _after_string(properties, at)
        at = _after_value(properties, at, depth + 1)
    if at != end:
        raise ValueError("a value goes past the end of its table")
    return end


def _parse_expiration(text: bytes) -> i64:
    unsigned = text[1:] if text[:1] in (b"+", b"-") else text
    leftover = unsigned.lstrip(b"0123456789")
    if len(leftover) == len(unsigned):
        problem = "no_integer"
    elif leftover:
        problem = f'{{leftover_string,"{leftover.decode("utf-8", "replace")}"}}'
    else:
        number = int(text)
        if 0 <= number <= EXPIRATION_MAX_MS:
            return number
        problem = f"{{{'value_negative' if number < 0 else 'value_too_large'},{number}}}"
    shown = text.decode("utf-8", "replace")
    raise PreconditionFailedError(f"invalid expiration '{shown}': {problem}")
