"""Moves one queue's messages, a window at a time: take, send, and only then acknowledge."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Final, Protocol

from warrenmq.admin.migration.format import (
    BATCH_MAX_BYTES,
    BATCH_MAX_MESSAGES,
    BatchResult,
    MigratedBatch,
)
from warrenmq.client.errors import ClientError, RefusedError
from warrenmq.client.requests import ack
from warrenmq.migration.source import SourceBroker, SourceQueue
from warrenmq.migration.windows import Taken, by_consuming, by_getting, without_delivery_count

# The most that is taken and not yet acknowledged, and so the most that a crash can repeat.
WINDOW_MAX_MESSAGES: Final = BATCH_MAX_MESSAGES
# Windows start at one message and grow by this factor, until they weigh about one batch.
_GROWTH: Final = 8
# A classic queue's smaller windows gain too little from a consumer, which clients could notice.
_CONSUMED_FROM: Final = 100


class BatchTaker(Protocol):
    """Puts messages into a queue. An empty batch asks whether it could, and how many."""

    async def send(self, vhost: str, batch: MigratedBatch) -> BatchResult: ...


@dataclass
class _MovedWindow:
    taken: int = 0
    size_bytes: int = 0
    # The last tag that the target has confirmed, and why it has confirmed no later one.
    confirmed_tag: int = 0
    failure: ClientError | None = None


class QueueMover:
    def __init__(
        self,
        source: SourceBroker,
        target: BatchTaker,
        queue: SourceQueue,
        on_moved: Callable[[int], None],
    ) -> None:
        self._source = source
        self._target = target
        self._queue = queue
        self._on_moved = on_moved
        # How many more the target's queue takes, if it has a limit.
        self._room: int | None = None
        self._size = 1
        # How often in a row a failure has sent messages back, which counts against a limit.
        self.returns = 0

    async def move(self, stop: asyncio.Event, at_most: int | None = None) -> None:
        """Raises `RefusedError` if either side keeps messages from moving."""
        # No more than are there now, so that a queue that is still being filled has an end.
        depth = await self._source.depth_of(self._queue)
        wanted = depth.ready if at_most is None else min(depth.ready, at_most)
        window = _MovedWindow()
        if wanted:
            # Nothing is taken from the source until the target is known to have a place for it.
            await self._send([], window)
        while wanted and not (window.failure or stop.is_set()):
            if self._room == 0:
                raise RefusedError("the target's queue is at its length limit")
            asked = min(self._size, wanted, self._room or wanted)
            window = await self._move_window(asked, depth.consumers > 0)
            if window.taken == 0:
                break
            # A window comes short when others take messages too, or some have expired.
            wanted -= window.taken
            if window.taken < asked and not window.failure:
                wanted = min(wanted, (await self._source.depth_of(self._queue)).ready)
            fitting = max(1, BATCH_MAX_BYTES * window.taken // window.size_bytes)
            self._size = min(self._size * _GROWTH, fitting, WINDOW_MAX_MESSAGES)
        if window.failure:
            self.returns += window.taken > 0
            self._size = 1
            # Gives back what was taken and not confirmed, before a later tag could cover it.
            await self._source.disconnect()
            raise window.failure

    async def _move_window(self, size: int, has_consumers: bool) -> _MovedWindow:
        connection = await self._source.connection(self._queue.vhost)
        take = by_consuming if self._may_consume(size, has_consumers) else by_getting
        window, sent_bytes = _MovedWindow(), 0
        batch: list[Taken] = []
        # A window of large messages is sent in several batches. The rest waits at the source.
        async for tag, message in take(connection, self._queue.name, size):
            if self._queue.type == "quorum":
                message.properties = without_delivery_count(message.properties)
            batch.append((tag, message))
            window.taken += 1
            window.size_bytes += len(message.body) + len(message.properties)
            if window.size_bytes - sent_bytes >= BATCH_MAX_BYTES:
                await self._send(batch, window)
                batch, sent_bytes = [], window.size_bytes
        if batch:
            await self._send(batch, window)
        if window.confirmed_tag:
            connection.send(ack(window.confirmed_tag, multiple=True))
            connection.flush()
        return window

    def _may_consume(self, size: int, has_consumers: bool) -> bool:
        if self._queue.type == "quorum":
            # Each get costs an fsync, and RabbitMQ refuses it if one consumer is to be active.
            return self._queue.has_single_consumer or not has_consumers
        return size >= _CONSUMED_FROM and not (has_consumers or self._queue.auto_delete)

    async def _send(self, batch: list[Taken], window: _MovedWindow) -> None:
        """A failure is kept until the window has ended, so that what came before is settled."""
        if window.failure:
            return
        messages = [message for _, message in batch]
        try:
            result = await self._target.send(
                self._queue.vhost, MigratedBatch(self._queue.name, messages)
            )
        except ClientError as error:
            window.failure = error
            return
        self._room = result.room
        if result.accepted:
            window.confirmed_tag = batch[result.accepted - 1][0]
            self.returns = 0
            self._on_moved(result.accepted)
        if result.accepted < len(batch):
            window.failure = RefusedError(f"the target refused the next one: {result.reason}")
