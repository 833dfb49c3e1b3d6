"""The node's services that all of its queue leaders share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import final

from warrenmq.core.catalog.draft import Changes
from warrenmq.core.catalog.records import Queue
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.forwarding.proxy.handle import QueueHandle
from warrenmq.core.members.peers import Peers
from warrenmq.core.queues.deaths import DeathCounts
from warrenmq.core.replication.outbox import PeerOutbox
from warrenmq.core.routing.router import Router


@final
@dataclass(eq=False)
class LeaderContext:
    peers: Peers
    outbox: PeerOutbox
    catalog: Catalog
    changes: Changes
    router: Router
    handle: Callable[[Queue], QueueHandle]
    deaths: DeathCounts
