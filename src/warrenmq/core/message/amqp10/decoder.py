"""Turns an encoded AMQP 1.0 message into the broker's, by RabbitMQ's published conversions."""

from typing import Final, final

from librt.strings import BytesWriter, read_i64_be, read_u64_be, write_i64_be
from mypy_extensions import i64, u8

from warrenmq.core.message import properties as basic
from warrenmq.core.message.amqp10 import codes, fields, origin
from warrenmq.core.message.amqp10.reading import VALUES_MAX, ValueReader
from warrenmq.core.message.amqp10.values import plain
from warrenmq.core.message.amqp10.writing import write_u32
from warrenmq.core.message.message import NAME_MAX_BYTES, NO_TTL, Message, split_address
from warrenmq.core.message.tables import Field, without_field

# Of all that precedes the body. It is converted in one turn, and is not shared between queues.
METADATA_MAX_BYTES: Final = 1024 * 1024
# The `type` of a message whose body is still in the encoding of AMQP 1.0.
ENCODED_TYPE: Final = b"amqp-1.0"
OFFSET_HEADER: Final = b"x-stream-offset"

# No longer address, however it is escaped, names a queue.
_REPLY_TO_MAX_BYTES: Final = 4 * NAME_MAX_BYTES
_TAG_STRING: Final = 0x53
# By constructor, what makes a value's content a field. The other types are decoded first.
_FIELD_STARTS: Final[dict[int, bytes]] = {
    codes.NULL: b"V",
    codes.TRUE: b"t\1",
    codes.FALSE: b"t\0",
    codes.UINT0: b"i\0\0\0\0",
    codes.UINT8: b"i\0\0\0",
    codes.UINT32: b"i",
    codes.INT32: b"I",
    codes.LONG64: b"l",
}
_OFFSET_ENTRY: Final = b"\x0fx-stream-offsetl\0\0\0\0\0\0\0\0"


