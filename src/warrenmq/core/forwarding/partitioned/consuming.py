"""One consumer of a partitioned queue: a subscription to each partition, sharing its credit.

While traffic is light the credit is spread over the partitions, and they deliver at once and in
turn like any queue. A partition that has messages and no credit asks for some. From then on credit
is only lent to those that ask, local ones first, until things are calm again.

The first partition that is up is subscribed to before the others, and cancelled after them. So it
alone settles a race for exclusive use, and when its last consumer leaves, no other has one.
"""

from collections import deque
from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.errors import BrokerError
from warrenmq.core.forwarding.proxy.consuming import (
    LeaderSubscription,
    Receipt,
    Subscriber,
    Subscription,
)
from warrenmq.core.forwarding.proxy.queue_proxy import QueueProxy
from warrenmq.core.message.message import Message
from warrenmq.core.queues.control import ConsumerOptions
from warrenmq.core.runtime import Deferred, Runtime

# The most credit that is spread in advance.
SPREAD_MAX: Final = 256
# Traffic is calm again after this long with fewer deliveries than could have been spread.
CALM_AFTER_MS: Final = 100
# While both kinds have messages, remote partitions get one delivery for this many local ones.
LOCAL_PER_REMOTE: Final = 8
# Each loan may bring a window of bytes, so this bounds what a client that stops reading costs.
LOANS_MAX: Final = 8
# How soon a partition that was down is tried again.
RETRY_MS: Final = 250


