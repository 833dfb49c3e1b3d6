"""A stream's log as a replica uses it."""

from collections.abc import Callable
from typing import final

from warrenmq.core.catalog.records import Placement
from warrenmq.core.replication.context import ReplicaContext
from warrenmq.core.replication.roles import LeaderRole, LocalCopy, MirrorRole
from warrenmq.core.replication.streams.leader import StreamLogLeader
from warrenmq.core.replication.streams.mirror import StreamMirror
from warrenmq.core.runtime import Runtime
from warrenmq.core.streams.store import StreamStore


@final
class StreamCopy(LocalCopy):
    def __init__(self, context: ReplicaContext, store: StreamStore, stream_id: int) -> None:
        self._context = context
        self._store = store
        self._log = store.open(stream_id)
        super().__init__(self._log)

    def lead(
        self, runtime: Runtime, placement: Placement, on_mirror_news: Callable[[], None]
    ) -> LeaderRole:
        return StreamLogLeader(runtime, self._context.outbox, self._log, placement, on_mirror_news)

    def mirror(self, runtime: Runtime, placement: Placement) -> MirrorRole:
        context = self._context
        return StreamMirror(runtime, context.peers, context.outbox, self._log, placement)

    def delete(self) -> None:
        self._store.delete(self._log.queue_id)
