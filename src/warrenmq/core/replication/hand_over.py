"""Makes a stopping node wait until its replicas have handed over all that they can."""

# Interpreted: it works once, as the node stops.

from collections.abc import Callable, Iterator
from typing import Final, final

from warrenmq.core.catalog.draft import Changes
from warrenmq.core.replication.pacing import start_now
from warrenmq.core.replication.replica import Replica
from warrenmq.core.runtime import Runtime

# It gives up when no queue has moved for this long. A failover then does the rest.
STALL_MS: Final = 1_500
# And after this long in any case, which is within the time that service managers allow for a stop.
HAND_OVER_MAX_MS: Final = 15_000
_CHECK_MS: Final = 10


@final
class HandOver:
    def __init__(
        self,
        runtime: Runtime,
        changes: Changes,
        replicas: dict[int, Replica],
        done: Callable[[], None],
    ) -> None:
        self._runtime = runtime
        self._changes = changes
        self._replicas = replicas
        self._done = done
        self._started_ms = self._moved_ms = runtime.clock.now_ms()
        # What is left of a pass over the replicas, last first. It waits at each that is needed.
        self._unchecked: list[Replica] = []
        self._has_waited = True

    def check(self) -> None:
        start_now(self._runtime, self._check_each())

    def _check_each(self) -> Iterator[None]:
        # Another node that is stopping may have handed a queue to one that was already passed.
        while self._unchecked or self._has_waited:
            if not self._unchecked:
                self._unchecked = list(self._replicas.values())[::-1]
                self._has_waited = False
            elif not self._unchecked[-1].is_needed():
                self._unchecked.pop()
                self._moved_ms = self._runtime.clock.now_ms()
            elif self._is_worth_waiting():
                self._has_waited = True
                self._runtime.call_later(_CHECK_MS, self.check)
                return
            else:
                break
            yield
        self._done()

    def _is_worth_waiting(self) -> bool:
        deadline_ms = min(self._moved_ms + STALL_MS, self._started_ms + HAND_OVER_MAX_MS)
        return self._runtime.clock.now_ms() < deadline_ms and self._changes.is_current()
