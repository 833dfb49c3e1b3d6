"""The URLs of the source and the target. No error quotes one, as it may hold a password."""

import ssl
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Final

from warrenmq.client.tls import tls_context
from warrenmq.client.url import AMQP_PORTS, BrokerUrl, parse_url
from warrenmq.migration.errors import MigrationError

_HTTP_PORTS: Final = {"http": 15672, "https": 15671}
_MANAGEMENT_OFFSET: Final = 10_000
_PORT_MAX: Final = 65_535


@dataclass(frozen=True)
class MigrationEndpoints:
    source: BrokerUrl
    source_api: BrokerUrl
    # Nodes of one cluster.
    target_apis: list[BrokerUrl]
    # The same nodes' AMQP listeners. None is for a node that was named by its API.
    targets: list[BrokerUrl | None]
    tls: ssl.SSLContext


def parse_endpoints(
    source: str,
    source_api: str | None,
    targets: list[str],
    target_apis: list[str],
    ca_file: Path | None,
) -> MigrationEndpoints:
    amqp = _parse("--from", source, AMQP_PORTS)
    if source_api is None:
        api = _management_of(amqp, "give --from-management")
    else:
        api = _parse("--from-management", source_api, _HTTP_PORTS, amqp)
    if target_apis and len(target_apis) != len(targets):
        raise MigrationError("give --to-management once for each --to, or not at all")
    nodes: list[BrokerUrl] = []
    listeners: list[BrokerUrl | None] = []
    for index, text in enumerate(targets):
        node = _parse("--to", text, AMQP_PORTS | _HTTP_PORTS, nodes[0] if nodes else None)
        listeners.append(node if node.scheme in AMQP_PORTS else None)
        if target_apis:
            node = _parse("--to-management", target_apis[index], _HTTP_PORTS, node)
        nodes.append(_management_of(node, "give --to-management"))
    return MigrationEndpoints(amqp, api, nodes, listeners, tls_context(ca_file))


def _parse(
    option: str, text: str, ports: dict[str, int], login: BrokerUrl | None = None
) -> BrokerUrl:
    url = parse_url(text, ports, login)
    # A password with a slash in it would otherwise pass for a port and a path.
    if url is None or "@" in url.path:
        raise MigrationError(
            f"{option} takes {'|'.join(ports)}://USER:PASSWORD@HOST:PORT, "
            "with special characters in the password percent-encoded"
        )
    if url.scheme in AMQP_PORTS and url.vhost != "/":
        raise MigrationError(f"{option} must not name a vhost: choose one with --vhost")
    return url


def _management_of(url: BrokerUrl, remedy: str) -> BrokerUrl:
    if url.scheme in _HTTP_PORTS:
        return url
    port = url.port + _MANAGEMENT_OFFSET
    if port > _PORT_MAX:
        raise MigrationError(f"the management port of {url} cannot be {port}: {remedy}")
    return replace(url, scheme="https" if url.is_secure else "http", port=port, path="")
