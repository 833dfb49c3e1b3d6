"""Garbage collection in short pauses, however much the node holds.

Reference counting frees nearly everything. Python's collector finds the cycles that are left, in a
pause that grows with all that it looks at. So once the objects that have survived would take too
long, they are frozen, and no later pass looks at them. A node that holds little freezes nothing.

A cycle that dies after it was frozen is found only by a full pass, which cannot be cut short. One
is made when there is reason to suspect such cycles, and seldom.
"""

import gc
import logging
import sys
import time
from collections.abc import Callable
from typing import Final

from warrenmq.core.runtime import Clock, Timer

log = logging.getLogger(__name__)

# More than a busy node has in flight, so that traffic alone sets off no collection.
_YOUNG_OBJECTS: Final = 40_000
_NEVER: Final = 2**31 - 1
# Python counts new objects less freed ones, so it overlooks any number that replace old ones.
TICK_MS: Final = 500
# After a pass that took this long, the next comes sooner, and so meets fewer new objects.
_LONG_PASS_SECONDS: Final = 0.005
BUSY_TICK_MS: Final = 60
# The ticks then draw apart by this factor, as long as their passes would stay short.
_EASING: Final = 3
# Survivors are looked at again whenever they have grown by this much work, and frozen at that much.
_REVISIT_AFTER_SECONDS: Final = 0.004
_FREEZE_AT_SECONDS: Final = 0.01
_COLD_FACTOR: Final = 2
_REVIEW_EVERY_MS: Final = 60_000
# Full passes are this far apart while memory grows, and while it is short.
GROWN_PASS_EVERY_MS: Final = 3_600_000
SHORT_PASS_EVERY_MS: Final = 600_000


class Collector:
    def __init__(self, clock: Clock, is_short_of_memory: Callable[[], bool]) -> None:
        self._clock = clock
        self._is_short_of_memory = is_short_of_memory
        self._timer: Timer | None = None
        # In CPU time: when the present collection began, what a pass over all that is not frozen
        # would take, and what the last such pass took.
        self._began_at = self._unfrozen_seconds = self._revisit_seconds = 0.0
        self._has_frozen = self._was_short = False
        self._tick_ms = TICK_MS
        # Of the passes since the last tick.
        self._longest_seconds = 0.0
        self._reviewed_ms = self._full_pass_ms = clock.now_ms()
        self._fewest_blocks = sys.getallocatedblocks()

    def start(self) -> None:
        gc.freeze()
        gc.set_threshold(_YOUNG_OBJECTS, _NEVER, _NEVER)
        gc.callbacks.append(self._on_collection)
        gc.enable()
        self._timer = self._clock.call_later(TICK_MS, self._tick)

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
            gc.callbacks.remove(self._on_collection)

    def _on_collection(self, phase: str, details: dict[str, int]) -> None:
        if phase == "start":
            self._began_at = time.thread_time()
            return
        took = time.thread_time() - self._began_at
        self._longest_seconds = max(self._longest_seconds, took)
        if details["generation"] == 0:
            # New objects are in the CPU's cache, so a second look at them all takes longer.
            self._unfrozen_seconds += took if details["collected"] else _COLD_FACTOR * took
        else:
            self._unfrozen_seconds = self._revisit_seconds = took
        if self._unfrozen_seconds > _FREEZE_AT_SECONDS:
            gc.freeze()
            self._has_frozen = True
            self._unfrozen_seconds = self._revisit_seconds = 0.0

    def _tick(self) -> None:
        freed = gc.collect(0)
        is_busy = self._tick_ms < TICK_MS or _EASING * self._longest_seconds > _LONG_PASS_SECONDS
        is_due = self._unfrozen_seconds > self._revisit_seconds + _REVISIT_AFTER_SECONDS
        # While the heap only grows, a second look is the longest pause of all, and finds nothing.
        if is_due and (freed or not is_busy):
            gc.collect(2)
        longest, self._longest_seconds = self._longest_seconds, 0.0
        if longest > _LONG_PASS_SECONDS:
            self._tick_ms = BUSY_TICK_MS
        elif _EASING * longest <= _LONG_PASS_SECONDS:
            self._tick_ms = min(_EASING * self._tick_ms, TICK_MS)
        self._timer = self._clock.call_later(self._tick_ms, self._tick)
        if self._has_frozen and self._clock.now_ms() >= self._reviewed_ms + _REVIEW_EVERY_MS:
            self._review()

    def _review(self) -> None:
        now_ms = self._reviewed_ms = self._clock.now_ms()
        blocks = sys.getallocatedblocks()
        self._fewest_blocks = min(self._fewest_blocks, blocks)
        was_short, self._was_short = self._was_short, self._is_short_of_memory()
        since_ms = now_ms - self._full_pass_ms
        if was_short and self._was_short and since_ms >= SHORT_PASS_EVERY_MS:
            self._collect_everything("memory is short")
        elif blocks >= 2 * self._fewest_blocks and since_ms >= GROWN_PASS_EVERY_MS:
            self._collect_everything("the number of objects has doubled")

    def _collect_everything(self, reason: str) -> None:
        self._has_frozen = False
        gc.unfreeze()
        freed = gc.collect()
        self._full_pass_ms = self._clock.now_ms()
        self._fewest_blocks = sys.getallocatedblocks()
        log.info("a full garbage collection freed %d objects; it ran because %s", freed, reason)
