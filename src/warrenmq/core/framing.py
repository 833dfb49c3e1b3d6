"""The framing of payloads on a connection between nodes.

A frame is a topic byte, a 32-bit length and that many bytes. A long payload is cut into frames
that have the topic's top bit set on all but the last, so that urgent ones can pass between them.
"""

from collections import deque
from io import BytesIO
from typing import Final, final

from librt.strings import BytesWriter, read_u32_be, write_u32_be
from mypy_extensions import i64, u8, u32

# An urgent payload waits behind at most about this much, beyond what the sockets hold already.
BATCH_BYTES: Final = 256 * 1024
# Room for the largest message that can be configured, 512 MiB, in a batch. More ends the link.
PAYLOAD_MAX_BYTES: Final = 1024 * 1024 * 1024

# A topic always uses the same lane. Urgent payloads go first. While bulk ones wait, calls get a
# fixed share of each batch, so that a large listing and a flood of messages both move.
URGENT: Final = 0
CALLS: Final = 1
BULK: Final = 2
CALLS_SHARE_BYTES: Final = BATCH_BYTES // 4

# A longer payload grows in place: a join would hold it twice, and copy it all in one turn.
JOINED_MAX_BYTES: Final = 4 * 1024 * 1024
# About what a piece takes besides its bytes.
_PIECE_WEIGHT: Final = 512

_HEADER_BYTES: Final = 5
_MORE: Final = 0x80


class ProtocolError(Exception):
    """The other side sent something that this version does not understand."""


@final
class _Lane:
    def __init__(self) -> None:
        self.payloads: deque[tuple[int, bytes]] = deque()
        self.count: i64 = 0
        # How much of the first payload has been taken.
        self._taken: i64 = 0

    def take(self, parts: list[bytes | memoryview], room: i64) -> i64:
        """Add frames to `parts` until they fill `room`. Returns how much of it they used."""
        used: i64 = 0
        while self.count and used < room:
            topic, payload = self.payloads.popleft()
            start = self._taken
            size: i64 = len(payload) - start
            if size > room - used:
                self.payloads.appendleft((topic, payload))
                size = room - used
                self._taken += size
                topic |= _MORE
            else:
                self._taken = 0
                self.count -= 1
            parts.append(_header(topic, size))
            is_whole = size == len(payload)
            parts.append(payload if is_whole else memoryview(payload)[start : start + size])
            used += _HEADER_BYTES + size
        return used


@final
class PayloadQueue:
    """Payloads that wait for the socket, in three lanes."""

    def __init__(self) -> None:
        self._urgent, self._calls, self._bulk = _Lane(), _Lane(), _Lane()
        self._lanes = [self._urgent, self._calls, self._bulk]

    def __bool__(self) -> bool:
        return self._bulk.count + self._urgent.count + self._calls.count != 0

    def add(self, topic: int, payload: bytes, lane: int) -> None:
        chosen = self._lanes[lane]
        chosen.payloads.append((topic, payload))
        chosen.count += 1

    def take_batch(self) -> bytes:
        parts: list[bytes | memoryview] = []
        room: i64 = BATCH_BYTES
        room -= self._urgent.take(parts, room)
        room -= self._calls.take(parts, min(room, CALLS_SHARE_BYTES) if self._bulk.count else room)
        self._bulk.take(parts, room)
        return b"".join(parts)


@final
class _PartialPayload:
    """A payload's pieces so far. They are copied once, by a join, unless it is very long."""

    def __init__(self) -> None:
        self.size: i64 = 0
        self._pieces: list[memoryview] = []
        self._weight: i64 = 0
        self._grown: BytesIO | None = None

    def add(self, piece: memoryview) -> None:
        self.size += len(piece)
        if self._grown is not None:
            self._grown.write(piece)
            return
        self._pieces.append(piece)
        self._weight += len(piece) + _PIECE_WEIGHT
        if self._weight > JOINED_MAX_BYTES:
            self._grown = BytesIO()
            self._grown.writelines(self._pieces)
            self._pieces = []

    def whole(self) -> bytes:
        return b"".join(self._pieces) if self._grown is None else self._grown.getvalue()


@final
class Reassembler:
    """Turns the stream back into payloads, however it was cut."""

    def __init__(self, payload_max_bytes: int = PAYLOAD_MAX_BYTES) -> None:
        self._payload_max_bytes: i64 = payload_max_bytes
        self._partial_header = b""
        self._tag: i64 = 0
        self._missing: i64 = 0
        self._partial: dict[int, _PartialPayload] = {}

    def feed(self, data: bytes) -> list[tuple[int, bytes]]:
        """The topic and content of each payload that `data` completes."""
        if len(self._partial_header) != 0:
            data, self._partial_header = self._partial_header + data, b""
        payloads: list[tuple[int, bytes]] = []
        at: i64 = 0
        end: i64 = len(data)
        while at < end:
            if not self._missing:
                if end - at < _HEADER_BYTES:
                    self._partial_header = data[at:]
                    break
                self._begin_frame(data[at], i64(read_u32_be(data, at + 1)))
                at += _HEADER_BYTES
            start = at
            at = min(end, start + self._missing)
            self._missing -= at - start
            topic: int = self._tag & ~_MORE
            is_last = not self._missing and not self._tag & _MORE
            partial = self._partial.get(topic)
            if partial is None:
                if is_last:
                    payloads.append((topic, data[start:at]))
                    continue
                partial = self._partial[topic] = _PartialPayload()
            partial.add(memoryview(data)[start:at])
            if is_last:
                payloads.append((topic, self._partial.pop(topic).whole()))
        return payloads

    def _begin_frame(self, tag: i64, length: i64) -> None:
        self._tag, self._missing = tag, length
        partial = self._partial.get(tag & ~_MORE)
        if length + (0 if partial is None else partial.size) > self._payload_max_bytes:
            raise ProtocolError(f"a payload is larger than {self._payload_max_bytes} bytes")


def _header(tag: i64, length: i64) -> bytes:
    out = BytesWriter()
    out.append(u8(tag))
    write_u32_be(out, u32(length))
    return out.getvalue()
