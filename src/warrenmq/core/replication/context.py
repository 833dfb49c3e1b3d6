"""The services and state that all of a node's replicas share."""

from collections.abc import Callable
from typing import Final, final

from warrenmq.core.catalog.draft import Changes
from warrenmq.core.catalog.records import Queue
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.members.peers import Peers
from warrenmq.core.members.placing import Placer
from warrenmq.core.replication.mirror_link import MirrorLink
from warrenmq.core.replication.outbox import PeerOutbox
from warrenmq.core.replication.pacing import Allowance, PacedActions
from warrenmq.core.replication.roles import LeaderRole
from warrenmq.core.runtime import Runtime

# Proposals that no client waits for, in flight at once. A declare or a failover queues behind them.
ROUTINE_PROPOSALS_MAX: Final = 200


@final
class ReplicaContext:
    def __init__(
        self,
        runtime: Runtime,
        peers: Peers,
        catalog: Catalog,
        changes: Changes,
        placer: Placer,
        outbox: PeerOutbox,
        on_leader: Callable[[Queue, LeaderRole | None], None],
    ) -> None:
        self.runtime = runtime
        self.peers = peers
        self.catalog = catalog
        self.changes = changes
        self.placer = placer
        self.outbox = outbox
        self.on_leader = on_leader
        # The node is about to stop, so it passes on what it leads.
        self.stopping = False
        self.is_disk_low = False
        self.failovers = 0
        self.work = PacedActions(runtime)
        self.routine_proposals = Allowance(runtime, ROUTINE_PROPOSALS_MAX)
        # Changes of reach are numbered, and each replica hears of them when its turn comes.
        self.reach_changes = 0
        self.last_reach_change: dict[str, int] = {}
        self._links: dict[str, MirrorLink] = {}

    def link_to(self, node: str) -> MirrorLink:
        link = self._links.get(node)
        if link is None:
            link = self._links[node] = MirrorLink(self.runtime, node, self.peers.boot_of(node))
        return link

    def reach_changed(self, node: str) -> None:
        self.reach_changes += 1
        self.last_reach_change[node] = self.reach_changes
        if node in self._links:
            # A batch that followed a gap into the next link would corrupt the mirror.
            self._links.pop(node).is_open = False
