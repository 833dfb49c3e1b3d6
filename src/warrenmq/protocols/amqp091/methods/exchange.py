"""The methods that declare and delete exchanges, and bind queues and exchanges to them."""

from collections.abc import Callable

from warrenmq.core.catalog.records import Binding, Exchange
from warrenmq.protocols.amqp091.channel.channel import Channel
from warrenmq.protocols.amqp091.codec import methods
from warrenmq.protocols.amqp091.codec.arguments import Arguments


def without_line_breaks(name: str) -> str:
    """RabbitMQ drops these from the names of queues and exchanges."""
    return name.replace("\n", "").replace("\r", "")


def declare(channel: Channel, arguments: Arguments) -> None:
    session = channel.session
    arguments.short()
    name, kind = without_line_breaks(arguments.name()), arguments.name()
    passive, durable, auto_delete, internal, nowait = arguments.flags(5)
    table = arguments.table()
    arguments.end()
    done = _replying(channel, methods.EXCHANGE_DECLARE_OK, nowait)
    if passive:
        session.find_exchange(name)
        done(False)
    else:
        exchange = Exchange(session.vhost, name, kind, durable, auto_delete, internal, table)
        session.declare_exchange(exchange, channel, done)


def delete(channel: Channel, arguments: Arguments) -> None:
    arguments.short()
    name = without_line_breaks(arguments.name())
    if_unused, nowait = arguments.flags(2)
    arguments.end()
    done = _replying(channel, methods.EXCHANGE_DELETE_OK, nowait)
    channel.session.delete_exchange(name, if_unused, channel, done)


def bind_exchange(channel: Channel, arguments: Arguments) -> None:
    binding, nowait = _read_binding(channel, arguments, to_queue=False)
    channel.session.bind(binding, channel, _replying(channel, methods.EXCHANGE_BIND_OK, nowait))


def unbind_exchange(channel: Channel, arguments: Arguments) -> None:
    binding, nowait = _read_binding(channel, arguments, to_queue=False)
    channel.session.unbind(binding, channel, _replying(channel, methods.EXCHANGE_UNBIND_OK, nowait))


def bind_queue(channel: Channel, arguments: Arguments) -> None:
    binding, nowait = _read_binding(channel, arguments, to_queue=True)
    channel.session.bind(binding, channel, _replying(channel, methods.QUEUE_BIND_OK, nowait))


def unbind_queue(channel: Channel, arguments: Arguments) -> None:
    binding, nowait = _read_binding(channel, arguments, to_queue=True)
    channel.session.unbind(binding, channel, _replying(channel, methods.QUEUE_UNBIND_OK, nowait))


def _read_binding(channel: Channel, arguments: Arguments, to_queue: bool) -> tuple[Binding, bool]:
    """The binding, and the nowait flag."""
    arguments.short()
    destination = without_line_breaks(arguments.name())
    source = without_line_breaks(arguments.name())
    key = arguments.short_string()
    nowait = arguments.method != methods.QUEUE_UNBIND and arguments.flag()
    table = arguments.table()
    arguments.end()
    if to_queue and not destination:
        destination = channel.queue_named(destination)
        key = key or destination.encode()
    return Binding(channel.session.vhost, source, destination, to_queue, key, table), nowait


def _replying(channel: Channel, reply: int, nowait: bool) -> Callable[[bool], None]:
    return lambda _: channel.reply(reply, nowait=nowait)
