"""Encodes any message as AMQP 1.0. The bare part of one that came so is its publisher's bytes."""

from typing import Final, final

from librt.strings import BytesWriter
from mypy_extensions import i64, u8

from warrenmq.core.message.amqp10 import codes, origin
from warrenmq.core.message.amqp10.conversion import (
    add_new_headers,
    converted_origin,
    has_encoded_body,
)
from warrenmq.core.message.amqp10.decoder import ENCODED_TYPE
from warrenmq.core.message.amqp10.fields import text_or_binary
from warrenmq.core.message.amqp10.writing import (
    write_count,
    write_descriptor,
    write_size,
    write_sized,
    write_uint,
    write_value,
)
from warrenmq.core.message.message import NO_TTL, Message, split_address
from warrenmq.core.message.properties import RELEASES_HEADER, headers_of
from warrenmq.core.message.tables import find_field

_UINT_MAX: Final = 0xFFFFFFFF
_HEADER_FIELDS: Final = 5


@final
class MessageEncoder:
    """Remembers what comes before the last message's body, as its neighbours often share that."""

    def __init__(self) -> None:
        self._parts = origin.OriginParts()
        self.head = b""
        # The head without the start of a data section, and the size that such a start has given.
        self._metadata = b""
        self._data_size: i64 = -1
        self._origin = b""
        self._properties = b""
        self._ttl_ms: i64 = NO_TTL
        self._redelivered = False
        self._address = b""
        self._address_entries = b""
        self._is_amqp10 = False
        self._may_be_encoded = False

    def encode(self, message: Message) -> bytes:
        rest = self.split(message, False)
        return self.head + rest

    def split(self, message: Message, redelivered: bool) -> bytes:
        """Sets `head`, and returns what follows it: nearly always the message's own body."""
        if (
            message.properties != self._properties
            or message.origin != self._origin
            or message.address != self._address
            or message.ttl_ms != self._ttl_ms
            or redelivered != self._redelivered
        ):
            self._prepare(message, redelivered)
        if self._is_amqp10:
            return self._parts.after_bare(message.body)
        if self._may_be_encoded and has_encoded_body(message):
            self.head, self._data_size = self._metadata, -1
        elif message.size != self._data_size:
            out = BytesWriter()
            out.write(self._metadata)
            write_descriptor(out, codes.DATA)
            write_size(out, codes.BINARY8, message.size)
            self.head, self._data_size = out.getvalue(), message.size
        return message.body

    def _prepare(self, message: Message, redelivered: bool) -> None:
        parts = self._parts
        read_parts(parts, message)
        if message.address != self._address:
            self._address = message.address
            self._address_entries = _address_entries(message.address)
        self._origin = message.origin
        self._properties = message.properties
        self._ttl_ms = message.ttl_ms
        self._redelivered = redelivered
        self._is_amqp10 = origin.is_amqp10(message.origin)
        self._may_be_encoded = not self._is_amqp10 and ENCODED_TYPE in message.properties
        out = BytesWriter()
        _write_header(out, parts, message, redelivered)
        write_descriptor(out, codes.MESSAGE_ANNOTATIONS)
        size = len(parts.annotations) + len(self._address_entries)
        write_count(out, codes.MAP8, parts.count + 4, size)
        out.write(parts.annotations)
        out.write(self._address_entries)
        out.write(parts.bare)
        self.head = self._metadata = out.getvalue()
        self._data_size = -1


def read_parts(parts: origin.OriginParts, message: Message) -> None:
    """Fill `parts` with the message as it is now, whatever protocol it came in."""
    if origin.is_amqp10(message.origin):
        parts.read(message.origin)
        add_new_headers(parts, message.properties)
    else:
        parts.read(converted_origin(message))


def failed_deliveries(message: Message) -> i64:
    """The `delivery-count` of a message that is redelivered."""
    return max(0, _count_in(message, b"x-delivery-count") - releases_of(message))


def releases_of(message: Message) -> i64:
    """How many of its returns were no failed deliveries."""
    return _count_in(message, RELEASES_HEADER)


def _count_in(message: Message, header: bytes) -> i64:
    field = find_field(headers_of(message.properties), header)
    count = field.integer() if field is not None and field.is_integer() else 0
    return max(0, min(count, _UINT_MAX))


def _write_header(
    out: BytesWriter, parts: origin.OriginParts, message: Message, redelivered: bool
) -> None:
    has_priority = parts.flags & origin.HAS_PRIORITY != 0
    has_ttl = message.ttl_ms != NO_TTL
    size: i64 = _HEADER_FIELDS + (1 if has_priority else 0) + (4 if has_ttl else 0)
    write_descriptor(out, codes.HEADER)
    write_count(out, codes.LIST8, _HEADER_FIELDS, size + 4 if redelivered else size)
    out.append(u8(codes.TRUE if parts.flags & origin.DURABLE else codes.FALSE))
    if has_priority:
        out.append(codes.UBYTE)
        out.append(u8(parts.priority))
    else:
        out.append(codes.NULL)
    if has_ttl:
        write_uint(out, min(message.ttl_ms, _UINT_MAX))
    else:
        out.append(codes.NULL)
    has_died = parts.count != 0 and b"\xa3\x0cx-opt-deaths" in parts.annotations
    out.append(u8(codes.FALSE if redelivered or has_died else codes.TRUE))
    if redelivered:
        write_uint(out, failed_deliveries(message))
    else:
        out.append(codes.UINT0)


def _address_entries(address: bytes) -> bytes:
    out = BytesWriter()
    exchange, key = split_address(address)
    write_sized(out, codes.SYMBOL8, b"x-exchange")
    _write_name(out, exchange)
    write_sized(out, codes.SYMBOL8, b"x-routing-key")
    _write_name(out, key)
    return out.getvalue()


def _write_name(out: BytesWriter, name: bytes) -> None:
    if name.isascii():
        write_sized(out, codes.STRING8, name)
    else:
        write_value(out, text_or_binary(name))
