"""Applies the write-ahead log's entries at a restart, with the bodies that they refer to."""

from msgspec.structs import replace

from warrenmq.core.log.bodies.registry import Body
from warrenmq.core.log.bodies.store import BodyStore
from warrenmq.core.log.message_batch import MessageBatch
from warrenmq.core.log.queue_log import QueueLog
from warrenmq.core.log.ranges import RangeBuilder, ids_in
from warrenmq.core.log.records import BodyPlace, LogBatch
from warrenmq.core.message.message import Message


def replay(
    log: QueueLog,
    batch: LogBatch,
    places: list[tuple[int, BodyPlace]],
    store: BodyStore,
    sizes: dict[str, int],
) -> list[Body]:
    """Returns bodies that the caller must release."""
    if not places:
        log.apply(batch)
        return []
    bodies = {position: store.adopt(place, sizes) for position, place in places}
    ids = RangeBuilder()
    messages: list[Message] = []
    for position, message_id in enumerate(ids_in(batch.added)):
        message = batch.message_batch.messages[position]
        if position in bodies:
            data = store.load(bodies[position])
            if data is None:
                continue
            message = message.with_body(data)
        ids.add(message_id)
        messages.append(message)
    log.apply(replace(batch, added=ids.take(), message_batch=MessageBatch(messages)))
    if len(messages) < len(batch.message_batch.messages):
        log.note_loss(len(batch.message_batch.messages) - len(messages))
    return list(bodies.values())
