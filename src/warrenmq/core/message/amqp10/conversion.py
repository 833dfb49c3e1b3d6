"""What a message's 0-9-1 properties are in AMQP 1.0, by RabbitMQ's published conversions."""

from typing import Final, final

from librt.strings import BytesWriter
from mypy_extensions import i64

from warrenmq.core.message import properties as basic
from warrenmq.core.message.amqp10 import codes, fields, origin
from warrenmq.core.message.amqp10.decoder import ENCODED_TYPE, OFFSET_HEADER, MessageDecoder
from warrenmq.core.message.amqp10.reading import ValueReader, decode_value
from warrenmq.core.message.amqp10.values import Described, by_name, symbol, ulong
from warrenmq.core.message.amqp10.writing import (
    composite,
    write_count,
    write_descriptor,
    write_sized,
    write_value,
)
from warrenmq.core.message.message import ORIGIN_MQTT, Message, split_address
from warrenmq.core.message.tables import Field, find_field, split_table

# The headers in which RabbitMQ 3's plugin for AMQP 1.0 kept whole sections.
_OLD_PREFIX: Final = b"x-amqp-1.0-"
_OLD_SECTIONS: Final = {
    b"x-amqp-1.0-message-annotations": codes.MESSAGE_ANNOTATIONS,
    b"x-amqp-1.0-properties": codes.PROPERTIES,
    b"x-amqp-1.0-app-properties": codes.APPLICATION_PROPERTIES,
}
# The address gives these.
_ADDRESS_NAMES: Final = (b"x-exchange", b"x-routing-key")
# They hold what has properties of its own in AMQP 1.0.
_MQTT_HEADERS: Final = (b"x-reply-to-topic", b"x-correlation-id")
_ASCII_MAX_BYTES: Final = 4096
# A stream's offset, as a header and as an annotation, up to its eight bytes.
_OFFSET_ENTRY: Final = b"\x0fx-stream-offsetl"
_OFFSET_ANNOTATION: Final = b"\xa3\x0fx-stream-offset\x81"
_EMPTY_DATA: Final = b"\x00\x53\x75\xa0\x00"
# By their places in the properties section.
_PROPERTY_FLAGS: Final = [
    (0, basic.MESSAGE_ID),
    (4, basic.REPLY_TO),
    (5, basic.CORRELATION_ID),
    (6, basic.CONTENT_TYPE),
    (7, basic.CONTENT_ENCODING),
    (9, basic.TIMESTAMP),
    (10, basic.APP_ID),
]


@final
class _MapWriter:
    """The entries of a map, of which the first with each name counts."""

    def __init__(self, key_code: i64) -> None:
        self.out = BytesWriter()
        self.count: i64 = 0
        self._key_code = key_code
        self._names: set[bytes] = set()

    def add_field(self, name: bytes, field: Field) -> None:
        data = field.data
        if field.tag == "S" and len(data) <= _ASCII_MAX_BYTES and data.isascii() and 0 not in data:
            if self._add_key(name):
                write_sized(self.out, codes.STRING8, data)
        else:
            self.add(name, fields.value_of(field))

    def add(self, name: bytes, value: object) -> None:
        if self._add_key(name):
            write_value(self.out, value)

    def keep(self, name: bytes, entry: bytes) -> None:
        if name not in self._names:
            self.count += 2
            self.out.write(entry)

    def _add_key(self, name: bytes) -> bool:
        if name in self._names or name in _ADDRESS_NAMES:
            return False
        self._names.add(name)
        self.count += 2
        write_sized(self.out, self._key_code, name if name.isascii() else _as_text(name).encode())
        return True


def converted_origin(message: Message) -> bytes:
    """The origin that it would have had in AMQP 1.0, up to its first body section."""
    properties = message.properties
    is_mqtt = len(message.origin) != 0 and message.origin[0] == ORIGIN_MQTT
    annotations, application = _MapWriter(codes.SYMBOL8), _MapWriter(codes.STRING8)
    old: dict[int, object] = {}
    kind = basic.find_property(properties, basic.TYPE)
    if kind is not None:
        annotations.add(b"x-basic-type", _as_text(kind))
    for name, field in split_table(basic.headers_of(properties)):
        if name.startswith(_OLD_PREFIX) and _read_old_section(name, field, old):
            continue
        if is_mqtt and name in _MQTT_HEADERS:
            continue
        if name.startswith(b"x-"):
            _annotate(annotations, name, field)
        elif name == b"CC" and field.tag == "A":
            annotations.add_field(b"x-cc", field)
        elif field.tag not in "AF":
            application.add_field(name, field)
    _add_old_entries(annotations, old.get(codes.MESSAGE_ANNOTATIONS))
    _add_old_entries(application, old.get(codes.APPLICATION_PROPERTIES))
    bare = BytesWriter()
    _write_properties(
        bare, properties, _mqtt_values(message) if is_mqtt else old.get(codes.PROPERTIES)
    )
    if application.count:
        write_descriptor(bare, codes.APPLICATION_PROPERTIES)
        write_count(bare, codes.MAP8, application.count, len(application.out))
        bare.write(application.out.getvalue())
    flags: i64 = 0
    if basic.find_property(properties, basic.DELIVERY_MODE) == b"\2":
        flags |= origin.DURABLE
    priority = basic.find_property(properties, basic.PRIORITY)
    if priority is not None:
        flags |= origin.HAS_PRIORITY
    return origin.join_origin(
        flags,
        priority[0] if priority else 0,
        annotations.count,
        annotations.out.getvalue(),
        bare.getvalue(),
        b"",
    )


