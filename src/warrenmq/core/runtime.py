"""The core's interface to time, randomness, scheduling and fault containment.

The server backs it with the event loop, and the simulator with a seeded clock.
"""

from collections import deque
from collections.abc import Callable, Iterator
from random import Random
from typing import Final, Protocol, final

from mypy_extensions import i64, mypyc_attr

# Deferred work beyond this waits for the next turn, so that sockets and timers are served.
WORK_PER_TURN_MS: Final = 20.0
# Sliced work gets this much of each turn. A confirm takes several turns, and pays it in each.
SLICES_PER_TURN_MS: Final = 4.0
# Work that keeps deferring more is cut off after this many rounds.
_ROUNDS_PER_TURN: Final = 8


def ignore(_: object = None) -> None:
    """Takes the place of a callback whose owner has ended, so that no cycle keeps that alive."""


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


@mypyc_attr(allow_interpreted_subclasses=True)
class Supervisor:
    """Is told of slow work and of faults. This base class is deterministic, and re-raises."""

    def __init__(self, stopwatch: Callable[[], float] | None = None) -> None:
        self._readings = 0
        # Seconds from any start. Unlike the clock, it advances within a turn.
        self.stopwatch: Callable[[], float] = stopwatch or self._count_readings

    def slow(self, owner: str, action: object, took_ms: float) -> None:
        """One action took longer than all of a turn's work should."""

    def fault(self, owner: str, error: Exception) -> None:
        """An unexpected exception, which its owner is about to contain."""
        raise error

    def fatal(self, error: Exception) -> None:
        """An unexpected exception in work that the node cannot do without."""
        raise error

    def _count_readings(self) -> float:
        self._readings += 1
        return self._readings / 4096


@final
class Runtime:
    """The core's scheduler: it runs deferred work, sliced jobs and timers, and contains faults.

    A fault in work that was given to the node's own runtime stops the node. A connection or a
    queue uses a `scope` of it instead, and then a fault ends only that one.
    """

    def __init__(
        self,
        clock: Clock,
        random: Random,
        supervisor: Supervisor | None = None,
        scheduler: "_TurnScheduler | None" = None,
    ) -> None:
        self.clock = clock
        self.random = random
        self.supervisor = supervisor or Supervisor()
        self.owner = "the node"
        self.is_closed = False
        self._scheduler = scheduler or _TurnScheduler(clock, self.supervisor)
        self._on_fault: Callable[[Exception], None] | None = None

    def scope(self, owner: str, on_fault: Callable[[Exception], None]) -> "Runtime":
        """A runtime that shares this one's scheduler, and calls `on_fault` when its work raises."""
        scoped = Runtime(self.clock, self.random, self.supervisor, self._scheduler)
        scoped.owner = owner
        scoped._on_fault = on_fault
        return scoped

    def close(self) -> None:
        """Nothing that was or will be given to this scope runs any more."""
        self.is_closed = True
        self._on_fault = None

    def disown(self) -> None:
        """Its owner has ended. What is left of its work still runs, and a fault is only logged."""
        if not self.is_closed:
            self._on_fault = ignore

    def defer(self, action: "Callable[[], None] | Deferred") -> None:
        """Run `action` at the end of this batch."""
        self._scheduler.work.add(self, action)
        self._scheduler.schedule()

    def defer_write(self, action: "Callable[[], None] | Deferred") -> None:
        """Run `action` after the deferred work, so that a socket is written once per batch."""
        self._scheduler.writes.add(self, action)
        self._scheduler.schedule()

    def in_slices(self, steps: Iterator[None]) -> None:
        """Run a long job beside all else. It must yield every millisecond or so.

        Jobs take turns, and anything may change between two steps.
        """
        self._scheduler.jobs.append(_Job(self, steps))
        self._scheduler.schedule()

    def now_ms(self) -> i64:
        """The clock's time, read only once within a turn, for a message's path."""
        scheduler = self._scheduler
        if not (scheduler.is_in_turn and scheduler.turn_ms):
            scheduler.turn_ms = self.clock.now_ms()
        return scheduler.turn_ms

    def wall_ms(self) -> i64:
        """Likewise. No socket is read within a turn, so no message has arrived later than this."""
        scheduler = self._scheduler
        if not (scheduler.is_in_turn and scheduler.turn_wall_ms):
            scheduler.turn_wall_ms = self.clock.wall_ms()
        return scheduler.turn_wall_ms

    def call_later(self, delay_ms: int, action: Callable[[], None]) -> Timer:
        return self.clock.call_later(delay_ms, lambda: self.run(action))

    def run(self, action: Callable[[], None]) -> None:
        """Run `action` now, as this scope's work."""
        if not self.is_closed:
            try:
                action()
            except Exception as error:
                self.fail(error)

    def fail(self, error: Exception) -> None:
        """Contain an unexpected exception from this scope's work."""
        on_fault = self._on_fault
        if on_fault is None and not self.is_closed:
            self.supervisor.fatal(error)
            return
        self.supervisor.fault(self.owner, error)
        if on_fault is not None:
            try:
                on_fault(error)
            except Exception as second:
                self.supervisor.fatal(second)

    def backlog(self) -> int:
        """How many actions and sliced jobs, of every scope, wait for a turn of the loop."""
        scheduler = self._scheduler
        return len(scheduler.work.actions) + len(scheduler.writes.actions) + len(scheduler.jobs)


