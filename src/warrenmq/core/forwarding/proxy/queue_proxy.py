"""Client-side proxy for one queue or partition. It follows the leader across failovers."""

from collections.abc import Callable
from typing import Any, final

from mypy_extensions import i64

from warrenmq.core.catalog.actors import Actor
from warrenmq.core.catalog.parts import title_of
from warrenmq.core.catalog.records import Binding, Placement, Queue
from warrenmq.core.catalog.wording import queue_name
from warrenmq.core.errors import AccessRefusedError, BrokerError, NotFoundError, UnavailableError
from warrenmq.core.forwarding.backup.records import BackupStep
from warrenmq.core.forwarding.browsing.records import BORROW, Found, Search, is_sent
from warrenmq.core.forwarding.control import (
    Answer,
    Attached,
    AwaitIdleness,
    Backup,
    BackupAnswer,
    Browse,
    Browsed,
    Cancel,
    Cancelled,
    Confirm,
    Consume,
    Consuming,
    Deliver,
    Detached,
    GetRequest,
    Inspect,
    LoanOver,
    NumberedMessages,
    Pick,
    Picks,
    Purge,
    ReplayHistory,
    Request,
    Revoked,
    Settled,
    Sync,
    Wanted,
)
from warrenmq.core.forwarding.proxy.attachment import Attachment, ProxyContext
from warrenmq.core.forwarding.proxy.consuming import LeaderSubscription, Receipt, Subscriber
from warrenmq.core.forwarding.proxy.handle import Fetched, LeaderProxy, Picked, Serial
from warrenmq.core.forwarding.proxy.publishing import (
    PublishBatch,
    Publisher,
    Unconfirmed,
)
from warrenmq.core.message.message import Message
from warrenmq.core.queues.control import ConsumerOptions, QueueStatus
from warrenmq.core.queues.node_deliveries import RUN_FIELDS
from warrenmq.core.replication.succession import kept_running


@final
class _PendingRequest:
    def __init__(
        self,
        request: Request,
        answered: Callable[[Any], None],
        failed: Callable[[BrokerError], None],
    ) -> None:
        self.request = request
        self.answered = answered
        self.failed = failed


