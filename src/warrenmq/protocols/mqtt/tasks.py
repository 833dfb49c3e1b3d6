"""Work of several steps that waits for the cluster, written as a generator.

A step yields a function, which is called with a callback. The generator goes on with what that
callback is given, in a later batch of work. A `BrokerError` is raised in it.
"""

# Interpreted: it is not on a message's path.

from collections.abc import Callable, Generator
from typing import Any, TypeVar

from warrenmq.core.broker.principal import AnswerPending
from warrenmq.core.broker.requester import Requester, pass_on, when_authorized
from warrenmq.core.errors import BrokerError
from warrenmq.core.runtime import Runtime

_Result = TypeVar("_Result")
Answered = Callable[[Any], None]
Steps = Generator[Callable[[Answered], object], Any, _Result]


class SteppedTask:
    def __init__(
        self, runtime: Runtime, steps: Steps[None], on_end: Callable[[BrokerError | None], None]
    ) -> None:
        self._runtime = runtime
        self._steps: Steps[None] | None = steps
        self._on_end = on_end

    def start(self) -> None:
        """`on_end` is called from within this, if no step has to wait."""
        self._advance(None)

    def cancel(self) -> None:
        self._steps = None

    def _answered(self, answer: object) -> None:
        self._runtime.defer(lambda: self._advance(answer))

    def _advance(self, answer: object) -> None:
        steps, failure = self._steps, None
        if steps is None:
            return
        try:
            ask = steps.throw(answer) if isinstance(answer, BrokerError) else steps.send(answer)
        except StopIteration:
            pass
        except BrokerError as error:
            failure = error
        else:
            ask(self._answered)
            return
        if self._steps is not None:
            self._steps = None
            self._on_end(failure)


class _TaskRequester:
    """Lets a `VhostSession` request answer a step."""

    def __init__(self, runtime: Runtime, done: Answered) -> None:
        self._runtime = runtime
        self._done = done

    def wait(
        self, then: Answered, on_error: Callable[[BrokerError], None] | None = None
    ) -> Answered:
        return lambda answer: self._runtime.defer(
            lambda: self.attempt(lambda: pass_on(answer, then, on_error))
        )

    def attempt(self, action: Callable[[], None]) -> None:
        try:
            action()
        except BrokerError as error:
            self._done(error)


def request(runtime: Runtime, make: Callable[[Requester, Answered], None]) -> Steps[Any]:
    def ask(done: Answered) -> None:
        requester = _TaskRequester(runtime, done)
        requester.attempt(lambda: when_authorized(requester, lambda: make(requester, done)))

    return (yield ask)


def until(wait: Callable[[Callable[[], None]], object]) -> Steps[None]:
    """For a callback that takes no answer."""
    yield lambda done: wait(lambda: done(None))


def pause(runtime: Runtime, delay_ms: int) -> Steps[None]:
    yield from until(lambda action: runtime.call_later(delay_ms, action))


def authorized(check: Callable[[], _Result]) -> Steps[_Result]:
    """Run `check` until none of its answers is pending."""
    while True:
        try:
            return check()
        except AnswerPending as pending:
            wait = pending.wait
        yield from until(wait)
