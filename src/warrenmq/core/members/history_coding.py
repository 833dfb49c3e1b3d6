"""Encodes and decodes catalog snapshots and histories in slices, as they can be large.

The bytes mean what `msgpack.encode` of the whole would.
"""

from collections.abc import Generator, Sequence
from typing import Final, TypeVar

from msgspec import Raw, Struct, msgpack

from warrenmq.core.catalog.records import Record
from warrenmq.core.members.store import BatchOutcome, CatalogEntry, CatalogHistory, CatalogSnapshot

_Item = TypeVar("_Item")

# Each is about a millisecond of work.
_RECORDS_PER_STEP: Final = 1_000
_ENTRIES_PER_STEP: Final = 4
_ARRAY_32: Final = b"\xdd"

_RECORD_DECODER: Final[msgpack.Decoder[Record]] = msgpack.Decoder(Record)
_ENTRY_DECODER: Final = msgpack.Decoder(CatalogEntry)


class _RawSnapshot(Struct):
    version: int
    records: list[Raw]
    outcomes: list[BatchOutcome]


class _RawHistory(Struct):
    snapshot: _RawSnapshot | None = None
    entries: list[Raw] = []


def encode_snapshot(snapshot: CatalogSnapshot) -> Generator[None, None, bytes]:
    records = yield from _encode_all(snapshot.records, _RECORDS_PER_STEP)
    return msgpack.encode(
        {"version": snapshot.version, "records": records, "outcomes": snapshot.outcomes}
    )


def encode_history(history: CatalogHistory) -> Generator[None, None, bytes]:
    snapshot = None
    if history.snapshot is not None:
        snapshot = Raw((yield from encode_snapshot(history.snapshot)))
    entries = yield from _encode_all(history.entries, _ENTRIES_PER_STEP)
    return msgpack.encode({"snapshot": snapshot, "entries": entries})


def decode_snapshot(encoded: bytes) -> Generator[None, None, CatalogSnapshot]:
    return _snapshot_from(msgpack.decode(encoded, type=_RawSnapshot))


def decode_history(encoded: bytes) -> Generator[None, None, CatalogHistory]:
    raw = msgpack.decode(encoded, type=_RawHistory)
    snapshot = None if raw.snapshot is None else (yield from _snapshot_from(raw.snapshot))
    entries = yield from _decode_all(raw.entries, _ENTRY_DECODER, _ENTRIES_PER_STEP)
    return CatalogHistory(snapshot, entries)


def _snapshot_from(raw: _RawSnapshot) -> Generator[None, None, CatalogSnapshot]:
    records = yield from _decode_all(raw.records, _RECORD_DECODER, _RECORDS_PER_STEP)
    return CatalogSnapshot(raw.version, records, raw.outcomes)


def _encode_all(items: Sequence[object], per_step: int) -> Generator[None, None, Raw]:
    encoded = bytearray(_ARRAY_32 + len(items).to_bytes(4))
    for start in range(0, len(items), per_step):
        encoded += b"".join(map(msgpack.encode, items[start : start + per_step]))
        yield
    return Raw(encoded)


def _decode_all(
    raws: list[Raw], decoder: msgpack.Decoder[_Item], per_step: int
) -> Generator[None, None, list[_Item]]:
    items: list[_Item] = []
    for start in range(0, len(raws), per_step):
        items += map(decoder.decode, raws[start : start + per_step])
        yield
    return items
