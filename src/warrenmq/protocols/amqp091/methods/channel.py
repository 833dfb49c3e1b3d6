"""The methods that set a channel's mode or end it, and the table of all that a channel takes."""

from collections.abc import Callable, Iterator
from typing import Final

from warrenmq.core.broker.countdown import Countdown
from warrenmq.core.broker.used_queues import UsedQueues
from warrenmq.core.errors import PreconditionFailedError, UnsupportedError
from warrenmq.protocols.amqp091.channel.channel import Channel
from warrenmq.protocols.amqp091.channel.confirms import Confirms
from warrenmq.protocols.amqp091.channel.transactions import ChannelTransaction
from warrenmq.protocols.amqp091.codec import methods
from warrenmq.protocols.amqp091.codec.arguments import Arguments, flag, short
from warrenmq.protocols.amqp091.codec.errors import ChannelError, CommandInvalidError
from warrenmq.protocols.amqp091.methods import basic, exchange, queue


def handle_method(channel: Channel, arguments: Arguments) -> None:
    handler = _HANDLERS.get(arguments.method)
    if handler is None:
        raise CommandInvalidError("unimplemented method")
    channel.method = arguments.method
    handler(channel, arguments)


def _open_again(channel: Channel, arguments: Arguments) -> None:
    raise ChannelError("second 'channel.open' seen")


def _close(channel: Channel, arguments: Arguments) -> None:
    arguments.short()
    arguments.short_string()
    arguments.long()
    arguments.end()
    channel.close()


def _flow(channel: Channel, arguments: Arguments) -> None:
    active = arguments.flag()
    arguments.end()
    if not active:
        raise UnsupportedError("active=false")
    channel.reply(methods.CHANNEL_FLOW_OK, flag(True))


def _request_access(channel: Channel, arguments: Arguments) -> None:
    """Left over from AMQP 0-8. Old clients ask for a ticket, which nothing ever looks at."""
    arguments.short_string()
    arguments.octet()
    arguments.end()
    channel.reply(methods.ACCESS_REQUEST_OK, short(1))


def _select_confirms(channel: Channel, arguments: Arguments) -> None:
    nowait = arguments.flag()
    arguments.end()
    context, publishing = channel.context, channel.publishing
    if publishing.transaction is not None:
        raise PreconditionFailedError("cannot switch from tx to confirm mode")
    if publishing.confirms is None:
        channel.traffic.start_confirms()
        publishing.confirms = Confirms(
            context.runtime, context.outbox, channel.number, channel.traffic
        )
    channel.reply(methods.CONFIRM_SELECT_OK, nowait=nowait)


def _select_transactions(channel: Channel, arguments: Arguments) -> None:
    arguments.end()
    publishing = channel.publishing
    if publishing.confirms is not None:
        raise PreconditionFailedError("cannot switch from confirm to tx mode")
    if publishing.transaction is None:
        publishing.transaction = ChannelTransaction()
    channel.reply(methods.TX_SELECT_OK)


def _commit(channel: Channel, arguments: Arguments) -> None:
    arguments.end()
    transaction = _transaction_of(channel)
    channel.publishing.transaction = ChannelTransaction()
    countdown = Countdown(channel.wait(lambda _: channel.reply(methods.TX_COMMIT_OK)))
    channel.work.run(_carry_out(channel, transaction, countdown))


def _carry_out(
    channel: Channel, transaction: ChannelTransaction, countdown: Countdown
) -> Iterator[int]:
    """Runs to its end even if the client goes meanwhile."""
    yield from channel.publishing.commit(transaction, countdown)
    settled_at = UsedQueues(channel.session.broker)
    for delivery, outcome in transaction.settlements:
        channel.consumers.unacked.settle(delivery, outcome)
        settled_at.note(delivery.window.handle)
        yield 1
    yield from settled_at.sync(countdown)
    countdown.start()


def _roll_back(channel: Channel, arguments: Arguments) -> None:
    arguments.end()
    _transaction_of(channel)
    channel.roll_back()
    channel.reply(methods.TX_ROLLBACK_OK)


def _transaction_of(channel: Channel) -> ChannelTransaction:
    if channel.publishing.transaction is None:
        raise PreconditionFailedError("channel is not transactional")
    return channel.publishing.transaction


_HANDLERS: Final[dict[int, Callable[[Channel, Arguments], None]]] = {
    methods.CHANNEL_OPEN: _open_again,
    methods.CHANNEL_FLOW: _flow,
    methods.CHANNEL_CLOSE: _close,
    methods.ACCESS_REQUEST: _request_access,
    methods.EXCHANGE_DECLARE: exchange.declare,
    methods.EXCHANGE_DELETE: exchange.delete,
    methods.EXCHANGE_BIND: exchange.bind_exchange,
    methods.EXCHANGE_UNBIND: exchange.unbind_exchange,
    methods.QUEUE_DECLARE: queue.declare,
    methods.QUEUE_BIND: exchange.bind_queue,
    methods.QUEUE_UNBIND: exchange.unbind_queue,
    methods.QUEUE_PURGE: queue.purge,
    methods.QUEUE_DELETE: queue.delete,
    methods.BASIC_QOS: basic.qos,
    methods.BASIC_CONSUME: basic.consume,
    methods.BASIC_CANCEL: basic.cancel,
    methods.BASIC_CANCEL_OK: basic.cancel_ok,
    methods.BASIC_PUBLISH: basic.publish,
    methods.BASIC_GET: basic.get,
    methods.BASIC_ACK: basic.ack,
    methods.BASIC_REJECT: basic.reject,
    methods.BASIC_NACK: basic.nack,
    methods.BASIC_RECOVER: basic.recover,
    methods.BASIC_RECOVER_ASYNC: basic.recover,
    methods.CONFIRM_SELECT: _select_confirms,
    methods.TX_SELECT: _select_transactions,
    methods.TX_COMMIT: _commit,
    methods.TX_ROLLBACK: _roll_back,
}
