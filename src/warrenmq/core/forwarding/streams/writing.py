"""A node's unconfirmed writes to one stream, in numbered batches of one chunk each."""

from collections import deque
from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.forwarding.proxy.publishing import (
    NODE_WINDOW_BYTES,
    WINDOW_BYTES,
    Publisher,
    UnconfirmedTotal,
)
from warrenmq.core.forwarding.streams.control import EntryRun, StreamWrite
from warrenmq.core.message.message import OVERHEAD_BYTES
from warrenmq.core.streams.chunks import ENTRIES_MAX

# A chunk is larger only if a single write is. Clients' frames are usually limited to 1 MiB.
CHUNK_BYTES: Final = 512 * 1024
_ID_BYTES: Final = 8


@final
class ChunkBatch:
    def __init__(self, number: int) -> None:
        self.write = StreamWrite(number, [], {})
        self.weight: i64 = 0
        self.count: i64 = 0
        self._size: i64 = 0
        self._dones: list[Callable[[bool], None]] = []
        self._publishers: list[Publisher] = []
        self._tags: list[int] = []
        # Single messages that have yet to be made a run: the size of each, then its bytes.
        self._parts: list[bytes] = []
        self._filter_values: dict[bytes, None] = {}

    def has_room(self, count: i64, size: i64) -> bool:
        fits = self.count + count <= ENTRIES_MAX and self._size + size <= CHUNK_BYTES
        return fits or not self.weight

    def add_message(
        self, entry: bytes, filter_value: bytes, publisher: Publisher, tag: i64
    ) -> None:
        self._parts.append(len(entry).to_bytes(4, "big"))
        self._parts.append(entry)
        self._filter_values[filter_value] = None
        self._grow(1, len(entry) + 4)
        if tag:
            self._publishers.append(publisher)
            self._tags.append(tag)

    def add_run(self, run: EntryRun, done: Callable[[bool], None]) -> None:
        self.end_run()
        self.write.runs.append(run)
        self._dones.append(done)
        self._grow(run.count, len(run.entries))
        # These are no part of the chunk, but are held and sent with it, and may be far larger.
        if run.filter_values is not None:
            for value in run.filter_values:
                self.weight += len(value)
        if run.ids is not None:
            self.weight += _ID_BYTES * len(run.ids)

    def add_offset(self, reference: str, offset: int) -> None:
        if reference not in self.write.offsets:
            self._grow(0, len(reference))
        self.write.offsets[reference] = offset

    def end_run(self) -> None:
        if self._parts:
            count, values = len(self._parts) // 2, list(self._filter_values)
            self.write.runs.append(EntryRun(b"".join(self._parts), count, count, values))
            self._parts, self._filter_values = [], {}

    def confirm(self, is_stored: bool, is_deleted: bool) -> None:
        """As with a queue, a message for a deleted stream counts as having come just before."""
        for index, tag in enumerate(self._tags):
            self._publishers[index].confirm(tag, is_stored or is_deleted)
        for done in self._dones:
            done(is_stored)

    def _grow(self, count: i64, size: i64) -> None:
        self.count += count
        self._size += size
        self.weight += size + OVERHEAD_BYTES


@final
class UnconfirmedChunks:
    def __init__(self, total: UnconfirmedTotal) -> None:
        self._total = total
        self.open = ChunkBatch(1)
        self.sealed: deque[ChunkBatch] = deque()
        # How many of them, from the last back, this session has yet to be sent.
        self._unsent = 0
        self._sealed_weight: i64 = 0

    def weight(self) -> i64:
        return self._sealed_weight + self.open.weight

    def is_full(self) -> bool:
        return self.weight() > WINDOW_BYTES or self._total.weight > NODE_WINDOW_BYTES

    def batch_for(self, count: i64, size: i64) -> ChunkBatch:
        if not self.open.has_room(count, size):
            self._seal()
        return self.open

    def send_all_again(self) -> None:
        self._unsent = len(self.sealed)

    def take_unsent(self) -> list[ChunkBatch]:
        self._seal()
        unsent, self._unsent = self._unsent, 0
        return [self.sealed[index] for index in range(-unsent, 0)]

    def confirm(self, number: int) -> None:
        if self.sealed and self.sealed[0].write.sequence == number:
            self._take_oldest().confirm(True, False)

    def fail_all(self, is_deleted: bool) -> None:
        self._seal()
        self._unsent = 0
        for batch in [self._take_oldest() for _ in range(len(self.sealed))]:
            batch.confirm(False, is_deleted)

    def _seal(self) -> None:
        batch = self.open
        if batch.weight:
            batch.end_run()
            self.open = ChunkBatch(batch.write.sequence + 1)
            self.sealed.append(batch)
            self._unsent += 1
            self._sealed_weight += batch.weight
            self._total.weight += batch.weight

    def _take_oldest(self) -> ChunkBatch:
        batch = self.sealed.popleft()
        self._sealed_weight -= batch.weight
        self._total.weight -= batch.weight
        return batch
