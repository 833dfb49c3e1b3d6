"""A consumer as its own node sees it: credit going to the leader, and deliveries coming back."""

from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from warrenmq.core.errors import BrokerError
from warrenmq.core.forwarding.control import Cancel, Consume, Credit, Revoke
from warrenmq.core.forwarding.proxy.attachment import Attachment
from warrenmq.core.message.message import Message
from warrenmq.core.queues import rules
from warrenmq.core.queues.control import ConsumerOptions

ACK: Final = rules.ACK
REQUEUE: Final = rules.REQUEUE
REJECT: Final = rules.REJECT
UNLIMITED: Final = 1 << 56

# The most that may be on its way to one consumer.
WINDOW_BYTES: Final = 1024 * 1024
# Up to a sixteenth of a consumer's credit may be unknown to the leader.
_UNSENT_CREDIT_DIVISOR: Final = 16


@final
@mypyc_attr(free_list_len=1)
class Receipt:
    """One delivery, which is settled through this."""

    def __init__(self, attachment: Attachment, message_id: i64) -> None:
        self._attachment = attachment
        self._claim = attachment.claim
        self._message_id = message_id
        # How it was settled while it was not open, which a stream's never is.
        self.outcome: i64 = ACK

    def message_id(self) -> i64:
        """The same in every delivery of the message, by any leader. 0 once it is settled."""
        return self._message_id

    def is_open(self) -> bool:
        """Once its claim is over the message has been requeued, and may be someone else's."""
        return self._message_id != 0 and self._claim is self._attachment.claim

    def settle_with(self, outcome: i64, headers: bytes) -> None:
        """`headers` is the content of a table, for its later deliveries and its dead letter."""
        if headers and self.is_open():
            self._claim.settle_with(self._message_id, outcome, headers)
            self._message_id = 0
            self._attachment.flush.request()
        else:
            self.settle(outcome)

    def settle(self, outcome: i64) -> None:
        if self.is_open():
            self._claim.settle(self._message_id, outcome)
            self._message_id = 0
            self._attachment.flush.request()
        else:
            self.outcome = outcome


@mypyc_attr(allow_interpreted_subclasses=True)
class Subscriber:
    def deliver(self, message: Message, receipt: Receipt, redelivered: bool) -> None:
        """Uses one credit. The receipt must be settled, also without client acks."""
        raise NotImplementedError

    def accepts(self, message: Message) -> bool:
        """Only a stream asks. It passes over the others, which use no credit."""
        return True

    def window_bytes(self) -> i64:
        """How much more may be sent now. The last message may overshoot it.

        After an answer of 0, it is asked again once the subscription is resumed.
        """
        return WINDOW_BYTES

    def cancelled(self) -> None:
        """By the broker: the queue is deleted or unavailable, or has failed over."""
        raise NotImplementedError

    def credit_wanted(self) -> None:
        """On demand only: messages are waiting. Answer with `lend`, now or when there is room."""
        raise NotImplementedError

    def credit_returned(self) -> None:
        """On demand only: the loan is over."""
        raise NotImplementedError


class Subscription:
    def __init__(self) -> None:
        # How many more deliveries may arrive. Any beyond it go back to the queue unseen.
        self.credit: i64 = 0

    def redirect(self, subscriber: Subscriber) -> None:
        """`subscriber` takes the place of the one that it has."""
        raise NotImplementedError

    def set_credit(self, credit: i64) -> None:
        raise NotImplementedError

    def set_on_demand(self, on: bool) -> None:
        """For a limit shared with other consumers: credit then comes by `lend`."""
        raise NotImplementedError

    def lend(self, credit: i64) -> None:
        raise NotImplementedError

    def when_exhausted(self, action: Callable[[], None]) -> None:
        """Call `action` once a round trip to the queue would bring all that the credit allows."""
        action()

    def pause(self) -> None:
        """The client is not reading. What is already on its way still arrives."""
        raise NotImplementedError

    def resume(self) -> None:
        raise NotImplementedError

    def cancel(self, done: Callable[[], None]) -> None:
        """The consumer keeps its place until what was on its way is back, so that order holds."""
        raise NotImplementedError


