"""Moves one queue's messages, a window at a time: take, hand over, and only then acknowledge."""

import asyncio
from collections.abc import Callable
from typing import Final

from warrenmq.admin.migration.format import BATCH_MAX_BYTES, BATCH_MAX_MESSAGES, MigratedBatch
from warrenmq.migration.errors import MigrationError, RefusedError
from warrenmq.migration.source import Source, SourceQueue
from warrenmq.migration.target import Target
from warrenmq.migration.windows import Taken, acknowledge_through, by_consuming, by_getting

# The most that is taken and not yet acknowledged, and so the most that a crash can repeat.
WINDOW_MAX_MESSAGES: Final = BATCH_MAX_MESSAGES
# Windows start at one message and grow by this factor, until they weigh about one batch.
_GROWTH: Final = 8


class QueueMover:
    def __init__(
        self, source: Source, target: Target, queue: SourceQueue, on_moved: Callable[[int], None]
    ) -> None:
        self._source = source
        self._target = target
        self._queue = queue
        self._on_moved = on_moved
        # How many more the target's queue takes, if it has a limit.
        self._room: int | None = None
        # Of the current window: the last tag that is confirmed, and why no later one is.
        self._confirmed_tag = 0
        self._failure: MigrationError | None = None

    async def move(self, stop: asyncio.Event) -> None:
        """Raises `RefusedError` if either side keeps messages from moving."""
        # No more than are there now, so that a queue that is still being filled has an end.
        wanted = (await self._source.depth_of(self._queue)).ready
        if wanted:
            # Nothing is taken from the source until the target is known to have a place for it.
            await self._hand_over([])
        size = 1
        while wanted and not (self._failure or stop.is_set()):
            if self._room == 0:
                raise RefusedError("the target's queue is at its length limit")
            asked = min(size, wanted, self._room or size)
            count, weight = await self._move_window(asked)
            if count == 0:
                break
            # A window comes short when others take messages too, or some have expired.
            wanted -= count
            if count < asked and not self._failure:
                wanted = min(wanted, (await self._source.depth_of(self._queue)).ready)
            fitting = max(1, BATCH_MAX_BYTES * count // weight)
            size = min(size * _GROWTH, fitting, WINDOW_MAX_MESSAGES)
        if self._failure:
            # Gives back what was taken and not confirmed, before a later tag could cover it.
            await self._source.disconnect()
            raise self._failure

    async def _move_window(self, size: int) -> tuple[int, int]:
        """Returns how many messages it took, and their weight."""
        connection = await self._source.connection(self._queue.vhost)
        take = by_consuming if self._queue.type == "quorum" else by_getting
        self._confirmed_tag = 0
        count = weight = batch_weight = 0
        batch: list[Taken] = []
        # A window of large messages is handed over in parts. The rest waits at the source.
        async for tag, message in take(connection, self._queue.name, size):
            batch.append((tag, message))
            count += 1
            batch_weight += len(message.body) + len(message.properties)
            if batch_weight >= BATCH_MAX_BYTES:
                await self._hand_over(batch)
                batch, weight, batch_weight = [], weight + batch_weight, 0
        if batch:
            await self._hand_over(batch)
        if self._confirmed_tag:
            acknowledge_through(connection, self._confirmed_tag)
        return count, weight + batch_weight

    async def _hand_over(self, batch: list[Taken]) -> None:
        """A failure is kept until the window has ended, so that what came before is settled."""
        if self._failure:
            return
        messages = [message for _, message in batch]
        try:
            intake = await self._target.send(
                self._queue.vhost, MigratedBatch(self._queue.name, messages)
            )
        except MigrationError as error:
            self._failure = error
            return
        self._room = intake.room
        if intake.accepted:
            self._confirmed_tag = batch[intake.accepted - 1][0]
            self._on_moved(intake.accepted)
        if intake.accepted < len(batch):
            self._failure = RefusedError(f"the target refused the next one: {intake.reason}")
