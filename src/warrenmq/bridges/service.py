"""A node's bridges: those that the cluster wants, and those of them that run here."""

# Interpreted: it is not on a message's path.

import asyncio
import logging
from collections.abc import Iterable, Iterator
from contextvars import Context
from typing import Final

from warrenmq.bridges.bridge import Bridge, BridgeKey, BridgeSpec
from warrenmq.bridges.components import COMPONENTS, provider_of
from warrenmq.bridges.placing import BridgePlacer
from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.internal_users import InternalUsers
from warrenmq.core.catalog.records import BridgePlacement, Permission, TopicPermission, User, Vhost
from warrenmq.core.catalog.state import Change

log = logging.getLogger(__name__)

_LOOK_MS: Final = 250
# Each start or stop causes far more work later, so only this many begin in one turn.
_SWITCHES_PER_TURN: Final = 8
_REVIEWS_PER_TURN: Final = 512


class BridgeService:
    """Every node is told of every bridge, and runs those that are placed on it."""

    def __init__(self, broker: Broker, users: InternalUsers, is_predeclared: bool) -> None:
        self.broker = broker
        self.users = users
        # From the configuration: see `parse_shovel`.
        self.is_predeclared = is_predeclared
        self.wanted: dict[BridgeKey, BridgeSpec] = {}
        self.running: dict[BridgeKey, Bridge] = {}
        self.placer = BridgePlacer(broker, self._mark)
        self._loop = asyncio.get_running_loop()
        self._tasks: dict[BridgeKey, asyncio.Task[None]] = {}
        self._stopping: dict[BridgeKey, asyncio.Task[None]] = {}
        self._restarting: set[BridgeKey] = set()
        self._to_review: dict[BridgeKey, None] = {}
        self._is_reviewing = False
        self._provided: set[str] = set()
        self.is_closed = False
        broker.catalog.watch(self._catalog_changed)
        self._look()

    def provide(self) -> None:
        """Start the providers of the components that are in use."""
        for component in sorted(self.broker.catalog.parameters.keys() & COMPONENTS.keys()):
            if COMPONENTS[component] not in self._provided:
                self._provided.add(COMPONENTS[component])
                provider_of(component).provide(self)

    def want(self, spec: BridgeSpec) -> None:
        self.wanted[spec.key] = spec
        self._mark(spec.key)

    def drop(self, key: BridgeKey) -> None:
        if self.wanted.pop(key, None) is not None:
            self._mark(key)

    def restart(self, key: BridgeKey) -> bool:
        """Returns whether it runs here."""
        if key in self.running:
            self._restarting.add(key)
            self._mark(key)
        return key in self.running

    async def close(self) -> None:
        self.is_closed = True
        tasks = [*self._tasks.values(), *self._stopping.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def _look(self) -> None:
        if self.is_closed:
            return
        if self.placer.look():
            self._mark_all(self.wanted)
            self._mark_all(map(BridgeKey._make, self.broker.catalog.bridge_placements))
        self._mark_all(self.placer.unsettled)
        self.broker.runtime.call_later(_LOOK_MS, self._look)

    def _catalog_changed(self, changes: list[Change]) -> None:
        users: set[str] = set()
        vhosts: set[str] = set()
        for old, new in changes:
            record = new or old
            if isinstance(record, BridgePlacement):
                self._mark(BridgeKey(record.kind, record.vhost, record.name))
            elif isinstance(record, Permission | TopicPermission):
                users.add(record.user)
            elif isinstance(old, User) and new is None:
                users.add(old.name)
            elif isinstance(old, Vhost) and new is None:
                vhosts.add(old.name)
        if users or vhosts:
            self.broker.runtime.in_slices(self._check_again(users, vhosts))

    def _check_again(self, users: set[str], vhosts: set[str]) -> Iterator[None]:
        """A new start asks for every permission anew."""
        for key, bridge in list(self.running.items()):
            if not (users.isdisjoint(bridge.user_names) and vhosts.isdisjoint(bridge.vhosts)):
                self.restart(key)
            yield

    def _mark_all(self, keys: Iterable[BridgeKey]) -> None:
        self._to_review.update(dict.fromkeys(keys))
        if self._to_review and not self._is_reviewing:
            self._is_reviewing = True
            # In a context of its own, or a bridge would inherit the request that defined it.
            self._loop.call_soon(self._review_some, context=Context())

    def _mark(self, key: BridgeKey) -> None:
        self._mark_all([key])

    def _review_some(self) -> None:
        self._is_reviewing = False
        switches = reviews = 0
        while self._to_review and switches < _SWITCHES_PER_TURN and reviews < _REVIEWS_PER_TURN:
            key = self._to_review.popitem()[0]
            switches += not self.is_closed and self._review(key)
            reviews += 1
        self._mark_all(())

    def _review(self, key: BridgeKey) -> bool:
        """Returns whether it has started or stopped the bridge."""
        spec, bridge = self.wanted.get(key), self.running.get(key)
        self.placer.settle(key, spec)
        is_mine = spec is not None and self.placer.is_mine(spec)
        if bridge is not None:
            is_outdated = spec is None or not spec.defines_same(bridge.spec)
            if is_mine and not is_outdated and key not in self._restarting:
                return False
            del self.running[key]
            self._restarting.discard(key)
            stop = self._stop(bridge, self._tasks.pop(key), is_outdated, spec)
            self._stopping[key] = asyncio.create_task(stop)
        elif spec is not None and is_mine and key not in self._stopping:
            self.running[key] = Bridge(spec, self.broker, self.users)
            self._tasks[key] = asyncio.create_task(self.running[key].run())
        else:
            return False
        return True

    async def _stop(
        self, bridge: Bridge, task: asyncio.Task[None], retires: bool, successor: BridgeSpec | None
    ) -> None:
        key = bridge.spec.key
        try:
            task.cancel()
            await asyncio.gather(task, return_exceptions=True)
            log.info("%s has been stopped on this node", key)
            if retires:
                await bridge.retire(successor)
        except Exception:
            log.exception("could not clear up after %s", key)
        finally:
            del self._stopping[key]
            self._mark(key)
