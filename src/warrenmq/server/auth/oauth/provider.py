"""An identity provider as a node sees it: its endpoints and its signing keys."""

import asyncio
import logging
import math
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, Final

from msgspec import DecodeError, json

from warrenmq.server.auth.backend import (
    LOGINS_WAITING_MAX,
    BackendError,
    DeniedError,
    RequestLimit,
)
from warrenmq.server.auth.web_client import WebClient
from warrenmq.server.config.logins.oauth import ProviderSettings
from warrenmq.server.config.logins.signing_keys import SigningKey, key_from_jwk

log = logging.getLogger(__name__)

_REQUEST_SECONDS: Final = 5.0
# Within a client's 10 s for its handshake.
_WAIT_SECONDS: Final = 7.0
# Anyone can send a token with an unknown key id, and each would otherwise cost a request.
_FETCH_PAUSE_SECONDS: Final = 1.0
# A key that the provider has withdrawn is trusted for this long, or until the provider answers.
_KEYS_FRESH_SECONDS: Final = 60.0


class Provider:
    def __init__(self, settings: ProviderSettings) -> None:
        self.settings = settings
        self._client = WebClient(settings.tls, _REQUEST_SECONDS, _REQUEST_SECONDS)
        self._limit = RequestLimit(LOGINS_WAITING_MAX, _WAIT_SECONDS)
        # By the address that each came from.
        self._metadata: dict[str, dict[str, Any]] = {}
        self._keys: dict[str, SigningKey] = {}
        self._fetched_at = -math.inf
        # Gives what went wrong, if anything did.
        self._fetching: asyncio.Task[str] | None = None

    def is_issuer(self, name: object) -> bool:
        """Behind a proxy, a provider calls itself by another name than the one it is reached at."""
        issuer = self.settings.issuer
        if issuer is None or not self.settings.verifies_issuer:
            return True
        names = (issuer, self._metadata.get(self.settings.discovery_url or "", {}).get("issuer"))
        return isinstance(name, str) and name.rstrip("/") in (
            str(n).rstrip("/") for n in names if n
        )

    async def key(self, key_id: str) -> SigningKey:
        if key_id in self.settings.keys:
            return self.settings.keys[key_id]
        problem = ""
        is_stale = time.monotonic() - self._fetched_at > _KEYS_FRESH_SECONDS
        if self.settings.publishes_keys and (is_stale or key_id not in self._keys):
            if self._fetching is None or self._fetching.done():
                self._fetching = asyncio.create_task(self._fetch_keys())
            try:
                async with self._limit.turn(is_login=True):
                    problem = await asyncio.shield(self._fetching)
            except BackendError as error:
                problem = str(error)
        if key_id in self._keys:
            return self._keys[key_id]
        if problem:
            raise BackendError(f"cannot fetch the signing keys: {problem}")
        raise DeniedError(f"the token's signing key {key_id!r:.80} is unknown")

    async def endpoint(self, name: str, discovery_url: str | None = None) -> str | None:
        """`name` is its field in OpenID Connect's discovery document."""
        source = discovery_url or self.settings.discovery_url
        if name in self.settings.endpoints or source is None:
            return self.settings.endpoints.get(name)
        if source not in self._metadata:
            self._metadata[source] = await self.request("GET", source, {})
        url = self._metadata[source].get(name)
        return url if isinstance(url, str) and url.startswith("https://") else None

    async def request(self, method: str, url: str, fields: Mapping[str, str]) -> dict[str, Any]:
        try:
            return json.decode(await self._client.request(method, url, fields), type=dict[str, Any])
        except (DecodeError, RecursionError, ValueError):
            raise BackendError(f"{url} did not answer with a JSON object") from None

    async def close(self) -> None:
        if self._fetching is not None:
            self._fetching.cancel()
        await self._client.close()

    async def _fetch_keys(self) -> str:
        await asyncio.sleep(max(0, self._fetched_at + _FETCH_PAUSE_SECONDS - time.monotonic()))
        try:
            self._keys = await self._published_keys()
        except BackendError as error:
            log.warning("cannot fetch the OAuth 2 signing keys: %s", error)
            return str(error)
        finally:
            self._fetched_at = time.monotonic()
        return ""

    async def _published_keys(self) -> dict[str, SigningKey]:
        source = self.settings.discovery_url
        if source is not None and "jwks_uri" not in self.settings.endpoints:
            # Read each time, since the keys may have moved.
            self._metadata[source] = await self.request("GET", source, {})
        url = await self.endpoint("jwks_uri")
        if url is None:
            raise BackendError(f"{source} names no jwks_uri that begins with https://")
        listed = (await self.request("GET", url, {})).get("keys")
        if not isinstance(listed, list):
            raise BackendError(f"{url} has no list of keys")
        keys = {}
        for jwk in listed:
            # A set also holds keys for encryption, and of kinds that are yet to be invented.
            with suppress(ValueError):
                key = key_from_jwk(jwk)
                # A shared secret that is published lets anyone sign.
                if not isinstance(key.material, bytes):
                    keys[str(jwk.get("kid"))] = key
        return keys
