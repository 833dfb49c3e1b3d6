"""Publishes the broker's own messages, for which nobody can be made to wait: events and traces."""

import logging
from collections import deque
from collections.abc import Iterator
from typing import Final

from mypy_extensions import i64

from warrenmq.core.catalog.records import Queue
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.forwarding.proxy.publishing import Publisher
from warrenmq.core.forwarding.service import QueueService
from warrenmq.core.message.message import Message, split_address
from warrenmq.core.routing.router import Router
from warrenmq.core.runtime import Deferred, Runtime

log = logging.getLogger(__name__)

_MIB: Final = 1024 * 1024
# Beyond each of these three a message is dropped. The first is for those not yet routed: some
# 30,000 events.
WAITING_MAX_BYTES: Final = 16 * _MIB
# Unconfirmed by one queue, whose leader may be down, and by all together.
QUEUE_UNCONFIRMED_MAX_BYTES: Final = 8 * _MIB
UNCONFIRMED_MAX_BYTES: Final = 32 * _MIB
# The frame, the other properties, and headers that a queue adds.
_FRAME_RESERVE_BYTES: Final = 1024
_QUEUES_PER_STEP: Final = 32
_REPORT_DROPS_MS: Final = 10_000


def room_for_headers(frame_max: int, max_bytes: int) -> int:
    """Properties cannot span frames, and larger ones would break every consumer's connection."""
    return min(frame_max - _FRAME_RESERVE_BYTES, max_bytes) if frame_max else max_bytes


class _Unconfirmed(Publisher):
    """The weight of the messages that one queue has yet to confirm. Each tag is a weight."""

    def __init__(self, publisher: "NoticePublisher", queue_id: int) -> None:
        self._publisher = publisher
        self.queue_id = queue_id
        self.weight = 0

    def confirm(self, tag: i64, accepted: bool) -> None:
        self._publisher.confirmed(self, tag, accepted)


class NoticePublisher:
    """Publishes to one exchange. Each message reaches each bound queue at most once, in order."""

    def __init__(
        self,
        runtime: Runtime,
        catalog: Catalog,
        router: Router,
        queues: QueueService,
        exchange: str,
        noun: str,
    ) -> None:
        """`noun` is what the log calls the messages."""
        self.runtime = runtime.scope(f"the exchange {exchange}", self._drop_waiting)
        self._catalog = catalog
        self._router = router
        self._queues = queues
        self._exchange = exchange
        self._noun = noun
        # Each with its vhost.
        self._waiting: deque[tuple[str, Message]] = deque()
        self._waiting_weight = 0
        self._is_routing = False
        self._unconfirmed: dict[int, _Unconfirmed] = {}
        self._unconfirmed_weight = 0
        self._dropped = 0
        self._drop_report = Deferred(self.runtime, self._report_drops)

    def publish_soon(self, vhost: str, message: Message) -> None:
        if self._waiting_weight >= WAITING_MAX_BYTES:
            self._drop(1)
            return
        self._waiting.append((vhost, message))
        self._waiting_weight += message.weight
        if not self._is_routing:
            self._is_routing = True
            self.runtime.in_slices(self._route_waiting())

    def publish(self, vhost: str, message: Message) -> None:
        """At once if that is little work, so that whoever causes many is slowed to match."""
        if not self._waiting:
            queues = self._route(vhost, message)
            if len(queues) <= _QUEUES_PER_STEP:
                for queue in queues:
                    self._hand_over(queue, message)
                return
        self.publish_soon(vhost, message)

    def confirmed(self, unconfirmed: _Unconfirmed, weight: int, accepted: bool) -> None:
        unconfirmed.weight -= weight
        self._unconfirmed_weight -= weight
        if unconfirmed.weight == 0:
            del self._unconfirmed[unconfirmed.queue_id]
        if not accepted:
            self._drop(1)

    def _route(self, vhost: str, message: Message) -> list[Queue]:
        key = split_address(message.address)[1]
        return self._router.route(vhost, self._exchange, [key], message.properties)

    def _route_waiting(self) -> Iterator[None]:
        try:
            while self._waiting:
                vhost, message = self._waiting[0]
                for count, queue in enumerate(self._route(vhost, message), 1):
                    if queue.id in self._catalog.queues_by_id:
                        self._hand_over(queue, message)
                    if count % _QUEUES_PER_STEP == 0:
                        yield
                if self._waiting and self._waiting[0][1] is message:
                    self._waiting.popleft()
                    self._waiting_weight -= message.weight
                yield
        finally:
            self._is_routing = False

    def _hand_over(self, queue: Queue, message: Message) -> None:
        unconfirmed = self._unconfirmed.get(queue.id) or _Unconfirmed(self, queue.id)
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
        log.warning(
            "%s dropped %d %s: a queue is full, down or slow", self._exchange, dropped, self._noun
        )
