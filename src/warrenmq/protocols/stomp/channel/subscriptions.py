"""A connection's subscriptions, and the path of a delivery from the queue to the socket."""

from collections.abc import Iterator
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.broker.consuming.consumer import TaggedConsumer, ack_timeout_ms
from warrenmq.core.broker.consuming.prefetch import Prefetch, Window
from warrenmq.core.broker.consuming.unacked import Delivery, Unacked
from warrenmq.core.broker.countdown import Countdown
from warrenmq.core.broker.work import QUEUE_COST
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.forwarding.proxy.consuming import (
    ACK,
    REQUEUE,
    Receipt,
)
from warrenmq.core.forwarding.proxy.handle import QueueHandle
from warrenmq.core.message.message import Message
from warrenmq.core.runtime import Timer
from warrenmq.protocols.stomp.channel.context import CHANNEL, ChannelContext
from warrenmq.protocols.stomp.channel.messages import MessageWriter
from warrenmq.protocols.stomp.codec.errors import shown
from warrenmq.protocols.stomp.codec.frames import error_frame

# RabbitMQ's consumer tags: one of these, and the subscription's id or else its destination.
BY_ID: Final = b"T_"
BY_DESTINATION: Final = b"Q_"
# Between the consumer tag, the session and the delivery tag in a message's id.
ID_SEPARATOR: Final = b"@@"
# A consumer timeout is looked at this often, and only while something is unacknowledged.
TIMEOUT_CHECK_MS: Final = 1_000


@final
class Subscriptions:
    def __init__(self, context: ChannelContext) -> None:
        self.context = context
        self.prefetch = Prefetch(context.runtime)
        self.by_tag: dict[bytes, StompSubscription] = {}
        self.last_tag: i64 = 0
        # That of the subscription to direct replies, which has no queue.
        self.reply_tag = b""

    def listed(self) -> list["StompSubscription"]:
        return list(self.by_tag.values())

    def has(self, tag: bytes) -> bool:
        return tag in self.by_tag or tag == self.reply_tag

    def temp_queue(self, destination: bytes) -> bytes:
        """The name of the queue behind it. Empty if there is none yet."""
        subscription = self.by_tag.get(BY_ID + destination)
        return b"" if subscription is None else subscription.window.handle.queue.name.encode()

    def writer_for(self, tag: bytes, is_acknowledged: bool) -> MessageWriter:
        terms = self.context.terms
        return MessageWriter(
            self.context.output,
            tag[len(BY_ID) :] if tag.startswith(BY_ID) else None,
            ID_SEPARATOR.join([tag, terms.session_id.encode(), b""]),
            is_acknowledged and terms.version == "1.2",
        )

    def start_replies(self, tag: bytes) -> None:
        context, writer = self.context, self.writer_for(tag, False)

        def write(message: Message) -> None:
            # There is no queue to hold a reply for a client that has stopped reading.
            if context.paced.takes_deliveries and context.output.has_slack():
                self.last_tag += 1
                writer.write(message, self.last_tag, False)
                context.traffic.count_delivery(True, False)

        def receive(message: Message) -> None:
            context.runtime.run(lambda: write(message))

        self.reply_tag = tag
        context.reply_name = context.session.broker.replies.open(context.session.vhost, receive)

    def stop_replies(self) -> None:
        context = self.context
        if self.reply_tag:
            context.session.broker.replies.close(context.session.vhost, context.reply_name)
            self.reply_tag = context.reply_name = b""

    def refuse_deliveries(self) -> None:
        for subscription in self.by_tag.values():
            subscription.byte_window.refuse_all()

    def cancel_all(self, countdown: Countdown | None) -> Iterator[int]:
        self.stop_replies()
        for subscription in self.listed():
            subscription.cancel(countdown)
            yield QUEUE_COST


@final
class StompSubscription(TaggedConsumer):
    """One SUBSCRIBE. It has its own unacknowledged deliveries, as a cumulative ACK is only its."""

    def __init__(
        self, owner: Subscriptions, tag: bytes, handle: QueueHandle, ack_mode: bytes
    ) -> None:
        context = owner.context
        self._owner = owner
        self._context = context
        self.is_cumulative = ack_mode == b"client"
        no_ack = ack_mode == b"auto"
        self._writer = owner.writer_for(tag, not no_ack)
        # Lower ones belong to an earlier subscription with the same id.
        self.first_tag = owner.last_tag + 1
        # The pattern of a `/topic/` destination, from which a durable one's queue is named.
        self.topic: bytes | None = None
        self._timer: Timer | None = None
        super().__init__(
            context.runtime,
            context.session,
            context.events,
            context.paced,
            CHANNEL,
            owner.prefetch,
            Unacked(owner.prefetch, context.traffic, context.work),
            tag,
            Window(handle, context.used.note(handle), True),
            no_ack,
        )
        owner.by_tag[tag] = self

    def start(self) -> None:
        if self._context.paced.takes_deliveries:
            super().start()

    def requeue_all(self) -> Iterator[int]:
        """Follows `cancel`, as its deliveries can no longer be acknowledged."""
        if self.unacked.count != 0:
            yield from self.unacked.settle_each(self.unacked.take_through(0), REQUEUE)
            yield QUEUE_COST

    def timeout_ms(self) -> int | None:
        return ack_timeout_ms(self._context.session.broker, self.window)

    def deliver(self, message: Message, receipt: Receipt, redelivered: bool) -> None:
        owner, context, window = self._owner, self._context, self.byte_window
        try:
            if message.weight > window.size and not window.admits(message):
                self._release(receipt)
                return
            window.used += message.weight
            owner.last_tag += 1
            tag = self.unacked.last_tag = owner.last_tag
            self._writer.write(message, tag, redelivered)
            context.traffic.count_delivery(self.no_ack, redelivered)
            self.window.traffic.count_delivery(self.no_ack, redelivered)
            if self.no_ack:
                receipt.settle(ACK)
                return
            owner.prefetch.delivered(self.window)
            self.unacked.add(Delivery(tag, receipt, self.window, context.runtime.now_ms()))
            if self._timer is None:
                self._watch_timeout()
        except Exception as error:
            self._fail_delivery(receipt, error)

    def _unlist(self) -> None:
        del self._owner.by_tag[self.tag]
        if self._timer is not None:
            self._timer.cancel()

    def _report_end(self) -> None:
        self._context.work.run_soon(self.requeue_all())
        if self._context.requests.is_open:
            detail = (
                "The server has canceled a subscription.\n"
                f'No more messages will be delivered for "{described(self.tag)}".\n'
            )
            subject = {b"subscription": self.tag[len(BY_ID) :]}
            frame = error_frame(b"Server cancelled subscription", detail.encode(), subject)
            self._context.output.answer(frame)

    def _watch_timeout(self) -> None:
        self._timer = self._context.runtime.call_later(TIMEOUT_CHECK_MS, self._check_timeout)

    def _check_timeout(self) -> None:
        self._timer = None
        oldest, timeout_ms = next(self.unacked.oldest_first(), None), self.timeout_ms()
        if oldest is None:
            return
        if timeout_ms is None or self._context.runtime.now_ms() - oldest.sent_ms <= timeout_ms:
            self._watch_timeout()
            return
        error = PreconditionFailedError(
            f"delivery acknowledgement on channel {CHANNEL} timed out. "
            f"Timeout value used: {timeout_ms} ms"
        )
        self._context.fail(error, None)


def described(tag: bytes) -> str:
    kind = "id" if tag.startswith(BY_ID) else "destination"
    return f"{kind}='{shown(tag[len(BY_ID) :])}'"
