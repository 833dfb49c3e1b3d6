"""Entries of the write-ahead log that are too large for one turn, or for one frame."""

from collections.abc import Generator
from typing import Final

from crc32c import crc32c
from msgspec.structs import replace

from warrenmq.core.log.formats import frame_header_for
from warrenmq.core.log.message_batch import MessageBatch, encode_parts
from warrenmq.core.log.ranges import split_after
from warrenmq.core.log.records import LogBatch, WalEntry, encode_around_messages
from warrenmq.core.message.message import Message

# A frame holds under 4 GiB, and a message up to 512 MiB. A heavier batch is written as several.
ENTRY_MAX_BYTES: Final = 1024 * 1024 * 1024
_STEP_BYTES: Final = 1024 * 1024
_BINARY_32: Final = b"\xc6"


def encode_large_frame(entry: WalEntry, salt: int) -> Generator[None, None, list[bytes]]:
    """The frame of a group of one entry, made in slices and without copying large bodies."""
    parts: list[bytes] = []
    assert entry.batch is not None
    messages = entry.batch.message_batch.messages
    start = size = 0
    while start < len(messages):
        end = _end_of_run(messages, start, _STEP_BYTES)
        for part in encode_parts(messages, start, end):
            parts.append(part)
            size += len(part)
        start = end
        yield
    before, after = encode_around_messages([entry])
    parts = [before + _BINARY_32 + size.to_bytes(4, "big"), *parts, after]
    length = checksum = 0
    for part in parts:
        for at in range(0, len(part), _STEP_BYTES):
            checksum = crc32c(part[at : at + _STEP_BYTES], checksum)
            yield
        length += len(part)
    return [frame_header_for(length, checksum, salt), *parts]


def split_batch(batch: LogBatch, weight: int = ENTRY_MAX_BYTES) -> list[LogBatch]:
    """Batches that add up to this one. The sequences come last, so none is without its messages."""
    parts: list[LogBatch] = []
    messages, added, keep = batch.message_batch.messages, batch.added, batch.keep
    start = 0
    while (end := _end_of_run(messages, start, weight)) < len(messages):
        ids, added = split_after(added, end - start)
        part = replace(batch, keep=keep, added=ids, message_batch=MessageBatch(messages[start:end]))
        parts.append(replace(part, returns={}, settled=[], sequences={}, deliveries=None))
        start, keep = end, None
    return [
        *parts,
        replace(batch, keep=keep, added=added, message_batch=MessageBatch(messages[start:])),
    ]


def _end_of_run(messages: list[Message], start: int, weight: int) -> int:
    while start < len(messages) and weight > 0:
        weight -= messages[start].weight
        start += 1
    return start
