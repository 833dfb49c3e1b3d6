"""A set of message ids that changes, kept as ascending ranges."""

from bisect import bisect_left, bisect_right
from typing import final

from mypy_extensions import i64


@final
class IdSet:
    """Ids mostly join at the top and leave at the bottom, which takes no search."""

    def __init__(self) -> None:
        # Ascending, as in `ranges`. No two ranges touch.
        self.ranges: list[int] = []

    def has(self, message_id: i64) -> bool:
        return len(self.ranges) != 0 and bisect_right(self.ranges, message_id) % 2 == 1

    def end_of(self, message_id: i64) -> i64:
        """The first id from `message_id` on that is not in the set."""
        at: i64 = bisect_right(self.ranges, message_id)
        return self.ranges[at] if at % 2 else message_id

    def add(self, start: int, end: int) -> None:
        ranges = self.ranges
        if not ranges or start > ranges[-1]:
            ranges.append(start)
            ranges.append(end)
        elif start == ranges[-1]:
            ranges[-1] = end
        else:
            self._replace(start, end, 0)

    def discard(self, start: int, end: int) -> None:
        ranges = self.ranges
        if not ranges or end <= ranges[0]:
            return
        if start <= ranges[0] and end >= ranges[-1]:
            ranges.clear()
        elif start <= ranges[0] and end < ranges[1]:
            ranges[0] = end
        else:
            self._replace(start, end, 1)

    def add_all(self, ranges: list[int]) -> None:
        for index in range(0, len(ranges), 2):
            self.add(ranges[index], ranges[index + 1])

    def discard_all(self, ranges: list[int]) -> None:
        if self.ranges:
            for index in range(0, len(ranges), 2):
                self.discard(ranges[index], ranges[index + 1])

    def _replace(self, start: int, end: int, edge_parity: int) -> None:
        """Drop the edges in between. An end becomes one where it differs from what it meets."""
        low, high = bisect_left(self.ranges, start), bisect_right(self.ranges, end)
        edges: list[int] = []
        if low % 2 == edge_parity:
            edges.append(start)
        if high % 2 == edge_parity:
            edges.append(end)
        self.ranges[low:high] = edges
