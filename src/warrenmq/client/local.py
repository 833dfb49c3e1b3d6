"""Awaits the requests of a `VhostSession`, which answers through callbacks."""

# Interpreted: it is not on a message's path.

import asyncio
from collections.abc import Callable
from typing import Any, TypeVar

from warrenmq.core.broker.requester import Requester, pass_on, when_authorized
from warrenmq.core.errors import BrokerError

_Result = TypeVar("_Result")


async def perform(request: Callable[[Requester, Callable[[_Result], None]], None]) -> _Result:
    """As in `await perform(partial(session.bind, binding))`."""
    result: asyncio.Future[_Result] = asyncio.get_running_loop().create_future()
    requester = _FutureRequester(result)
    when_authorized(requester, lambda: request(requester, result.set_result))
    return await result


async def authorized(check: Callable[[], _Result]) -> _Result:
    """For a method that answers at once, unless a permission must be waited for."""
    return await perform(lambda _, done: done(check()))


class _FutureRequester:
    """A `Requester` that has gone once its future is cancelled."""

    def __init__(self, result: asyncio.Future[Any]) -> None:
        self._result = result

    def wait(
        self, then: Callable[[Any], None], on_error: Callable[[BrokerError], None] | None = None
    ) -> Callable[[Any], None]:
        def resume(answer: Any) -> None:
            if self._result.done():
                return
            try:
                pass_on(answer, then, on_error)
            except Exception as error:
                self._result.set_exception(error)

        def answered(answer: Any) -> None:
            self._result.get_loop().call_soon(resume, answer)

        return answered
