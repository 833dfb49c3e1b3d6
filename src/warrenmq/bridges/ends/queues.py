"""A message's path out of and into this cluster's queues, with no frames in between."""

from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from warrenmq.bridges.pump import NACKED, MessageSink, MessageSource, Transit, no_queue_at
from warrenmq.core.broker.intake import Intake
from warrenmq.core.broker.principal import AnswerPending
from warrenmq.core.broker.producer import Producer
from warrenmq.core.broker.session import VhostSession
from warrenmq.core.broker.statistics import Traffic
from warrenmq.core.broker.throttle import Throttle
from warrenmq.core.broker.used_queues import UsedQueues
from warrenmq.core.broker.windows import SharedWindow
from warrenmq.core.broker.work import ChannelWork, WorkQueue
from warrenmq.core.errors import AccessRefusedError, BrokerError
from warrenmq.core.forwarding.proxy.consuming import (
    ACK,
    UNLIMITED,
    Receipt,
    Subscriber,
    Subscription,
)
from warrenmq.core.forwarding.proxy.handle import QueueHandle
from warrenmq.core.forwarding.proxy.publishing import NO_CONFIRMS, Publisher
from warrenmq.core.message.message import Message
from warrenmq.core.queues.rules import RELEASE
from warrenmq.core.runtime import Deferred, Runtime

# How often a sink that an alarm holds looks whether it is over.
_ALARM_POLL_MS: Final = 100


@final
class LocalSource(MessageSource):
    """A consumer of a queue in this cluster."""

    def __init__(
        self,
        runtime: Runtime,
        session: VhostSession,
        handle: QueueHandle,
        traffic: Traffic,
        prefetch: i64,
        on_cancelled: Callable[[], None],
    ) -> None:
        super().__init__()
        self.runtime = runtime
        self.handle = handle
        self.on_cancelled = on_cancelled
        self.subscriber: Subscriber = _BridgeSubscriber(self)
        self.subscription: Subscription | None = None
        self._session = session
        self._taps = session.broker.router.taps
        self._windows = session.broker.windows
        self._window = _BridgeWindow(self)
        self._traffic = traffic
        self._queue_traffic = session.broker.statistics.of_queue(handle.queue)
        self._prefetch: i64 = UNLIMITED if prefetch == 0 else prefetch
        self._granting = Deferred(runtime, self.grant)
        self._delivered: i64 = 0
        self._delivered_at_window: i64 = 0
        self._unacked: i64 = 0
        # All that are open, among some that are not.
        self._receipts: list[Receipt] = []
        self._is_paused = False
        self._is_closed = False
        self._windows.add(self._window)

    def grant(self) -> None:
        if self.subscription is not None:
            self.subscription.set_credit(max(0, self._prefetch - self._unacked))

    def deliver(self, message: Message, receipt: Receipt, redelivered: bool) -> None:
        if len(self._receipts) > 2 * self._unacked + 64:
            self._receipts = [each for each in self._receipts if each.is_open()]
        self._receipts.append(receipt)
        self._delivered += 1
        self._unacked += 1
        self._traffic.count_delivery(False, redelivered)
        self._queue_traffic.count_delivery(False, redelivered)
        if self._taps.is_any_on:
            self._session.show_delivery(self.handle.queue, message, redelivered, 1)
        if self.pump is not None:
            self.pump.take(Transit(message, self._delivered, receipt), redelivered)

    def ack(self, transit: Transit) -> None:
        if transit.receipt is not None:
            transit.receipt.settle(ACK)
        self._unacked -= 1
        self._traffic.ack += 1
        self._queue_traffic.ack += 1
        self._granting.request()

    def set_paused(self, is_paused: bool) -> None:
        self._is_paused = is_paused
        if is_paused and self.subscription is not None:
            self.subscription.pause()
        self.renew_window()

    def renew_window(self) -> None:
        if not self._is_paused and self.subscription is not None:
            self.subscription.resume()

    def window_bytes(self) -> i64:
        is_busy = self._delivered != self._delivered_at_window and not self._is_closed
        self._delivered_at_window = self._delivered
        share = self._windows.share(0)
        return max(share, self._windows.busy_share(self._window, 0)) if is_busy else share

    def close(self) -> None:
        """What it holds goes back uncounted, or an outage would use up a delivery limit."""
        self._is_closed = True
        self._windows.remove(self._window)
        subscription, self.subscription = self.subscription, None
        if subscription is not None:
            subscription.cancel(lambda: None)
        for receipt in self._receipts:
            receipt.settle(RELEASE)
        self._receipts.clear()


@final
class _BridgeSubscriber(Subscriber):
    """What the queue calls. A fault here is the bridge's, and must not reach the queue."""

    def __init__(self, source: LocalSource) -> None:
        self._source = source

    def deliver(self, message: Message, receipt: Receipt, redelivered: bool) -> None:
        try:
            self._source.deliver(message, receipt, redelivered)
        except Exception as error:
            self._source.runtime.fail(error)

    def window_bytes(self) -> i64:
        return self._source.window_bytes()

    def cancelled(self) -> None:
        self._source.runtime.run(self._source.on_cancelled)


