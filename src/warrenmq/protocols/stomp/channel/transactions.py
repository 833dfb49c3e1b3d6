"""BEGIN, COMMIT and ABORT. A connection may have many transactions open, each with its name."""

# Interpreted: a commit waits for the disk, beside which its own work is little.

from collections.abc import Callable, Iterator
from typing import Final, NamedTuple

from warrenmq.core.broker.consuming.unacked import Delivery
from warrenmq.core.broker.countdown import Countdown
from warrenmq.core.broker.principal import AnswerPending
from warrenmq.core.broker.routes import RoutedMessage
from warrenmq.core.broker.work import QUEUE_COST
from warrenmq.core.errors import BrokerError, PreconditionFailedError
from warrenmq.core.forwarding.proxy.handle import QueueHandle
from warrenmq.core.forwarding.proxy.publishing import Publisher
from warrenmq.protocols.stomp.channel.context import ChannelContext
from warrenmq.protocols.stomp.channel.subscriptions import StompSubscription
from warrenmq.protocols.stomp.codec.errors import StompError, shown
from warrenmq.protocols.stomp.codec.frames import Frame, receipt_frame

# About what the objects of a transaction, or of one of its messages, take.
_OVERHEAD_BYTES: Final = 512
# Of one interpreted step, in the units of `WorkQueue`.
_STEP_COST: Final = 4


class _Send(NamedTuple):
    address: bytes
    properties: bytes
    body: bytes
    reply_name: bytes


class StompTransaction:
    def __init__(self) -> None:
        self.sends: list[_Send] = []
        self.receipts: list[bytes] = []
        # Each with its outcome.
        self.settlements: dict[StompSubscription, list[tuple[Delivery, int]]] = {}
        self.weight = 0

    def give_back(self) -> Iterator[int]:
        """What it would have settled is unacknowledged again."""
        while self.settlements:
            subscription, settlements = self.settlements.popitem()
            subscription.unacked.put_back([delivery for delivery, _ in settlements])
            yield subscription.unacked.count
            if not subscription.is_running:
                yield from subscription.requeue_all()


class Transactions:
    def __init__(self, context: ChannelContext) -> None:
        self._context = context
        self.by_name: dict[bytes, StompTransaction] = {}
        self._committing: StompTransaction | None = None

    def begin(self, frame: Frame) -> None:
        name = _name_in(frame)
        if name in self.by_name:
            # RabbitMQ forgets what the first one held, and says nothing.
            raise StompError("Bad transaction", f'Transaction "{shown(name)}" has begun already\n')
        self.by_name[name] = StompTransaction()
        self._weigh(self.by_name[name], len(name))
        self._context.send_receipt(frame)

    def add_send(self, frame: Frame, address: bytes, properties: bytes, body: bytes) -> None:
        transaction = self._named_in(frame)
        self._context.session.route_to(address)
        self._weigh(transaction, len(address) + 2 * len(properties) + len(body))
        transaction.sends.append(_Send(address, properties, body, self._context.reply_name))
        if b"receipt" in frame.headers:
            transaction.receipts.append(frame.headers[b"receipt"])

    def add_settlement(
        self, frame: Frame, subscription: StompSubscription, tag: int, outcome: int
    ) -> None:
        transaction, unacked = self._named_in(frame), subscription.unacked
        taken = unacked.take_through(tag) if subscription.is_cumulative else [unacked.take_one(tag)]
        settlements = transaction.settlements.setdefault(subscription, [])
        settlements += [(delivery, outcome) for delivery in taken]

    def commit(self, frame: Frame) -> None:
        def committed(_: None) -> None:
            self._committing = None
            self._context.send_receipt(frame)

        self._committing = self._take(frame)
        _Commit(self._context, self._committing, self._context.requests.wait(committed)).start()

    def abort(self, frame: Frame) -> None:
        transaction = self._take(frame)
        done = self._context.requests.wait(lambda _: self._context.send_receipt(frame))

        def steps() -> Iterator[int]:
            yield from self._undo(transaction)
            done(None)

        self._context.work.run(steps())

    def abort_all(self) -> Iterator[int]:
        while self.by_name:
            yield from self._undo(self.by_name.popitem()[1])
            yield _STEP_COST
        if self._committing is not None:
            yield from self._committing.give_back()

    def _undo(self, transaction: StompTransaction) -> Iterator[int]:
        self._context.intake.end_transaction(transaction.weight)
        yield from transaction.give_back()

    def _weigh(self, transaction: StompTransaction, size: int) -> None:
        self._context.intake.add_uncommitted(size + _OVERHEAD_BYTES)
        transaction.weight += size + _OVERHEAD_BYTES

    def _named_in(self, frame: Frame) -> StompTransaction:
        name = _name_in(frame)
        if name not in self.by_name:
            raise StompError(
                "Bad transaction", f'Invalid transaction identifier: "{shown(name)}"\n'
            )
        return self.by_name[name]

    def _take(self, frame: Frame) -> StompTransaction:
        self._named_in(frame)
        return self.by_name.pop(_name_in(frame))