@final
class PartitionedSubscription(Subscription):
    def __init__(
        self,
        runtime: Runtime,
        proxies: list[QueueProxy],
        subscriber: Subscriber,
        options: ConsumerOptions,
        on_started: Callable[[BrokerError | None], None],
    ) -> None:
        super().__init__()
        self._runtime = runtime
        self._subscriber = subscriber
        self.options = options
        self._on_started: Callable[[BrokerError | None], None] | None = on_started
        self.is_over = False
        self.is_paused = False
        self.next_grant = Deferred(runtime, self._grant)
        # About the limit that this consumer shares with others.
        self._on_demand = False
        self._has_asked = False
        self._has_loan = False
        self._wanting_local: deque[_PartitionSubscriber] = deque()
        self._wanting_remote: deque[_PartitionSubscriber] = deque()
        self._is_busy = False
        self._recent_deliveries: i64 = 0
        self._local_streak: i64 = 0
        self._partitions = [_PartitionSubscriber(self, proxy) for proxy in proxies]
        self._unopened = deque(self._partitions)
        self._unopened.popleft().open()

    def redirect(self, subscriber: Subscriber) -> None:
        self._subscriber = subscriber

    def set_credit(self, credit: i64) -> None:
        if credit < self.credit:
            self._take_all_back()
        self.credit = credit
        self.next_grant.request()

    def set_on_demand(self, on: bool) -> None:
        self._take_all_back()
        self.credit = 0
        self._on_demand = on
        self._has_asked = self._has_loan = False

    def lend(self, credit: i64) -> None:
        self.credit = credit
        self._has_asked = False
        self._has_loan = True
        self._lend_to_wanting()
        self.next_grant.request()

    def pause(self) -> None:
        self.is_paused = True
        for subscription in self._subscriptions():
            subscription.pause()

    def resume(self) -> None:
        self.is_paused = False
        for subscription in self._subscriptions():
            subscription.resume()
        self.next_grant.request()

    def cancel(self, done: Callable[[], None]) -> None:
        self.is_over = True
        self.credit = 0
        subscriptions = self._subscriptions()
        awaited = [len(subscriptions)]

        def all_cancelled() -> None:
            self._report_start(None)
            done()

        def cancelled() -> None:
            awaited[0] -= 1
            if not awaited[0]:
                subscriptions[0].cancel(all_cancelled)

        for partition in self._partitions:
            partition.subscription = None
        if not subscriptions:
            all_cancelled()
            return
        subscriptions[0].set_on_demand(True)
        for subscription in subscriptions[1:]:
            subscription.cancel(cancelled)
        cancelled()

    def deliver(self, message: Message, receipt: Receipt, redelivered: bool, local: bool) -> None:
        self.credit -= 1
        self._recent_deliveries += 1
        if local:
            self._local_streak += 1
        self.next_grant.request()
        self._subscriber.deliver(message, receipt, redelivered)

    def window_bytes(self) -> i64:
        return self._subscriber.window_bytes()

    def wanted_by(self, partition: "_PartitionSubscriber") -> None:
        (self._wanting_local if partition.is_local else self._wanting_remote).append(partition)
        self.next_grant.request()

    def partition_started(self) -> None:
        while self._unopened:
            self._unopened.popleft().open()
        if self._on_started is not None and all(
            partition.has_answered for partition in self._partitions
        ):
            self._report_start(None)
        self.next_grant.request()

    def partition_ended(self, partition: "_PartitionSubscriber", cause: BrokerError | None) -> None:
        """The consumer outlasts a partition that is down, if it has another."""
        is_started = self._on_started is None
        wants_to_know = self.options.cancel_on_failover and is_started and cause is None
        has_another = bool(self._unopened or self._subscriptions())
        if partition.proxy.is_unavailable() and has_another and not wants_to_know:
            self._runtime.call_later(RETRY_MS, partition.open)
            if self._subscriptions():
                self.partition_started()
            else:
                self._unopened.popleft().open()
        elif is_started:
            self.cancel(self._subscriber.cancelled)
        else:
            self._report_start(cause)
            self.cancel(lambda: None)

    def _report_start(self, error: BrokerError | None) -> None:
        on_started, self._on_started = self._on_started, None
        if on_started is not None:
            on_started(error)

    def _subscriptions(self) -> list[LeaderSubscription]:
        return [
            partition.subscription
            for partition in self._partitions
            if partition.subscription is not None
        ]

    def _take_all_back(self) -> None:
        self._wanting_local.clear()
        self._wanting_remote.clear()
        for partition in self._partitions:
            partition.start_over()

    def _grant(self) -> None:
        if self.is_over:
            return
        if self._on_demand:
            self._pass_on_demand()
        elif self._wanting_local or self._wanting_remote:
            self._become_busy()
            self._lend_to_wanting()
        elif not (self._is_busy or self.is_paused):
            self._spread()

    def _pass_on_demand(self) -> None:
        if self._has_loan and not any(partition.has_loan for partition in self._partitions):
            self._has_loan = False
            self.credit = 0
            self._subscriber.credit_returned()
        is_wanted = bool(self._wanting_local or self._wanting_remote) and not self.is_paused
        if is_wanted and not (self._has_loan or self._has_asked):
            self._has_asked = True
            self._subscriber.credit_wanted()

    def _spread(self) -> None:
        share: i64 = min(self.credit, SPREAD_MAX) // len(self._partitions)
        free = self._free()
        for partition in self._partitions:
            free -= partition.top_up(share, free)

    def _become_busy(self) -> None:
        if not self._is_busy:
            self._is_busy = True
            self._await_calm()
            for partition in self._partitions:
                partition.give_up_share()

    def _await_calm(self) -> None:
        self._recent_deliveries = 0
        self._runtime.call_later(CALM_AFTER_MS, self._check_calm)

    def _check_calm(self) -> None:
        is_wanted = bool(self._wanting_local or self._wanting_remote)
        if self._recent_deliveries > SPREAD_MAX and not self.is_over:
            self._await_calm()
        else:
            self._is_busy = False
            # Otherwise a consumer with no room left would keep this timer going for ever.
            if not is_wanted:
                self.next_grant.request()

    def _lend_to_wanting(self) -> None:
        if self.is_paused:
            return
        local, remote = self._wanting_local, self._wanting_remote
        free = self._free()
        loans_left: i64 = LOANS_MAX - sum([partition.has_loan for partition in self._partitions])
        if remote and free > 0 and loans_left > 0:
            if local or any(
                partition.has_loan and partition.is_local for partition in self._partitions
            ):
                amount = min(free, self._local_streak // LOCAL_PER_REMOTE)
                if amount:
                    self._local_streak = 0
                    free -= remote.popleft().lend(amount)
                    loans_left -= 1
            else:
                # A loan is away for a round trip, so half stays for local messages that come.
                self._local_streak = 0
                _share_out((free + 1) // 2, remote, loans_left)
        _share_out(free, local, loans_left)

    def _free(self) -> i64:
        free = self.credit
        for partition in self._partitions:
            if partition.subscription is not None:
                free -= partition.subscription.credit
        return free


def _share_out(credit: i64, wanting: deque["_PartitionSubscriber"], loans_left: i64) -> None:
    while wanting and credit > 0 and loans_left > 0:
        amount: i64 = max(1, credit // min(len(wanting), loans_left))
        lent = wanting.popleft().lend(amount)
        if lent:
            credit -= lent
            loans_left -= 1


@final
class _PartitionSubscriber(Subscriber):
    """The consumer's subscription to one partition."""

    def __init__(self, whole: PartitionedSubscription, proxy: QueueProxy) -> None:
        self._whole = whole
        self.proxy = proxy
        # None while the partition is down.
        self.subscription: LeaderSubscription | None = None
        self.has_answered = False
        self.has_loan = False
        self.is_local = False

    def open(self) -> None:
        whole = self._whole
        if not whole.is_over:
            self.has_loan = False
            self.subscription = self.proxy.subscribe(self, whole.options, self._answered)
            self.subscription.set_on_demand(True)
            if whole.is_paused:
                self.subscription.pause()

    def top_up(self, share: i64, free: i64) -> i64:
        """Returns how much that took."""
        subscription = self.subscription
        if subscription is None or self.has_loan or not subscription.is_started():
            return 0
        # Not after each delivery, as that would double the traffic to the leader.
        if 2 * subscription.credit > share:
            return 0
        added = min(share - subscription.credit, free)
        subscription.set_credit(subscription.credit + added)
        return added

    def give_up_share(self) -> None:
        if self.subscription is not None and not self.has_loan:
            self.subscription.set_credit(0)

    def lend(self, credit: i64) -> i64:
        """Returns how much it took, which is nothing if it has lost its leader since it asked."""
        subscription = self.subscription
        if subscription is None or not subscription.is_wanted():
            self._whole.next_grant.request()
            return 0
        self.has_loan = True
        subscription.lend(subscription.credit + credit)
        return credit

    def start_over(self) -> None:
        self.has_loan = False
        if self.subscription is not None:
            self.subscription.set_on_demand(True)

    def deliver(self, message: Message, receipt: Receipt, redelivered: bool) -> None:
        self._whole.deliver(message, receipt, redelivered, self.is_local)

    def window_bytes(self) -> i64:
        return self._whole.window_bytes()

    def cancelled(self) -> None:
        self._ended(None)

    def credit_wanted(self) -> None:
        self.is_local = self.proxy.is_local()
        self._whole.wanted_by(self)

    def credit_returned(self) -> None:
        self.has_loan = False
        self._whole.next_grant.request()

    def _answered(self, error: BrokerError | None) -> None:
        self.has_answered = True
        if error is not None:
            self._ended(error)
        elif not self._whole.is_over:
            self._whole.partition_started()

    def _ended(self, cause: BrokerError | None) -> None:
        self.subscription = None
        self.has_loan = False
        if not self._whole.is_over:
            self._whole.partition_ended(self, cause)
