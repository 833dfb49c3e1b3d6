"""One of the two brokers of a live migration: all that is asked of it, and done to it."""

import asyncio
from contextlib import suppress
from typing import Final

from msgspec import Struct, json

from warrenmq.admin.definitions.format import QueueEntry, Tags, tags_of
from warrenmq.admin.migration.format import BatchResult, MigratedBatch, Remark
from warrenmq.client.errors import ClientError, RefusedError
from warrenmq.client.requests import (
    QueueDepth,
    declare_exclusive_queue,
    inspect_queue,
    read_depth,
    select_confirms,
)
from warrenmq.client.streams import AsyncConnection
from warrenmq.migration.api import ManagementClient, Overview, path_of
from warrenmq.migration.definitions import keep_quorum_defaults
from warrenmq.migration.errors import ApiNotFoundError, ApiUnavailableError, MigrationError
from warrenmq.migration.live.publisher import QueuePublisher, addressed_to
from warrenmq.migration.live.topology import (
    LOCK_QUEUE,
    BindingKey,
    ListedExchange,
    VhostTopology,
    read_topology,
)
from warrenmq.migration.source import SourceBroker, SourceQueue
from warrenmq.migration.target import TargetCluster
from warrenmq.protocols.amqp091.codec import methods

# So many queues are asked for their depth before an answer is read.
_ASKED_AT_ONCE: Final = 200
_CLOSE_SECONDS: Final = 3.0


class _Whoami(Struct):
    tags: Tags = None


