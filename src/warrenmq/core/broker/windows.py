"""How many bytes may be on their way to each consumer, out of what the node has for them all.

Every consumer has an equal share. One that keeps using it up, on a connection that is known to
read, gets more from a second allowance.
"""

from collections.abc import Iterator
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.broker.work import QUEUE_COST, WorkQueue
from warrenmq.core.forwarding.proxy.consuming import WINDOW_BYTES
from warrenmq.core.runtime import Runtime

# Shared among all consumers, and as much again among the busy ones, less what is unsent.
WINDOWS_BYTES: Final = 32 * 1024 * 1024
# What is unsent shrinks no window below this, so that a new consumer can show that it reads.
WINDOW_FLOOR_BYTES: Final = 16 * 1024
# A consumer is busy for this long after it has used up a window.
BUSY_MS: Final = 1_000


class SharedWindow:
    """One consumer's window, as its protocol implements it."""

    def __init__(self, subscriptions: i64) -> None:
        self.subscriptions = subscriptions

    def renew(self) -> None:
        """Ask for a share again."""
        raise NotImplementedError


@final
class Windows:
    """Deals the node's allowance out to its consumers' windows."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._work = WorkQueue(runtime)
        self._all: dict[SharedWindow, None] = {}
        # Each with whether it has been used since the last look.
        self._busy: dict[SharedWindow, bool] = {}
        # Counted in subscriptions, as each partition of a queue may fill a consumer's window.
        self._count: i64 = 0
        self._busy_count: i64 = 0
        self._count_when_dealt: i64 = WINDOWS_BYTES // WINDOW_BYTES
        self._is_watching = False

    def add(self, window: SharedWindow) -> None:
        self._all[window] = None
        self._count += window.subscriptions
        if self._count >= 2 * self._count_when_dealt:
            # Idle consumers would otherwise keep the shares of a smaller crowd.
            self._count_when_dealt = self._count
            self._work.run_soon(_renewals(list(self._all)))

    def remove(self, window: SharedWindow) -> None:
        del self._all[window]
        self._count -= window.subscriptions
        least: i64 = WINDOWS_BYTES // WINDOW_BYTES
        self._count_when_dealt = max(least, min(self._count_when_dealt, self._count))
        self._end_busy(window)

    def share(self, unsent: i64) -> i64:
        count = max(self._count, 1)
        floor = min(WINDOW_FLOOR_BYTES, WINDOWS_BYTES // count + 1)
        return max(floor, min(WINDOW_BYTES, (WINDOWS_BYTES - unsent) // count))

    def busy_share(self, window: SharedWindow, unsent: i64) -> i64:
        if window not in self._busy:
            self._busy_count += window.subscriptions
        self._busy[window] = True
        self._watch()
        return min(WINDOW_BYTES, (WINDOWS_BYTES - unsent) // self._busy_count)

    def is_busy(self, window: SharedWindow) -> bool:
        return window in self._busy

    def _end_busy(self, window: SharedWindow) -> None:
        if self._busy.pop(window, None) is not None:
            self._busy_count -= window.subscriptions

    def _watch(self) -> None:
        if self._busy and not self._is_watching:
            self._is_watching = True
            self._runtime.call_later(BUSY_MS, self._take_back_from_idle)

    def _take_back_from_idle(self) -> None:
        self._is_watching = False
        idle = [window for window, is_used in self._busy.items() if not is_used]
        for window in idle:
            self._end_busy(window)
        self._busy = dict.fromkeys(self._busy, False)
        self._work.run(_renewals(idle))
        self._watch()


def _renewals(windows: list[SharedWindow]) -> Iterator[int]:
    for window in windows:
        window.renew()
        yield QUEUE_COST
