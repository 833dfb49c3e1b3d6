"""Encodes catalog entries and snapshots with a checksum, the same way for both stores."""

import time
from collections.abc import Generator
from typing import Final, TypeVar
from zlib import crc32

from msgspec import DecodeError, msgpack

from warrenmq.core.catalog.levels import LEVEL_0_1, TOP_LEVEL
from warrenmq.core.catalog.records import FeatureLevel
from warrenmq.core.members.history_coding import decode_snapshot, encode_snapshot
from warrenmq.core.members.store import CatalogEntry, CatalogSnapshot

# The newest that can be read. A store's format is the feature level of the catalog in it.
FORMAT_VERSION: Final = TOP_LEVEL
# A start replays every entry, so a store takes a snapshot after this many, or this much.
CHECKPOINT_ENTRIES: Final = 2_000
CHECKPOINT_BYTES: Final = 16 * 1024 * 1024

_CHECKSUM_BYTES: Final = 4
_Result = TypeVar("_Result")
_Stored = TypeVar("_Stored", CatalogEntry, CatalogSnapshot)


def pack(item: CatalogEntry | CatalogSnapshot) -> bytes:
    """A snapshot takes long, so pack it on a thread."""
    content = (
        msgpack.encode(item)
        if isinstance(item, CatalogEntry)
        else _yielding_to_loop(encode_snapshot(item))
    )
    return _checksum(content) + content


def format_for(item: CatalogEntry | CatalogSnapshot) -> int:
    """The format that a store must have at least, to hold `item`."""
    records = item.transaction.puts if isinstance(item, CatalogEntry) else item.records
    return next((record.level for record in records if type(record) is FeatureLevel), LEVEL_0_1)


def unpack(packed: bytes, kind: type[_Stored]) -> _Stored:
    """Raises `DecodeError` for damaged bytes."""
    content = packed[_CHECKSUM_BYTES:]
    if packed[:_CHECKSUM_BYTES] != _checksum(content):
        raise DecodeError("a checksum does not match")
    if kind is CatalogSnapshot:
        snapshot = _yielding_to_loop(decode_snapshot(content))
        assert isinstance(snapshot, kind)
        return snapshot
    return msgpack.decode(content, type=kind)


def _yielding_to_loop(steps: Generator[None, None, _Result]) -> _Result:
    """Take all the steps, and between them let the event loop's thread have the interpreter."""
    try:
        while True:
            next(steps)
            time.sleep(0)
    except StopIteration as end:
        result: _Result = end.value
        return result


def _checksum(content: bytes) -> bytes:
    return crc32(content).to_bytes(_CHECKSUM_BYTES)
