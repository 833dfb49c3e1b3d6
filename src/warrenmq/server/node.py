"""A running process: its data folder and cluster port, and a broker that can stop and start."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import TYPE_CHECKING, Final

from warrenmq.core.catalog.machines import machine_of
from warrenmq.core.errors import PreconditionFailedError, UnavailableError
from warrenmq.server.broker import ClusterLayer, RunningBroker, StartHook
from warrenmq.server.config.ports import ListenerSettings
from warrenmq.server.config.settings import Config
from warrenmq.server.data_folder import DataFolder
from warrenmq.server.errors import NodeError
from warrenmq.server.links.credentials import LinkCredentials
from warrenmq.server.links.names import Address, full_name, host_of
from warrenmq.server.links.registry import Registration, RegistryError, locate
from warrenmq.server.links.server import LinkServer
from warrenmq.server.membership import joining
from warrenmq.server.membership.first_records import first_records
from warrenmq.server.membership.formation import Formation
from warrenmq.server.membership.local import LocalMembership
from warrenmq.server.membership.service import Membership
from warrenmq.server.ports import check_free, opening
from warrenmq.server.resources import Resources

if TYPE_CHECKING:
    from warrenmq.server.cores.local import LocalCore

log = logging.getLogger(__name__)

# Nodes that are started together wait this long for the one that they join.
_JOIN_TIMEOUT_SECONDS: Final = 60.0


class NodeServer:
    """The node as `warrenctl` sees it: it starts, stops, resets and re-clusters the broker."""

    def __init__(
        self,
        config: Config,
        folder: DataFolder,
        credentials: LinkCredentials,
        on_start: StartHook,
        core: "LocalCore | None" = None,
    ) -> None:
        # None on a machine that uses one core.
        self.core = core
        self.name = folder.name
        self.config = config
        self.folder = folder
        self.credentials = credentials
        self.links = LinkServer(self.name, credentials)
        self.resources = (
            core.resources(folder.path) if core else Resources(folder.path, config.limits)
        )
        self.started_at = time.monotonic()
        # The broker while it serves clients, and while it waits to.
        self.broker: RunningBroker | None = None
        self.starting: RunningBroker | None = None
        # Why the node could not go on, if that is why it is stopping.
        self.failure: str | None = None
        self._on_start = on_start
        self._start: asyncio.Task[None] | None = None
        self._changing_state = asyncio.Lock()
        self._stop_requested = asyncio.Event()
        self._undo = AsyncExitStack()

    @property
    def listeners(self) -> list[tuple[str, str, int]]:
        """The protocol, interface and port of each open listener."""
        config = self.config
        clients = config.client_listeners if self.broker and self.broker.is_listening else []
        groups = (
            ("clustering", "", [ListenerSettings(config.dist_interface, config.dist_port)]),
            *((each.label, each.label, [each.address]) for _, each in clients),
            ("http", "https", config.management),
            ("http/prometheus", "https/prometheus", config.prometheus),
        )
        return [
            (secure if tls else plain, host or "::", port)
            for plain, secure, listeners in groups
            for host, port, tls in listeners
        ]

    async def open(self) -> None:
        """Claim the ports and the name. From here on, `warrenctl` is answered."""
        config = self.config
        # Found out now, and not after the node has joined a cluster.
        if self.core is None or self.core.is_alone:
            for protocol, listener in config.client_listeners:
                await check_free(protocol.upper(), *listener.address[:2])
        self._undo.push_async_callback(self.links.close)
        with opening("the cluster", config.dist_interface, config.dist_port):
            await self.links.listen(config.dist_interface, config.dist_port)
        if self.core is not None:
            await self.links.listen_for_cores(self.core.socket)
        wildcards = {None: "127.0.0.1", "0.0.0.0": "127.0.0.1", "::": "::1"}
        host = wildcards.get(config.dist_interface) or str(config.dist_interface)
        try:
            # `warrenctl` completes a bare prefix with the short host name.
            short = full_name(config.name.partition("@")[0]) if config.host_implied else config.name
            for name in dict.fromkeys((self.name, config.name, short)):
                registration = Registration(name, Address(host, config.dist_port, self.name))
                self._undo.callback(registration.close)
        except RegistryError as error:
            raise NodeError(str(error)) from error

    async def boot(self, join: str | None, ram: bool) -> None:
        """Start the broker. Only a node that has no cluster yet heeds `join` and `ram`."""
        async with self._changing_state:
            if self._stop_requested.is_set():
                return
            start = self._begin_start(join, ram)
        await _outcome_of(start)

    async def close(self) -> None:
        async with self._undo:
            await self._stop_broker()

    def is_removed_core(self) -> bool:
        return joining.is_removed_core(self._local_membership())

    def request_stop(self) -> None:
        self._stop_requested.set()

    async def stop_requested(self) -> None:
        await self._stop_requested.wait()

    async def start_app(self) -> None:
        async with self._changing_state:
            start = self._begin_start()
        if not await _outcome_of(start):
            raise UnavailableError(f"the broker on {self.name} was stopped while it was starting")

    async def stop_app(self) -> None:
        async with self._changing_state:
            await self._stop_broker()

    async def reset(self, force: bool = False) -> None:
        """Leave the cluster and forget everything. With `force`, the others are not told."""
        async with self._stopped():
            if not force and joining.has_other_members(self._local_membership()):
                async with self._temporary_membership() as membership:
                    await membership.leave()
            self.folder.reset()
            log.info("%s has been reset", self.name)

    async def decommission(self) -> None:
        """A reset that is refused if a durable queue would lose by it."""
        async with self._stopped():
            if joining.has_cluster(self._local_membership()):
                async with self._temporary_membership() as membership:
                    await membership.leave(lossless=True)
                self.folder.reset()
                log.info("%s has left its cluster, and has been erased", self.name)

    async def join_cluster(self, target: str, ram: bool) -> None:
        seed = _located(target)
        if self._is_myself(seed):
            raise PreconditionFailedError(f"{self.name} cannot join itself")
        async with self._stopped():
            await joining.join(self._local_membership(), seed, not ram)

    async def change_cluster_node_type(self, disc: bool) -> None:
        async with self._stopped():
            if not joining.has_cluster(self._local_membership()):
                raise PreconditionFailedError(f"{self.name} is not in a cluster: join one first")
            async with self._temporary_membership() as membership:
                await membership.change_type(disc)

    async def force_boot(self) -> None:
        async with self._stopped():
            joining.force_boot(self._local_membership())

    def _local_membership(self) -> LocalMembership:
        core = self.core
        return LocalMembership(
            name=self.name,
            node_id=self.folder.node_id,
            host=host_of(self.name),
            port=self.config.dist_port,
            interface=self.config.dist_interface or "0.0.0.0",
            data=self.folder,
            credentials=self.credentials,
            links=self.links,
            holds_level=self.config.holds_level,
            election_timeout_ms=self.config.election_timeout_ms,
            zone=self.config.node_tags.get("zone", ""),
            cores=self.config.cores if core is not None and core.is_first else 1,
            rejoins=core is not None and core.is_machine_open,
            socket_of=core.socket_of if core else None,
        )

    def _is_myself(self, address: Address) -> bool:
        return (address.node, address.port) == (self.name, self.config.dist_port)

    async def _join_or_found(self, join: str | None, ram: bool) -> None:
        local, config = self._local_membership(), self.config
        if joining.has_cluster(local):
            return
        if self.core is not None and not self.core.is_first:
            await joining.join(local, locate(machine_of(self.name)), False, _JOIN_TIMEOUT_SECONDS)
            return
        seed = _located(join) if join else None
        disc = not (ram or config.ram)
        if seed is not None and not self._is_myself(seed):
            log.info("joining the cluster of %s", seed.node)
            await joining.join(local, seed, disc, _JOIN_TIMEOUT_SECONDS)
        elif config.formation.names_peers:
            await Formation(local, config.formation, disc, first_records(config)).run()
        elif disc:
            joining.found(local, first_records(config))
        else:
            raise NodeError("a RAM node cannot start a cluster: name a node with --join")

    def _begin_start(self, join: str | None = None, ram: bool = False) -> asyncio.Task[None]:
        """Start in a task, since a start may wait for other nodes until `stop_app` cancels it."""
        if self._stop_requested.is_set():
            raise UnavailableError(f"{self.name} is shutting down")
        if self._start is None:
            self._start = asyncio.create_task(self._start_broker(join, ram))
        return self._start

    async def _start_broker(self, join: str | None, ram: bool) -> None:
        if self.core is not None and not joining.has_cluster(self._local_membership()):
            # The first core is about to erase the others' folders.
            await self.core.stop_others()
        local = self._local_membership()
        broker = RunningBroker(
            self.config, self.folder, local, self.resources, self._fail, self.core
        )
        try:
            await self._join_or_found(join, ram)
            self.starting = broker
            await broker.start(self._on_start)
        except Exception:
            if self.core is not None:
                self.core.begin_stop(has_failed=True)
            await broker.stop()
            self.starting = self._start = None
            raise
        self.broker, self.starting = broker, None
        places = ", ".join(map(str, self.config.listeners)) or "no listeners"
        log.info("%s is ready for clients: %s", self.name, places)

    async def _stop_broker(self) -> None:
        if self._start is None:
            return
        self._start.cancel()
        await asyncio.wait([self._start])
        broker = self.broker or self.starting
        self.broker = self.starting = self._start = None
        if self.core is not None:
            self.core.begin_stop(has_failed=self.failure is not None)
        if broker is not None:
            await broker.stop()
            log.info("the broker on %s has stopped", self.name)
        if self.core is not None:
            await self.core.others_stopped()

    @asynccontextmanager
    async def _stopped(self) -> AsyncIterator[None]:
        async with self._changing_state:
            if self._start is not None:
                raise PreconditionFailedError(
                    f"the broker on {self.name} is running: run stop_app first"
                )
            yield

    @asynccontextmanager
    async def _temporary_membership(self) -> AsyncIterator[Membership]:
        cluster = ClusterLayer(self._local_membership(), lambda line: log.warning("%s", line))
        try:
            yield cluster.membership
        finally:
            await cluster.close()

    def _fail(self, line: str) -> None:
        self.failure = self.failure or line
        self.request_stop()


async def _outcome_of(start: asyncio.Task[None]) -> bool:
    """Raise what a start raised, or say whether it finished. Giving up on it leaves it running."""
    await asyncio.wait([start])
    if start.cancelled():
        return False
    start.result()
    return True


def _located(text: str) -> Address:
    try:
        return locate(text)
    except ValueError as error:
        raise PreconditionFailedError(str(error)) from error
