"""A channel's consumers, and the path of a delivery from the queue to the socket."""

from collections.abc import Callable, Iterator
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.broker.consuming.byte_window import ByteWindow
from warrenmq.core.broker.consuming.prefetch import Prefetch, Window
from warrenmq.core.broker.consuming.tapped import TappedConsumer
from warrenmq.core.broker.consuming.unacked import Delivery, Unacked
from warrenmq.core.broker.countdown import Countdown
from warrenmq.core.broker.principal import AnswerPending
from warrenmq.core.broker.statistics import Traffic
from warrenmq.core.broker.work import QUEUE_COST, ChannelWork
from warrenmq.core.errors import AccessRefusedError, PreconditionFailedError
from warrenmq.core.forwarding.proxy.consuming import (
    ACK,
    REQUEUE,
    UNLIMITED,
    Receipt,
    Subscriber,
    Subscription,
)
from warrenmq.core.message.message import Message
from warrenmq.core.queues.control import ConsumerOptions
from warrenmq.core.queues.rules import RELEASE
from warrenmq.core.runtime import Timer
from warrenmq.protocols.amqp091.codec.arguments import flag, short_string
from warrenmq.protocols.amqp091.codec.methods import BASIC_CANCEL
from warrenmq.protocols.amqp091.connection.context import ConnectionContext

# Consumer timeouts are looked at this often, and only while something is unacknowledged.
TIMEOUT_CHECK_MS: Final = 1_000


