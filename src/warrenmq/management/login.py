"""Who is asking: a password or a bearer token for tools, and a session for the web UI."""

import asyncio
from base64 import b64decode
from functools import partial
from ipaddress import IPv6Address, ip_address
from typing import Final

from aiohttp import hdrs, web

from warrenmq.admin.reach import outcome
from warrenmq.core.broker.errors import LoginRefusedError
from warrenmq.core.broker.principal import Credentials, Principal
from warrenmq.management import sessions
from warrenmq.management.audit import act_as
from warrenmq.management.call import Context
from warrenmq.management.errors import HttpError, not_logged_in
from warrenmq.server.config.logins.chain import INTERNAL

# A page on another site cannot add this header, so the cookie counts only together with it.
SCRIPT_HEADER: Final = "X-Requested-With"
# For all the backends of a chain together. One that is stopped with its broker never answers.
_LOGIN_SECONDS: Final = 60.0


async def identify(context: Context, request: web.Request) -> Principal:
    if hdrs.AUTHORIZATION in request.headers:
        credentials = _credentials_in(context, request.headers[hdrs.AUTHORIZATION])
        return await log_in(context, request, *credentials)
    session = sessions.session_in(context, request) if SCRIPT_HEADER in request.headers else None
    # A session may be older than the settings that this node now has.
    if session is None or not (session.server or context.logins.ui_takes_passwords):
        raise not_logged_in()
    if session.secret is not None:
        return await log_in(
            context, request, "" if session.server else session.user, session.secret
        )
    user = context.broker.catalog.users.get(session.user)
    is_valid = user and user.password_hash == session.password_hash
    principal = context.broker.users.principal(session.user)
    if principal is None or not is_valid or INTERNAL not in context.logins.links:
        raise not_logged_in()
    return _admitted(context, request, principal)


async def log_in(context: Context, request: web.Request, name: str, secret: bytes) -> Principal:
    counts = context.broker.core.statistics.logins["http"]
    try:
        user = await _authenticate(context, request, name, secret)
    except HttpError:
        counts.count(False)
        raise
    counts.count(True)
    return user


async def _authenticate(
    context: Context, request: web.Request, name: str, secret: bytes
) -> Principal:
    act_as(request, name)
    credentials = Credentials(name, secret, request.remote or "")
    try:
        async with asyncio.timeout(_LOGIN_SECONDS):
            user: Principal = await outcome(
                partial(context.broker.core.authenticator.authenticate, credentials)
            )
    except (LoginRefusedError, TimeoutError) as refusal:
        raise not_logged_in(detail=str(refusal) or f"user '{name}' - no backend answered") from None
    return _admitted(context, request, user)


def refuse_forgery(request: web.Request) -> None:
    """A browser adds the password that it remembers even to a form that another site posts."""
    if request.method in (hdrs.METH_GET, hdrs.METH_HEAD):
        return
    site, origin = request.headers.get("Sec-Fetch-Site"), request.headers.get(hdrs.ORIGIN)
    if site is not None:
        is_ours = site in ("same-origin", "none")
    else:
        is_ours = origin is None or origin.partition("://")[2] == request.host
    if not is_ours:
        raise HttpError(403, "forbidden", "a page of another site may not change anything here")


def _admitted(context: Context, request: web.Request, user: Principal) -> Principal:
    act_as(request, user.name)
    if user.name in context.broker.clients.settings.loopback_users and not _is_local(request):
        raise not_logged_in("User can only log in via localhost")
    return user


def _is_local(request: web.Request) -> bool:
    if not request.remote:
        return False
    address = ip_address(request.remote)
    return ((isinstance(address, IPv6Address) and address.ipv4_mapped) or address).is_loopback


def _credentials_in(context: Context, header: str) -> tuple[str, bytes]:
    scheme, _, encoded = header.partition(" ")
    if scheme.lower() == "bearer" and context.logins.oauth:
        return "", encoded.strip().encode(errors="surrogateescape")
    if not context.logins.api_takes_passwords:
        raise not_logged_in("HTTP access denied: basic auth disabled")
    if scheme.lower() != "basic":
        tokens = " and bearer tokens are" if context.logins.oauth else " is"
        raise not_logged_in(f"only basic authentication{tokens} supported")
    try:
        name, _, password = b64decode(encoded).partition(b":")
        return name.decode(), password
    except ValueError:
        raise not_logged_in() from None
