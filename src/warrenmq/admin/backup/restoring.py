"""The actions of a restore. How far it has come is in each queue's log, and not on this node."""

from functools import partial
from typing import Annotated, Final

from msgspec import DecodeError, Meta

from warrenmq.admin.audit import current_actor
from warrenmq.admin.backup.format import DELAYED, QUEUE, RETAINED, STREAM, RestoreTarget, Section
from warrenmq.admin.backup.scope import RETAINED_QUEUE
from warrenmq.admin.backup.staging import StagedBodies
from warrenmq.admin.backup.steps import (
    ask_leader,
    await_no_alarm,
    for_each,
    upgraded,
)
from warrenmq.admin.backup.streams import inspect_stream
from warrenmq.admin.reach import outcome
from warrenmq.admin.slices import in_slices
from warrenmq.core.broker.events.audit import audit
from warrenmq.core.catalog import parts
from warrenmq.core.catalog.records import Queue
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.errors import NotFoundError, PreconditionFailedError
from warrenmq.core.forwarding.backup.records import UNMARKED, LoadMessages, ReadMark, SetMark
from warrenmq.core.forwarding.delayed.dispatcher import RETRY_FIRST_MS
from warrenmq.core.log.message_batch import MessageBatch
from warrenmq.core.message.message import Message, join_address
from warrenmq.core.message.saved import SAVED_MESSAGES, SavedMessage
from warrenmq.core.message.scan import MalformedMessageError, PropertyScan
from warrenmq.core.message.tables import encode_table, split_table
from warrenmq.core.queues.control import QueueStatus
from warrenmq.core.routing.delays import Retry
from warrenmq.server.broker import RunningBroker
from warrenmq.server.node import NodeServer

_Count = Annotated[int, Meta(ge=0)]
# No backup has this id.
_NO_BACKUP: Final = 0
_STAGED: Final = StagedBodies()


async def inspect_restore(
    node: NodeServer, backup: int, sections: list[Section], largest_body: int
) -> list[RestoreTarget]:
    """It changes nothing."""
    broker = upgraded(node)
    _check_size(broker, largest_body)
    return await for_each(sections, partial(_inspect, broker, backup))


async def prepare_restore(
    node: NodeServer, backup: int, sections: list[Section], purge: bool
) -> None:
    """Marks each queue as taking the backup from its first message on."""
    broker = upgraded(node)

    async def prepare(section: Section) -> None:
        if section.kind == RETAINED and _find(broker.catalog, section) is None:
            await _declare_retained(broker, section.vhost)
        # A stream needs no mark to begin with, as only an empty one is restored.
        part = None if section.kind == STREAM else _require(broker.catalog, section)
        fields = {"vhost": section.vhost, "name": section.name, "purged": purge and bool(part)}
        if not section.partition:
            audit("backup.restoring", current_actor.get(), fields)
        if part is None:
            return
        if purge:
            # Wherever this is cut off, no mark is left that the queue's content belies.
            await ask_leader(broker, part, SetMark(_NO_BACKUP))
            await outcome(broker.queues.handle_of_part(part).purge)
        await ask_leader(broker, part, SetMark(backup))

    await for_each(sections, prepare)


async def stage_body(
    node: NodeServer, sender: int, size: _Count, offset: _Count, piece: bytes
) -> None:
    _check_size(upgraded(node), size)
    _STAGED.add(sender, size, offset, piece)


async def restore_messages(
    node: NodeServer, backup: int, section: Section, position: _Count, data: bytes, sender: int
) -> None:
    """`data` is a frame of the file. If its last body is not whole there, `sender` staged it."""
    broker = upgraded(node)
    try:
        saved = SAVED_MESSAGES.decode(data)
    except DecodeError as error:
        raise PreconditionFailedError(f"the messages cannot be read: {error}") from None
    if saved and saved[-1].size > len(saved[-1].body):
        saved[-1].body = _STAGED.whole(sender, saved[-1].size)
    part, scan = _require(broker.catalog, section), PropertyScan()
    messages = [_message_of(each, broker.catalog, part, scan) async for each in in_slices(saved)]
    returns = {at: each.returns for at, each in enumerate(saved) if each.redelivered}
    await await_no_alarm(broker)
    load = LoadMessages(backup, position, MessageBatch(messages), returns)
    if (await ask_leader(broker, part, load)).number < position + len(messages):
        raise PreconditionFailedError(
            f"{section.title} has lost its place in this restore: it was declared again, "
            "lost messages with its nodes, or is being restored by someone else"
        )


