"""How many bytes may be on their way to each consumer, out of what the node has for them all.

Every consumer has an equal share. One that keeps using it up, on a connection that is known to
read, gets more from a second allowance. A queue sends a message that is larger than the window all
the same. If there is no room for that, it goes back unseen and its consumer waits in line.
"""

from collections.abc import Callable, Iterator
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.broker.budget import BudgetRequest
from warrenmq.core.broker.work import QUEUE_COST, WorkQueue
from warrenmq.core.forwarding.proxy.consuming import WINDOW_BYTES
from warrenmq.core.forwarding.proxy.handle import QueueHandle
from warrenmq.core.message.message import Message
from warrenmq.core.runtime import Runtime
from warrenmq.protocols.amqp091.connection.outbox import Outbox

# Shared among all consumers, and as much again among the busy ones, less what is unsent.
WINDOWS_BYTES: Final = 32 * 1024 * 1024
# What is unsent shrinks no window below this, so that a new consumer can show that it reads.
WINDOW_FLOOR_BYTES: Final = 16 * 1024
# A consumer is busy for this long after it has used up a window.
BUSY_MS: Final = 1_000

_REFUSING: Final = -1


@final
class Windows:
    """All of a node's."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._work = WorkQueue(runtime)
        self._all: dict[ByteWindow, None] = {}
        # Each with whether it has been used since the last look.
        self._busy: dict[ByteWindow, bool] = {}
        # Counted in subscriptions, as each partition of a queue may fill a consumer's window.
        self._count: i64 = 0
        self._busy_count: i64 = 0
        self._count_when_dealt: i64 = WINDOWS_BYTES // WINDOW_BYTES
        self._is_watching = False

    def add(self, window: "ByteWindow") -> None:
        self._all[window] = None
        self._count += window.subscriptions
        if self._count >= 2 * self._count_when_dealt:
            # Idle consumers would otherwise keep the shares of a smaller crowd.
            self._count_when_dealt = self._count
            self._work.run_soon(_renewals(list(self._all)))

    def remove(self, window: "ByteWindow") -> None:
        del self._all[window]
        self._count -= window.subscriptions
        least: i64 = WINDOWS_BYTES // WINDOW_BYTES
        self._count_when_dealt = max(least, min(self._count_when_dealt, self._count))
        self._end_busy(window)

    def share(self, unsent: i64) -> i64:
        count = max(self._count, 1)
        floor = min(WINDOW_FLOOR_BYTES, WINDOWS_BYTES // count + 1)
        return max(floor, min(WINDOW_BYTES, (WINDOWS_BYTES - unsent) // count))

    def busy_share(self, window: "ByteWindow", unsent: i64) -> i64:
        if window not in self._busy:
            self._busy_count += window.subscriptions
        self._busy[window] = True
        self._watch()
        return min(WINDOW_BYTES, (WINDOWS_BYTES - unsent) // self._busy_count)

    def is_busy(self, window: "ByteWindow") -> bool:
        return window in self._busy

    def _end_busy(self, window: "ByteWindow") -> None:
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


def _renewals(windows: list["ByteWindow"]) -> Iterator[int]:
    for window in windows:
        window.renew()
        yield QUEUE_COST


@final
class ByteWindow:
    """One consumer's."""

    def __init__(
        self,
        runtime: Runtime,
        windows: Windows,
        outbox: Outbox,
        handle: QueueHandle,
        resume: Callable[[], None],
    ) -> None:
        """`resume` makes the subscription ask for `next_size` again."""
        self._runtime = runtime
        self._windows = windows
        self._outbox = outbox
        self._handle = handle
        self._resume = resume
        self.subscriptions: i64 = max(1, handle.queue.partitions)
        # A heavier message needs `admits`.
        self.size: i64 = WINDOW_FLOOR_BYTES
        # The weight delivered since the window was last set.
        self.used: i64 = 0
        self._awaits_reader = False
        self._request: BudgetRequest | None = None
        self._is_open = True
        windows.add(self)

    def next_size(self) -> i64:
        outbox = self._outbox
        if self.size == _REFUSING or not outbox.takes_deliveries:
            return 0
        if self.size < WINDOW_BYTES:
            # A window is renewed several times in a turn. Only the socket can tell if it should be.
            outbox.flush_beyond(self.size)
        if outbox.is_behind():
            if not self._awaits_reader:
                self._awaits_reader = True
                outbox.when_drained(self._drained)
            return 0
        unsent = outbox.unsent.budget_for(0).used
        size = self._windows.share(unsent)
        if size < WINDOW_BYTES and outbox.unsent.is_reader:
            if 4 * self.used >= self.size:
                size = max(size, min(2 * self.size, self._windows.busy_share(self, unsent)))
                self.used = 0
            elif self._windows.is_busy(self):
                size = max(size, self.size)
        else:
            self.used = 0
        self.size = size
        return size

    def admits(self, message: Message) -> bool:
        """If not, it must go back to its queue, as must all that follow until there is room."""
        if self.size == _REFUSING:
            return False
        if self._request is not None:
            self._withdraw()
            return True
        if self._outbox.has_room_for(message):
            return True
        self.size = _REFUSING
        self._resume()
        # By its answer, all that was on its way has come and gone back, so order holds.
        size = message.size
        self._after_round_trip(lambda: self._outbox.when_drained(lambda: self._ask(size)))
        return False

    def renew(self) -> None:
        if self._is_open:
            self._runtime.run(self._resume)

    def refuse_all(self) -> None:
        self.size = _REFUSING
        if self._is_open:
            self._is_open = False
            self._withdraw()
            self._windows.remove(self)

    def _drained(self) -> None:
        self._awaits_reader = False
        self.renew()

    def _ask(self, size: i64) -> None:
        if self._is_open:
            self._request = self._outbox.request_room(size, self._granted)

    def _granted(self) -> None:
        request = self._request
        self.size = 1
        self._resume()

        def lapse() -> None:
            if self._request is request:
                self._withdraw()

        # The message may have gone to another consumer. A partition needs the second trip.
        self._after_round_trip(lambda: self._after_round_trip(lapse))

    def _withdraw(self) -> None:
        if self._request is not None:
            self._request.withdraw()
            self._request = None

    def _after_round_trip(self, action: Callable[[], None]) -> None:
        def ask() -> None:
            if self._is_open:
                self._handle.inspect(lambda _: self._runtime.defer(action))

        self._runtime.defer(ask)
