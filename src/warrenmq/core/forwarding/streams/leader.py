"""A stream as its leader serves it to the nodes' proxies."""

from typing import final

from warrenmq.core.catalog.queue_settings import QueueSettings
from warrenmq.core.catalog.records import Queue
from warrenmq.core.forwarding.control import (
    Answer,
    Attach,
    Attached,
    Confirm,
    Detached,
    Inspect,
    Sync,
)
from warrenmq.core.forwarding.streams.backups import load, save
from warrenmq.core.forwarding.streams.chunking import content_of
from warrenmq.core.forwarding.streams.control import (
    LoadStream,
    SaveStream,
    StreamAnswer,
    StreamChunks,
    StreamCursor,
    StreamExcerpt,
    StreamFetch,
    StreamQuery,
    StreamReaders,
    StreamSeek,
    StreamTracking,
    StreamWrite,
)
from warrenmq.core.forwarding.streams.scanning import cursor_at, scan
from warrenmq.core.log.records import encode
from warrenmq.core.queues.control import QueueCondition, QueueStatus, StreamStats
from warrenmq.core.replication.outbox import PeerOutbox
from warrenmq.core.replication.pacing import PacedActions
from warrenmq.core.replication.streams.leader import StreamEnd, StreamLogLeader
from warrenmq.core.streams.chunks import NO_MESSAGES
from warrenmq.core.streams.filters import ChunkFilter
from warrenmq.core.streams.records import Tracked
from warrenmq.core.streams.starts import FIRST, LAST, OFFSET, TIMESTAMP


@final
class _StreamSession:
    def __init__(self, node: str, number: int, boot: int) -> None:
        self.node = node
        self.number = number
        self.boot = boot
        self.readers = 0
        # By reader, the fetches that wait for a commit.
        self.waiting: dict[int, StreamFetch] = {}


