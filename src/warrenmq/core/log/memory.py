"""The node's budget for queued messages in memory."""

from collections.abc import Callable
from typing import final

from mypy_extensions import i64


@final
class MemoryBudget:
    """Counts the weight of all queues' messages in memory. A shared body counts once."""

    def __init__(self, limit: i64, on_exceeded: Callable[[], None]) -> None:
        self.limit = limit
        self.used: i64 = 0
        # The largest single addition beyond the limit, since this was last reset.
        self.largest: i64 = 0
        self.exceeded = False
        self._on_exceeded = on_exceeded

    def charge(self, weight: i64) -> None:
        self.used += weight
        if self.used > self.limit:
            self.largest = max(self.largest, weight)
            if not self.exceeded:
                self.exceeded = True
                self._on_exceeded()
