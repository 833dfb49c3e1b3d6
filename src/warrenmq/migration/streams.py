"""Copies one stream over AMQP 0-9-1, from where the target's copy ends to where the source does."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from hashlib import sha256
from typing import Any, Final

from warrenmq.admin.migration.format import BATCH_MAX_MESSAGES, MigratedBatch, MigratedMessage
from warrenmq.client.errors import RefusedError
from warrenmq.client.requests import Request, ack, consume, limit_prefetch, table
from warrenmq.client.streams import AsyncConnection
from warrenmq.core.message.properties import headers_of
from warrenmq.core.message.tables import find_field
from warrenmq.migration.errors import ApiNotFoundError
from warrenmq.migration.mover import BatchTaker
from warrenmq.migration.source import SourceBroker, SourceQueue
from warrenmq.migration.windows import delivered, without_added_header
from warrenmq.protocols.amqp091.codec import methods

_OFFSET: Final = "x-stream-offset"
# A batch becomes one chunk, which must fit in a stream client's frame.
_BATCH_BYTES: Final = 256 * 1024
_PREFETCH: Final = 500
# AMQP 0-9-1 does not tell where a stream ends. A reader that gets nothing for this long is there.
_QUIET_SECONDS: Final = 1.0
# For a message that is known to exist.
_PATIENCE_SECONDS: Final = 30.0

_Placed = tuple[int, MigratedMessage]


class _SourceReader:
    """A consumer of a stream, on a connection of its own."""

    def __init__(self, connection: AsyncConnection, prefetch: int) -> None:
        self._connection = connection
        self._prefetch = prefetch

    async def take(self, seconds: float) -> _Placed | None:
        """None if nothing comes in that time, nor before the answer to a request made then."""
        connection = self._connection
        while True:
            try:
                async with asyncio.timeout(seconds):
                    answer = await connection.next_method()
                is_asked = False
            except TimeoutError:
                connection.send(limit_prefetch(self._prefetch))
                answer, is_asked = await connection.next_method(), True
            if answer.method == methods.BASIC_CANCEL:
                raise RefusedError("the source cancelled the stream's reader: see its log")
            if answer.method == methods.BASIC_DELIVER:
                break
            if is_asked:
                return None
        tag, message = await delivered(connection, answer)
        # That only gives credit back.
        if tag % (_PREFETCH // 2) == 0:
            connection.send(ack(tag, multiple=True))
        field = find_field(headers_of(message.properties), _OFFSET.encode())
        if field is None or not field.is_integer():
            raise RefusedError("the source delivered a message without its offset")
        message.properties = without_added_header(message.properties, _OFFSET.encode())
        return field.integer(), message


class StreamCopier:
    def __init__(
        self,
        source: SourceBroker,
        target: BatchTaker,
        stream: SourceQueue,
        on_copied: Callable[[int], None],
    ) -> None:
        self._source = source
        self._target = target
        self._stream = stream
        self._on_copied = on_copied

    async def copy(self, stop: asyncio.Event) -> None:
        """Raises `RefusedError` if the target is left without some of its messages."""
        publisher = await _publisher_for(self._source)
        asked = MigratedBatch(self._stream.name, publisher=publisher)
        copied_to = (await self._target.send(self._stream.vhost, asked)).copied_to
        start = 0 if copied_to is None else copied_to + 1
        async with self._reading("next", 1) as newcomers:
            end, has_grown = await self._find_end(newcomers)
            if end < start:
                raise RefusedError(
                    "it ends before what was copied earlier, so it has been declared again: "
                    "delete the target's, and run again"
                )
            if start < end:
                await self._copy_between(start, end, publisher, stop)
            if has_grown or await newcomers.take(0):
                raise RefusedError("they were published during the copy: run again")

    async def _find_end(self, newcomers: _SourceReader) -> tuple[int, bool]:
        """The offset after the last one to copy, and whether a newer message has come."""
        has_messages = (await self._source.depth_of(self._stream)).ready > 0
        end = taken = 0
        async with self._reading("last", _PREFETCH) as reader:
            seconds = _PATIENCE_SECONDS if has_messages else _QUIET_SECONDS
            while placed := await reader.take(seconds):
                end, seconds = placed[0] + 1, _QUIET_SECONDS
                # A stream that is being published to may never fall quiet.
                if taken % 16 == 0 and (newcomer := await newcomers.take(0)):
                    return newcomer[0], True
                taken += 1
        if has_messages and not taken:
            raise RefusedError("the source counts messages in it, but delivers none")
        newcomer = await newcomers.take(0)
        return (newcomer[0], True) if newcomer else (end, False)

    async def _copy_between(
        self, start: int, end: int, publisher: str, stop: asyncio.Event
    ) -> None:
        batch: list[_Placed] = []
        size_bytes, offset = 0, start - 1
        async with self._reading(start or "first", _PREFETCH) as reader:
            while offset < end - 1 and not stop.is_set():
                placed = await reader.take(_PATIENCE_SECONDS)
                if placed is None:
                    raise RefusedError("the source stopped delivering before the stream's end")
                offset, message = placed
                if not start <= offset < end:
                    continue
                size = len(message.body) + len(message.properties) + len(message.routing_key)
                if len(batch) == BATCH_MAX_MESSAGES or size_bytes + size > _BATCH_BYTES:
                    await self._send(batch, publisher)
                    batch, size_bytes = [], 0
                batch.append(placed)
                size_bytes += size
            await self._send(batch, publisher)

    async def _send(self, batch: list[_Placed], publisher: str) -> None:
        if not batch:
            return
        offsets, messages = [each[0] for each in batch], [each[1] for each in batch]
        result = await self._target.send(
            self._stream.vhost, MigratedBatch(self._stream.name, messages, publisher, offsets)
        )
        self._on_copied(result.accepted)
        if result.accepted < len(batch):
            offset = offsets[result.accepted]
            raise RefusedError(f"the target refused the one at offset {offset}: {result.reason}")

    @asynccontextmanager
    async def _reading(self, start: int | str, prefetch: int) -> AsyncIterator[_SourceReader]:
        connection = await self._source.open(self._stream.vhost)
        try:
            await connection.call(limit_prefetch(prefetch))
            plain = consume(self._stream.name, no_ack=False)
            arguments = plain.arguments.removesuffix(table({})) + table({_OFFSET: start})
            await connection.call(Request(plain.method, arguments))
            yield _SourceReader(connection, prefetch)
            await connection.close()
        finally:
            connection.abort()


async def _publisher_for(source: SourceBroker) -> str:
    """The same through any of the source's nodes, and another for another cluster."""
    identity = source.overview.cluster_id
    if not identity:
        try:
            path = "global-parameters/internal_cluster_id"
            identity = str((await source.api.get(path, dict[str, Any])).get("value"))
        except ApiNotFoundError:
            identity = source.overview.cluster_name
    return f"warrenmq-migrate-{sha256(identity.encode()).hexdigest()[:16]}"
