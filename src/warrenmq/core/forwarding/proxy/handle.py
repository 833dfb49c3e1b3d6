"""The interface through which a node uses a queue, wherever its leaders are."""

from collections.abc import Callable
from typing import final

from mypy_extensions import i64

from warrenmq.core.catalog.kinds import HISTORY
from warrenmq.core.catalog.records import Queue
from warrenmq.core.errors import BrokerError
from warrenmq.core.forwarding.proxy.consuming import Receipt, Subscriber, Subscription
from warrenmq.core.forwarding.proxy.publishing import WINDOW_BYTES, Publisher
from warrenmq.core.message.message import Message
from warrenmq.core.message.tables import Field
from warrenmq.core.queues.control import ConsumerOptions, QueueStatus
from warrenmq.core.runtime import Runtime


@final
class Fetched:
    """The answer to a get. The receipt must be settled if there is a message."""

    def __init__(
        self, message: Message | None, receipt: Receipt, redelivered: bool, remaining: int
    ) -> None:
        self.message = message
        self.receipt = receipt
        self.redelivered = redelivered
        self.remaining = remaining


@final
class Picked:
    """A message that was asked for by its id. If it has a receipt, that must be settled."""

    def __init__(
        self, message_id: int, state: str, message: Message | None, receipt: Receipt | None
    ) -> None:
        self.id = message_id
        self.state = state
        self.message = message
        self.receipt = receipt


@final
class Serial:
    """How a publisher that may repeat a message through another node has numbered it."""

    def __init__(self, producer: str, number: int, oldest: int, may_repeat: bool) -> None:
        self.producer = producer
        self.number = number
        # It will never again send a number below this.
        self.oldest = oldest
        self.may_repeat = may_repeat


class QueueHandle:
    """A queue as a client uses it. Calls keep their order, and each `done` is called once."""

    def __init__(self, queue: Queue) -> None:
        self.queue = queue
        self.is_history = queue.kind is HISTORY
        # Too much is unconfirmed: publishers should wait for `when_clear`.
        self.congested = False

    def publish(self, message: Message, publisher: Publisher, tag: i64) -> None:
        """With a tag of 0 the publisher is told nothing."""
        raise NotImplementedError

    def publish_once(
        self, message: Message, publisher: Publisher, tag: i64, serial: Serial
    ) -> None:
        """A queue confirms a number that it has had, and does not take the message again."""
        self.publish(message, publisher, tag)

    def is_idle(self) -> bool:
        """Whether a publish now would start a batch, and not join one."""
        return False

    def flag_as_repeat(self) -> None:
        """Have what was just published delivered as `redelivered`."""
        raise NotImplementedError

    def is_unavailable(self) -> bool:
        """Whether the last refusal came from losing the queue's nodes, not from the queue."""
        raise NotImplementedError

    def when_clear(self, action: Callable[[], None]) -> None:
        raise NotImplementedError

    def inspect(
        self, done: Callable[[QueueStatus | BrokerError], None], renew: bool = False
    ) -> None:
        """With `renew`, this counts as a use for `x-expires`."""
        raise NotImplementedError

    def get(self, done: Callable[[Fetched | BrokerError], None]) -> None:
        raise NotImplementedError

    def purge(self, done: Callable[[int | BrokerError], None]) -> None:
        raise NotImplementedError

    def sync(self, done: Callable[[BrokerError | None], None]) -> None:
        """Wait until every earlier publish and settlement is committed."""
        raise NotImplementedError

    def subscribe(
        self,
        subscriber: Subscriber,
        options: ConsumerOptions,
        done: Callable[[BrokerError | None], None],
    ) -> Subscription:
        """The subscription starts with no credit."""
        raise NotImplementedError

    def subscribe_with(
        self,
        subscriber: Subscriber,
        options: ConsumerOptions,
        arguments: dict[str, Field],
        done: Callable[[BrokerError | None], None],
    ) -> Subscription:
        """With a consumer's arguments, which tell a stream where to start. It may refuse them."""
        return self.subscribe(subscriber, options, done)


class LeaderProxy(QueueHandle):
    """A handle with one leader, whose publishers wait while too much is unconfirmed."""

    def __init__(self, queue: Queue, node_runtime: Runtime) -> None:
        super().__init__(queue)
        self._node_runtime = node_runtime
        self._waiters: list[Callable[[], None]] = []

    def when_clear(self, action: Callable[[], None]) -> None:
        if self.congested:
            self._waiters.append(action)
        else:
            self._node_runtime.defer(action)

    def _check_congestion(self, unconfirmed_bytes: i64) -> None:
        if self.congested and unconfirmed_bytes <= WINDOW_BYTES // 2:
            self.congested = False
            waiters, self._waiters = self._waiters, []
            for action in waiters:
                action()
