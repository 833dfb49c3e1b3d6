"""How a route is declared: its method, its path, its rule and what answers it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Final

from warrenmq.management.call import Call
from warrenmq.management.rules import Rule

# Returns what to send as JSON, None for "204 No Content", or a whole response.
Handler = Callable[[Call], Awaitable[object]]

# A longer body is refused with 413. Only a known user's body is read at all.
BODY_MAX_BYTES: Final = 1024 * 1024
# For messages and definitions. RabbitMQ's limit is no higher.
LARGE_BODY_MAX_BYTES: Final = 20 * 1024 * 1024


@dataclass(frozen=True)
class HttpRoute:
    method: str
    # Below /api/. If it has a `{vhost}`, the rule is enforced for that virtual host.
    path: str
    rule: Rule
    handler: Handler
    body_max_bytes: int
    # Whether the body may be longer than that by the node's `max_message_size`.
    plus_one_message: bool


class HttpRoutes(list[HttpRoute]):
    """A module's routes. Calling it gives the decorator that adds a handler."""

    def __call__(
        self,
        rule: Rule,
        method: str,
        *paths: str,
        body_max_bytes: int = BODY_MAX_BYTES,
        plus_one_message: bool = False,
    ) -> Callable[[Handler], Handler]:
        def declare(handler: Handler) -> Handler:
            self.extend(
                HttpRoute(method, path, rule, handler, body_max_bytes, plus_one_message)
                for path in paths
            )
            return handler

        return declare
