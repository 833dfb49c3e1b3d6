"""A stream's chunks as a backup file holds them. This is public: see docs/operating/backup.md."""

# Interpreted: msgspec's structs cannot be native classes.

from typing import Annotated, Final

from msgspec import Meta, Struct, msgpack

_Number = Annotated[int, Meta(ge=0, le=1 << 61)]
_Names = dict[Annotated[str, Meta(max_length=256)], Annotated[int, Meta(ge=0)]]


class SavedChunk(Struct, array_like=True, gc=False):
    first_offset: _Number
    timestamp_ms: _Number
    count: Annotated[int, Meta(ge=1, le=0xFFFF)]
    records: Annotated[int, Meta(ge=0, le=0xFFFF_FFFF)]
    entries: bytes
    bloom: Annotated[bytes, Meta(max_length=255)]


class SavedChunks(Struct, array_like=True):
    """One frame. Only a section's first has the names."""

    chunks: list[SavedChunk]
    sequences: _Names
    offsets: _Names

    @property
    def messages(self) -> int:
        return sum(chunk.records for chunk in self.chunks)


SAVED_CHUNKS: Final = msgpack.Decoder(SavedChunks)
