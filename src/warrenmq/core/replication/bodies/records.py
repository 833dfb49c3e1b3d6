"""How one node gives another a large body, ahead of the messages that refer to it.

A payload of these notes is a MessagePack map, which tells it from a payload of items.
"""

# Interpreted: msgspec's structs cannot be native classes.

from collections.abc import Callable
from typing import Any

from msgspec import Struct, msgpack


class _Note(Struct, array_like=True, tag=True):
    """The sender numbers each loan: the span for which the receiver keeps one body in memory."""

    loan: int


class Lend(_Note, tag="Lend"):
    key: int
    size: int
    # None: the receiver says how much it has, and the rest follows in pieces.
    data: bytes | None


class Piece(_Note, tag="Piece"):
    offset: int
    data: bytes


class Got(_Note, tag="Got"):
    """The receiver has this many of the body's bytes, from whichever node."""

    size: int


class Recall(_Note, tag="Recall"):
    """No further item refers to the body."""


Note = Lend | Piece | Got | Recall


class Notes(Struct):
    notes: list[Note]


NOTES = msgpack.Decoder(Notes)


def are_notes(payload: bytes) -> bool:
    return payload.startswith(b"\x81")


def encode_with(value: object, flatten: Callable[[Any], object]) -> bytes:
    return msgpack.encode(value, enc_hook=flatten)


def decoder_with(kind: Any, unflatten: Callable[[Any, Any], object]) -> msgpack.Decoder[Any]:
    return msgpack.Decoder(kind, dec_hook=unflatten)
