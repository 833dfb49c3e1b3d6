"""Encodes groups of log entries without copying large bodies, and splits those that are huge."""

from collections.abc import Generator
from typing import Final

from crc32c import crc32c
from msgspec.structs import replace

from warrenmq.core.log.message_batch import MessageBatch, encode_parts
from warrenmq.core.log.ranges import split_after
from warrenmq.core.log.records import LogBatch, WalEntry, encode, encode_around_messages
from warrenmq.core.log.wal_files import Payload
from warrenmq.core.message.message import Message

# A frame holds under 4 GiB, and a message up to 512 MiB. A heavier batch is written as several.
ENTRY_MAX_BYTES: Final = 1024 * 1024 * 1024
_STEP_BYTES: Final = 1024 * 1024
# Heavier messages are not copied into their entry's encoding, but stand between its pieces.
_COPIED_MAX_BYTES: Final = 32 * 1024
# MessagePack's markers.
_BINARY_32: Final = b"\xc6"
_ARRAY_32: Final = b"\xdd"


def encode_group(entries: list[WalEntry]) -> Payload:
    payload = Payload()
    if not any(_is_bulky(entry) for entry in entries):
        payload.add(encode(entries))
        return payload
    payload.add(_ARRAY_32 + len(entries).to_bytes(4, "big"))
    for entry in entries:
        if entry.batch is not None and _is_bulky(entry):
            for part in _around(entry, entry.batch.message_batch.parts()):
                payload.add(part)
        else:
            payload.add(encode(entry))
    return payload


def encode_large_entry(entry: WalEntry) -> Generator[None, None, Payload]:
    """A group of one entry, made in slices."""
    parts: list[bytes] = []
    assert entry.batch is not None
    messages = entry.batch.message_batch.messages
    start = 0
    while start < len(messages):
        end = _end_of_run(messages, start, _STEP_BYTES)
        parts += encode_parts(messages, start, end)
        start = end
        yield
    payload = Payload()
    for part in [_ARRAY_32 + (1).to_bytes(4, "big"), *_around(entry, parts)]:
        for at in range(0, len(part), _STEP_BYTES):
            payload.checksum = crc32c(part[at : at + _STEP_BYTES], payload.checksum)
            yield
        payload.parts.append(part)
        payload.length += len(part)
    return payload


def _is_bulky(entry: WalEntry) -> bool:
    return entry.batch is not None and entry.batch.message_batch.weight() > _COPIED_MAX_BYTES


def _around(entry: WalEntry, messages: list[bytes]) -> list[bytes]:
    """The entry's encoding, given that of its messages."""
    before, after = encode_around_messages(entry)
    size = sum([len(part) for part in messages])
    return [before + _BINARY_32 + size.to_bytes(4, "big"), *messages, after]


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
