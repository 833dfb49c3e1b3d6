"""A message as a backup file holds it. This is public: see docs/operating/backup.md."""

# Interpreted: msgspec's structs cannot be native classes.

from typing import Annotated, Final

from msgspec import Meta, Struct, msgpack

_Count = Annotated[int, Meta(ge=0, le=1 << 62)]


class SavedMessage(Struct, array_like=True, gc=False):
    """A MessagePack array: a new field goes last, with a default."""

    exchange: Annotated[bytes, Meta(max_length=255)]
    routing_key: Annotated[bytes, Meta(max_length=255)]
    properties: bytes
    # Only its first piece, where `size` is larger.
    body: bytes
    size: _Count
    persistent: bool
    priority: Annotated[int, Meta(ge=0, le=255)]
    ttl_ms: Annotated[int, Meta(ge=-1, le=1 << 62)]
    # For a delayed message, when it is due.
    expires_at_ms: _Count
    redelivered: bool
    returns: _Count
    history: bytes
    origin: bytes
    # For a delayed message that was due: the one queue that has yet to take it.
    only_to: str | None


SAVED_MESSAGES: Final = msgpack.Decoder(list[SavedMessage])