@final
class _BridgeWindow(SharedWindow):
    def __init__(self, source: LocalSource) -> None:
        super().__init__(source.handle.queue.partitions or 1)
        self._source = source

    def renew(self) -> None:
        self._source.renew_window()


@final
class LocalSink(MessageSink):
    """A publisher in this cluster. It is paced as a client is, by standing in for its socket."""

    def __init__(
        self,
        runtime: Runtime,
        session: VhostSession,
        traffic: Traffic,
        fail: Callable[[BrokerError], None],
    ) -> None:
        super().__init__()
        self.runtime = runtime
        self._session = session
        self._broker = session.broker
        self._traffic = traffic
        self._fail = fail
        self._is_held = False
        self.is_closed = False
        self._draining = Deferred(runtime, self._drain)
        self._alarm_poll = Deferred(runtime, self._drain)
        throttle = Throttle(runtime, _PacedInput(self), lambda: None, lambda: None)
        intake = Intake(runtime, self._broker.intake, throttle, fail)
        work = ChannelWork(WorkQueue(runtime))
        self._producer = Producer(intake, throttle, UsedQueues(self._broker), work)
        self._publisher = _BridgePublisher(self)
        self._unconfirmed: dict[int, Transit] = {}
        self._issued: i64 = 0

    def is_ready(self) -> bool:
        if self._broker.alarm is not None:
            self._alarm_poll.request_after(_ALARM_POLL_MS)
            return False
        return not (self._is_held or self.is_closed)

    def obstacle(self) -> str:
        alarm = self._broker.alarm
        return "" if alarm is None else f"the destination has blocked publishers: {alarm}"

    def set_held(self, is_held: bool) -> None:
        self._is_held = is_held
        if not is_held:
            self._draining.request()

    def publish(self, transit: Transit, wants_confirm: bool) -> None:
        try:
            refusal = self._route(transit, wants_confirm)
        except AnswerPending as pending:
            pending.wait(lambda: None)
            refusal = "waiting for the login backend to grant a permission"
        except BrokerError as error:
            refusal = f"the destination refuses a message: {error}"
            if isinstance(error, AccessRefusedError):
                self._fail(error)
        pump = self.pump
        if pump is None or transit.answers_due != 0:
            return
        if refusal:
            pump.refused(transit, refusal)
        else:
            pump.accepted(transit)

    def confirm(self, tag: i64, is_accepted: bool) -> None:
        transit, pump = self._unconfirmed[tag], self.pump
        transit.answers_due -= 1
        if not is_accepted:
            transit.is_refused = True
        if transit.answers_due != 0 or pump is None:
            return
        del self._unconfirmed[tag]
        self._traffic.confirm += 1
        if transit.is_refused:
            transit.is_refused = False
            pump.refused(transit, NACKED)
        else:
            pump.accepted(transit)

    def _route(self, transit: Transit, wants_confirm: bool) -> str:
        """Returns why the message is refused, if it is at once."""
        session, scan, given = self._session, self._broker.scan, transit.message
        route = session.route_to(transit.address)
        scan.read(given.properties)
        if route.is_fixed and route.handles and scan.is_ordinary():
            message = Message(
                route.address,
                given.properties,
                given.body,
                scan.persistent,
                scan.priority,
                scan.ttl_ms,
                b"",
                given.origin,
            )
            route.traffic.count(len(route.handles))
            self._enqueue(transit, message, route.handles, wants_confirm)
            return ""
        routed = session.route_message(route, scan, given.properties, given.body, b"", given.origin)
        session.show_publish(routed, 1)
        if not session.send_replies(routed):
            # A node that is cut off may not have heard of the binding that would have matched.
            if not self._broker.changes.is_current():
                return NACKED
            if not route.exchange:
                return no_queue_at(route.address)
            self._traffic.drop_unroutable += 1
        self._enqueue(transit, routed.message, routed.handles, wants_confirm)
        return ""

    def _enqueue(
        self, transit: Transit, message: Message, handles: list[QueueHandle], wants_confirm: bool
    ) -> None:
        self._traffic.publish += 1
        if wants_confirm and handles:
            self._issued += 1
            self._unconfirmed[self._issued] = transit
            transit.answers_due = len(handles)
            self._producer.send(message, handles, self._publisher, self._issued)
        else:
            self._producer.send(message, handles, NO_CONFIRMS, 0)

    def _drain(self) -> None:
        if self.pump is not None:
            self.pump.drain()


@final
class _BridgePublisher(Publisher):
    def __init__(self, sink: LocalSink) -> None:
        self._sink = sink

    def confirm(self, tag: i64, accepted: bool) -> None:
        try:
            self._sink.confirm(tag, accepted)
        except Exception as error:
            self._sink.runtime.fail(error)


@final
class _PacedInput:
    """The `Socket` of a sink's throttle, which only ever pauses and resumes it."""

    def __init__(self, sink: LocalSink) -> None:
        self._sink = sink

    def pause_reading(self) -> None:
        self._sink.set_held(True)

    def resume_reading(self) -> None:
        self._sink.set_held(False)

    def write(self, data: bytes) -> None:
        raise NotImplementedError

    def writelines(self, parts: list[bytes], /) -> None:
        raise NotImplementedError

    def close(self) -> None:
        raise NotImplementedError

    def abort(self) -> None:
        raise NotImplementedError
