"""What a stream's proxy and its leader send each other besides a queue's messages. From level 2."""

# Interpreted: msgspec's structs cannot be native classes.

from msgspec import Struct

from warrenmq.core.queues.control import StreamStats


class _StreamItem(Struct, array_like=True, tag=True):
    pass


class EntryRun(Struct, array_like=True):
    """Entries of one publisher, back to back as in a chunk."""

    entries: bytes
    count: int
    records: int
    # The distinct filter values, with an empty one if some entries have none.
    filter_values: list[bytes] | None = None
    # For a named publisher, with the publishing id of each entry.
    reference: str = ""
    ids: list[int] | None = None


class StreamCursor(Struct, array_like=True, frozen=True):
    """A reader's place, which holds on every copy."""

    position: int
    # Of the record before it. If a copy has another one there, the place is found by `offset`.
    epoch: int
    # Chunks that end before this offset, or are older than this time, are passed over.
    offset: int
    timestamp_ms: int = 0


class StreamTracking(Struct, frozen=True):
    offsets: dict[str, int]
    sequences: dict[str, int]


class StreamWrite(_StreamItem, tag="StreamWrite"):
    """One chunk. Its number is per boot and stream, and it is answered by a `Confirm`."""

    sequence: int
    runs: list[EntryRun]
    offsets: dict[str, int]


class StreamQuery(_StreamItem, tag="StreamQuery"):
    request: int
    # "offset" or "sequence", which have a reference; "tracking" or "stats".
    subject: str
    reference: str = ""


class StreamSeek(_StreamItem, tag="StreamSeek"):
    request: int
    # As in `StreamStart`.
    kind: int
    value: int


class StreamFetch(_StreamItem, tag="StreamFetch"):
    """For a reader on a node that has no usable copy."""

    reader: int
    cursor: StreamCursor
    size: int
    # If so the answer has no chunks, and comes once there is something beyond the cursor.
    waits: bool
    filter_values: list[bytes]
    match_unfiltered: bool


class StreamReaders(_StreamItem, tag="StreamReaders"):
    """How many readers the node has now, and which have gone since it last said."""

    count: int
    closed: list[int]


class SaveStream(_StreamItem, tag="SaveStream"):
    request: int
    position: int
    # 0 in a backup's first request, whose answer says where the stream ended then.
    end: int


class LoadStream(_StreamItem, tag="LoadStream"):
    """Answered with how many of the backup's messages the stream has had."""

    request: int
    backup: int
    # How many messages come before these.
    position: int
    # Encoded `SavedChunks`, or nothing.
    data: bytes


class StreamExcerpt(Struct, array_like=True):
    # Encoded `SavedChunks`, or nothing.
    data: bytes
    messages: int
    # For the next request.
    position: int
    end: int


class StreamAnswer(_StreamItem, tag="StreamAnswer"):
    request: int
    number: int | None = None
    cursor: StreamCursor | None = None
    stats: StreamStats | None = None
    tracking: StreamTracking | None = None
    excerpt: StreamExcerpt | None = None


class StreamChunks(_StreamItem, tag="StreamChunks"):
    reader: int
    chunks: list[bytes]
    # The position after each.
    ends: list[int]
    cursor: StreamCursor
    is_at_end: bool
    committed_chunk_id: int


ToStream = (
    StreamWrite | StreamQuery | StreamSeek | StreamFetch | StreamReaders | SaveStream | LoadStream
)
FromStream = StreamAnswer | StreamChunks
