"""HTTP requests to an identity provider or an authentication service."""

from collections.abc import Mapping
from ssl import SSLContext
from typing import Final
from urllib.parse import urlencode

import aiohttp
from yarl import URL

from warrenmq.server.auth.backend import BackendError

# Some hundred signing keys fit.
_REPLY_MAX_BYTES: Final = 1024 * 1024
# Of logins, and again of questions.
REQUESTS_MAX: Final = 64


class WebClient:
    def __init__(self, tls: SSLContext, seconds: float, connect_seconds: float) -> None:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=tls, limit=2 * REQUESTS_MAX),
            timeout=aiohttp.ClientTimeout(total=seconds, connect=connect_seconds),
            # One user's cookie must not go out with the next user's request.
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def request(self, method: str, url: str, fields: Mapping[str, str | bytes]) -> bytes:
        """The body of a successful reply. `fields` go in a GET's query, or a POST's form."""
        address, form = URL(url), urlencode(fields, errors="surrogateescape")
        shown = address.with_user(None).with_query(None)
        body, headers = None, {}
        if method == "POST":
            body, headers = form.encode(), {"Content-Type": "application/x-www-form-urlencoded"}
        elif form:
            joint = "&" if address.query_string else "?"
            address = URL(f"{address.with_fragment(None)}{joint}{form}", encoded=True)
        try:
            try:
                return await self._send(method, address, body, headers)
            except (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError):
                # The server may have just closed a connection that was idle.
                return await self._send(method, address, body, headers)
        except (BackendError, aiohttp.ClientConnectorError) as error:
            raise BackendError(f"{shown}: {error}") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            # Its text may quote the query, and so a password.
            raise BackendError(f"{shown}: {type(error).__name__}") from None

    async def close(self) -> None:
        await self._session.close()

    async def _send(
        self, method: str, url: URL, body: bytes | None, headers: Mapping[str, str]
    ) -> bytes:
        # A redirect could take a password to another host, or take keys from one without TLS.
        async with self._session.request(
            method, url, data=body, headers=headers, allow_redirects=False
        ) as reply:
            if reply.status not in (200, 201):
                raise BackendError(f"it answered with status {reply.status}")
            content = bytearray()
            async for chunk in reply.content.iter_any():
                content += chunk
                if len(content) > _REPLY_MAX_BYTES:
                    raise BackendError(f"its reply is longer than {_REPLY_MAX_BYTES} bytes")
            return bytes(content)
