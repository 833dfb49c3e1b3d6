"""A reader of a stream's chunks, which takes them from this node's copy or from the leader."""

from collections.abc import Iterator
from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from warrenmq.core.forwarding.proxy.attachment import Attachment, ProxyContext
from warrenmq.core.forwarding.streams.control import (
    StreamChunks,
    StreamCursor,
    StreamFetch,
    StreamReaders,
)
from warrenmq.core.forwarding.streams.scanning import STEP_BYTES, scan
from warrenmq.core.replication.succession import kept_running
from warrenmq.core.runtime import Runtime
from warrenmq.core.streams.chunks import Chunk
from warrenmq.core.streams.filters import ChunkFilter
from warrenmq.core.streams.log import StreamLog
from warrenmq.core.streams.starts import StreamStart
from warrenmq.core.streams.store import StreamStore

# How many of a node's readers of one stream have chunks on their way from the leader at once.
FETCHES_MAX: Final = 8
_STEP_MIN_BYTES: Final = 4096


@mypyc_attr(allow_interpreted_subclasses=True)
class ChunkSink:
    def take(self, chunk: Chunk) -> None:
        """Uses one credit."""
        raise NotImplementedError

    def ended(self) -> None:
        """The stream is deleted or unavailable, and the reader is closed."""
        raise NotImplementedError

    def took_from(self, place: StreamCursor) -> None:
        """It has taken all the chunks of one read, which began there."""

    def reached_end(self) -> None:
        """It has been given all that is committed."""


@final
class NodeReaders:
    """This node's readers of one stream, and what they read from."""

    def __init__(
        self,
        context: ProxyContext,
        runtime: Runtime,
        store: StreamStore,
        stream_id: int,
        attachment: Attachment,
    ) -> None:
        self._context = context
        self.runtime = runtime
        self._store = store
        self._stream_id = stream_id
        self.attachment = attachment
        self.by_id: dict[int, StreamReader] = {}
        # Those that wait for this node's copy to grow.
        self.waiting: dict[StreamReader, None] = {}
        self._fetching: set[int] = set()
        self._queued: dict[int, StreamFetch] = {}
        self._closed: list[int] = []
        self._reported = 0

    def local_log(self, position: int) -> StreamLog | None:
        """This node's copy, if it has what follows `position`, or will as soon as any has."""
        log, peers = self._store.logs.get(self._stream_id), self._context.peers
        if log is None or log.damaged:
            return None
        log.on_commit = self.wake_waiting
        if position < log.committed:
            return log
        placement = self._context.catalog.placements.get(self._stream_id)
        is_member = placement is not None and kept_running(peers, placement, peers.name)
        return log if is_member and log.committed else None

    def wake_waiting(self) -> None:
        if self.waiting:
            waiting, self.waiting = self.waiting, {}
            for reader in waiting:
                reader.wake()

    def fetch(self, fetch: StreamFetch) -> None:
        if fetch.waits:
            self.attachment.send(fetch)
        else:
            self._queued[fetch.reader] = fetch
            self._send_fetches()

    def fetched(self, found: StreamChunks) -> None:
        self._fetching.discard(found.reader)
        self._send_fetches()
        if found.reader in self.by_id:
            self.by_id[found.reader].fetched(found)

    def attached(self) -> None:
        self._reported, self._closed = 0, []
        self._fetching, self._queued = set(), {}
        for reader in self.by_id.values():
            reader.fetch_again()

    def remove(self, reader: "StreamReader") -> None:
        self.waiting.pop(reader, None)
        self._queued.pop(reader.id, None)
        if self.by_id.pop(reader.id, None) is not None and self.attachment.attached:
            # Only a fetch that waits may go unanswered.
            if reader.id not in self._fetching:
                self._closed.append(reader.id)
            self.attachment.flush.request()

    def report(self) -> None:
        if self._closed or self._reported != len(self.by_id):
            self._reported, closed, self._closed = len(self.by_id), self._closed, []
            self.attachment.send(StreamReaders(self._reported, closed))

    def _send_fetches(self) -> None:
        while self._queued and len(self._fetching) < FETCHES_MAX and self.attachment.attached:
            fetch = self._queued.pop(next(iter(self._queued)))
            self._fetching.add(fetch.reader)
            self.attachment.send(fetch)


