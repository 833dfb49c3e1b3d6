"""One run of the broker, from `start_app` to `stop_app`: all the parts, wired together."""

import asyncio
import secrets
import threading
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from random import SystemRandom
from typing import TYPE_CHECKING, Final

from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.clients import ClientService, ConnectionFactory
from warrenmq.core.broker.internal_users import InternalUsers
from warrenmq.core.broker.principal import Authenticator
from warrenmq.core.catalog.machines import core_number, cores_among
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.forwarding.service import QueueService
from warrenmq.core.log.records import StorageError
from warrenmq.core.log.storage import Storage
from warrenmq.core.routing.router import Router
from warrenmq.core.runtime import Runtime
from warrenmq.protocols.amqp091.connection.connection import Connection
from warrenmq.server.alarms import Alarms
from warrenmq.server.bridging import Bridging
from warrenmq.server.config.logins.chain import INTERNAL
from warrenmq.server.config.settings import Config
from warrenmq.server.data_folder import DataFolder
from warrenmq.server.disk.files import Files
from warrenmq.server.errors import NodeError
from warrenmq.server.history.recorder import HistoryRecorder
from warrenmq.server.links.link_calls import LinkCalls
from warrenmq.server.links.mesh import Mesh
from warrenmq.server.listeners import Listener, listen
from warrenmq.server.loop.clock import LoopClock
from warrenmq.server.loop.stop_limit import limit_stop
from warrenmq.server.loop.supervisor import NodeSupervisor
from warrenmq.server.membership.local import LocalMembership
from warrenmq.server.membership.service import Membership
from warrenmq.server.ports import opening
from warrenmq.server.protocols import start_protocol
from warrenmq.server.protocols.amqp10 import Amqp10Factory
from warrenmq.server.resources import Resources

if TYPE_CHECKING:
    from warrenmq.core.broker.events.exchange import EventExchange
    from warrenmq.server.auth.chain import BackendChain
    from warrenmq.server.cores.local import LocalCore

# Runs at each start, once changes can be made and before any client gets in.
StartHook = Callable[["RunningBroker"], Awaitable[None]]

# How long closed connections get to delete their exclusive queues. The other nodes do the rest.
_CLOSE_WAIT_SECONDS: Final = 1.0
_CLOSE_WAIT_POLL_SECONDS: Final = 0.005


class ClusterLayer:
    """A node's links, catalog and membership, without queues or clients.

    It is all that leaving a cluster, or changing the node's type, needs.
    """

    def __init__(self, local: LocalMembership, on_failure: Callable[[str], None]) -> None:
        self._local = local
        self.supervisor = NodeSupervisor(on_failure)
        self._clock = LoopClock(asyncio.get_running_loop(), self.supervisor)
        self.runtime = Runtime(self._clock, SystemRandom(), self.supervisor)
        boot = 1 + secrets.randbelow(2**62)
        self._mesh = Mesh(
            self.runtime,
            local.credentials,
            local.name,
            local.node_id,
            boot,
            local.holds_level,
            local.socket_of,
        )
        self.peers = self._mesh.peers
        self.calls = LinkCalls(self.peers, local.links.serve)
        self.catalog = Catalog()
        try:
            self.membership = Membership(local, self.runtime, self._mesh, self.catalog, on_failure)
        except BaseException:
            self._close_links()
            raise
        local.links.mesh = self._mesh

    async def close(self) -> None:
        try:
            await self.membership.stop()
        finally:
            self._close_links()

    def _close_links(self) -> None:
        self._local.links.mesh = None
        self._mesh.close()
        self.calls.close()
        self._clock.close()


