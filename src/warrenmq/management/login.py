"""Who is asking: basic authentication for tools, and a signed cookie for the web UI."""

import hmac
import time
from base64 import b64decode
from ipaddress import IPv6Address, ip_address
from typing import Final

from aiohttp import hdrs, web

from warrenmq.core.catalog.records import User
from warrenmq.management.call import Context
from warrenmq.management.errors import HttpError, not_logged_in

# A page on another site cannot add this header, so the cookie counts only together with it.
SCRIPT_HEADER: Final = "X-Requested-With"
# As long as a login to RabbitMQ's UI lasts.
_SESSION_SECONDS: Final = 8 * 60 * 60


def identify(context: Context, request: web.Request) -> User:
    if hdrs.AUTHORIZATION in request.headers:
        return log_in(context, request, *_basic_credentials(request.headers[hdrs.AUTHORIZATION]))
    token = request.cookies.get(_cookie_name(context), "")
    user = _bearer_of(context, token) if SCRIPT_HEADER in request.headers else None
    return _admitted(context, request, user)


def log_in(context: Context, request: web.Request, name: str, password: bytes) -> User:
    return _admitted(context, request, context.access.authenticate(name, password))


def open_session(context: Context, request: web.Request, reply: web.Response, user: User) -> None:
    token = _token(context, user, int(time.time()) + _SESSION_SECONDS)
    reply.set_cookie(
        _cookie_name(context), token, httponly=True, samesite="Strict", secure=request.secure
    )


def close_session(context: Context, reply: web.Response) -> None:
    reply.del_cookie(_cookie_name(context))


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


def _admitted(context: Context, request: web.Request, user: User | None) -> User:
    if user is None:
        raise not_logged_in()
    if user.name in context.broker.clients.settings.loopback_users and not _is_local(request):
        raise not_logged_in("User can only log in via localhost")
    return user


def _is_local(request: web.Request) -> bool:
    if not request.remote:
        return False
    address = ip_address(request.remote)
    return ((isinstance(address, IPv6Address) and address.ipv4_mapped) or address).is_loopback


def _basic_credentials(header: str) -> tuple[str, bytes]:
    scheme, _, encoded = header.partition(" ")
    if scheme.lower() != "basic":
        raise not_logged_in("only basic authentication is supported")
    try:
        name, _, password = b64decode(encoded).partition(b":")
        return name.decode(), password
    except ValueError:
        raise not_logged_in() from None


def _cookie_name(context: Context) -> str:
    # Browsers share cookies between ports, so two clusters on one host need two names.
    return f"warrenmq-{_signature(context, 'cookie')[:8]}"


def _token(context: Context, user: User, expires: int) -> str:
    """Good on every node of the cluster, until it expires or the password changes."""
    claim = f"{user.name.encode().hex()}.{expires}"
    return f"{claim}.{_signature(context, f'{claim}.{user.password_hash}')}"


def _bearer_of(context: Context, token: str) -> User | None:
    try:
        name, expiry, _ = token.split(".")
        user, expires = context.broker.catalog.users[bytes.fromhex(name).decode()], int(expiry)
        is_genuine = hmac.compare_digest(token.encode(), _token(context, user, expires).encode())
    except (KeyError, ValueError):
        return None
    return user if is_genuine and time.time() < expires else None


def _signature(context: Context, text: str) -> str:
    return hmac.new(context.node.credentials.session_key, text.encode(), "sha256").hexdigest()
