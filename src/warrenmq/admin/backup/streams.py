"""The actions that back up and restore a stream, whose chunks keep their offsets and times."""

import asyncio
from functools import partial
from typing import Annotated, Any

from msgspec import DecodeError, Meta

from warrenmq.admin.backup.format import RestoreTarget, Section
from warrenmq.admin.backup.steps import PATIENCE_SECONDS, await_no_alarm, upgraded
from warrenmq.admin.reach import outcome
from warrenmq.admin.slices import in_slices
from warrenmq.core.catalog.parts import title_of
from warrenmq.core.catalog.records import Queue
from warrenmq.core.errors import NotFoundError, OutcomeUnknownError, PreconditionFailedError
from warrenmq.core.forwarding.streams.control import StreamExcerpt
from warrenmq.core.streams.entries import is_well_framed
from warrenmq.core.streams.saved import SAVED_CHUNKS
from warrenmq.server.broker import RunningBroker
from warrenmq.server.node import NodeServer

_Count = Annotated[int, Meta(ge=0, le=1 << 61)]


async def read_stream(
    node: NodeServer, queue_id: int, position: _Count, end: _Count
) -> StreamExcerpt | None:
    """Both are 0 at first, and then as the last excerpt says. None if it has been deleted."""
    broker = upgraded(node)
    stream = broker.catalog.queues_by_id.get(queue_id)
    if stream is None or not stream.stream:
        return None
    try:
        excerpt: StreamExcerpt = await _ask(
            stream, broker.queues.stream(stream).save, position, end
        )
    except NotFoundError:
        if queue_id in broker.catalog.queues_by_id:
            raise
        return None
    return excerpt


async def inspect_stream(broker: RunningBroker, backup: int, section: Section) -> RestoreTarget:
    stream = broker.catalog.queues.get((section.vhost, section.name))
    if stream is None:
        return RestoreTarget()
    if not stream.stream:
        return RestoreTarget(f"{section.title} is a {stream.kind.type} queue here")
    restored = await _ask(stream, broker.queues.stream(stream).load, backup, 0, b"")
    if restored is None:
        return RestoreTarget(f"{section.title} has had messages: delete it, to restore its offsets")
    size_max = broker.catalog.settings_of(stream).max_length_bytes
    return RestoreTarget(restored=restored or None, max_length_bytes=size_max)


async def restore_chunks(
    node: NodeServer, backup: int, section: Section, position: _Count, data: bytes
) -> None:
    """`data` is a frame of the file, and `position` the number of messages before it."""
    broker = upgraded(node)
    try:
        saved = SAVED_CHUNKS.decode(data)
    except DecodeError as error:
        raise PreconditionFailedError(f"the chunks cannot be read: {error}") from None
    # The file's checksums do not show that WarrenMQ wrote it, and streams trust what they hold.
    async for chunk in in_slices(saved.chunks):
        if not is_well_framed(chunk.entries, chunk.count, chunk.records):
            raise PreconditionFailedError(f"the chunk at offset {chunk.first_offset} is malformed")
    await await_no_alarm(broker)
    stream = broker.catalog.queues.get((section.vhost, section.name))
    if stream is None or not stream.stream:
        raise NotFoundError(f"no {section.title}")
    restored = await _ask(stream, broker.queues.stream(stream).load, backup, position, data)
    if restored is None or restored < position + saved.messages:
        raise PreconditionFailedError(
            f"{section.title} was published to or declared again during this restore: delete it"
        )


async def _ask(stream: Queue, request: Any, *arguments: object) -> Any:
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            return await outcome(partial(request, *arguments))
    except TimeoutError:
        raise OutcomeUnknownError(
            f"{title_of(stream)} has not answered for {PATIENCE_SECONDS:g} s: see warrenctl why"
        ) from None
