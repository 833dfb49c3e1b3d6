"""How groups are laid out in a file of the write-ahead log, and found again after a power cut.

In version 1 each frame is appended. In version 2 each starts on a block of its own, and small ones
overwrite zeros that were written ahead of them, so that their sync need not record a new file size.
"""

import struct
from collections.abc import Callable
from typing import Final, final

from crc32c import crc32c
from mypy_extensions import i64

from warrenmq.core.log.folder import BLOCK_BYTES, SECTOR_BYTES, Folder
from warrenmq.core.log.formats import (
    FILE_HEADER_BYTES,
    FORMAT_0_1,
    FRAME_MAGIC,
    file_header,
    frame_header,
    frame_header_for,
    read_frame,
    read_salt,
    version_of,
    wal_name,
    with_checksum,
)

# Zeros are written behind a frame of up to this size: as many as such frames have taken since the
# last larger one, up to a limit. So the settlements between large frames add none.
_SMALL_FRAME_BYTES: Final = 32 * 1024
_ZEROS_AHEAD_MAX_BYTES: Final = 1024 * 1024

# Magic, payload length, payload checksum, how many of the sectors after the first overwrote zeros,
# and how many of those hold only zeros; then their checksum, seeded with the file's salt.
_FIELDS: Final = struct.Struct(">4sIIHH")
_HEADER_BYTES: Final = 20
_ZERO_SECTOR: Final = bytes(SECTOR_BYTES)


@final
class Payload:
    """A frame's content, in pieces, so that large bodies need not be copied."""

    def __init__(self) -> None:
        self.parts: list[bytes] = []
        self.length: i64 = 0
        self.checksum = 0

    def add(self, part: bytes) -> None:
        self.parts.append(part)
        self.length += len(part)
        self.checksum = crc32c(part, self.checksum)

    def first(self, size: i64) -> bytes:
        """Its first bytes, and then the zeros that pad it."""
        taken: list[bytes] = []
        for part in self.parts:
            if size <= 0:
                break
            taken.append(part[:size])
            size -= len(part)
        if size > 0:
            taken.append(bytes(size))
        return b"".join(taken)


@final
class WalFile:
    """The log file that is being written."""

    def __init__(
        self, folder: Folder, number: int, version: int, salt: int, previous_end: int
    ) -> None:
        """`previous_end` is 0 if a restart has cut the file before this one off at its end."""
        self._previous_end = previous_end.to_bytes(8, "big")
        self._folder = folder
        self._name = wal_name(number)
        self.version = version
        self._salt = salt
        # Where the next frame starts, and where the zeros beyond that end.
        self.end: i64 = 0
        self._size: i64 = 0
        self._small_from: i64 = 0

    def write(self, payload: Payload, done: Callable[[], None]) -> None:
        """Call `done` once the frame is on disk. One call at a time."""
        lead = b"" if self.end else file_header(self._salt, self.version)
        if self.version == FORMAT_0_1:
            lead += frame_header_for(payload.length, payload.checksum, self._salt)
            self.end += len(lead) + payload.length
            self._folder.append_durably(self._name, [lead, *payload.parts], done)
            return
        start = self.end
        if lead:
            lead += frame_header(self._previous_end, self._salt) + self._previous_end
            lead = lead.ljust(BLOCK_BYTES, b"\0")
        lead += self._header_for(payload)
        until = self.end = start + _whole_blocks(len(lead) + payload.length)
        if until > self._size:
            if payload.length <= _SMALL_FRAME_BYTES:
                until += min(start - self._small_from, _ZEROS_AHEAD_MAX_BYTES)
            else:
                self._small_from = until
            self._size = until
        self._folder.write_blocks(self._name, start, until, [lead, *payload.parts], done)

    def _header_for(self, payload: Payload) -> bytes:
        reach = min(self._size - self.end, _HEADER_BYTES + payload.length)
        sectors = max(0, reach - 1) // SECTOR_BYTES
        zeros = 0
        if sectors:
            overwriting = payload.first((sectors + 1) * SECTOR_BYTES - _HEADER_BYTES)
            zeros = _zero_sectors(overwriting, SECTOR_BYTES - _HEADER_BYTES, sectors)
        fields = _FIELDS.pack(FRAME_MAGIC, payload.length, payload.checksum, sectors, zeros)
        return with_checksum(fields, self._salt)


@final
class BlockScan:
    """Walks over the intact frames of a version 2 log file, as `FrameScan` does for others."""

    def __init__(self, data: bytes, salt: int) -> None:
        self._data = data
        self._salt = salt
        # Where the last intact frame's blocks end.
        self.end: int = BLOCK_BYTES
        self.skipped_damage = False

    def next_payload(self) -> bytes | None:
        for at in range(self.end, len(self._data), BLOCK_BYTES):
            fields = self._fields_at(at)
            if fields is not None:
                length, checksum, _, _ = fields
                payload = self._data[at + _HEADER_BYTES : at + _HEADER_BYTES + length]
                if len(payload) == length and crc32c(payload) == checksum:
                    self.skipped_damage |= at != self.end
                    self.end = at + _whole_blocks(_HEADER_BYTES + length)
                    return payload
        return None

    def is_at_end(self) -> bool:
        return not self._data[self.end :].strip(b"\0")

    def ends_unfinished(self) -> bool:
        """Whether what follows the intact frames is a write that never completed.

        A power cut leaves the file short, or any of the write's sectors as the zeros they were. A
        frame that has all its sectors and is yet wrong may have been confirmed before it went bad.
        """
        data, at = self._data, self.end
        if len(data) < at + _HEADER_BYTES or not data[at : at + SECTOR_BYTES].strip(b"\0"):
            return True
        fields = self._fields_at(at)
        if fields is None:
            return False
        length, _, sectors, zeros = fields
        is_short = len(data) < at + _HEADER_BYTES + length
        return is_short or _zero_sectors(data, at + SECTOR_BYTES, sectors) > zeros

    def _fields_at(self, at: int) -> tuple[int, int, int, int] | None:
        header = self._data[at : at + _HEADER_BYTES]
        if not header.startswith(FRAME_MAGIC) or len(header) < _HEADER_BYTES:
            return None
        if with_checksum(header[: _FIELDS.size], self._salt) != header:
            return None
        _, length, checksum, sectors, zeros = _FIELDS.unpack_from(header)
        return length, checksum, sectors, zeros


def previous_end(name: str, first_block: bytes) -> int:
    """Where the frames of the file before this one end. 0 if that is at the end of that file."""
    salt = read_salt(name, first_block)
    if salt is None or version_of(first_block) == FORMAT_0_1:
        return 0
    return int.from_bytes(read_frame(first_block, FILE_HEADER_BYTES, salt) or b"", "big")


def _whole_blocks(size: i64) -> i64:
    return (size + BLOCK_BYTES - 1) // BLOCK_BYTES * BLOCK_BYTES


def _zero_sectors(data: bytes, start: i64, sectors: i64) -> int:
    count = 0
    for at in range(start, start + sectors * SECTOR_BYTES, SECTOR_BYTES):
        if data[at : at + SECTOR_BYTES] == _ZERO_SECTOR:
            count += 1
    return count
