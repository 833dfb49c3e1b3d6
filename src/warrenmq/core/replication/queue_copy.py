"""A queue's log as a replica uses it."""

from collections.abc import Callable
from typing import final

from warrenmq.core.catalog.records import Placement, Queue
from warrenmq.core.log.storage import Storage
from warrenmq.core.replication.context import ReplicaContext
from warrenmq.core.replication.leader import LogLeader
from warrenmq.core.replication.mirror import Mirror
from warrenmq.core.replication.roles import LeaderRole, LocalCopy, MirrorRole
from warrenmq.core.replication.succession import is_durable
from warrenmq.core.runtime import Runtime


@final
class QueueCopy(LocalCopy):
    def __init__(self, context: ReplicaContext, storage: Storage, queue: Queue) -> None:
        self._context = context
        self._storage = storage
        self._log = storage.open(queue.id, is_durable(queue))
        super().__init__(self._log)

    def lead(
        self, runtime: Runtime, placement: Placement, on_mirror_news: Callable[[], None]
    ) -> LeaderRole:
        return LogLeader(runtime, self._context.outbox, self._log, placement, on_mirror_news)

    def mirror(self, runtime: Runtime, placement: Placement) -> MirrorRole:
        return Mirror(runtime, self._context.peers, self._context.outbox, self._log, placement)

    def delete(self) -> None:
        self._storage.delete(self._log.queue_id)
