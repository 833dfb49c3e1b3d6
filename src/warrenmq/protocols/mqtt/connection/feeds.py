"""A connection as the consumer of one queue."""

from collections.abc import Callable
from typing import final

from mypy_extensions import i64, trait

from warrenmq.core.broker.windows import SharedWindow
from warrenmq.core.errors import BrokerError, NotFoundError
from warrenmq.core.forwarding.proxy.consuming import (
    REQUEUE,
    UNLIMITED,
    Receipt,
    Subscriber,
    Subscription,
)
from warrenmq.core.forwarding.proxy.handle import QueueHandle
from warrenmq.core.message.message import Message
from warrenmq.core.queues.control import ConsumerOptions
from warrenmq.protocols.mqtt.connection.client import MqttClient
from warrenmq.protocols.mqtt.filters import MqttSubscription


@trait
class FeedSink:
    def take_queued(
        self, feed: "MqttFeed", message: Message, receipt: Receipt, redelivered: bool
    ) -> None:
        raise NotImplementedError


@final
class MqttFeed(Subscriber):
    def __init__(
        self,
        client: MqttClient,
        sink: FeedSink,
        handle: QueueHandle,
        qos: i64,
        shared: MqttSubscription | None,
    ) -> None:
        self._client = client
        self._sink = sink
        self.handle = handle
        # 0, or 1 for a queue whose messages the client acknowledges.
        self.qos = qos
        # The one subscription of a queue that a group shares. None for a session's own queue.
        self.shared = shared
        self.traffic = client.broker.statistics.of_queue(handle.queue)
        self.unacked: i64 = 0
        self._subscription: Subscription | None = None
        self._window: _FeedWindow | None = None

    def open(self, done: Callable[[BrokerError | None], None]) -> None:
        """A session's queue takes one connection at a time, which keeps its messages in order."""
        options = ConsumerOptions("mqtt", exclusive=self.shared is None, no_ack=self.qos == 0)
        self._subscription = self.handle.subscribe(self, options, done)

    def start(self) -> None:
        subscription = self._subscription
        if subscription is not None and self._window is None:
            window = self._window = _FeedWindow(self)
            self._client.broker.windows.add(window)
            subscription.set_credit(UNLIMITED if self.qos == 0 else self._client.receive_max)

    def settle(self, receipt: Receipt, outcome: i64) -> None:
        receipt.settle(outcome)
        self.unacked -= 1
        subscription = self._subscription
        if subscription is not None and self.qos != 0:
            subscription.set_credit(subscription.credit + 1)

    def resume(self) -> None:
        if self._subscription is not None:
            self._subscription.resume()

    def close(self, done: Callable[[], None]) -> None:
        subscription, window = self._subscription, self._window
        self._subscription = None
        self._window = None
        if window is not None:
            self._client.broker.windows.remove(window)
        if subscription is None:
            done()
        else:
            subscription.cancel(done)

    # What the queue calls. A fault here is the connection's, and must not reach the queue.

    def deliver(self, message: Message, receipt: Receipt, redelivered: bool) -> None:
        self.unacked += 1
        try:
            self._sink.take_queued(self, message, receipt, redelivered)
        except Exception as error:
            receipt.settle(REQUEUE)
            self._client.runtime.fail(error)

    def window_bytes(self) -> i64:
        output, broker = self._client.output, self._client.broker
        if not output.has_room(0):
            return 0
        return broker.windows.share(broker.unsent.of(output.is_reader, 0).used)

    def cancelled(self) -> None:
        error = NotFoundError(f"queue '{self.handle.queue.name}' is deleted or unavailable")
        self._client.runtime.defer(lambda: self._client.fail(error))


@final
class _FeedWindow(SharedWindow):
    def __init__(self, feed: MqttFeed) -> None:
        super().__init__(1)
        self._feed = feed

    def renew(self) -> None:
        self._feed.resume()
