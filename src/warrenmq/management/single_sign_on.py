"""Single sign-on for the web UI: OAuth 2's authorisation code flow, with PKCE.

The node redeems the code, so neither the client secret nor an access token reaches a script.
"""

import hashlib
import hmac
import logging
import secrets
import time
from base64 import urlsafe_b64encode
from typing import Any, Final
from urllib.parse import parse_qs

from aiohttp import web
from msgspec import Struct
from msgspec.structs import replace
from yarl import URL

from warrenmq.core.broker.principal import Principal
from warrenmq.management import login, sessions
from warrenmq.management.audit import report_refusal
from warrenmq.management.call import Context, json_response, parse_body
from warrenmq.management.errors import HttpError, bad_request, not_logged_in, not_permitted
from warrenmq.management.rules import MANAGEMENT
from warrenmq.server.auth.backend import BackendError
from warrenmq.server.auth.chain import BackendChain
from warrenmq.server.auth.oauth.backend import OAuthBackend
from warrenmq.server.auth.oauth.provider import Provider

log = logging.getLogger(__name__)

# RabbitMQ's, so that a client which is registered with the provider stays valid.
CALLBACK_PATH: Final = "js/oidc-oauth/login-callback.html"
# For the user to log in at the provider.
_ATTEMPT_SECONDS: Final = 15 * 60
_ATTEMPT: Final = "attempt"
# A token is renewed once this much of its life is over.
_RENEW_AT: Final = 0.75


class _Start(Struct):
    server: str
    # The UI's address as the browser sees it, which a proxy may hide from the node.
    home: str


class _Attempt(Struct):
    server: str
    home: str
    state: str
    verifier: str
    expires_at: float


class _Finish(Struct):
    code: str
    state: str


async def start(context: Context, request: web.Request, content: bytes) -> web.Response:
    """Answers with the address at which the browser is to log in."""
    given = parse_body(content, _Start)
    client = context.logins.sign_on.get(given.server)
    if client is None:
        raise bad_request("there is no single sign-on for that resource server")
    if client.begins_at_provider:
        return json_response({"url": client.provider_url})
    state, verifier = secrets.token_urlsafe(16), secrets.token_urlsafe(48)
    attempt = _Attempt(given.server, given.home, state, verifier, time.time() + _ATTEMPT_SECONDS)
    challenge = urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=")
    fields = {
        "audience": given.server,
        **client.authorization_fields,
        "response_type": "code",
        "client_id": client.client_id,
        "scope": client.scopes,
        "redirect_uri": given.home + CALLBACK_PATH,
        "state": state,
        "code_challenge": challenge.decode(),
        "code_challenge_method": "S256",
    }
    address = await _endpoint(context, given.server, "authorization_endpoint")
    reply = json_response({"url": str(address.update_query(fields))})
    sealed = sessions.seal(context, _ATTEMPT, attempt)
    sessions.set_cookie(context, request, reply, _attempt_cookie(context), sealed)
    return reply


async def come_back(request: web.Request) -> web.Response:
    """The provider's redirect brings no cookies, so the UI's page passes its answer on."""
    answer = {name: request.query.get(name, "") for name in ("code", "state", "error")}
    return web.Response(status=303, headers={"Location": f"../../{URL().with_query(answer)}"})


async def finish(context: Context, request: web.Request, content: bytes) -> web.Response:
    given = parse_body(content, _Finish)
    sealed = request.cookies.get(_attempt_cookie(context), "")
    attempt = sessions.unseal(context, _ATTEMPT, sealed, _Attempt)
    if (
        attempt is None
        or attempt.expires_at < time.time()
        or not hmac.compare_digest(attempt.state.encode(), given.state.encode())
    ):
        raise not_logged_in("This login was not begun in this browser, or it took too long")
    fields = {
        "grant_type": "authorization_code",
        "code": given.code,
        "redirect_uri": attempt.home + CALLBACK_PATH,
        "code_verifier": attempt.verifier,
    }
    user, session, tokens = await _redeem(context, request, attempt.server, fields)
    logout_url = await _logout_url(context, attempt, str(tokens.get("id_token", "")))
    reply = json_response({**_described(user, session), "logout_url": logout_url})
    sessions.set_cookie(context, request, reply, _attempt_cookie(context), "")
    sessions.keep(context, request, reply, session)
    return reply


