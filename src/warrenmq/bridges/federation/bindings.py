"""Keeps an upstream's bindings level with those of a federated exchange."""

# Interpreted: bindings are not on a message's path.

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final, NamedTuple

from warrenmq.bridges.ends.base import End
from warrenmq.core.catalog.records import Binding, Exchange
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.message.tables import Field, find_field, split_array, to_field
from warrenmq.core.routing.federation import has_visited, with_entry_first

_BOUND_FROM: Final = b"x-bound-from"
# Bindings that need no request are passed over this many in a turn.
_PER_TURN: Final = 500


class Hop(NamedTuple):
    """One link, as a binding that crosses it sees it."""

    cluster: str
    exchange: Exchange
    upstream_cluster: str
    upstream_vhost: str
    max_hops: int


def arguments_upstream(arguments: bytes, hop: Hop, suffix: str) -> bytes | None:
    """A binding's arguments beyond the link, or None if no message could come back along it.

    Each link adds itself to `x-bound-from`, with the hops that a message may have made by then.
    """
    hops = hop.max_hops
    earlier = find_field(arguments, _BOUND_FROM)
    trail = split_array(earlier.data) if earlier is not None and earlier.tag == "A" else []
    if has_visited(trail, hop.upstream_cluster.encode(), hop.upstream_vhost.encode()):
        return None
    left = find_field(trail[0].data, b"hops") if trail and trail[0].tag == "F" else None
    if left is not None and left.is_integer():
        hops = min(hops, left.integer() - 1)
    if hops <= 0:
        return None
    entry = {
        "cluster-name": hop.cluster,
        "vhost": hop.exchange.vhost,
        "exchange": f"{hop.exchange.vhost}:{hop.exchange.name} {suffix}",
        "hops": Field("s", hops.to_bytes(2, "big")),
    }
    return with_entry_first(arguments, _BOUND_FROM, to_field(entry))


class UpstreamBindings:
    """The bindings from the upstream exchange to one internal exchange of the link."""

    def __init__(self, catalog: Catalog, end: End, hop: Hop, source: str, internal: str) -> None:
        self._catalog = catalog
        self._end = end
        self._hop = hop
        self._source = source
        self.internal = internal
        # By key and arguments: the local bindings that one binding upstream serves.
        self._served: dict[tuple[bytes, bytes], set[Binding]] = {}
        # To be looked at again, oldest first.
        self._changed = dict.fromkeys(catalog.bindings_from(hop.exchange.vhost, hop.exchange.name))
        self._has_changes = asyncio.Event()

    def note(self, binding: Binding) -> None:
        if self._catalog.has_binding(binding) or binding in self._served.get(_terms(binding), ()):
            self._changed[binding] = None
            self._has_changes.set()
        else:
            # It came and went while the upstream was slow to answer.
            self._changed.pop(binding, None)

    async def catch_up(self) -> None:
        """Sends the changes that there are now."""
        self._has_changes.clear()
        changed, self._changed = self._changed, {}
        gone = []
        # Additions first: a binding that replaces another must leave no gap.
        for count, binding in enumerate(changed, 1):
            if self._catalog.has_binding(binding):
                await self._add(binding)
            else:
                gone.append(binding)
            if count % _PER_TURN == 0:
                await asyncio.sleep(0)
        for count, binding in enumerate(gone, 1):
            await self._remove(binding)
            if count % _PER_TURN == 0:
                await asyncio.sleep(0)

    async def follow(self) -> None:
        while True:
            await self._has_changes.wait()
            await self.catch_up()

    async def _add(self, binding: Binding) -> None:
        served = self._served.setdefault(_terms(binding), set())
        is_first = not served
        served.add(binding)
        if is_first and (arguments := self._arguments(binding)) is not None:
            key = binding.routing_key
            await self._end.bind(self._source, self.internal, key, arguments, to_queue=False)

    async def _remove(self, binding: Binding) -> None:
        served = self._served.get(_terms(binding), set())
        if binding not in served or self._catalog.has_binding(binding):
            return
        served.remove(binding)
        if not served:
            del self._served[_terms(binding)]
            if (arguments := self._arguments(binding)) is not None:
                key = binding.routing_key
                await self._end.unbind(self._source, self.internal, key, arguments, to_queue=False)

    def _arguments(self, binding: Binding) -> bytes | None:
        return arguments_upstream(binding.arguments, self._hop, self.internal[-1])


class BindingWatchers:
    """The links on this node that want to hear of an exchange's bindings."""

    def __init__(self) -> None:
        self._by_exchange: dict[tuple[str, str], list[UpstreamBindings]] = {}

    @contextmanager
    def watching(self, exchange: Exchange, bindings: UpstreamBindings) -> Iterator[None]:
        key = (exchange.vhost, exchange.name)
        self._by_exchange.setdefault(key, []).append(bindings)
        try:
            yield
        finally:
            self._by_exchange[key].remove(bindings)
            if not self._by_exchange[key]:
                del self._by_exchange[key]

    def tell(self, binding: Binding) -> None:
        for bindings in self._by_exchange.get((binding.vhost, binding.source), ()):
            bindings.note(binding)


def _terms(binding: Binding) -> tuple[bytes, bytes]:
    return binding.routing_key, binding.arguments
