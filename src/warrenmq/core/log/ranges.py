"""Sets of message ids as flat lists of half-open ranges: `[start, end, start, end, ...]`."""

from typing import final

from mypy_extensions import i64


@final
class RangeBuilder:
    """Collects ids in the order given, merging neighbours without allocating."""

    def __init__(self) -> None:
        self._closed: list[int] = []
        self._start: i64 = 0
        self._end: i64 = 0

    def add(self, message_id: i64) -> None:
        if message_id != self._end:
            self._close()
            self._start = message_id
        self._end = message_id + 1

    def is_empty(self) -> bool:
        return self._start == self._end

    def take(self) -> list[int]:
        """Everything added so far; the builder starts afresh."""
        self._close()
        ranges = self._closed
        self._closed = []
        self._start = self._end = 0
        return ranges

    def _close(self) -> None:
        if self._start != self._end:
            self._closed.append(self._start)
            self._closed.append(self._end)


def ids_in(ranges: list[int]) -> list[int]:
    ids: list[int] = []
    for index in range(0, len(ranges), 2):
        ids.extend(range(ranges[index], ranges[index + 1]))
    return ids


def count_in(ranges: list[int]) -> int:
    return sum([ranges[index + 1] - ranges[index] for index in range(0, len(ranges), 2)])


def split_after(ranges: list[int], count: int) -> tuple[list[int], list[int]]:
    """The first `count` ids, and the rest."""
    for index in range(0, len(ranges), 2):
        cut = ranges[index] + count
        if cut < ranges[index + 1]:
            head = [*ranges[: index + 1], cut] if count else ranges[:index]
            return head, [cut, *ranges[index + 1 :]]
        count -= ranges[index + 1] - ranges[index]
    return ranges, []


def subtract(ranges: list[int], removed: list[int]) -> list[int]:
    """The ids in `ranges` but not in `removed`. Both must be ascending."""
    result: list[int] = []
    cut = 0
    for index in range(0, len(ranges), 2):
        start, end = ranges[index], ranges[index + 1]
        while cut < len(removed) and removed[cut] < end:
            if removed[cut] > start:
                result += [start, removed[cut]]
            start = max(start, removed[cut + 1])
            if start >= end:
                break
            cut += 2
        if start < end:
            result += [start, end]
    return result
