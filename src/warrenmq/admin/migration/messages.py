"""Takes another broker's messages into one queue, as they were there and without routing them."""

import asyncio
from dataclasses import dataclass
from operator import attrgetter

from warrenmq.admin.messages import Confirmation, check_no_alarm, scan_content
from warrenmq.admin.migration.format import BatchResult, MigratedBatch, MigratedMessage
from warrenmq.admin.reach import outcome
from warrenmq.admin.requests import authorized
from warrenmq.core.broker.session import VhostSession
from warrenmq.core.catalog.parts import parts_of
from warrenmq.core.catalog.queue_settings import QueueSettings
from warrenmq.core.catalog.wording import queue_name
from warrenmq.core.errors import NotFoundError, PreconditionFailedError
from warrenmq.core.forwarding.proxy.handle import QueueHandle
from warrenmq.core.message.message import Message, join_address
from warrenmq.core.queues.control import QueueStatus
from warrenmq.core.routing.partition_keys import NO_KEY, partition_for
from warrenmq.server.broker import RunningBroker


@dataclass
class _TargetQueue:
    """A queue or one partition, with what it will hold once the batch is in."""

    handle: QueueHandle
    messages: int
    body_bytes: int


async def take_in(
    broker: RunningBroker, session: VhostSession, batch: MigratedBatch
) -> BatchResult:
    """Stops at the first message that does not fit, so that none overtakes another."""
    # Putting a message straight into a queue is what the default exchange does.
    await authorized(lambda: session.check("write", "exchange", ""))
    queue = session.find_queue(batch.queue)
    check_no_alarm(broker)
    # Length limits hold for each partition on its own.
    handles = [broker.queues.handle_of_part(part) for part in parts_of(queue)]
    parts = await asyncio.gather(*map(_measure, handles))
    settings = broker.catalog.settings_of(queue)
    sent: list[tuple[QueueHandle, Confirmation]] = []
    reason = ""
    try:
        for carried in batch.messages:
            message = message_of(broker, carried)
            handle = _reserve_place(parts, message, settings)
            sent.append((handle, Confirmation(handle, message)))
    except PreconditionFailedError as error:
        reason = str(error)
    accepted = 0
    for handle, confirmation in sent:
        if not await confirmation.accepted:
            is_down = handle.is_unavailable()
            reason = "the queue's nodes are down" if is_down else "the queue is full"
            break
        accepted += 1
    # A queue that was deleted meanwhile confirms too.
    if queue.id not in broker.catalog.queues_by_id:
        raise NotFoundError(f"no {queue_name(queue.vhost, queue.name)}")
    return BatchResult(accepted, reason, _room_in(parts, settings))


async def _measure(handle: QueueHandle) -> _TargetQueue:
    # A caller that repeats a batch waits here, and adds no copies to a queue that cannot commit.
    await outcome(handle.sync)
    status: QueueStatus = await outcome(handle.inspect)
    return _TargetQueue(handle, status.ready, status.ready_bytes)


def _reserve_place(
    parts: list[_TargetQueue], message: Message, settings: QueueSettings
) -> QueueHandle:
    """A queue that drops its head would confirm what is over its limit, and lose older messages."""
    index = partition_for(message.properties, len(parts)) if len(parts) > 1 else 0
    part = min(parts, key=attrgetter("messages")) if index == NO_KEY else parts[index]
    subject = "its partition" if len(parts) > 1 else "the queue"
    length_max, bytes_max = settings.max_length, settings.max_length_bytes
    if length_max is not None and part.messages >= length_max:
        raise PreconditionFailedError(f"{subject} is at its limit of {length_max} messages")
    if bytes_max is not None and part.body_bytes + len(message.body) > bytes_max:
        raise PreconditionFailedError(f"{subject} is at its limit of {bytes_max} bytes")
    part.messages += 1
    part.body_bytes += len(message.body)
    return part.handle


def _room_in(parts: list[_TargetQueue], settings: QueueSettings) -> int | None:
    if settings.max_length is None:
        return None
    rooms = [max(0, settings.max_length - part.messages) for part in parts]
    # With only some partitions full, it depends on the next message's key.
    return min(rooms) or int(any(rooms))


def message_of(broker: RunningBroker, carried: MigratedMessage) -> Message:
    address = join_address(carried.exchange.encode(), carried.routing_key)
    properties = carried.properties
    scan = scan_content(broker.core.settings, properties, carried.body)
    return Message(address, properties, carried.body, scan.persistent, scan.priority, scan.ttl_ms)
