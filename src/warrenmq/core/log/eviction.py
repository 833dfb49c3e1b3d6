"""Keeps queued messages within the memory budget, by moving them to segments."""

from collections.abc import Iterator
from typing import Final, final

from warrenmq.core.log.memory import MemoryBudget
from warrenmq.core.log.messages.index import MessageIndex
from warrenmq.core.log.queue_log import QueueLog
from warrenmq.core.runtime import Runtime, Timer

# A message this large may exceed the budget for a moment. With a consumer waiting it is then
# gone before it has been written out for nothing.
LARGE_BYTES: Final = 8 * 1024 * 1024
LARGE_GRACE_MS: Final = 2_000
# Publishers can outrun a sliced job. Once the budget is exceeded by a quarter, each turn that
# adds to it takes up to this many steps itself, which is more than one turn can read.
_CATCH_UP_STEPS: Final = 32
_LOGS_PER_STEP: Final = 4_096


@final
class Evictor:
    def __init__(self, runtime: Runtime, logs: dict[int, QueueLog], limit: int) -> None:
        self._runtime = runtime
        self._logs = logs
        self._grace_bytes = 0
        self._grace_timer: Timer | None = None
        self._job: Iterator[None] | None = None
        self.is_closed = False
        self.budget = MemoryBudget(limit, self._check_soon)

    def evict_now(self) -> None:
        """For recovery, when the node serves nobody yet."""
        if self.budget.used > self.budget.limit:
            for _ in self._steps():
                pass

    def _check_soon(self) -> None:
        self._runtime.defer_write(self._check)

    def _check(self) -> None:
        budget = self.budget
        if budget.largest >= LARGE_BYTES:
            self._end_grace()
            self._grace_bytes = budget.largest
            self._grace_timer = self._runtime.call_later(LARGE_GRACE_MS, self._evict)
        budget.largest = 0
        budget.exceeded = False
        if budget.used > budget.limit + self._grace_bytes:
            self._evict()

    def _end_grace(self) -> None:
        self._grace_bytes = 0
        if self._grace_timer is not None:
            self._grace_timer.cancel()
            self._grace_timer = None

    def _evict(self) -> None:
        budget = self.budget
        self._end_grace()
        if budget.used <= budget.limit or self.is_closed:
            return
        job = self._job
        if job is None:
            job = self._job = self._steps()
            self._runtime.in_slices(job)
        for _ in range(_CATCH_UP_STEPS):
            if budget.used > budget.limit * 5 // 4:
                next(job, None)

    def _steps(self) -> Iterator[None]:
        """The largest queues go first. Sorting them by powers of two takes no long step."""
        by_magnitude: list[list[MessageIndex]] = [[] for _ in range(64)]
        for position, log in enumerate(list(self._logs.values()), 1):
            weight: int = log.messages.weight
            if weight:
                by_magnitude[weight.bit_length()].append(log.messages)
            if position % _LOGS_PER_STEP == 0:
                yield
        made_room = False
        for holding in reversed(by_magnitude):
            for messages in holding:
                while self._excess() > 0 and messages.evict_some():
                    made_room = True
                    yield
        self._job = None
        if made_room and self._excess() > 0:
            self._check_soon()

    def _excess(self) -> int:
        if self.is_closed:
            return 0
        return self.budget.used - self.budget.limit * 3 // 4 - self._grace_bytes
