"""The methods of class basic, but for the usual cases of publish and ack that the reader takes."""

from typing import Final

from warrenmq.core.broker.consuming.checks import check_consumer
from warrenmq.core.broker.consuming.prefetch import Window
from warrenmq.core.broker.countdown import Countdown
from warrenmq.core.broker.errors import NotAllowedError
from warrenmq.core.errors import PreconditionFailedError, UnsupportedError
from warrenmq.core.forwarding.proxy.consuming import ACK, REJECT, REQUEUE
from warrenmq.core.message.scan import DIRECT_REPLY_TO
from warrenmq.core.message.tables import decode_fields
from warrenmq.core.queues.control import ConsumerOptions
from warrenmq.protocols.amqp091.channel.channel import Channel
from warrenmq.protocols.amqp091.channel.consumers import Consumer
from warrenmq.protocols.amqp091.channel.content import Content
from warrenmq.protocols.amqp091.channel.get import PendingGet
from warrenmq.protocols.amqp091.codec import methods
from warrenmq.protocols.amqp091.codec.arguments import Arguments, short_string

# Kombu, on py-amqp, expects any broker not named RabbitMQ to apply basic.qos to running consumers.
# Celery relies on that to fetch past the tasks that it holds for a countdown.
_QOS_AT_ONCE_PRODUCT: Final = "py-amqp"


def publish(channel: Channel, arguments: Arguments) -> None:
    arguments.short()
    address = short_string(arguments.short_string()) + short_string(arguments.short_string())
    mandatory, immediate = arguments.flags(2)
    arguments.end()
    if immediate:
        raise UnsupportedError("immediate=true")
    size_max = channel.session.broker.settings.max_message_size
    channel.content = Content(address, mandatory, size_max, channel.context.intake)


def qos(channel: Channel, arguments: Arguments) -> None:
    size, count, is_global = arguments.long(), arguments.short(), arguments.flag()
    arguments.end()
    if size != 0:
        raise UnsupportedError(f"prefetch_size!=0 ({size})")
    prefetch = channel.consumers.prefetch
    # As in RabbitMQ, setting the limit per consumer lifts the shared one.
    prefetch.set_shared_limit(count if is_global else 0)
    if not is_global:
        prefetch.set_consumer_limit(count, channel.context.terms.product == _QOS_AT_ONCE_PRODUCT)
    channel.reply(methods.BASIC_QOS_OK)


def consume(channel: Channel, arguments: Arguments) -> None:
    session, consumers = channel.session, channel.consumers
    arguments.short()
    name, given_tag = arguments.name(), arguments.name()
    _, no_ack, exclusive, nowait = arguments.flags(4)
    table = arguments.table()
    arguments.end()
    tag = given_tag or session.unique_name("amq.ctag-")
    if consumers.has(tag.encode()):
        raise NotAllowedError(f"attempt to reuse consumer tag '{tag}'")
    if name.encode() == DIRECT_REPLY_TO:
        _consume_replies(channel, tag.encode(), no_ack, nowait)
        return
    handle, fields = session.open_queue(channel.queue_named(name)), decode_fields(table)
    check_consumer(handle.queue, fields, consumers.prefetch, no_ack)
    priority, on_failover = fields.get("x-priority"), fields.get("x-cancel-on-ha-failover")
    options = ConsumerOptions(
        tag=tag,
        exclusive=exclusive,
        priority=priority.integer() if priority else 0,
        cancel_on_failover=on_failover is not None and on_failover.value() is True,
        no_ack=no_ack,
    )
    window = Window(handle, channel.used.note(handle), is_consumer=True)
    consumer = Consumer(consumers, tag.encode(), window, options, table)
    timeout = fields.get("x-consumer-timeout")
    if timeout is not None and timeout.is_integer() and timeout.integer() >= 0:
        window.timeout_ms = timeout.integer()

    def subscribed(_: object) -> None:
        channel.reply(methods.BASIC_CONSUME_OK, short_string(consumer.tag), nowait)
        consumer.start()

    consumers.by_tag[consumer.tag] = consumer
    consumer.subscription = handle.subscribe_with(
        consumer, options, fields, channel.wait(subscribed)
    )


def _consume_replies(channel: Channel, tag: bytes, no_ack: bool, nowait: bool) -> None:
    if channel.consumers.reply_tag is not None:
        raise PreconditionFailedError("reply consumer already set")
    if not no_ack:
        raise PreconditionFailedError("reply consumer cannot acknowledge")
    channel.consumers.start_replies(tag)
    channel.reply(methods.BASIC_CONSUME_OK, short_string(tag), nowait)


def cancel(channel: Channel, arguments: Arguments) -> None:
    tag, nowait = arguments.short_string(), arguments.flag()
    arguments.end()
    countdown = Countdown(
        channel.wait(lambda _: channel.reply(methods.BASIC_CANCEL_OK, short_string(tag), nowait))
    )
    channel.consumers.cancel(tag, countdown)
    countdown.start()


def cancel_ok(channel: Channel, arguments: Arguments) -> None:
    """Some clients answer the broker's cancel notice, though it asks for no answer."""
    arguments.short_string()
    arguments.end()


def get(channel: Channel, arguments: Arguments) -> None:
    arguments.short()
    name, no_ack = arguments.name(), arguments.flag()
    arguments.end()
    handle = channel.session.open_queue(channel.queue_named(name))
    PendingGet(channel, handle, no_ack).start()


def ack(channel: Channel, arguments: Arguments) -> None:
    tag, multiple = arguments.long_long(), arguments.flag()
    arguments.end()
    channel.settle(tag, multiple, ACK)


def nack(channel: Channel, arguments: Arguments) -> None:
    tag = arguments.long_long()
    multiple, requeue = arguments.flags(2)
    arguments.end()
    channel.settle(tag, multiple, REQUEUE if requeue else REJECT)


def reject(channel: Channel, arguments: Arguments) -> None:
    tag, requeue = arguments.long_long(), arguments.flag()
    arguments.end()
    channel.settle(tag, False, REQUEUE if requeue else REJECT)


def recover(channel: Channel, arguments: Arguments) -> None:
    requeue = arguments.flag()
    arguments.end()
    if not requeue:
        raise UnsupportedError("requeue=false")
    channel.reply(methods.BASIC_RECOVER_OK, nowait=arguments.method == methods.BASIC_RECOVER_ASYNC)
    channel.consumers.unacked.settle_through(0, REQUEUE)
