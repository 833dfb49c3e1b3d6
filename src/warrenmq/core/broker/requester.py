"""How a request that takes several steps waits for the cluster, or for a permission."""

from collections.abc import Callable
from typing import Any, Protocol

from warrenmq.core.broker.principal import AnswerPending
from warrenmq.core.errors import BrokerError


class Requester(Protocol):
    """Whoever has made a request: an AMQP channel, or a call of the HTTP API."""

    def wait(
        self, then: Callable[[Any], None], on_error: Callable[[BrokerError], None] | None = None
    ) -> Callable[[Any], None]:
        """Return a callback that passes its answer to `then`, unless the requester has gone.

        An error goes to `on_error`. Without one, or if either of them raises, the request fails.
        """


def pass_on(
    answer: Any, then: Callable[[Any], None], on_error: Callable[[BrokerError], None] | None
) -> None:
    if not isinstance(answer, BrokerError):
        then(answer)
    elif on_error is not None:
        on_error(answer)
    else:
        raise answer


def when_authorized(requester: Requester, step: Callable[[], None]) -> None:
    """Run `step`, and again whenever one of its permission checks has had to wait."""
    try:
        step()
    except AnswerPending as pending:
        resume = requester.wait(lambda _: when_authorized(requester, step))
        pending.wait(lambda: resume(None))
