"""The source broker: its listings, and an AMQP connection to one of its vhosts at a time."""

import ssl
from typing import Any, Final

from msgspec import Raw, Struct

from warrenmq.client.errors import RefusedError
from warrenmq.client.requests import QueueDepth, inspect_queue, read_depth
from warrenmq.client.streams import AsyncConnection, open_connection
from warrenmq.client.url import BrokerUrl
from warrenmq.migration.api import ManagementClient, Overview
from warrenmq.migration.errors import MigrationError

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


class SourceBroker:
    def __init__(
        self, url: BrokerUrl, tls: ssl.SSLContext, api: ManagementClient, overview: Overview
    ) -> None:
        self.url = url
        self.overview = overview
        self._tls = tls
        self._api = api
        self._connection: AsyncConnection | None = None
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

    async def depth_of(self, queue: SourceQueue) -> QueueDepth:
        """Of this moment. Asking counts as a use of a queue that expires."""
        connection = await self.connection(queue.vhost)
        return read_depth(await connection.call(inspect_queue(queue.name)))

    async def connection(self, vhost: str) -> AsyncConnection:
        if vhost in self._refusals:
            raise RefusedError(self._refusals[vhost])
        if self._connection is None or self._connection.is_channel_closed or vhost != self._vhost:
            await self.disconnect()
            try:
                self._connection = await open_connection(
                    self.url, vhost, "warrenmq migrate", self._tls
                )
            except RefusedError as error:
                self._refusals[vhost] = str(error)
                raise
            self._vhost = vhost
            self._check_same_broker(self._connection.server_properties)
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
            raise MigrationError(f"{self.url} and {self._api.url} are different brokers")
