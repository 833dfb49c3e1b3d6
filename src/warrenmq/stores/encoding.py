"""Entries and snapshots as bytes, the same in both stores."""

from typing import Final, TypeVar
from zlib import crc32

from msgspec import DecodeError, msgpack

from warrenmq.members.store import Entry, Snapshot

# Raise it when a reader of this version would misread what is written.
FORMAT_VERSION: Final = 1
# A start replays every entry, so a store takes a snapshot after this many, or this much.
CHECKPOINT_ENTRIES: Final = 2_000
CHECKPOINT_BYTES: Final = 16 * 1024 * 1024

_CHECKSUM_BYTES: Final = 4
_Stored = TypeVar("_Stored", Entry, Snapshot)


def pack(item: Entry | Snapshot) -> bytes:
    content = msgpack.encode(item)
    return _checksum(content) + content


def unpack(packed: bytes, kind: type[_Stored]) -> _Stored:
    """Raises `DecodeError` for damaged bytes."""
    content = packed[_CHECKSUM_BYTES:]
    if packed[:_CHECKSUM_BYTES] != _checksum(content):
        raise DecodeError("a checksum does not match")
    return msgpack.decode(content, type=kind)


def _checksum(content: bytes) -> bytes:
    return crc32(content).to_bytes(_CHECKSUM_BYTES)
