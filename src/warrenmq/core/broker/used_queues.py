"""The queues that a channel has published to or taken from."""

from collections.abc import Iterator
from typing import Final, final

from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.countdown import Countdown
from warrenmq.core.broker.statistics import Traffic
from warrenmq.core.broker.work import QUEUE_COST
from warrenmq.core.forwarding.proxy.handle import QueueHandle

# A server answers to ever new reply queues, so the deleted ones are weeded out from this size on.
_WEED_AT: Final = 64


@final
class UsedQueues:
    """A clean close waits for them, so that what the channel did can be seen from any node."""

    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._traffic: dict[QueueHandle, Traffic] = {}
        self._weed_at = _WEED_AT
        self._last: QueueHandle | None = None
        self._last_traffic = Traffic()

    def note(self, handle: QueueHandle) -> Traffic:
        """Returns the queue's totals."""
        if handle is not self._last:
            self._last = handle
            self._last_traffic = self._traffic.get(handle) or self._add(handle)
        return self._last_traffic

    def sync(self, countdown: Countdown) -> Iterator[int]:
        self._weed()
        for handle in list(self._traffic):
            countdown.expect()
            handle.sync(countdown.answer)
            yield QUEUE_COST

    def _add(self, handle: QueueHandle) -> Traffic:
        if len(self._traffic) >= self._weed_at:
            self._weed()
        traffic = self._traffic[handle] = self._broker.statistics.of_queue(handle.queue)
        return traffic

    def _weed(self) -> None:
        existing = self._broker.catalog.queues_by_id
        self._traffic = {
            h: traffic for h, traffic in self._traffic.items() if h.queue.id in existing
        }
        self._weed_at = _WEED_AT + 2 * len(self._traffic)
