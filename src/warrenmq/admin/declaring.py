"""Declaring queues and exchanges, and binding them, on a user's behalf."""

from typing import Final

from warrenmq.admin.actor import Actor
from warrenmq.admin.reach import change
from warrenmq.core.catalog import checks
from warrenmq.core.catalog.commands.topology import (
    Bind,
    DeleteExchange,
    Unbind,
    deletion_as_placed,
)
from warrenmq.core.catalog.records import Binding, Exchange, Queue
from warrenmq.core.errors import AccessRefusedError, PreconditionFailedError
from warrenmq.core.message.tables import find_field

# What a short string holds. No client could name anything longer.
_NAME_MAX_BYTES: Final = 255


async def declare_queue(
    actor: Actor, name: str, durable: bool, auto_delete: bool, arguments: bytes, leader: str = ""
) -> bool:
    """Returns whether the queue is new. It is led by `leader`, if one is named."""
    broker = actor.broker
    _check_name(name)
    if name.startswith("amq."):
        raise AccessRefusedError(f"queue name '{name}' contains reserved prefix 'amq.*'")
    actor.check("configure", "queue", name)
    broker.clients.statistics.count_declare()
    current = broker.catalog.queues.get((actor.vhost, name))
    if current is not None and broker.queues.is_abandoned(current):
        await change(actor.node, deletion_as_placed(broker.catalog, current))
    queue_id = broker.queues.placer.new_id()
    queue = Queue(actor.vhost, name, queue_id, durable, auto_delete, arguments=arguments)
    queue = checks.with_queue_type(broker.catalog, queue)
    if checks.check_queue_declare(broker.catalog, queue) is not None:
        return False
    if (dead_letter_exchange := find_field(arguments, b"x-dead-letter-exchange")) is not None:
        actor.check("read", "queue", name)
        actor.check("write", "exchange", dead_letter_exchange.text())
    if leader and not (leader in broker.catalog.members and broker.peers.is_up(leader)):
        raise PreconditionFailedError(f"Node {leader} could not be contacted")
    await change(actor.node, broker.queues.placer.declare_queue(queue, leader))
    return queue.id in broker.catalog.queues_by_id


async def declare_exchange(actor: Actor, exchange: Exchange) -> bool:
    """Returns whether the exchange is new."""
    _check_name(exchange.name)
    actor.check("configure", "exchange", exchange.name)
    if checks.check_exchange_declare(actor.broker.catalog, exchange) is not None:
        return False
    if (alternate := find_field(exchange.arguments, b"alternate-exchange")) is not None:
        actor.check("read", "exchange", exchange.name)
        actor.check("write", "exchange", alternate.text())
    await change(actor.node, actor.broker.queues.placer.declare_exchange(exchange))
    return True


async def delete_exchange(actor: Actor, name: str, if_unused: bool) -> None:
    actor.check("configure", "exchange", name)
    await change(actor.node, DeleteExchange(actor.vhost, name, if_unused))


async def bind(actor: Actor, binding: Binding) -> None:
    _check_binding(actor, binding)
    await change(actor.node, Bind(binding))


async def unbind(actor: Actor, binding: Binding) -> None:
    _check_binding(actor, binding)
    await change(actor.node, Unbind(binding))


def check_routing_key(key: bytes) -> None:
    if len(key) > _NAME_MAX_BYTES:
        raise PreconditionFailedError(f"a routing key may be {_NAME_MAX_BYTES} bytes at most")


def _check_name(name: str) -> None:
    # Line breaks are dropped from the names that clients send, so none could reach it.
    if len(name.encode()) > _NAME_MAX_BYTES or "\n" in name or "\r" in name:
        raise PreconditionFailedError(
            f"a name may be {_NAME_MAX_BYTES} bytes at most, and may not have a line break"
        )


def _check_binding(actor: Actor, binding: Binding) -> None:
    check_routing_key(binding.routing_key)
    if binding.to_queue:
        actor.open_queue("write", binding.destination)
    else:
        actor.check("write", "exchange", binding.destination)
    actor.check("read", "exchange", binding.source)
    actor.check_topic("read", binding.source, binding.routing_key)
