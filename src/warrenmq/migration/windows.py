"""Takes an exact number of a source queue's messages, and leaves them unacknowledged.

No more are asked for than will be sent to the target, so a run that ends in order returns none to
the source, where a return may count against a delivery limit.
"""

import asyncio
from collections.abc import AsyncIterator
from typing import Final

from warrenmq.admin.migration.format import MigratedMessage
from warrenmq.client.requests import cancel, consume, get, limit_prefetch
from warrenmq.client.streams import AsyncConnection
from warrenmq.core.message.properties import HEADERS, headers_of, with_property, without_header
from warrenmq.protocols.amqp091.codec import methods
from warrenmq.protocols.amqp091.codec.arguments import Arguments

# A message with its delivery tag.
Taken = tuple[int, MigratedMessage]

# A consumer that gets nothing for this long is waiting for messages that went elsewhere.
_IDLE_SECONDS: Final = 5.0


async def by_getting(connection: AsyncConnection, queue: str, count: int) -> AsyncIterator[Taken]:
    """Slower, but the queue and its consumers notice nothing.

    An auto-delete queue would go with a consumer, whatever was left in it. An exclusive or single
    active consumer would shut ours out, and any other might get what ours is waiting for.
    """
    for _ in range(count):
        connection.send(get(queue, no_ack=False))
    for _ in range(count):
        answer = await connection.next_method()
        if answer.method == methods.BASIC_GET_OK:
            yield await _taken(connection, answer)


async def by_consuming(connection: AsyncConnection, queue: str, count: int) -> AsyncIterator[Taken]:
    """Nothing may be acknowledged before this ends, or the broker would send more."""
    await connection.call(limit_prefetch(count))
    connection.send(consume(queue, no_ack=False))
    while count:
        try:
            async with asyncio.timeout(_IDLE_SECONDS):
                answer = await connection.next_method()
        except TimeoutError:
            break
        if answer.method == methods.BASIC_CANCEL:
            return
        if answer.method == methods.BASIC_DELIVER:
            count -= 1
            yield await delivered(connection, answer)
    connection.send(cancel())
    while (answer := await connection.next_method()).method != methods.BASIC_CANCEL_OK:
        if answer.method == methods.BASIC_DELIVER:
            yield await delivered(connection, answer)


async def delivered(connection: AsyncConnection, delivery: Arguments) -> Taken:
    delivery.short_string()
    return await _taken(connection, delivery)


async def _taken(connection: AsyncConnection, arguments: Arguments) -> Taken:
    tag = arguments.long_long()
    arguments.flag()
    exchange, key = arguments.short_string().decode(errors="replace"), arguments.short_string()
    return tag, MigratedMessage(exchange, key, *await connection.content())


def without_delivery_count(properties: bytes) -> bytes:
    """A quorum queue adds this header as it delivers. It is no part of the message."""
    return without_added_header(properties, b"x-delivery-count")


def without_added_header(properties: bytes, name: bytes) -> bytes:
    try:
        stripped = without_header(properties, name)
    except ValueError:
        # The target refuses the message, and says why.
        return properties
    if stripped == properties or headers_of(stripped):
        return stripped
    return with_property(stripped, HEADERS, None)
