"""The link of a federated exchange.

Upstream it keeps a queue, behind an internal exchange that has this exchange's bindings:

    "NAME" ─▶ "federation: NAME -> CLUSTER A" (or B) ─▶ "federation: NAME -> CLUSTER" ─▶ here

The names and arguments are RabbitMQ's, so either broker can take over the other's queue.
"""

# Interpreted: messages pass through `marking`.

import asyncio
from functools import partial
from typing import Final, cast

from warrenmq.bridges.bridge import Bridge, BridgeSpec
from warrenmq.bridges.ends.base import End, MissingError
from warrenmq.bridges.federation.bindings import BindingWatchers, Hop, UpstreamBindings
from warrenmq.bridges.federation.link import (
    EXCHANGE_LINK,
    flow_options,
    link_details,
    link_key,
    open_downstream,
    open_upstream,
    reconnect_seconds,
    until_one_ends,
)
from warrenmq.bridges.federation.marking import ExchangeMarker
from warrenmq.bridges.federation.upstreams import Upstream
from warrenmq.client.errors import RefusedError
from warrenmq.core.catalog.arguments import FEDERATION_UPSTREAM
from warrenmq.core.catalog.records import Exchange
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.message.message import NAME_MAX_BYTES
from warrenmq.core.message.tables import encode_table
from warrenmq.core.routing.federation import ExchangeTrail

# As in RabbitMQ. Nothing tells a link that one of its exchanges upstream has been deleted.
CHECK_EVERY_SECONDS: Final = 30
_PURPOSE: Final[dict[str, object]] = {"x-internal-purpose": "federation"}

_Definition = tuple[Exchange, Upstream]


