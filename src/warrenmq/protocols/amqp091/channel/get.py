"""One basic.get, from the request to the message."""

from typing import final

from warrenmq.core.broker.budget import BudgetRequest
from warrenmq.core.broker.consuming.prefetch import Window
from warrenmq.core.broker.windows import WINDOW_FLOOR_BYTES
from warrenmq.core.errors import BrokerError
from warrenmq.core.forwarding.proxy.consuming import ACK, REQUEUE
from warrenmq.core.forwarding.proxy.handle import Fetched, QueueHandle
from warrenmq.core.queues.rules import RELEASE
from warrenmq.protocols.amqp091.channel.channel import Channel
from warrenmq.protocols.amqp091.codec import methods
from warrenmq.protocols.amqp091.codec.arguments import flag, long, long_long, short_string


@final
class PendingGet:
    """A large message that the node has no room for goes back, and is fetched once there is."""

    def __init__(self, channel: Channel, handle: QueueHandle, no_ack: bool) -> None:
        self._channel = channel
        self._outbox = channel.context.outbox
        self._window = Window(handle, channel.used.note(handle), is_consumer=False)
        self._no_ack = no_ack
        self._request: BudgetRequest | None = None

    def start(self) -> None:
        if self._outbox.is_overrun():
            proceed = self._channel.wait(lambda _: self._fetch())
            self._outbox.when_drained(lambda: proceed(None))
        else:
            self._fetch()

    def _fetch(self) -> None:
        self._window.handle.get(self._channel.wait(self._fetched, if_closed=_requeue))

    def _fetch_into_room(self) -> None:
        if not self._channel.is_open:
            self._withdraw()
            return
        proceed = self._channel.wait(self._send, if_closed=_requeue)

        def answered(answer: Fetched | BrokerError) -> None:
            proceed(answer)
            self._channel.context.runtime.defer(self._withdraw)

        self._window.handle.get(answered)

    def _withdraw(self) -> None:
        if self._request is not None:
            self._request.withdraw()

    def _fetched(self, fetched: Fetched) -> None:
        message = fetched.message
        if (
            message is None
            or message.size <= WINDOW_FLOOR_BYTES
            or self._outbox.has_room_for(message)
        ):
            self._send(fetched)
            return
        fetched.receipt.settle(RELEASE)
        size = message.size
        self._channel.hold_frames()

        def ask() -> None:
            self._request = self._outbox.request_room(size, self._fetch_into_room)

        self._outbox.when_drained(ask)

    def _send(self, fetched: Fetched) -> None:
        channel, message, receipt = self._channel, fetched.message, fetched.receipt
        for traffic in (channel.traffic, self._window.traffic):
            traffic.count_get(0 if message is None else 1, self._no_ack, fetched.redelivered)
        if message is None:
            channel.reply(methods.BASIC_GET_EMPTY, short_string(b""))
            return
        if not self._outbox.is_open:
            receipt.settle(REQUEUE)
            return
        tag = channel.consumers.unacked.next_tag()
        fields = [long_long(tag), flag(fetched.redelivered), message.address]
        fields.append(long(fetched.remaining))
        try:
            self._outbox.message(channel.number, methods.BASIC_GET_OK, b"".join(fields), message)
        except Exception:
            receipt.settle(REQUEUE)
            raise
        queue = self._window.handle.queue
        channel.session.show_delivery(queue, message, fetched.redelivered, channel.number)
        if self._no_ack:
            receipt.settle(ACK)
        else:
            channel.consumers.await_ack(tag, receipt, self._window)


def _requeue(fetched: Fetched) -> None:
    if fetched.message is not None:
        fetched.receipt.settle(REQUEUE)