@final
class Consumers:
    def __init__(
        self,
        context: ConnectionContext,
        channel: i64,
        traffic: Traffic,
        work: ChannelWork,
        fail: Callable[[PreconditionFailedError], None],
    ) -> None:
        self.context = context
        self._session = context.session
        self.channel = channel
        self.traffic = traffic
        self.prefetch = Prefetch(context.runtime)
        self.unacked = Unacked(self.prefetch, traffic, work)
        self.by_tag: dict[bytes, Consumer] = {}
        # The consumer of direct replies: its tag, and the name that replies are sent to.
        self.reply_tag: bytes | None = None
        self.reply_name = b""
        self._fail = fail
        self._timer: Timer | None = None
        self.is_closed = False
        # Tags whose cancel notice is held back, or None while notices go out at once.
        self._held_notices: list[bytes] | None = None

    def has(self, tag: bytes) -> bool:
        return tag in self.by_tag or tag == self.reply_tag

    def start(self, consumer: "Consumer") -> None:
        """Let deliveries begin, once consume-ok has been sent."""
        subscription = consumer.subscription
        if subscription is None:
            return
        consumer.is_started = True
        self._follow_taps(consumer)
        options: dict[str, object] = {
            "ack_required": not consumer.no_ack,
            "exclusive": consumer.exclusive,
            "prefetch_count": self.prefetch.consumer_limit,
            "arguments": consumer.arguments,
        }
        queue = consumer.window.handle.queue.name
        self.context.events.consumer_started(self.channel, queue, consumer.tag, options)
        if consumer.no_ack:
            subscription.set_credit(UNLIMITED)
        else:
            self.prefetch.start(consumer.window, subscription)

    def start_replies(self, tag: bytes) -> None:
        encoded, outbox = short_string(tag), self.context.outbox

        def write(message: Message) -> None:
            # There is no queue to hold a reply for a client that has stopped reading.
            if not outbox.is_overrun():
                outbox.count_answer(message.weight)
                outbox.deliver(self.channel, encoded, self.unacked.next_tag(), False, message)
                self.traffic.count_delivery(True, False)

        def receive(message: Message) -> None:
            self.context.runtime.run(lambda: write(message))

        self.reply_tag = tag
        self.reply_name = self._session.broker.replies.open(self._session.vhost, receive)

    def cancel(self, tag: bytes, countdown: Countdown | None) -> None:
        """Its unacknowledged deliveries stay with the channel."""
        if tag == self.reply_tag:
            self._session.broker.replies.close(self._session.vhost, self.reply_name)
            self.reply_tag, self.reply_name = None, b""
            return
        subscription = self._remove(tag)
        if subscription is None:
            return
        if countdown is None:
            subscription.cancel(lambda: None)
        else:
            countdown.expect()
            subscription.cancel(countdown.answer)

    def stop(self) -> None:
        """Deliver nothing more. Telling the queues may take several turns: see `cancel_all`."""
        self.is_closed = True
        self.refuse_deliveries()
        if self.reply_tag is not None:
            self.cancel(self.reply_tag, None)
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def refuse_deliveries(self) -> None:
        for consumer in self.by_tag.values():
            consumer.byte_window.refuse_all()

    def cancel_all(self, countdown: Countdown | None) -> Iterator[int]:
        for tag in list(self.by_tag):
            self.cancel(tag, countdown)
            yield QUEUE_COST

    def follow_taps(self) -> None:
        for consumer in self.by_tag.values():
            self._follow_taps(consumer)

    def _follow_taps(self, consumer: "Consumer") -> None:
        session, queue = self._session, consumer.window.handle.queue

        def sent(message: Message, redelivered: bool) -> None:
            session.show_delivery(queue, message, redelivered, self.channel)

        if consumer.subscription is None:
            return
        if session.broker.router.taps.on_queue(queue):
            consumer.subscription.redirect(TappedConsumer(consumer, self.unacked, sent))
        else:
            consumer.subscription.redirect(consumer)

    def cancel_forbidden(self) -> None:
        """Cancel the consumers of queues that the user may no longer read."""
        for consumer in list(self.by_tag.values()):
            self._cancel_if_forbidden(consumer)

    def _cancel_if_forbidden(self, consumer: "Consumer") -> None:
        if self.by_tag.get(consumer.tag) is not consumer:
            return
        try:
            self._session.check("read", "queue", consumer.window.handle.queue.name)
        except AnswerPending as pending:
            pending.wait(
                lambda: self.context.runtime.defer(lambda: self._cancel_if_forbidden(consumer))
            )
        except AccessRefusedError:
            self.cancel(consumer.tag, None)
            self._notify(consumer.tag)

    def cancelled_by_queue(self, consumer: "Consumer") -> None:
        if self.by_tag.get(consumer.tag) is consumer:
            self._remove(consumer.tag)
            self._notify(consumer.tag)

    def hold_notices(self) -> None:
        """A cancel notice must not overtake consume-ok, or the delete-ok that caused it."""
        if self._held_notices is None:
            self._held_notices = []

    def release_notices(self) -> None:
        held, self._held_notices = self._held_notices, None
        for tag in held or []:
            self._notify(tag)

    def await_ack(self, tag: i64, receipt: Receipt, window: Window) -> None:
        """Call once the delivery has been written, which dates it."""
        self.unacked.add(Delivery(tag, receipt, window, self.context.outbox.batch_ms))
        if self._timer is None:
            self._watch_timeouts()

    def _remove(self, tag: bytes) -> Subscription | None:
        consumer = self.by_tag.pop(tag, None)
        if consumer is None:
            return None
        subscription, consumer.subscription = consumer.subscription, None
        consumer.byte_window.refuse_all()
        self.prefetch.stop(consumer.window)
        if consumer.is_started:
            self.context.events.consumer_ended(self.channel, consumer.window.handle.queue.name, tag)
        return subscription

    def _notify(self, tag: bytes) -> None:
        if self._held_notices is not None:
            self._held_notices.append(tag)
        elif self.context.terms.supports_cancel_notify and not self.is_closed:
            self.context.outbox.method(self.channel, BASIC_CANCEL, short_string(tag) + flag(True))

    def _watch_timeouts(self) -> None:
        self._timer = self.context.runtime.call_later(TIMEOUT_CHECK_MS, self._check_timeouts)

    def _check_timeouts(self) -> None:
        self._timer = None
        exceeded_ms = self._exceeded_timeout()
        if exceeded_ms is not None:
            self._fail(
                PreconditionFailedError(
                    f"delivery acknowledgement on channel {self.channel} timed out. "
                    f"Timeout value used: {exceeded_ms} ms. This timeout value can be configured, "
                    "see consumers doc guide to learn more"
                )
            )
        elif self.unacked.count != 0:
            self._watch_timeouts()

    def _exceeded_timeout(self) -> int | None:
        """Looks at the oldest delivery, and further only for consumers that have a timeout."""
        now_ms = self.context.runtime.clock.now_ms()
        unseen = {
            window
            for window in self.prefetch.running()
            if window.unacked != 0 and self.timeout_of(window) is not None
        }
        is_oldest = True
        for delivery in self.unacked.oldest_first():
            if is_oldest or delivery.window in unseen:
                timeout_ms = self.timeout_of(delivery.window)
                if timeout_ms is not None and now_ms - delivery.sent_ms > timeout_ms:
                    return timeout_ms
                unseen.discard(delivery.window)
                is_oldest = False
            if not unseen:
                break
        return None

    def timeout_of(self, window: Window) -> int | None:
        if window.timeout_ms is not None:
            return window.timeout_ms
        broker = self._session.broker
        of_queue = broker.catalog.settings_of(window.handle.queue).consumer_timeout_ms
        return broker.settings.consumer_timeout if of_queue is None else of_queue


