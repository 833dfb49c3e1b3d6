"""A batch of messages, and its encoding on links and on disk.

Each message is a flags byte, then the fields that the flags call for, then its body. An address,
properties or origin equal to the previous message's are left out, which also saves allocating them.
"""

from typing import Final, final

from librt.strings import BytesWriter, read_i64_be, read_u32_be, write_i64_be, write_u32_be
from mypy_extensions import i64, u8, u32

from warrenmq.core.message.message import NO_TTL, OVERHEAD_BYTES, Message

# A larger body is held, sent and written once per node, however many queues it goes to.
SHARED_ABOVE_BYTES: Final = 4096

_PERSISTENT: Final = 1
_ADDRESS: Final = 2
_PROPERTIES: Final = 4
_PRIORITY: Final = 8
_TIMES: Final = 16
_HISTORY: Final = 32
_ORIGIN: Final = 64

# Bodies from this size on are copied once, by a join, instead of through a growing buffer.
_JOINED_FROM_BYTES: Final = 4096


@final
class MessageBatch:
    """A list of messages that is encoded at most once, however many links and files it goes to."""

    def __init__(self, messages: list[Message], encoded: bytes | None = None) -> None:
        self.messages = messages
        self._encoded = encoded
        self._weight: i64 = -1
        self._has_large = False

    def encoded(self) -> bytes:
        if self._encoded is None:
            self._encoded = b"".join(encode_parts(self.messages, 0, len(self.messages)))
        return self._encoded

    def parts(self) -> list[bytes]:
        """The encoding, with no copy made of a large body."""
        if self.has_large():
            return encode_parts(self.messages, 0, len(self.messages))
        return [self.encoded()]

    def weight(self) -> i64:
        if self._weight < 0:
            weight: i64 = 0
            for message in self.messages:
                weight += message.weight
                if message.size > SHARED_ABOVE_BYTES:
                    self._has_large = True
            self._weight = weight
        return self._weight

    def size(self) -> i64:
        """About how long the encoding is, without making it."""
        return self.weight() - (OVERHEAD_BYTES - 5) * len(self.messages)

    def has_large(self) -> bool:
        return self.weight() > SHARED_ABOVE_BYTES and self._has_large

    def large_positions(self) -> list[int]:
        return [at for at, message in enumerate(self.messages) if message.size > SHARED_ABOVE_BYTES]

    def without_bodies(self, positions: list[int]) -> "MessageBatch":
        messages = list(self.messages)
        for position in positions:
            messages[position] = messages[position].with_body(b"")
        return MessageBatch(messages)


def decode_message_batch(data: bytes) -> MessageBatch:
    """Raises ValueError if `data` is not a whole message batch."""
    try:
        return MessageBatch(_decode(data), data)
    except IndexError:
        raise ValueError("a message is cut short") from None


def encode_parts(messages: list[Message], start: i64, end: i64) -> list[bytes]:
    """Encode some of a batch. A large body is a part of its own, and is not copied."""
    parts: list[bytes] = []
    out = BytesWriter()
    address = properties = origin = b""
    if start:
        before = messages[start - 1]
        address, properties, origin = before.address, before.properties, before.origin
    for position in range(start, end):
        message = messages[position]
        flags: i64 = _PERSISTENT if message.persistent else 0
        if message.address is not address and message.address != address:
            flags |= _ADDRESS
        if message.properties != properties:
            flags |= _PROPERTIES
        if message.priority:
            flags |= _PRIORITY
        if message.ttl_ms != NO_TTL or message.expires_at_ms:
            flags |= _TIMES
        if len(message.history) != 0:
            flags |= _HISTORY
        if message.origin is not origin and message.origin != origin:
            flags |= _ORIGIN
        out.append(u8(flags))
        if flags & _ADDRESS:
            address = message.address
            _write_sized(out, address)
        if flags & _PROPERTIES:
            properties = message.properties
            _write_sized(out, properties)
        if flags & _PRIORITY:
            out.append(u8(message.priority))
        if flags & _TIMES:
            write_i64_be(out, message.ttl_ms)
            write_i64_be(out, message.expires_at_ms)
        if flags & _HISTORY:
            _write_sized(out, message.history)
        if flags & _ORIGIN:
            origin = message.origin
            _write_sized(out, origin)
        write_u32_be(out, u32(message.size))
        if message.size < _JOINED_FROM_BYTES:
            out.write(message.body)
        else:
            parts += [out.getvalue(), message.body]
            out.truncate(0)
    parts.append(out.getvalue())
    return parts


def _write_sized(out: BytesWriter, field: bytes) -> None:
    write_u32_be(out, u32(len(field)))
    out.write(field)


def _decode(data: bytes) -> list[Message]:
    messages: list[Message] = []
    address = properties = origin = b""
    at: i64 = 0
    size: i64 = len(data)
    while at < size:
        flags: i64 = data[at]
        at += 1
        if flags & _ADDRESS:
            address = _read_sized(data, at)
            at += 4 + len(address)
        if flags & _PROPERTIES:
            properties = _read_sized(data, at)
            at += 4 + len(properties)
        priority: i64 = 0
        if flags & _PRIORITY:
            priority = data[at]
            at += 1
        ttl_ms: i64 = NO_TTL
        expires_at_ms: i64 = 0
        if flags & _TIMES:
            ttl_ms = read_i64_be(data, at)
            expires_at_ms = read_i64_be(data, at + 8)
            at += 16
        history = b""
        if flags & _HISTORY:
            history = _read_sized(data, at)
            at += 4 + len(history)
        if flags & _ORIGIN:
            origin = _read_sized(data, at)
            at += 4 + len(origin)
        body = _read_sized(data, at)
        at += 4 + len(body)
        persistent = flags & _PERSISTENT != 0
        message = Message(address, properties, body, persistent, priority, ttl_ms, history, origin)
        message.expires_at_ms = expires_at_ms
        messages.append(message)
    return messages


def _read_sized(data: bytes, at: i64) -> bytes:
    end = at + 4 + i64(read_u32_be(data, at))
    if end > len(data):
        raise IndexError
    return data[at + 4 : end]
