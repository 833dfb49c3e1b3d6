"""A consumer that has a tag and a prefetch, as in AMQP 0-9-1 and STOMP."""

from mypy_extensions import i64

from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.consuming.byte_window import ByteWindow, WindowedOutput
from warrenmq.core.broker.consuming.prefetch import Prefetch, Window
from warrenmq.core.broker.consuming.tapped import TappedConsumer
from warrenmq.core.broker.consuming.unacked import Unacked
from warrenmq.core.broker.countdown import Countdown
from warrenmq.core.broker.events.clients import ClientEvents
from warrenmq.core.broker.principal import AnswerPending
from warrenmq.core.broker.session import VhostSession
from warrenmq.core.errors import AccessRefusedError
from warrenmq.core.forwarding.proxy.consuming import (
    REQUEUE,
    UNLIMITED,
    Receipt,
    Subscriber,
    Subscription,
)
from warrenmq.core.message.message import Message
from warrenmq.core.queues.rules import RELEASE
from warrenmq.core.runtime import Runtime


class TaggedConsumer(Subscriber):
    """All but the usual case of `deliver`, which each protocol writes out to save a call."""

    def __init__(
        self,
        runtime: Runtime,
        session: VhostSession,
        events: ClientEvents,
        output: WindowedOutput,
        channel: i64,
        prefetch: Prefetch,
        unacked: Unacked,
        tag: bytes,
        window: Window,
        no_ack: bool,
    ) -> None:
        self._runtime = runtime
        self._session = session
        self._events = events
        self._channel = channel
        self._prefetch = prefetch
        self.unacked = unacked
        self.tag = tag
        self.window = window
        self.no_ack = no_ack
        self.exclusive = False
        # As a table, for listings and events.
        self.arguments = b""
        self.subscription: Subscription | None = None
        # Until it is cancelled, from either side.
        self.is_running = True
        self._is_started = False
        self.byte_window = ByteWindow(
            runtime, session.broker.windows, output, window.handle, self._resume
        )

    # What each protocol adds.

    def _unlist(self) -> None:
        """It has ended, so its tag is free."""
        raise NotImplementedError

    def _report_end(self) -> None:
        """Tell the client, which has not asked for it."""
        raise NotImplementedError

    # What its channel calls.

    def start(self) -> None:
        """Let deliveries begin. None comes before the end of this batch, so an answer leads."""
        subscription = self.subscription
        if subscription is None:
            return
        self._is_started = True
        self.follow_taps()
        options: dict[str, object] = {
            "ack_required": not self.no_ack,
            "exclusive": self.exclusive,
            "prefetch_count": self._prefetch.consumer_limit,
            "arguments": self.arguments,
        }
        self._events.consumer_started(self._channel, self._queue_name(), self.tag, options)
        if self.no_ack:
            subscription.set_credit(UNLIMITED)
        else:
            self._prefetch.start(self.window, subscription)

    def cancel(self, countdown: Countdown | None) -> None:
        """Its deliveries stay unacknowledged."""
        subscription = self._end()
        if subscription is None:
            return
        if countdown is None:
            subscription.cancel(lambda: None)
        else:
            countdown.expect()
            subscription.cancel(countdown.answer)

    def cancel_if_forbidden(self) -> None:
        if not self.is_running:
            return
        try:
            self._session.check("read", "queue", self._queue_name())
        except AnswerPending as pending:
            pending.wait(lambda: self._runtime.defer(self.cancel_if_forbidden))
        except AccessRefusedError:
            self.cancel(None)
            self._report_end()

    def follow_taps(self) -> None:
        if self.subscription is None:
            return
        if self._session.broker.router.taps.on_queue(self.window.handle.queue):
            self.subscription.redirect(TappedConsumer(self, self.unacked, self._show))
        else:
            self.subscription.redirect(self)

    # What the queue calls. A fault here is the connection's, and must not reach the queue.

    def window_bytes(self) -> i64:
        try:
            return self.byte_window.next_size()
        except Exception as error:
            self._runtime.fail(error)
            return 0

    def cancelled(self) -> None:
        self._runtime.run(self._cancelled_by_queue)

    def credit_wanted(self) -> None:
        self._runtime.run(lambda: self._prefetch.wanted(self.window))

    def credit_returned(self) -> None:
        self._runtime.run(lambda: self._prefetch.returned(self.window))

    # The other cases of `deliver`.

    def _release(self, receipt: Receipt) -> None:
        """There is no room for the message, which goes back unseen."""
        self._prefetch.released(self.window)
        receipt.settle(RELEASE)

    def _fail_delivery(self, receipt: Receipt, error: Exception) -> None:
        # Those that follow go back too, so that none overtakes this one.
        self.byte_window.refuse_all()
        receipt.settle(REQUEUE)
        self._runtime.fail(error)

    def _cancelled_by_queue(self) -> None:
        if self.is_running:
            self._end()
            self._report_end()

    def _end(self) -> Subscription | None:
        if not self.is_running:
            return None
        self.is_running = False
        self._unlist()
        subscription, self.subscription = self.subscription, None
        self.byte_window.refuse_all()
        self._prefetch.stop(self.window)
        if self._is_started:
            self._events.consumer_ended(self._channel, self._queue_name(), self.tag)
        return subscription

    def _show(self, message: Message, redelivered: bool) -> None:
        self._session.show_delivery(self.window.handle.queue, message, redelivered, self._channel)

    def _resume(self) -> None:
        if self.subscription is not None:
            self.subscription.resume()

    def _queue_name(self) -> str:
        return self.window.handle.queue.name


def ack_timeout_ms(broker: Broker, window: Window) -> int | None:
    """The consumer's own, or else its queue's, or else the node's."""
    if window.timeout_ms is not None:
        return window.timeout_ms
    of_queue = broker.catalog.settings_of(window.handle.queue).consumer_timeout_ms
    return broker.settings.consumer_timeout if of_queue is None else of_queue
