"""The backup file: a header, and then checksummed frames. See docs/operating/backup.md."""

import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO, Final
from zlib import crc32

from msgspec import Struct, msgpack

from warrenmq.cli.ctl.session import VerbError

MAGIC: Final = b"WarrenMQ backup\n"
VERSION: Final = 1

HEAD: Final = b"H"
DEFINITIONS: Final = b"D"
SECTION: Final = b"S"
MESSAGES: Final = b"M"
PIECE: Final = b"P"
CHUNKS: Final = b"C"
END: Final = b"E"

# Magic, version and the backup's id; a frame's kind, length and payload's checksum. Each is
# followed by a checksum of its own.
_FILE_FIELDS: Final = struct.Struct(">16sIQ")
_FRAME_FIELDS: Final = struct.Struct(">cII")
_CHECKSUM: Final = struct.Struct(">I")
_PLACE: Final = struct.Struct(">QQ")
FIRST_FRAME_AT: Final = _FILE_FIELDS.size + _CHECKSUM.size
_FRAME_HEADER_BYTES: Final = _FRAME_FIELDS.size + _CHECKSUM.size


class BackupHead(Struct):
    release: str
    started_at_ms: int
    # None for a whole cluster.
    vhost: str | None


class BackupEnd(Struct):
    sections: int
    messages: int


@dataclass(frozen=True)
class BackupFrame:
    kind: bytes
    payload: bytes
    offset: int


def _frame_checksum(fields: bytes, backup_id: int, offset: int) -> bytes:
    """A frame that is intact, but of another place or another backup, fails it too."""
    return _CHECKSUM.pack(crc32(_PLACE.pack(backup_id, offset) + fields))


class BackupWriter:
    def __init__(self, file: BinaryIO, backup_id: int) -> None:
        self._file = file
        self._id = backup_id
        fields = _FILE_FIELDS.pack(MAGIC, VERSION, backup_id)
        self.size = file.write(fields + _CHECKSUM.pack(crc32(fields)))

    def write(self, kind: bytes, payload: bytes) -> None:
        fields = _FRAME_FIELDS.pack(kind, len(payload), crc32(payload))
        self.size += self._file.write(fields + _frame_checksum(fields, self._id, self.size))
        self.size += self._file.write(payload)

    def write_record(self, kind: bytes, record: Struct) -> None:
        self.write(kind, msgpack.encode(record))

    def go_back_to(self, size: int) -> None:
        self.size = self._file.seek(size)
        self._file.truncate()


class BackupReader:
    def __init__(self, file: BinaryIO, name: str) -> None:
        self._file = file
        self._name = name
        self._size = file.seek(0, os.SEEK_END)
        file.seek(0)
        start = file.read(len(MAGIC))
        if not start or not MAGIC.startswith(start):
            raise self.refusal("is not a WarrenMQ backup")
        fields = self._read(0, _FILE_FIELDS.size)
        if self._read(len(fields), _CHECKSUM.size) != _CHECKSUM.pack(crc32(fields)):
            raise self.refusal("is damaged at byte 0")
        _, version, backup_id = _FILE_FIELDS.unpack(fields)
        self.id: int = backup_id
        if version != VERSION:
            raise self.refusal(
                f"has format version {version}, and this WarrenMQ reads version {VERSION}: "
                "use the release that wrote it, or a later one"
            )

    def frames(self, offset: int = FIRST_FRAME_AT) -> Iterator[BackupFrame]:
        """Up to and with the last, which nothing may follow."""
        kind = b""
        while kind != END:
            header = self._read(offset, _FRAME_HEADER_BYTES)
            fields = header[: _FRAME_FIELDS.size]
            if header != fields + _frame_checksum(fields, self.id, offset):
                raise self.refusal(f"is damaged at byte {offset}")
            kind, length, checksum = _FRAME_FIELDS.unpack(fields)
            payload = self._read(offset + len(header), length)
            if crc32(payload) != checksum:
                raise self.refusal(f"is damaged in the {length} bytes after byte {offset}")
            yield BackupFrame(kind, payload, offset)
            offset += len(header) + length
        if offset != self._size:
            raise self.refusal(f"goes on after its end, at byte {offset}")

    def refusal(self, fault: str) -> VerbError:
        return VerbError(os.EX_DATAERR, f"{self._name} {fault}")

    def _read(self, offset: int, length: int) -> bytes:
        self._file.seek(offset)
        data = self._file.read(length) if offset + length <= self._size else b""
        if len(data) != length:
            raise self.refusal(f"is cut short: it ends at byte {self._size}")
        return data
