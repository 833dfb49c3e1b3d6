"""One node's part of a tail, as the node that the reader has asked collects it."""

from typing import Final

from msgspec import Struct

from warrenmq.admin.reach import Action, running
from warrenmq.core.broker.tails import Sighting, TailKey
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.server.node import NodeServer


class TailEntry(Struct):
    """A `Sighting`, as it travels."""

    wall_ms: int
    event: str
    address: bytes
    properties: bytes
    body: bytes
    body_bytes: int
    queues: list[str]
    more_queues: int
    user: str
    connection: str
    channel: int
    redelivered: bool
    is_exclusive: bool


class TailPart(Struct):
    id: int = 0
    seen: int = 0
    entries: list[TailEntry] = []
    # Why the node takes no part. An error would pass for the node being down.
    refusal: str = ""


async def read_local_tail(node: NodeServer, key: TailKey, body_bytes: int) -> TailPart:
    try:
        tail = running(node).core.tails.renew(key, body_bytes)
    except PreconditionFailedError as error:
        return TailPart(refusal=str(error))
    return TailPart(tail.id, tail.seen, [_entry(each) for each in tail.take()])


async def end_local_tail(node: NodeServer, key: TailKey) -> None:
    running(node).core.tails.end(key)


def _entry(sighting: Sighting) -> TailEntry:
    return TailEntry(
        sighting.wall_ms,
        sighting.event,
        sighting.message.address,
        sighting.message.properties,
        sighting.message.body,
        sighting.body_bytes,
        sighting.queues,
        sighting.more_queues,
        sighting.client.user,
        sighting.client.connection,
        sighting.channel,
        sighting.redelivered,
        sighting.is_exclusive,
    )


ACTIONS: Final[tuple[Action, ...]] = (read_local_tail, end_local_tail)
