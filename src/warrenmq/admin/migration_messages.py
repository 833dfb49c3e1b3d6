"""Takes another broker's messages into one queue, as they were there and without routing them."""

from typing import Final

from warrenmq.admin.actor import Actor
from warrenmq.admin.declaring import check_routing_key
from warrenmq.admin.messages import Confirmation, check_no_alarm, scan_content
from warrenmq.admin.migration_format import Batch, Carried, Intake
from warrenmq.admin.reach import outcome
from warrenmq.amqp.arguments import short_string
from warrenmq.amqp.message import Message
from warrenmq.catalog.checks import check_queue_access, require_queue
from warrenmq.catalog.queue_settings import QueueSettings
from warrenmq.catalog.wording import queue_name
from warrenmq.errors import NotFoundError, PreconditionFailedError
from warrenmq.node.broker import Broker
from warrenmq.queues.control import QueueStatus

_NAME_MAX_BYTES: Final = 255


async def take_in(actor: Actor, batch: Batch) -> Intake:
    """Stops at the first message that does not fit, so that none overtakes another."""
    broker = actor.broker
    # Putting a message straight into a queue is what the default exchange does.
    actor.check("write", "exchange", "")
    queue = require_queue(broker.catalog, actor.vhost, batch.queue)
    check_queue_access(queue, None)
    check_no_alarm(broker)
    handle = broker.queues.handle(queue)
    # A caller that repeats a batch waits here, and adds no copies to a queue that cannot commit.
    await outcome(handle.sync)
    status: QueueStatus = await outcome(handle.inspect)
    settings = broker.catalog.settings_of(queue)
    messages, reason = _fitting(broker, batch.messages, settings, status)
    accepted = 0
    for confirmation in [Confirmation(handle, message) for message in messages]:
        if not await confirmation.accepted:
            reason = "the queue's nodes are down" if handle.is_unavailable else "the queue is full"
            break
        accepted += 1
    # A queue that was deleted meanwhile confirms too.
    if queue.id not in broker.catalog.queues_by_id:
        raise NotFoundError(f"no {queue_name(queue.vhost, queue.name)}")
    if settings.max_length is None:
        return Intake(accepted, reason)
    return Intake(accepted, reason, max(0, settings.max_length - status.ready - accepted))


def _fitting(
    broker: Broker, offered: list[Carried], settings: QueueSettings, status: QueueStatus
) -> tuple[list[Message], str]:
    """A queue that drops its head would confirm what is over its limit, and lose older messages."""
    messages: list[Message] = []
    body_bytes = status.ready_bytes
    for carried in offered:
        body_bytes += len(carried.body)
        if settings.max_length is not None and status.ready + len(messages) >= settings.max_length:
            return messages, f"the queue is at its limit of {settings.max_length} messages"
        if settings.max_length_bytes is not None and body_bytes > settings.max_length_bytes:
            return messages, f"the queue is at its limit of {settings.max_length_bytes} bytes"
        try:
            messages.append(_message_of(broker, carried))
        except PreconditionFailedError as error:
            return messages, str(error)
    return messages, ""


def _message_of(broker: Broker, carried: Carried) -> Message:
    exchange, properties = carried.exchange.encode(), carried.properties
    if len(exchange) > _NAME_MAX_BYTES:
        raise PreconditionFailedError(f"an exchange's name may be {_NAME_MAX_BYTES} bytes at most")
    check_routing_key(carried.routing_key)
    scan = scan_content(broker, properties, carried.body)
    address = short_string(exchange) + short_string(carried.routing_key)
    return Message(address, properties, carried.body, scan.persistent, scan.priority, scan.ttl_ms)
