"""One step of a reader through a copy of a stream, on its own node or on the leader's."""

from typing import Final

from warrenmq.core.forwarding.streams.control import StreamChunks, StreamCursor
from warrenmq.core.streams.chunks import FILLER, MESSAGES
from warrenmq.core.streams.filters import ChunkFilter
from warrenmq.core.streams.log import StreamLog

# A step reads no more, unless one chunk is larger.
STEP_BYTES: Final = 512 * 1024


def cursor_at(log: StreamLog, position: int, offset: int, timestamp_ms: int = 0) -> StreamCursor:
    return StreamCursor(position, log.state.epoch_before(position), offset, timestamp_ms)


def scan(
    log: StreamLog, reader: int, cursor: StreamCursor, size: int, wanted: ChunkFilter | None
) -> StreamChunks:
    """The committed chunks in about `size` bytes from `cursor` on. There may well be none."""
    position, offset = _position_in(log, cursor), cursor.offset
    chunks: list[bytes] = []
    ends: list[int] = []
    if position < log.committed:
        records = log.read(position, log.committed, min(size, STEP_BYTES))
        for head in records.heads:
            next_offset = head.first_offset + head.records
            if head.kind == FILLER or next_offset <= offset:
                continue
            offset = next_offset
            if (
                head.kind == MESSAGES
                and head.timestamp_ms >= cursor.timestamp_ms
                and (wanted is None or wanted.may_match(head.filter(records.data)))
            ):
                chunks.append(head.chunk(records.data))
                ends.append(head.position + head.size)
        position += records.size
        if not records.heads and not log.damaged:
            # No copy is better than this one, so what the damage took is lost.
            position = log.hole_end(position)
    if position != cursor.position:
        cursor = cursor_at(log, position, offset, cursor.timestamp_ms)
    is_at_end = position >= log.committed
    return StreamChunks(reader, chunks, ends, cursor, is_at_end, log.committed_chunk_id)


def _position_in(log: StreamLog, cursor: StreamCursor) -> int:
    if cursor.position <= log.start:
        return log.start
    if cursor.position > log.committed or log.state.epoch_before(cursor.position) == cursor.epoch:
        return cursor.position
    # An operator has promoted a copy that lacked what this reader has seen.
    return log.seek(lambda entry: entry.offset <= cursor.offset)
