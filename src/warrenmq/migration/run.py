"""A migration from start to end: plan, copy definitions, move messages, count what is left."""

import asyncio
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Final, Protocol

import aiohttp

from warrenmq.admin.migration.format import Remark
from warrenmq.client.errors import RefusedError
from warrenmq.migration.api import ManagementClient, Overview
from warrenmq.migration.choices import MigrationChoices
from warrenmq.migration.endpoints import MigrationEndpoints
from warrenmq.migration.errors import ApiUnavailableError, MigrationError
from warrenmq.migration.leftovers import messages_left
from warrenmq.migration.links import LinkHandover
from warrenmq.migration.mover import QueueMover
from warrenmq.migration.plan import MigrationPlan, make_plan
from warrenmq.migration.source import SourceBroker, SourceQueue
from warrenmq.migration.streams import StreamCopier
from warrenmq.migration.target import TargetCluster

_STOP_SIGNALS: Final = (signal.SIGINT, signal.SIGTERM)


class ProgressListener(Protocol):
    """Receives the progress of a migration, to show it."""

    def planned(self, source: str, target: str, plan: MigrationPlan) -> None: ...

    def handed_over(self, link: str) -> None: ...

    def moving(self, queue: SourceQueue) -> None: ...

    def moved(self, count: int) -> None: ...

    def waiting(self, reason: str) -> None: ...

    def stopping(self) -> None: ...

    def counting(self) -> None: ...


@dataclass
class MigrationOutcome:
    left: list[Remark]
    is_interrupted: bool = False


async def run(
    endpoints: MigrationEndpoints,
    choices: MigrationChoices,
    dry_run: bool,
    listener: ProgressListener,
) -> MigrationOutcome:
    stop = asyncio.Event()
    connector = aiohttp.TCPConnector(ssl=endpoints.tls)
    async with aiohttp.ClientSession(connector=connector) as session:
        api = ManagementClient(session, endpoints.source_api)
        source = SourceBroker(
            endpoints.source, endpoints.tls, api, await api.get("overview", Overview)
        )
        target = TargetCluster(
            [ManagementClient(session, each) for each in endpoints.target_apis],
            stop,
            listener.waiting,
        )
        overview = await target.identify()
        if overview.cluster_id == source.overview.cluster_id:
            raise MigrationError("the source and the target are the same cluster")
        try:
            plan = await make_plan(source, target, choices)
            listener.planned(
                f"{source.url} ({source.overview})",
                f"{target.node.url} ({overview})",
                plan,
            )
            if dry_run:
                outcome = MigrationOutcome(plan.left)
            else:
                outcome = await _execute(plan, source, target, listener, stop)
            await source.disconnect()
        finally:
            source.abort()
    return outcome


async def _execute(
    plan: MigrationPlan,
    source: SourceBroker,
    target: TargetCluster,
    listener: ProgressListener,
    stop: asyncio.Event,
) -> MigrationOutcome:
    # The target may have changed since the plan, so only this answer counts.
    imported = await target.import_definitions(plan.definitions, dry_run=False)
    copied, obstacles = set(imported.queues), dict(plan.obstacles)
    whole_streams: set[tuple[str, str]] = set()
    with graceful_stop(stop, listener.stopping):
        # Before the messages, so that no link goes on filling or emptying the source's queues.
        handover = LinkHandover(source.api, target.node, listener.handed_over)
        links_left = await handover.hand_over(plan.links, stop)
        for queue, _ in plan.moves:
            if stop.is_set():
                break
            listener.moving(queue)
            try:
                if queue.key not in copied:
                    raise RefusedError("the queue is not carried over")
                if queue.type == "stream":
                    await StreamCopier(source, target, queue, listener.moved).copy(stop)
                    whole_streams.add(queue.key)
                else:
                    await QueueMover(source, target, queue, listener.moved).move(stop)
            except RefusedError as error:
                obstacles[queue.key] = str(error)
            except ApiUnavailableError:
                if not stop.is_set():
                    raise
        await source.disconnect()
    if stop.is_set():
        return MigrationOutcome([], is_interrupted=True)
    listener.counting()
    # One reason is enough for a link that the plan has listed already.
    listed = {remark.subject for remark in plan.definitions_left}
    links_left = [remark for remark in links_left if remark.subject not in listed]
    definitions_left = list(dict.fromkeys(plan.definitions_left + imported.left_out + links_left))
    left = await messages_left(source, plan.vhost, obstacles, whole_streams)
    return MigrationOutcome(definitions_left + left)


@contextmanager
def graceful_stop(stop: asyncio.Event, on_stop: Callable[[], None]) -> Iterator[None]:
    """The first signal lets the window finish, so that nothing repeats. A second does not."""
    loop = asyncio.get_running_loop()

    def restore() -> None:
        for number in _STOP_SIGNALS:
            loop.remove_signal_handler(number)

    def on_signal() -> None:
        restore()
        stop.set()
        on_stop()

    for number in _STOP_SIGNALS:
        loop.add_signal_handler(number, on_signal)
    try:
        yield
    finally:
        restore()
