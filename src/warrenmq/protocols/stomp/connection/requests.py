"""Lets a frame wait for the cluster or for a login backend, while the frames behind it wait too."""

from collections.abc import Callable
from typing import Any, final

from warrenmq.core.broker.principal import AnswerPending
from warrenmq.core.broker.requester import pass_on, when_authorized
from warrenmq.core.broker.throttle import HOLDING, Throttle
from warrenmq.core.errors import BrokerError
from warrenmq.core.runtime import Runtime


@final
class Requests:
    """A connection's `Requester`. It has one request under way at most."""

    def __init__(
        self,
        runtime: Runtime,
        throttle: Throttle,
        on_error: Callable[[Exception], None],
        on_resume: Callable[[], None],
    ) -> None:
        self._runtime = runtime
        self._throttle = throttle
        self._on_error = on_error
        self._on_resume = on_resume
        self.is_waiting = False
        self.is_open = True

    def wait(
        self, then: Callable[[Any], None], on_error: Callable[[BrokerError], None] | None = None
    ) -> Callable[[Any], None]:
        """The answer is taken at the end of its batch, and not from inside the cluster's code."""
        self.is_waiting = True
        self._throttle.hold(HOLDING)

        def resume(answer: Any) -> None:
            if not self.is_open:
                return
            self.is_waiting = False
            try:
                pass_on(answer, then, on_error)
            except Exception as error:
                self._on_error(error)
            if not self.is_waiting:
                self._throttle.release(HOLDING)
                self._on_resume()

        return lambda answer: self._runtime.defer(lambda: resume(answer))

    def retry(self, pending: AnswerPending, step: Callable[[], None]) -> None:
        resume = self.wait(lambda _: when_authorized(self, step))
        pending.wait(lambda: resume(None))

    def authorized(self, step: Callable[[], None]) -> Callable[[Any], None]:
        """A callback for a later step of a request, which has permission checks of its own."""
        return lambda _: when_authorized(self, step)
