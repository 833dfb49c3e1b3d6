"""The core's clock, on the event loop."""

import asyncio
import time
from collections.abc import Callable

from warrenmq.core.runtime import Supervisor, Timer


class LoopClock:
    """The `Clock` of one run of the broker. Once it is closed, nothing that it scheduled runs.

    A timer that was set outside any scope has no owner to close, so its exception is fatal.
    """

    def __init__(
        self, loop: asyncio.AbstractEventLoop, supervisor: Supervisor | None = None
    ) -> None:
        self._loop = loop
        self._supervisor = supervisor or Supervisor()
        self._open = True

    def now_ms(self) -> int:
        # The time that the loop's timers go by, so that none seems to fire early.
        return round(self._loop.time() * 1000)

    def wall_ms(self) -> int:
        return time.time_ns() // 1_000_000

    def call_later(self, delay_ms: int, action: Callable[[], None]) -> Timer:
        return self._loop.call_later(delay_ms / 1000, self._run, action)

    def call_soon(self, action: Callable[[], None]) -> None:
        self._loop.call_soon(self._run, action)

    def close(self) -> None:
        self._open = False

    def _run(self, action: Callable[[], None]) -> None:
        if self._open:
            try:
                action()
            except Exception as error:
                self._supervisor.fatal(error)