class _Commit(Publisher):
    """Routes every message, then publishes them, and settles only once they are all confirmed.

    So one that the user may not send stops them all, and what was consumed is not given up
    before what was made of it is safe.
    """

    def __init__(
        self,
        context: ChannelContext,
        transaction: StompTransaction,
        done: Callable[[BrokerError | None], None],
    ) -> None:
        self._context = context
        self._transaction = transaction
        self._done = done
        self._routed: list[RoutedMessage] = []
        self._confirms = Countdown(lambda error: context.runtime.defer(lambda: self._settle(error)))

    def start(self) -> None:
        self._transaction.sends.reverse()
        self._go_on()

    def confirm(self, tag: int, accepted: bool) -> None:
        self._confirms.answer(
            None if accepted else PreconditionFailedError("partial tx completion")
        )

    def _go_on(self) -> None:
        self._context.work.run(self._steps())

    def _steps(self) -> Iterator[int]:
        context = self._context
        try:
            yield from self._route()
        except AnswerPending as pending:
            pending.wait(lambda: context.runtime.defer(self._go_on))
            return
        except BrokerError as error:
            self._confirms.expect()
            self._confirms.answer(error)
        else:
            yield from self._publish()
        context.intake.end_transaction(self._transaction.weight)
        self._confirms.start()

    def _route(self) -> Iterator[int]:
        session, sends = self._context.session, self._transaction.sends
        scan = session.broker.scan
        while sends:
            if not self._context.requests.is_open:
                raise PreconditionFailedError("the connection has ended")
            address, properties, body, reply_name = sends[-1]
            route = session.route_to(address)
            scan.read(properties)
            self._routed.append(session.route_message(route, scan, properties, body, reply_name))
            sends.pop()
            self._context.intake.note_commit_progress(len(body) + _OVERHEAD_BYTES)
            yield _STEP_COST + len(self._routed[-1].handles)

    def _publish(self) -> Iterator[int]:
        context = self._context
        self._routed.reverse()
        previous: list[QueueHandle] = []
        while self._routed:
            routed = self._routed.pop()
            context.traffic.publish += 1
            self._confirms.expect()
            self.confirm(0, context.announce(routed))
            is_batched, previous = routed.handles is previous, routed.handles
            for handle in routed.handles:
                self._confirms.expect()
                context.producer.hand_over(handle, routed.message, self, 1)
                yield _STEP_COST if is_batched else QUEUE_COST
            context.intake.note_commit_progress(routed.message.weight + _OVERHEAD_BYTES)
            yield _STEP_COST + routed.message.weight // 1024

    def _settle(self, error: BrokerError | None) -> None:
        if error is None:
            self._context.work.run(self._settlements())
        else:
            self._done(error)

    def _settlements(self) -> Iterator[int]:
        # A queue that has gone since has nothing left to commit.
        transaction, synced = self._transaction, Countdown(lambda _: self._done(None))
        while transaction.settlements:
            subscription, settlements = transaction.settlements.popitem()
            for delivery, outcome in settlements:
                subscription.unacked.settle(delivery, outcome)
                yield _STEP_COST
            synced.expect()
            subscription.window.handle.sync(synced.answer)
            yield QUEUE_COST
        for receipt in transaction.receipts:
            self._context.output.answer(receipt_frame(receipt))
            yield _STEP_COST
        synced.start()


def _name_in(frame: Frame) -> bytes:
    name = frame.headers.get(b"transaction")
    if name is None:
        command = shown(frame.command)
        raise StompError(
            "Missing transaction", f"\"{command}\" must include a 'transaction' header\n"
        )
    return name
