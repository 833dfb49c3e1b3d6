"""Turns a node's batch into a chunk, without what its named publishers have sent before."""

from mypy_extensions import i64

from warrenmq.core.forwarding.streams.control import EntryRun
from warrenmq.core.streams.chunks import ChunkContent
from warrenmq.core.streams.entries import end_of_entry, records_in_entry
from warrenmq.core.streams.filters import bloom_of


def content_of(
    runs: list[EntryRun], known: dict[str, int], filter_bytes: int
) -> tuple[ChunkContent, dict[str, int]]:
    """Also the publishers' last ids, where they are now higher than those that are `known`."""
    content = ChunkContent([], 0, 0, b"")
    sequences: dict[str, int] = {}
    values: set[bytes] = set()
    for run in runs:
        ids = run.ids
        if ids is None:
            _add(content, run.entries, run.count, run.records)
        else:
            last = sequences.get(run.reference, known.get(run.reference, -1))
            highest = _add_new(content, run, ids, last)
            if highest == last:
                continue
            sequences[run.reference] = highest
        values.update(run.filter_values or [b""])
    content.bloom = bloom_of(values, filter_bytes)
    return content, sequences


def _add(content: ChunkContent, entries: bytes, count: int, records: int) -> None:
    content.entries.append(entries)
    content.count += count
    content.records += records


def _add_new(content: ChunkContent, run: EntryRun, ids: list[int], last: int) -> int:
    if _rise_from(last, ids):
        _add(content, run.entries, run.count, run.records)
        return ids[-1]
    at: i64 = 0
    for publishing_id in ids:
        end = end_of_entry(run.entries, at)
        if publishing_id > last:
            last = publishing_id
            _add(content, run.entries[at:end], 1, records_in_entry(run.entries, at))
        at = end
    return last


def _rise_from(last: int, ids: list[int]) -> bool:
    for publishing_id in ids:
        if publishing_id <= last:
            return False
        last = publishing_id
    return True
