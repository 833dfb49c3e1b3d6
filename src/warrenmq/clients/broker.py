"""What all the connections of one node share."""

from typing import final

from warrenmq.amqp.scan import PropertyScan
from warrenmq.catalog.access import Access
from warrenmq.catalog.draft import Changes
from warrenmq.catalog.state import Catalog
from warrenmq.clients.direct_replies import DirectReplies
from warrenmq.clients.intake import IntakeBudgets
from warrenmq.clients.quotas import Quotas
from warrenmq.clients.routes import RouteCache
from warrenmq.clients.settings import ClientSettings
from warrenmq.clients.statistics import Statistics
from warrenmq.clients.unsent import UnsentBudgets
from warrenmq.clients.windows import Windows
from warrenmq.forwarding.service import QueueService
from warrenmq.members.peers import Peers
from warrenmq.routing.router import Router
from warrenmq.runtime import Runtime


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
