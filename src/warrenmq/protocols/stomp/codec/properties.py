"""A SEND frame's headers as a message's properties, and those as a MESSAGE frame's headers."""

from typing import Final

from librt.strings import BytesWriter, read_u16_be, read_u32_be, write_u32_be
from mypy_extensions import i64, u8, u32

from warrenmq.core.message import properties as flags
from warrenmq.core.message.message import NAME_MAX_BYTES
from warrenmq.core.message.tables import split_table
from warrenmq.protocols.stomp.codec.destinations import reply_destination
from warrenmq.protocols.stomp.codec.errors import StompError, shown
from warrenmq.protocols.stomp.codec.frames import Frame, header_line, number_in

# In the order of their encoding. The table of headers has no name: it takes all that are not here.
_PROPERTIES: Final[list[tuple[int, bytes]]] = [
    (flags.CONTENT_TYPE, b"content-type"),
    (flags.CONTENT_ENCODING, b"content-encoding"),
    (flags.HEADERS, b""),
    (flags.DELIVERY_MODE, b"persistent"),
    (flags.PRIORITY, b"priority"),
    (flags.CORRELATION_ID, b"correlation-id"),
    (flags.REPLY_TO, b"reply-to"),
    (flags.EXPIRATION, b"expiration"),
    (flags.MESSAGE_ID, b"amqp-message-id"),
    (flags.TIMESTAMP, b"timestamp"),
    (flags.TYPE, b"type"),
    (flags.USER_ID, b"user-id"),
    (flags.APP_ID, b"app-id"),
]
_FLAG_OF: Final = {name: flag for flag, name in _PROPERTIES if name}
# The broker's word on these must not be shadowed by a publisher's header.
_RESERVED: Final = {
    b"ack",
    b"content-length",
    b"destination",
    b"message-id",
    b"redelivered",
    b"subscription",
    b"user-id",
}
_LONG_STRING: Final = 0x53
_PERSISTENT: Final = 2


def properties_of(frame: Frame, reply_queue: bytes) -> bytes:
    """`reply_queue`, unless it is empty, takes the place of the header reply-to."""
    table = BytesWriter()
    present: i64 = flags.HEADERS
    for name, value in frame.headers.items():
        if name in _FLAG_OF:
            present |= _FLAG_OF[name]
        elif name != b"destination":
            _write_short(table, name, name)
            table.append(_LONG_STRING)
            write_u32_be(table, u32(len(value)))
            table.write(value)
    if present & flags.DELIVERY_MODE and not frame.flag(b"persistent", False):
        present &= ~flags.DELIVERY_MODE
    out = BytesWriter()
    out.append(u8(present >> 8))
    out.append(u8(present & 0xFF))
    for flag, name in _PROPERTIES:
        if not present & flag:
            continue
        if flag == flags.HEADERS:
            write_u32_be(out, u32(len(table)))
            out.write(table.getvalue())
        elif flag == flags.DELIVERY_MODE:
            out.append(_PERSISTENT)
        elif flag == flags.PRIORITY:
            out.append(u8(number_in(name, frame.headers[name], 0, 255)))
        elif flag == flags.TIMESTAMP:
            out.write(number_in(name, frame.headers[name], 0, 2**64 - 1).to_bytes(8, "big"))
        elif flag == flags.REPLY_TO and reply_queue:
            _write_short(out, name, reply_queue)
        else:
            _write_short(out, name, frame.headers[name])
    return out.getvalue()


def header_lines(properties: bytes) -> bytes:
    """As in RabbitMQ, the table's entries come first, and only its strings and wider integers."""
    present = i64(read_u16_be(properties, 0))
    at: i64 = 2
    from_table: list[bytes] = []
    lines: list[bytes] = []
    for flag, name in _PROPERTIES:
        if not present & flag:
            continue
        start = at
        if flag == flags.HEADERS:
            at += 4 + i64(read_u32_be(properties, at))
            _add_table(from_table, properties[start + 4 : at])
        elif flag & flags.NUMBER_PROPERTIES:
            at += 8 if flag == flags.TIMESTAMP else 1
            number = int.from_bytes(properties[start:at], "big")
            is_true = flag == flags.DELIVERY_MODE and number == _PERSISTENT
            _add(lines, name, b"true" if is_true else b"%d" % number)
        else:
            at += 1 + properties[at]
            _add(lines, name, properties[start + 1 : at])
    return b"".join(from_table + lines)


def _add_table(lines: list[bytes], table: bytes) -> None:
    for name, field in split_table(table):
        if name in _RESERVED:
            continue
        if field.tag == "S":
            _add(lines, name, field.data)
        elif field.tag in "IlL":
            _add(lines, name, b"%d" % field.integer())


def _add(lines: list[bytes], name: bytes, value: bytes) -> None:
    line = header_line(name, reply_destination(value) if name == b"reply-to" else value)
    # A NUL has no escape. Clients would end the frame there, and read the body as further frames.
    if b"\0" not in line:
        lines.append(line)


def _write_short(out: BytesWriter, header: bytes, text: bytes) -> None:
    if len(text) > NAME_MAX_BYTES:
        what = "A header's name" if text is header else f"'{shown(header)}'"
        raise StompError("Invalid header", f"{what} may be {NAME_MAX_BYTES} bytes at most.\n")
    out.append(u8(len(text)))
    out.write(text)
