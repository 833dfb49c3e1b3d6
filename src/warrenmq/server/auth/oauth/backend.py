"""Checks a JSON Web Token, and makes an account of its claims."""

import time
from typing import Final

import jwt

from warrenmq.server.auth.backend import Account, Backend, DeniedError, Question
from warrenmq.server.auth.oauth.provider import Provider
from warrenmq.server.auth.oauth.scopes import Claims, Grants, scopes_in, tags_in, words_in
from warrenmq.server.config.logins.chain import TOKEN_MAX_BYTES
from warrenmq.server.config.logins.oauth import OAuthSettings, ResourceServer

# A token is used the moment it is issued, by a provider whose clock may be ahead of ours.
_CLOCK_SKEW_SECONDS: Final = 5
# Eight thousand years, so that an expiry is always a number that timers can take.
_EXPIRY_MAX: Final = 2**38


class OAuthBackend(Backend):
    def __init__(self, settings: OAuthSettings) -> None:
        self._settings = settings
        self._providers = {name: Provider(each) for name, each in settings.providers.items()}

    def provider_of(self, server: str) -> Provider:
        return self._providers[self._settings.servers[server].provider]

    async def authenticate(self, name: str, password: bytes | None) -> Account:
        """The name that the client gave does not count."""
        if password is None or len(password) > TOKEN_MAX_BYTES:
            raise DeniedError(f"a token of {TOKEN_MAX_BYTES} bytes at most is needed")
        try:
            unverified = jwt.decode_complete(password, options={"verify_signature": False})
        except (jwt.PyJWTError, ValueError, RecursionError):
            raise DeniedError("the password is not a token") from None
        header, claims = unverified["header"], unverified["payload"]
        server = self._audience_of(claims)
        provider = self.provider_of(server.id)
        await _check_signature(password, header, provider)
        if not provider.is_issuer(claims.get("iss")):
            issuer = f"{claims.get('iss')!r:.200}"
            raise DeniedError(f"the token has another issuer, {issuer}: see verify_issuer")
        expires_at = _check_times(claims)
        scopes = scopes_in(claims, server)
        grants = Grants(scopes, claims)
        return _TokenAccount(_user_in(claims, server), tags_in(scopes), expires_at, grants)

    async def authorize(self, name: str, password: bytes | None) -> Account:
        account = await self.authenticate(name, password)
        # As in RabbitMQ, a token's tags count only if it authenticates.
        account.tags = ()
        return account

    async def close(self) -> None:
        for provider in self._providers.values():
            await provider.close()

    def _audience_of(self, claims: Claims) -> ResourceServer:
        settings, audiences = self._settings, words_in(claims.get("aud"))
        named = [server for server in settings.servers.values() if server.id in audiences]
        if len(named) > 1:
            raise DeniedError("the token's audience names several resource servers")
        if not named and settings.fallback is None:
            raise DeniedError(f"the token has another audience, {audiences!r:.200}")
        return named[0] if named else settings.servers[settings.fallback or ""]


class _TokenAccount(Account):
    def __init__(self, name: str, tags: tuple[str, ...], expires_at: float, grants: Grants) -> None:
        super().__init__(name, tags, expires_at)
        self._grants = grants

    def decide(self, question: Question) -> bool:
        return self._grants.allow(question)


async def _check_signature(token: bytes, header: Claims, provider: Provider) -> None:
    key_id = header.get("kid", provider.settings.default_key)
    if not isinstance(key_id, str):
        raise DeniedError("the token names no signing key, and there is no default_key")
    key, allowed = await provider.key(key_id), provider.settings.algorithms
    # The key decides, never the token: "none", or a public key as an HMAC secret, proves nothing.
    algorithms = [name for name in key.algorithms if not allowed or name in allowed]
    if header.get("alg") not in algorithms:
        raise DeniedError(f"the token's algorithm {header.get('alg')!r:.40} is not allowed")
    try:
        jwt.api_jws.decode(token, key.material, algorithms)
    except jwt.PyJWTError:
        raise DeniedError("the token's signature is wrong") from None


def _check_times(claims: Claims) -> float:
    """When it expires. One without `exp` gets a time too, so that update-secret can replace it."""
    now, start, end = time.time(), claims.get("nbf", 0), claims.get("exp", _EXPIRY_MAX)
    if type(start) not in (int, float) or type(end) not in (int, float):
        raise DeniedError("the token's exp or nbf is not a number")
    # Written so that NaN fails.
    if not now < end:
        raise DeniedError("the token has expired")
    if not start <= now + _CLOCK_SKEW_SECONDS:
        raise DeniedError("the token is not valid yet")
    return float(min(end, _EXPIRY_MAX))


def _user_in(claims: Claims, server: ResourceServer) -> str:
    for claim in server.name_claims:
        name = claims.get(claim)
        if name and isinstance(name, str):
            # JSON can hold half of a character, which UTF-8 cannot.
            return name.encode(errors="replace").decode()
    return "unknown"
