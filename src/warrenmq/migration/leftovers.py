"""Counts the messages that are left after a run, by asking the source itself."""

import asyncio
import time
from typing import Final

from warrenmq.admin.migration.format import Remark
from warrenmq.client.errors import RefusedError
from warrenmq.migration.plan import delayed_messages, ready_in, unacknowledged_in
from warrenmq.migration.source import SourceBroker, SourceQueue

# RabbitMQ renews a quorum queue's counts every 5 s, and nothing else tells of unacknowledged ones.
_RENEWAL_SECONDS: Final = 11.0
_RECOUNT_SECONDS: Final = 1.0


async def messages_left(
    source: SourceBroker,
    vhost: str | None,
    obstacles: dict[tuple[str, str], str],
    whole_streams: set[tuple[str, str]],
) -> list[Remark]:
    deadline = time.monotonic() + _RENEWAL_SECONDS
    while True:
        is_last = time.monotonic() > deadline
        left, is_certain = await _count_once(source, vhost, obstacles, whole_streams)
        if is_certain or is_last:
            return left + (await delayed_messages(source, vhost))[0]
        await asyncio.sleep(_RECOUNT_SECONDS)


async def _count_once(
    source: SourceBroker,
    vhost: str | None,
    obstacles: dict[tuple[str, str], str],
    whole_streams: set[tuple[str, str]],
) -> tuple[list[Remark], bool]:
    left: list[Remark] = []
    is_certain = True
    # A client can hold messages without a consumer: after a get, or after it has cancelled.
    in_use = {client.vhost for client in await source.clients(vhost)}
    for queue in await _current_queues(source, vhost):
        ready, may_be_held = queue.messages_ready, queue.vhost in in_use
        reason = obstacles.get(queue.key, "they came, or came back, during the run")
        if queue.type == "stream":
            # Its count includes what has been copied.
            if queue.key not in whole_streams:
                left += ready_in(queue, None, reason)
            continue
        if not queue.exclusive and queue.is_movable:
            try:
                depth = await source.depth_of(queue)
            except RefusedError as error:
                reason = obstacles.get(queue.key, str(error))
            else:
                ready, may_be_held = depth.ready, may_be_held or depth.consumers > 0
                if queue.type == "quorum" and not source.overview.is_ours:
                    is_certain &= not may_be_held
                    # With nobody to hold them, those that are listed have been settled since.
                    if not may_be_held:
                        queue.messages_unacknowledged = 0
                if depth.consumers and queue.key not in obstacles:
                    reason = "the queue is still in use on the source"
        left += ready_in(queue, ready, reason) + unacknowledged_in(queue, may_be_held)
    return left, is_certain


async def _current_queues(source: SourceBroker, vhost: str | None) -> list[SourceQueue]:
    listed = await source.queues(vhost)
    if not source.overview.is_ours:
        return listed
    return [queue for each in listed if (queue := await source.recount(each))]
