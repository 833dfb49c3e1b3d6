"""The HTTP API's application. Each request passes login, rule, body, handler and reply."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Final

from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError
from msgspec import Struct

from warrenmq.admin.left_out import why_no_route
from warrenmq.admin.reach import running
from warrenmq.admin.requests import authorized
from warrenmq.core.broker.events.audit import without_tokens
from warrenmq.core.errors import BrokerError
from warrenmq.management import login, sessions
from warrenmq.management.api import (
    bindings,
    browsing,
    cluster,
    cluster_map,
    connections,
    definitions,
    diagnostics,
    exchanges,
    feature_flags,
    federation,
    health,
    message_path,
    messages,
    migration,
    parameters,
    policies,
    previews,
    queue_arguments,
    queues,
    replicas,
    shovels,
    streams,
    tail,
    users,
    vhosts,
    why,
)
from warrenmq.management.audit import auditing
from warrenmq.management.call import Call, Context, json_response, parse_body
from warrenmq.management.conditions import honouring_conditions
from warrenmq.management.errors import (
    HttpError,
    bad_request,
    http_error_for,
    not_found,
    not_logged_in,
)
from warrenmq.management.probes import add_probes
from warrenmq.management.routes import HttpRoute
from warrenmq.management.rules import MANAGEMENT
from warrenmq.management.static import add_ui
from warrenmq.server.config.logins.chain import TOKEN_CARRIER_MAX_BYTES
from warrenmq.server.node import NodeServer

log = logging.getLogger(__name__)

ROUTES: Final = (
    *cluster.routes,
    *cluster_map.routes,
    *diagnostics.routes,
    *connections.routes,
    *streams.routes,
    *exchanges.routes,
    *queues.routes,
    *why.routes,
    *queue_arguments.routes,
    *bindings.routes,
    *messages.routes,
    *browsing.routes,
    *message_path.routes,
    *tail.routes,
    *vhosts.routes,
    *users.routes,
    *policies.routes,
    *parameters.routes,
    *definitions.routes,
    *previews.routes,
    *migration.routes,
    *feature_flags.routes,
    *federation.routes,
    *shovels.routes,
    *replicas.routes,
    *health.routes,
)

# For a body to arrive, and again for the answer. Only a cluster that cannot commit takes so long.
_TIMEOUT_SECONDS: Final = 60.0
# All that is read from someone who has not logged in.
_LOGIN_MAX_BYTES: Final = TOKEN_CARRIER_MAX_BYTES
_SAFETY_HEADERS: Final = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; form-action 'none'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
}


class _Login(Struct):
    username: str
    password: str


def management_application(node: NodeServer) -> web.Application:
    gate = _Gate(node)
    application = web.Application(middlewares=[refusals_as_json, auditing(node)])
    application.on_response_prepare.append(_add_safety_headers)
    router = application.router
    for route in ROUTES:
        handler = partial(gate.serve, route)
        for path in _patterns_of(route.path):
            if route.method == hdrs.METH_GET:
                router.add_get(path, handler)
            else:
                router.add_route(route.method, path, handler)
    router.add_get("/api/login", gate.list_ways_in)
    router.add_post("/api/login", gate.log_in)
    router.add_delete("/api/login", gate.log_out)
    add_probes(application, node)
    if node.config.logins.sign_on:
        from warrenmq.management import single_sign_on as sign_on

        for step in (sign_on.start, sign_on.finish, sign_on.renew):
            router.add_post(f"/api/login/{step.__name__}", partial(gate.sign_on, step))
        router.add_get(f"/{sign_on.CALLBACK_PATH}", sign_on.come_back)
        router.add_post("/login", partial(gate.sign_on, sign_on.accept_token, is_cross_site=True))
    add_ui(application)
    return application


class _Gate:
    def __init__(self, node: NodeServer) -> None:
        self._node = node
        self._context: Context | None = None

    async def serve(self, route: HttpRoute, request: web.Request) -> web.StreamResponse:
        context = self._enter(request)
        catalog = context.broker.catalog
        user, vhost = await login.identify(context, request), request.match_info.get("vhost")
        await authorized(lambda: route.rule.enforce(catalog, user, vhost))
        if vhost is not None and vhost not in catalog.vhosts:
            raise not_found()
        extra = context.broker.clients.settings.max_message_size if route.plus_one_message else 0
        content = await _body_of(request, route.body_max_bytes + extra)
        call = Call(context, request, route.path, route.rule, user, content)

        async def answer() -> web.StreamResponse:
            return _reply_to(call, await call.run(route.handler))

        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                return await honouring_conditions(request, call, answer)
        except TimeoutError:
            reason = f"no answer in {_TIMEOUT_SECONDS:g} s: a change may still take effect"
            raise HttpError(503, "outcome_unknown", reason) from None
        finally:
            if route.method != hdrs.METH_GET:
                context.observer.expire()

    async def list_ways_in(self, _: web.Request) -> web.Response:
        logins = self._node.config.logins
        servers = [{"id": name, "label": each.label} for name, each in logins.sign_on.items()]
        return json_response({"password": logins.ui_takes_passwords, "servers": servers})

    async def log_in(self, request: web.Request) -> web.Response:
        context = self._enter(request)
        given = parse_body(await _body_of(request, _LOGIN_MAX_BYTES), _Login)
        if not context.logins.ui_takes_passwords:
            raise not_logged_in("Logging in with a password is turned off")
        password = given.password.encode()
        user = await login.log_in(context, request, given.username, password)
        MANAGEMENT.require(user)
        reply = json_response({"name": user.name, "tags": user.tags})
        sessions.keep(context, request, reply, sessions.new_session(context, user, password))
        return reply

    async def log_out(self, request: web.Request) -> web.Response:
        reply = web.Response(status=204)
        await sessions.end_session(self._enter(request), request, reply)
        return reply

    async def sign_on(
        self,
        step: Callable[[Context, web.Request, bytes], Awaitable[web.Response]],
        request: web.Request,
        is_cross_site: bool = False,
    ) -> web.Response:
        context = self._enter(request, is_cross_site)
        return await step(context, request, await _body_of(request, _LOGIN_MAX_BYTES))

    def _enter(self, request: web.Request, is_cross_site: bool = False) -> Context:
        if not is_cross_site:
            login.refuse_forgery(request)
        broker = running(self._node)
        if self._context is None or self._context.broker is not broker:
            self._context = Context(self._node, broker)
        return self._context


@web.middleware
async def refusals_as_json(
    request: web.Request, handler: Callable[[web.Request], Awaitable[web.StreamResponse]]
) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPNotFound:
        # Still 404, by which tools tell that RabbitMQ lacks a plugin.
        reason = why_no_route(request.rel_url.raw_path.partition("/api/")[2].rstrip("/"))
        refusal = not_found() if reason is None else not_found(f"Not supported: {reason}")
    except BrokerError as error:
        refusal = http_error_for(error)
    except HttpError as error:
        refusal = error
    reply = json_response({"error": refusal.error, "reason": refusal.reason}, refusal.status)
    if refusal.status == 401:
        # A browser would answer this header with a login dialog of its own.
        if login.SCRIPT_HEADER not in request.headers:
            reply.headers[hdrs.WWW_AUTHENTICATE] = 'Basic realm="RabbitMQ Management"'
        if hdrs.AUTHORIZATION in request.headers or request.method == hdrs.METH_POST:
            why = without_tokens(refusal.detail or refusal.reason)
            log.warning("HTTP access denied to %s: %s", request.remote, why)
    return reply


def _patterns_of(path: str) -> tuple[str, str]:
    """aiohttp's own pattern refuses braces in a name. The default exchange's name is empty."""
    pattern = re.sub(r"\{(\w+)\}", r"{\1:[^/]+}", f"/api/{path}")
    pattern = pattern.replace("{exchange:[^/]+}/", "{exchange:[^/]*}/")
    return pattern, f"{pattern}/"


async def _body_of(request: web.Request, max_bytes: int) -> bytes:
    """The body, or the file of an upload as `curl -F file=@...` makes it."""
    too_large = HttpError(413, "too_large", f"the body may be {max_bytes} bytes at most")
    if (request.content_length or 0) > max_bytes:
        raise too_large
    bounded = request.clone(client_max_size=max_bytes)
    try:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            if request.content_type != "multipart/form-data" or max_bytes <= _LOGIN_MAX_BYTES:
                return await bounded.read()
            upload = (await bounded.post()).get("file")
    except web.HTTPRequestEntityTooLarge:
        raise too_large from None
    except (OSError, ValueError, LookupError, HttpProcessingError, web.RequestPayloadError):
        raise bad_request("the body is malformed or incomplete") from None
    if not isinstance(upload, web.FileField):
        raise bad_request("an upload must have a file in its field 'file'")
    with upload.file as file:
        return file.read()


def _reply_to(call: Call, result: object) -> web.StreamResponse:
    if isinstance(result, web.StreamResponse):
        reply = result
    else:
        reply = web.Response(status=204) if result is None else json_response(result)
    if call.unreachable:
        reply.headers["X-Unreachable-Nodes"] = ",".join(sorted(call.unreachable))
    return reply


async def _add_safety_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_SAFETY_HEADERS)
    response.headers.setdefault(hdrs.CACHE_CONTROL, "no-store")
