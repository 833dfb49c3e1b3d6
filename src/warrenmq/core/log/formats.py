"""File names, file headers and checksummed frames."""

import re
import struct
from typing import Final

from crc32c import crc32c

from warrenmq.core.log.records import StorageError

FORMAT_0_1: Final = 1
# Adds shared segments, bodies that are stored apart from their messages, and a log in blocks.
FORMAT_0_2: Final = 2
FORMAT_VERSION: Final = FORMAT_0_2
# In place of a queue's id, for the segments that all queues use.
SHARED: Final = -1
CHECKPOINT: Final = "checkpoint"
# Begins the name of each file of a stream.
STREAM_PREFIX: Final = "stream-"

_FILE_MAGIC: Final = b"WarrenMQ"
FRAME_MAGIC: Final = b"\xf7WMQ"
# Magic, format version, salt; then their checksum.
_FILE_FIELDS: Final = struct.Struct(">8sII")
# Magic, payload length, payload checksum; then their checksum, seeded with the file's salt, so
# that a message body cannot pass for a frame when recovery searches beyond damage.
_FRAME_FIELDS: Final = struct.Struct(">4sII")
FILE_HEADER_BYTES: Final = 20
FRAME_HEADER_BYTES: Final = 16

_WAL_NAME: Final = re.compile(r"(\d+)\.wal")
_SEGMENT_NAME: Final = re.compile(r"([0-9a-f]{16}|shared)-\d+\.segment")


def wal_name(number: int) -> str:
    return f"{number:010d}.wal"


def wal_number(name: str) -> int | None:
    match = _WAL_NAME.fullmatch(name)
    return int(match[1]) if match else None


def segment_name(queue_id: int, number: int) -> str:
    owner = "shared" if queue_id == SHARED else f"{queue_id:016x}"
    return f"{owner}-{number}.segment"


def is_segment(name: str) -> bool:
    return _SEGMENT_NAME.fullmatch(name) is not None


def with_checksum(fields: bytes, salt: int) -> bytes:
    return fields + crc32c(fields, salt).to_bytes(4, "big")


def file_header(salt: int, version: int = FORMAT_0_1) -> bytes:
    return with_checksum(_FILE_FIELDS.pack(_FILE_MAGIC, version, salt), 0)


def read_salt(name: str, data: bytes) -> int | None:
    """The salt in a file's header, or None if the header is damaged."""
    fields = data[: _FILE_FIELDS.size]
    if not fields.startswith(_FILE_MAGIC) or with_checksum(fields, 0) != data[:FILE_HEADER_BYTES]:
        return None
    _, version, salt = _FILE_FIELDS.unpack(fields)
    if version > FORMAT_VERSION:
        raise StorageError(
            f"{name} has format version {version}, and this WarrenMQ reads up to "
            f"{FORMAT_VERSION}: run the newer WarrenMQ that wrote it"
        )
    return int(salt)


def version_of(data: bytes) -> int:
    """The format version in a file's header, which must be intact."""
    return int(_FILE_FIELDS.unpack_from(data)[1])


def frame_header(payload: bytes, salt: int) -> bytes:
    return frame_header_for(len(payload), crc32c(payload), salt)


def frame_header_for(length: int, checksum: int, salt: int) -> bytes:
    return with_checksum(_FRAME_FIELDS.pack(FRAME_MAGIC, length, checksum), salt)


def read_frame(data: bytes, at: int, salt: int) -> bytes | None:
    """The payload of the frame that starts at `at`, or None if no intact one does."""
    start = at + FRAME_HEADER_BYTES
    fields = data[at : at + _FRAME_FIELDS.size]
    if start > len(data) or with_checksum(fields, salt) != data[at:start]:
        return None
    magic, length, checksum = _FRAME_FIELDS.unpack(fields)
    payload = data[start : start + length]
    intact = magic == FRAME_MAGIC and len(payload) == length and crc32c(payload) == checksum
    return payload if intact else None


class FrameScan:
    """Walks over a file's intact frames, stepping past any damage between them."""

    def __init__(self, data: bytes, salt: int) -> None:
        self._data = data
        self._salt = salt
        # Where the last intact frame ends.
        self.end = FILE_HEADER_BYTES
        self.skipped_damage = False

    def next_payload(self) -> bytes | None:
        at = self.end
        while at >= 0:
            payload = read_frame(self._data, at, self._salt)
            if payload is not None:
                self.skipped_damage |= at != self.end
                self.end = at + FRAME_HEADER_BYTES + len(payload)
                return payload
            at = self._data.find(FRAME_MAGIC, at + 1)
        return None

    def is_at_end(self) -> bool:
        return self.end >= len(self._data)

    def ends_unfinished(self) -> bool:
        """Whether what follows the intact frames is a write that never completed.

        A frame that is all there and yet wrong may have been confirmed before it went bad.
        """
        rest = self._data[self.end :]
        if len(rest) < FRAME_HEADER_BYTES or not rest.strip(b"\0"):
            return True
        fields = rest[: _FRAME_FIELDS.size]
        length: int = _FRAME_FIELDS.unpack(fields)[1]
        header_intact = with_checksum(fields, self._salt) == rest[:FRAME_HEADER_BYTES]
        return header_intact and len(rest) < FRAME_HEADER_BYTES + length
