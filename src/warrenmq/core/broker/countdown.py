"""Waiting for several answers."""

from collections.abc import Callable
from typing import final

from warrenmq.core.errors import BrokerError
from warrenmq.core.runtime import Runtime, Timer


@final
class Countdown:
    """Calls `done` once, with the first error if there was one."""

    def __init__(self, done: Callable[[BrokerError | None], None]) -> None:
        self._done: Callable[[BrokerError | None], None] | None = done
        self._error: BrokerError | None = None
        self._timer: Timer | None = None
        # One is `start`'s, so that an answer which comes at once does not end the count.
        self._awaited = 1

    def expect(self) -> None:
        self._awaited += 1

    def answer(self, error: BrokerError | None = None) -> None:
        self._error = self._error or error
        self._awaited -= 1
        if self._awaited == 0:
            self._finish()

    def start(self) -> None:
        """Everything has been asked."""
        self.answer()

    def start_with_patience(self, runtime: Runtime, patience_ms: int) -> None:
        """Like `start`, but the answers that are not in by then are done without."""
        self.start()
        if self._done is not None:
            self._timer = runtime.call_later(patience_ms, self._finish)

    def _finish(self) -> None:
        done, self._done = self._done, None
        if self._timer is not None:
            self._timer.cancel()
        if done is not None:
            done(self._error)
