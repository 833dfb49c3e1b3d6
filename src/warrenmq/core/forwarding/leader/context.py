"""How a queue's leader reaches the catalog and other queues."""

from collections.abc import Callable
from typing import final

from warrenmq.core.catalog.draft import Changes
from warrenmq.core.catalog.records import Queue
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.forwarding.proxy.handle import QueueHandle
from warrenmq.core.routing.router import Router
from warrenmq.core.runtime import Clock


@final
class LeaderContext:
    """What dead letters, delayed messages and a queue's own deletion need from their node."""

    def __init__(
        self,
        clock: Clock,
        catalog: Catalog,
        changes: Changes,
        router: Router,
        handle: Callable[[Queue], QueueHandle],
    ) -> None:
        self.clock = clock
        self.catalog = catalog
        self.changes = changes
        self.router = router
        self.handle = handle
