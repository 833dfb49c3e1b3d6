"""The notes by which one node sends another a large body, ahead of the messages that have it.

A payload of these notes is a MessagePack map, which tells it from a payload of items.
"""

# Interpreted: msgspec's structs cannot be native classes.

from collections.abc import Callable
from typing import Any

from msgspec import Struct, msgpack


class _Note(Struct, array_like=True, tag=True):
    """A step in one transfer. The receiver keeps the body in memory from offer to release."""

    transfer: int


class BodyOffer(_Note, tag="Lend"):
    key: int
    size: int
    # None: the receiver says how much it has, and the rest follows in pieces.
    data: bytes | None


class BodyPiece(_Note, tag="Piece"):
    offset: int
    data: bytes


class BodyAck(_Note, tag="Got"):
    """The receiver has this many of the body's bytes, from whichever node."""

    size: int


class BodyRelease(_Note, tag="Recall"):
    """No further item refers to the body."""


Note = BodyOffer | BodyPiece | BodyAck | BodyRelease


class Notes(Struct):
    notes: list[Note]


NOTES = msgpack.Decoder(Notes)
NOTES_MARK = b"\x81"


def encoder_with(flatten: Callable[[Any], object]) -> msgpack.Encoder:
    return msgpack.Encoder(enc_hook=flatten)


def decoder_with(kind: Any, unflatten: Callable[[Any, Any], object]) -> msgpack.Decoder[Any]:
    return msgpack.Decoder(kind, dec_hook=unflatten)
