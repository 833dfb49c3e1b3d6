"""A link that reads a queue or a stream: the path of a delivery, and draining."""

from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.broker.consuming.byte_window import ByteWindow
from warrenmq.core.broker.countdown import Countdown
from warrenmq.core.catalog.kinds import STREAM
from warrenmq.core.catalog.wording import queue_name
from warrenmq.core.errors import BrokerError
from warrenmq.core.forwarding.proxy.consuming import REQUEUE, Receipt, Subscription
from warrenmq.core.forwarding.proxy.handle import QueueHandle
from warrenmq.core.message.amqp10.content import MessageContent
from warrenmq.core.message.amqp10.encoder import releases_of
from warrenmq.core.message.message import Message
from warrenmq.core.queues.control import ConsumerOptions, QueueStatus
from warrenmq.core.queues.rules import RELEASE
from warrenmq.protocols.amqp10.codec import errors, frames
from warrenmq.protocols.amqp10.codec.errors import LINK, ConditionError
from warrenmq.protocols.amqp10.filters.expressions import Expression
from warrenmq.protocols.amqp10.links.outgoing import OutgoingLink
from warrenmq.protocols.amqp10.links.state import LinkState
from warrenmq.protocols.amqp10.session.transmitter import Transmitter

# A drain asks its queue again this often, while that has messages which it does not send. They
# may be on their way from disk, or wait for a commit.
_DRAIN_AGAIN_MS: Final = 10
# After this many such answers in a row they are taken to be for other consumers.
_DRAIN_TRIES_MAX: Final = 100


