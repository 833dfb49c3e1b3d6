"""The node's budgets for output that clients have not read yet."""

from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.broker.budget import NO_LIMIT, Budget, BudgetHolder
from warrenmq.core.runtime import Runtime

# Bodies over this size have budgets of their own, so that the others never wait behind them.
MEDIUM_MAX_BYTES: Final = 2 * 1024 * 1024
BUDGET_BYTES: Final = 48 * 1024 * 1024
# A socket that has taken this much has a reader: it is more than the kernels on the way can hold.
READER_AFTER_BYTES: Final = 16 * 1024 * 1024
# About what the objects of a waiting part take.
PART_OVERHEAD_BYTES: Final = 128


@final
class UnsentBudgets:
    """Four budgets. Known readers have their own, which clients that never read cannot use up."""

    def __init__(self, runtime: Runtime, is_limited: bool) -> None:
        self._all = [Budget(runtime, BUDGET_BYTES if is_limited else NO_LIMIT) for _ in range(4)]

    def of(self, is_reader: bool, size: i64) -> Budget:
        return self._all[2 * int(is_reader) + int(size > MEDIUM_MAX_BYTES)]

    def note_progress(self, holder: BudgetHolder) -> None:
        for budget in self._all:
            budget.note_progress(holder)


class OutputHolder(BudgetHolder):
    """One connection, as those budgets see it."""

    def __init__(self, budgets: UnsentBudgets, kernel_bytes: Callable[[], int]) -> None:
        self._budgets = budgets
        self._kernel_bytes = kernel_bytes
        self._kernel_bytes_seen = 0
        # The write that the socket has stalled on, and keeps.
        self._stalled_bytes: i64 = 0
        self._stalled_budget = budgets.of(False, 0)
        # Set once it has taken READER_AFTER_BYTES, or settled a delivery.
        self.is_reader = False

    def budget_for(self, size: i64) -> Budget:
        return self._budgets.of(self.is_reader, size)

    def set_stalled_on(self, size: i64) -> None:
        """0 once the socket has taken it."""
        if self._stalled_bytes != 0:
            self._stalled_budget.release(self, self._stalled_bytes)
            self._budgets.note_progress(self)
        self._stalled_bytes = size
        if size != 0:
            self._stalled_budget = self.budget_for(0)
            self._stalled_budget.hold(self, size)

    def is_held_up(self) -> bool:
        return False

    def has_crept(self, is_first_look: bool) -> bool:
        """A socket takes more only once megabytes of its buffer are free."""
        before, self._kernel_bytes_seen = self._kernel_bytes_seen, self._kernel_bytes()
        return not is_first_look and self._kernel_bytes_seen != before
