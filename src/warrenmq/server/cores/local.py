"""This process as one of its machine's cores, and the points at which it waits for the others."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Final

from warrenmq.core.catalog.levels import LEVEL_0_2, RELEASES
from warrenmq.core.catalog.machines import (
    FIRST_CORE,
    core_name,
    core_number,
    cores_among,
    machine_of,
)
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.errors import BrokerError
from warrenmq.core.members.peers import Peers
from warrenmq.core.members.placing import Placer
from warrenmq.server.cores.board import CoreStage, MachinePhase
from warrenmq.server.cores.machine import Machine
from warrenmq.server.cores.resources import MachineResources
from warrenmq.server.data_folder import add_core_folders
from warrenmq.server.membership.service import Membership
from warrenmq.server.resources import Resources

log = logging.getLogger(__name__)

# A machine opens without a core that takes longer than this to load its queues.
LOAD_PATIENCE_S: Final = 60.0
# A core that is stopping waits this long for the others to close their clients.
CLOSE_PATIENCE_S: Final = 3.0
# A level that is free to rise does so well within this time of a start.
_LEVEL_PATIENCE_S: Final = 1.5
_POLL_S: Final = 0.005
_SLOW_POLL_S: Final = 0.1
_REPORT_EVERY_S: Final = 30.0


class LocalCore:
    """The first core decides when the others run: only while its own broker is started."""

    def __init__(self, machine: Machine, number: int) -> None:
        self.machine = machine
        self.number = number
        self.is_first = number == FIRST_CORE
        # Beyond the number of cores that is asked for: it runs only to hand its queues over.
        self.is_surplus = number > machine.config.cores
        self.socket = machine.socket_of(number)
        self._board = machine.board
        self._slot = machine.board.slots[number]
        self._awaiting_level: asyncio.Task[None] | None = None

    @property
    def is_machine_open(self) -> bool:
        """Asked during a start, it says that this core alone has restarted."""
        return self._board.phase == MachinePhase.OPEN

    @property
    def is_alone(self) -> bool:
        return self.is_first and self._board.phase == MachinePhase.STOPPED

    @property
    def is_suspended(self) -> bool:
        return bool(self._board.is_suspended)

    def set_suspended(self, is_suspended: bool) -> None:
        self._board.is_suspended = is_suspended

    def others_loaded(self) -> list[int]:
        """The numbers of the other cores that may have clients."""
        slots = enumerate(self._board.slots)
        return [n for n, slot in slots if slot.stage == CoreStage.LOADED and n != self.number]

    def absent(self, catalog: Catalog, peers: Peers) -> list[int]:
        """The numbers of the other cores that should run, and are down, starting or silent."""
        if not self.is_machine_open:
            return []
        name = self.machine.name
        known = map(core_number, cores_among(catalog.members, name))
        due = {*known, *range(FIRST_CORE, self.machine.config.cores + 1)} - {self.number}
        sound = {n for n in self.others_loaded() if peers.is_up(core_name(name, n))}
        return sorted(due - sound)

    def resources(self, folder: Path) -> Resources:
        return MachineResources(folder, self.machine.config.limits, self._board, self.number)

    def socket_of(self, node: str) -> str | None:
        """Where a node listens, if it is a core of this machine."""
        is_here = machine_of(node) == self.machine.name
        return self.machine.socket_of(core_number(node)) if is_here else None

    async def open(self, catalog: Catalog, set_up: Callable[[], Awaitable[None]]) -> None:
        """Returns when clients may come in: once every core has its queues, and `set_up` is done.

        Else the first clients would find the other cores' queues missing.
        """
        self._slot.stage = CoreStage.LOADED
        if not self.is_first:
            await _until(lambda: self.is_machine_open)
            return
        # A stop that this core's crash interrupted.
        await _until(lambda: self._board.phase != MachinePhase.STOPPING)
        if self.is_machine_open:
            return
        self.set_suspended(False)
        if await _until(lambda: self._may_start_others(catalog), _LEVEL_PATIENCE_S):
            await self._start_others(catalog)
            await set_up()
            self._board.phase = MachinePhase.OPEN
        else:
            log.warning(
                "one core is used until the cluster's feature level rises, which needs "
                "WarrenMQ %s on every node: see list_feature_flags",
                RELEASES[LEVEL_0_2],
            )
            await set_up()
            self._awaiting_level = asyncio.create_task(self._open_after_rise(catalog))

    async def leave(self, placer: Placer, membership: Membership) -> None:
        """For a surplus core. Its queues' leaders move them off it, and then it may go."""
        name, loop = core_name(self.machine.name, self.number), asyncio.get_running_loop()
        report_at = loop.time()
        while True:
            if not (held := placer.held_by(name)):
                with suppress(BrokerError):
                    return await membership.remove_this_core()
            elif loop.time() >= report_at:
                report_at = loop.time() + _REPORT_EVERY_S
                log.info("this core is no longer wanted, and has %d queues to hand over", held)
            await asyncio.sleep(_SLOW_POLL_S)

    def begin_stop(self, has_failed: bool) -> None:
        """The first core's stop is the machine's, unless it has failed and will be restarted."""
        if self._awaiting_level is not None:
            self._awaiting_level.cancel()
        phase = self._board.phase
        is_due = phase == MachinePhase.STARTING or (phase == MachinePhase.OPEN and not has_failed)
        if self.is_first and is_due:
            self._board.phase = MachinePhase.STOPPING

    async def clients_closed(self) -> None:
        """Wait for the others to get as far, since their clients' last acks may be for us."""
        self._slot.stage = CoreStage.CLOSED
        if self._board.phase == MachinePhase.STOPPING:
            slots = list(self._board.slots)
            await _until(lambda: all(s.stage != CoreStage.LOADED for s in slots), CLOSE_PATIENCE_S)

    async def others_stopped(self) -> None:
        """The first core goes last: the others may need its vote to hand their queues over."""
        if self.is_first:
            await _until(lambda: self._board.phase != MachinePhase.STOPPING)

    async def stop_others(self) -> None:
        self.begin_stop(has_failed=False)
        await self.others_stopped()

    def _may_start_others(self, catalog: Catalog) -> bool:
        member = catalog.members.get(self.machine.name)
        is_noted = member is not None and member.cores == self.machine.config.cores
        return is_noted and catalog.level >= LEVEL_0_2

    def _add_folders(self, catalog: Catalog) -> None:
        """A core that the cluster knows runs even if its folder is lost, to leave in good order."""
        known = map(core_number, cores_among(catalog.members, self.machine.name))
        add_core_folders(self.machine.path, [*known, *self.machine.numbers()])

    async def _start_others(self, catalog: Catalog) -> None:
        self._add_folders(catalog)
        self._board.phase = MachinePhase.STARTING
        if not await _until(lambda: not self._loading(), LOAD_PATIENCE_S):
            late = ", ".join(map(str, self._loading()))
            log.warning("opening without these cores, which are still starting: %s", late)

    def _loading(self) -> list[int]:
        slots = self._board.slots
        return [n for n in self.machine.numbers() if slots[n].stage != CoreStage.LOADED]

    async def _open_after_rise(self, catalog: Catalog) -> None:
        while not self._may_start_others(catalog):
            await asyncio.sleep(_SLOW_POLL_S)
        self._add_folders(catalog)
        self._board.phase = MachinePhase.OPEN


async def _until(condition: Callable[[], bool], patience_s: float | None = None) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(patience_s):
            while not condition():
                await asyncio.sleep(_POLL_S)
    return condition()
