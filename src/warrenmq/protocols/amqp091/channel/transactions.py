"""What a transactional channel has done since its last commit."""

from typing import final

from mypy_extensions import i64

from warrenmq.core.broker.countdown import Countdown
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.forwarding.proxy.handle import QueueHandle
from warrenmq.core.forwarding.proxy.publishing import Publisher
from warrenmq.core.message.message import Message
from warrenmq.protocols.amqp091.channel.unacked import Delivery


@final
class PendingPublish:
    """A message and where it goes, as routed when it was published."""

    def __init__(
        self, message: Message, handles: list[QueueHandle], replies: list[bytes], mandatory: bool
    ) -> None:
        self.message = message
        self.handles = handles
        # The names of channels that wait for direct replies.
        self.replies = replies
        self.mandatory = mandatory


@final
class ChannelTransaction:
    def __init__(self) -> None:
        self.publishes: list[PendingPublish] = []
        # Each with its outcome.
        self.settlements: list[tuple[Delivery, int]] = []
        self.weight: i64 = 0

    def add(self, publish: PendingPublish) -> None:
        self.weight += publish.message.weight
        self.publishes.append(publish)


@final
class Commit(Publisher):
    """Collects the queues' answers to a transaction's messages."""

    def __init__(self, countdown: Countdown) -> None:
        self._countdown = countdown

    def confirm(self, tag: i64, accepted: bool) -> None:
        error = None if accepted else PreconditionFailedError("partial tx completion")
        self._countdown.answer(error)
