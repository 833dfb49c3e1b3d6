"""Consistent-hash exchanges: each key goes to one destination, in proportion to their weights.

This is rendezvous hashing: each destination draws a score for the key, and the best wins. Unlike
RabbitMQ's ring it has no history, so every node gives the same answer, also after a restart, and a
change of bindings moves only the keys of the destination that came or went.
"""

import math
from collections.abc import Callable
from typing import Final, final
from zlib import crc32

from mypy_extensions import i64

from warrenmq.core.catalog.records import Binding
from warrenmq.core.message.properties import (
    CORRELATION_ID,
    MESSAGE_ID,
    TIMESTAMP,
    find_property,
    headers_of,
)
from warrenmq.core.message.tables import Field, find_field
from warrenmq.core.routing.matcher import Matcher

_PROPERTIES: Final = {
    b"correlation_id": CORRELATION_ID,
    b"message_id": MESSAGE_ID,
    b"timestamp": TIMESTAMP,
}
_DRAWS: Final = 4294967296.0


def scramble(number: i64) -> i64:
    """Spreads every bit of a 32-bit number over all the others, which a CRC alone does not."""
    for _ in range(2):
        number = ((number ^ (number >> 16)) * 0x45D9F3B) & 0xFFFFFFFF
    return number ^ (number >> 16)


def hashed_bytes(field: Field) -> bytes:
    """Clients choose an integer's width as they please, so it counts as its decimal text."""
    return str(field.integer()).encode() if field.is_integer() else field.data


@final
class _Candidate:
    def __init__(self, binding: Binding) -> None:
        self.binding = binding
        self.name = ("q" if binding.to_queue else "e") + binding.destination
        self._seed = scramble(crc32(self.name.encode()))
        self._weight = float(binding.routing_key)

    def score(self, key_hash: i64) -> float:
        draw = (float(scramble(key_hash ^ self._seed)) + 0.5) / _DRAWS
        return -self._weight / math.log(draw)


@final
class ConsistentHashMatcher(Matcher):
    def __init__(self, arguments: bytes) -> None:
        header = find_field(arguments, b"hash-header")
        hashed = find_field(arguments, b"hash-property")
        self._header = None if header is None else header.data
        self._property = 0 if hashed is None else _PROPERTIES[hashed.data]
        self._candidates: dict[Binding, _Candidate] = {}

    def add(self, binding: Binding) -> None:
        self._candidates[binding] = _Candidate(binding)

    def remove(self, binding: Binding) -> None:
        del self._candidates[binding]

    def match(self, keys: list[bytes], properties: bytes) -> list[Binding]:
        return self._best_of(list(self._candidates.values()), keys, properties)

    def match_among(
        self, counts: Callable[[Binding], bool], keys: list[bytes], properties: bytes
    ) -> list[Binding]:
        candidates = [each for each in self._candidates.values() if counts(each.binding)]
        return self._best_of(candidates, keys, properties)

    def _best_of(
        self, candidates: list[_Candidate], keys: list[bytes], properties: bytes
    ) -> list[Binding]:
        key_hash = scramble(crc32(self._hashed_part(keys, properties)))
        best: _Candidate | None = None
        best_score = 0.0
        for candidate in candidates:
            score = candidate.score(key_hash)
            # The name breaks a tie, as the candidates' order differs between nodes.
            if (
                best is None
                or score > best_score
                or (score == best_score and candidate.name < best.name)
            ):
                best, best_score = candidate, score
        return [] if best is None else [best.binding]

    def varies_by_message(self) -> bool:
        return self._header is not None or self._property != 0

    def _hashed_part(self, keys: list[bytes], properties: bytes) -> bytes:
        if self._header is not None:
            field = find_field(headers_of(properties), self._header)
            return b"" if field is None else hashed_bytes(field)
        if self._property:
            return find_property(properties, self._property) or b""
        return keys[0]
