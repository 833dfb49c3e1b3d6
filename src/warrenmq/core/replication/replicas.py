"""All of a node's replicas, kept in step with the catalog and with who is reachable."""

from collections.abc import Callable, Iterator
from typing import final

from warrenmq.core.catalog.draft import Changes
from warrenmq.core.catalog.kinds import STREAM
from warrenmq.core.catalog.parts import title_of
from warrenmq.core.catalog.records import Member, Placement, Policy, Queue
from warrenmq.core.catalog.state import Catalog, Change
from warrenmq.core.log.storage import Storage
from warrenmq.core.members.peers import Peers, Topic
from warrenmq.core.members.placing import Placer
from warrenmq.core.replication.context import ReplicaContext
from warrenmq.core.replication.control import ENVELOPES, Dismiss, Follow, Item
from warrenmq.core.replication.disk_watch import DiskWatch
from warrenmq.core.replication.hand_over import HandOver
from warrenmq.core.replication.outbox import PeerOutbox
from warrenmq.core.replication.pacing import in_groups, start_now
from warrenmq.core.replication.queue_copy import QueueCopy
from warrenmq.core.replication.replica import Replica
from warrenmq.core.replication.roles import LeaderRole, LocalCopy
from warrenmq.core.replication.succession import kept_running
from warrenmq.core.replication.suspensions import Suspensions
from warrenmq.core.runtime import Runtime


