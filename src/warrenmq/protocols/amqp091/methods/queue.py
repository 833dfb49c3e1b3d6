"""The methods that declare, purge and delete queues."""

from warrenmq.core.broker.queue_requests import DeclaredQueue
from warrenmq.core.broker.replies.direct import REPLY_PREFIX
from warrenmq.core.message.scan import DIRECT_REPLY_TO
from warrenmq.protocols.amqp091.channel.channel import Channel
from warrenmq.protocols.amqp091.codec import methods
from warrenmq.protocols.amqp091.codec.arguments import Arguments, long, short_string
from warrenmq.protocols.amqp091.methods.exchange import without_line_breaks


def declare(channel: Channel, arguments: Arguments) -> None:
    arguments.short()
    name = without_line_breaks(arguments.name())
    passive, durable, exclusive, auto_delete, nowait = arguments.flags(5)
    table = arguments.table()
    arguments.end()
    is_reply_name = name.encode() == DIRECT_REPLY_TO or name.encode().startswith(REPLY_PREFIX)

    def declared(queue: DeclaredQueue) -> None:
        if not is_reply_name:
            channel.last_queue = queue.name
        fields = short_string(queue.name.encode()) + long(queue.ready) + long(queue.consumers)
        channel.reply(methods.QUEUE_DECLARE_OK, fields, nowait)

    if is_reply_name:
        channel.session.inspect_reply_name(name, channel, declared)
    elif passive:
        channel.session.inspect_queue(name, channel, declared)
    else:
        channel.session.declare_queue(
            name, durable, auto_delete, table, channel, declared, exclusive, with_counts=True
        )


def purge(channel: Channel, arguments: Arguments) -> None:
    arguments.short()
    name, nowait = without_line_breaks(arguments.name()), arguments.flag()
    arguments.end()

    def purged(messages: int) -> None:
        channel.reply(methods.QUEUE_PURGE_OK, long(messages), nowait)

    channel.session.purge_queue(channel.queue_named(name), channel, purged)


def delete(channel: Channel, arguments: Arguments) -> None:
    arguments.short()
    name = without_line_breaks(arguments.name())
    if_unused, if_empty, nowait = arguments.flags(3)
    arguments.end()

    def deleted(messages: int) -> None:
        channel.reply(methods.QUEUE_DELETE_OK, long(messages), nowait)

    channel.session.delete_queue(channel.queue_named(name), if_unused, if_empty, channel, deleted)