class RunningBroker:
    """The broker's services. `start` builds them, and `stop` undoes even a start that failed."""

    def __init__(
        self,
        config: Config,
        folder: DataFolder,
        local: LocalMembership,
        resources: Resources,
        on_failure: Callable[[str], None],
        local_core: "LocalCore | None" = None,
    ) -> None:
        self._config = config
        self._local_core = local_core
        self._folder = folder
        self._local = local
        self._resources = resources
        self._on_failure = on_failure
        self._listeners: list[Listener] = []
        self._factories: dict[str, ConnectionFactory] = {"amqp": Connection}
        self._amqp10 = Amqp10Factory(config.seed.vhost)
        # None while only internal users log in.
        self.backends: BackendChain | None = None
        self._undo = AsyncExitStack()
        self._stopped = threading.Event()

    async def start(self, on_start: StartHook) -> None:
        """Returns once clients are served, which may take until other nodes are back."""
        self._resources.reserve.release_if_needed()
        # The store's undoing comes last: until the links end, peers may still cause writes.
        storage_undo = await self._undo.enter_async_context(AsyncExitStack())
        cluster = ClusterLayer(self._local, self._on_failure)
        self._undo.push_async_callback(cluster.close)
        self.supervisor, self.calls = cluster.supervisor, cluster.calls
        self.supervisor.lag.start()
        self._undo.callback(self.supervisor.lag.stop)
        self.runtime, self.peers, self.catalog = cluster.runtime, cluster.peers, cluster.catalog
        self.membership, self.changes = cluster.membership, cluster.membership.changes
        self._build_services(self._open_storage(storage_undo))
        self._undo.callback(lambda: limit_stop(self.files, self._stopped, self.is_disk_hung))

        await self.membership.start()
        self.history = HistoryRecorder(self.core, lambda: self.changes.obstacle() is None)
        self.alarms.watch_own(self.history.witness.alarms_changed)
        self.queues.start()
        self._start_protocols()
        core = self._local_core
        if core is None:
            self._undo.push_async_callback(self._hand_over)
            await on_start(self)
        else:
            self._undo.push_async_callback(core.others_stopped)
            self._undo.push_async_callback(self._hand_over)
            self._undo.push_async_callback(core.clients_closed)
            await core.open(self.catalog, lambda: on_start(self))
            if core.is_surplus:
                leaving = asyncio.create_task(core.leave(self.queues.placer, self.membership))
                self._undo.callback(leaving.cancel)
        self._undo.push_async_callback(self.bridges.close)
        self.bridges.open()
        self._undo.push_async_callback(self._close_clients)
        self._undo.callback(self.suspend_listeners)
        if core is None or not core.is_suspended:
            await self.resume_listeners()
        # An operator's call passes over a core that is starting, so it may have come meanwhile.
        if core is not None and core.is_suspended:
            self.suspend_listeners()

    @property
    def is_listening(self) -> bool:
        return bool(self._listeners)

    @property
    def is_disk_hung(self) -> bool:
        return self.peers.name in self.queues.placer.hung

    @property
    def is_cut_off(self) -> bool:
        """Whether it fails its health checks for want of a majority of the voters."""
        return self._config.checks_majority and self.changes.obstacle() is not None

    def core_trouble(self, hung_only: bool = False) -> str | None:
        """What is wrong with the machine's other cores. One that hangs is still given clients."""
        core = self._local_core
        if core is None:
            return None
        absent = core.absent(self.catalog, self.peers)
        if hung := [number for number in absent if number in core.others_loaded()]:
            return f"Core {hung[0]} does not answer"
        if stuck := cores_among(
            self.queues.placer.hung.keys() - {self.peers.name}, self.peers.name
        ):
            return f"The disk does not answer core {core_number(stuck[0])}"
        return f"Core {absent[0]} is not running" if absent and not hung_only else None

    def ailment(self, needs_every_core: bool = True) -> str | None:
        """Why clients are better off on another node, if they are."""
        if self.is_disk_hung:
            return "The node's disk does not answer"
        if trouble := self.core_trouble(hung_only=not needs_every_core):
            return trouble
        return "The node does not reach a majority of the voters" if self.is_cut_off else None

    def suspend_listeners(self) -> None:
        """Take no new clients, and keep those that are connected."""
        while self._listeners:
            self._listeners.pop().close()

    async def resume_listeners(self) -> None:
        if self._listeners:
            return
        backlog, is_shared = self._config.backlog, self._config.cores > 1
        try:
            # The main port opens last, so that whoever waits for it finds the others open too.
            for name, settings in reversed(self._config.client_listeners):
                with opening(name.upper(), *settings.address[:2]):
                    sockets = await listen(*settings.address[:2], backlog, is_shared)
                amqp10 = self._amqp10 if name == "amqp" else None
                self._listeners.append(
                    Listener(self.clients, self._factories[name], sockets, settings, amqp10)
                )
        except NodeError:
            self.suspend_listeners()
            raise

    async def stop(self) -> None:
        try:
            await self._undo.aclose()
        finally:
            self._stopped.set()

    def _open_storage(self, undo: AsyncExitStack) -> Storage:
        try:
            self.files = Files(self._folder.messages, asyncio.get_running_loop(), self._on_failure)
            undo.callback(self.files.close)
            storage = Storage(self.runtime, self.files)
        except StorageError as error:
            raise NodeError(str(error)) from error
        except OSError as error:
            raise NodeError(f"cannot use {self._folder.messages}: {error.strerror}") from error
        undo.callback(storage.close)
        return storage

    def _build_services(self, storage: Storage) -> None:
        self.catalog.default_locator = self._config.queue_locator
        self.catalog.default_queue_type = self._config.queue_type
        self.router = Router(self.catalog, self.peers.name, self.runtime.random)
        shared = (self.runtime, self.peers, self.catalog, self.changes, self.router)
        self.queues = QueueService(*shared, storage)
        self._undo.push_async_callback(self._stop_queues)
        self.users = InternalUsers(self.catalog)
        self.event_exchange = self._event_exchange()
        self.core = Broker(
            *shared, self.queues, self._config.clients, self._authenticator(), self.event_exchange
        )
        self.changes.own.watch(self.core.events.changed)
        self._undo.callback(self.core.events.close)
        self.clients = ClientService(self.core)
        self.bridges = Bridging(self.core, self.users, self._config.shovels_predeclared)
        self.alarms = Alarms(
            self.runtime.clock,
            self.peers,
            self._resources,
            self.clients.set_blocked,
            self.queues.replicas.set_disk_low,
            self.core.events.publish,
        )

    def _start_protocols(self) -> None:
        for settings in self._config.protocols:
            started = start_protocol(self.core, settings)
            self._undo.callback(started.stop)
            self._factories[settings.name] = started.connect

    def _event_exchange(self) -> "EventExchange | None":
        vhost, frame_max = self._config.events.vhost, self._config.clients.frame_max
        if vhost is None:
            return None
        from warrenmq.core.broker.events.exchange import EventExchange

        return EventExchange(
            self.runtime, self.catalog, self.changes, self.router, self.queues, vhost, frame_max
        )

    def _authenticator(self) -> Authenticator:
        if self._config.logins.links == (INTERNAL,):
            return self.users
        from warrenmq.server.auth.chain import BackendChain

        chain = self.backends = BackendChain(self._config.logins, self.users)
        self._undo.push_async_callback(chain.close)
        return chain

    async def _close_clients(self) -> None:
        self.clients.close_all("broker forced connection closure with reason 'shutdown'")
        loop = asyncio.get_running_loop()
        deadline = loop.time() + _CLOSE_WAIT_SECONDS
        while True:
            await asyncio.sleep(_CLOSE_WAIT_POLL_SECONDS)
            if not self.clients.connections or loop.time() >= deadline:
                return

    async def _hand_over(self) -> None:
        done = asyncio.Event()
        self.queues.hand_over(done.set)
        await done.wait()

    async def _stop_queues(self) -> None:
        self.queues.stop()
        # Lets what they deferred reach the links and the disk.
        await asyncio.sleep(0)
