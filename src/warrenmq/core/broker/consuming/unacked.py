"""A channel's delivery tags, and the deliveries that the client has yet to settle."""

from collections.abc import Iterator
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.broker.consuming.prefetch import Prefetch, Window
from warrenmq.core.broker.statistics import Traffic
from warrenmq.core.broker.work import COST_PER_TURN, ChannelWork
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.forwarding.proxy.consuming import ACK, Receipt

# Settled deliveries keep their place until they outnumber the others by this many.
_SLACK: Final = 32


@final
class Delivery:
    def __init__(self, tag: i64, receipt: Receipt, window: Window, sent_ms: i64) -> None:
        self.tag = tag
        self.receipt = receipt
        self.window = window
        self.sent_ms = sent_ms
        self.is_taken = False


@final
class Unacked:
    """A list in order of tags. A tag is usually found by subtraction, and else by bisection."""

    def __init__(self, prefetch: Prefetch, traffic: Traffic, work: ChannelWork) -> None:
        self._work = work
        self._traffic = traffic
        self._prefetch = prefetch
        self._deliveries: list[Delivery] = []
        # Everything before this position has been taken.
        self._head: i64 = 0
        self.count: i64 = 0
        self.last_tag: i64 = 0

    def next_tag(self) -> i64:
        self.last_tag += 1
        return self.last_tag

    def add(self, delivery: Delivery) -> None:
        self._deliveries.append(delivery)
        self.count += 1

    def oldest_first(self) -> Iterator[Delivery]:
        for position in range(self._head, len(self._deliveries)):
            if not self._deliveries[position].is_taken:
                yield self._deliveries[position]

    def take_one(self, tag: i64) -> Delivery:
        position = self._find(tag)
        delivery = self._deliveries[position]
        delivery.is_taken = True
        self.count -= 1
        self._tidy()
        return delivery

    def take_through(self, tag: i64) -> list[Delivery]:
        """Tag 0 takes them all."""
        end: i64 = len(self._deliveries) if tag == 0 else self._find(tag) + 1
        taken: list[Delivery] = []
        while self._head < end:
            delivery = self._deliveries[self._head]
            self._head += 1
            if not delivery.is_taken:
                delivery.is_taken = True
                taken.append(delivery)
        self.count -= len(taken)
        self._tidy()
        return taken

    def put_back(self, deliveries: list[Delivery]) -> None:
        """Undo the taking of deliveries that were not settled after all."""
        if not deliveries:
            return
        waiting = list(self.oldest_first())
        for delivery in deliveries:
            delivery.is_taken = False
        self._deliveries = sorted(waiting + deliveries, key=lambda delivery: delivery.tag)
        self._head = 0
        self.count = len(self._deliveries)

    def settle(self, delivery: Delivery, outcome: i64) -> None:
        """Tell the queue what became of a delivery that has been taken."""
        # In this order, the credit is ready when the settlement is sent, and goes with it.
        self._prefetch.settled(delivery.window)
        delivery.receipt.settle(outcome)
        if outcome == ACK:
            self._traffic.ack += 1
            delivery.window.traffic.ack += 1

    def settle_through(self, tag: i64, outcome: i64) -> None:
        taken = self.take_through(tag)
        if len(taken) > COST_PER_TURN:
            self._work.run(self.settle_each(taken, outcome))
        else:
            for delivery in taken:
                self.settle(delivery, outcome)

    def settle_each(self, taken: list[Delivery], outcome: i64) -> Iterator[int]:
        # Emptied as it goes, since freeing them all at the end would be a long step too.
        taken.reverse()
        while taken:
            self.settle(taken.pop(), outcome)
            yield 1

    def _find(self, tag: i64) -> i64:
        deliveries = self._deliveries
        low = self._head
        high: i64 = len(deliveries) - 1
        if low <= high and deliveries[low].tag <= tag <= self.last_tag:
            # Tags rise by at least one, so the tag is no further on than this.
            high = min(high, low + (tag - deliveries[low].tag))
            if deliveries[high].tag > tag:
                while low < high:
                    middle = (low + high) >> 1
                    if deliveries[middle].tag < tag:
                        low = middle + 1
                    else:
                        high = middle
            if deliveries[high].tag == tag and not deliveries[high].is_taken:
                return high
        raise PreconditionFailedError(f"unknown delivery tag {int(tag) % 2**64}")

    def _tidy(self) -> None:
        deliveries = self._deliveries
        if self.count == 0:
            deliveries.clear()
            self._head = 0
        elif len(deliveries) > 2 * self.count + _SLACK:
            self._deliveries = [delivery for delivery in deliveries if not delivery.is_taken]
            self._head = 0
        else:
            while deliveries[self._head].is_taken:
                self._head += 1
