"""Names each HTTP request's user for the audit log, and reports those who are refused."""

from collections.abc import Awaitable, Callable
from typing import Final

from aiohttp import hdrs, web
from aiohttp.typedefs import Middleware

from warrenmq.admin.audit import current_actor
from warrenmq.core.broker.events.clients import erlang_address
from warrenmq.core.catalog.actors import Actor
from warrenmq.core.errors import AccessRefusedError
from warrenmq.management.errors import HttpError, not_logged_in
from warrenmq.server.node import NodeServer

_NOT_LOGGED_IN: Final = not_logged_in().error


def act_as(request: web.Request, user: str) -> None:
    """First with the name that is claimed, and then with the one that a backend has given."""
    current_actor.set(Actor(user, "http", request.remote or ""))


def auditing(node: NodeServer) -> Middleware:
    @web.middleware
    async def audit_refusals(
        request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
    ) -> web.StreamResponse:
        act_as(request, "")
        try:
            return await handler(request)
        except (HttpError, AccessRefusedError) as error:
            report_refusal(node, request, error)
            raise

    return audit_refusals


def report_refusal(
    node: NodeServer, request: web.Request, error: HttpError | AccessRefusedError
) -> None:
    if node.broker is None or (isinstance(error, HttpError) and error.status != 401):
        return
    events, actor = node.broker.core.events, current_actor.get()
    if not isinstance(error, HttpError) or error.error != _NOT_LOGGED_IN:
        events.access_refused(actor, f"{request.method} {request.path}: {error}")
    # A browser that has no session yet has not tried to log in.
    elif actor.user or hdrs.AUTHORIZATION in request.headers or request.method == hdrs.METH_POST:
        details: dict[str, object] = {"protocol": "http", "peer_host": erlang_address(actor.host)}
        events.login_refused(actor, error.detail or error.reason, details)
