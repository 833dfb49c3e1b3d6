"""The records of a queue's log, on links and on disk.

These are MessagePack arrays: a new field goes last and needs a default.
Ids come as ranges (see `ranges`), in the order of the messages that they name.
"""

# Interpreted: msgspec's structs cannot be native classes.

from contextlib import suppress
from typing import Any

from msgspec import Raw, Struct, ValidationError, msgpack

from warrenmq.core.log.deliveries.records import DeliveryChanges
from warrenmq.core.log.message_batch import MessageBatch, decode_message_batch


class StorageError(Exception):
    """The data folder cannot be used. The text is one plain line for the operator."""


class ProducerSequence(Struct, array_like=True, frozen=True, omit_defaults=True):
    """The last publish batch taken in from one node, by which a resent batch is recognised."""

    boot: int
    sequence: int
    # The positions that were refused, for each batch that its sender may still ask about.
    refused: dict[int, list[int]]
    # From level 2, for one of `log.producers`: the numbers taken in, from `sequence` on. Its `boot`
    # is the time of the last.
    taken: tuple[int, ...] = ()


class LogBatch(Struct, array_like=True):
    """One atomic step of a queue's log. Its fields apply in the order given."""

    epoch: int
    # Only in the first batch that a leader sends to a mirror: every id that the leader holds.
    # The mirror drops all others, and replaces its sequences, returns, deliveries and arrivals.
    keep: list[int] | None
    added: list[int]
    message_batch: MessageBatch
    returns: dict[int, int]
    settled: list[int]
    sequences: dict[str, ProducerSequence]
    last_id: int
    committed_id: int
    body_bytes: int
    persistent_body_bytes: int
    had_consumers: bool
    # Release 0.1.0 ignores these, and leaves them out of what it writes.
    deliveries: DeliveryChanges | None = None
    # Changes to the `ArrivalMarks`.
    arrivals: list[int] | None = None


class BodyPlace(Struct, array_like=True, frozen=True, gc=False):
    """The location of a stored body in a shared segment."""

    key: int
    size: int
    segment: int
    offset: int


class WalEntry(Struct, array_like=True):
    queue_id: int
    # None: this node's copy of the queue is gone.
    batch: LogBatch | None
    # For each message that has an empty body here, its position in the batch and its real one.
    bodies: list[tuple[int, BodyPlace]] = []


class Block(Struct, array_like=True, frozen=True, gc=False):
    """The location of some of a page's messages in a segment."""

    segment: int
    offset: int
    length: int
    first_slot: int
    last_slot: int
    # Of its messages. Release 0.1.0 did not say.
    count: int = 0
    # Whether the segment is a shared one, or the queue's own.
    shared: bool = False


class BlockContent(Struct, array_like=True):
    ids: list[int]
    message_batch: MessageBatch
    # The slots whose messages have an empty body here. Their page names the real one.
    bodiless: list[int] = []


class PageImage(Struct, array_like=True, frozen=True):
    number: int
    # One byte per slot, compressed with zlib.
    slots: bytes
    priorities: bytes | None
    blocks: list[Block]
    # For each message that is in a block without its body, its slot and then the body's key.
    bodies: list[int] = []


class LogImage(Struct, array_like=True, frozen=True):
    """A durable queue's persistent state in a checkpoint."""

    queue_id: int
    pages: list[PageImage]
    # With no messages of its own.
    state: LogBatch
    damaged: bool


class BodyTable(Struct, frozen=True):
    """Some of the stored bodies in a checkpoint. A map, so that it passes for no other frame."""

    places: list[BodyPlace]


class CheckpointHead(Struct, array_like=True, frozen=True):
    first_wal: int
    # How many frames follow.
    images: int


def _flatten(value: MessageBatch) -> bytes:
    return value.encoded()


def _unflatten(_kind: type, value: Any) -> MessageBatch:
    if not isinstance(value, bytes):
        raise TypeError("a message batch must be binary")
    return decode_message_batch(value)


def decoder_for(kind: Any) -> msgpack.Decoder[Any]:
    return msgpack.Decoder(kind, dec_hook=_unflatten)


encode = msgpack.Encoder(enc_hook=_flatten).encode
WAL_GROUPS: msgpack.Decoder[list[WalEntry]] = decoder_for(list[WalEntry])
BLOCKS: msgpack.Decoder[BlockContent] = decoder_for(BlockContent)
LOG_IMAGES: msgpack.Decoder[LogImage] = decoder_for(LogImage)
BODY_TABLES: msgpack.Decoder[BodyTable] = decoder_for(BodyTable)
CHECKPOINT_HEADS: msgpack.Decoder[CheckpointHead] = decoder_for(CheckpointHead)


def decode_checkpoint_frame(payload: bytes) -> LogImage | BodyTable | CheckpointHead:
    """After damage, a frame's place does not say what it is."""
    for decoder in (LOG_IMAGES, BODY_TABLES):
        with suppress(ValidationError):
            return decoder.decode(payload)
    return CHECKPOINT_HEADS.decode(payload)


def encode_image(queue_id: int, pages: list[bytes], state: LogBatch, damaged: bool) -> bytes:
    """A `LogImage` whose pages are encoded already."""
    return encode((queue_id, list(map(Raw, pages)), state, damaged))


def encode_around_messages(entry: WalEntry) -> list[bytes]:
    """What comes before and after an entry's message batch."""
    # MessagePack and UTF-8 never use this byte, except in numbers, which take eight at most.
    gap = b"\xc1" * 16
    before, _, after = msgpack.encode(entry, enc_hook=lambda _: Raw(gap)).rpartition(gap)
    return [before, after]
