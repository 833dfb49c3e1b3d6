"""The queues that a channel has published to or taken from."""

from typing import Final, final

from warrenmq.catalog.state import Catalog
from warrenmq.clients.countdown import Countdown
from warrenmq.forwarding.handle import QueueHandle

# A server answers to ever new reply queues, so the deleted ones are weeded out from this size on.
_WEED_AT: Final = 64


@final
class UsedQueues:
    """A clean close waits for them, so that what the channel did can be seen from any node."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        # An ordered set.
        self._handles: dict[QueueHandle, None] = {}
        self._last: QueueHandle | None = None
        self._weed_at = _WEED_AT

    def note(self, handle: QueueHandle) -> None:
        if handle is not self._last:
            self._last = handle
            self._handles[handle] = None
            if len(self._handles) >= self._weed_at:
                self._weed()

    def sync(self, countdown: Countdown) -> None:
        self._weed()
        for handle in self._handles:
            countdown.expect()
            handle.sync(countdown.answer)

    def _weed(self) -> None:
        existing = self._catalog.queues_by_id
        self._handles = {handle: None for handle in self._handles if handle.queue.id in existing}
        self._weed_at = _WEED_AT + 2 * len(self._handles)
