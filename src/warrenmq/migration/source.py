"""The broker that is being left: what it has, and a connection to one vhost at a time."""

import ssl
from typing import Any, Final

from msgspec import Raw, Struct

from warrenmq.client.requests import inspect_queue
from warrenmq.client.streams import Connection, open_connection
from warrenmq.migration.api import Api, Overview
from warrenmq.migration.endpoints import Endpoint
from warrenmq.migration.errors import MigrationError, RefusedError

# RabbitMQ writes some empty objects as `[]`.
_Table = dict[str, Any] | tuple[()] | None
_DELAYING_TYPE: Final = "x-delayed-message"


class SourceQueue(Struct):
    """RabbitMQ's counts are some seconds old, and missing for a new queue."""

    vhost: str
    name: str
    type: str = "classic"
    exclusive: bool = False
    arguments: _Table = None
    effective_policy_definition: _Table = None
    messages_ready: int | None = None
    messages_unacknowledged: int | None = None

    @property
    def key(self) -> tuple[str, str]:
        return self.vhost, self.name

    def has_setting(self, name: str) -> bool:
        policy = self.effective_policy_definition or ()
        return f"x-{name}" in (self.arguments or ()) or name in policy


class SourceExchange(Struct):
    vhost: str
    name: str
    type: str
    # Reported by the delayed-message plugin.
    messages_delayed: int | None = None


class Depth(Struct):
    ready: int
    consumers: int


class Source:
    def __init__(
        self, endpoint: Endpoint, tls: ssl.SSLContext, api: Api, overview: Overview
    ) -> None:
        self.endpoint = endpoint
        self.overview = overview
        self._tls = tls
        self._api = api
        self._connection: Connection | None = None
        self._vhost = ""
        # Why each vhost that turned this user away did so.
        self._refusals: dict[str, str] = {}

    async def definitions(self) -> bytes:
        return bytes(await self._api.get("definitions", Raw))

    async def queues(self) -> list[SourceQueue]:
        columns = ",".join(SourceQueue.__struct_fields__)
        listed = await self._api.get(f"queues?columns={columns}", list[SourceQueue])
        return sorted(listed, key=lambda queue: queue.key)

    async def delaying_exchanges(self) -> list[SourceExchange]:
        listed = await self._api.get("exchanges", list[SourceExchange])
        return [exchange for exchange in listed if exchange.type == _DELAYING_TYPE]

    async def depth_of(self, queue: SourceQueue) -> Depth:
        """Of this moment. Asking counts as a use of a queue that expires."""
        answer = await (await self.connection(queue.vhost)).call(inspect_queue(queue.name))
        answer.short_string()
        return Depth(answer.long(), answer.long())

    async def connection(self, vhost: str) -> Connection:
        if vhost in self._refusals:
            raise RefusedError(self._refusals[vhost])
        if self._connection is None or not self._connection.is_usable or vhost != self._vhost:
            await self.disconnect()
            try:
                self._connection = await open_connection(self.endpoint, self._tls, vhost)
            except RefusedError as error:
                self._refusals[vhost] = str(error)
                raise
            self._vhost = vhost
            self._check_same_broker(self._connection.server)
        return self._connection

    async def disconnect(self) -> None:
        """What is unacknowledged goes back to its queue."""
        connection, self._connection = self._connection, None
        if connection is not None:
            await connection.close()

    def abort(self) -> None:
        if self._connection is not None:
            self._connection.abort()

    def _check_same_broker(self, server: dict[str, object]) -> None:
        """The plan of one broker must not be used to empty another."""
        name = self.overview.cluster_name
        is_ours = self.overview.product_name == "WarrenMQ"
        if server.get("cluster_name", name) != name or is_ours != (
            server.get("product") == "WarrenMQ"
        ):
            raise MigrationError(f"{self.endpoint} and {self._api.endpoint} are different brokers")
