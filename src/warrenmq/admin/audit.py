"""Who is running an admin action, and audit lines for the actions that change no definition."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import wraps
from inspect import signature
from typing import Final, ParamSpec, TypeVar

from warrenmq.core.broker.events.audit import audit
from warrenmq.core.catalog.actors import INTERNAL, Actor

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")

# Set by the task that serves a request of warrenctl or of the HTTP API.
current_actor: Final[ContextVar[Actor]] = ContextVar("current_actor", default=INTERNAL)


def audited(
    key: str, *shown: str
) -> Callable[[Callable[_Arguments, Awaitable[_Result]]], Callable[_Arguments, Awaitable[_Result]]]:
    """Write an audit line, with the arguments named in `shown`, when the action has ended.

    One that failed or was given up on may have been carried out in part, so it has a line too.
    """

    def decorate(
        action: Callable[_Arguments, Awaitable[_Result]],
    ) -> Callable[_Arguments, Awaitable[_Result]]:
        @wraps(action)
        async def run(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
            given = signature(action).bind(*arguments, **keywords).arguments
            fields = {name: given[name] for name in shown if given.get(name) is not None}
            try:
                return await action(*arguments, **keywords)
            except BaseException as error:
                # Not its text, which may quote a secret from the request.
                fields["failed"] = type(error).__name__
                raise
            finally:
                audit(key, current_actor.get(), fields)

        return run

    return decorate
