"""Long work that a client has caused, done in order and a little in each turn.

Handing a message to a queue takes a moment, and causes much more work later in the turn. So steps
are limited by what they are expected to cost, not by the stopwatch as `Runtime.in_slices` does.
"""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.runtime import Deferred, Runtime

# A step yields its cost. One is a message's way through a queue, about a microsecond.
COST_PER_TURN: Final = 4096
# What it costs to have a queue's leader do anything at all.
QUEUE_COST: Final = 32


@final
class WorkQueue:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._jobs: deque[Iterator[int]] = deque()
        self._spent: i64 = 0
        self._is_running = False
        self._turn_end = Deferred(runtime, self._end_turn)

    def run(self, steps: Iterator[int]) -> None:
        """At once, as far as earlier jobs and this turn allow."""
        self._jobs.append(steps)
        self._advance()

    def run_soon(self, steps: Iterator[int]) -> None:
        self._jobs.append(steps)
        self._runtime.defer(self._advance)

    def _advance(self) -> None:
        if self._is_running:
            return
        self._is_running = True
        while self._jobs and self._spent < COST_PER_TURN:
            try:
                cost = next(self._jobs[0], -1)
            except Exception as error:
                cost = -1
                self._runtime.fail(error)
            if cost < 0:
                self._jobs.popleft()
            else:
                self._spent += cost
        self._is_running = False
        if self._spent != 0:
            self._turn_end.request_write()

    def _end_turn(self) -> None:
        self._spent = 0
        if self._jobs:
            self._runtime.defer(self._advance)


@final
class ChannelWork:
    """One channel's jobs. What it sends after them must not overtake them."""

    def __init__(self, queue: WorkQueue) -> None:
        self._queue = queue
        self.pending: i64 = 0
        self._waiters: list[Callable[[None], None]] = []

    def run(self, steps: Iterator[int]) -> None:
        self.pending += 1
        self._queue.run(self._counted(steps))

    def run_soon(self, steps: Iterator[int]) -> None:
        self.pending += 1
        self._queue.run_soon(self._counted(steps))

    def when_done(self, action: Callable[[None], None]) -> None:
        """Call only while some are pending."""
        self._waiters.append(action)

    def _counted(self, steps: Iterator[int]) -> Iterator[int]:
        yield from steps
        self.pending -= 1
        if self.pending == 0:
            waiters, self._waiters = self._waiters, []
            for action in waiters:
                action(None)
