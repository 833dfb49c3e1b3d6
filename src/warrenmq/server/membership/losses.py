"""What the cluster's queues would lose if a node were removed."""

import asyncio
from typing import Final, NamedTuple

from warrenmq.core.catalog.parts import title_of
from warrenmq.core.catalog.records import Placement, Queue
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.members.placing import UNKNOWN_BOOT, outlives_its_copies
from warrenmq.core.replication.succession import is_durable

_QUEUES_PER_TURN: Final = 500
_QUEUES_NAMED: Final = 10


class QueueLoss(NamedTuple):
    # A queue, a partition, or an exchange's delayed messages.
    part: Queue
    fate: str

    def __str__(self) -> str:
        return f"{title_of(self.part)}: {self.fate}"


async def losses_without(catalog: Catalog, node: str) -> list[QueueLoss]:
    losses = []
    for number, part in enumerate(list(catalog.queues_by_id.values()), start=1):
        placement = catalog.placements.get(part.id)
        if placement is not None and (fate := _fate_without(part, placement, node)):
            losses.append(QueueLoss(part, fate))
        if number % _QUEUES_PER_TURN == 0:
            await asyncio.sleep(0)
    return losses


async def require_no_loss(catalog: Catalog, node: str) -> None:
    """Only durable queues count, since the others would not outlast a restart either."""
    if list(catalog.members) == [node]:
        raise PreconditionFailedError(f"{node} is the only node of its cluster")
    parts = [loss.part for loss in await losses_without(catalog, node) if is_durable(loss.part)]
    if parts:
        raise PreconditionFailedError(
            f"{node} has the only whole copy of {len(parts)} durable queues, so mirror or delete "
            f"them first: {', '.join(map(title_of, parts[:_QUEUES_NAMED]))}"
        )


def _fate_without(part: Queue, placement: Placement, node: str) -> str | None:
    if node not in placement.in_sync:
        return None
    if not {placement.leader, *placement.mirrors} - {node, ""}:
        return "emptied" if outlives_its_copies(part) else "deleted"
    if all(boot < UNKNOWN_BOOT for name, boot in placement.in_sync.items() if name != node):
        return "left to a stale copy"
    return None