@final
class ConsumingLink(OutgoingLink):
    def __init__(
        self,
        state: LinkState,
        transmitter: Transmitter,
        handle: QueueHandle,
        options: ConsumerOptions,
        condition: Expression | None,
        filters: dict[object, object],
    ) -> None:
        super().__init__(state, transmitter)
        self.handle = handle
        self.options = options
        # For listings.
        self.filters = filters
        self.subscription: Subscription | None = None
        self._condition = condition
        self._context = transmitter.context
        self._encoder = transmitter.context.service.encoder
        state.reads_stream = handle.queue.kind is STREAM
        self._window = ByteWindow(
            self._context.runtime, self._context.broker.windows, transmitter, handle, self._resume
        )
        self._is_started = False
        # What the client waits for a flow about.
        self._is_draining = self._wants_echo = False
        self._is_asking = False
        # Counts the client's flows, as an answer to a question from before the last says nothing.
        self._flows = 0
        self._fruitless_tries = 0

    def start(self) -> None:
        """Once the attach has been answered."""
        self._is_started = True
        details: dict[str, object] = {"ack_required": not self.options.no_ack, "exclusive": False}
        self._context.events.consumer_started(
            self.transmitter.channel, self.handle.queue.name, self.options.tag.encode(), details
        )

    def credit_changed(self, drain: bool, echo: bool) -> None:
        self._flows += 1
        self._fruitless_tries = 0
        self._is_draining = drain
        self._wants_echo |= echo
        self._pass_credit_on()
        self._ask_queue()

    def check_access(self) -> None:
        self._context.session.check("read", "queue", self.handle.queue.name)

    def close(self, countdown: Countdown | None) -> None:
        subscription, self.subscription = self.subscription, None
        self._window.refuse_all()
        if subscription is not None and countdown is not None:
            countdown.expect()
            subscription.cancel(countdown.answer)
        elif subscription is not None:
            subscription.cancel(lambda: None)
        super().close(countdown)
        if self._is_started:
            self._context.events.consumer_ended(
                self.transmitter.channel, self.handle.queue.name, self.options.tag.encode()
            )

    # What the queue calls. A fault here is the connection's, and must not reach the queue.

    def accepts(self, message: Message) -> bool:
        try:
            condition = self._condition
            return condition is None or condition.evaluate(MessageContent(message)) is True
        except Exception as error:
            self._context.runtime.fail(error)
            return False

    def deliver(self, message: Message, receipt: Receipt, redelivered: bool) -> None:
        state, transmitter, window = self.state, self.transmitter, self._window
        try:
            if message.weight > window.size and not window.admits(message):
                receipt.settle(RELEASE)
                self._pass_credit_on()
                return
            window.used += message.weight
            encoder = self._encoder
            rest = encoder.split(message, redelivered)
            if 0 < state.message_max < len(encoder.head) + len(rest):
                self._refuse_size(len(encoder.head) + len(rest), receipt)
                return
            releases = releases_of(message) if redelivered and state.keeps_outcomes else 0
            transmitter.transfer(state, encoder.head, rest, receipt, releases)
            is_settled = state.send_mode == frames.SETTLED
            transmitter.traffic.count_delivery(is_settled, redelivered)
            state.traffic.count_delivery(is_settled, redelivered)
            if self._context.broker.router.taps.is_any_on:
                session = self._context.session
                session.show_delivery(self.handle.queue, message, redelivered, transmitter.channel)
        except Exception as error:
            # Those that follow go back too, so that none overtakes this one.
            window.refuse_all()
            receipt.settle(REQUEUE)
            self._context.runtime.fail(error)

    def window_bytes(self) -> i64:
        try:
            return self._window.next_size()
        except Exception as error:
            self._context.runtime.fail(error)
            return 0

    def cancelled(self) -> None:
        self.subscription = None
        self._context.runtime.defer(self._queue_lost)

    def _resume(self) -> None:
        if self.subscription is not None:
            self.subscription.resume()

    def _pass_credit_on(self) -> None:
        if self.subscription is not None:
            self.subscription.set_credit(self.state.credit)

    def _refuse_size(self, size: i64, receipt: Receipt) -> None:
        """The return counts, so that a delivery limit can end a message that nobody takes."""
        self._window.refuse_all()
        receipt.settle(REQUEUE)
        error = errors.too_large(size, self.state.message_max)
        self._context.runtime.defer(lambda: self.state.fail(error))

    def _queue_lost(self) -> None:
        queue = self.handle.queue
        subject = queue_name(queue.vhost, queue.name)
        if queue.id in self._context.broker.catalog.queues_by_id:
            self.state.fail(ConditionError(LINK, errors.ILLEGAL_STATE, f"{subject} is unavailable"))
        else:
            self.state.fail(ConditionError(LINK, errors.RESOURCE_DELETED, f"{subject} is deleted"))

    # A queue answers after it has sent what it can, and says how much it still has.

    def _ask_queue(self) -> None:
        subscription, runtime = self.subscription, self._context.runtime
        if subscription is None or self._is_asking or not (self._is_draining or self._wants_echo):
            return
        self._is_asking = True
        flows, delivered = self._flows, self.state.delivery_count

        def answered(status: QueueStatus | BrokerError) -> None:
            runtime.defer(lambda: self._answered(status, flows, delivered))

        if self._is_draining:
            subscription.when_exhausted(lambda: self.handle.inspect(answered))
        else:
            self.handle.inspect(answered)

    def _answered(self, status: QueueStatus | BrokerError, flows: int, delivered: int) -> None:
        self._is_asking = False
        if self.subscription is None:
            return
        available = status.ready if isinstance(status, QueueStatus) else 0
        if self.state.reads_stream:
            available = 0
        if flows != self._flows:
            self._ask_queue()
        elif not (self._is_draining and available and self._may_get_more(status, delivered)):
            self.report(self._is_draining, available)
            self._is_draining = self._wants_echo = False
            self._pass_credit_on()
        elif self.transmitter.is_behind():
            self.transmitter.when_drained(self._ask_queue)
        elif self._fruitless_tries == 0:
            self._ask_queue()
        else:
            self._context.runtime.call_later(_DRAIN_AGAIN_MS, self._ask_queue)

    def _may_get_more(self, status: QueueStatus | BrokerError, delivered: int) -> bool:
        active = status.active_consumers if isinstance(status, QueueStatus) else []
        if self.state.credit == 0 or (active and self.options.tag not in active):
            return False
        has_moved = delivered != self.state.delivery_count or self.transmitter.is_behind()
        self._fruitless_tries = 0 if has_moved else self._fruitless_tries + 1
        # A window that refuses is waiting for the node to have room.
        return self._fruitless_tries < _DRAIN_TRIES_MAX or self._window.size <= 0
