"""A run from start to end: meet both sides, plan, copy definitions, move, count what is left."""

import asyncio
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Final, Protocol

import aiohttp

from warrenmq.admin.migration.format import Remark
from warrenmq.migration.api import Api, Overview
from warrenmq.migration.endpoints import Endpoints
from warrenmq.migration.errors import MigrationError, RefusedError, UnreachableError
from warrenmq.migration.leftovers import messages_left
from warrenmq.migration.mover import QueueMover
from warrenmq.migration.plan import Plan, make_plan
from warrenmq.migration.source import Source, SourceQueue
from warrenmq.migration.target import Target

_STOP_SIGNALS: Final = (signal.SIGINT, signal.SIGTERM)


class Watcher(Protocol):
    """Is told how a run goes."""

    def planned(self, source: str, target: str, plan: Plan) -> None: ...

    def moving(self, queue: SourceQueue) -> None: ...

    def moved(self, count: int) -> None: ...

    def waiting(self, reason: str) -> None: ...

    def stopping(self) -> None: ...

    def counting(self) -> None: ...


@dataclass
class Outcome:
    left: list[Remark]
    is_interrupted: bool = False


async def run(endpoints: Endpoints, dry_run: bool, watcher: Watcher) -> Outcome:
    stop = asyncio.Event()
    connector = aiohttp.TCPConnector(ssl=endpoints.tls)
    async with aiohttp.ClientSession(connector=connector) as session:
        api = Api(session, endpoints.source_api)
        source = Source(endpoints.source, endpoints.tls, api, await api.get("overview", Overview))
        target = Target(
            [Api(session, each) for each in endpoints.target_apis], stop, watcher.waiting
        )
        overview = await target.meet()
        if overview.cluster_id == source.overview.cluster_id:
            raise MigrationError("the source and the target are the same cluster")
        try:
            plan = await make_plan(source, target)
            watcher.planned(
                f"{source.endpoint} ({source.overview})",
                f"{target.node.endpoint} ({overview})",
                plan,
            )
            if dry_run:
                outcome = Outcome(plan.left)
            else:
                outcome = await _carry_out(plan, source, target, watcher, stop)
            await source.disconnect()
        finally:
            source.abort()
    return outcome


async def _carry_out(
    plan: Plan, source: Source, target: Target, watcher: Watcher, stop: asyncio.Event
) -> Outcome:
    # The target may have changed since the plan, so only this answer counts.
    admission = await target.admit(plan.definitions, dry_run=False)
    admitted, obstacles = set(admission.queues), dict(plan.obstacles)
    with _stopping_gently(stop, watcher):
        for queue, _ in plan.moves:
            if stop.is_set():
                break
            watcher.moving(queue)
            try:
                if queue.key not in admitted:
                    raise RefusedError("the queue is not carried over")
                await QueueMover(source, target, queue, watcher.moved).move(stop)
            except RefusedError as error:
                obstacles[queue.key] = str(error)
            except UnreachableError:
                if not stop.is_set():
                    raise
        await source.disconnect()
    if stop.is_set():
        return Outcome([], is_interrupted=True)
    watcher.counting()
    definitions_left = list(dict.fromkeys(plan.definitions_left + admission.left_out))
    return Outcome(definitions_left + await messages_left(source, obstacles))


@contextmanager
def _stopping_gently(stop: asyncio.Event, watcher: Watcher) -> Iterator[None]:
    """The first signal lets the window finish, so that nothing repeats. A second does not."""
    loop = asyncio.get_running_loop()

    def restore() -> None:
        for number in _STOP_SIGNALS:
            loop.remove_signal_handler(number)

    def on_signal() -> None:
        restore()
        stop.set()
        watcher.stopping()

    for number in _STOP_SIGNALS:
        loop.add_signal_handler(number, on_signal)
    try:
        yield
    finally:
        restore()
