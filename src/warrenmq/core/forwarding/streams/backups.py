"""A stream leader's part in backups and restores. It keeps nothing between two requests."""

# Interpreted: only a backup or a restore uses it.

from collections.abc import Callable
from typing import Final

from warrenmq.core.forwarding.streams.control import LoadStream, SaveStream, StreamExcerpt
from warrenmq.core.log.records import encode
from warrenmq.core.replication.streams.leader import StreamLogLeader
from warrenmq.core.streams.chunks import CHUNK_HEADER_BYTES, MESSAGES, NO_MESSAGES, ChunkContent
from warrenmq.core.streams.records import Tracked
from warrenmq.core.streams.saved import SAVED_CHUNKS, SavedChunk, SavedChunks

# A restore adds each excerpt in one turn of the leader's loop.
EXCERPT_BYTES: Final = 256 * 1024
# A restore stands in the log as one more node, under a name that no node can have. So how far it
# has come is committed with its chunks.
_RESTORE: Final = "restore"


def save(
    leader: StreamLogLeader, request: SaveStream, done: Callable[[StreamExcerpt], None]
) -> None:
    log, saved, end = leader.log, SavedChunks([], {}, {}), request.end

    def read() -> None:
        position = max(request.position, log.start)
        if position < end:
            records = log.read(position, end, EXCERPT_BYTES)
            for head in records.heads:
                if head.kind == MESSAGES:
                    chunk, bloom = head.chunk(records.data), head.filter(records.data)
                    counts = (int.from_bytes(chunk[2:4]), head.records)
                    entries = chunk[CHUNK_HEADER_BYTES:]
                    saved.chunks.append(
                        SavedChunk(head.first_offset, head.timestamp_ms, *counts, entries, bloom)
                    )
            position = log.hole_end(position + records.size)
        # With a damaged log this leader steps down, and the next is asked.
        if not log.damaged:
            data = encode(saved) if saved.chunks or not request.end else b""
            done(StreamExcerpt(data, saved.messages, position, end))

    if end:
        leader.when_established(read)
        return
    # A commit of its own, which a leader that has been deposed unawares cannot make.
    leader.write(NO_MESSAGES, b"")
    end = log.end
    saved.sequences, saved.offsets = dict(log.state.sequences), dict(log.state.offsets)
    leader.after_commit(read)


def load(leader: StreamLogLeader, request: LoadStream) -> int | None:
    """Returns how many of the backup's messages the stream has had, or None if it cannot have any.

    Chunks keep their offsets, so only a stream that nothing else has written to takes them.
    """
    state = leader.log.state
    backup, count = state.batches.get(_RESTORE, (0, 0))
    if backup != request.backup:
        if state.next_offset:
            return None
        count = 0
    if not request.data or request.position > count:
        return count
    saved, position = SAVED_CHUNKS.decode(request.data), request.position
    if not count:
        # The mark comes before the first offset is skipped to, which would count as use.
        first = Tracked({_RESTORE: (request.backup, 0)}, saved.sequences, saved.offsets)
        leader.write(NO_MESSAGES, encode(first))
    for chunk in saved.chunks:
        position += chunk.records
        if position <= count:
            continue
        if chunk.first_offset < state.next_offset:
            break
        count = position
        content = ChunkContent([chunk.entries], chunk.count, chunk.records, chunk.bloom)
        mark = encode(Tracked({_RESTORE: (request.backup, count)}, {}, {}))
        leader.write_restored(content, mark, chunk.first_offset, chunk.timestamp_ms)
    return count
