"""Counts each queue's faults on this node, and suspends those that keep failing."""

# Interpreted: it works only after a fault.

import logging
from collections.abc import Callable
from typing import Final, final

from warrenmq.core.runtime import Runtime, Timer

# The copy is loaded again after each fault, until there have been this many.
FAULTS_MAX: Final = 3
# It is then tried again after a pause, which doubles with each further fault.
SUSPEND_FIRST_MS: Final = 30_000
SUSPEND_MAX_MS: Final = 600_000
# A copy that has run this long without a fault starts with a clean record.
FORGET_AFTER_MS: Final = 600_000
_CAUSE_CHARACTERS_MAX: Final = 100

logger = logging.getLogger(__name__)


@final
class Suspensions:
    def __init__(self, runtime: Runtime, node: str, on_resume: Callable[[int], None]) -> None:
        self._runtime = runtime
        self._node = node
        self._on_resume = on_resume
        # By queue id, why it is suspended.
        self.reasons: dict[int, str] = {}
        self._faults: dict[int, int] = {}
        self._timers: dict[int, Timer] = {}

    def note_fault(self, queue_id: int, title: str, error: Exception) -> None:
        faults = self._faults[queue_id] = self._faults.get(queue_id, 0) + 1
        if faults < FAULTS_MAX:
            logger.warning("%s is loaded again after an internal error", title)
            self._set_timer(queue_id, FORGET_AFTER_MS, self.forget)
            return
        pause_ms = min(SUSPEND_FIRST_MS << min(faults - FAULTS_MAX, 16), SUSPEND_MAX_MS)
        cause = f"{type(error).__name__}: {error}"[:_CAUSE_CHARACTERS_MAX]
        reason = f"{title} is suspended on {self._node} after repeated internal errors ({cause})"
        logger.error("%s; it is tried again in %d s", reason, pause_ms // 1000)
        self.reasons[queue_id] = reason
        self._set_timer(queue_id, pause_ms, self.resume)

    def resume(self, queue_id: int) -> None:
        if self.reasons.pop(queue_id, None) is not None:
            self._set_timer(queue_id, FORGET_AFTER_MS, self.forget)
            self._on_resume(queue_id)

    def forget(self, queue_id: int) -> None:
        if self._faults.pop(queue_id, None) is not None:
            self.reasons.pop(queue_id, None)
            self._timers.pop(queue_id).cancel()

    def _set_timer(self, queue_id: int, delay_ms: int, action: Callable[[int], None]) -> None:
        if queue_id in self._timers:
            self._timers[queue_id].cancel()
        self._timers[queue_id] = self._runtime.call_later(delay_ms, lambda: action(queue_id))
