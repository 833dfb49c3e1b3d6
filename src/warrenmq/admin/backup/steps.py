"""What backups and restores share: the broker, and requests to queues' leaders."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Final, TypeVar

from warrenmq.admin.messages import check_no_alarm
from warrenmq.admin.reach import outcome, running
from warrenmq.admin.slices import in_slices
from warrenmq.core.catalog.levels import LEVEL_0_2, NEEDS_UPGRADE
from warrenmq.core.catalog.parts import title_of
from warrenmq.core.catalog.records import Queue
from warrenmq.core.errors import OutcomeUnknownError, PreconditionFailedError
from warrenmq.core.forwarding.backup.records import BackupStep
from warrenmq.core.forwarding.control import BackupAnswer
from warrenmq.server.broker import RunningBroker
from warrenmq.server.node import NodeServer

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# Outlasts a failover.
PATIENCE_SECONDS: Final = 60.0
_ALARM_POLL_SECONDS: Final = 0.2


def upgraded(node: NodeServer) -> RunningBroker:
    broker = running(node)
    if broker.catalog.level < LEVEL_0_2:
        raise PreconditionFailedError(f"backing up and restoring need {NEEDS_UPGRADE}")
    return broker


async def await_no_alarm(broker: RunningBroker) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while broker.alarms.by_node and time.monotonic() < deadline:
        await asyncio.sleep(_ALARM_POLL_SECONDS)
    check_no_alarm(broker)


async def ask_leader(broker: RunningBroker, part: Queue, step: BackupStep) -> BackupAnswer:
    try:
        async with asyncio.timeout(PATIENCE_SECONDS):
            return await outcome(partial(broker.queues.handle_of_part(part).backup, step))
    except TimeoutError:
        raise OutcomeUnknownError(
            f"{title_of(part)} has not answered for {PATIENCE_SECONDS:g} s: see warrenctl why"
        ) from None


async def for_each(
    items: Iterable[_Item], work: Callable[[_Item], Awaitable[_Result]]
) -> list[_Result]:
    """All at once, so that their commits share fsyncs."""
    tasks = [asyncio.ensure_future(work(item)) async for item in in_slices(items)]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
