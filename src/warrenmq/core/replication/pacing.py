"""Spreads over turns the work that one event causes for thousands of queues."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Final, final

from warrenmq.core.runtime import Runtime

# A change of role takes about 0.1 ms, so this many make a slice.
ACTIONS_PER_SLICE: Final = 8
# This many are done at once, so that a declare, or a failover of a few queues, waits for no turn.
ACTIONS_AT_ONCE: Final = 64


def start_now(runtime: Runtime, steps: Iterator[None]) -> None:
    """Do the first of `steps`, each an action on one queue, and leave the rest to slices."""
    if _advance(steps, ACTIONS_AT_ONCE):
        runtime.in_slices(in_groups(steps))


def in_groups(steps: Iterator[None]) -> Iterator[None]:
    while _advance(steps, ACTIONS_PER_SLICE):
        yield


def _advance(steps: Iterator[None], count: int) -> bool:
    """Returns whether there may be more."""
    for _ in steps:
        count -= 1
        if not count:
            return True
    return False


@final
class PacedActions:
    """A queue of actions that run in slices, so that no client waits behind them."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._ready: deque[Callable[[], None]] = deque()
        self._is_working = False
        # By the time at which they are due. Those that are due together share a timer.
        self._later: dict[int, list[Callable[[], None]]] = {}

    def add(self, action: Callable[[], None]) -> None:
        self._ready.append(action)
        self._work_soon()

    def add_later(self, delay_ms: int, action: Callable[[int], None]) -> int:
        """Returns the time at which it is due, which `action` is given too."""
        due_ms = self._runtime.clock.now_ms() + delay_ms
        if due_ms not in self._later:
            self._later[due_ms] = []
            self._runtime.call_later(delay_ms, lambda: self._run_due(due_ms))
        self._later[due_ms].append(lambda: action(due_ms))
        return due_ms

    def _run_due(self, due_ms: int) -> None:
        self._ready.extend(self._later.pop(due_ms))
        self._work_soon()

    def _work_soon(self) -> None:
        if not self._is_working:
            self._is_working = True
            self._runtime.defer(lambda: start_now(self._runtime, self._work()))

    def _work(self) -> Iterator[None]:
        while self._ready:
            self._ready.popleft()()
            yield
        self._is_working = False


@final
class Allowance:
    """A limit on what all of a node's queues have in flight, given out in the order asked for."""

    def __init__(self, runtime: Runtime, limit: int) -> None:
        self._runtime = runtime
        self._limit = limit
        self.used = 0
        self._waiting: deque[Callable[[], None]] = deque()
        self._is_serving = False

    def has_room(self) -> bool:
        return self.used < self._limit

    def when_room(self, action: Callable[[], None]) -> None:
        """`action` may then add to `used`, and go over the limit once."""
        self._waiting.append(action)
        self._serve_soon()

    def release(self, amount: int) -> None:
        self.used -= amount
        self._serve_soon()

    def _serve_soon(self) -> None:
        if self._waiting and self.has_room() and not self._is_serving:
            self._is_serving = True
            self._runtime.in_slices(self._serve())

    def _serve(self) -> Iterator[None]:
        while self._waiting and self.has_room():
            self._waiting.popleft()()
            yield
        self._is_serving = False
