"""The entries of a chunk: single messages, and sub-batches that a publisher has packed."""

import zlib
from typing import Final, final

from librt.strings import read_u32_be
from mypy_extensions import i64

from warrenmq.core.streams.chunks import CHUNK_HEADER_BYTES, Chunk

# What a sub-batch may hold once it is unpacked, for a reader that takes single messages.
UNPACKED_MAX_BYTES: Final = 16 * 1024 * 1024

_SUB_BATCH: Final = 0x80
_SUB_BATCH_HEADER_BYTES: Final = 11
_GZIP: Final = 1
_CODECS: Final = {2: "Snappy", 3: "LZ4", 4: "Zstandard"}


def end_of_entry(entries: bytes, at: i64) -> i64:
    if entries[at] & _SUB_BATCH:
        return at + _SUB_BATCH_HEADER_BYTES + i64(read_u32_be(entries, at + 7))
    return at + 4 + i64(read_u32_be(entries, at))


def records_in_entry(entries: bytes, at: i64) -> i64:
    return entries[at + 1] << 8 | entries[at + 2] if entries[at] & _SUB_BATCH else 1


def is_well_framed(entries: bytes, count: int, records: int) -> bool:
    """Whether it is exactly so many entries, with so many messages."""
    at: i64 = 0
    for _ in range(count):
        is_batch = at < len(entries) and entries[at] & _SUB_BATCH
        if at + (_SUB_BATCH_HEADER_BYTES if is_batch else 4) > len(entries):
            return False
        records -= records_in_entry(entries, at)
        at = end_of_entry(entries, at)
    return at == len(entries) and records == 0


@final
class ChunkMessages:
    """Takes a chunk apart, from the message at `first_offset` on."""

    def __init__(self, chunk: Chunk, first_offset: i64) -> None:
        self._data = chunk.data
        self._at: i64 = CHUNK_HEADER_BYTES
        # Of the next message.
        self.offset: i64 = chunk.first_offset
        # The sub-batch that is being read, and how many of its messages are left.
        self._batch = b""
        self._batch_at: i64 = 0
        self._batch_left: i64 = 0
        # So far. Unpacking is work, however few messages come of it.
        self.unpacked_bytes: i64 = 0
        data = self._data
        while self._at < len(data):
            records = records_in_entry(data, self._at)
            if self.offset + records > first_offset:
                break
            self.offset += records
            self._at = end_of_entry(data, self._at)

    def held_bytes(self) -> i64:
        return len(self._data) + len(self._batch)

    def take(self) -> bytes | None:
        """None at the end. Raises `ValueError` for a sub-batch that cannot be unpacked."""
        data = self._data
        while not self._batch_left:
            at = self._at
            if at >= len(data):
                return None
            self._at = end_of_entry(data, at)
            if not data[at] & _SUB_BATCH:
                self.offset += 1
                return data[at + 4 : self._at]
            self._batch_left = records_in_entry(data, at)
            if self._batch_left:
                packed = data[at + _SUB_BATCH_HEADER_BYTES : self._at]
                self._batch, self._batch_at = _unpacked(data[at] >> 4 & 7, packed), 0
                self.unpacked_bytes += len(self._batch)
        start = self._batch_at + 4
        if start <= len(self._batch):
            self._batch_at = start + i64(read_u32_be(self._batch, start - 4))
        if max(start, self._batch_at) > len(self._batch):
            raise ValueError("a sub-batch has fewer messages than it says")
        self._batch_left -= 1
        self.offset += 1
        return self._batch[start : self._batch_at]


def _unpacked(codec: int, packed: bytes) -> bytes:
    if not codec:
        return packed
    if codec != _GZIP:
        name = _CODECS.get(codec, f"codec {codec}")
        raise ValueError(f"a sub-batch is compressed with {name}, which only stream clients read")
    try:
        unpacked = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(
            packed, UNPACKED_MAX_BYTES + 1
        )
    except zlib.error:
        raise ValueError("a sub-batch is not valid gzip") from None
    if len(unpacked) > UNPACKED_MAX_BYTES:
        raise ValueError(f"a sub-batch unpacks to more than {UNPACKED_MAX_BYTES} bytes")
    return unpacked