@final
class LeaderSubscription(Subscription):
    def __init__(
        self,
        consumer_id: int,
        subscriber: Subscriber,
        options: ConsumerOptions,
        attachment: Attachment,
        changed: list["LeaderSubscription"],
        on_started: Callable[[BrokerError | None], None],
    ) -> None:
        super().__init__()
        self.id = consumer_id
        self.options = options
        self.is_over = False
        self._subscriber = subscriber
        self._attachment = attachment
        self._changed = changed
        self._is_changed = False
        self._on_started: Callable[[BrokerError | None], None] | None = on_started
        self._on_cancelled: Callable[[], None] | None = None
        self._on_demand = False
        self._wanted = False
        self._lending = False
        self._paused = False
        # 0 until a leader that gives ranks has accepted it.
        self.rank = 0
        self._served_id: i64 = 0
        # Kept only for a consumer that a failover cancels, which expects its deliveries to return.
        self._receipts: list[Receipt] | None = [] if options.cancel_on_failover else None
        self._receipts_max = 0
        # The rest is about the current session.
        self._received: i64 = 0
        self._received_weight: i64 = 0
        self._unsent_credit: i64 = 0
        self._weight_limit: i64 = 0
        self._renew_weight: i64 = 0
        self._revoking = False
        self._loan_sent = False

    def redirect(self, subscriber: Subscriber) -> None:
        self._subscriber = subscriber

    def set_credit(self, credit: i64) -> None:
        if credit < self.credit:
            self._revoke()
            self._note_change()
        else:
            self._unsent_credit += credit - self.credit
        self.credit = credit
        if self._is_credit_due():
            self._note_change()

    def set_on_demand(self, on: bool) -> None:
        if self.credit or self._on_demand:
            self._revoke()
        self._on_demand = on
        self.credit = 0
        self._wanted = self._lending = False
        self._note_change()

    def lend(self, credit: i64) -> None:
        self.credit = credit
        self._wanted = False
        self._lending = True
        self._note_change()

    def pause(self) -> None:
        self._paused = True

    def resume(self) -> None:
        self._paused = False
        self._note_change()

    def cancel(self, done: Callable[[], None]) -> None:
        self.credit = 0
        if self.is_over:
            done()
            return
        self._on_cancelled = done
        if self._attachment.attached:
            self._revoke()
        else:
            self.end(None)
            self._attachment.flush.request()

    def description(self) -> Consume:
        return Consume(self.id, self.options, self.rank, self._served_id)

    def attach(self, is_reclaimed: bool) -> None:
        self._received = self._received_weight = self._weight_limit = 0
        self._revoking = self._loan_sent = False
        if not is_reclaimed:
            self.rank = 0
            self._attachment.send(Consume(self.id, self.options))
        self._note_change()

    def requeue_held(self) -> None:
        for receipt in self._receipts or []:
            receipt.settle(REQUEUE)

    def session_lost(self) -> None:
        """A loan is of more use to the other queues that want it. The next leader asks anew."""
        self._wanted = False
        if self._lending:
            self._end_loan()

    def is_wanted(self) -> bool:
        return self._wanted

    def started(self, rank: int) -> None:
        self.rank = rank
        on_started, self._on_started = self._on_started, None
        if on_started is not None:
            on_started(None)

    def is_started(self) -> bool:
        return self._on_started is None

    def is_cancelling(self) -> bool:
        return self._on_cancelled is not None

    def deliver(self, message: Message, message_id: i64, redelivered: bool) -> None:
        self._received += 1
        self._received_weight += message.weight
        receipt = Receipt(self._attachment, message_id)
        if self._revoking or self.credit <= 0:
            receipt.settle(rules.RELEASE)
            return
        self.credit -= 1
        self._served_id = message_id
        if self._receipts is not None:
            self._keep(self._receipts, receipt)
        if self._received_weight > self._renew_weight or self._is_credit_due():
            self._note_change()
        self._subscriber.deliver(message, receipt, redelivered)

    def wanted(self) -> None:
        if self._on_demand and not (self._wanted or self._lending or self.is_cancelling()):
            self._wanted = True
            self._subscriber.credit_wanted()

    def loan_over(self) -> None:
        if self._lending and self._loan_sent and not self._revoking:
            self._end_loan()

    def revoked(self) -> None:
        self._attachment.send_settled()
        if self.is_cancelling():
            self._attachment.send(Cancel(self.id))
        else:
            self._revoking = False
            self._note_change()

    def send_credit(self) -> None:
        self._is_changed = False
        if self._revoking or self.is_over or self._loan_sent:
            return
        if not self._paused:
            window = self._subscriber.window_bytes()
            self._weight_limit = self._received_weight + window
            self._renew_weight = self._received_weight + window // 4
        self._loan_sent = self._lending
        self._unsent_credit = 0
        limit = self._received + self.credit
        self._attachment.send(
            Credit(self.id, limit, self._weight_limit, self._on_demand, self._lending)
        )

    def end(self, cause: BrokerError | None) -> None:
        """Tell whoever is waiting, or else the subscriber."""
        if self.is_over:
            return
        self.is_over = True
        self.credit = 0
        on_started, self._on_started = self._on_started, None
        if on_started is not None:
            on_started(cause)
        if self._on_cancelled is not None:
            self._on_cancelled()
        elif on_started is None:
            self._subscriber.cancelled()

    def _is_credit_due(self) -> bool:
        """A leader that has nearly all of a consumer's credit need not hear of each ack's."""
        return self._unsent_credit > self.credit // _UNSENT_CREDIT_DIVISOR

    def _keep(self, receipts: list[Receipt], receipt: Receipt) -> None:
        if len(receipts) > self._receipts_max:
            receipts[:] = [kept for kept in receipts if kept.is_open()]
            self._receipts_max = 2 * len(receipts) + 64
        receipts.append(receipt)

    def _end_loan(self) -> None:
        self.credit = 0
        self._lending = self._loan_sent = False
        # The window could not move while the loan was out.
        self._note_change()
        self._subscriber.credit_returned()

    def _revoke(self) -> None:
        if self._attachment.attached and not self._revoking and not self.is_over:
            self._revoking = True
            self._loan_sent = False
            # Otherwise an acknowledgement just before a cancel could be overtaken by it.
            self._attachment.send_settled()
            self._attachment.send(Revoke(self.id))

    def _note_change(self) -> None:
        if not self._is_changed:
            self._is_changed = True
            self._changed.append(self)
            self._attachment.flush.request()
