"""A channel's consumers, and the path of a delivery from the queue to the socket."""

from collections.abc import Callable, Iterator
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.broker.consuming.consumer import TaggedConsumer, ack_timeout_ms
from warrenmq.core.broker.consuming.prefetch import Prefetch, Window
from warrenmq.core.broker.consuming.unacked import Delivery, Unacked
from warrenmq.core.broker.countdown import Countdown
from warrenmq.core.broker.statistics import Traffic
from warrenmq.core.broker.work import QUEUE_COST, ChannelWork
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.forwarding.proxy.consuming import (
    ACK,
    Receipt,
)
from warrenmq.core.message.message import Message
from warrenmq.core.queues.control import ConsumerOptions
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
        consumer = self.by_tag.get(tag)
        if consumer is not None:
            consumer.cancel(countdown)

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
            consumer.follow_taps()

    def cancel_forbidden(self) -> None:
        """Cancel the consumers of queues that the user may no longer read."""
        for consumer in list(self.by_tag.values()):
            consumer.cancel_if_forbidden()

    def hold_notices(self) -> None:
        """A cancel notice must not overtake consume-ok, or the delete-ok that caused it."""
        if self._held_notices is None:
            self._held_notices = []

    def release_notices(self) -> None:
        held, self._held_notices = self._held_notices, None
        for tag in held or []:
            self.notify_cancelled(tag)

    def await_ack(self, tag: i64, receipt: Receipt, window: Window) -> None:
        """Call once the delivery has been written, which dates it."""
        self.unacked.add(Delivery(tag, receipt, window, self.context.outbox.batch_ms))
        if self._timer is None:
            self._watch_timeouts()

    def notify_cancelled(self, tag: bytes) -> None:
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
        return ack_timeout_ms(self._session.broker, window)


@final
class Consumer(TaggedConsumer):
    def __init__(
        self,
        consumers: Consumers,
        tag: bytes,
        window: Window,
        options: ConsumerOptions,
        arguments: bytes,
    ) -> None:
        context = consumers.context
        self._consumers = consumers
        self._outbox = context.outbox
        self._encoded_tag = short_string(tag)
        super().__init__(
            context.runtime,
            context.session,
            context.events,
            context.outbox,
            consumers.channel,
            consumers.prefetch,
            consumers.unacked,
            tag,
            window,
            options.no_ack,
        )
        self.exclusive = options.exclusive
        self.arguments = arguments

    def deliver(self, message: Message, receipt: Receipt, redelivered: bool) -> None:
        consumers, window = self._consumers, self.byte_window
        try:
            if message.weight > window.size and not window.admits(message):
                self._release(receipt)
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
            self._fail_delivery(receipt, error)

    def _unlist(self) -> None:
        del self._consumers.by_tag[self.tag]

    def _report_end(self) -> None:
        self._consumers.notify_cancelled(self.tag)
