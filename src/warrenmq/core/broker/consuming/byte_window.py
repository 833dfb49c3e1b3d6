"""How many bytes a queue may send ahead to one consumer.

A queue sends a message that is larger than the window all the same. If there is no room for that,
it goes back unseen and its consumer waits in line.
"""

from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.broker.budget import BudgetRequest
from warrenmq.core.broker.windows import WINDOW_FLOOR_BYTES, SharedWindow, Windows
from warrenmq.core.forwarding.proxy.consuming import WINDOW_BYTES
from warrenmq.core.forwarding.proxy.handle import QueueHandle
from warrenmq.core.message.message import Message
from warrenmq.core.runtime import Runtime

_REFUSING: Final = -1


class WindowedOutput:
    """What a window asks of its connection's output."""

    takes_deliveries: bool

    def is_behind(self) -> bool:
        raise NotImplementedError

    def is_known_reader(self) -> bool:
        raise NotImplementedError

    def unsent_on_node(self) -> i64:
        """What is used of the budget that this connection's output counts against."""
        raise NotImplementedError

    def flush_beyond(self, size: i64) -> None:
        raise NotImplementedError

    def has_room_for(self, message: Message) -> bool:
        raise NotImplementedError

    def request_room(self, size: i64, granted: Callable[[], None]) -> BudgetRequest:
        raise NotImplementedError

    def when_drained(self, action: Callable[[], None]) -> None:
        """Once the socket has taken everything, which may be now, or never."""
        raise NotImplementedError


@final
class ByteWindow(SharedWindow):
    """One consumer's window, sized by its share and by how its socket keeps up."""

    def __init__(
        self,
        runtime: Runtime,
        windows: Windows,
        output: WindowedOutput,
        handle: QueueHandle,
        resume: Callable[[], None],
    ) -> None:
        """`resume` makes the subscription ask for `next_size` again."""
        self._runtime = runtime
        self._windows = windows
        self._output = output
        self._handle = handle
        self._resume = resume
        super().__init__(max(1, handle.queue.partitions))
        # A heavier message needs `admits`.
        self.size: i64 = WINDOW_FLOOR_BYTES
        # The weight delivered since the window was last set.
        self.used: i64 = 0
        self._awaits_reader = False
        self._request: BudgetRequest | None = None
        self._is_open = True
        windows.add(self)

    def next_size(self) -> i64:
        output = self._output
        if self.size == _REFUSING or not output.takes_deliveries:
            return 0
        if self.size < WINDOW_BYTES:
            # A window is renewed several times in a turn. Only the socket can tell if it should be.
            output.flush_beyond(self.size)
        if output.is_behind():
            if not self._awaits_reader:
                self._awaits_reader = True
                output.when_drained(self._drained)
            return 0
        unsent = output.unsent_on_node()
        size = self._windows.share(unsent)
        if size < WINDOW_BYTES and output.is_known_reader():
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
        if self._output.has_room_for(message):
            return True
        self.size = _REFUSING
        self._resume()
        # By its answer, all that was on its way has come and gone back, so order holds.
        size = message.size
        self._after_round_trip(lambda: self._output.when_drained(lambda: self._ask(size)))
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
            self._request = self._output.request_room(size, self._granted)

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
