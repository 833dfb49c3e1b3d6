"""The link of a federated queue. It runs beside the queue's leader."""

# Interpreted: messages pass through `marking`.

import asyncio
from functools import partial
from typing import Final

from warrenmq.bridges.bridge import Bridge, BridgeSpec
from warrenmq.bridges.ends.base import End, MissingError
from warrenmq.bridges.federation.link import (
    QUEUE_LINK,
    consumer_tag,
    flow_options,
    link_details,
    link_key,
    open_downstream,
    open_upstream,
    reconnect_seconds,
    until_one_ends,
)
from warrenmq.bridges.federation.marking import QueueMarker
from warrenmq.bridges.federation.upstreams import Upstream
from warrenmq.core.broker.broker import Broker
from warrenmq.core.catalog.parts import parts_of
from warrenmq.core.catalog.records import Queue
from warrenmq.core.message.tables import encode_table
from warrenmq.core.routing.federation import QueueTrail

# The upstream's own consumers come first, and its own links do not take this one for a client.
_CONSUMER_ARGUMENTS: Final = encode_table({"x-priority": -1})
# For a queue that is unavailable.
_ASK_AGAIN_SECONDS: Final = 1.0


class QueueLink:
    def __init__(self, queue: Queue, upstream: Upstream, leader: str) -> None:
        self._queue = queue
        self._upstream = upstream
        self._leader = leader
        self._source = upstream.options.queue or queue.name

    def spec(self) -> BridgeSpec:
        queue, upstream = self._queue, self._upstream
        key = link_key(QUEUE_LINK, queue.vhost, queue.name, upstream, self._source)
        details = link_details(key, queue.name, upstream, self._source)
        return BridgeSpec(
            key,
            (queue.id, upstream),
            self._run,
            user=upstream.user,
            reconnect_seconds=reconnect_seconds(upstream),
            node=self._leader,
            details=details | {"consumer_tag": consumer_tag(upstream)},
        )

    async def _run(self, bridge: Bridge) -> None:
        downstream = await open_downstream(bridge, self._queue.vhost)
        end = await open_upstream(bridge, self._upstream)
        await self._ensure_source(end)
        bridge.set_running()
        consumers = _IdleConsumers(bridge.broker, self._queue)
        pulling = self._pull(bridge, end, downstream, consumers)
        await until_one_ends(pulling, consumers.watch(), end.lost(), downstream.lost())

    async def _pull(
        self, bridge: Bridge, end: End, downstream: End, consumers: "_IdleConsumers"
    ) -> None:
        async def follow_consumers() -> None:
            while True:
                await consumers.until(idle=False)
                await flow.suspend()
                await consumers.until(idle=True)
                await flow.resume()

        trail = QueueTrail(str(end.uri).encode(), self._queue.name.encode())
        trusts_user_id = self._upstream.options.trust_user_id
        marker = QueueMarker(trail, self._queue.name.encode(), trusts_user_id)
        options = flow_options(self._upstream, marker.rewrite, _CONSUMER_ARGUMENTS)
        await consumers.until(idle=True)
        flow = await bridge.start_flow(end, self._source, downstream, options)
        await until_one_ends(flow.finished(), follow_consumers())

    async def _ensure_source(self, end: End) -> None:
        own = self._queue
        try:
            await end.inspect_queue(self._source)
        except MissingError:
            await end.declare_queue(
                self._source, own.arguments, durable=own.durable, auto_delete=own.auto_delete
            )


class _IdleConsumers:
    """Whether a queue's consumers wait for messages: on every partition, if it has several."""

    def __init__(self, broker: Broker, queue: Queue) -> None:
        self._broker = broker
        self._parts = parts_of(queue)
        self._idle: set[int] = set()
        self._changed = asyncio.Event()

    async def until(self, idle: bool) -> None:
        while (len(self._idle) == len(self._parts)) != idle:
            self._changed.clear()
            await self._changed.wait()

    async def watch(self) -> None:
        await until_one_ends(*map(self._watch_part, self._parts))

    async def _watch_part(self, part: Queue) -> None:
        while True:
            answer: asyncio.Future[object] = asyncio.get_running_loop().create_future()
            proxy = self._broker.queues.handle_of_part(part)
            proxy.await_idleness(part.id in self._idle, partial(_resolve, answer))
            is_idle = await answer
            (self._idle.add if is_idle is True else self._idle.discard)(part.id)
            self._changed.set()
            if not isinstance(is_idle, bool):
                await asyncio.sleep(_ASK_AGAIN_SECONDS)


def _resolve(future: "asyncio.Future[object]", result: object) -> None:
    if not future.cancelled():
        future.set_result(result)
