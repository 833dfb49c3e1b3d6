"""Readings of the whole catalog. They are taken only for a scrape that shows them."""

from collections.abc import Awaitable, Callable
from typing import Final

from warrenmq.admin.reach import Row
from warrenmq.admin.slices import in_slices
from warrenmq.server.broker import RunningBroker

Samples = list[tuple[dict[str, str], Row]]


async def _vhosts(broker: RunningBroker) -> Samples:
    return [({"vhost": name}, {"info": 1}) async for name in in_slices(list(broker.catalog.vhosts))]


async def _exchanges(broker: RunningBroker) -> Samples:
    catalog = broker.catalog
    return [
        (
            {"vhost": each.vhost, "exchange": each.name, "type": each.kind},
            {"info": 1, "bindings": len(catalog.bindings_from(each.vhost, each.name))},
        )
        async for each in in_slices(list(catalog.exchanges.values()))
        if each.name and not each.internal
    ]


async def _copies(broker: RunningBroker) -> Samples:
    catalog, node = broker.catalog, broker.peers.name
    samples: Samples = []
    async for queue in in_slices(list(catalog.queues.values())):
        if queue.id not in catalog.queues_by_id:
            continue
        for number, placement in enumerate(catalog.placements_of(queue)):
            if node == placement.leader or node in placement.mirrors:
                labels = {
                    "vhost": queue.vhost,
                    "queue": queue.name,
                    "queue_type": f"rabbit_{queue.kind.type}_queue",
                    "membership": "leader" if node == placement.leader else "follower",
                }
                partition = {"partition": str(number)} if queue.partitions else {}
                samples.append((labels | partition, {"info": 1}))
    return samples


# By the source that a `Family` names.
READERS: Final[dict[str, Callable[[RunningBroker], Awaitable[Samples]]]] = {
    "cluster_vhost": _vhosts,
    "cluster_exchange": _exchanges,
    "copy": _copies,
}
