"""A client of one node's management API, RabbitMQ's or WarrenMQ's."""

from base64 import b64encode
from io import BytesIO
from typing import Final, TypeVar
from urllib.parse import quote

import aiohttp
from msgspec import DecodeError, Struct, json
from yarl import URL

from warrenmq.client.errors import RefusedError, cause_of
from warrenmq.client.url import BrokerUrl
from warrenmq.migration.errors import ApiNotFoundError, ApiUnavailableError, MigrationError

_Shape = TypeVar("_Shape")

# A WarrenMQ node gives up on its cluster after 60 s, and says why.
_TIMEOUT: Final = aiohttp.ClientTimeout(total=70, connect=10)


class Overview(Struct):
    cluster_name: str
    product_name: str = "RabbitMQ"
    product_version: str = ""
    # The release whose behaviour it has.
    rabbitmq_version: str = ""
    # Only WarrenMQ has it.
    cluster_id: str = ""

    @property
    def is_ours(self) -> bool:
        return self.product_name == "WarrenMQ"

    def __str__(self) -> str:
        return f"{self.product_name} {self.product_version}, cluster '{self.cluster_name}'"


class _ErrorBody(Struct):
    reason: object


def path_of(*segments: str) -> str:
    return "/".join(quote(segment, safe="") for segment in segments)


class ManagementClient:
    def __init__(self, session: aiohttp.ClientSession, url: BrokerUrl) -> None:
        self.url = url
        self._session = session
        login = b64encode(f"{url.user}:{url.password}".encode()).decode()
        self._headers = {"Authorization": f"Basic {login}"}

    async def get(self, path: str, shape: type[_Shape]) -> _Shape:
        return self._decoded(await self._call("GET", path, None, self._headers), shape)

    async def post(self, path: str, content: bytes, shape: type[_Shape]) -> _Shape:
        return self._decoded(await self._call("POST", path, BytesIO(content), self._headers), shape)

    async def change(self, method: str, path: str, body: object = None) -> None:
        content = None if body is None else BytesIO(json.encode(body))
        headers = self._headers | {"Content-Type": "application/json"}
        await self._call(method, path, content, headers)

    async def _call(
        self, method: str, path: str, body: BytesIO | None, headers: dict[str, str]
    ) -> bytes:
        where = self.url
        try:
            async with self._session.request(
                method,
                # The URL's path is what a proxy puts before /api.
                # As encoded here, or a name such as ".." would be taken for a step in the path.
                URL(f"{where}{where.path.rstrip('/')}/api/{path}", encoded=True),
                data=body,
                headers=headers,
                timeout=_TIMEOUT,
                allow_redirects=False,
            ) as reply:
                content = await reply.read()
        except aiohttp.ClientConnectorCertificateError as error:
            cause = cause_of(error.certificate_error)
            raise MigrationError(f"cannot trust {where}: {cause}") from None
        except aiohttp.ClientResponseError:
            raise MigrationError(f"{where} does not speak HTTP") from None
        except (aiohttp.ClientError, OSError) as error:
            raise ApiUnavailableError(f"cannot reach {where}: {cause_of(error)}") from None
        if not 200 <= reply.status < 300:
            refusal = ApiNotFoundError if reply.status == 404 else RefusedError
            kind = ApiUnavailableError if reply.status >= 500 else refusal
            user = f" to user '{where.user}'" if reply.status == 401 else ""
            raise kind(f"{where} answered {reply.status}{user}: {_reason(content, reply.reason)}")
        return content

    def _decoded(self, content: bytes, shape: type[_Shape]) -> _Shape:
        try:
            return json.decode(content, type=shape)
        except (DecodeError, UnicodeError, RecursionError) as error:
            raise MigrationError(f"{self.url} is not a management API: {error}") from None


def _reason(content: bytes, otherwise: str | None) -> object:
    try:
        return json.decode(content, type=_ErrorBody).reason
    except (DecodeError, UnicodeError, RecursionError):
        return otherwise
