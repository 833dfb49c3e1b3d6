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

    def ranges(self) -> list[int]:
        ranges: list[int] = []
        for number in sorted(self._groups):
            group = self._groups[number]
            if ranges and ranges[-1] == group[0]:
                ranges[-1:] = group[1:]
            else:
                ranges += group
        return ranges

    def has(self, message_id: i64) -> bool:
        return len(self._groups) != 0 and self.end_of(message_id) != message_id

    def end_of(self, message_id: i64) -> i64:
        """The end of a run of members that starts at `message_id`; itself if it is not one."""
        group = self._groups.get(message_id >> GROUP_BITS)
        if group is None:
            return message_id
        at: i64 = bisect_right(group, message_id)
        return group[at] if at % 2 else message_id

    def add(self, start: i64, end: i64) -> None:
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

    def discard(self, start: i64, end: i64) -> None:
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

    def add_all(self, ranges: list[int]) -> None:
        for index in range(0, len(ranges), 2):
            self.add(ranges[index], ranges[index + 1])

    def discard_all(self, ranges: list[int]) -> None:
        if len(self._groups) != 0:
            for index in range(0, len(ranges), 2):
                self.discard(ranges[index], ranges[index + 1])


def _set_edges(group: list[int], start: int, end: int, edge_parity: int) -> None:
    """Drop the edges in between. An end becomes one where it differs from what it meets."""
    low, high = bisect_left(group, start), bisect_right(group, end)
    edges: list[int] = []
    if low % 2 == edge_parity:
        edges.append(start)
    if high % 2 == edge_parity:
        edges.append(end)
    group[low:high] = edges
