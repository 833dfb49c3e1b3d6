"""The event exchange, `amq.rabbitmq.event`: keeps it declared, and publishes this node's events."""

import logging
from collections import deque
from collections.abc import Iterator
from typing import Final

from warrenmq.core.broker.events.headers import event_properties
from warrenmq.core.catalog.commands.topology import EVENT_EXCHANGE, DeclareEventExchange
from warrenmq.core.catalog.draft import Changes
from warrenmq.core.catalog.levels import LEVEL_0_2
from warrenmq.core.catalog.records import Queue
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.errors import BrokerError
from warrenmq.core.forwarding.proxy.publishing import Publisher
from warrenmq.core.forwarding.service import QueueService
from warrenmq.core.message.message import NO_TTL, Message, join_address
from warrenmq.core.routing.router import Router
from warrenmq.core.runtime import Deferred, Runtime

log = logging.getLogger(__name__)

_MIB: Final = 1024 * 1024
# Nobody can be made to wait for an event, so beyond each of these three it is dropped. The first
# is for those not yet routed: some 30,000.
WAITING_MAX_BYTES: Final = 16 * _MIB
# Unconfirmed by one queue, whose leader may be down, and by all together.
QUEUE_UNCONFIRMED_MAX_BYTES: Final = 8 * _MIB
UNCONFIRMED_MAX_BYTES: Final = 32 * _MIB
# Properties cannot span frames, and larger ones would break every consumer's connection.
HEADERS_MAX_BYTES: Final = 16 * 1024
# The frame, the other properties, and headers that a queue adds.
_FRAME_RESERVE_BYTES: Final = 1024
_QUEUES_PER_STEP: Final = 32
_REPORT_DROPS_MS: Final = 10_000
_DECLARE_AGAIN_MS: Final = 1_000


class _UnconfirmedEvents(Publisher):
    """The weight of the events that one queue has yet to confirm. An event's tag is its weight."""

    def __init__(self, exchange: "EventExchange", queue_id: int) -> None:
        self._exchange = exchange
        self.queue_id = queue_id
        self.weight = 0

    def confirm(self, tag: int, accepted: bool) -> None:
        self._exchange.confirmed(self, tag, accepted)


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
        self._runtime = runtime.scope("the event exchange", self._drop_waiting)
        self._catalog = catalog
        self._changes = changes
        self._router = router
        self._queues = queues
        self._vhost = vhost
        room = frame_max - _FRAME_RESERVE_BYTES if frame_max else HEADERS_MAX_BYTES
        self._headers_max_bytes = min(room, HEADERS_MAX_BYTES)
        self._waiting: deque[tuple[bytes, Message]] = deque()
        self._waiting_weight = 0
        self._unconfirmed: dict[int, _UnconfirmedEvents] = {}
        self._unconfirmed_weight = 0
        self._dropped = 0
        self._drop_report = Deferred(self._runtime, self._report_drops)
        self._declaration = Deferred(self._runtime, self._declare)
        self._is_declaring = False

    def keep_declared(self) -> None:
        """From now on: once the feature level allows it, and when its vhost is made anew."""
        self._catalog.watch(lambda _: self._declaration.request() if self._is_missing() else None)
        self._declaration.request()

    def is_bound(self) -> bool:
        return self._catalog.is_source(self._vhost, EVENT_EXCHANGE)

    def publish(self, key: str, fields: dict[str, object]) -> None:
        if self._waiting_weight >= WAITING_MAX_BYTES:
            self._drop(1)
            return
        properties = event_properties(
            fields, self._runtime.clock.wall_ms(), self._headers_max_bytes
        )
        address = join_address(EVENT_EXCHANGE.encode(), key.encode())
        message = Message(address, properties, b"", True, 0, NO_TTL)
        self._waiting.append((key.encode(), message))
        self._waiting_weight += message.weight
        if len(self._waiting) == 1:
            self._runtime.in_slices(self._route_waiting())

    def confirmed(self, unconfirmed: _UnconfirmedEvents, weight: int, accepted: bool) -> None:
        unconfirmed.weight -= weight
        self._unconfirmed_weight -= weight
        if unconfirmed.weight == 0:
            del self._unconfirmed[unconfirmed.queue_id]
        if not accepted:
            self._drop(1)

    def _route_waiting(self) -> Iterator[None]:
        while True:
            key, message = self._waiting[0]
            queues = self._router.route(self._vhost, EVENT_EXCHANGE, [key], message.properties)
            for count, queue in enumerate(queues, 1):
                if queue.id in self._catalog.queues_by_id:
                    self._hand_over(queue, message)
                if count % _QUEUES_PER_STEP == 0:
                    yield
            self._waiting.popleft()
            self._waiting_weight -= message.weight
            if not self._waiting:
                return
            yield

    def _hand_over(self, queue: Queue, message: Message) -> None:
        unconfirmed = self._unconfirmed.get(queue.id) or _UnconfirmedEvents(self, queue.id)
        # A queue that keeps up is served whatever the others have left unconfirmed.
        is_crowded = unconfirmed.weight > 0 and self._unconfirmed_weight >= UNCONFIRMED_MAX_BYTES
        if is_crowded or unconfirmed.weight >= QUEUE_UNCONFIRMED_MAX_BYTES:
            self._drop(1)
            return
        self._unconfirmed[queue.id] = unconfirmed
        unconfirmed.weight += message.weight
        self._unconfirmed_weight += message.weight
        self._queues.handle(queue).publish(message, unconfirmed, message.weight)

    def _drop_waiting(self, _: Exception) -> None:
        self._drop(len(self._waiting))
        self._waiting.clear()
        self._waiting_weight = 0

    def _drop(self, count: int) -> None:
        self._dropped += count
        self._drop_report.request_after(_REPORT_DROPS_MS)

    def _report_drops(self) -> None:
        dropped, self._dropped = self._dropped, 0
        log.warning("%s dropped %d events: a queue is full, down or slow", EVENT_EXCHANGE, dropped)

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
