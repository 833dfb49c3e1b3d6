"""Deletes the exclusive and transient queues of nodes that are gone."""

from typing import Final, final

from warrenmq.catalog.draft import Changes
from warrenmq.catalog.records import Queue
from warrenmq.catalog.state import Catalog
from warrenmq.catalog.topology import deletion_as_placed
from warrenmq.errors import BrokerError
from warrenmq.members.peers import Peers
from warrenmq.replication.succession import is_abandoned
from warrenmq.runtime import Runtime, Timer

# Sweeps follow each change of reach. This one catches silence that has lasted, and failed deletes.
SWEEP_EVERY_MS: Final = 5_000


@final
class Janitor:
    """Runs on every node, and acts on the first by name that is up."""

    def __init__(self, runtime: Runtime, peers: Peers, catalog: Catalog, changes: Changes) -> None:
        self._runtime = runtime
        self._peers = peers
        self._catalog = catalog
        self._changes = changes
        self._deleting: set[int] = set()
        self._timer: Timer | None = None
        peers.watch(self._reach_changed)

    def start(self) -> None:
        self._sweep()

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def is_abandoned(self, queue: Queue) -> bool:
        placement = self._catalog.placements.get(queue.id)
        if placement is None or (queue.durable and queue.owner is None):
            return False
        promote_stale = self._catalog.settings_of(queue).promote_stale
        return is_abandoned(self._peers, queue, placement, promote_stale)

    def _reach_changed(self, _node: str) -> None:
        if self._timer is not None:
            self._sweep()

    def _sweep(self) -> None:
        self.stop()
        self._timer = self._runtime.clock.call_later(SWEEP_EVERY_MS, self._sweep)
        up = [node for node in self._catalog.members if self._peers.is_up(node)]
        if up and min(up) == self._peers.name and self._changes.is_current():
            for queue in self._catalog.queues_by_id.values():
                if queue.id not in self._deleting and self.is_abandoned(queue):
                    self._delete(queue)

    def _delete(self, queue: Queue) -> None:
        def answered(_error: BrokerError | None) -> None:
            self._deleting.discard(queue.id)

        self._deleting.add(queue.id)
        self._changes.submit(deletion_as_placed(self._catalog, queue), answered)
