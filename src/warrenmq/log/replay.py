"""Applies the write-ahead log's entries at a restart, with the bodies that they refer to."""

from msgspec.structs import replace

from warrenmq.amqp.message import Message
from warrenmq.log.bodies import Body
from warrenmq.log.body_store import BodyStore
from warrenmq.log.log_records import Batch, BodyPlace
from warrenmq.log.parcel import Parcel
from warrenmq.log.queue_log import QueueLog
from warrenmq.log.ranges import RangeBuilder, ids_in


def replay(
    log: QueueLog,
    batch: Batch,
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
        message = batch.parcel.messages[position]
        if position in bodies:
            data = store.load(bodies[position])
            if data is None:
                continue
            message = message.with_body(data)
        ids.add(message_id)
        messages.append(message)
    log.apply(replace(batch, added=ids.take(), parcel=Parcel(messages)))
    if len(messages) < len(batch.parcel.messages):
        log.note_loss(len(batch.parcel.messages) - len(messages))
    return list(bodies.values())
