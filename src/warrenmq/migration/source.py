"""The source broker: its listings, and an AMQP connection to one of its vhosts at a time."""

import ssl
from collections import deque
from typing import Any, Final

from msgspec import Raw, Struct

from warrenmq.client.errors import RefusedError
from warrenmq.client.requests import QueueDepth, inspect_queue, read_depth
from warrenmq.client.streams import AsyncConnection, open_connection
from warrenmq.client.url import BrokerUrl
from warrenmq.migration.api import ManagementClient, Overview, path_of
from warrenmq.migration.errors import ApiNotFoundError, MigrationError

# RabbitMQ writes some empty objects as `[]`.
_Table = dict[str, Any] | tuple[()] | None
_DELAYING_TYPE: Final = "x-delayed-message"
# With this RabbitMQ answers from its queues and tables, and not from statistics, which are some
# seconds old and may be turned off.
LIVE: Final = "disable_stats=true"
# A closed connection stays in the listing for a moment.
_ADDRESSES_REMEMBERED: Final = 32


class SourceQueue(Struct):
    """A count is None if it is not known. A quorum queue's are up to 5 s old."""

    vhost: str
    name: str
    type: str = "classic"
    durable: bool = True
    auto_delete: bool = False
    exclusive: bool | None = False
    arguments: _Table = None
    # Only WarrenMQ has them.
    changed_arguments: _Table = None
    policy: str | None = None
    operator_policy: str | None = None
    effective_policy_definition: _Table = None
    # Only RabbitMQ 4 has it: a number, or "unlimited".
    delivery_limit: int | str | None = None
    messages: int | None = None
    messages_ready: int | None = None
    messages_unacknowledged: int | None = None

    @property
    def key(self) -> tuple[str, str]:
        return self.vhost, self.name

    @property
    def is_movable(self) -> bool:
        """Whether taking its messages removes them. A stream keeps them."""
        return self.type in ("classic", "quorum")

    @property
    def has_single_consumer(self) -> bool:
        return self.settings_named("single-active-consumer") == [True]

    @property
    def has_delivery_limit(self) -> bool:
        is_limited = self.has_setting("delivery-limit") or isinstance(self.delivery_limit, int)
        return self.type == "quorum" and is_limited

    def has_setting(self, name: str) -> bool:
        return bool(self.settings_named(name))

    def settings_named(self, name: str) -> list[Any]:
        """From its arguments and its policy."""
        arguments = dict(self.arguments or {}) | dict(self.changed_arguments or {})
        policy = dict(self.effective_policy_definition or {})
        return [each for each in (arguments.get(f"x-{name}"), policy.get(name)) if each is not None]


class _ListedPolicy(Struct):
    vhost: str
    name: str
    definition: _Table = None


class SourceClient(Struct):
    """A connection to the source."""

    # "HOST:PORT -> HOST:PORT", or a process for a shovel or a federation link inside RabbitMQ.
    name: str
    vhost: str | None = None
    user: str | None = None
    user_provided_name: str | None = None

    @property
    def address(self) -> tuple[str, str]:
        host, _, port = self.name.partition(" -> ")[0].rpartition(":")
        return host.strip("[]"), port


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
        self.api = api
        self._connection: AsyncConnection | None = None
        self._vhost = ""
        # Why each vhost that turned this user away did so.
        self._refusals: dict[str, str] = {}
        self._opened: list[AsyncConnection] = []
        self._addresses: deque[tuple[str, str]] = deque(maxlen=_ADDRESSES_REMEMBERED)
        self._is_seen_directly = False

    async def definitions(self) -> bytes:
        return bytes(await self.api.get("definitions", Raw))

    async def queues(self, vhost: str | None, counts: bool = True) -> list[SourceQueue]:
        """Of one vhost, or of all."""
        columns = ",".join(SourceQueue.__struct_fields__)
        query = f"{LIVE}&enable_queue_totals={str(counts).lower()}&columns={columns}"
        listed = await self.api.get(f"{_listing('queues', vhost)}?{query}", list[SourceQueue])
        await self._add_policies(listed, vhost)
        return sorted(listed, key=lambda queue: queue.key)

    async def _add_policies(self, queues: list[SourceQueue], vhost: str | None) -> None:
        """Without its statistics RabbitMQ only names them."""
        lacking = [queue for queue in queues if not queue.effective_policy_definition]
        for route, field in (("policies", "policy"), ("operator-policies", "operator_policy")):
            if not any(getattr(queue, field) for queue in lacking):
                continue
            listed = await self.api.get(_listing(route, vhost), list[_ListedPolicy])
            policies = {(each.vhost, each.name): dict(each.definition or {}) for each in listed}
            for queue in lacking:
                definition = policies.get((queue.vhost, getattr(queue, field)), {})
                known = dict(queue.effective_policy_definition or {})
                queue.effective_policy_definition = known | definition

    async def recount(self, queue: SourceQueue) -> SourceQueue | None:
        """For WarrenMQ, whose listing is a second old. None if the queue is gone."""
        try:
            path = f"{path_of('queues', *queue.key)}?disable_consumer_details=true"
            return await self.api.get(path, SourceQueue)
        except ApiNotFoundError:
            return None

    async def clients(self, vhost: str | None) -> list[SourceClient]:
        """The connections, but for this command's own."""
        columns = ",".join(SourceClient.__struct_fields__)
        listed = await self.api.get(f"connections?{LIVE}&columns={columns}", list[SourceClient])
        addresses = {*self._addresses, *map(_address_of, self._opened)}
        others = [each for each in listed if each.address not in addresses]
        self._is_seen_directly |= len(others) < len(listed)
        others = [each for each in others if vhost in (None, each.vhost)]
        if not self._is_seen_directly:
            # Behind a proxy or a NAT, all that tells ours apart is their user and their number.
            alike = [each for each in others if each.user == self.url.user]
            for own in alike[::-1][: sum(not each.is_closed for each in self._opened)]:
                others.remove(own)
        return others

    async def delaying_exchanges(self, vhost: str | None) -> list[SourceExchange]:
        listed = await self.api.get(_listing("exchanges", vhost), list[SourceExchange])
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
                self._connection = await self.open(vhost)
            except RefusedError as error:
                self._refusals[vhost] = str(error)
                raise
            self._vhost = vhost
        return self._connection

    async def open(self, vhost: str) -> AsyncConnection:
        """A connection besides the one that messages are taken on."""
        connection = await open_connection(self.url, vhost, "warrenmq migrate", self._tls)
        self._opened = [each for each in self._opened if not each.is_closed] + [connection]
        self._addresses.append(_address_of(connection))
        self._check_same_broker(connection.server_properties)
        return connection

    async def disconnect(self) -> None:
        """What is unacknowledged goes back to its queue."""
        connection, self._connection = self._connection, None
        if connection is not None:
            await connection.close()

    def abort(self) -> None:
        """Ends every connection. It may be used again, and then asks each vhost again."""
        for connection in self._opened:
            connection.abort()
        self._connection = None
        self._refusals.clear()

    def _check_same_broker(self, server: dict[str, object]) -> None:
        """The plan of one broker must not be used to empty another."""
        name = self.overview.cluster_name
        is_ours = server.get("product") == "WarrenMQ"
        if server.get("cluster_name", name) != name or is_ours != self.overview.is_ours:
            raise MigrationError(f"{self.url} and {self.api.url} are different brokers")


def _address_of(connection: AsyncConnection) -> tuple[str, str]:
    host, port = connection.local_address
    return host, str(port)


def _listing(route: str, vhost: str | None) -> str:
    return route if vhost is None else path_of(route, vhost)