@final
class Replicas:
    """Creates and closes replicas, and passes events on to them, in slices if there are many.

    A replica that has yet to hear of an event is like a node whose catalog or links lag. It hears
    before it receives anything.
    """

    def __init__(
        self,
        runtime: Runtime,
        peers: Peers,
        catalog: Catalog,
        changes: Changes,
        placer: Placer,
        storage: Storage,
        on_leader: Callable[[Queue, LeaderRole | None], None],
        open_stream: Callable[[ReplicaContext, Queue], LocalCopy],
    ) -> None:
        self._runtime = runtime
        self._peers = peers
        self._catalog = catalog
        self._storage = storage
        self._open_stream = open_stream
        storage.use_level(catalog.level)
        self._outbox = PeerOutbox(
            runtime, peers, storage, Topic.REPLICATION, ENVELOPES, self._receive
        )
        self._context = ReplicaContext(
            runtime, peers, catalog, changes, placer, self._outbox, on_leader
        )
        self._replicas: dict[int, Replica] = {}
        self._suspensions = Suspensions(runtime, peers.name, self._load_again)
        # The queues whose placement has changed since it was last followed.
        self._behind: set[int] = set()
        self._is_reviewing_all = False
        self._must_review_all = False
        self._running = False
        DiskWatch(runtime, peers, placer, storage, self._disk_changed)
        catalog.watch(self._catalog_changed)
        peers.watch(self._reach_changed)

    def start(self) -> None:
        """Only with a current catalog, as this deletes the data of queues that are not in it."""
        self._running = True
        start_now(self._runtime, self._load_all())

    def stop(self) -> None:
        self._running = False
        self._behind = set()
        for replica in self._replicas.values():
            replica.close()
        self._replicas = {}

    def hand_over(self, done: Callable[[], None]) -> None:
        """Pass on every queue that has an in-sync mirror, and leave the in-sync sets."""
        self._context.stopping = True
        self._review_all()
        HandOver(self._runtime, self._context.changes, self._replicas, done).check()

    def failovers(self) -> int:
        """How many queues this node has taken over without being handed them."""
        return self._context.failovers

    def set_disk_low(self, is_low: bool) -> None:
        """While it is, no mirror here is refilled: that would take the last of the space."""
        if is_low != self._context.is_disk_low:
            self._context.is_disk_low = is_low
            self._review_all()

    def suspensions(self) -> dict[int, str]:
        """By queue id, why this node's copy is suspended."""
        return self._suspensions.reasons

    def suspension_of(self, queue_id: int) -> str | None:
        """Why the queue's clients should be refused. None while an intact copy can take over."""
        reason = self._suspensions.reasons.get(queue_id)
        placement = self._catalog.placements.get(queue_id)
        if reason is None or placement is None:
            return None
        others = [node for node in placement.in_sync if node != self._peers.name]
        return None if any(kept_running(self._peers, placement, n) for n in others) else reason

    def _load_all(self) -> Iterator[None]:
        queue_ids = sorted(self._catalog.placements)
        self._behind.update(queue_ids)
        yield from self._follow_each(queue_ids)
        if self._running:
            self._storage.keep_only(set(self._replicas))

    def _catalog_changed(self, changes: list[Change]) -> None:
        self._storage.use_level(self._catalog.level)
        if not self._running:
            return
        queue_ids: list[int] = []
        policies_changed = members_changed = False
        for old, new in changes:
            record = old if new is None else new
            if isinstance(record, Placement):
                queue_ids.append(record.queue_id)
            policies_changed |= isinstance(record, Policy)
            members_changed |= isinstance(record, Member)
        if queue_ids:
            self._behind.update(queue_ids)
            start_now(self._runtime, self._follow_each(queue_ids))
        if policies_changed:
            # The operator may have removed the cause.
            self._runtime.in_slices(self._resume_each(list(self._suspensions.reasons)))
        if policies_changed or members_changed:
            self._review_all()

    def _follow_each(self, queue_ids: list[int]) -> Iterator[None]:
        for queue_id in queue_ids:
            if queue_id in self._behind:
                self._follow_catalog(queue_id)
            yield

    def _follow_catalog(self, queue_id: int) -> None:
        self._behind.discard(queue_id)
        placement = self._catalog.placements.get(queue_id)
        replica = self._replicas.get(queue_id)
        me = self._peers.name
        if placement is not None and (me == placement.leader or me in placement.mirrors):
            if replica is None:
                replica = self._replicas[queue_id] = self._load(placement)
            replica.follow_placement(placement)
        elif replica is not None:
            del self._replicas[queue_id]
            replica.close()
            self._suspensions.forget(queue_id)
            replica.copy.delete()

    def _load(self, placement: Placement) -> Replica:
        queue = self._catalog.queues_by_id[placement.queue_id]
        if queue.kind is STREAM:
            copy = self._open_stream(self._context, queue)
        else:
            copy = QueueCopy(self._context, self._storage, queue)
        is_suspended = queue.id in self._suspensions.reasons
        return Replica(self._context, queue, copy, placement, is_suspended, self._replica_failed)

    def _replica_failed(self, replica: Replica, error: Exception) -> None:
        queue_id = replica.queue.id
        # One that fails even while suspended stays as it is, until it is resumed.
        if self._replicas.get(queue_id) is replica and queue_id not in self._suspensions.reasons:
            self._suspensions.note_fault(queue_id, title_of(replica.queue), error)
            self._load_again(queue_id)

    def _resume_each(self, queue_ids: list[int]) -> Iterator[None]:
        for queue_id in queue_ids:
            self._suspensions.resume(queue_id)
            yield

    def _load_again(self, queue_id: int) -> None:
        """Keep the log, and nothing that was derived from it."""
        if queue_id in self._behind:
            self._follow_catalog(queue_id)
        if queue_id in self._replicas:
            self._replicas.pop(queue_id).close()
            self._follow_catalog(queue_id)

    def _reach_changed(self, node: str) -> None:
        self._context.reach_changed(node)
        start_now(self._runtime, self._spread_reach(self._context.reach_changes))

    def _spread_reach(self, reach_changes: int) -> Iterator[None]:
        for replica in list(self._replicas.values()):
            # A later change has a pass of its own, which covers this one.
            if self._context.reach_changes != reach_changes:
                return
            replica.follow_reach()
            yield

    def _disk_changed(self, node: str) -> None:
        if node == self._peers.name:
            self._context.changes.abstain(node in self._context.placer.hung)
        self._review_all()

    def _review_all(self) -> None:
        self._must_review_all = True
        if not self._is_reviewing_all:
            self._is_reviewing_all = True
            self._runtime.in_slices(in_groups(self._review_each()))

    def _review_each(self) -> Iterator[None]:
        while self._must_review_all:
            self._must_review_all = False
            for replica in list(self._replicas.values()):
                replica.review()
                yield
        self._is_reviewing_all = False

    def _receive(self, node: str, queue_id: int, session: int, item: Item) -> None:
        if self._behind and queue_id in self._behind:
            self._follow_catalog(queue_id)
        replica = self._replicas.get(queue_id)
        if replica is not None:
            replica.receive(node, session, item)
        elif isinstance(item, Follow):
            self._outbox.send(node, queue_id, session, Dismiss())