async def renew(context: Context, request: web.Request, _: bytes) -> web.Response:
    old = sessions.session_in(context, request)
    if old is None or not old.refresh_token:
        raise not_logged_in()
    fields = {"grant_type": "refresh_token", "refresh_token": old.refresh_token}
    user, new, _tokens = await _redeem(context, request, old.server, fields)
    if new.user != old.user:
        raise not_logged_in()
    session = replace(new, id=old.id, refresh_token=new.refresh_token or old.refresh_token)
    reply = json_response(_described(user, session))
    sessions.keep(context, request, reply, session)
    return reply


async def accept_token(context: Context, request: web.Request, content: bytes) -> web.Response:
    """A login that began at the provider, whose page posts a form with the token."""
    servers = [name for name, each in context.logins.sign_on.items() if each.begins_at_provider]
    if not servers:
        raise not_permitted("management.oauth_initiated_logon_type is not idp_initiated")
    token = parse_qs(content.decode(errors="replace")).get("access_token", [""])[0].encode()
    reply = web.Response(status=303, headers={"Location": "./?signed-on"})
    try:
        user = await login.log_in(context, request, "", token)
        MANAGEMENT.require(user)
        session = sessions.new_session(context, user, token, servers[0])
        sessions.keep(context, request, reply, session)
    except HttpError as refusal:
        report_refusal(context.node, request, refusal)
        why = refusal.detail or refusal.reason
        log.warning("HTTP access denied to %s: %s", request.remote, why)
        reply.headers["Location"] = "./?error=access_denied"
    return reply


async def _redeem(
    context: Context, request: web.Request, server: str, grant: dict[str, str]
) -> tuple[Principal, sessions.UiSession, dict[str, Any]]:
    """Also returns all that the provider answered."""
    client = context.logins.sign_on.get(server)
    if client is None or client.begins_at_provider:
        raise not_logged_in()
    fields = {**client.token_fields, **grant, "client_id": client.client_id}
    if client.client_secret:
        fields["client_secret"] = client.client_secret
    address = await _endpoint(context, server, "token_endpoint")
    try:
        tokens = await _provider(context, server).request("POST", str(address), fields)
    except BackendError as error:
        raise _provider_failed(str(error)) from None
    token = str(tokens.get("access_token", "")).encode()
    user = await login.log_in(context, request, "", token)
    MANAGEMENT.require(user)
    session = sessions.new_session(context, user, token, server)
    refresh_token = str(tokens.get("refresh_token") or "")
    return user, replace(session, refresh_token=refresh_token), tokens


def _described(user: Principal, session: sessions.UiSession) -> dict[str, object]:
    renew_in_ms = None
    if session.refresh_token and user.expires_at_ms is not None:
        renew_in_ms = int(_RENEW_AT * (user.expires_at_ms - time.time() * 1000))
    return {"name": user.name, "tags": user.tags, "renew_in_ms": renew_in_ms}


async def _logout_url(context: Context, attempt: _Attempt, id_token: str) -> str | None:
    """Where the browser ends its session with the provider, if that has such a page."""
    try:
        address = await _endpoint(context, attempt.server, "end_session_endpoint")
    except HttpError:
        return None
    client_id = context.logins.sign_on[attempt.server].client_id
    fields = {"client_id": client_id, "post_logout_redirect_uri": attempt.home}
    return str(address.update_query(fields | ({"id_token_hint": id_token} if id_token else {})))


async def _endpoint(context: Context, server: str, name: str) -> URL:
    source = context.logins.sign_on[server].discovery_url
    try:
        address = await _provider(context, server).endpoint(name, source)
    except BackendError as error:
        raise _provider_failed(str(error)) from None
    if address is None:
        raise _provider_failed(f"it names no {name} that begins with https://")
    return URL(address)


def _provider(context: Context, server: str) -> Provider:
    chain = context.broker.core.authenticator
    assert isinstance(chain, BackendChain)
    backend = chain.backends["oauth2"]
    assert isinstance(backend, OAuthBackend)
    return backend.provider_of(server)


def _provider_failed(reason: str) -> HttpError:
    # Whoever asks has not logged in, and the reason names the provider's inner addresses.
    log.warning("single sign-on failed: %s", reason)
    return HttpError(502, "provider_failed", "The identity provider failed: see the node's log")


def _attempt_cookie(context: Context) -> str:
    return f"{sessions.cookie_name(context)}-{_ATTEMPT}"
