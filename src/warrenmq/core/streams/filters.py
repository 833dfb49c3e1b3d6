"""Chunk filters: a Bloom filter of each chunk's filter values, by which readers pass over it."""

from collections.abc import Iterable
from hashlib import blake2b
from typing import Final, final

# The empty value stands for a message that has none, and has this bit to itself.
_UNFILTERED: Final = 1


def bloom_of(values: Iterable[bytes], size: int) -> bytes:
    """Empty if no message has a value."""
    bits = 0
    for value in values:
        bits |= _bits_of(value, size)
    return bits.to_bytes(size, "little") if bits > _UNFILTERED else b""


@final
class ChunkFilter:
    def __init__(self, values: list[bytes], match_unfiltered: bool) -> None:
        self._values = [*values, b""] if match_unfiltered else values
        # A policy may change the size from one chunk to the next.
        self._size = 0
        self._masks: list[int] = []

    def may_match(self, bloom: bytes) -> bool:
        if not bloom:
            return b"" in self._values
        if len(bloom) != self._size:
            self._size = len(bloom)
            self._masks = list({_bits_of(value, self._size) for value in self._values})
        bits = int.from_bytes(bloom, "little")
        return any(bits & mask == mask for mask in self._masks)


def _bits_of(value: bytes, size: int) -> int:
    if not value:
        return _UNFILTERED
    digest = int.from_bytes(blake2b(value, digest_size=8).digest(), "little")
    places = 8 * size - 1
    return 2 << (digest % places) | 2 << (digest // places % places)
