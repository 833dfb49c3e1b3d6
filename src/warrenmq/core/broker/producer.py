"""Messages that go to many queues, handed over a few queues at a time."""

from collections.abc import Iterator
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.broker.used_queues import UsedQueues
from warrenmq.core.broker.work import QUEUE_COST
from warrenmq.core.forwarding.proxy.handle import QueueHandle
from warrenmq.core.forwarding.proxy.publishing import Publisher
from warrenmq.core.message.message import Message
from warrenmq.protocols.amqp091.connection.context import ConnectionContext

# A message for up to this many queues is handed to them at once.
DIRECT_QUEUES_MAX: Final = 16


@final
class Fanout:
    """A run of messages with the same queues. Each queue gets them all together, as one batch."""

    def __init__(self, handles: list[QueueHandle], publisher: Publisher) -> None:
        self._handles = handles
        self._publisher = publisher
        self._messages: list[Message] = []
        self._tags: list[int] = []
        self._is_started = False

    def takes(self, handles: list[QueueHandle]) -> bool:
        return not self._is_started and (handles is self._handles or handles == self._handles)

    def add(self, message: Message, handles: list[QueueHandle], tag: i64) -> i64:
        """Returns what the message has cost and will cost."""
        is_routed_anew = handles is not self._handles or not self._messages
        self._messages.append(message)
        self._tags.append(tag)
        return len(handles) * (QUEUE_COST if is_routed_anew else 1)

    def steps(self, session: ConnectionContext, used: UsedQueues) -> Iterator[int]:
        self._is_started = True
        for handle in self._handles:
            self._hand_over(handle, session, used)
            yield QUEUE_COST + len(self._messages)
        self._messages.clear()

    def _hand_over(self, handle: QueueHandle, session: ConnectionContext, used: UsedQueues) -> None:
        used.note(handle).publish += len(self._messages)
        for index, message in enumerate(self._messages):
            handle.publish(message, self._publisher, self._tags[index])
            if handle.congested:
                session.wait_for(handle)
