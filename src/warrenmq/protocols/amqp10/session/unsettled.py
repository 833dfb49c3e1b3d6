"""A session's deliveries that await the client's outcome."""

from collections.abc import Iterator
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.broker.statistics import Traffic
from warrenmq.core.forwarding.proxy.consuming import ACK, REQUEUE, Receipt
from warrenmq.core.message.properties import RELEASES_HEADER
from warrenmq.core.message.tables import join_table, long_field
from warrenmq.protocols.amqp10.codec import frames
from warrenmq.protocols.amqp10.links.state import LinkState

# How many are settled in one step.
STEP_DELIVERIES: Final = 2048
# While a session has this many, a stream's are not kept: their outcomes change nothing.
STREAM_DELIVERIES_MAX: Final = 10_000


@final
class DeliveryOutcome:
    """What a disposition asks of the queue."""

    def __init__(
        self, code: i64, settlement: i64, has_failed: bool = True, headers: bytes = b""
    ) -> None:
        self.code = code
        self.settlement = settlement
        # Whether a return adds to the message's delivery-count.
        self.has_failed = has_failed
        # The content of a table, for the message's later deliveries and its dead letter.
        self.headers = headers


ACCEPT: Final = DeliveryOutcome(frames.ACCEPTED, ACK)
GIVE_BACK: Final = DeliveryOutcome(frames.RELEASED, REQUEUE, False)
GIVE_UP: Final = DeliveryOutcome(frames.MODIFIED, REQUEUE)


@final
class UnsettledDelivery:
    def __init__(self, link: LinkState, receipt: Receipt, sent_ms: i64, releases: i64) -> None:
        self.link = link
        self.receipt = receipt
        self.sent_ms = sent_ms
        # How often the message had been returned before without having failed.
        self.releases = releases


@final
class UnsettledDeliveries:
    """By their numbers, which never wrap, and so oldest first."""

    def __init__(self, traffic: Traffic) -> None:
        self._traffic = traffic
        self.by_number: dict[int, UnsettledDelivery] = {}

    def add(self, number: i64, delivery: UnsettledDelivery) -> None:
        if delivery.link.reads_stream and len(self.by_number) >= STREAM_DELIVERIES_MAX:
            return
        self.by_number[number] = delivery
        delivery.link.unsettled += 1

    def settle_range(self, first: i64, last: i64, outcome: DeliveryOutcome) -> None:
        number = first
        while number <= last:
            delivery = self.by_number.pop(number, None)
            if delivery is not None:
                self._settle(delivery, outcome)
            number += 1

    def settle_each(
        self, first: i64, last: i64, link: LinkState | None, outcome: DeliveryOutcome
    ) -> Iterator[int]:
        """Those in a range of any length, and of `link` if that is given, in steps."""
        numbers = list(self.by_number)
        for start in range(0, len(numbers), STEP_DELIVERIES):
            step = numbers[start : start + STEP_DELIVERIES]
            for number in step:
                delivery = self.by_number.get(number) if first <= number <= last else None
                if delivery is not None and (link is None or delivery.link is link):
                    del self.by_number[number]
                    self._settle(delivery, outcome)
            yield len(step)

    def _settle(self, delivery: UnsettledDelivery, outcome: DeliveryOutcome) -> None:
        link = delivery.link
        link.unsettled -= 1
        if outcome is ACCEPT:
            self._traffic.ack += 1
            link.traffic.ack += 1
            delivery.receipt.settle(ACK)
            return
        headers = outcome.headers if link.keeps_outcomes else b""
        if link.keeps_outcomes and outcome.settlement == REQUEUE and not outcome.has_failed:
            headers = join_table([(RELEASES_HEADER, long_field(delivery.releases + 1))]) + headers
        delivery.receipt.settle_with(outcome.settlement, headers)