async def _inspect(broker: RunningBroker, backup: int, section: Section) -> RestoreTarget:
    if section.kind == STREAM:
        return await inspect_stream(broker, backup, section)
    try:
        part = _find(broker.catalog, section)
    except PreconditionFailedError as error:
        return RestoreTarget(str(error))
    if part is None:
        return RestoreTarget()
    restored = (await ask_leader(broker, part, ReadMark(backup))).number
    status: QueueStatus = await outcome(broker.queues.handle_of_part(part).inspect)
    settings = broker.catalog.settings_of(part)
    drops = section.kind == QUEUE and settings.overflow == "drop-head"
    return RestoreTarget(
        messages=status.ready + status.unacked,
        restored=None if restored == UNMARKED else restored,
        max_length=settings.max_length if drops else None,
        max_length_bytes=settings.max_length_bytes if drops else None,
    )


async def _declare_retained(broker: RunningBroker, vhost: str) -> None:
    """As MQTT does at its first write, for the definitions leave that queue out."""
    placer, arguments = broker.core.queues.placer, encode_table({"x-queue-type": "quorum"})
    queue = Queue(vhost, RETAINED_QUEUE, placer.new_id(), True, quorum=True, arguments=arguments)
    await outcome(partial(broker.core.changes.submit, placer.declare_queue(queue)))


def _find(catalog: Catalog, section: Section) -> Queue | None:
    """Refuses what has the section's name, and could not hold its messages."""
    key = (section.vhost, section.name)
    if section.kind == RETAINED and section.name != RETAINED_QUEUE:
        raise PreconditionFailedError(f"{section.title}: its name must be {RETAINED_QUEUE}")
    if section.kind not in (QUEUE, RETAINED):
        exchange = catalog.exchanges.get(key)
        kind = parts.DELAYED if section.kind == DELAYED else parts.RECENT_HISTORY
        if exchange is not None and exchange.kind != kind:
            raise PreconditionFailedError(f"{section.title}: here its type is {exchange.kind}")
        return None if exchange is None else parts.hidden_queue_of(exchange)
    queue = catalog.queues.get(key)
    if queue is None:
        return None
    if queue.owner is not None or queue.stream:
        what = "exclusive" if queue.owner is not None else f"a {queue.kind.type}"
        raise PreconditionFailedError(f"{section.title} is {what} here")
    if queue.partitions != section.partitions or section.partition >= max(1, queue.partitions):
        raise PreconditionFailedError(
            f"{section.title} has {queue.partitions or 'no'} partitions here, "
            f"and {section.partitions or 'none'} in the backup"
        )
    return catalog.queues_by_id.get(queue.id + section.partition)


def _require(catalog: Catalog, section: Section) -> Queue:
    part = _find(catalog, section)
    if part is None:
        raise NotFoundError(f"no {section.title}")
    return part


def _check_size(broker: RunningBroker, size: int) -> None:
    size_max = broker.core.settings.max_message_size
    if size > size_max:
        raise PreconditionFailedError(
            f"the backup has a message of {size} bytes, and max_message_size is {size_max}"
        )


def _message_of(saved: SavedMessage, catalog: Catalog, part: Queue, scan: PropertyScan) -> Message:
    """The file's checksums do not show that WarrenMQ wrote it, and queues trust what they hold."""
    try:
        scan.read(saved.properties)
        split_table(saved.history)
    except (MalformedMessageError, ValueError) as error:
        raise PreconditionFailedError(f"the backup has a malformed message: {error}") from None
    history = saved.history
    if saved.only_to is not None:
        target = catalog.queues.get((part.vhost, saved.only_to))
        history = Retry(0 if target is None else target.id, RETRY_FIRST_MS, True, history).encode()
    message = Message(
        join_address(saved.exchange, saved.routing_key),
        saved.properties,
        saved.body,
        saved.persistent or part.kind.persists_every_message,
        saved.priority,
        saved.ttl_ms,
        history,
        saved.origin,
    )
    message.expires_at_ms = saved.expires_at_ms
    return message
