"""Raises the cluster's feature level, once every member supports a higher one."""

import logging
from collections.abc import Awaitable, Callable

from warrenmq.core.catalog.draft import Command
from warrenmq.core.catalog.levels import RELEASES
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.members.commands import NoteBoot, RaiseLevel
from warrenmq.server.links.mesh import Mesh
from warrenmq.server.links.messages import Hello

log = logging.getLogger(__name__)


class LevelRaiser:
    def __init__(
        self, catalog: Catalog, mesh: Mesh, commit: Callable[[Command], Awaitable[None]]
    ) -> None:
        self._catalog = catalog
        self._mesh = mesh
        self._commit = commit

    async def raise_to(self, level: int) -> None:
        """At an operator's request. Raises `BrokerError`, naming the nodes that are in the way."""
        if level <= self._catalog.level:
            return
        greetings = self._greetings()
        if obstacles := self._obstacles(greetings, level):
            raise PreconditionFailedError(
                f"every node must be running WarrenMQ {RELEASES[level]} or later, "
                f"but {', and '.join(obstacles)}"
            )
        await self._commit(RaiseLevel(level, {name: g.boot for name, g in greetings.items()}))
        log.info("the cluster is now at feature level %d", level)

    async def raise_if_due(self) -> None:
        """Raise the level if every member supports a higher one, and none holds it back."""
        peers = self._mesh.peers
        me = self._catalog.members.get(peers.name)
        if me is not None and me.boot != peers.boot:
            await self._commit(NoteBoot(me.name, me.boot, peers.boot))
        greetings = self._greetings()
        level = min((greeting.level for greeting in greetings.values()), default=0)
        if (
            level > self._catalog.level
            and not any(greeting.holds_level for greeting in greetings.values())
            and not self._obstacles(greetings, level)
        ):
            await self.raise_to(level)

    def _greetings(self) -> dict[str, Hello]:
        found = {name: self._mesh.greeting_of(name) for name in self._catalog.members}
        return {name: greeting for name, greeting in found.items() if greeting is not None}

    def _obstacles(self, greetings: dict[str, Hello], level: int) -> list[str]:
        obstacles = []
        for name, member in sorted(self._catalog.members.items()):
            if name not in greetings:
                obstacles.append(f"{name} is down")
            elif greetings[name].level < level:
                obstacles.append(f"{name} runs an older release")
            elif greetings[name].boot != member.boot:
                obstacles.append(f"{name} is still starting")
        return obstacles
