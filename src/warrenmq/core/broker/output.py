"""The node's budgets for output that clients have not read yet."""

from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.broker.budget import NO_LIMIT, Budget, BudgetHolder
from warrenmq.core.runtime import Runtime

# Bodies over this size have budgets of their own, so that the others never wait behind them.
MEDIUM_MAX_BYTES: Final = 2 * 1024 * 1024
BUDGET_BYTES: Final = 48 * 1024 * 1024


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
