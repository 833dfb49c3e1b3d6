"""The framing of payloads on a connection between nodes.

A frame is a topic byte, a 32-bit length and that many bytes. A long payload is cut into frames
that have the topic's top bit set on all but the last, so that urgent ones can pass between them.
"""

import struct
from collections import deque
from io import BytesIO
from typing import Final

from warrenmq.server.links.errors import ProtocolError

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

_HEADER: Final = struct.Struct(">BI")
_MORE: Final = 0x80


class PayloadQueue:
    """Payloads that wait for the socket, in three lanes."""

    def __init__(self) -> None:
        self._lanes: list[deque[tuple[int, bytes | memoryview]]] = [deque(), deque(), deque()]
        self._urgent, self._calls, self._bulk = self._lanes

    def __bool__(self) -> bool:
        return bool(self._bulk or self._urgent or self._calls)

    def add(self, topic: int, payload: bytes, lane: int) -> None:
        self._lanes[lane].append((topic, payload))

    def take_batch(self) -> bytes:
        parts: list[bytes | memoryview] = []
        room = BATCH_BYTES
        for lane in self._lanes:
            if not lane:
                continue
            kept = max(room - CALLS_SHARE_BYTES, 0) if lane is self._calls and self._bulk else 0
            while lane and room > kept:
                topic, payload = lane.popleft()
                if len(payload) > room - kept:
                    view = memoryview(payload)
                    lane.appendleft((topic, view[room - kept :]))
                    topic, payload = topic | _MORE, view[: room - kept]
                parts += (_HEADER.pack(topic, len(payload)), payload)
                room -= _HEADER.size + len(payload)
        return b"".join(parts)


class Reassembler:
    """Turns the stream back into payloads, however it was cut. A long one grows in place."""

    def __init__(self, payload_max_bytes: int = PAYLOAD_MAX_BYTES) -> None:
        self._payload_max_bytes = payload_max_bytes
        self._partial_header = b""
        self._tag = 0
        self._missing = 0
        self._pieces: dict[int, BytesIO] = {}
        self._sizes: dict[int, int] = {}

    def feed(self, data: bytes) -> list[tuple[int, bytes]]:
        """The topic and content of each payload that `data` completes."""
        if self._partial_header:
            data, self._partial_header = self._partial_header + data, b""
        payloads = []
        offset, end = 0, len(data)
        while offset < end:
            if not self._missing:
                if end - offset < _HEADER.size:
                    self._partial_header = data[offset:]
                    break
                self._tag, self._missing = _HEADER.unpack_from(data, offset)
                offset += _HEADER.size
                self._admit(self._tag & ~_MORE, self._missing)
            piece = data[offset : offset + self._missing]
            offset += len(piece)
            self._missing -= len(piece)
            topic = self._tag & ~_MORE
            if self._missing or self._tag & _MORE:
                if topic not in self._pieces:
                    self._pieces[topic] = BytesIO()
                self._pieces[topic].write(piece)
                continue
            del self._sizes[topic]
            if topic in self._pieces:
                self._pieces[topic].write(piece)
                piece = self._pieces.pop(topic).getvalue()
            payloads.append((topic, piece))
        return payloads

    def _admit(self, topic: int, length: int) -> None:
        size = self._sizes[topic] = self._sizes.get(topic, 0) + length
        if size > self._payload_max_bytes:
            raise ProtocolError(f"a payload is larger than {self._payload_max_bytes} bytes")