class LiveSide:
    def __init__(
        self, nodes: list[SourceBroker], vhost: str, cluster: TargetCluster | None = None
    ) -> None:
        """`cluster` is for WarrenMQ, which takes messages without a publish."""
        self.vhost = vhost
        self.cluster = cluster
        # As last read.
        self.topology = VhostTopology([], [], {})
        self.depths: dict[str, QueueDepth] = {}
        # The queues that would not say how deep they are.
        self.problems: list[Remark] = []
        self._nodes = nodes
        self._watching: AsyncConnection | None = None
        self._publisher: QueuePublisher | None = None
        self._only_user: bytes | None = None

    @property
    def broker(self) -> SourceBroker:
        return self._nodes[0]

    @property
    def api(self) -> ManagementClient:
        return self.broker.api

    async def has(self, *path: str) -> bool:
        try:
            await self.api.get(path_of(*path), Struct)
        except ApiNotFoundError:
            return False
        return True

    async def connect(self) -> AsyncConnection:
        """Two commands that followed one vhost in opposite directions would undo each other."""
        if self._watching is None or self._watching.is_closed:
            connection = await self.broker.open(self.vhost)
            try:
                await connection.call(declare_exclusive_queue(LOCK_QUEUE))
            except RefusedError as error:
                connection.abort()
                if "RESOURCE_LOCKED" not in str(error):
                    raise
                raise MigrationError(
                    f"another command is following vhost '{self.vhost}' on {connection.url}. "
                    f"If none is, close the connection that owns queue '{LOCK_QUEUE}'"
                ) from None
            self._watching = connection
        return self._watching

    async def disconnect(self) -> None:
        """The next connection is to the next node."""
        # In order where it can be, so that the last acknowledgements count.
        with suppress(ClientError, TimeoutError):
            async with asyncio.timeout(_CLOSE_SECONDS):
                await self.broker.disconnect()
                if self._watching is not None:
                    await self._watching.close()
                if self._publisher is not None:
                    await self._publisher.connection.close()
        self.broker.abort()
        self._watching = self._publisher = None
        self._nodes.append(self._nodes.pop(0))

    async def read_topology(self) -> None:
        self.topology = await read_topology(self.broker, self.vhost)

    async def measure(self) -> None:
        """A queue that is down or gone gets no depth, and neither does an exclusive one."""
        queues = self.topology.queues.values()
        names = [queue.name for queue in queues if queue.is_movable and not queue.exclusive]
        depths: dict[str, QueueDepth] = {}
        problems: list[Remark] = []
        connection = await self.connect()
        done = 0
        while asked := names[done : done + _ASKED_AT_ONCE]:
            for name in asked:
                connection.send(inspect_queue(name))
            try:
                for name in asked:
                    done += 1
                    depths[name] = read_depth(await connection.expect(methods.QUEUE_DECLARE_OK))
            except RefusedError as error:
                if connection.is_closed:
                    raise ClientError(str(error)) from None
                if "NOT_FOUND - no queue" not in str(error):
                    problems.append(Remark(f"queue '{names[done - 1]}'", str(error)))
                await connection.reopen_channel()
        self.depths, self.problems = depths, problems

    async def send(self, batch: MigratedBatch) -> BatchResult:
        queue = self.topology.shared.get(batch.queue)
        if self.cluster is not None and queue is not None:
            return await self.cluster.send(self.vhost, batch)
        if not batch.messages:
            await self._check_no_alarm()
            return BatchResult(0, room=await self._room_in(queue))
        publisher = await self._open_publisher()
        messages = [
            addressed_to(batch.queue, message, self.topology, self._only_user)
            for message in batch.messages
        ]
        try:
            result = await publisher.publish(batch.queue, messages)
        except ClientError:
            publisher.connection.abort()
            raise
        result.room = await self._room_in(queue)
        return result

    async def _open_publisher(self) -> QueuePublisher:
        """It has a connection of its own, as an alarm stops the broker reading from that."""
        if self._publisher is None or self._publisher.connection.is_closed:
            may_pose = "impersonator" in tags_of((await self.api.get("whoami", _Whoami)).tags)
            self._only_user = None if may_pose else self.broker.url.user.encode()
            connection = await self.broker.open(self.vhost)
            await connection.call(select_confirms())
            self._publisher = QueuePublisher(connection)
        return self._publisher

    async def _check_no_alarm(self) -> None:
        try:
            await self.api.get("health/checks/alarms", Struct)
        except ApiUnavailableError as error:
            raise RefusedError(str(error)) from None

    async def _room_in(self, queue: SourceQueue | None) -> int | None:
        """A full queue would confirm a message, and drop an older one."""
        limits = [] if queue is None else queue.settings_named("max-length")
        if queue is None or not limits:
            return None
        return max(0, int(min(limits)) - (await self.broker.depth_of(queue)).ready)

    async def add(
        self, subject: SourceQueue | ListedExchange | BindingKey, origin: Overview
    ) -> None:
        """`origin` is the broker that has it."""
        if isinstance(subject, SourceQueue):
            await self._declare_queue(subject, origin)
        elif isinstance(subject, ListedExchange):
            fields = ("type", "durable", "auto_delete", "internal")
            body = {name: getattr(subject, name) for name in fields}
            body["arguments"] = dict(subject.arguments)
            await self.api.change("PUT", path_of("exchanges", self.vhost, subject.name), body)
        else:
            body = {"routing_key": subject.routing_key, "arguments": json.decode(subject.arguments)}
            await self.api.change("POST", self._path_of(subject), body)

    async def remove(self, subject: SourceQueue | ListedExchange | BindingKey) -> None:
        if isinstance(subject, BindingKey):
            path = f"{self._path_of(subject)}/{path_of(self.topology.bindings[subject])}"
        else:
            path = f"{path_of('queues', self.vhost, subject.name)}?if-unused=true"
        with suppress(ApiNotFoundError):
            await self.api.change("DELETE", path)

    async def _declare_queue(self, queue: SourceQueue, origin: Overview) -> None:
        entry = QueueEntry(queue.name, arguments=dict(queue.arguments or {}))
        if self.cluster is not None:
            keep_quorum_defaults(entry, queue, origin)
        # The vhost's default type may have changed since the queue was declared.
        arguments = dict(entry.arguments or {}) | {"x-queue-type": queue.type}
        body = {"durable": queue.durable, "auto_delete": queue.auto_delete, "arguments": arguments}
        path = path_of("queues", self.vhost, queue.name)
        await self.api.change("PUT", path, body)
        if entry.changed_arguments:
            changes = {"arguments": entry.changed_arguments}
            await self.api.change("PUT", f"{path}/arguments", changes)

    def _path_of(self, binding: BindingKey) -> str:
        kind = "q" if binding.to_queue else "e"
        return path_of("bindings", self.vhost, "e", binding.source, kind, binding.destination)
