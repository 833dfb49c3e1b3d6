"""The queues that have no record of their own: partitions, and exchanges' hidden queues.

Each is a whole queue to the layers below `forwarding`, with an id, a placement and a log.
"""

from typing import Final

from msgspec.structs import replace

from warrenmq.core.catalog.kinds import DELAY
from warrenmq.core.catalog.records import Exchange, Queue
from warrenmq.core.message.tables import find_field

DELAYED: Final = "x-delayed-message"
RECENT_HISTORY: Final = "x-recent-history"


def parts_of(queue: Queue) -> list[Queue]:
    """Its partitions, of which the first is its own record. An ordinary queue is its only part."""
    return [
        queue,
        *(replace(queue, id=queue.id + n, partition=n) for n in range(1, queue.partitions)),
    ]


def whole_id(part: Queue) -> int:
    return part.id - part.partition


def hidden_queue_of(exchange: Exchange) -> Queue:
    """Where it keeps its delayed messages, or its recent history."""
    queue = Queue(exchange.vhost, exchange.name, exchange.queue_id, durable=True)
    if exchange.kind == DELAYED:
        return replace(queue, delays=True)
    return replace(queue, keeps_history=True, arguments=exchange.arguments)


def routing_kind(exchange: Exchange) -> str:
    """The type whose rules the exchange matches its bindings by."""
    if exchange.kind != DELAYED:
        return exchange.kind
    field = find_field(exchange.arguments, b"x-delayed-type")
    return field.text() if field is not None and field.tag == "S" else ""


def title_of(part: Queue) -> str:
    """For logs."""
    if part.kind.is_hidden:
        kept = "delayed messages" if part.kind is DELAY else "recent history"
        return f"the {kept} of exchange {part.name!r} in vhost {part.vhost!r}"
    whole = f"queue {part.name!r} in vhost {part.vhost!r}"
    return f"partition {part.partition} of {whole}" if part.partitions else whole
