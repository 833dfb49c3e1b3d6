"""A node-wide amount of memory that connections hold parts of, and wait for."""

from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64, trait

from warrenmq.core.runtime import Deferred, Runtime

# A holder that gets nowhere for this long may be evicted. Ticks are counted rather than time, so
# that a pause of our own is not blamed on the client.
PATIENCE_MS: Final = 5_000
# In place of a limit that the operator has lifted.
NO_LIMIT: Final = 1 << 60
_TICK_MS: Final = 500
_LOOK_EVERY_TICKS: Final = 3
# Each of these wakes or closes a connection.
_GRANTS_PER_TURN: Final = 64
_EVICTIONS_PER_TICK: Final = 64


@trait
class BudgetHolder:
    def is_held_up(self) -> bool:
        """Whether it is the node that keeps it from getting on."""
        raise NotImplementedError

    def has_crept(self, is_first_look: bool) -> bool:
        """Whether it has got anywhere since the last look, by less than it reports itself."""
        return False

    def evict(self) -> None:
        """Give everything back."""
        raise NotImplementedError


@final
class BudgetRequest:
    """A place in line. Once granted, it keeps its room until it is withdrawn."""

    def __init__(
        self, budget: "Budget", holder: BudgetHolder, size: i64, on_granted: Callable[[], None]
    ) -> None:
        self.budget = budget
        self.holder = holder
        self.size = size
        self.on_granted = on_granted
        self.is_granted = False

    def withdraw(self) -> None:
        self.budget.withdraw(self)


@final
class Budget:
    """Anything fits while nothing is held. Holders that get nowhere make way for those who wait."""

    def __init__(self, runtime: Runtime, limit: i64) -> None:
        self._runtime = runtime
        self.limit = limit
        self.used: i64 = 0
        self._held: dict[BudgetHolder, int] = {}
        # The tick of each holder's last progress.
        self._progress: dict[BudgetHolder, int] = {}
        # By identity, how many times a message's body is held. It takes memory only once.
        self._bodies: dict[int, int] = {}
        self._line: dict[BudgetRequest, None] = {}
        self._serves_newest = False
        self._ticks = 0
        self._is_ticking = False
        self._serving = Deferred(runtime, self._serve)

    def has_room(self, size: i64) -> bool:
        return not self._line and self._fits(size)

    def has_body(self, body: bytes) -> bool:
        return id(body) in self._bodies

    def hold(self, holder: BudgetHolder, size: i64) -> None:
        """Whether or not there is room."""
        self.used += size
        self._attribute(holder, size)

    def release(self, holder: BudgetHolder, size: i64) -> None:
        self.used -= size
        self._attribute(holder, -size)
        self._serve_soon()

    def hold_body(self, holder: BudgetHolder, body: bytes) -> None:
        count = self._bodies.get(id(body), 0)
        self._bodies[id(body)] = count + 1
        self.hold(holder, len(body))
        if count != 0:
            self.used -= len(body)

    def release_body(self, holder: BudgetHolder, body: bytes) -> None:
        count = self._bodies.pop(id(body)) - 1
        self.release(holder, len(body))
        if count != 0:
            self._bodies[id(body)] = count
            self.used += len(body)

    def note_progress(self, holder: BudgetHolder) -> None:
        if holder in self._progress:
            self._progress[holder] = self._ticks

    def request(
        self, holder: BudgetHolder, size: i64, on_granted: Callable[[], None]
    ) -> BudgetRequest:
        request = BudgetRequest(self, holder, size, on_granted)
        self._line[request] = None
        self._serve_soon()
        return request

    def withdraw(self, request: BudgetRequest) -> None:
        self._line.pop(request, None)
        if request.is_granted:
            request.is_granted = False
            self.used -= request.size
        self._serve_soon()

    def _fits(self, size: i64) -> bool:
        return self.used + size <= self.limit or self.used == 0

    def _attribute(self, holder: BudgetHolder, size: i64) -> None:
        held = self._held.get(holder, 0) + size
        if held == 0:
            self._held.pop(holder, None)
            self._progress.pop(holder, None)
            return
        self._held[holder] = held
        self._progress.setdefault(holder, self._ticks)
        self._keep_ticking()

    def _serve_soon(self) -> None:
        if self._line:
            self._serving.request_write()

    def _serve(self) -> None:
        for _ in range(_GRANTS_PER_TURN):
            if not self._line:
                return
            request = self._next_in_line()
            if not self._fits(request.size):
                self._break_deadlock()
                return
            self._serves_newest = not self._serves_newest
            self._grant(request)
        self._serve_soon()

    def _next_in_line(self) -> BudgetRequest:
        """The oldest and the newest in turn: a newcomer need not outwait a crowd that is stuck."""
        return next(reversed(self._line)) if self._serves_newest else next(iter(self._line))

    def _break_deadlock(self) -> None:
        """If every holder waits for more, the largest goes over the limit until it is done."""
        if not all(holder.is_held_up() for holder in self._held):
            return
        request = max(self._line, key=lambda each: self._held.get(each.holder, 0))
        if request.holder in self._held:
            self._grant(request)

    def _grant(self, request: BudgetRequest) -> None:
        del self._line[request]
        request.is_granted = True
        self.used += request.size
        request.on_granted()

    def _keep_ticking(self) -> None:
        if not self._is_ticking:
            self._is_ticking = True
            self._runtime.call_later(_TICK_MS, self._tick)

    def _tick(self) -> None:
        self._is_ticking = False
        self._ticks += 1
        self._look_for_creeping()
        if self._line or self._is_overdrawn():
            self._evict_laggards()
            self._serve_soon()
        if self._held:
            self._keep_ticking()

    def _look_for_creeping(self) -> None:
        for holder, tick in list(self._progress.items()):
            idle_ticks = self._ticks - tick
            if idle_ticks % _LOOK_EVERY_TICKS == 1 and holder.has_crept(idle_ticks == 1):
                self._progress[holder] = self._ticks

    def _is_overdrawn(self) -> bool:
        """By what could not be made to wait."""
        return self.used > 2 * self.limit and len(self._held) > 1

    def _evict_laggards(self) -> None:
        """The largest first, and only while they are what stands in the way."""
        laggards: list[BudgetHolder] = []
        for holder, tick in list(self._progress.items()):
            if holder.is_held_up():
                self._progress[holder] = self._ticks
            elif (self._ticks - tick) * _TICK_MS > PATIENCE_MS:
                laggards.append(holder)
        laggards.sort(key=lambda each: self._held[each], reverse=True)
        stuck = sum([self._held[holder] for holder in laggards])
        wanted = self._next_in_line().size if self._line else 0
        queued = sum([request.size for request in self._line])
        for holder in laggards[:_EVICTIONS_PER_TICK]:
            is_short = not self._fits(queued) if self._line else self._is_overdrawn()
            if not is_short or stuck + wanted <= self.limit // 2:
                return
            stuck -= self._held.get(holder, 0)
            holder.evict()