class ExchangeLink:
    def __init__(self, exchange: Exchange, upstream: Upstream, watchers: BindingWatchers) -> None:
        self._exchange = exchange
        self._upstream = upstream
        self._options = upstream.options
        self._watchers = watchers
        self._source = upstream.options.exchange or exchange.name
        # This cluster's name when the link last connected.
        self._cluster = ""

    def spec(self) -> BridgeSpec:
        exchange, upstream = self._exchange, self._upstream
        key = link_key(EXCHANGE_LINK, exchange.vhost, exchange.name, upstream, self._source)
        return BridgeSpec(
            key,
            (exchange, upstream),
            self._run,
            user=upstream.user,
            reconnect_seconds=reconnect_seconds(upstream),
            details=link_details(key, exchange.name, upstream, self._source),
            retire=self._retire,
        )

    async def _run(self, bridge: Bridge) -> None:
        downstream = await open_downstream(bridge, self._exchange.vhost)
        end = await open_upstream(bridge, self._upstream)
        cluster = self._cluster = _cluster_name(bridge)
        hop = Hop(cluster, self._exchange, end.cluster_name, end.uri.vhost, self._options.max_hops)
        queue = self._queue_name(hop.cluster, end)
        if len(queue.encode()) + 2 > NAME_MAX_BYTES:
            raise PreconditionFailedError(f"the name of its queue upstream is too long: {queue}")
        await self._ensure_source(end)
        await end.declare_queue(queue, _queue_arguments(self._upstream))
        # What waits there need not wait for the bindings, of which there may be thousands.
        options = flow_options(self._upstream, self._marker(end, hop).rewrite)
        flow = await bridge.start_flow_early(end, queue, downstream, options)
        await until_one_ends(flow.finished(), self._keep_bound(bridge, end, hop, queue))

    async def _keep_bound(self, bridge: Bridge, end: End, hop: Hop, queue: str) -> None:
        new, old = await self._choose_exchanges(bridge, end, hop, queue)
        bindings = UpstreamBindings(bridge.broker.catalog, end, hop, self._source, new)
        with self._watchers.watching(self._exchange, bindings):
            await self._declare_internal(end, hop, new)
            await end.bind(new, queue, b"")
            await bindings.catch_up()
            await end.delete_exchange(old)
            bridge.set_running()
            await until_one_ends(bindings.follow(), self._keep_checking(end, new))

    async def _choose_exchanges(
        self, bridge: Bridge, end: End, hop: Hop, queue: str
    ) -> tuple[str, str]:
        """The internal exchange to build afresh, and the one that serves until that is done.

        AMQP cannot list bindings, so that is how those that went while the link was down go.
        """
        first, second = f"{queue} A", f"{queue} B"
        if not await _exists(end, first):
            return first, second
        if await _exists(end, second):
            # A change-over was cut short, and either may be the one that lacks bindings.
            await end.bind(first, queue, b"")
            catalog = bridge.broker.catalog
            await UpstreamBindings(catalog, end, hop, self._source, first).catch_up()
            await end.delete_exchange(second)
        return second, first

    async def _ensure_source(self, end: End) -> None:
        if not await _exists(end, self._source):
            own = self._exchange
            await end.declare_exchange(
                self._source,
                own.kind,
                own.arguments,
                durable=own.durable,
                auto_delete=own.auto_delete,
            )

    async def _declare_internal(self, end: End, hop: Hop, name: str) -> None:
        limits = {
            "x-max-hops": hop.max_hops,
            "x-downstream-name": hop.cluster,
            "x-downstream-vhost": self._exchange.vhost,
        }
        declare = partial(end.declare_exchange, name, auto_delete=True, internal=True)
        try:
            await declare(FEDERATION_UPSTREAM, encode_table(limits | _PURPOSE))
        except RefusedError as refusal:
            if "exchange type" not in str(refusal):
                raise
            # It has no federation itself. What has gone too far is then dropped on arrival.
            await declare("fanout", encode_table(_PURPOSE))

    async def _keep_checking(self, end: End, internal: str) -> None:
        while True:
            await asyncio.sleep(CHECK_EVERY_SECONDS)
            await end.inspect_exchange(internal)
            await end.inspect_exchange(self._source)

    async def _retire(self, bridge: Bridge, successor: BridgeSpec | None) -> None:
        """Deletes the queue upstream, unless the link that takes this one's place can use it."""
        if self._options.resource_cleanup_mode == "never":
            return
        heir = None if successor is None else cast(_Definition, successor.definition)[1]
        if heir is not None and _is_plainly_same(heir, self._upstream):
            return
        end = await bridge.open(self._upstream.uris)
        if heir is None or not await self._hands_over(bridge, end, heir):
            queue = self._queue_name(self._cluster or _cluster_name(bridge), end)
            await end.delete_queue(queue)
            for suffix in "AB":
                await end.delete_exchange(f"{queue} {suffix}")

    async def _hands_over(self, bridge: Bridge, end: End, successor: Upstream) -> bool:
        if _queue_arguments(successor) != _queue_arguments(self._upstream):
            return False
        # If it cannot be reached this raises, and the messages are kept.
        other = await bridge.open(successor.uris)
        return (other.cluster_name, other.uri.vhost) == (end.cluster_name, end.uri.vhost)

    def _queue_name(self, cluster: str, end: End) -> str:
        own = self._exchange
        parts = [cluster]
        if own.vhost != end.uri.vhost:
            parts += [own.vhost, own.name]
        elif own.name != self._source:
            parts.append(own.name)
        return f"federation: {self._source} -> {':'.join(parts)}"

    def _marker(self, end: End, hop: Hop) -> ExchangeMarker:
        own = self._exchange
        origin: dict[str, object] = {
            "uri": str(end.uri),
            # RabbitMQ gives this name here, and not the one upstream.
            "exchange": own.name,
            "cluster-name": hop.upstream_cluster,
            "vhost": hop.upstream_vhost,
        }
        return ExchangeMarker(
            ExchangeTrail(encode_table(origin)),
            hop.cluster.encode(),
            own.vhost.encode(),
            own.name.encode(),
            hop.max_hops,
            self._options.trust_user_id,
        )


def _cluster_name(bridge: Bridge) -> str:
    cluster = bridge.broker.catalog.cluster
    return bridge.broker.peers.name if cluster is None else cluster.name


def _queue_arguments(upstream: Upstream) -> bytes:
    options = upstream.options
    limits = {"x-expires": options.expires, "x-message-ttl": options.message_ttl}
    given: dict[str, object] = {name: value for name, value in limits.items() if value is not None}
    return encode_table(given | _PURPOSE | {"x-queue-type": options.queue_type})


def _is_plainly_same(one: Upstream, other: Upstream) -> bool:
    """Whether both use the same queue upstream, as far as can be told without connecting."""
    is_same_place = not set(map(str, one.uris)).isdisjoint(map(str, other.uris))
    return is_same_place and _queue_arguments(one) == _queue_arguments(other)


async def _exists(end: End, exchange: str) -> bool:
    try:
        await end.inspect_exchange(exchange)
    except MissingError:
        return False
    return True
