"""Peer discovery: where a node without a cluster learns the names of the others."""

import asyncio
import socket
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Final
from urllib.parse import quote

from msgspec import DecodeError, Struct, field, json

from warrenmq.core.errors import UnavailableError
from warrenmq.server.links.failures import cause_of
from warrenmq.server.links.names import full_name, host_of
from warrenmq.server.text_files import decode_text

_API_TIMEOUT_S: Final = 10.0


@dataclass(frozen=True)
class DnsDiscovery:
    """As in RabbitMQ, each address of `hostname` is a node, named by its reverse lookup."""

    hostname: str

    async def nodes(self, own_name: str) -> list[str]:
        """Raises `UnavailableError` rather than leave a node out."""
        loop, asked = asyncio.get_running_loop(), self.hostname
        hosts = []
        try:
            for *_, endpoint in await loop.getaddrinfo(asked, 0, type=socket.SOCK_STREAM):
                asked = str(endpoint[0])
                try:
                    hosts.append((await loop.getnameinfo((asked, 0), socket.NI_NAMEREQD))[0])
                except socket.gaierror:
                    # Listed under a name that nobody answers to, it holds up only a founding.
                    hosts.append(asked.replace(":", "-"))
        except (OSError, UnicodeError) as error:
            raise UnavailableError(f"cannot look up {asked}: {cause_of(error)}") from None
        if "." not in host_of(own_name):
            hosts = [host.partition(".")[0] for host in hosts]
        return _named_like(own_name, hosts)


class _Address(Struct):
    ip: str
    hostname: str = ""


class _Subset(Struct):
    addresses: list[_Address] = []
    not_ready: list[_Address] = field(default_factory=list, name="notReadyAddresses")


class _Endpoints(Struct):
    subsets: list[_Subset] = []


@dataclass(frozen=True)
class KubernetesDiscovery:
    """Each pod behind a service is a node, ready or not. The API server lists them."""

    api_url: str
    service: str
    namespace_file: Path
    token_file: Path
    ca_file: Path
    # A client certificate and its key, for an API server that asks for one.
    certfile: Path | None
    keyfile: Path | None
    by_hostname: bool
    suffix: str

    async def nodes(self, own_name: str) -> list[str]:
        """Raises `UnavailableError` rather than leave a node out."""
        subsets = (await self._endpoints()).subsets
        pods = [pod for subset in subsets for pod in (*subset.addresses, *subset.not_ready)]
        if self.by_hostname and not all(pod.hostname for pod in pods):
            raise UnavailableError(
                f"the pods of the service {self.service} have no hostnames: "
                "it must be the serviceName of their StatefulSet"
            )
        hosts = [(pod.hostname if self.by_hostname else pod.ip) + self.suffix for pod in pods]
        return _named_like(own_name, hosts)

    async def _endpoints(self) -> _Endpoints:
        # Slow to import, and few nodes need it this early.
        import aiohttp

        try:
            # Read each time: Kubernetes replaces the token.
            token = decode_text(self.token_file.read_bytes()).strip()
            namespace = quote(decode_text(self.namespace_file.read_bytes()).strip(), safe="")
            path = f"/api/v1/namespaces/{namespace}/endpoints/{quote(self.service, safe='')}"
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_API_TIMEOUT_S)) as session,
                session.get(
                    self.api_url + path,
                    headers={"Authorization": f"Bearer {token}"},
                    ssl=self._tls() if self.api_url.startswith("https") else True,
                    allow_redirects=False,
                ) as response,
            ):
                if response.status == 200:
                    return json.decode(await response.read(), type=_Endpoints)
                cause = f"it answered {response.status} to GET {path}"
        except (OSError, ValueError, DecodeError, aiohttp.ClientError) as error:
            cause = str(error) or "timed out"
        raise UnavailableError(f"cannot list the pods through {self.api_url}: {cause}")

    def _tls(self) -> ssl.SSLContext:
        context = ssl.create_default_context(cadata=decode_text(self.ca_file.read_bytes()))
        if self.certfile is not None:
            context.load_cert_chain(self.certfile, self.keyfile, password="")
        return context


def _named_like(own_name: str, hosts: list[str]) -> list[str]:
    prefix = own_name.partition("@")[0]
    try:
        return [full_name(f"{prefix}@{host}") for host in hosts]
    except ValueError as error:
        raise UnavailableError(str(error)) from None
