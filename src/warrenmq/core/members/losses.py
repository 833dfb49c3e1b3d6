"""What the cluster's queues would lose if a machine were removed."""

from collections.abc import Iterable
from typing import Final, NamedTuple

from warrenmq.core.catalog.machines import cores_among, machines_among
from warrenmq.core.catalog.parts import title_of
from warrenmq.core.catalog.records import Queue
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.members.placing import UNKNOWN_BOOT, outlives_its_copies

_QUEUES_NAMED: Final = 10


class QueueLoss(NamedTuple):
    # A queue, a partition, or an exchange's hidden queue.
    part: Queue
    fate: str


def loss_text(loss: QueueLoss) -> str:
    return f"{title_of(loss.part)}: {loss.fate}"


def losses_among(catalog: Catalog, node: str, queue_ids: Iterable[int]) -> list[QueueLoss]:
    losses, cores = [], {node, *cores_among(catalog.members, node)}
    # A node that is still being forgotten may stand in a placement, and holds nothing.
    others = catalog.members.keys() - cores
    for queue_id in queue_ids:
        placement = catalog.placements.get(queue_id)
        if placement is None or cores.isdisjoint(placement.in_sync):
            continue
        part = catalog.queues_by_id[queue_id]
        if others.isdisjoint((placement.leader, *placement.mirrors)):
            losses.append(QueueLoss(part, "emptied" if outlives_its_copies(part) else "deleted"))
        elif all(boot < UNKNOWN_BOOT for n, boot in placement.in_sync.items() if n in others):
            losses.append(QueueLoss(part, "left to a stale copy"))
    return losses


def refuse_losses(catalog: Catalog, node: str, losses: list[QueueLoss]) -> None:
    """Only durable queues count, since the others would not outlast a restart either."""
    if machines_among(catalog.members) == {node}:
        raise PreconditionFailedError(f"{node} is the only node of its cluster")
    parts = [part for part, _ in losses if part.durable and part.owner is None]
    if parts:
        raise PreconditionFailedError(
            f"{node} has the only whole copy of {len(parts)} durable queues, so mirror or delete "
            f"them first: {', '.join(map(title_of, parts[:_QUEUES_NAMED]))}"
        )
