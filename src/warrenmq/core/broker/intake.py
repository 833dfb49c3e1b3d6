"""The memory of what clients have sent and no queue has yet: partial bodies and transactions.

Room for a body is reserved when its size is announced, so a body that has been let in can always
be finished. A connection that must wait for room is not read.
"""

from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.broker.budget import NO_LIMIT, PATIENCE_MS, Budget, BudgetHolder, BudgetRequest
from warrenmq.core.broker.errors import ResourceError
from warrenmq.core.broker.throttle import BLOCKED, CONGESTED, NO_ROOM, Throttle
from warrenmq.core.errors import BrokerError, PreconditionFailedError
from warrenmq.core.forwarding.proxy.handle import QueueHandle
from warrenmq.core.runtime import Runtime

# A connection may hold this much without asking, so that small messages never wait.
FREE_BYTES: Final = 128 * 1024
# Connections that hold up to this much have their own budget, and never wait behind large bodies.
MEDIUM_MAX_BYTES: Final = 2 * 1024 * 1024
MEDIUM_BUDGET_BYTES: Final = 32 * 1024 * 1024
# Likewise, so that a few slow uploads of the largest sizes do not hold up an ordinary file.
BIG_MAX_BYTES: Final = 16 * 1024 * 1024
BIG_BUDGET_BYTES: Final = 32 * 1024 * 1024
# One message of the largest default size.
LARGE_BUDGET_BYTES: Final = 128 * 1024 * 1024
# A sender gets somewhere if it sends this much within the budget's patience.
PROGRESS_BYTES: Final = 128 * 1024
# What a connection's partial bodies may take beyond one of the largest size. Its channels share
# a socket, so none of them can be made to wait for another.
INTERLEAVED_MAX_BYTES: Final = 32 * 1024 * 1024
# A connection's open transactions: room for four messages of the largest default size, or for
# some three million small ones. More closes the channel.
TRANSACTION_MAX_BYTES: Final = 512 * 1024 * 1024

# Reservations are multiples of this, so that most messages of a transaction need no new one.
_STEP_BYTES: Final = 64 * 1024


@final
class IntakeBudgets:
    """The node's budgets for incoming bodies, by size."""

    def __init__(self, runtime: Runtime, message_max: int, is_limited: bool) -> None:
        self.medium = Budget(runtime, MEDIUM_BUDGET_BYTES if is_limited else NO_LIMIT)
        self.big = Budget(runtime, BIG_BUDGET_BYTES if is_limited else NO_LIMIT)
        self.large = Budget(runtime, LARGE_BUDGET_BYTES if is_limited else NO_LIMIT)
        self.partial_max: i64 = max(message_max, self.large.limit) + INTERLEAVED_MAX_BYTES
        self.transaction_max: i64 = TRANSACTION_MAX_BYTES if is_limited else NO_LIMIT
        # Requests that wait behind slow ones, over all connections.
        self.held_request_bytes: i64 = 0

    def of(self, size: i64) -> Budget:
        if size <= MEDIUM_MAX_BYTES:
            return self.medium
        return self.big if size <= BIG_MAX_BYTES else self.large


