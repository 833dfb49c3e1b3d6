"""A live migration from start to end: copy, follow until stopped, and finish if that is safe."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Final, Protocol

import aiohttp

from warrenmq.admin.migration.format import DefinitionsResult, Remark
from warrenmq.client.errors import ClientError
from warrenmq.migration.api import ManagementClient, Overview
from warrenmq.migration.choices import MigrationChoices
from warrenmq.migration.endpoints import MigrationEndpoints
from warrenmq.migration.errors import MigrationError
from warrenmq.migration.live.access import AccessCopier
from warrenmq.migration.live.carrier import MessageCarrier
from warrenmq.migration.live.side import LiveSide
from warrenmq.migration.live.status import OldSideUse, look_at
from warrenmq.migration.live.syncing import TopologySync
from warrenmq.migration.live.twins import NEW, OLD
from warrenmq.migration.run import MigrationOutcome, graceful_stop
from warrenmq.migration.source import SourceBroker
from warrenmq.migration.target import TargetCluster

# Between rounds. It is about what crossing over adds to a message's way.
_PAUSE_SECONDS: Final = 0.03
_STATUS_SECONDS: Final = 0.5
_DEFINITIONS_SECONDS: Final = 10.0
# A look at the old side, or at its definitions, takes at most one part in so many of the time.
_DUTY: Final = 10
_RECONNECT_SECONDS: Final = 0.5


@dataclass
class FollowStatus:
    use: OldSideUse
    problems: list[Remark]
    # How many messages have gone to the new side, and to the old.
    forward: int
    backward: int
    is_safe: bool


class FollowListener(Protocol):
    """Receives the progress of a live migration, to show it."""

    def following(self, old: str, new: str, copied: DefinitionsResult) -> None: ...

    def copied(self, copied: DefinitionsResult) -> None: ...

    def handed_over(self, link: str) -> None: ...

    def looked(self, status: FollowStatus) -> None: ...

    def waiting(self, reason: str) -> None: ...

    def stopping(self) -> None: ...


async def follow(
    endpoints: MigrationEndpoints,
    choices: MigrationChoices,
    is_back: bool,
    listener: FollowListener,
) -> MigrationOutcome:
    listeners = [url for url in endpoints.targets if url is not None]
    if len(listeners) < len(endpoints.targets):
        raise MigrationError(
            "a live migration needs --to as an AMQP URL, and --to-management for the API"
        )
    stop, tls = asyncio.Event(), endpoints.tls
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=tls)) as session:
        api = ManagementClient(session, endpoints.source_api)
        source = SourceBroker(endpoints.source, tls, api, await api.get("overview", Overview))
        apis = [ManagementClient(session, each) for each in endpoints.target_apis]
        cluster = TargetCluster(list(apis), stop, listener.waiting, is_live=True)
        overview = await cluster.identify()
        if overview.cluster_id == source.overview.cluster_id:
            raise MigrationError("the source and the target are the same cluster")
        nodes = [
            SourceBroker(url, tls, each, overview)
            for url, each in zip(listeners, apis, strict=True)
        ]
        nodes.sort(key=lambda node: node.api is not cluster.node)
        vhost = choices.vhost or ""
        sides = [LiveSide([source], vhost), LiveSide(nodes, vhost, cluster)]
        old, new = reversed(sides) if is_back else sides
        try:
            return await _Follower(old, new, choices, listener, stop).run()
        finally:
            for side in sides:
                await side.disconnect()


class _Follower:
    def __init__(
        self,
        old: LiveSide,
        new: LiveSide,
        choices: MigrationChoices,
        listener: FollowListener,
        stop: asyncio.Event,
    ) -> None:
        self._old = old
        self._new = new
        self._listener = listener
        self._stop = stop
        self._access = AccessCopier(old, new, choices)
        self._sync = TopologySync(old, new)
        self._carrier = MessageCarrier(old, new, self._sync)
        self._use = OldSideUse()
        # How many looks in a row have found the old side unused. What a client held may take a
        # moment to be back in its queue, so one is not enough.
        self._quiet_looks = 0
        self._look_due = self._definitions_due = 0.0

    @property
    def _is_safe(self) -> bool:
        return self._quiet_looks >= 2

    @property
    def _problems(self) -> list[Remark]:
        ours = self._access.problems + self._sync.problems + self._carrier.problems
        return ours + self._old.problems + self._new.problems + self._use.staying

    async def run(self) -> MigrationOutcome:
        await self._start()
        with graceful_stop(self._stop, self._listener.stopping):
            while not self._stop.is_set():
                try:
                    pause = await self._round()
                except ClientError as error:
                    self._quiet_looks = 0
                    self._listener.waiting(str(error))
                    await self._old.disconnect()
                    await self._new.disconnect()
                    pause = _RECONNECT_SECONDS
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._stop.wait(), pause)
            return await self._end()

    async def _start(self) -> None:
        """An error here ends the command, as it is likely a mistake. Later ones are waited out."""
        old, new = self._old, self._new
        if not await old.has("vhosts", old.vhost):
            raise MigrationError(f"{old.api.url} has no vhost '{old.vhost}'")
        await old.connect()
        copied = await self._access.copy()
        await new.connect()
        # So that the first plan knows which queues have consumers.
        for side in (old, new):
            await side.read_topology()
            await side.measure()
        await self._sync.run()
        await self._hand_over_links()
        names = [f"{side.broker.url} ({side.broker.overview})" for side in (old, new)]
        self._listener.following(names[OLD], names[NEW], copied)

    async def _round(self) -> float:
        """Returns how long to pause."""
        started = time.monotonic()
        if started >= self._definitions_due:
            self._listener.copied(await self._access.copy())
            await self._hand_over_links()
        if self._sync.is_due:
            await self._sync.run()
        if started >= self._look_due:
            await self._look()
        started = time.monotonic()
        await self._old.measure()
        await self._new.measure()
        measuring_seconds = time.monotonic() - started
        has_more = await self._carrier.carry(self._use.has_clients, self._stop)
        return 0 if has_more else max(_PAUSE_SECONDS, measuring_seconds)

    async def _hand_over_links(self) -> None:
        # A link's own queue needs its stand-in before the link stops on the old side.
        await self._access.hand_over_links(self._listener.handed_over, self._sync.run, self._stop)
        pause = max(_DEFINITIONS_SECONDS, _DUTY * self._access.export_seconds)
        self._definitions_due = time.monotonic() + pause

    async def _look(self) -> None:
        started = time.monotonic()
        self._use = await look_at(self._old)
        self._quiet_looks = self._quiet_looks + 1 if self._use.is_over else 0
        now = time.monotonic()
        self._look_due = now + max(_STATUS_SECONDS, _DUTY * (now - started))
        carried = self._carrier.carried
        self._listener.looked(
            FollowStatus(self._use, self._problems, carried[OLD], carried[NEW], self._is_safe)
        )

    async def _end(self) -> MigrationOutcome:
        try:
            await self._old.broker.disconnect()
            await self._new.broker.disconnect()
            await self._look()
            if self._quiet_looks == 1:
                await asyncio.sleep(_STATUS_SECONDS)
                await self._look()
        except ClientError as error:
            self._listener.waiting(str(error))
            return MigrationOutcome([], is_interrupted=True)
        if not self._is_safe:
            return MigrationOutcome([], is_interrupted=True)
        # What the old side has gained in the last seconds.
        self._listener.copied(await self._access.copy())
        await self._access.hand_over_links(
            self._listener.handed_over, self._sync.run, asyncio.Event()
        )
        await self._sync.run()
        await self._sync.clean_up()
        return MigrationOutcome(self._problems)
