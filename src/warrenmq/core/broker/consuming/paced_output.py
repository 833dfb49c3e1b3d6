"""A connection's output, as its consumers' byte windows see it."""

from collections.abc import Callable
from typing import final

from mypy_extensions import i64

from warrenmq.core.broker.budget import BudgetRequest
from warrenmq.core.broker.client_output import ClientOutput
from warrenmq.core.broker.consuming.byte_window import WindowedOutput
from warrenmq.core.broker.output import UnsentBudgets
from warrenmq.core.broker.sockets import Socket
from warrenmq.core.broker.throttle import Throttle
from warrenmq.core.message.message import Message
from warrenmq.core.runtime import Runtime


@final
class PacedOutput(WindowedOutput):
    """Makes a `ClientOutput`, for a protocol whose deliveries are paced by `ByteWindow`s."""

    def __init__(
        self,
        runtime: Runtime,
        budgets: UnsentBudgets,
        socket: Socket,
        throttle: Throttle,
        kernel_bytes: Callable[[], int],
        drop: Callable[[str], None],
    ) -> None:
        self.takes_deliveries = True
        self._runtime = runtime
        self._budgets = budgets
        self._on_drained: list[Callable[[], None]] = []
        self.output = ClientOutput(
            runtime, budgets, socket, throttle, kernel_bytes, self._drained, drop
        )

    def is_behind(self) -> bool:
        return self.output.is_behind()

    def is_known_reader(self) -> bool:
        return self.output.is_reader

    def unsent_on_node(self) -> i64:
        return self._budgets.of(self.output.is_reader, 0).used

    def flush_beyond(self, size: i64) -> None:
        if len(self.output.out) >= size:
            self.output.flush()

    def has_room_for(self, message: Message) -> bool:
        budget = self._budgets.of(self.output.is_reader, message.size)
        return budget.has_room(message.size) or budget.has_body(message.body)

    def request_room(self, size: i64, granted: Callable[[], None]) -> BudgetRequest:
        budget = self._budgets.of(self.output.is_reader, size)
        return budget.request(self.output, size, lambda: self._runtime.run(granted))

    def when_drained(self, action: Callable[[], None]) -> None:
        # To refuse room is how the output promises to call back.
        if self.output.is_behind() and not self.output.has_room(0):
            self._on_drained.append(action)
        else:
            action()

    def _drained(self) -> None:
        actions, self._on_drained = self._on_drained, []
        for action in actions:
            action()