@final
class MessageDecoder:
    """What the last `read` found. It is reused, and converts nothing that its last message had."""

    def __init__(self) -> None:
        self.properties = b""
        self.body = b""
        self.origin = b""
        self.persistent = False
        self.priority: i64 = 0
        self.ttl_ms: i64 = NO_TTL
        self.to: bytes | None = None
        self.subject: bytes | None = None
        self.user_id: bytes | None = None
        # The value of the annotation `x-cc`.
        self.copies: object = None
        self._exchange: bytes | None = None
        self._key: bytes | None = None
        self._reader = ValueReader()
        # The last message up to the content of its one data section, and that content's size.
        self._start = b""
        self._size: i64 = -1
        # Its properties as a stream's reader gets them, around the offset.
        self._before_offset = b""
        self._after_offset = b""
        # The rest is of use only during a conversion.
        self._headers = BytesWriter()
        self._annotations = BytesWriter()
        self._annotation_count: i64 = 0
        self._flags: i64 = 0
        self._delivery_mode: i64 = 0
        self._type: bytes | None = None
        self._message_id: bytes | None = None
        self._correlation_id: bytes | None = None
        self._reply_to: bytes | None = None
        self._content_type: bytes | None = None
        self._content_encoding: bytes | None = None
        self._timestamp: bytes | None = None
        self._group_id: bytes | None = None

    def read(self, data: bytes, at: i64, end: i64) -> i64:
        """Returns how many values it had to convert. Raises `ValueError` if it is malformed."""
        body_at = end - self._size
        if self._size >= 0 and body_at - at == len(self._start) and data[at:body_at] == self._start:
            self.body = data[body_at:end]
            return 0
        self._forget()
        self._reader.start(data, at, end)
        try:
            self._convert(data, at, end)
        finally:
            self._reader.data = b""
        return self._reader.values_read()

    def is_ordinary(self) -> bool:
        """Whether it needs no check of its user, and has only one routing key."""
        return not self.user_id and self.copies is None

    def message(self, address: bytes) -> Message:
        return self._message(address, self.properties)

    def from_stream(self, entry: bytes, address: bytes, offset: int) -> Message:
        """`address` is for an entry that names none. What is no message is taken for a body."""
        try:
            self.read(entry, 0, len(entry))
        except ValueError:
            self._forget()
            self.properties, self.body, self.origin = b"\0\0", entry, b""
        return self._message(self.address(address), self._with_offset(offset))

    def address(self, default: bytes) -> bytes:
        """What the annotations x-exchange and x-routing-key say, as far as there are any."""
        exchange, key = self._exchange, self._key
        if exchange is None and key is None:
            return default
        exchange = b"" if exchange is None else exchange
        key = split_address(default)[1] if key is None else key
        return bytes([len(exchange)]) + exchange + bytes([len(key)]) + key

    def _message(self, address: bytes, properties: bytes) -> Message:
        body, self.body = self.body, b""
        return Message(
            address, properties, body, self.persistent, self.priority, self.ttl_ms, b"", self.origin
        )

    def _with_offset(self, offset: int) -> bytes:
        """The properties, with the offset as their last header."""
        if not self._before_offset:
            headers = basic.headers_of(self.properties)
            if OFFSET_HEADER in headers:
                headers = without_field(headers, OFFSET_HEADER)
            headers += _OFFSET_ENTRY
            marked = basic.with_property(self.properties, basic.HEADERS, headers)
            end = marked.index(len(headers).to_bytes(4, "big") + headers, 2) + 4 + len(headers)
            self._before_offset, self._after_offset = marked[: end - 8], marked[end:]
        return self._before_offset + offset.to_bytes(8, "big") + self._after_offset

    def _forget(self) -> None:
        self._size = -1
        self._before_offset = b""
        self.persistent = False
        self.priority = self._flags = self._delivery_mode = self._annotation_count = 0
        self.ttl_ms = NO_TTL
        self.to = self.subject = self.user_id = self.copies = self._exchange = self._key = None
        self._type = self._message_id = self._correlation_id = self._reply_to = None
        self._content_type = self._content_encoding = self._timestamp = self._group_id = None
        self._headers.truncate(0)
        self._annotations.truncate(0)

    def _convert(self, data: bytes, start: i64, end: i64) -> None:
        reader = self._reader
        bare_at = start
        last: i64 = 0
        while True:
            section_at = reader.at
            if section_at == end:
                raise ValueError("message has no body")
            code = reader.descriptor(codes.SECTION_NAMES)
            if code <= last or not codes.HEADER <= code <= codes.VALUE:
                raise ValueError("a message has a section that is unknown or out of place")
            if code >= codes.DATA:
                break
            last = code
            self._read_section(code, start)
            if code < codes.PROPERTIES:
                bare_at = reader.at
        body_at = section_at
        rest = b""
        if code == codes.DATA:
            self.body = self._read_data()
            if reader.at == end:
                self._size = len(self.body)
                body_at = end - self._size
                self._start = data[start:body_at]
            else:
                rest = self._read_more_data(data, section_at)
        else:
            self._pass_encoded_body(code)
            self.body = data[section_at:end]
            self._type = ENCODED_TYPE
        self.properties = self._basic_properties()
        self.origin = origin.join_origin(
            self._flags,
            self.priority,
            self._annotation_count,
            self._annotations.getvalue(),
            data[bare_at:body_at],
            rest,
        )

    def _read_section(self, code: i64, start: i64) -> None:
        reader = self._reader
        is_list = code == codes.HEADER or code == codes.PROPERTIES
        outer_end = reader.enter(codes.LIST8 if is_list else codes.MAP8)
        if reader.end - start > METADATA_MAX_BYTES:
            raise ValueError(f"a message has more than {METADATA_MAX_BYTES} bytes before its body")
        if code == codes.HEADER:
            self._read_header()
        elif code == codes.PROPERTIES:
            self._read_properties()
        elif code == codes.MESSAGE_ANNOTATIONS:
            while reader.fields:
                self._read_annotation()
        elif code == codes.APPLICATION_PROPERTIES:
            while reader.fields:
                self._read_application_property()
        reader.leave(outer_end)

    def _read_header(self) -> None:
        reader = self._reader
        self.persistent = reader.flag_field(False)
        self._delivery_mode = 2 if self.persistent else 1
        if self.persistent:
            self._flags |= origin.DURABLE
        priority = reader.number_field(-1)
        if priority >= 0:
            self._flags |= origin.HAS_PRIORITY
            self.priority = min(priority, 0xFF)
        self.ttl_ms = reader.number_field(NO_TTL)

    def _read_properties(self) -> None:
        reader = self._reader
        self._message_id = self._read_identifier(b"x-message-id")
        self.user_id = reader.bytes_field()
        self.to = reader.bytes_field()
        self.subject = reader.bytes_field()
        reply_to = reader.bytes_field()
        if reply_to is not None and len(reply_to) <= _REPLY_TO_MAX_BYTES:
            self._reply_to = _short(fields.reply_queue_of(reply_to))
        self._correlation_id = self._read_identifier(b"x-correlation-id")
        self._content_type = _short(reader.bytes_field())
        self._content_encoding = _short(reader.bytes_field())
        reader.skip_field()
        code = reader.next_field()
        if code != codes.NULL:
            self._timestamp = _as_seconds(code, reader.content(code))
        self._group_id = _short(reader.bytes_field())
        while reader.fields:
            reader.field()

    def _read_identifier(self, header: bytes) -> bytes | None:
        """One that a short string cannot hold goes to `header`."""
        code = self._reader.next_field()
        if code == codes.NULL:
            return None
        content = self._reader.content(code)
        if code == codes.STRING8:
            return content
        if code == codes.ULONG64:
            return str(read_u64_be(content, 0)).encode()
        kind = codes.KINDS[code]
        if kind == "string" and len(content) <= NAME_MAX_BYTES:
            return content
        if kind == "uuid":
            return fields.urn_of(content)
        if kind in codes.UNSIGNED_KINDS or kind in codes.SIGNED_KINDS:
            return str(int.from_bytes(content, "big", signed=kind in codes.SIGNED_KINDS)).encode()
        if kind not in ("string", "binary"):
            raise ValueError(f"a message has an identifier of type {kind}")
        self._add_header(header, Field("S" if kind == "string" else "x", content))
        return None

    def _read_annotation(self) -> None:
        reader = self._reader
        start = reader.at
        # A key may also be a number, whose bytes match no name below.
        code = reader.next_field()
        name = reader.content(code)
        if not codes.BINARY8 <= code <= codes.SYMBOL32:
            name = b""
        if name == b"x-exchange":
            self._exchange = self._read_short_string()
            return
        if name == b"x-routing-key":
            self._key = self._read_short_string()
            return
        if name == b"x-basic-type":
            self._type = self._read_short_string()
        elif name == b"x-cc":
            self.copies = reader.field()
            self._add_header(b"CC", fields.field_of(self.copies))
        elif name == b"x-opt-deaths":
            self._add_header(b"x-death", fields.deaths_as_header(reader.field()))
        elif name == b"x-opt-rabbitmq-received-time":
            self._add_header(b"timestamp_in_ms", fields.field_of(plain(reader.field())))
        elif name.startswith(b"x-") and not name.startswith(b"x-basic-") and name != b"x-death":
            self._read_as_header(name)
        else:
            reader.field()
        self._annotations.write(reader.data[start : reader.at])
        self._annotation_count += 2

    def _read_short_string(self) -> bytes | None:
        value = self._reader.field()
        if isinstance(value, str):
            return _short(value.encode())
        return _short(value) if isinstance(value, bytes) else None

    def _read_application_property(self) -> None:
        name = self._reader.bytes_field()
        if name is None:
            raise ValueError("an application property has no name")
        # As headers, these two would be routing keys wherever the message is published again.
        if name == b"CC" or name == b"BCC":
            self._reader.field()
        else:
            self._read_as_header(name)

    def _read_as_header(self, name: bytes) -> None:
        reader, out = self._reader, self._headers
        code: i64 = reader.data[reader.at] if reader.at < reader.end else codes.NULL
        is_string = codes.BINARY8 <= code <= codes.SYMBOL32
        start = _FIELD_STARTS.get(code)
        if len(name) > NAME_MAX_BYTES or not (is_string or start is not None):
            self._add_header(name, fields.field_of(reader.field()))
            return
        content = reader.content(reader.next_field())
        _write_short(out, name)
        if start is None:
            out.append(_TAG_STRING)
            write_u32(out, len(content))
        else:
            out.write(start)
        out.write(content)

    def _add_header(self, name: bytes, field: Field | None) -> None:
        if field is not None and len(name) <= NAME_MAX_BYTES:
            _write_short(self._headers, name)
            self._headers.write(field.encode())

    def _read_data(self) -> bytes:
        code = self._reader.constructor()
        if code & ~codes.WIDE != codes.BINARY8:
            raise ValueError("a data section is not a binary")
        return self._reader.content(code)

    def _read_more_data(self, data: bytes, section_at: i64) -> bytes:
        """Join the other data sections to the first. Returns the last part of the origin."""
        reader = self._reader
        self._flags |= origin.SPLIT
        parts = [self.body]
        rest = BytesWriter()
        while True:
            _write_short(rest, data[section_at : reader.at - len(parts[-1])])
            write_u32(rest, len(parts[-1]))
            section_at = reader.at
            if not self._has_another(codes.DATA, len(parts)):
                break
            parts.append(self._read_data())
        rest.append(0)
        rest.write(data[section_at : reader.end])
        self.body = b"".join(parts)
        return rest.getvalue()

    def _pass_encoded_body(self, code: i64) -> None:
        self._reader.skip()
        count: i64 = 1
        while self._has_another(code, count):
            self._reader.skip()
            count += 1

    def _has_another(self, body_code: i64, count: i64) -> bool:
        """Whether the body goes on after `count` sections. If not, any footer has been passed."""
        reader = self._reader
        if reader.at == reader.end:
            return False
        code = reader.descriptor(codes.SECTION_NAMES)
        if code == body_code and code != codes.VALUE:
            if count >= VALUES_MAX:
                raise ValueError(f"a body has more than {VALUES_MAX} sections")
            return True
        footer_at = reader.at
        reader.skip()
        if code != codes.FOOTER or reader.at != reader.end:
            raise ValueError("a message has a section that is unknown or out of place")
        if reader.at - footer_at > METADATA_MAX_BYTES:
            raise ValueError(f"a message has a footer of more than {METADATA_MAX_BYTES} bytes")
        return False

    def _basic_properties(self) -> bytes:
        out = BytesWriter()
        out.write(b"\0\0")
        flags = _write_property(out, basic.CONTENT_TYPE, self._content_type)
        flags |= _write_property(out, basic.CONTENT_ENCODING, self._content_encoding)
        if len(self._headers) != 0:
            flags |= basic.HEADERS
            write_u32(out, len(self._headers))
            out.write(self._headers.getvalue())
        if self._delivery_mode:
            flags |= basic.DELIVERY_MODE
            out.append(u8(self._delivery_mode))
        if self._flags & origin.HAS_PRIORITY:
            flags |= basic.PRIORITY
            out.append(u8(self.priority))
        flags |= _write_property(out, basic.CORRELATION_ID, self._correlation_id)
        flags |= _write_property(out, basic.REPLY_TO, self._reply_to)
        if self.ttl_ms != NO_TTL:
            flags |= _write_property(out, basic.EXPIRATION, str(self.ttl_ms).encode())
        flags |= _write_property(out, basic.MESSAGE_ID, self._message_id)
        if self._timestamp is not None:
            flags |= basic.TIMESTAMP
            out.write(self._timestamp)
        flags |= _write_property(out, basic.TYPE, self._type)
        if self.user_id and isinstance(fields.text_or_binary(self.user_id), str):
            flags |= _write_property(out, basic.USER_ID, _short(self.user_id))
        flags |= _write_property(out, basic.APP_ID, self._group_id)
        out[0] = u8(flags >> 8)
        out[1] = u8(flags & 0xFF)
        return out.getvalue()


def _as_seconds(code: i64, milliseconds: bytes) -> bytes:
    if code != codes.TIMESTAMP64 and code != codes.LONG64 and code != codes.LONG8:
        raise ValueError("a message's creation-time is no timestamp")
    out = BytesWriter()
    write_i64_be(out, 0 if code == codes.LONG8 else max(0, read_i64_be(milliseconds, 0)) // 1000)
    return out.getvalue()


def _short(text: bytes | None) -> bytes | None:
    return None if text is None or len(text) > NAME_MAX_BYTES else text


def _write_short(out: BytesWriter, text: bytes) -> None:
    out.append(u8(len(text)))
    out.write(text)


def _write_property(out: BytesWriter, flag: i64, text: bytes | None) -> i64:
    """Returns the flag if the property is present."""
    if text is None:
        return 0
    _write_short(out, text)
    return flag
