"""The server's `Supervisor`: logs faults and slow work, and stops the node on a fatal error."""

import logging
import time
from collections.abc import Callable

from warrenmq.core.runtime import Supervisor
from warrenmq.server.loop.lag import LagMonitor
from warrenmq.server.loop.work_names import name_of_action

log = logging.getLogger(__name__)


class NodeSupervisor(Supervisor):
    def __init__(self, on_failure: Callable[[str], None]) -> None:
        super().__init__(time.perf_counter)
        self.faults = 0
        self.lag = LagMonitor()
        self._on_failure = on_failure

    def slow(self, owner: str, action: object, took_ms: float) -> None:
        self.lag.note_work(f"{name_of_action(action)} for {owner}", took_ms / 1000)

    def fault(self, owner: str, error: Exception) -> None:
        self.faults += 1
        log.error("internal error, confined to %s", owner, exc_info=error)

    def fatal(self, error: Exception) -> None:
        log.critical("internal error, so the node is stopping", exc_info=error)
        # The error's own text may be a user's. The log has it, made safe to print.
        self._on_failure(f"stopped by an internal error ({type(error).__name__}): see the log")