@final
class Deferred:
    """An action that runs once, however often it is requested before it starts.

    A request costs one test while the action is pending, so it may be made for every message.
    """

    def __init__(self, runtime: Runtime, action: Callable[[], None]) -> None:
        self._runtime = runtime
        self.action = action
        self.is_pending = False

    def request(self) -> None:
        """Run at the end of this batch, as with `Runtime.defer`."""
        if not self.is_pending:
            self.is_pending = True
            self._runtime.defer(self)

    def request_write(self) -> None:
        """Run after the deferred work, as with `Runtime.defer_write`."""
        if not self.is_pending:
            self.is_pending = True
            self._runtime.defer_write(self)

    def request_after(self, delay_ms: int) -> None:
        """Run `delay_ms` after the first request."""
        if not self.is_pending:
            self.is_pending = True
            self._runtime.call_later(delay_ms, self._run)

    def _run(self) -> None:
        self.is_pending = False
        self.action()


@final
class _Actions:
    """A queue of deferred actions, each with its scope."""

    def __init__(self) -> None:
        self.scopes: list[Runtime] = []
        self.actions: list[Callable[[], None] | Deferred] = []
        # Those before this position have run.
        self.head: i64 = 0

    def add(self, scope: Runtime, action: Callable[[], None] | Deferred) -> None:
        self.scopes.append(scope)
        self.actions.append(action)

    def forget_done(self) -> None:
        if self.head == len(self.actions):
            self.scopes.clear()
            self.actions.clear()
        else:
            del self.scopes[: self.head]
            del self.actions[: self.head]
        self.head = 0


@final
class _Job:
    def __init__(self, scope: Runtime, steps: Iterator[None]) -> None:
        self.scope = scope
        self.steps = steps
        self.has_more = True

    def step(self) -> None:
        for _ in self.steps:
            self.has_more = True
            return


@final
class _TurnScheduler:
    """The work queues that all of a node's scopes share, run within a time limit per turn."""

    def __init__(self, clock: Clock, supervisor: Supervisor) -> None:
        self._clock = clock
        self._supervisor = supervisor
        self._stopwatch = supervisor.stopwatch
        self.work = _Actions()
        self.writes = _Actions()
        self.jobs: deque[_Job] = deque()
        self._scheduled = False
        self._now_ms = 0.0
        self.is_in_turn = False
        # 0 until the clock has been read in this turn.
        self.turn_ms: i64 = 0
        self.turn_wall_ms: i64 = 0

    def schedule(self) -> None:
        if not self._scheduled:
            self._scheduled = True
            self._clock.call_soon(self.take_turn)

    def take_turn(self) -> None:
        self.is_in_turn = True
        self.turn_ms = self.turn_wall_ms = 0
        try:
            self._now_ms = 1000.0 * self._stopwatch()
            if self.jobs:
                self._run_jobs(self._now_ms + SLICES_PER_TURN_MS)
            deadline_ms = self._now_ms + WORK_PER_TURN_MS
            for _ in range(_ROUNDS_PER_TURN):
                if self.work.head == len(self.work.actions) or self._now_ms >= deadline_ms:
                    break
                self._run(self.work, deadline_ms)
            if self.writes.actions:
                self._run(self.writes, self._now_ms + WORK_PER_TURN_MS)
        finally:
            self.work.forget_done()
            self.writes.forget_done()
            self._scheduled = self.is_in_turn = False
            if self.work.actions or self.writes.actions or self.jobs:
                self.schedule()

    def _run(self, queue: _Actions, deadline_ms: float) -> None:
        """One round: what these actions defer is left for the next."""
        end: i64 = len(queue.actions)
        while queue.head < end and self._now_ms < deadline_ms:
            scope, action = queue.scopes[queue.head], queue.actions[queue.head]
            queue.head += 1
            if isinstance(action, Deferred):
                # In a closed scope it stays pending, so that further requests queue nothing.
                action.is_pending = scope.is_closed
                action = action.action
            scope.run(action)
            self._note_time(scope, action)

    def _run_jobs(self, deadline_ms: float) -> None:
        while self.jobs and self._now_ms < deadline_ms:
            job = self.jobs.popleft()
            job.has_more = False
            job.scope.run(job.step)
            self._note_time(job.scope, job.steps)
            if job.has_more:
                self.jobs.append(job)

    def _note_time(self, scope: Runtime, action: object) -> None:
        before_ms = self._now_ms
        self._now_ms = 1000.0 * self._stopwatch()
        if self._now_ms - before_ms > WORK_PER_TURN_MS:
            self._supervisor.slow(scope.owner, action, self._now_ms - before_ms)
