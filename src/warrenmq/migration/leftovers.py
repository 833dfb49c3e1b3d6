"""Counts the messages that are left after a run, by asking the source itself."""

import asyncio
import time
from typing import Final

from warrenmq.admin.migration.format import Remark
from warrenmq.client.errors import RefusedError
from warrenmq.migration.plan import delayed_messages, ready_in, unacknowledged_in
from warrenmq.migration.source import SourceBroker

# Only the statistics tell of unacknowledged messages. By default RabbitMQ renews them every 5 s,
# and WarrenMQ every second.
_STATISTICS_SECONDS: Final = {"WarrenMQ": 1.2}
_OTHER_STATISTICS_SECONDS: Final = 11.0
_RECOUNTS: Final = 10


async def messages_left(
    source: SourceBroker, obstacles: dict[tuple[str, str], str]
) -> list[Remark]:
    patience = _STATISTICS_SECONDS.get(source.overview.product_name, _OTHER_STATISTICS_SECONDS)
    deadline = time.monotonic() + patience
    while True:
        is_last = time.monotonic() > deadline
        left, is_certain = await _count_once(source, obstacles)
        if is_certain or is_last:
            return left + (await delayed_messages(source))[0]
        await asyncio.sleep(patience / _RECOUNTS)


async def _count_once(
    source: SourceBroker, obstacles: dict[tuple[str, str], str]
) -> tuple[list[Remark], bool]:
    left: list[Remark] = []
    is_certain = True
    for queue in await source.queues():
        ready = queue.messages_ready
        reason = obstacles.get(queue.key, "they came, or came back, during the run")
        if not queue.exclusive and queue.type in ("classic", "quorum"):
            try:
                depth = await source.depth_of(queue)
            except RefusedError as error:
                reason = obstacles.get(queue.key, str(error))
            else:
                is_current = ready == depth.ready and not queue.messages_unacknowledged
                is_certain &= is_current and not depth.consumers
                ready = depth.ready
                if depth.consumers and queue.key not in obstacles:
                    reason = "the queue is still in use on the source"
        left += ready_in(queue, ready, reason) + unacknowledged_in(queue)
    return left, is_certain
