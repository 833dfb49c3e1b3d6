"""The web UI's sessions. Each lives in a sealed cookie, which every node of the cluster can open.

So logging in needs no majority. Logging out is a record in the catalog.
"""

import asyncio
import hmac
import logging
import secrets
import time
import zlib
from base64 import urlsafe_b64decode, urlsafe_b64encode
from itertools import takewhile
from typing import Final, TypeVar

from aiohttp import web
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from msgspec import Struct, msgpack

from warrenmq.admin.access import log_out
from warrenmq.admin.reach import ANSWER_SECONDS
from warrenmq.core.broker.principal import Principal
from warrenmq.core.catalog.commands.sessions import is_ended
from warrenmq.core.catalog.levels import LEVEL_0_2
from warrenmq.core.catalog.passwords import password_matches
from warrenmq.core.errors import BrokerError
from warrenmq.management.call import Context
from warrenmq.management.errors import not_logged_in

log = logging.getLogger(__name__)

_Content = TypeVar("_Content")

# Browsers drop a cookie of over 4 KiB, and a session may hold tokens, so it is cut into several.
_PART_CHARACTERS: Final = 3_900
_PARTS_MAX: Final = 8
_NONCE_BYTES: Final = 12


class UiSession(Struct, array_like=True):
    user: str
    # When it expires, in microseconds since the epoch. That also tells it from the user's others.
    id: int
    # For an internal user, the hash of the password that it logged in with.
    password_hash: str | None = None
    # For any other, the password or token, which its backend checks with each request.
    secret: bytes | None = None
    # After single sign-on, the resource server, and what gets the next token.
    server: str = ""
    refresh_token: str = ""


def new_session(context: Context, user: Principal, secret: bytes, server: str = "") -> UiSession:
    ends = time.time_ns() // 1_000 + context.logins.session_seconds * 1_000_000
    record = context.broker.catalog.users.get(user.name)
    # The password may have been changed since the login was checked.
    if record and context.broker.users.owns(user) and password_matches(record, secret):
        return UiSession(user.name, ends, record.password_hash)
    return UiSession(user.name, ends, secret=secret, server=server)


def keep(context: Context, request: web.Request, reply: web.Response, session: UiSession) -> None:
    owner = session.user.encode(errors="replace").hex()
    text = f"{owner}.{seal(context, owner, session)}"
    parts = [text[at : at + _PART_CHARACTERS] for at in range(0, len(text), _PART_CHARACTERS)]
    if len(parts) > _PARTS_MAX:
        raise not_logged_in("the token is too long to be kept in a browser's cookies")
    _set_parts(context, request, reply, parts)


def session_in(context: Context, request: web.Request) -> UiSession | None:
    """Unless it is forged, has expired, or has been logged out of."""
    text = "".join(takewhile(bool, (request.cookies.get(n, "") for n in _part_names(context))))
    owner, _, sealed = text.partition(".")
    session = unseal(context, owner, sealed, UiSession)
    if session is None or session.id <= time.time_ns() // 1_000:
        return None
    return None if is_ended(context.broker.catalog, session.user, session.id) else session


async def end_session(context: Context, request: web.Request, reply: web.Response) -> None:
    """The browser loses its cookie even if the cluster cannot record that a copy is void."""
    _set_parts(context, request, reply, [])
    session = session_in(context, request)
    if session is None:
        return
    if context.broker.catalog.level < LEVEL_0_2:
        log.warning(
            "the logout of user %r is not recorded before all feature flags are enabled",
            session.user,
        )
        return
    try:
        async with asyncio.timeout(ANSWER_SECONDS):
            await log_out(context.node, session.user, session.id)
    except (TimeoutError, BrokerError):
        log.warning("the logout of user %r may not have reached the cluster", session.user)


def set_cookie(
    context: Context, request: web.Request, reply: web.Response, name: str, value: str
) -> None:
    """One that scripts cannot read, and other sites cannot send. An empty value removes it."""
    path = context.node.config.http.path_prefix or "/"
    if not value:
        reply.del_cookie(name, path=path)
    else:
        reply.set_cookie(
            name, value, path=path, httponly=True, samesite="Strict", secure=request.secure
        )


def cookie_name(context: Context) -> str:
    # Browsers share cookies between ports, so two clusters on one host need two names.
    return f"warrenmq-{_key(context, b'cookie').hex()[:8]}"


def seal(context: Context, purpose: str, content: Struct) -> str:
    """Encrypts and signs. It opens only for the same `purpose`."""
    nonce, plain = secrets.token_bytes(_NONCE_BYTES), zlib.compress(msgpack.encode(content))
    sealed = AESGCM(_key(context, b"seal")).encrypt(nonce, plain, purpose.encode())
    return urlsafe_b64encode(nonce + sealed).decode().rstrip("=")


def unseal(context: Context, purpose: str, text: str, shape: type[_Content]) -> _Content | None:
    try:
        data = urlsafe_b64decode(f"{text}==")
        nonce, sealed = data[:_NONCE_BYTES], data[_NONCE_BYTES:]
        plain = AESGCM(_key(context, b"seal")).decrypt(nonce, sealed, purpose.encode())
        return msgpack.decode(zlib.decompress(plain), type=shape)
    except (ValueError, InvalidTag):
        return None


def _set_parts(
    context: Context, request: web.Request, reply: web.Response, parts: list[str]
) -> None:
    names = _part_names(context)
    for name, part in zip(names, parts, strict=False):
        set_cookie(context, request, reply, name, part)
    # The next goes in any case: a post from another site does not show which cookies there are.
    for index, name in enumerate(names[len(parts) :]):
        if index == 0 or name in request.cookies:
            set_cookie(context, request, reply, name, "")


def _part_names(context: Context) -> list[str]:
    name = cookie_name(context)
    return [name, *(f"{name}-{number}" for number in range(1, _PARTS_MAX))]


def _key(context: Context, use: bytes) -> bytes:
    return hmac.digest(context.node.credentials.session_key, use, "sha256")
