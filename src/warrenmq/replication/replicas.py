"""All of a node's replicas, kept in step with the catalog and with who is reachable."""

from collections.abc import Callable
from typing import Final, final

from warrenmq.catalog.draft import Changes
from warrenmq.catalog.records import Member, Placement, Policy, Queue
from warrenmq.catalog.state import Catalog, Change
from warrenmq.log.storage import Storage
from warrenmq.members.peers import Peers, Topic
from warrenmq.members.placing import Placer
from warrenmq.replication.control import ENVELOPES, Append, Dismiss, Follow, Held
from warrenmq.replication.leader import Leader
from warrenmq.replication.outbox import Outbox
from warrenmq.replication.replica import Replica
from warrenmq.replication.succession import is_durable
from warrenmq.replication.surroundings import Surroundings
from warrenmq.runtime import Runtime

# A node that is stopping gives up on handing over after this long; a failover then does the rest.
HAND_OVER_MS: Final = 1_500
_HAND_OVER_CHECK_MS: Final = 10


@final
class Replicas:
    def __init__(
        self,
        runtime: Runtime,
        peers: Peers,
        catalog: Catalog,
        changes: Changes,
        placer: Placer,
        storage: Storage,
        on_leader: Callable[[Queue, Leader | None], None],
    ) -> None:
        self._runtime = runtime
        self._peers = peers
        self._catalog = catalog
        self._storage = storage
        self._outbox = Outbox(runtime, peers, Topic.REPLICATION, ENVELOPES, self._receive)
        self._node = Surroundings(runtime, peers, catalog, changes, placer, self._outbox, on_leader)
        self._replicas: dict[int, Replica] = {}
        self._running = False
        catalog.watch(self._catalog_changed)
        peers.watch(self._reach_changed)

    def start(self) -> None:
        """Only with a current catalog, as this deletes the data of queues that are not in it."""
        self._running = True
        for queue_id in sorted(self._catalog.placements):
            self._follow_catalog(queue_id)
        self._storage.keep_only(set(self._replicas))

    def stop(self) -> None:
        self._running = False
        for replica in self._replicas.values():
            replica.close()
        self._replicas = {}

    def hand_over(self, done: Callable[[], None]) -> None:
        """Pass on every queue that has an in-sync mirror, and leave the in-sync sets."""
        self._node.stopping = True
        self._review_all()
        self._await_hand_over(self._runtime.clock.now_ms() + HAND_OVER_MS, done)

    def failovers(self) -> int:
        """How many queues this node has taken over without being handed them."""
        return self._node.failovers

    def _await_hand_over(self, deadline_ms: int, done: Callable[[], None]) -> None:
        clock = self._runtime.clock
        waiting = any(replica.is_needed() for replica in self._replicas.values())
        if waiting and clock.now_ms() < deadline_ms and self._node.changes.is_current():
            clock.call_later(_HAND_OVER_CHECK_MS, lambda: self._await_hand_over(deadline_ms, done))
        else:
            done()

    def _catalog_changed(self, changes: list[Change]) -> None:
        if not self._running:
            return
        concerns_all = False
        for old, new in changes:
            record = old if new is None else new
            if isinstance(record, Placement):
                self._follow_catalog(record.queue_id)
            concerns_all |= isinstance(record, (Policy, Member))
        if concerns_all:
            self._review_all()

    def _follow_catalog(self, queue_id: int) -> None:
        placement = self._catalog.placements.get(queue_id)
        replica = self._replicas.get(queue_id)
        me = self._peers.name
        if placement is not None and (me == placement.leader or me in placement.mirrors):
            if replica is None:
                queue = self._catalog.queues_by_id[queue_id]
                log = self._storage.open(queue_id, is_durable(queue))
                replica = self._replicas[queue_id] = Replica(self._node, queue, log, placement)
            replica.follow_placement(placement)
        elif replica is not None:
            del self._replicas[queue_id]
            replica.close()
            self._storage.delete(queue_id)

    def _reach_changed(self, node: str) -> None:
        for replica in self._replicas.values():
            if replica.placement.mirrors or replica.leader is None:
                replica.reach_changed(node)
            elif self._catalog.settings_of(replica.queue).ha_mode:
                replica.review_soon()

    def _review_all(self) -> None:
        for replica in self._replicas.values():
            replica.review_soon()

    def _receive(
        self, node: str, queue_id: int, session: int, item: Follow | Dismiss | Append | Held
    ) -> None:
        replica = self._replicas.get(queue_id)
        if replica is not None:
            replica.receive(node, session, item)
        elif isinstance(item, Follow):
            self._outbox.send(node, queue_id, session, Dismiss())
