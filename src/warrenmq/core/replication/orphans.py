"""Deletes the exclusive and transient queues of nodes that are gone.

A transient partition starts again elsewhere instead, for as long as another one is left.
"""

from collections.abc import Iterator
from typing import Final, final

from warrenmq.core.catalog.commands.topology import MovePlacement, deletion_as_placed
from warrenmq.core.catalog.draft import Changes, Command
from warrenmq.core.catalog.parts import parts_of, whole_id
from warrenmq.core.catalog.records import Queue
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.errors import BrokerError
from warrenmq.core.members.peers import Peers
from warrenmq.core.members.placing import Placer
from warrenmq.core.replication.succession import is_abandoned, is_durable, kept_running
from warrenmq.core.runtime import Runtime, Timer

# Sweeps follow each change of reach. This one catches silence that has lasted, and failed deletes.
SWEEP_EVERY_MS: Final = 5_000
# About a millisecond of work, if all of them are to be deleted.
_QUEUES_PER_STEP: Final = 100


@final
class OrphanCleaner:
    """Sweeps the catalog for such queues. Of the nodes that are up, only the first by name acts."""

    def __init__(
        self, runtime: Runtime, peers: Peers, catalog: Catalog, changes: Changes, placer: Placer
    ) -> None:
        self._runtime = runtime
        self._peers = peers
        self._catalog = catalog
        self._changes = changes
        self._placer = placer
        self._submitted: set[int] = set()
        self._timer: Timer | None = None
        self._is_sweeping = False
        self._is_due = False
        peers.watch(self._reach_changed)
        peers.watch_endings(self._reach_changed)

    def start(self) -> None:
        self._sweep()

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def is_abandoned(self, queue: Queue) -> bool:
        """With all of its partitions, of which `queue` may be any."""
        if is_durable(queue):
            return False
        if queue.partitions:
            queue = self._catalog.queues_by_id.get(whole_id(queue), queue)
        return all(self._has_outlived_its_nodes(part) for part in parts_of(queue))

    def _has_outlived_its_nodes(self, queue: Queue) -> bool:
        placement = self._catalog.placements.get(queue.id)
        if placement is None or is_durable(queue):
            return False
        # Settled without working out the queue's policy, as it is for nearly all.
        if kept_running(self._peers, placement, placement.leader):
            return False
        promote_stale = self._catalog.settings_of(queue).promote_stale
        return is_abandoned(self._peers, queue, placement, promote_stale)

    def _has_running_part(self, queue: Queue) -> bool:
        """A node that is only silent does not count, as it may turn out to have restarted."""
        whole = self._catalog.queues_by_id[whole_id(queue)]
        return any(
            kept_running(self._peers, placement, node)
            for placement in self._catalog.placements_of(whole)
            for node in placement.in_sync
        )

    def _reach_changed(self, _node: str) -> None:
        if self._timer is not None:
            self._sweep()

    def _sweep(self) -> None:
        self.stop()
        self._timer = self._runtime.clock.call_later(SWEEP_EVERY_MS, self._sweep)
        self._is_due = True
        if not self._is_sweeping:
            self._is_sweeping = True
            self._runtime.in_slices(self._sweep_while_due())

    def _is_responsible(self) -> bool:
        up = [node for node in self._catalog.members if self._peers.is_up(node)]
        is_first = bool(up) and min(up) == self._peers.name
        return is_first and self._timer is not None and self._changes.is_current()

    def _sweep_while_due(self) -> Iterator[None]:
        while self._is_due and self._is_responsible():
            self._is_due = False
            ids = list(self._catalog.queues_by_id)
            for start in range(0, len(ids), _QUEUES_PER_STEP):
                if not self._is_responsible():
                    break
                for queue_id in ids[start : start + _QUEUES_PER_STEP]:
                    self._examine(queue_id)
                yield
        self._is_sweeping = False

    def _examine(self, queue_id: int) -> None:
        queue = self._catalog.queues_by_id.get(queue_id)
        if queue is None or is_durable(queue) or queue_id in self._submitted:
            return
        if self._has_outlived_its_nodes(queue):
            self._delete_or_replace(queue)

    def _delete_or_replace(self, queue: Queue) -> None:
        def answered(_error: BrokerError | None) -> None:
            self._submitted.discard(queue.id)

        command: Command
        if self._has_running_part(queue):
            command = MovePlacement(
                self._placer.empty_placement(queue, self._catalog.placements[queue.id])
            )
        elif queue.partition == 0 and self.is_abandoned(queue):
            command = deletion_as_placed(self._catalog, queue)
        else:
            return
        self._submitted.add(queue.id)
        self._changes.submit(command, answered)
