"""One node's session as the queue's leader sees it: its consumers, and what it is sent."""

from typing import final

from warrenmq.core.forwarding.control import (
    Consume,
    Credit,
    Deliver,
    LoanOver,
    Reclaim,
    Revoked,
    Wanted,
)
from warrenmq.core.log.message_batch import MessageBatch
from warrenmq.core.queues.consumers import QueueConsumer, QueueConsumers
from warrenmq.core.queues.control import ConsumerOptions
from warrenmq.core.queues.node_deliveries import NodeDeliveries
from warrenmq.core.replication.outbox import PeerOutbox


@final
class _Demand:
    """The state of a consumer that gets its credit on demand."""

    def __init__(self) -> None:
        self.asked = False
        self.on_loan = False


@final
class NodeSession:
    def __init__(
        self,
        outbox: PeerOutbox,
        queue_id: int,
        queue_consumers: QueueConsumers,
        node: str,
        boot: int,
        number: int,
        claim_id: int,
    ) -> None:
        self._outbox = outbox
        self._queue_id = queue_id
        self._queue_consumers = queue_consumers
        self.node = node
        self.boot = boot
        self.number = number
        self.deliveries = NodeDeliveries()
        # False once its link or its leader has ended. It may live on for its node to reclaim.
        self.is_open = True
        self.absent_since_ms = 0
        self.claim_id = claim_id
        self.is_recipient = False
        # What the node has told a leader that still waits for other nodes.
        self.reclaim: Reclaim | None = None
        self.last_settlement = 0
        self.reported_settlement = 0
        # Whether it is likely to want deliveries again soon after it has become idle.
        self.lingers = False
        self.released_ms: int | None = None
        self.awaits_idle_check = False
        self._consumers: dict[int, QueueConsumer] = {}
        self._demands: dict[QueueConsumer, _Demand] = {}

    def send(self, item: object, weight: int = 0) -> None:
        if self.is_open:
            self._outbox.send(self.node, self._queue_id, self.number, item, weight)

    def take_deliveries(self) -> Deliver:
        message_batch = MessageBatch(self.deliveries.messages)
        return Deliver(self.deliveries.take_runs(), message_batch)

    def after_dispatch(self, messages_wait: bool) -> None:
        if self.deliveries.messages:
            weight = self.deliveries.weight
            self.send(self.take_deliveries(), weight)
        for consumer, demand in self._demands.items():
            if demand.on_loan:
                demand.on_loan = demand.asked = False
                self._stop(consumer)
                self.send(LoanOver(consumer.id))
            if (
                messages_wait
                and not demand.asked
                and consumer.sent_weight < consumer.weight_limit
                and self._queue_consumers.is_active(consumer)
            ):
                demand.asked = True
                self.send(Wanted(consumer.id))

    def has_demands(self) -> bool:
        return bool(self._demands)

    def may_ask_for_credit(self) -> bool:
        """Whether a client's consumer, which gets its credit on demand, would be asked for some."""
        for consumer in self._demands:
            if consumer.priority >= 0 and self._queue_consumers.is_active(consumer):
                return True
        return False

    def is_idle(self) -> bool:
        return (
            not (self._consumers or self.awaits_idle_check or self.deliveries.count())
            and self.is_recipient
        )

    def add_consumer(self, consumer_id: int, options: ConsumerOptions, rank: int) -> QueueConsumer:
        consumer = self._consumers[consumer_id] = QueueConsumer(
            consumer_id, self.deliveries, options
        )
        consumer.rank = rank
        self._queue_consumers.add(consumer)
        return consumer

    def suspend(self, now_ms: int) -> None:
        """Its consumers get nothing more, and keep their places."""
        self.is_open = False
        self.absent_since_ms = now_ms
        self._demands = {}
        for consumer in self._consumers.values():
            self._stop(consumer)

    def may_resume(self, boot: int, claim_id: int) -> bool:
        return self.is_recipient and self.boot == boot and self.claim_id == claim_id != 0

    def take_over_from(self, before: "NodeSession", consumers: list[Consume]) -> bool:
        """Carry on from the node's last session. Returns whether it has fewer consumers now."""
        before.suspend(0)
        self.deliveries, self.is_recipient = before.deliveries, True
        self.last_settlement = before.last_settlement
        for consume in consumers:
            consumer = before._consumers.pop(consume.consumer, None)
            if consumer is None:
                consumer = self.add_consumer(consume.consumer, consume.options, consume.rank)
            self._consumers[consume.consumer] = consumer
            consumer.served_id = consume.served_id
            consumer.sent = consumer.limit = consumer.sent_weight = consumer.weight_limit = 0
        return before.close()

    def take_reclaim(self) -> Reclaim:
        reclaim, self.reclaim = self.reclaim, None
        assert reclaim is not None
        return reclaim

    def credit(self, credit: Credit) -> None:
        consumer = self._consumers.get(credit.consumer)
        if consumer is None:
            return
        consumer.limit = credit.limit
        consumer.weight_limit = credit.weight_limit
        self._queue_consumers.update(consumer)
        if credit.on_demand:
            self._demands.setdefault(consumer, _Demand()).on_loan |= credit.loan

    def revoke(self, consumer_id: int) -> None:
        consumer = self._consumers.get(consumer_id)
        if consumer is not None:
            self._demands.pop(consumer, None)
            self._stop(consumer)
            self.send(Revoked(consumer_id))

    def remove_consumer(self, consumer_id: int) -> None:
        self._queue_consumers.remove(self._consumers.pop(consumer_id))

    def close(self) -> bool:
        """Returns whether it had consumers."""
        self.is_open = False
        for consumer in self._consumers.values():
            self._queue_consumers.remove(consumer)
        return bool(self._consumers)

    def _stop(self, consumer: QueueConsumer) -> None:
        consumer.limit = consumer.sent
        self._queue_consumers.update(consumer)
