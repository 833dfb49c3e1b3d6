"""What the cluster's queues would lose if a machine were removed."""

from collections.abc import Iterable
from typing import Final, NamedTuple

from warrenmq.core.catalog.levels import LEVEL_0_2, NEEDS_UPGRADE
from warrenmq.core.catalog.machines import cores_among, machines_among
from warrenmq.core.catalog.parts import title_of
from warrenmq.core.catalog.records import Queue
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.members.placing import LOST, UNKNOWN_BOOT, outlives_its_copies
from warrenmq.core.members.voters import IsUp

_QUEUES_NAMED: Final = 10


class QueueLoss(NamedTuple):
    # A queue, a partition, or an exchange's hidden queue.
    part: Queue
    fate: str


def loss_text(loss: QueueLoss) -> str:
    return f"{title_of(loss.part)}: {loss.fate}"


def losses_among(
    catalog: Catalog, node: str, queue_ids: Iterable[int], is_up: IsUp | None = None
) -> list[QueueLoss]:
    """With `is_up`, copies on nodes that are down do not count: their disks may be gone."""
    losses, cores = [], {node, *cores_among(catalog.members, node)}
    # A node that is still being forgotten may stand in a placement, and holds nothing.
    others = set(filter(is_up, catalog.members.keys() - cores))
    for queue_id in queue_ids:
        placement = catalog.placements.get(queue_id)
        if placement is None:
            continue
        in_sync, holders = placement.in_sync, (placement.leader, *placement.mirrors)
        # Once every whole copy is lost, the stale ones are all that there is.
        is_wiped = all(boot == LOST for boot in in_sync.values())
        if cores.isdisjoint(holders if is_wiped else in_sync):
            continue
        part = catalog.queues_by_id[queue_id]
        if others.isdisjoint(holders):
            losses.append(QueueLoss(part, "emptied" if outlives_its_copies(part) else "deleted"))
        elif all(in_sync.get(n) == LOST for n in holders if n in others):
            losses.append(QueueLoss(part, "emptied"))
        elif all(boot < UNKNOWN_BOOT for n, boot in in_sync.items() if n in others):
            losses.append(QueueLoss(part, "left to a stale copy"))
    return losses


def refuse_losses(catalog: Catalog, node: str, losses: list[QueueLoss]) -> None:
    """Only durable queues count, since the others would not outlast a restart either."""
    if machines_among(catalog.members) == {node}:
        raise PreconditionFailedError(f"{node} is the only node of its cluster")
    if catalog.level < LEVEL_0_2:
        # A coordinator of release 0.1.0 would remove the node without a last check.
        raise PreconditionFailedError(f"leaving without a loss needs {NEEDS_UPGRADE}")
    parts = [part for part, _ in losses if part.durable and part.owner is None]
    if parts:
        raise PreconditionFailedError(
            f"{node} has the only whole copy of {len(parts)} durable queues, so start the nodes "
            "that have another, or mirror or delete them first: "
            f"{', '.join(map(title_of, parts[:_QUEUES_NAMED]))}"
        )
