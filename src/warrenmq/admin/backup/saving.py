"""The actions of a backup. The node only passes them on: the snapshots are on the leaders."""

from warrenmq.admin.audit import audited
from warrenmq.admin.backup import scope
from warrenmq.admin.backup.format import BackupPlan
from warrenmq.admin.backup.steps import ask_leader, for_each, upgraded
from warrenmq.admin.definitions.transfer import export_definitions
from warrenmq.core.catalog.checks import require_vhost
from warrenmq.core.errors import NotFoundError
from warrenmq.core.forwarding.backup.records import (
    BackupStep,
    Excerpt,
    ReadSnapshot,
    RenewSnapshot,
    TakeSnapshot,
)
from warrenmq.core.forwarding.control import BackupAnswer
from warrenmq.server.broker import RunningBroker
from warrenmq.server.node import NodeServer


@audited("backup.started", "vhost")
async def plan_backup(node: NodeServer, vhost: str | None, queues: list[str]) -> BackupPlan:
    """Of the cluster, of a vhost, or of some of its queues."""
    catalog = upgraded(node).catalog
    definitions = await export_definitions(node)
    if vhost is not None:
        definitions = await scope.of_vhost(definitions, require_vhost(catalog, vhost).name)
        if queues:
            definitions = await scope.of_queues(definitions, catalog, vhost, set(queues))
    return await scope.plan_for(definitions, catalog, with_exchanges=not queues)


async def take_snapshots(node: NodeServer, queue_ids: list[int]) -> list[int | None]:
    """The number of each, 0 for an empty queue, or None for one that has been deleted."""
    broker = upgraded(node)
    answers = await for_each(queue_ids, lambda each: _ask(broker, each, TakeSnapshot()))
    return [None if answer is None else answer.number for answer in answers]


async def renew_snapshots(node: NodeServer, snapshots: list[tuple[int, int]]) -> None:
    """Each is a queue's id and a snapshot's number."""
    broker = upgraded(node)
    await for_each(snapshots, lambda each: _ask(broker, each[0], RenewSnapshot(each[1])))


async def read_snapshot(
    node: NodeServer, queue_id: int, snapshot: int, number: int
) -> Excerpt | None:
    """None if the snapshot is lost."""
    answer = await _ask(upgraded(node), queue_id, ReadSnapshot(snapshot, number))
    return None if answer is None else answer.excerpt


async def _ask(broker: RunningBroker, queue_id: int, step: BackupStep) -> BackupAnswer | None:
    """None if the queue has been deleted. One that is down is an error."""
    part = broker.catalog.queues_by_id.get(queue_id)
    if part is None:
        return None
    try:
        return await ask_leader(broker, part, step)
    except NotFoundError:
        if queue_id in broker.catalog.queues_by_id and not broker.queues.is_abandoned(part):
            raise
    return None