@final
class Intake(BudgetHolder):
    """One connection's share of the intake budgets, and its wait for congested queues."""

    def __init__(
        self,
        runtime: Runtime,
        budgets: IntakeBudgets,
        throttle: Throttle,
        fail: Callable[[BrokerError], None],
    ) -> None:
        self._runtime = runtime
        self._budgets = budgets
        self._throttle = throttle
        self._fail = fail
        # The whole sizes of the partial bodies, and what has arrived of them.
        self._announced: i64 = 0
        self._arrived: i64 = 0
        self._uncommitted: i64 = 0
        # Large bodies that a queue is still taking in. Counting them paces the next to the disk.
        self._handed_over: i64 = 0
        self._since_progress: i64 = 0
        self._budget = budgets.medium
        self._reserved: i64 = 0
        self._request: BudgetRequest | None = None
        self._congested: set[QueueHandle] = set()

    def wait_for(self, handle: QueueHandle) -> None:
        """Read no more from this client until the queue has caught up."""
        if handle not in self._congested:
            self._congested.add(handle)
            self._throttle.hold(CONGESTED)
            handle.when_clear(lambda: self._runtime.run(lambda: self._cleared(handle)))

    def begin_body(self, size: i64) -> None:
        self._announced += size
        self._balance()

    def add_to_body(self, size: i64) -> None:
        if self._arrived + size > self._budgets.partial_max:
            raise PreconditionFailedError(
                "the unfinished messages of this connection are larger than the limit of "
                f"{self._budgets.partial_max} bytes"
            )
        self._arrived += size
        self._note_progress(size)

    def end_body(self, size: i64, arrived: i64) -> None:
        """Its room stays reserved until `after_body`, as a transaction may take it over."""
        self._announced -= size
        self._arrived -= arrived

    def after_body(self, published: i64) -> None:
        if published > MEDIUM_MAX_BYTES and self._throttle.reasons & CONGESTED:
            self._handed_over += published
        self._balance()

    def add_uncommitted(self, weight: i64) -> None:
        if self._uncommitted > self._budgets.transaction_max:
            raise PreconditionFailedError(
                f"transaction is larger than the limit of {TRANSACTION_MAX_BYTES} bytes"
            )
        self._uncommitted += weight
        self._note_progress(weight)
        self._balance()

    def end_transaction(self, weight: i64) -> None:
        self._uncommitted -= weight
        self._balance()

    def congestion_cleared(self) -> None:
        # Given back before the next body asks, or one publisher could keep the room for ever.
        self._release(min(self._reserved, self._handed_over))
        self._handed_over = 0
        self._balance()

    def note_commit_progress(self, weight: i64) -> None:
        self._note_progress(weight)

    def is_held_up(self) -> bool:
        return self._request is not None or self._throttle.reasons & BLOCKED != 0

    def evict(self) -> None:
        if self._handed_over != 0:
            # It is the queue that is slow.
            self._runtime.run(self.congestion_cleared)
            return
        what = "a transaction" if self._announced == 0 else "a message's body"
        error = ResourceError(
            f"{what} made no progress for {PATIENCE_MS // 1000} s, "
            "while other publishers waited for its memory"
        )
        self._runtime.run(lambda: self._fail(error))

    def _cleared(self, handle: QueueHandle) -> None:
        self._congested.discard(handle)
        if not self._congested:
            self._throttle.release(CONGESTED)
            self.congestion_cleared()

    def _note_progress(self, size: i64) -> None:
        self._since_progress += size
        if self._since_progress >= PROGRESS_BYTES:
            self._since_progress = 0
            self._budget.note_progress(self)

    def _wanted(self) -> i64:
        total = self._announced + self._uncommitted + self._handed_over
        return 0 if total <= FREE_BYTES else (total + _STEP_BYTES - 1) // _STEP_BYTES * _STEP_BYTES

    def _balance(self) -> None:
        """Make the reservation fit what is held, or wait until it can."""
        wanted = self._wanted()
        if self._request is not None:
            self._request.withdraw()
            self._request = None
        if wanted <= self._reserved:
            self._release(self._reserved - wanted)
            self._throttle.release(NO_ROOM)
            return
        if self._throttle.reasons & CONGESTED:
            # It is not being read, and would only keep the room from others.
            self._throttle.hold(NO_ROOM)
            return
        budget = self._budgets.of(wanted)
        more = wanted - self._reserved if budget is self._budget else wanted
        if budget.has_room(more):
            self._reserve(budget)
        else:
            self._throttle.hold(NO_ROOM)
            self._request = budget.request(self, more, lambda: self._runtime.run(self._granted))

    def _granted(self) -> None:
        request, self._request = self._request, None
        assert request is not None
        request.withdraw()
        self._reserve(request.budget)

    def _reserve(self, budget: Budget) -> None:
        if budget is not self._budget:
            self._release(self._reserved)
            self._budget = budget
        wanted = self._wanted()
        budget.hold(self, wanted - self._reserved)
        self._reserved = wanted
        self._throttle.release(NO_ROOM)

    def _release(self, size: i64) -> None:
        if size != 0:
            self._reserved -= size
            self._budget.release(self, size)
