"""`Message.origin` of a message that came in AMQP 1.0: all of it that its body does not hold.

    tag, flags, priority                        one byte each
    annotations' count and size, bare size      four bytes each, unless the flags say `SMALL`
    the entries of the message annotations      without x-exchange and x-routing-key
    the bare message, up to `Message.body`      properties, application properties, a data's size
    what follows `Message.body`                 a footer

With `SPLIT`, the body is several data sections joined, and the last part has, for each, the size
of its start, its start and the size of its content. The footer comes after a size of 0.

The header section is not kept, as each delivery has its own. This layout is stored.
"""

from typing import Final, final

from librt.strings import BytesWriter, read_u32_be
from mypy_extensions import i64, u8

from warrenmq.core.message.amqp10 import codes
from warrenmq.core.message.amqp10.reading import ValueReader
from warrenmq.core.message.amqp10.writing import write_count, write_descriptor, write_u32
from warrenmq.core.message.message import ORIGIN_AMQP10

DURABLE: Final = 1
HAS_PRIORITY: Final = 2
SPLIT: Final = 4
# The count and the sizes are one byte each.
SMALL: Final = 8


def is_amqp10(origin: bytes) -> bool:
    return len(origin) != 0 and origin[0] == ORIGIN_AMQP10


def join_origin(
    flags: i64, priority: i64, count: i64, annotations: bytes, bare: bytes, rest: bytes
) -> bytes:
    is_small = count | len(annotations) | len(bare) <= 0xFF
    out = BytesWriter()
    out.append(ORIGIN_AMQP10)
    out.append(u8(flags | SMALL if is_small else flags))
    out.append(u8(priority))
    if is_small:
        out.append(u8(count))
        out.append(u8(len(annotations)))
        out.append(u8(len(bare)))
    else:
        write_u32(out, count)
        write_u32(out, len(annotations))
        write_u32(out, len(bare))
    out.write(annotations)
    out.write(bare)
    out.write(rest)
    return out.getvalue()


@final
class OriginParts:
    """The parts of the last origin that was `read`."""

    def __init__(self) -> None:
        self.flags: i64 = 0
        self.priority: i64 = 0
        # Of keys and values.
        self.count: i64 = 0
        self.annotations = b""
        self.bare = b""
        self._rest = b""

    def read(self, origin: bytes) -> None:
        self.flags = origin[1]
        self.priority = origin[2]
        at: i64 = 6
        self.count = origin[3]
        annotations_size: i64 = origin[4]
        bare_size: i64 = origin[5]
        if not self.flags & SMALL:
            at = 15
            self.count = i64(read_u32_be(origin, 3))
            annotations_size = i64(read_u32_be(origin, 7))
            bare_size = i64(read_u32_be(origin, 11))
        bare_at = at + annotations_size
        self.annotations = origin[at:bare_at]
        self.bare = origin[bare_at : bare_at + bare_size]
        self._rest = origin[bare_at + bare_size :]

    def annotation_section(self) -> bytes:
        out = BytesWriter()
        write_descriptor(out, codes.MESSAGE_ANNOTATIONS)
        write_count(out, codes.MAP8, self.count, len(self.annotations))
        out.write(self.annotations)
        return out.getvalue()

    def bare_metadata(self) -> bytes:
        """The sections of the properties and of the application properties."""
        reader = ValueReader(self.bare, 0, len(self.bare))
        end: i64 = 0
        while end < reader.end and reader.descriptor(codes.SECTION_NAMES) < codes.DATA:
            reader.skip()
            end = reader.at
        return self.bare[:end]

    def after_bare(self, body: bytes) -> bytes:
        """The rest of the encoded message, which is nearly always `body` itself."""
        rest = self._rest
        if not self.flags & SPLIT:
            return body + rest if rest else body
        parts: list[bytes] = []
        at: i64 = 0
        taken: i64 = 0
        while rest[at] != 0:
            size_at: i64 = at + 1 + rest[at]
            size = i64(read_u32_be(rest, size_at))
            parts.append(rest[at + 1 : size_at])
            parts.append(body[taken : taken + size])
            taken += size
            at = size_at + 4
        parts.append(rest[at + 1 :])
        return b"".join(parts)