@final
class QueueProxy(LeaderProxy):
    """Keeps each publish and request until it is answered, and repeats it to the next leader."""

    def __init__(self, context: ProxyContext, queue: Queue) -> None:
        super().__init__(queue, context.runtime)
        self._is_unavailable = False
        self._context = context
        self.runtime = context.runtime.scope(f"the use of {title_of(queue)}", self._on_fault)
        self._attachment = Attachment(
            context, self.runtime, queue, self._flush, self._session_lost, self._list_consumers
        )
        # Once it has, any new leader may be waiting to hear what this node holds.
        self._has_received = False
        # The consumers that the last request for a session named.
        self._reclaiming: list[int] = []
        first_batch = 1 if queue.owner is None else context.first_exclusive_batch
        self._unconfirmed = Unconfirmed(context.unconfirmed, first_batch)
        self._subscriptions: dict[int, LeaderSubscription] = {}
        self._changed: list[LeaderSubscription] = []
        self._requests: dict[int, _PendingRequest] = {}

    def publish(self, message: Message, publisher: Publisher, tag: i64) -> None:
        if self._unconfirmed.open.numbered is not None:
            self._end_batch()
        self._add(message, publisher, tag)

    def publish_once(
        self, message: Message, publisher: Publisher, tag: i64, serial: Serial
    ) -> None:
        numbered = self._unconfirmed.open.numbered
        if numbered is None or numbered.producer != serial.producer:
            self._end_batch()
            numbered = NumberedMessages(serial.producer, serial.oldest, [])
            self._unconfirmed.open.numbered = numbered
        numbered.numbers.append(serial.number)
        self._add(message, publisher, tag)

    def publish_batch(
        self, messages: dict[int, Message], publisher: Publisher, only_if_room: bool
    ) -> PublishBatch:
        """By tag. With `only_if_room`, a full queue neither drops nor dead-letters anything."""
        self._end_batch()
        batch = self._unconfirmed.open
        batch.only_if_room = only_if_room
        for tag, message in messages.items():
            self.publish(message, publisher, tag)
        self._end_batch()
        return batch

    def is_idle(self) -> bool:
        return not self._attachment.flush.is_pending

    def flag_as_repeat(self) -> None:
        self._unconfirmed.open.flag_last_as_repeat()

    def is_unavailable(self) -> bool:
        return self._is_unavailable

    def has_leader(self) -> bool:
        placement = self._context.catalog.placements.get(self.queue.id)
        return placement is not None and kept_running(
            self._context.peers, placement, placement.leader
        )

    def is_local(self) -> bool:
        placement = self._context.catalog.placements.get(self.queue.id)
        return placement is not None and placement.leader == self._context.peers.name

    def inspect(
        self, done: Callable[[QueueStatus | BrokerError], None], renew: bool = False
    ) -> None:
        self._inspect(Inspect(self._context.next_number(), renew), done)

    def delete_if(
        self,
        empty: bool,
        unused: bool,
        actor: Actor,
        done: Callable[[QueueStatus | BrokerError], None],
    ) -> None:
        """`done` gets the status that the leader went by. See `ConditionalDeletion`."""
        self._inspect(Inspect(self._context.next_number(), False, empty, unused, actor), done)

    def get(self, done: Callable[[Fetched | BrokerError], None]) -> None:
        def answered(answer: Answer) -> None:
            got = answer.delivery
            if got is None:
                done(Fetched(None, Receipt(self._attachment, 0), False, 0))
            else:
                _, redelivered, message_id, _ = got.runs
                self._attachment.claim.received(got.runs)
                receipt = Receipt(self._attachment, message_id)
                done(
                    Fetched(got.message_batch.messages[0], receipt, redelivered != 0, answer.count)
                )

        self._has_received = True
        self._ask(_PendingRequest(GetRequest(self._context.next_number()), answered, done))

    def purge(self, done: Callable[[int | BrokerError], None]) -> None:
        request = Purge(self._context.next_number())
        self._ask(_PendingRequest(request, lambda answer: done(answer.count), done))

    def sync(self, done: Callable[[BrokerError | None], None]) -> None:
        self._ask(_PendingRequest(Sync(self._context.next_number()), lambda _: done(None), done))

    def replay_history(self, binding: Binding, done: Callable[[BrokerError | None], None]) -> None:
        """For a history queue. It is done once the binding's destination has confirmed."""
        request = ReplayHistory(self._context.next_number(), binding)
        self._ask(_PendingRequest(request, lambda _: done(None), done))

    def await_idleness(self, was_idle: bool, done: Callable[[bool | BrokerError], None]) -> None:
        """`done` is told whether consumers wait for messages: once that changes, or in a while."""
        request = AwaitIdleness(self._context.next_number(), was_idle)
        self._ask(_PendingRequest(request, lambda answer: done(answer.count != 0), done))

    def browse(self, search: Search, done: Callable[[Found | BrokerError], None]) -> None:
        request = Browse(self._context.next_number(), search)
        self._ask(_PendingRequest(request, lambda answer: done(answer.found), done))

    def pick(
        self, ids: list[int], purpose: str, done: Callable[[list[Picked] | BrokerError], None]
    ) -> None:
        """`ids` ascend. `done` gets at least the first, and all if the purpose is LOCATE."""
        request = Pick(self._context.next_number(), ids, purpose)
        self._has_received |= purpose == BORROW
        self._ask(_PendingRequest(request, lambda picks: done(self._picked(request, picks)), done))

    def backup(self, step: BackupStep, done: Callable[[BackupAnswer | BrokerError], None]) -> None:
        self._ask(_PendingRequest(Backup(self._context.next_number(), step), done, done))

    def subscribe(
        self,
        subscriber: Subscriber,
        options: ConsumerOptions,
        done: Callable[[BrokerError | None], None],
    ) -> LeaderSubscription:
        attachment = self._attachment
        number = self._context.next_number()
        subscription = LeaderSubscription(
            number, subscriber, options, attachment, self._changed, done
        )
        self._subscriptions[number] = subscription
        self._has_received = True
        if attachment.attached:
            self._send_pending()
            subscription.attach(False)
        attachment.flush.request()
        return subscription

    def placement_changed(self, placement: Placement | None) -> None:
        attachment, context = self._attachment, self._context
        if placement is None and self.queue.owner is not None:
            unused = self._unconfirmed.open.number + 1
            context.first_exclusive_batch = max(context.first_exclusive_batch, unused)
        if placement is None or not attachment.session or placement.epoch != attachment.epoch:
            attachment.drop()

    def reach_changed(self, node: str) -> None:
        if node == self._attachment.leader or not self._attachment.session:
            self._attachment.drop()

    def receive(self, session: int, item: object) -> None:
        if session != self._attachment.session:
            return
        if type(item) is Deliver:
            self._deliver(item)
        elif type(item) is Confirm:
            sealed = self._unconfirmed.sealed
            if sealed and sealed[0].number == item.sequence:
                self._unconfirmed.confirm_oldest(True, item.refused)
                self._check_congestion(self._unconfirmed.weight())
        elif isinstance(item, (Answer, Browsed, Picks, BackupAnswer)):
            self._requests.pop(item.request).answered(item)
        elif isinstance(item, Attached):
            self._attached(item.claim_id)
        elif isinstance(item, Settled):
            self._attachment.claim.committed(item.number)
        elif isinstance(item, Detached):
            self._attachment.refused()
            if item.suspension:
                self._give_up(f"is suspended: {item.suspension}")
        elif isinstance(item, (Consuming, Wanted, LoanOver, Revoked, Cancelled)):
            subscription = self._subscriptions.get(item.consumer)
            if subscription is not None:
                self._tell(subscription, item)

    def _inspect(self, inspect: Inspect, done: Callable[[QueueStatus | BrokerError], None]) -> None:
        def answered(answer: Answer) -> None:
            assert answer.status is not None
            done(answer.status)

        self._ask(_PendingRequest(inspect, answered, done))

    def _picked(self, request: Pick, picks: Picks) -> list[Picked] | BrokerError:
        if not picks.states:
            name = queue_name(self.queue.vhost, self.queue.name)
            return UnavailableError(f"{name} cannot reach enough of its replicas to be changed")
        picked: list[Picked] = []
        messages = iter(picks.message_batch.messages)
        for message_id, state in zip(request.ids, picks.states, strict=False):
            message = next(messages) if is_sent(request.purpose, state) else None
            receipt: Receipt | None = None
            if message is not None and request.purpose == BORROW:
                self._attachment.claim.borrowed(message_id)
                receipt = Receipt(self._attachment, message_id)
            picked.append(Picked(message_id, state, message, receipt))
        return picked

    def _add(self, message: Message, publisher: Publisher, tag: i64) -> None:
        self._unconfirmed.open.add(message, publisher, tag)
        if self._unconfirmed.is_full():
            self.congested = True
        self._attachment.flush.request()

    def _end_batch(self) -> None:
        if self._attachment.attached:
            self._send_pending()
        else:
            self._unconfirmed.seal()

    def _ask(self, pending: _PendingRequest) -> None:
        self._requests[pending.request.request] = pending
        if self._attachment.attached:
            self._send_pending()
            self._attachment.send(pending.request)
        else:
            self._attachment.flush.request()

    def _flush(self) -> None:
        attachment = self._attachment
        if attachment.attached:
            self._send_pending()
            return
        self._unconfirmed.seal()
        self._forget_ended()
        if not (self._unconfirmed.sealed or self._subscriptions or self._requests):
            attachment.stop_seeking()
            if self._has_received:
                attachment.ask_leader()
        elif not attachment.seek():
            self._give_up()

    def _send_pending(self) -> None:
        batch = self._unconfirmed.seal()
        if batch is not None:
            self._send_batch(batch)
        # Requeues go before the credit that they free, so that they are delivered first.
        self._attachment.send_settled()
        for subscription in self._changed:
            subscription.send_credit()
        self._changed.clear()

    def _send_batch(self, batch: PublishBatch) -> None:
        publish = self._unconfirmed.publish_for(batch, self._attachment.epoch)
        self._attachment.send(publish, batch.weight)

    def _list_consumers(self) -> list[Consume]:
        self._reclaiming = [each.id for each in self._subscriptions.values() if each.rank]
        return [self._subscriptions[number].description() for number in self._reclaiming]

    def _attached(self, claim_id: int) -> None:
        attachment = self._attachment
        reclaimed = self._reclaiming if attachment.accepted(claim_id) else []
        self._is_unavailable = False
        self._unconfirmed.seal()
        for batch in self._unconfirmed.sealed:
            self._send_batch(batch)
        self._forget_ended()
        attachment.send_settled()
        for number in reclaimed:
            if number not in self._subscriptions:
                attachment.send(Cancel(number))
        known = set(reclaimed)
        for subscription in self._subscriptions.values():
            subscription.attach(subscription.id in known)
        self._send_pending()
        for pending in self._requests.values():
            attachment.send(pending.request)

    def _session_lost(self) -> None:
        for subscription in list(self._subscriptions.values()):
            notifies = subscription.options.cancel_on_failover and subscription.is_started()
            if notifies:
                subscription.requeue_held()
            if notifies or subscription.is_cancelling():
                subscription.end(None)
            else:
                subscription.session_lost()

    def _forget_ended(self) -> None:
        self._subscriptions = {n: s for n, s in self._subscriptions.items() if not s.is_over}

    def _on_fault(self, _error: Exception) -> None:
        self._attachment.drop()
        self._give_up("met an internal error on this node")

    def _give_up(self, trouble: str = "") -> None:
        """Publishes to a deleted queue are confirmed, as if they had come just before."""
        placement = self._context.catalog.placements.get(self.queue.id)
        name = queue_name(self.queue.vhost, self.queue.name)
        if placement is None or self._context.orphans.is_abandoned(self.queue):
            error = NotFoundError(f"no {name}")
        elif trouble:
            error = NotFoundError(f"{name} {trouble}")
        else:
            kind = "durable " if self.queue.durable else ""
            if self.queue.partitions:
                kind = f"partition {self.queue.partition} of {kind}"
            error = NotFoundError(
                f"home node '{placement.leader}' of {kind}{name} is down or inaccessible"
            )
        self._is_unavailable = placement is not None
        requests, self._requests = self._requests, {}
        subscriptions, self._subscriptions = self._subscriptions, {}
        self._changed.clear()
        self._attachment.forfeit()
        self._unconfirmed.confirm_all(placement is None)
        self._check_congestion(self._unconfirmed.weight())
        for subscription in subscriptions.values():
            subscription.end(error)
        for pending in requests.values():
            pending.failed(error)

    def _deliver(self, item: Deliver) -> None:
        runs, messages = item.runs, item.message_batch.messages
        self._attachment.claim.received(runs)
        position: i64 = 0
        for at in range(0, len(runs), RUN_FIELDS):
            subscription = self._subscriptions[runs[at]]
            redelivered = runs[at + 1] != 0
            message_id: i64 = runs[at + 2]
            end_id: i64 = runs[at + 3]
            while message_id < end_id:
                subscription.deliver(messages[position], message_id, redelivered)
                message_id += 1
                position += 1

    def _tell(
        self,
        subscription: LeaderSubscription,
        news: Consuming | Wanted | LoanOver | Revoked | Cancelled,
    ) -> None:
        if isinstance(news, Wanted):
            subscription.wanted()
        elif isinstance(news, LoanOver):
            subscription.loan_over()
        elif isinstance(news, Revoked):
            subscription.revoked()
        elif isinstance(news, Consuming) and news.accepted:
            subscription.started(news.rank)
        else:
            del self._subscriptions[subscription.id]
            name = queue_name(self.queue.vhost, self.queue.name)
            refused = isinstance(news, Consuming)
            subscription.end(AccessRefusedError(f"{name} in exclusive use") if refused else None)
