"""What all of a node's replicas share."""

from collections.abc import Callable
from typing import final

from warrenmq.catalog.draft import Changes
from warrenmq.catalog.records import Queue
from warrenmq.catalog.state import Catalog
from warrenmq.members.peers import Peers
from warrenmq.members.placing import Placer
from warrenmq.replication.leader import Leader
from warrenmq.replication.outbox import Outbox
from warrenmq.runtime import Runtime


@final
class Surroundings:
    def __init__(
        self,
        runtime: Runtime,
        peers: Peers,
        catalog: Catalog,
        changes: Changes,
        placer: Placer,
        outbox: Outbox,
        on_leader: Callable[[Queue, Leader | None], None],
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
        self.failovers = 0