@final
class StreamReader:
    """It holds only its place. What it has read and cannot give to its sink, it reads again."""

    def __init__(
        self, readers: NodeReaders, number: int, sink: ChunkSink, start: StreamStart
    ) -> None:
        self._readers = readers
        self.id = number
        self.sink = sink
        self._start = start
        values = start.filter_values
        self._filter = ChunkFilter(values, start.match_unfiltered) if values else None
        # In chunks.
        self.credit: i64 = 0
        self.committed_chunk_id: i64 = -1
        self.is_at_end = False
        self.step_bytes: i64 = STEP_BYTES
        # None until the leader has said where it starts.
        self._cursor: StreamCursor | None = None
        # How much log there has lately been for each chunk that it wanted.
        self._bytes_per_chunk: i64 = _STEP_MIN_BYTES
        self._is_paused = False
        self._is_closed = False
        self._is_working = False
        self._is_fetching = False

    def add_credit(self, chunks: int) -> None:
        self.credit += chunks
        self.wake()

    def pause(self) -> None:
        self._is_paused = True

    def resume(self) -> None:
        self._is_paused = False
        self.wake()

    def close(self) -> None:
        self._is_closed = True
        self._readers.remove(self)

    def is_started(self) -> bool:
        return self._cursor is not None

    def begin(self, cursor: StreamCursor) -> None:
        self._cursor = cursor
        self.wake()

    def rewind(self, place: StreamCursor, offset: int) -> None:
        """Only if it has been paused since `took_from`, so that no fetch is on its way."""
        self._cursor = StreamCursor(place.position, place.epoch, offset, place.timestamp_ms)

    def wake(self) -> None:
        if not self._is_working and self._is_hungry():
            self._is_working = True
            self._readers.runtime.in_slices(self._work())

    def fetch_again(self) -> None:
        self._is_fetching = False
        self.wake()

    def fetched(self, found: StreamChunks) -> None:
        self._is_fetching = False
        self._hand_over(found)
        self.wake()

    def _is_hungry(self) -> bool:
        is_held = self._is_paused or self._is_closed or self._is_fetching
        return self.credit > 0 and not is_held and self._cursor is not None

    def _work(self) -> Iterator[None]:
        while self._step():
            yield
        self._is_working = False

    def _step(self) -> bool:
        """Returns whether there is more to do at once."""
        cursor, readers = self._cursor, self._readers
        if cursor is None or not self._is_hungry():
            return False
        size = min(self.step_bytes, min(self.credit, STEP_BYTES) * self._bytes_per_chunk)
        size = max(size, _STEP_MIN_BYTES)
        log = readers.local_log(cursor.position)
        if log is None:
            self._fetch(cursor, size)
            return False
        if cursor.position >= log.committed and self.is_at_end:
            readers.waiting[self] = None
            return False
        self._hand_over(scan(log, self.id, cursor, size, self._filter))
        return True

    def _fetch(self, cursor: StreamCursor, size: int) -> None:
        attachment, start = self._readers.attachment, self._start
        if attachment.attached:
            self._is_fetching = True
            self._readers.fetch(
                StreamFetch(
                    self.id,
                    cursor,
                    size,
                    self.is_at_end,
                    start.filter_values,
                    start.match_unfiltered,
                )
            )

    def _hand_over(self, found: StreamChunks) -> None:
        before = self._cursor
        assert before is not None
        self.committed_chunk_id = found.committed_chunk_id
        self.is_at_end = False
        covered = min(found.cursor.position - before.position, STEP_BYTES)
        self._bytes_per_chunk = max(1, covered // len(found.chunks)) if found.chunks else STEP_BYTES
        last: Chunk | None = None
        for index, data in enumerate(found.chunks):
            if not self._is_hungry():
                if last is not None:
                    next_offset = last.first_offset + last.records
                    self._cursor = StreamCursor(found.ends[index - 1], last.epoch, next_offset)
                return
            last = Chunk(data)
            self.credit -= 1
            self.sink.take(last)
        self._cursor = found.cursor
        self.is_at_end = found.is_at_end
        if found.is_at_end and not self._is_closed:
            self.sink.reached_end()
        if last is not None and not self._is_closed:
            self.sink.took_from(before)
