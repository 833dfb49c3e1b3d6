"""The files of a stream: its segments, the index of each, and the marks of damage."""

import re
import struct
from collections.abc import Callable
from typing import Final, final

from warrenmq.core.log.formats import STREAM_PREFIX, with_checksum

# A position, an offset and a time; then their checksum.
_ENTRY_FIELDS: Final = struct.Struct(">QQq")
ENTRY_BYTES: Final = 28

_FILE_NAME: Final = re.compile(
    STREAM_PREFIX + r"([0-9a-f]{16})-(\d+)(?:-(\d+)-(\d+)\.(?:chunks|index)|\.damaged)"
)


@final
class IndexEntry:
    """Where a snapshot is. All messages before it have lower offsets, and no later time."""

    def __init__(self, position: int, offset: int, timestamp_ms: int) -> None:
        self.position = position
        self.offset = offset
        self.timestamp_ms = timestamp_ms

    def encode(self) -> bytes:
        return with_checksum(_ENTRY_FIELDS.pack(self.position, self.offset, self.timestamp_ms), 0)


@final
class StreamSegment:
    """One file of records. Its name is its first index entry, so a restart need not open it."""

    def __init__(self, stream_id: int, first: IndexEntry) -> None:
        self.first = first
        self.start = first.position
        stem = f"{_prefix(stream_id)}{first.position:020d}-{first.offset}-{first.timestamp_ms}"
        self.name = f"{stem}.chunks"
        self.index_name = f"{stem}.index"


@final
class StreamFiles:
    """What a restart finds of one stream."""

    def __init__(self) -> None:
        self.sizes: dict[str, int] = {}
        self.segments: dict[int, StreamSegment] = {}
        self.damage_marks: list[int] = []


def damage_mark_name(stream_id: int, position: int) -> str:
    return f"{_prefix(stream_id)}{position}.damaged"


def sort_files(sizes: dict[str, int]) -> tuple[dict[int, StreamFiles], list[str]]:
    """The files by stream, and those that were being deleted."""
    streams: dict[int, StreamFiles] = {}
    leftovers: list[str] = []
    for name in sorted(sizes):
        match = _FILE_NAME.fullmatch(name)
        if match is None:
            leftovers.append(name)
            continue
        stream_id, position = int(match[1], 16), int(match[2])
        files = streams.setdefault(stream_id, StreamFiles())
        files.sizes[name] = sizes[name]
        if match[3] is None:
            files.damage_marks.append(position)
        else:
            first = IndexEntry(position, int(match[3]), int(match[4]))
            files.segments[position] = StreamSegment(stream_id, first)
    return streams, leftovers


def entry_in(index: bytes, number: int) -> IndexEntry | None:
    """None if it is damaged or missing. An index is only a hint, and is not always fsynced."""
    encoded = index[number * ENTRY_BYTES : (number + 1) * ENTRY_BYTES]
    fields = encoded[: _ENTRY_FIELDS.size]
    if len(encoded) < ENTRY_BYTES or with_checksum(fields, 0) != encoded:
        return None
    position, offset, timestamp_ms = _ENTRY_FIELDS.unpack(fields)
    return IndexEntry(position, offset, timestamp_ms) if position else None


def count_early(count: int, is_early: Callable[[int], bool]) -> int:
    """A binary search: the number after one for which `is_early` holds, or 0."""
    low, high = 0, count
    while low < high:
        middle = (low + high) // 2
        if is_early(middle):
            low = middle + 1
        else:
            high = middle
    return low


def count_early_entries(index: bytes, is_early: Callable[[IndexEntry], bool]) -> int:
    def holds(number: int) -> bool:
        entry = entry_in(index, number)
        return entry is not None and is_early(entry)

    return count_early(len(index) // ENTRY_BYTES, holds)


def _prefix(stream_id: int) -> str:
    return f"{STREAM_PREFIX}{stream_id:016x}-"
