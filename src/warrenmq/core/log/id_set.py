"""A mutable set of message ids, stored as ranges."""

from bisect import bisect_left, bisect_right
from typing import Final, final

from mypy_extensions import i64

# Ranges are kept in groups of this many ids, so a change is cheap however scattered the set is.
GROUP_BITS: Final = 12


@final
class IdSet:
    """A set of ids. Adding the highest or removing the lowest, as is usual, takes no search."""

    def __init__(self) -> None:
        # Each is ascending, as in `ranges`, and never empty. No two of its ranges touch.
        self._groups: dict[int, list[int]] = {}
        # While there are no groups the set is this one run, which allocates nothing as it moves.
        self._start: i64 = 0
        self._end: i64 = 0

    def ranges(self) -> list[int]:
        ranges: list[int] = [self._start, self._end] if self._start != self._end else []
        for number in sorted(self._groups):
            group = self._groups[number]
            if ranges and ranges[-1] == group[0]:
                ranges[-1:] = group[1:]
            else:
                ranges += group
        return ranges

    def has(self, message_id: i64) -> bool:
        return self.end_of(message_id) != message_id

    def end_of(self, message_id: i64) -> i64:
        """The end of a run of members that starts at `message_id`; itself if it is not one."""
        if len(self._groups) == 0:
            return self._end if self._start <= message_id < self._end else message_id
        group = self._groups.get(message_id >> GROUP_BITS)
        if group is None:
            return message_id
        at: i64 = bisect_right(group, message_id)
        return group[at] if at % 2 else message_id

    def add(self, start: i64, end: i64) -> None:
        if start >= end:
            return
        if len(self._groups) != 0:
            self._add_to_groups(start, end)
        elif self._start == self._end:
            self._start, self._end = start, end
        elif start == self._end:
            self._end = end
        else:
            self._split_run()
            self._add_to_groups(start, end)

    def discard(self, start: i64, end: i64) -> None:
        if len(self._groups) != 0:
            self._discard_from_groups(start, end)
        elif start <= self._start:
            self._start = min(self._end, max(self._start, end))
        elif start < min(end, self._end):
            self._split_run()
            self._discard_from_groups(start, end)

    def add_all(self, ranges: list[int]) -> None:
        for index in range(0, len(ranges), 2):
            self.add(ranges[index], ranges[index + 1])

    def discard_all(self, ranges: list[int]) -> None:
        if self._start != self._end or len(self._groups) != 0:
            for index in range(0, len(ranges), 2):
                self.discard(ranges[index], ranges[index + 1])

    def _split_run(self) -> None:
        self._add_to_groups(self._start, self._end)
        self._start = self._end = 0

    def _add_to_groups(self, start: i64, end: i64) -> None:
        while start < end:
            stop = min(end, ((start >> GROUP_BITS) + 1) << GROUP_BITS)
            group = self._groups.get(start >> GROUP_BITS)
            if group is None:
                self._groups[start >> GROUP_BITS] = [start, stop]
            elif start == group[-1]:
                group[-1] = stop
            else:
                _set_edges(group, start, stop, 0)
            start = stop

    def _discard_from_groups(self, start: i64, end: i64) -> None:
        while start < end:
            stop = min(end, ((start >> GROUP_BITS) + 1) << GROUP_BITS)
            group = self._groups.get(start >> GROUP_BITS)
            if group is not None:
                if start <= group[0] and stop >= group[-1]:
                    del self._groups[start >> GROUP_BITS]
                elif start == group[0] and stop < group[1]:
                    group[0] = stop
                else:
                    _set_edges(group, start, stop, 1)
            start = stop


def _set_edges(group: list[int], start: int, end: int, edge_parity: int) -> None:
    """Drop the edges in between. An end becomes one where it differs from what it meets."""
    low, high = bisect_left(group, start), bisect_right(group, end)
    edges: list[int] = []
    if low % 2 == edge_parity:
        edges.append(start)
    if high % 2 == edge_parity:
        edges.append(end)
    group[low:high] = edges
