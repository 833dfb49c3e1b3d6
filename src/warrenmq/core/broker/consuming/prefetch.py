"""basic.qos: turns each consumer's limit, and the one they share, into credit at the queues."""

from typing import final

from mypy_extensions import i64

from warrenmq.core.broker.statistics import Traffic
from warrenmq.core.forwarding.proxy.consuming import UNLIMITED, Subscription
from warrenmq.core.forwarding.proxy.handle import QueueHandle
from warrenmq.core.runtime import Deferred, Runtime


@final
class Window:
    """The unacknowledged deliveries of one consumer, or of one basic.get."""

    def __init__(self, handle: QueueHandle, traffic: Traffic, is_consumer: bool) -> None:
        self.handle = handle
        # The queue's.
        self.traffic = traffic
        # As in RabbitMQ, what basic.get fetched does not count against a limit.
        self.is_consumer = is_consumer
        # 0 is no limit.
        self.limit: i64 = 0
        self.unacked: i64 = 0
        # The consumer's own x-consumer-timeout.
        self.timeout_ms: int | None = None
        # Set while the consumer runs.
        self.subscription: Subscription | None = None
        self.is_stale = False


@final
class Prefetch:
    """A shared limit spans queues on many nodes, so it is lent only to those that have messages."""

    def __init__(self, runtime: Runtime) -> None:
        self._granting = Deferred(runtime, self._grant)
        # For consumers that start from now on, and for all of them together. 0 is no limit.
        self.consumer_limit: i64 = 0
        self.shared_limit: i64 = 0
        self._unacked: i64 = 0
        self._stale: list[Window] = []
        # Ordered sets: the running consumers; those that wait for a loan; those that have one.
        self._running: dict[Window, None] = {}
        self._wanting: dict[Window, None] = {}
        self._borrowers: dict[Window, None] = {}

    def running(self) -> list[Window]:
        return list(self._running)

    def start(self, window: Window, subscription: Subscription) -> None:
        window.subscription = subscription
        window.limit = self.consumer_limit
        self._running[window] = None
        if self.shared_limit != 0:
            subscription.set_on_demand(True)
        self._mark(window)

    def stop(self, window: Window) -> None:
        window.subscription = None
        self._running.pop(window, None)
        self._wanting.pop(window, None)
        self.returned(window)

    def set_consumer_limit(self, limit: i64, at_once: bool) -> None:
        self.consumer_limit = limit
        if at_once:
            for window in self._running:
                window.limit = limit
                self._mark(window)

    def set_shared_limit(self, limit: i64) -> None:
        was_shared = self.shared_limit != 0
        self.shared_limit = limit
        if was_shared != (limit != 0):
            self._wanting.clear()
            self._borrowers.clear()
            for window in self.running():
                if window.subscription is not None:
                    window.subscription.set_on_demand(limit != 0)
                self._mark(window)
        self._granting.request()

    def delivered(self, window: Window) -> None:
        window.unacked += 1
        self._unacked += 1

    def settled(self, window: Window) -> None:
        if window.is_consumer:
            window.unacked -= 1
            self._unacked -= 1
            if window.limit != 0 or self.shared_limit != 0:
                self._mark(window)

    def released(self, window: Window) -> None:
        """A delivery went back unseen, and its credit is due again."""
        self._mark(window)

    def wanted(self, window: Window) -> None:
        if window.subscription is not None:
            self._wanting[window] = None
            self._granting.request()

    def returned(self, window: Window) -> None:
        self._borrowers.pop(window, None)
        self._granting.request()

    def _mark(self, window: Window) -> None:
        if not window.is_stale:
            window.is_stale = True
            self._stale.append(window)
            self._granting.request()

    def _grant(self) -> None:
        stale, self._stale = self._stale, []
        for window in stale:
            window.is_stale = False
            if self.shared_limit == 0 and window.subscription is not None:
                window.subscription.set_credit(_room_in(window))
        if self.shared_limit != 0 and self._wanting:
            self._lend()

    def _lend(self) -> None:
        room: i64 = self.shared_limit - self._unacked
        for window in self._borrowers:
            if window.subscription is not None:
                room -= window.subscription.credit
        share: i64 = max(1, room // len(self._wanting))
        for window in list(self._wanting):
            if room <= 0:
                return
            loan = min(share, room, _room_in(window))
            if loan != 0 and window.subscription is not None:
                room -= loan
                del self._wanting[window]
                self._borrowers[window] = None
                window.subscription.lend(loan)


def _room_in(window: Window) -> i64:
    if window.limit == 0:
        return UNLIMITED
    return max(0, window.limit - window.unacked)
