"""What all the connections of one node share."""

from typing import final

from warrenmq.core.broker.intake import IntakeBudgets
from warrenmq.core.broker.quotas import Quotas
from warrenmq.core.broker.replies.direct import DirectReplies
from warrenmq.core.broker.routes import RouteCache
from warrenmq.core.broker.settings import ClientSettings
from warrenmq.core.broker.statistics import Statistics
from warrenmq.core.broker.windows import Windows
from warrenmq.core.catalog.access import Access
from warrenmq.core.catalog.draft import Changes
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.forwarding.service import QueueService
from warrenmq.core.members.peers import Peers
from warrenmq.core.message.scan import PropertyScan
from warrenmq.core.routing.router import Router
from warrenmq.core.runtime import Runtime
from warrenmq.protocols.amqp091.connection.unsent import UnsentBudgets


@final
class Broker:
    def __init__(
        self,
        runtime: Runtime,
        peers: Peers,
        catalog: Catalog,
        changes: Changes,
        router: Router,
        queues: QueueService,
        settings: ClientSettings,
    ) -> None:
        self.runtime = runtime
        self.peers = peers
        self.catalog = catalog
        self.changes = changes
        self.router = router
        self.queues = queues
        self.settings = settings
        self.access = Access(catalog)
        self.statistics = Statistics(catalog, peers.name)
        self.quotas = Quotas(runtime, peers, catalog)
        self.routes = RouteCache()
        self.replies = DirectReplies(runtime, peers, catalog)
        self.scan = PropertyScan()
        self.intake = IntakeBudgets(
            runtime, settings.max_message_size, settings.client_memory_limits
        )
        self.unsent = UnsentBudgets(runtime, settings.client_memory_limits)
        self.windows = Windows(runtime)
        # Why publishers are blocked, while they are.
        self.alarm: str | None = None