@final
class Consumer(Subscriber):
    def __init__(
        self,
        consumers: Consumers,
        tag: bytes,
        window: Window,
        options: ConsumerOptions,
        arguments: bytes,
    ) -> None:
        self._consumers = consumers
        context = consumers.context
        self._runtime = context.runtime
        self._outbox = context.outbox
        self._encoded_tag = short_string(tag)
        self.tag = tag
        self.no_ack = options.no_ack
        self.exclusive = options.exclusive
        self.arguments = arguments
        self.window = window
        self.byte_window = ByteWindow(
            context.runtime,
            context.session.broker.windows,
            context.outbox,
            window.handle,
            self._resume,
        )
        self.subscription: Subscription | None = None
        self.is_started = False

    # What the queue calls. A fault here is the connection's, and must not reach the queue.

    def deliver(self, message: Message, receipt: Receipt, redelivered: bool) -> None:
        consumers, window = self._consumers, self.byte_window
        try:
            if message.weight > window.size and not window.admits(message):
                consumers.prefetch.released(self.window)
                receipt.settle(RELEASE)
                return
            window.used += message.weight
            tag = consumers.unacked.next_tag()
            self._outbox.deliver(consumers.channel, self._encoded_tag, tag, redelivered, message)
            consumers.traffic.count_delivery(self.no_ack, redelivered)
            self.window.traffic.count_delivery(self.no_ack, redelivered)
            if self.no_ack:
                receipt.settle(ACK)
            else:
                consumers.prefetch.delivered(self.window)
                consumers.await_ack(tag, receipt, self.window)
        except Exception as error:
            # Those that follow go back too, so that none overtakes this one.
            window.refuse_all()
            receipt.settle(REQUEUE)
            self._runtime.fail(error)

    def window_bytes(self) -> i64:
        try:
            return self.byte_window.next_size()
        except Exception as error:
            self._runtime.fail(error)
            return 0

    def cancelled(self) -> None:
        self._runtime.run(lambda: self._consumers.cancelled_by_queue(self))

    def credit_wanted(self) -> None:
        self._runtime.run(lambda: self._consumers.prefetch.wanted(self.window))

    def credit_returned(self) -> None:
        self._runtime.run(lambda: self._consumers.prefetch.returned(self.window))

    def _resume(self) -> None:
        if self.subscription is not None:
            self.subscription.resume()
