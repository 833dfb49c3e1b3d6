"""All that the core knows of time, chance and scheduling.

The server backs it with the event loop, and the simulator with a seeded clock.
"""

from collections.abc import Callable
from random import Random
from typing import Protocol


class Timer(Protocol):
    def cancel(self) -> None: ...


class Clock(Protocol):
    def now_ms(self) -> int:
        """Monotonic time, for timeouts."""

    def wall_ms(self) -> int:
        """Time since 1970, for deadlines that outlive this process."""

    def call_later(self, delay_ms: int, action: Callable[[], None]) -> Timer: ...

    def call_soon(self, action: Callable[[], None]) -> None:
        """Run `action` once the events that are ready now have been handled."""


class Runtime:
    """Collects the work that a batch of input gives rise to, and does it once at the end.

    Callers keep their own "already deferred" flag, so marking work costs one test per message.
    """

    def __init__(self, clock: Clock, random: Random) -> None:
        self.clock = clock
        self.random = random
        self._work: list[Callable[[], None]] = []
        self._writes: list[Callable[[], None]] = []
        self._scheduled = False

    def defer(self, action: Callable[[], None]) -> None:
        """Run `action` at the end of this batch."""
        self._work.append(action)
        self._schedule()

    def defer_write(self, action: Callable[[], None]) -> None:
        """Run `action` after the deferred work, so that a socket is written once per batch."""
        self._writes.append(action)
        self._schedule()

    def run_deferred(self) -> None:
        """Work that keeps deferring more is cut into turns, so that sockets are still read."""
        try:
            for _ in range(8):
                if self._work:
                    work, self._work = self._work, []
                    self._run(work)
            writes, self._writes = self._writes, []
            self._run(writes)
        finally:
            self._scheduled = False
            if self._work or self._writes:
                self._schedule()

    def _run(self, actions: list[Callable[[], None]]) -> None:
        started = 0
        try:
            for action in actions:
                started += 1
                action()
        except Exception:
            # One action's bug must not strand the others, whose flags say they are deferred.
            self._work.extend(actions[started:])
            raise

    def _schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self.clock.call_soon(self.run_deferred)
