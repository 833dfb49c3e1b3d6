"""What stands in for a consumer while its queue is tapped, so that no other delivery has to ask."""

from collections.abc import Callable
from typing import final

from mypy_extensions import i64

from warrenmq.core.broker.consuming.unacked import Unacked
from warrenmq.core.forwarding.proxy.consuming import Receipt, Subscriber
from warrenmq.core.message.message import Message


@final
class TappedConsumer(Subscriber):
    def __init__(
        self, consumer: Subscriber, unacked: Unacked, sent: Callable[[Message, bool], None]
    ) -> None:
        self._consumer = consumer
        self._unacked = unacked
        self._sent = sent

    def deliver(self, message: Message, receipt: Receipt, redelivered: bool) -> None:
        last_tag = self._unacked.last_tag
        self._consumer.deliver(message, receipt, redelivered)
        # A message for which there was no room has gone back without a tag.
        if self._unacked.last_tag != last_tag:
            self._sent(message, redelivered)

    def window_bytes(self) -> i64:
        return self._consumer.window_bytes()

    def cancelled(self) -> None:
        self._consumer.cancelled()

    def credit_wanted(self) -> None:
        self._consumer.credit_wanted()

    def credit_returned(self) -> None:
        self._consumer.credit_returned()
