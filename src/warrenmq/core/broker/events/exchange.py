"""The event exchange, `amq.rabbitmq.event`: keeps it declared, and publishes this node's events."""

from typing import Final

from warrenmq.core.broker.events.headers import event_properties
from warrenmq.core.broker.notices import NoticePublisher, room_for_headers
from warrenmq.core.catalog.commands.topology import EVENT_EXCHANGE, DeclareEventExchange
from warrenmq.core.catalog.draft import Changes
from warrenmq.core.catalog.levels import LEVEL_0_2
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.errors import BrokerError
from warrenmq.core.forwarding.service import QueueService
from warrenmq.core.message.message import NO_TTL, Message, join_address
from warrenmq.core.routing.router import Router
from warrenmq.core.runtime import Deferred, Runtime

HEADERS_MAX_BYTES: Final = 16 * 1024
_DECLARE_AGAIN_MS: Final = 1_000


class EventExchange:
    """An `EventSink`. Each event reaches each bound queue at most once, and in order."""

    def __init__(
        self,
        runtime: Runtime,
        catalog: Catalog,
        changes: Changes,
        router: Router,
        queues: QueueService,
        vhost: str,
        frame_max: int,
    ) -> None:
        self._publisher = NoticePublisher(
            runtime, catalog, router, queues, EVENT_EXCHANGE, "events"
        )
        self._runtime = self._publisher.runtime
        self._catalog = catalog
        self._changes = changes
        self._vhost = vhost
        self._headers_max_bytes = room_for_headers(frame_max, HEADERS_MAX_BYTES)
        self._declaration = Deferred(self._runtime, self._declare)
        self._is_declaring = False

    def keep_declared(self) -> None:
        """From now on: once the feature level allows it, and when its vhost is made anew."""
        self._catalog.watch(lambda _: self._declaration.request() if self._is_missing() else None)
        self._declaration.request()

    def is_bound(self) -> bool:
        return self._catalog.is_source(self._vhost, EVENT_EXCHANGE)

    def publish(self, key: str, fields: dict[str, object]) -> None:
        properties = event_properties(
            fields, self._runtime.clock.wall_ms(), self._headers_max_bytes
        )
        address = join_address(EVENT_EXCHANGE.encode(), key.encode())
        self._publisher.publish_soon(
            self._vhost, Message(address, properties, b"", True, 0, NO_TTL)
        )

    def _is_missing(self) -> bool:
        catalog = self._catalog
        return (
            (self._vhost, EVENT_EXCHANGE) not in catalog.exchanges
            and catalog.level >= LEVEL_0_2
            and self._vhost in catalog.vhosts
            and not catalog.is_being_deleted(self._vhost)
        )

    def _declare(self) -> None:
        def answered(_: BrokerError | None) -> None:
            self._is_declaring = False
            if self._is_missing():
                self._runtime.call_later(_DECLARE_AGAIN_MS, self._declare)

        if self._is_missing() and not self._is_declaring:
            self._is_declaring = True
            self._changes.submit(DeclareEventExchange(self._vhost), answered)
