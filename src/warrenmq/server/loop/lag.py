"""Measures how late the event loop runs, and logs what held it up."""

import asyncio
import gc
import logging
import signal
import time
from bisect import bisect_left
from collections import Counter, deque
from contextlib import suppress
from types import FrameType
from typing import Final, NamedTuple

from warrenmq.server.loop.work_names import name_of_stack

log = logging.getLogger(__name__)

# A stall reads up to this much shorter than it was. An idle node wakes this often.
TICK_SECONDS: Final = 0.05
# An eighth of the silence after which peers suspect a node.
STALL_SECONDS: Final = 0.25
LAG_BOUNDS_SECONDS: Final = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.0, 5.0)
# Stalls in between are counted, and the next line says how many there were.
REPORT_EVERY_SECONDS: Final = 10.0
# A turn that may never end is reported while it lasts, once.
_STUCK_SECONDS: Final = 5.0
_SAMPLE_SECONDS: Final = 0.025
# Of a stall with more samples than this, the last ones name the cause.
_SPANS_MAX: Final = 1000
_CAUSES_SHOWN: Final = 3
_CAUSE_MAX_CHARACTERS: Final = 400


class _Span(NamedTuple):
    ended_at: float
    seconds: float
    name: str
    is_sample: bool


class LagMonitor:
    """Measures lag with a timer on the loop, and samples the stack while that timer is overdue.

    Each tick puts off a timer signal. A thread could not sample instead: compiled code holds the
    GIL, whereas a signal's handler runs in the first interpreted frame to resume, its caller's.
    """

    def __init__(self) -> None:
        # Ticks by the first bound that their lag was within, and last those past every bound.
        self.counts = [0] * (len(LAG_BOUNDS_SECONDS) + 1)
        self.total_seconds = 0.0
        self._spans: deque[_Span] = deque(maxlen=_SPANS_MAX)
        self._timer: asyncio.TimerHandle | None = None
        self._ticked_at = self._sampled_at = self._collecting_since = self._cpu_at_tick = 0.0
        self._next_report_at = 0.0
        self._unreported = 0
        self._is_stuck = False

    def start(self) -> None:
        """Call it on the main thread's loop. It takes SIGALRM for itself."""
        signal.signal(signal.SIGALRM, self._sample)
        signal.siginterrupt(signal.SIGALRM, False)
        gc.callbacks.append(self._time_collection)
        self._await_tick()

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
            signal.setitimer(signal.ITIMER_REAL, 0)
            gc.callbacks.remove(self._time_collection)

    def note_work(self, name: str, seconds: float) -> None:
        """Work that was timed and has just ended. It replaces the samples that fell within it."""
        now = self._sampled_at = time.perf_counter()
        spans, inner = self._spans, []
        while spans and spans[-1].ended_at > now - seconds:
            if not (span := spans.pop()).is_sample:
                inner.append(span)
        spans.extend(reversed(inner))
        spans.append(_Span(now, seconds - sum(span.seconds for span in inner), name, False))

    def _await_tick(self) -> None:
        signal.setitimer(signal.ITIMER_REAL, TICK_SECONDS + _SAMPLE_SECONDS, _SAMPLE_SECONDS)
        self._ticked_at = time.perf_counter()
        self._sampled_at = self._ticked_at + TICK_SECONDS
        self._cpu_at_tick = time.thread_time()
        self._is_stuck = False
        self._spans.clear()
        self._timer = asyncio.get_running_loop().call_later(TICK_SECONDS, self._tick)

    def _tick(self) -> None:
        now = time.perf_counter()
        lag = max(0.0, now - self._ticked_at - TICK_SECONDS)
        self.counts[bisect_left(LAG_BOUNDS_SECONDS, lag)] += 1
        self.total_seconds += lag
        # The turn may have begun just after the last tick, so none that was too long is missed.
        if lag + TICK_SECONDS > STALL_SECONDS:
            self._report(now, lag)
        self._await_tick()

    def _report(self, now: float, lag: float) -> None:
        if now < self._next_report_at:
            self._unreported += 1
            return
        ms_by_name: Counter[str] = Counter()
        # A copy, since the signal's handler may add to them.
        for span in list(self._spans):
            ms_by_name[span.name[:_CAUSE_MAX_CHARACTERS]] += round(1000 * span.seconds)
        causes = ms_by_name.most_common(_CAUSES_SHOWN)
        log.warning(
            "the event loop was %.0f ms late, and used %.0f ms of CPU time: %s%s",
            1000 * lag,
            1000 * (time.thread_time() - self._cpu_at_tick),
            "; ".join(f"{ms} ms in {name}" for name, ms in causes) or "the cause is unknown",
            f" (stalls since the last such line: {self._unreported})" if self._unreported else "",
        )
        self._next_report_at, self._unreported = now + REPORT_EVERY_SECONDS, 0

    def _sample(self, number: int, frame: FrameType | None) -> None:
        # An exception would surface in whatever code the signal interrupted.
        with suppress(Exception):
            now, name = time.perf_counter(), name_of_stack(frame)
            self._spans.append(_Span(now, max(0.0, now - self._sampled_at), name, True))
            self._sampled_at = now
            if not self._is_stuck and time.thread_time() - self._cpu_at_tick > _STUCK_SECONDS:
                self._is_stuck = True
                log.error("the event loop is stuck in %s", name[:_CAUSE_MAX_CHARACTERS])

    def _time_collection(self, phase: str, details: dict[str, int]) -> None:
        now = time.perf_counter()
        if phase == "start":
            self._collecting_since = now
        elif now - self._collecting_since > _SAMPLE_SECONDS:
            self.note_work("garbage collection", now - self._collecting_since)
