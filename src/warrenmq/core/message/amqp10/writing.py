"""Writes the values of AMQP 1.0, each in its shortest form."""

import struct

from librt.strings import BytesWriter, write_u32_be
from mypy_extensions import i64, u8, u32

from warrenmq.core.message.amqp10 import codes
from warrenmq.core.message.amqp10.values import Described, TypedArray, kind_of, plain, ulong


def encode_value(value: object) -> bytes:
    out = BytesWriter()
    write_value(out, value)
    return out.getvalue()


def composite(code: int, fields: list[object]) -> Described:
    """A described list, without the nulls at its end."""
    count = len(fields)
    while count and fields[count - 1] is None:
        count -= 1
    return Described(ulong(code), fields[:count])


def write_value(out: BytesWriter, value: object) -> None:
    if isinstance(value, Described):
        out.append(codes.DESCRIBED)
        write_value(out, value.descriptor)
        write_value(out, value.value)
        return
    kind = kind_of(value)
    content = _content(kind, value)
    wide: i64 = codes.CONSTRUCTORS[kind][-1]
    # A boolean that is a `TypedValue` takes the form with a byte of its own.
    if isinstance(value, bool):
        out.append(u8(codes.TRUE if value else codes.FALSE))
    elif wide >= codes.LIST32:
        _write_compound(out, wide, content)
    elif wide >= codes.BINARY32:
        write_sized(out, wide & ~codes.WIDE, content)
    elif kind in ("uint", "ulong") and not any(content[:-1]):
        out.append(u8(codes.CONSTRUCTORS[kind][1 if content[-1] else 0]))
        out.write(content[-1:] if content[-1] else b"")
    else:
        out.append(u8(wide))
        out.write(content)


def write_sized(out: BytesWriter, short_code: i64, content: bytes) -> None:
    """A binary, a string or a symbol, by its constructor with a one-byte size."""
    write_size(out, short_code, len(content))
    out.write(content)


def write_size(out: BytesWriter, short_code: i64, size: i64) -> None:
    if size <= 0xFF:
        out.append(u8(short_code))
        out.append(u8(size))
    else:
        out.append(u8(short_code | codes.WIDE))
        write_u32(out, size)


def write_uint(out: BytesWriter, number: i64) -> None:
    out.append(codes.UINT32)
    write_u32(out, number)


def write_u32(out: BytesWriter, number: i64) -> None:
    """The low 32 bits, so that a serial number wraps."""
    write_u32_be(out, u32(number & 0xFFFFFFFF))


def write_descriptor(out: BytesWriter, code: i64) -> None:
    out.append(codes.DESCRIBED)
    out.append(codes.ULONG8)
    out.append(u8(code))


def write_count(out: BytesWriter, short_code: i64, count: i64, size: i64) -> None:
    """The start of a list or a map whose `count` items take `size` bytes."""
    if size < 0xFF and count <= 0xFF:
        write_size(out, short_code, size + 1)
        out.append(u8(count))
    else:
        out.append(u8(short_code | codes.WIDE))
        write_u32(out, size + 4)
        write_u32(out, count)


def _write_compound(out: BytesWriter, wide: i64, content: bytes) -> None:
    count: i64 = int.from_bytes(content[:4], "big")
    if count == 0 and wide == codes.LIST32:
        out.append(codes.LIST0)
    else:
        write_count(out, wide & ~codes.WIDE, count, len(content) - 4)
        out.write(content[4:])


def _content(kind: str, typed: object) -> bytes:
    """What follows the widest constructor of the type, and its size."""
    value = plain(typed)
    if isinstance(value, bytes):
        return value
    if isinstance(value, str):
        return value.encode("utf-8", "replace")
    if isinstance(value, int):
        width = 1 << ((codes.CONSTRUCTORS[kind][-1] >> 4) - 5)
        return int(value).to_bytes(width, "big", signed=kind in codes.SIGNED_KINDS)
    if isinstance(value, float):
        return struct.pack(">d" if kind == "double" else ">f", value)
    out = BytesWriter()
    if isinstance(value, list):
        write_u32(out, len(value))
        for item in value:
            write_value(out, item)
    elif isinstance(value, dict):
        write_u32(out, 2 * len(value))
        for key, item in value.items():
            write_value(out, key)
            write_value(out, item)
    elif isinstance(value, TypedArray):
        _write_items(out, value)
    return out.getvalue()


def _write_items(out: BytesWriter, array: TypedArray) -> None:
    write_u32(out, len(array.items))
    first = array.items[0] if array.items else None
    if isinstance(first, Described):
        out.append(codes.DESCRIBED)
        write_value(out, first.descriptor)
    wide: i64 = codes.CONSTRUCTORS[array.kind][-1]
    out.append(u8(wide))
    for item in array.items:
        content = _content(array.kind, item.value if isinstance(item, Described) else item)
        if wide >= codes.BINARY32:
            write_u32(out, len(content))
        out.write(content)
