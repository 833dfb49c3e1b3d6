"""The records of a stream's log. Each wraps one chunk, as the stream protocol sends it.

A record's *position* is the number of bytes before it since the stream began. Every copy has the
same bytes at the same position, up to where their epochs differ.
"""

import struct
from typing import Final, final
from zlib import crc32

from crc32c import crc32c
from librt.strings import read_i64_be, read_u32_be
from mypy_extensions import i64

from warrenmq.core.log.records import StorageError

# The kinds of record. The others hold no messages, and take no offsets.
MESSAGES: Final = 0
TRACKING: Final = 1
SNAPSHOT: Final = 2
# A snapshot that begins a new file.
SEGMENT: Final = 3
# Stands for bytes that no copy has intact, so that later records keep their positions.
FILLER: Final = 4

HEAD_BYTES: Final = 64
CHUNK_HEADER_BYTES: Final = 48
ENTRIES_MAX: Final = 0xFFFF

_VERSION: Final = 1
_CHUNK_AT: Final = HEAD_BYTES - CHUNK_HEADER_BYTES
_CHUNK_MAGIC: Final = 0x50
# All of the head but its own checksum: see docs/internals/streams.md.
_FIELDS: Final = struct.Struct(">IIBBBxBxHIqQQII8x")


@final
class Chunk:
    """Committed messages, ready for a reader. `data` is the chunk's header and its entries."""

    def __init__(self, data: bytes) -> None:
        self.data = data
        self.records: i64 = i64(read_u32_be(data, 4))
        self.timestamp_ms: i64 = read_i64_be(data, 8)
        self.epoch: i64 = read_i64_be(data, 16)
        self.first_offset: i64 = read_i64_be(data, 24)


@final
class RecordHead:
    """The fixed part of the record that starts at `at` in `data`."""

    def __init__(self, data: bytes, at: i64, position: i64) -> None:
        self.at = at
        self.position = position
        self.kind: i64 = data[at + 13]
        self.records: i64 = i64(read_u32_be(data, at + 20))
        self.timestamp_ms: i64 = read_i64_be(data, at + 24)
        self.epoch: i64 = read_i64_be(data, at + 32)
        self.first_offset: i64 = read_i64_be(data, at + 40)
        self._filter_at: i64 = at + HEAD_BYTES + i64(read_u32_be(data, at + 52))
        self._tracking_at: i64 = self._filter_at + data[at + 14]
        self.size: i64 = self._tracking_at - at + i64(read_u32_be(data, at + 8))

    def is_snapshot(self) -> bool:
        return self.kind in (SNAPSHOT, SEGMENT)

    def has_intact_body(self, data: bytes) -> bool:
        body = memoryview(data)[self.at + HEAD_BYTES : self.at + self.size]
        is_whole = self.at + self.size <= len(data)
        return is_whole and crc32c(body) == int(read_u32_be(data, self.at + 4))

    def chunk(self, data: bytes) -> bytes:
        return data[self.at + _CHUNK_AT : self._filter_at]

    def filter(self, data: bytes) -> bytes:
        return data[self._filter_at : self._tracking_at]

    def tracking(self, data: bytes) -> bytes:
        return data[self._tracking_at : self.at + self.size]


@final
class ChunkContent:
    """What a record of messages is made from."""

    def __init__(self, entries: list[bytes], count: int, records: int, bloom: bytes) -> None:
        self.entries = entries
        self.count = count
        self.records = records
        self.bloom = bloom


NO_MESSAGES: Final = ChunkContent([], 0, 0, b"")


def read_head(data: bytes, at: i64, position: i64) -> RecordHead | None:
    """None if no intact head is there."""
    if at + HEAD_BYTES > len(data):
        return None
    if _checksum(data[at + 4 : at + HEAD_BYTES], position) != data[at : at + 4]:
        return None
    if data[at + 12] > _VERSION:
        raise StorageError(
            f"a stream has format version {data[at + 12]}, and this WarrenMQ reads up to "
            f"{_VERSION}: run the newer WarrenMQ that wrote it"
        )
    return RecordHead(data, at, position) if data[at + 12] else None


def make_record(
    position: int,
    kind: int,
    epoch: int,
    timestamp_ms: int,
    first_offset: int,
    content: ChunkContent,
    tracking: bytes,
) -> bytes:
    # The protocol has a CRC-32 of the entries. Reads check a CRC-32C, which is much faster.
    for_clients = for_disk = size = 0
    for entries in content.entries:
        for_clients = crc32(entries, for_clients)
        for_disk = crc32c(entries, for_disk)
        size += len(entries)
    trailer = content.bloom + tracking
    fields = _FIELDS.pack(
        crc32c(trailer, for_disk),
        len(tracking),
        _VERSION,
        kind,
        len(content.bloom),
        _CHUNK_MAGIC,
        content.count,
        content.records,
        timestamp_ms,
        epoch,
        first_offset,
        for_clients,
        size,
    )
    return b"".join([_checksum(fields, position), fields, *content.entries, trailer])


def _checksum(fields: bytes, position: int) -> bytes:
    """Seeded with the position, so that neither a message nor a misplaced block passes."""
    return crc32c(fields, position & 0xFFFFFFFF).to_bytes(4, "big")
