"""Starts a node's bridges, and imports their code, once the catalog has one."""

from typing import TYPE_CHECKING

from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.internal_users import InternalUsers

# Any node may have to commit these for another.
from warrenmq.core.catalog.commands import bridges as bridges
from warrenmq.core.catalog.records import Parameter
from warrenmq.core.catalog.state import Change

if TYPE_CHECKING:
    from warrenmq.bridges.service import BridgeService


class Bridging:
    def __init__(self, broker: Broker, users: InternalUsers, is_predeclared: bool) -> None:
        self._broker = broker
        self._users = users
        self._is_predeclared = is_predeclared
        self._is_open = False
        self.service: BridgeService | None = None

    def open(self) -> None:
        self._is_open = True
        self._broker.catalog.watch(self._catalog_changed)
        self._provide()

    async def close(self) -> None:
        self._is_open = False
        if self.service is not None:
            await self.service.close()

    def _catalog_changed(self, changes: list[Change]) -> None:
        if self._broker.catalog.parameters and any(
            old is None and isinstance(new, Parameter) for old, new in changes
        ):
            self._broker.runtime.defer(self._provide)

    def _provide(self) -> None:
        catalog = self._broker.catalog
        if not self._is_open or not (catalog.parameters or catalog.bridge_placements):
            return
        if self.service is None:
            from warrenmq.bridges.service import BridgeService

            self.service = BridgeService(self._broker, self._users, self._is_predeclared)
        self.service.provide()
