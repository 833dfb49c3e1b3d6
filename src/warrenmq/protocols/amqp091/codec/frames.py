"""Frames: their layout, and how the broker's own are written.

A frame is its type (1 byte), its channel (2), its payload's size (4), the payload and an end mark.
"""

from typing import Final

from librt.strings import BytesWriter, write_i64_be, write_u16_be, write_u32_be
from mypy_extensions import i64, u8, u16, u32

from warrenmq.protocols.amqp091.codec.methods import BASIC_CLASS

PROTOCOL_HEADER: Final = b"AMQP\x00\x00\x09\x01"

METHOD: Final = 1
HEADER: Final = 2
BODY: Final = 3
HEARTBEAT: Final = 8
FRAME_END: Final = 0xCE

# Bytes before the payload, and bytes around it.
PAYLOAD_AT: Final = 7
OVERHEAD: Final = 8
# In a content header, the class, an unused weight and the body's size precede the properties.
BODY_SIZE_AT: Final = 4
PROPERTIES_AT: Final = 12

# The smallest frame_max that the specification lets either side ask for.
FRAME_MIN_BYTES: Final = 4096


def begin_frame(out: BytesWriter, kind: i64, channel: i64, size: i64) -> None:
    out.append(u8(kind))
    write_u16_be(out, u16(channel))
    write_u32_be(out, u32(size))


def write_frame(out: BytesWriter, kind: i64, channel: i64, payload: bytes) -> None:
    begin_frame(out, kind, channel, len(payload))
    out.write(payload)
    out.append(FRAME_END)


def write_method(out: BytesWriter, channel: i64, method: i64, arguments: bytes) -> None:
    begin_frame(out, METHOD, channel, 4 + len(arguments))
    write_u32_be(out, u32(method))
    out.write(arguments)
    out.append(FRAME_END)


def write_content_header(out: BytesWriter, channel: i64, properties: bytes, body_size: i64) -> None:
    """Always one frame, even past `frame_max`: the protocol has no way to split it."""
    begin_frame(out, HEADER, channel, PROPERTIES_AT + len(properties))
    write_u32_be(out, BASIC_CLASS << 16)
    write_i64_be(out, body_size)
    out.write(properties)
    out.append(FRAME_END)
