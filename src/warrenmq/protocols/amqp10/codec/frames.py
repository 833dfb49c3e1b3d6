"""The layout of frames, and the performatives that are written for each message."""

from typing import Final

from librt.strings import BytesWriter, write_i64_be
from mypy_extensions import i64, u8

from warrenmq.core.message.amqp10 import codes
from warrenmq.core.message.amqp10.writing import (
    encode_value,
    write_count,
    write_descriptor,
    write_u32,
    write_uint,
)

SASL_HEADER: Final = b"AMQP\x03\x01\x00\x00"
AMQP_HEADER: Final = b"AMQP\x00\x01\x00\x00"
HEADER_BYTES: Final = 8
FRAME_MIN_BYTES: Final = 512
EMPTY_FRAME: Final = b"\x00\x00\x00\x08\x02\x00\x00\x00"
# Of counts and ids, which wrap.
SERIAL_MASK: Final = 0xFFFF_FFFF

AMQP_FRAME: Final = 0
SASL_FRAME: Final = 1

# How a sender and a receiver settle.
UNSETTLED: Final = 0
SETTLED: Final = 1
MIXED: Final = 2
SETTLE_MODE_NAMES: Final = ("unsettled", "settled", "mixed")
SETTLES_SECOND: Final = 1

OPEN: Final = 0x10
BEGIN: Final = 0x11
ATTACH: Final = 0x12
FLOW: Final = 0x13
TRANSFER: Final = 0x14
DISPOSITION: Final = 0x15
DETACH: Final = 0x16
END: Final = 0x17
CLOSE: Final = 0x18
RECEIVED: Final = 0x23
ACCEPTED: Final = 0x24
REJECTED: Final = 0x25
RELEASED: Final = 0x26
MODIFIED: Final = 0x27
SOURCE: Final = 0x28
TARGET: Final = 0x29
COORDINATOR: Final = 0x30
SASL_MECHANISMS: Final = 0x40
SASL_INIT: Final = 0x41
SASL_CHALLENGE: Final = 0x42
SASL_RESPONSE: Final = 0x43
SASL_OUTCOME: Final = 0x44
_PERFORMATIVES: Final = "open begin attach flow transfer disposition detach end close"
_STATES_AND_TERMINI: Final = "received accepted rejected released modified source target"
DESCRIPTOR_NAMES: Final = {
    f"amqp:{name}:list".encode(): first + index
    for first, names in [
        (OPEN, _PERFORMATIVES),
        (RECEIVED, _STATES_AND_TERMINI),
        (COORDINATOR, "coordinator"),
        (SASL_MECHANISMS, "sasl-mechanisms sasl-init sasl-challenge sasl-response sasl-outcome"),
    ]
    for index, name in enumerate(names.split())
}

# A transfer's frame before its payload: the header, a descriptor, a list's start and six fields.
_TRANSFER_FIELDS_BYTES: Final = 23
TRANSFER_BYTES: Final = HEADER_BYTES + 6 + _TRANSFER_FIELDS_BYTES
_DISPOSITION_FIELDS_BYTES: Final = 16


def frame(channel: i64, performative: object, kind: i64 = AMQP_FRAME) -> bytes:
    out, body = BytesWriter(), encode_value(performative)
    _write_header(out, kind, channel, HEADER_BYTES + len(body))
    out.write(body)
    return out.getvalue()


def write_transfer(
    out: BytesWriter,
    channel: i64,
    handle: i64,
    delivery: i64,
    settled: bool,
    more: bool,
    payload_size: i64,
) -> None:
    """`delivery` counts the session's deliveries. It is the tag, and its low bits are the id."""
    _write_header(out, AMQP_FRAME, channel, TRANSFER_BYTES + payload_size)
    write_descriptor(out, TRANSFER)
    write_count(out, codes.LIST8, 6, _TRANSFER_FIELDS_BYTES)
    write_uint(out, handle)
    write_uint(out, delivery)
    out.append(codes.BINARY8)
    out.append(8)
    write_i64_be(out, delivery)
    out.append(codes.UINT0)
    out.append(u8(codes.TRUE if settled else codes.FALSE))
    out.append(u8(codes.TRUE if more else codes.FALSE))


def write_disposition(
    out: BytesWriter, channel: i64, is_receiver: bool, first: i64, last: i64, outcome: i64
) -> None:
    """One that settles, with an outcome that has no fields."""
    _write_header(out, AMQP_FRAME, channel, HEADER_BYTES + 6 + _DISPOSITION_FIELDS_BYTES)
    write_descriptor(out, DISPOSITION)
    write_count(out, codes.LIST8, 5, _DISPOSITION_FIELDS_BYTES)
    out.append(u8(codes.TRUE if is_receiver else codes.FALSE))
    write_uint(out, first)
    write_uint(out, last)
    out.append(codes.TRUE)
    write_descriptor(out, outcome)
    out.append(codes.LIST0)


def serial_difference(later: i64, earlier: i64) -> i64:
    """Negative if `later` is in fact the earlier of two numbers that wrap."""
    difference = (later - earlier) & SERIAL_MASK
    return difference if difference <= SERIAL_MASK >> 1 else difference - SERIAL_MASK - 1


def _write_header(out: BytesWriter, kind: i64, channel: i64, size: i64) -> None:
    write_u32(out, size)
    write_u32(out, 2 << 24 | kind << 16 | channel)
