"""Appends another broker's stream to ours, as a named publisher whose ids are its offsets."""

from functools import partial

from warrenmq.admin.messages import check_no_alarm
from warrenmq.admin.migration.format import BatchResult, MigratedBatch
from warrenmq.admin.migration.messages import message_of
from warrenmq.admin.reach import outcome
from warrenmq.admin.requests import authorized
from warrenmq.core.broker.session import VhostSession
from warrenmq.core.catalog.wording import queue_name
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.message.amqp10.encoder import MessageEncoder
from warrenmq.core.message.properties import headers_of
from warrenmq.core.message.tables import find_field
from warrenmq.server.broker import RunningBroker


async def append(broker: RunningBroker, session: VhostSession, batch: MigratedBatch) -> BatchResult:
    """The batch is one write, so no part of it can overtake another that has failed."""
    await authorized(lambda: session.check("write", "exchange", ""))
    queue = session.find_queue(batch.queue)
    if not queue.stream:
        raise PreconditionFailedError(f"{queue_name(queue.vhost, queue.name)} is not a stream")
    if len(batch.offsets) != len(batch.messages):
        raise PreconditionFailedError("each of a stream's messages needs its offset")
    check_no_alarm(broker)
    stream = broker.queues.stream(queue)
    # A caller that repeats a batch waits here, and piles nothing up before a stream with no leader.
    last: int | None = await outcome(partial(stream.query_sequence, batch.publisher))
    encoder, reason = MessageEncoder(), ""
    entries: list[bytes] = []
    filter_values: set[bytes] = set()
    try:
        for carried in batch.messages:
            entry = encoder.encode(message_of(broker, carried))
            entries.append(len(entry).to_bytes(4) + entry)
            field = find_field(headers_of(carried.properties), b"x-stream-filter-value")
            filter_values.add(field.data if field is not None and field.tag == "S" else b"")
    except PreconditionFailedError as error:
        reason = str(error)
    count = len(entries)
    if count:
        write = partial(
            stream.append,
            b"".join(entries),
            count,
            count,
            reference=batch.publisher,
            ids=batch.offsets[:count],
            filter_values=list(filter_values),
        )
        if not await outcome(write):
            return BatchResult(0, "the stream is deleted, or its nodes are down")
    return BatchResult(count, reason, copied_to=last)
