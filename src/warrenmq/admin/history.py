"""The cluster's last hour, as this node has it."""

import time
from collections.abc import Container
from typing import Final

from warrenmq.admin.reach import Action, Row, running
from warrenmq.admin.slices import in_slices
from warrenmq.core.catalog.levels import LEVEL_0_2
from warrenmq.server.history.samples import STEP_MS
from warrenmq.server.node import NodeServer

_FIGURES: Final = ("publish_rate", "deliver_rate", "messages_ready", "messages_unacknowledged")
# By then every node's sample of a step has come.
_ARRIVED_MS: Final = 1_000


async def list_cluster_events(node: NodeServer, vhosts: list[str] | None = None) -> list[Row]:
    """Oldest first. Only the queues of `vhosts` are counted, unless that is None."""
    seen = _seen(vhosts)
    return [
        {"timestamp": event.wall_ms, "kind": event.kind, "node": event.node, "text": text}
        for event in running(node).history.events.oldest_first
        if (text := event.text(seen)) is not None
    ]


async def chart_points(node: NodeServer, vhosts: list[str] | None = None) -> list[Row]:
    """Totals over `vhosts`, oldest first. Empty while some nodes may take no samples."""
    broker, seen = running(node), _seen(vhosts)
    if broker.catalog.level < LEVEL_0_2:
        return []
    samples, until_ms = broker.history.samples, time.time() * 1000 - _ARRIVED_MS
    return [
        {"timestamp": step * STEP_MS} | dict(zip(_FIGURES, samples.total(step, seen), strict=True))
        async for step in in_slices(samples.steps())
        if step * STEP_MS < until_ms
    ]


def _seen(vhosts: list[str] | None) -> Container[str]:
    return _Everything() if vhosts is None else set(vhosts)


class _Everything:
    """Also vhosts that have been deleted since, and those that a sample does not name."""

    def __contains__(self, _: object) -> bool:
        return True


ACTIONS: Final[tuple[Action, ...]] = (list_cluster_events,)
