"""Every vhost's two tables on this node, and the timer that keeps them up."""

from collections.abc import Callable
from typing import Final

from warrenmq.core.broker.broker import Broker
from warrenmq.core.catalog.records import Queue, Vhost
from warrenmq.core.catalog.state import Change
from warrenmq.core.runtime import Deferred, Runtime
from warrenmq.protocols.mqtt.stored.keyed import KeyedStore
from warrenmq.protocols.mqtt.stored.retained import RETAINED_QUEUE, RetainedStore
from warrenmq.protocols.mqtt.stored.sessions import SESSIONS_QUEUE, SessionStore, StoredWill
from warrenmq.protocols.mqtt.tasks import Steps

# A delayed will is this much late at most.
_TICK_MS: Final = 250
# The nodes that do not lead a table look at it less often.
_FOLLOW_EVERY_TICKS: Final = 8


class MqttStores:
    def __init__(
        self,
        broker: Broker,
        runtime: Runtime,
        publish_will: Callable[[str, StoredWill], Steps[None]],
    ) -> None:
        self._broker = broker
        self._runtime = runtime
        self._publish_will = publish_will
        self._retained: dict[str, RetainedStore] = {}
        self._sessions: dict[str, SessionStore] = {}
        self._ticks = 0
        self._is_stopped = False
        self._tick = Deferred(runtime, self._tidy)
        broker.catalog.watch(self._catalog_changed)
        for vhost in broker.catalog.vhosts:
            self._follow(vhost)

    def retained(self, vhost: str) -> RetainedStore:
        if vhost not in self._retained:
            self._retained[vhost] = RetainedStore(self._broker, self._runtime, vhost)
        return self._retained[vhost]

    def sessions(self, vhost: str) -> SessionStore:
        if vhost not in self._sessions:
            store = SessionStore(self._broker, self._runtime, vhost, self._publish_will)
            self._sessions[vhost] = store
        return self._sessions[vhost]

    def stop(self) -> None:
        self._is_stopped = True

    def _follow(self, vhost: str) -> None:
        for name, find in ((RETAINED_QUEUE, self.retained), (SESSIONS_QUEUE, self.sessions)):
            if (vhost, name) in self._broker.catalog.queues:
                find(vhost)
                self._tick.request_after(_TICK_MS)

    def _catalog_changed(self, changes: list[Change]) -> None:
        for old, new in changes:
            if isinstance(new, Queue) and new.name in (RETAINED_QUEUE, SESSIONS_QUEUE):
                self._follow(new.vhost)
            elif isinstance(old, Vhost) and new is None:
                self._retained.pop(old.name, None)
                self._sessions.pop(old.name, None)

    def _tidy(self) -> None:
        self._ticks += 1
        stores: list[KeyedStore] = [*self._retained.values(), *self._sessions.values()]
        for store in stores:
            if (store.exists() or store.index) and not self._is_stopped:
                self._tick.request_after(_TICK_MS)
                if self._ticks % _FOLLOW_EVERY_TICKS == 0 or store.is_led_here():
                    store.tidy()
