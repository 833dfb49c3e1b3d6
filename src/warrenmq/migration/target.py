"""The target cluster, reached through the management API of whichever node answers."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Final, TypeVar

from msgspec import json, msgpack

from warrenmq.admin.definitions.format import Definitions
from warrenmq.admin.migration.format import BatchResult, DefinitionsResult, MigratedBatch
from warrenmq.migration.api import ManagementClient, Overview, path_of
from warrenmq.migration.errors import ApiUnavailableError, MigrationError

_Shape = TypeVar("_Shape")

# Outlasts a failover, a node's restart or a passing alarm, and a node that takes 70 s to time out.
_PATIENCE_SECONDS: Final = 120.0
# In a live migration no other queue flows meanwhile, so it waits only with messages in hand.
_LIVE_PATIENCE_SECONDS: Final = 5.0
_RETRY_SECONDS: Final = 0.5


class TargetCluster:
    def __init__(
        self,
        nodes: list[ManagementClient],
        stop: asyncio.Event,
        on_wait: Callable[[str], None],
        is_live: bool = False,
    ) -> None:
        self._nodes = nodes
        self._is_live = is_live
        self._stop = stop
        self._on_wait = on_wait
        self._cluster_id = ""
        self._known: set[ManagementClient] = set()

    @property
    def node(self) -> ManagementClient:
        return self._nodes[0]

    async def identify(self) -> Overview:
        """Ask each node who it is. Those that are down may come up later, but one must answer."""
        overviews: list[Overview] = []
        failures: list[ApiUnavailableError] = []
        for node in self._nodes:
            try:
                overviews.append(await self._identify(node))
            except ApiUnavailableError as error:
                failures.append(error)
        if not overviews:
            raise failures[0]
        self._nodes.sort(key=lambda node: node not in self._known)
        return overviews[0]

    async def import_definitions(
        self, definitions: Definitions, dry_run: bool
    ) -> DefinitionsResult:
        path = f"migration/definitions?dry_run={str(dry_run).lower()}"
        return await self._post(path, json.encode(definitions), DefinitionsResult, True)

    async def send(self, vhost: str, batch: MigratedBatch) -> BatchResult:
        path = path_of("migration", "messages", vhost)
        return await self._post(path, msgpack.encode(batch), BatchResult, bool(batch.messages))

    async def _post(self, path: str, content: bytes, shape: type[_Shape], is_work: bool) -> _Shape:
        live_patience = _LIVE_PATIENCE_SECONDS if is_work else 0
        deadline = time.monotonic() + (live_patience if self._is_live else _PATIENCE_SECONDS)
        told: set[str] = set()
        while True:
            try:
                if self.node not in self._known:
                    await self._identify(self.node)
                return await self.node.post(path, content, shape)
            except ApiUnavailableError as error:
                self._nodes.append(self._nodes.pop(0))
                if self._stop.is_set() or time.monotonic() > deadline:
                    raise
                if str(error) not in told:
                    told.add(str(error))
                    self._on_wait(str(error))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stop.wait(), _RETRY_SECONDS)

    async def _identify(self, node: ManagementClient) -> Overview:
        overview = await node.get("overview", Overview)
        if not overview.is_ours:
            raise MigrationError(f"the target, {node.url}, is not WarrenMQ but {overview}")
        if not overview.cluster_id:
            raise MigrationError(f"'{node.url.user}' is no administrator of {node.url}")
        if self._cluster_id not in ("", overview.cluster_id):
            raise MigrationError(f"{node.url} is not in the other target nodes' cluster")
        self._cluster_id = overview.cluster_id
        self._known.add(node)
        return overview
