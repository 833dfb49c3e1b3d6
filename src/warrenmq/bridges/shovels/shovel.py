"""One shovel: what it declares, how it starts its flow, and how it ends."""

# Interpreted: it is not on a message's path.

import asyncio
from contextlib import suppress
from hashlib import sha256
from typing import Final

from warrenmq.bridges.bridge import Bridge, BridgeKey, BridgeSpec
from warrenmq.bridges.ends.base import End, FlowEnd
from warrenmq.bridges.moving import ON_CONFIRM, FlowOptions
from warrenmq.bridges.position import STREAM_OFFSET
from warrenmq.bridges.pump import Rewrite
from warrenmq.bridges.shovels.definition import NEVER, QUEUE_LENGTH, ShovelDefinition, ShovelSide
from warrenmq.bridges.shovels.progress import ProgressKeeper
from warrenmq.bridges.shovels.rewriting import ShovelRewrite
from warrenmq.client.errors import RefusedError
from warrenmq.client.local import perform
from warrenmq.core.broker.broker import Broker
from warrenmq.core.catalog.commands.bridges import SHOVEL, ClearParameter
from warrenmq.core.catalog.records import Parameter
from warrenmq.core.errors import NotFoundError, UnavailableError
from warrenmq.core.message.message import join_address
from warrenmq.core.message.tables import decode_table, encode_table, to_field

# The queue behind an exchange source goes by itself when its shovel has been away for this long.
_BUFFER_EXPIRES_MS: Final = 7 * 24 * 3600 * 1000
_NAME_SHOWN_MAX: Final = 48
_RETRY_SECONDS: Final = 1.0


