"""Declaring and deleting exchanges, and binding queues and exchanges to them."""

from warrenmq.core.catalog.checks import (
    check_bind,
    check_exchange_declare,
    check_exchange_delete,
    check_not_default_exchange,
    check_queue_access,
    check_unbind,
    require_exchange,
)
from warrenmq.core.catalog.commands.topology import Bind, DeleteExchange, Unbind
from warrenmq.core.catalog.draft import Command
from warrenmq.core.catalog.records import Binding, Exchange
from warrenmq.core.message.tables import find_field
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
    check_not_default_exchange(name)
    if passive:
        require_exchange(session.broker.catalog, session.vhost, name)
    else:
        session.check("configure", "exchange", name)
        exchange = Exchange(session.vhost, name, kind, durable, auto_delete, internal, table)
        if check_exchange_declare(session.broker.catalog, exchange) is None:
            alternate = find_field(table, b"alternate-exchange")
            if alternate is not None:
                session.check("read", "exchange", name)
                session.check("write", "exchange", alternate.text())
            command = session.broker.queues.placer.declare_exchange(exchange)
            _submit(channel, command, methods.EXCHANGE_DECLARE_OK, nowait)
            return
    channel.reply(methods.EXCHANGE_DECLARE_OK, nowait=nowait)


def delete(channel: Channel, arguments: Arguments) -> None:
    session, broker = channel.session, channel.session.broker
    arguments.short()
    name = without_line_breaks(arguments.name())
    if_unused, nowait = arguments.flags(2)
    arguments.end()
    exchange = check_exchange_delete(broker.catalog, session.vhost, name, False)
    session.check("configure", "exchange", name)
    if exchange is None and broker.changes.is_current():
        channel.reply(methods.EXCHANGE_DELETE_OK, nowait=nowait)
    else:
        command = DeleteExchange(session.vhost, name, if_unused)
        _submit(channel, command, methods.EXCHANGE_DELETE_OK, nowait)


def bind_exchange(channel: Channel, arguments: Arguments) -> None:
    binding, nowait = _read_binding(channel, arguments, to_queue=False)
    _bind(channel, binding, methods.EXCHANGE_BIND_OK, nowait)


def unbind_exchange(channel: Channel, arguments: Arguments) -> None:
    binding, nowait = _read_binding(channel, arguments, to_queue=False)
    _unbind(channel, binding, methods.EXCHANGE_UNBIND_OK, nowait)


def bind_queue(channel: Channel, arguments: Arguments) -> None:
    binding, nowait = _read_binding(channel, arguments, to_queue=True)
    _bind(channel, binding, methods.QUEUE_BIND_OK, nowait)


def unbind_queue(channel: Channel, arguments: Arguments) -> None:
    binding, nowait = _read_binding(channel, arguments, to_queue=True)
    _unbind(channel, binding, methods.QUEUE_UNBIND_OK, nowait)


def _read_binding(channel: Channel, arguments: Arguments, to_queue: bool) -> tuple[Binding, bool]:
    """The binding, if the client may make or remove it, and the nowait flag."""
    session = channel.session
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
    session.check("write", "queue" if to_queue else "exchange", destination)
    check_not_default_exchange(source)
    session.check("read", "exchange", source)
    session.check_topic("read", source, key)
    queue = session.broker.catalog.queues.get((session.vhost, destination))
    if to_queue and queue is not None:
        check_queue_access(queue, session.owner)
    return Binding(session.vhost, source, destination, to_queue, key, table), nowait


def _bind(channel: Channel, binding: Binding, reply: int, nowait: bool) -> None:
    if check_bind(channel.session.broker.catalog, binding):
        channel.reply(reply, nowait=nowait)
    else:
        _submit(channel, Bind(binding), reply, nowait)


def _unbind(channel: Channel, binding: Binding, reply: int, nowait: bool) -> None:
    broker = channel.session.broker
    # A node that is cut off cannot know that the binding does not exist.
    if not check_unbind(broker.catalog, binding) and broker.changes.is_current():
        channel.reply(reply, nowait=nowait)
    else:
        _submit(channel, Unbind(binding), reply, nowait)


def _submit(channel: Channel, command: Command, reply: int, nowait: bool) -> None:
    done = channel.wait(lambda _: channel.reply(reply, nowait=nowait))
    channel.session.broker.changes.submit(command, done)
