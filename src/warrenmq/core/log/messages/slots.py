"""A page's slots: a byte of state for each of 1,024 consecutive message ids."""

import re
from typing import Final

from librt.strings import BytesWriter
from mypy_extensions import i64, u8

PAGE_BITS: Final = 10
PAGE_SLOTS: Final = 1 << PAGE_BITS
SLOT_MASK: Final = PAGE_SLOTS - 1

# A slot is 0, or LIVE with any of the other two.
LIVE: Final = 1
PERSISTENT: Final = 2
IN_SEGMENT: Final = 4

WITHOUT_TRANSIENT: Final = bytes([state if state & PERSISTENT else 0 for state in range(256)])
_LIVE_RUN: Final = re.compile(rb"[^\0]+")


def _full_of(state: int) -> BytesWriter:
    slots = BytesWriter()
    slots.write(bytes([state]) * PAGE_SLOTS)
    return slots


# Nearly all the pages of a deep queue are one of these, and share it until they change.
FULL_SLOTS: Final = [_full_of(LIVE | IN_SEGMENT), _full_of(LIVE | PERSISTENT | IN_SEGMENT)]


def put(array: BytesWriter, index: i64, value: i64) -> None:
    while len(array) < index:
        array.append(0)
    if index == len(array):
        array.append(u8(value))
    else:
        array[index] = u8(value)


def live_runs(slots: bytes) -> list[tuple[int, int]]:
    return [run.span() for run in _LIVE_RUN.finditer(slots)]


def union_of(slots: bytes) -> i64:
    states: i64 = 0
    for state in (LIVE, LIVE | PERSISTENT, LIVE | IN_SEGMENT, LIVE | PERSISTENT | IN_SEGMENT):
        if state in slots:
            states |= state
    return states


def count_in_segment(slots: bytes) -> int:
    return slots.count(LIVE | IN_SEGMENT) + slots.count(LIVE | PERSISTENT | IN_SEGMENT)


def priority_bits(slots: BytesWriter, priorities: BytesWriter) -> int:
    """A bit for each priority that a live slot has."""
    bits = BytesWriter()
    bits.write(bytes(32))
    known: i64 = len(priorities)
    for slot in range(i64(len(slots))):
        if slots[slot]:
            priority: i64 = i64(priorities[slot]) if slot < known else 0
            bits[priority >> 3] |= u8(1 << (priority & 7))
    return int.from_bytes(bits.getvalue(), "little")