def has_encoded_body(message: Message) -> bool:
    """Whether it says that its body is sections of AMQP 1.0, and that is so."""
    if basic.find_property(message.properties, basic.TYPE) != ENCODED_TYPE:
        return False
    body = message.body
    try:
        MessageDecoder().read(body, 0, len(body))
    except ValueError:
        return False
    return ValueReader(body, 0, len(body)).descriptor(codes.SECTION_NAMES) >= codes.DATA


def add_new_headers(parts: origin.OriginParts, properties: bytes) -> None:
    """Put the headers that the broker has added or changed among the annotations."""
    if b"x-" not in properties:
        return
    headers = basic.headers_of(properties)
    if b"-death" in headers or b"x-delivery-count" in headers or b"x-shovelled" in headers:
        _merge_headers(parts, headers)
    elif headers[-len(_OFFSET_ENTRY) - 8 : -8] == _OFFSET_ENTRY:
        if OFFSET_HEADER in parts.annotations or OFFSET_HEADER in parts.bare:
            _merge_headers(parts, headers)
        else:
            parts.annotations += _OFFSET_ANNOTATION + headers[-8:]
            parts.count += 2


def _merge_headers(parts: origin.OriginParts, headers: bytes) -> None:
    section = parts.annotation_section()
    bodiless = section + parts.bare_metadata() + _EMPTY_DATA
    decoder = MessageDecoder()
    decoder.read(bodiless, 0, len(bodiless))
    original = {(n, f.tag, f.data) for n, f in split_table(basic.headers_of(decoder.properties))}
    added = _MapWriter(codes.SYMBOL8)
    for name, field in split_table(headers):
        if name.startswith(b"x-") and (name, field.tag, field.data) not in original:
            _annotate(added, name, field)
    reader = ValueReader(parts.annotations, 0, len(parts.annotations))
    while reader.at < reader.end:
        start = reader.at
        name = reader.content(reader.constructor())
        reader.skip()
        added.keep(name, parts.annotations[start : reader.at])
    parts.count, parts.annotations = added.count, added.out.getvalue()


def _annotate(annotations: _MapWriter, name: bytes, field: Field) -> None:
    if name == basic.RELEASES_HEADER:
        return
    deaths = fields.deaths_as_annotation(field) if name == b"x-death" else None
    if deaths is None:
        annotations.add_field(name, field)
    else:
        annotations.add(b"x-opt-deaths", deaths)


def _read_old_section(name: bytes, field: Field, old: dict[int, object]) -> bool:
    try:
        section = decode_value(field.data)
        MessageDecoder().read(field.data + _EMPTY_DATA, 0, len(field.data) + len(_EMPTY_DATA))
    except ValueError:
        return False
    code = _OLD_SECTIONS.get(name)
    if code is None or not isinstance(section, Described) or section.descriptor != ulong(code):
        return False
    old[code] = section.value
    return True


def _add_old_entries(entries: _MapWriter, old: object) -> None:
    for name, value in by_name(old).items():
        entries.add(name.encode(), value)


def _mqtt_values(message: Message) -> list[object]:
    """The first properties, of which the response topic and the correlation data fill two."""
    headers = basic.headers_of(message.properties)
    topic, long_data = find_field(headers, _MQTT_HEADERS[0]), find_field(headers, _MQTT_HEADERS[1])
    data = (
        long_data.data
        if long_data
        else basic.find_property(message.properties, basic.CORRELATION_ID)
    )
    reply_to: str | None = None
    if topic is not None:
        reply_to = fields.address_of_exchange(split_address(message.address)[0], topic.data)
    identifier = None if data is None else fields.identifier_of(data)
    return [None, None, None, None, reply_to, data if isinstance(identifier, str) else identifier]


def _write_properties(out: BytesWriter, properties: bytes, old: object) -> None:
    values: list[object] = [None] * len(codes.PROPERTY_NAMES)
    if isinstance(old, list):
        values[: len(old)] = old
    for index, flag in _PROPERTY_FLAGS:
        text = basic.find_property(properties, flag)
        if text is not None and values[index] is None:
            values[index] = _property_value(flag, text)
    # Only this one has been checked against the publisher's login.
    values[1] = basic.find_property(properties, basic.USER_ID)
    section = composite(codes.PROPERTIES, values)
    if section.value:
        write_value(out, section)


def _property_value(flag: int, text: bytes) -> object:
    if flag in (basic.MESSAGE_ID, basic.CORRELATION_ID):
        return fields.identifier_of(text)
    if flag == basic.REPLY_TO:
        return fields.address_of_queue(text)
    if flag == basic.TIMESTAMP:
        return fields.timestamp_of(text)
    return _as_text(text) if flag == basic.APP_ID else symbol(_as_text(text))


def _as_text(data: bytes) -> str:
    return data.decode("utf-8", "replace")