class Shovel:
    """One version of a `shovel` parameter."""

    def __init__(self, broker: Broker, parameter: Parameter, definition: ShovelDefinition) -> None:
        self._broker = broker
        self._parameter = parameter
        self._definition = definition
        self._progress = ProgressKeeper(broker, parameter, definition)

    def spec(self) -> BridgeSpec:
        parameter, definition = self._parameter, self._definition
        source, destination = definition.source, definition.destination
        return BridgeSpec(
            BridgeKey(SHOVEL, parameter.vhost, parameter.name),
            # Not the value: one that is deleted and set again must start anew.
            self,
            self._run,
            parameter.user,
            definition.reconnect_seconds,
            near=lambda: self._leader_at(source) or self._leader_at(destination),
            details={
                "src-protocol": source.protocol,
                "src-uri": str(source.uris[0]),
                "dest-protocol": destination.protocol,
                "dest-uri": str(destination.uris[0]),
                "ack-mode": definition.ack_mode,
                **source.names("src"),
                **destination.names("dest"),
            },
            retire=self._retire if self._buffer_name() else None,
        )

    async def _run(self, bridge: Bridge) -> None:
        try:
            await self._attempt(bridge)
        except RefusedError as refusal:
            if f"invalid arg '{STREAM_OFFSET}'" not in str(refusal):
                raise
            if not self._progress.forget_place():
                raise
            await self._attempt(bridge)
        await self._delete_itself()

    async def _attempt(self, bridge: Bridge) -> None:
        await self._progress.begin()
        try:
            await self._move(bridge)
        finally:
            try:
                await bridge.close_ends()
            finally:
                await self._progress.end()

    async def _move(self, bridge: Bridge) -> None:
        definition, progress = self._definition, self._progress
        # The source is first, so that an exchange's messages are kept while the other end is down.
        source, queue = await self._open_source(bridge)
        destination = await self._open_destination(bridge)
        bridge.details |= {"src-uri": str(source.uri), "dest-uri": str(destination.uri)}
        if definition.delete_after == QUEUE_LENGTH and isinstance(source, End):
            progress.note_depth((await source.inspect_queue(queue)).ready)
        if definition.delete_after != NEVER:
            bridge.details["ends-at"] = bridge.status()["forwarded"] + progress.left
        options = FlowOptions(
            definition.ack_mode,
            definition.prefetch,
            progress.consumer_arguments(),
            f"shovel:{self._parameter.name[:_NAME_SHOWN_MAX]}",
            None if definition.delete_after == NEVER else progress.left,
            self._address(),
            self._rewrite(source, destination),
            position=progress.new_position(),
        )
        flow = await bridge.start_flow(source, queue, destination, options)
        progress.attach(flow.pump)
        saving = asyncio.create_task(progress.keep_saving())
        try:
            await flow.finished()
        finally:
            saving.cancel()

    async def _open_source(self, bridge: Bridge) -> tuple[FlowEnd, str]:
        """Also the name of what it reads."""
        side = self._definition.source
        if side.address is not None:
            return await bridge.open_amqp10(side.uris, side.address), side.address
        end = await bridge.open(side.uris)
        return end, await self._prepare_source(end)

    async def _open_destination(self, bridge: Bridge) -> FlowEnd:
        side = self._definition.destination
        if side.address is not None:
            return await bridge.open_amqp10(side.uris, side.address)
        end = await bridge.open(side.uris)
        if side.queue is not None:
            await _prepare_queue(end, side.queue, side)
        return end

    async def _prepare_source(self, end: End) -> str:
        source = self._definition.source
        if source.queue is not None:
            await _prepare_queue(end, source.queue, source)
            return source.queue
        assert source.exchange is not None
        await end.inspect_exchange(source.exchange)
        if queue := self._buffer_name():
            arguments: dict[str, object] = {"x-expires": _BUFFER_EXPIRES_MS}
            if end.uri.is_local:
                arguments["x-queue-type"] = "quorum"
            await end.ensure_queue(
                queue, encode_table(arguments | decode_table(source.queue_arguments))
            )
        else:
            queue = await end.declare_queue("", durable=False, exclusive=True)
        await end.bind(source.exchange, queue, (source.key or "").encode())
        return queue

    def _buffer_name(self) -> str:
        """Of the durable queue that holds an exchange's messages while the shovel is away.

        RabbitMQ's queue is exclusive, and so loses them.
        """
        source, parameter = self._definition.source, self._parameter
        if source.exchange is None or self._definition.ack_mode != ON_CONFIRM:
            return ""
        cluster = self._broker.catalog.cluster
        shovel = (cluster and cluster.id, parameter.vhost, parameter.name)
        vhosts = sorted({(uri.is_local, uri.vhost) for uri in source.uris})
        digest = sha256(repr((shovel, vhosts, source.exchange, source.key)).encode()).hexdigest()
        return f"shovel:{' '.join(parameter.name[:_NAME_SHOWN_MAX].split())}:{digest[:12]}"

    async def _retire(self, bridge: Bridge, successor: BridgeSpec | None) -> None:
        heir = None if successor is None else successor.definition
        if not (isinstance(heir, Shovel) and heir._buffer_name() == self._buffer_name()):
            end = await bridge.open(self._definition.source.uris)
            await end.delete_queue(self._buffer_name())

    def _address(self) -> bytes | None:
        to = self._definition.destination
        if to.queue is not None:
            return join_address(b"", to.queue.encode())
        if to.exchange is None or to.key is None:
            return None
        return join_address(to.exchange.encode(), to.key.encode())

    def _rewrite(self, source: FlowEnd, destination: FlowEnd) -> Rewrite | None:
        definition, to = self._definition, self._definition.destination
        exchange, key = (None if name is None else name.encode() for name in (to.exchange, to.key))
        is_readdressed = self._address() is None and (exchange, key) != (None, None)
        hop = to_field(self._hop(source, destination)) if definition.adds_forward_headers else None
        if not (is_readdressed or hop or definition.properties or definition.adds_timestamp):
            return None
        changes = (definition.properties, hop, definition.adds_timestamp)
        return ShovelRewrite(self._broker.runtime, exchange, key, *changes).apply

    def _hop(self, source: FlowEnd, destination: FlowEnd) -> dict[str, object]:
        cluster = self._broker.catalog.cluster
        return {
            "shovelled-by": cluster.name if cluster else "",
            "shovel-type": "dynamic",
            "shovel-name": self._parameter.name,
            "shovel-vhost": self._parameter.vhost,
            "src-uri": str(source.uri),
            "dest-uri": str(destination.uri),
            **self._definition.source.names("src"),
            **self._definition.destination.names("dest"),
        }

    def _leader_at(self, side: ShovelSide) -> str:
        catalog, uri = self._broker.catalog, side.uris[0]
        queue = catalog.queues.get((uri.vhost, side.queue or "")) if uri.is_local else None
        return "" if queue is None else catalog.placements_of(queue)[0].leader

    async def _delete_itself(self) -> None:
        parameter, changes = self._parameter, self._broker.changes
        command = ClearParameter(parameter.vhost, SHOVEL, parameter.name, parameter.json)
        while True:
            with suppress(UnavailableError):
                with suppress(NotFoundError):
                    await perform(lambda asker, done: changes.submit(command, asker.wait(done)))
                return
            await asyncio.sleep(_RETRY_SECONDS)


async def _prepare_queue(end: End, name: str, side: ShovelSide) -> None:
    if side.is_predeclared:
        await end.inspect_queue(name)
    else:
        await end.ensure_queue(name, side.queue_arguments)
