"""What a stream's records carry besides messages, as MessagePack arrays."""

# Interpreted: msgspec's structs cannot be native classes.

from typing import Final

from msgspec import Struct, msgpack


class Tracked(Struct, array_like=True):
    """In a snapshot, all that the log has led to. In any other record, what that one changes."""

    # By publishing node, its boot and the number of its last batch.
    batches: dict[str, tuple[int, int]]
    # By named publisher, its last publishing id.
    sequences: dict[str, int]
    # By consumer name, the offset that it has stored.
    offsets: dict[str, int]
    # Only in a snapshot: each epoch and the position at which it began, in turn.
    epochs: list[int] = []
    last_chunk_offset: int = -1


TRACKED: Final = msgpack.Decoder(Tracked)