@final
class StreamLeader:
    """It keeps nothing for a reader, except a fetch that has yet to be answered."""

    def __init__(self, outbox: PeerOutbox, queue: Queue, leader: StreamLogLeader) -> None:
        self._outbox = outbox
        self.queue = queue
        self._leader = leader
        self._log = leader.log
        self.runtime = leader.runtime
        self._sessions: dict[str, _StreamSession] = {}
        self._fetches = PacedActions(self.runtime)
        leader.on_progress = self._wake_readers

    def configure(self, settings: QueueSettings) -> None:
        self._leader.configure(settings)

    def close(self) -> None:
        for session in self._sessions.values():
            self._send(session, Detached())
        self._sessions = {}

    def link_changed(self, node: str) -> None:
        self._sessions.pop(node, None)

    def receive(self, node: str, number: int, item: object) -> None:
        session = self._sessions.get(node)
        if isinstance(item, Attach):
            session = _StreamSession(node, number, item.boot)
            is_right = item.epoch == self._leader.placement.epoch and not self.runtime.is_closed
            if is_right:
                self._sessions[node] = session
            self._send(session, Attached() if is_right else Detached())
        elif session is not None and session.number == number and not self.runtime.is_closed:
            self._serve(session, item)

    def messages(self) -> int:
        end = self._leader.committed
        next_offset = self._log.state.next_offset if end is None else end.next_offset
        return max(0, next_offset - self._log.first_offset())

    def status(self) -> QueueStatus:
        size, senders = self._log.end - self._log.start, self._leader.senders.values()
        return QueueStatus(
            ready=self.messages(),
            unacked=0,
            consumers=self._count_readers(),
            ready_bytes=size,
            body_bytes=size,
            catching_up={each.node: each.lacking() for each in senders if not each.is_whole()},
            lag_bytes={each.node: each.lag_bytes for each in senders},
            ram_bytes=self._log.end - self._log.synced,
            # No reader holds a stream up.
            capacity=1.0 if self._count_readers() else 0.0,
            stream=self._stats(),
        )

    def condition(self) -> QueueCondition:
        return QueueCondition(
            status=self.status(),
            is_cut_off=not self._leader.may_deliver,
            laggards=self._leader.laggards(),
        )

    def _serve(self, session: _StreamSession, item: object) -> None:
        leader = self._leader
        if isinstance(item, StreamWrite):
            self._write(session, item)
            self._send_after_commit(session, Confirm(item.sequence, []))
        elif isinstance(item, StreamFetch):
            self._fetch_soon(session, item)
        elif isinstance(item, StreamQuery):
            self._query(session, item)
        elif isinstance(item, StreamSeek):
            seek = item
            leader.when_established(lambda: self._seek(session, seek))
        elif isinstance(item, StreamReaders):
            session.readers = item.count
            for reader in item.closed:
                session.waiting.pop(reader, None)
        elif isinstance(item, Inspect):
            self._send(session, Answer(item.request, status=self.status()))
        elif isinstance(item, Sync):
            self._send_after_commit(session, Answer(item.request))
        elif isinstance(item, SaveStream):
            self._save(session, item)
        elif isinstance(item, LoadStream):
            self._send_after_commit(session, StreamAnswer(item.request, load(leader, item)))

    def _save(self, session: _StreamSession, request: SaveStream) -> None:
        def answer(excerpt: StreamExcerpt) -> None:
            self._send(session, StreamAnswer(request.request, excerpt=excerpt), len(excerpt.data))

        save(self._leader, request, answer)

    def _write(self, session: _StreamSession, write: StreamWrite) -> None:
        state, leader = self._log.state, self._leader
        boot, last = state.batches.get(session.node, (0, 0))
        if boot == session.boot and write.sequence <= last:
            return
        content, sequences = content_of(write.runs, state.sequences, leader.settings.filter_bytes)
        batches = {session.node: (session.boot, write.sequence)}
        leader.write(content, encode(Tracked(batches, sequences, write.offsets)))

    def _query(self, session: _StreamSession, query: StreamQuery) -> None:
        state, answer = self._log.state, StreamAnswer(query.request)
        if query.subject == "stats":
            self._leader.when_established(
                lambda: self._send(session, StreamAnswer(query.request, stats=self._stats()))
            )
            return
        if query.subject == "offset":
            answer.number = state.offsets.get(query.reference)
        elif query.subject == "tracking":
            answer.tracking = StreamTracking(dict(state.offsets), dict(state.sequences))
        else:
            answer.number = state.sequences.get(query.reference)
            # A commit proves that this node still leads. After a stale answer the publisher
            # would use ids again, and its new messages would be dropped as repeats.
            self._leader.write(NO_MESSAGES, b"")
        self._send_after_commit(session, answer)

    def _seek(self, session: _StreamSession, seek: StreamSeek) -> None:
        end = self._leader.committed
        assert end is not None
        self._send(session, StreamAnswer(seek.request, cursor=self._cursor_for(seek, end)))

    def _cursor_for(self, seek: StreamSeek, end: StreamEnd) -> StreamCursor:
        log, kind, value = self._log, seek.kind, seek.value
        if kind == FIRST:
            return cursor_at(log, log.start, 0)
        if kind == LAST and end.last_chunk_offset >= 0:
            kind, value = OFFSET, end.last_chunk_offset
        if kind == OFFSET and value < end.next_offset:
            return cursor_at(log, log.seek(lambda entry: entry.offset <= value), value)
        if kind == TIMESTAMP and value <= end.timestamp_ms:
            return cursor_at(log, log.seek(lambda entry: entry.timestamp_ms < value), 0, value)
        return cursor_at(log, end.position, end.next_offset)

    def _fetch_soon(self, session: _StreamSession, fetch: StreamFetch) -> None:
        self._fetches.add(lambda: self._fetch(session, fetch))

    def _fetch(self, session: _StreamSession, fetch: StreamFetch) -> None:
        log = self._log
        if self._sessions.get(session.node) is not session or log.damaged:
            return
        if self._leader.committed is None or (
            fetch.waits and fetch.cursor.position >= log.committed
        ):
            session.waiting[fetch.reader] = fetch
            return
        if fetch.waits:
            chunk_id = log.committed_chunk_id
            self._send(session, StreamChunks(fetch.reader, [], [], fetch.cursor, False, chunk_id))
            return
        values = fetch.filter_values
        wanted = ChunkFilter(values, fetch.match_unfiltered) if values else None
        found = scan(log, fetch.reader, fetch.cursor, fetch.size, wanted)
        self._send(session, found, sum(map(len, found.chunks)))

    def _wake_readers(self) -> None:
        for session in self._sessions.values():
            if session.waiting:
                waiting, session.waiting = session.waiting, {}
                for fetch in waiting.values():
                    self._fetch_soon(session, fetch)

    def _stats(self) -> StreamStats:
        log, end = self._log, self._leader.committed or StreamEnd(self._log)
        has_messages = end.next_offset > log.first_offset()
        return StreamStats(
            first_offset=log.first_offset() if has_messages else -1,
            committed_chunk_id=end.last_chunk_offset,
            committed_offset=end.next_offset - 1,
            next_offset=end.next_offset,
            size_bytes=log.end - log.start,
            segments=len(log.segments),
            readers=self._count_readers(),
        )

    def _count_readers(self) -> int:
        return sum(session.readers for session in self._sessions.values())

    def _send_after_commit(self, session: _StreamSession, item: object) -> None:
        self._leader.after_commit(lambda: self._send(session, item))

    def _send(self, session: _StreamSession, item: object, weight: int = 0) -> None:
        self._outbox.send(session.node, self.queue.id, session.number, item, weight)
