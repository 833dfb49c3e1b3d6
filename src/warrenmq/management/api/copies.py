"""The replica fields of a queue, a partition or an exchange's delayed messages."""

from warrenmq.admin import queues
from warrenmq.admin.reach import Row
from warrenmq.admin.statistics.observer import ClusterFigures
from warrenmq.core.catalog.records import Placement, Queue
from warrenmq.management.call import Call


def copies_row(
    call: Call, snapshot: ClusterFigures, queue: Queue, placements: list[Placement]
) -> Row:
    leader, mirrors, synchronised = queues.leader_and_mirrors(call.broker.peers, placements)
    online = [name for name in mirrors if name in snapshot.nodes]
    synchronised = [name for name in synchronised if name in online]
    row: Row = {
        "node": leader,
        "leader": leader,
        "epoch": placements[0].epoch,
        "mirrors": mirrors,
        "synchronised_mirrors": synchronised,
        "catching_up": {},
    }
    if queue.kind.is_permanent:
        row["members"] = [leader, *mirrors]
        row["online"] = [leader, *online] if leader in snapshot.nodes else online
    elif call.catalog.settings_of(queue).ha_mode:
        row["slave_nodes"] = online
        row["synchronised_slave_nodes"] = synchronised
        row["recoverable_slaves"] = mirrors
    return row


def part_row(call: Call, snapshot: ClusterFigures, queue: Queue, placement: Placement) -> Row:
    """One partition of `queue`, or all of a queue of delayed messages."""
    status = snapshot.status_of(placement)
    row = copies_row(call, snapshot, queue, [placement]) | queues.counts_of(status)
    if queue.partitions:
        row["partition"] = placement.queue_id - queue.id
        row["single_active_consumer_tag"] = queues.active_consumer_of(status)
    return row
