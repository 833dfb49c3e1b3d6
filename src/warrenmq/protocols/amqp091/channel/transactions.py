"""What a transactional channel has done since its last commit."""

from typing import final

from mypy_extensions import i64

from warrenmq.core.broker.consuming.unacked import Delivery
from warrenmq.core.broker.countdown import Countdown
from warrenmq.core.broker.routes import RoutedMessage
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.forwarding.proxy.publishing import Publisher


@final
class ChannelTransaction:
    def __init__(self) -> None:
        self.publishes: list[RoutedMessage] = []
        # The flag of each of them.
        self.mandatory: list[bool] = []
        # Each with its outcome.
        self.settlements: list[tuple[Delivery, int]] = []
        self.weight: i64 = 0

    def add(self, publish: RoutedMessage, mandatory: bool) -> None:
        self.weight += publish.message.weight
        self.publishes.append(publish)
        self.mandatory.append(mandatory)


@final
class Commit(Publisher):
    """Collects the queues' answers to a transaction's messages."""

    def __init__(self, countdown: Countdown) -> None:
        self._countdown = countdown

    def confirm(self, tag: i64, accepted: bool) -> None:
        error = None if accepted else PreconditionFailedError("partial tx completion")
        self._countdown.answer(error)
