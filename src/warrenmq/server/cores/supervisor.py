"""The process that starts a machine's cores, starts again one that ends, and stops them all.

It has no thread, no event loop and no clients, so it can fork a core at any time.
"""

import ctypes
import logging
import os
import select
import signal
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Final, NoReturn

from warrenmq.core.catalog.machines import FIRST_CORE
from warrenmq.core.errors import BrokerError
from warrenmq.server.cores.board import CoreStage, MachinePhase
from warrenmq.server.cores.machine import Machine
from warrenmq.server.errors import NodeError
from warrenmq.server.resources import process_memory

log = logging.getLogger(__name__)

# The pause before a restart doubles between these, for a core that keeps ending.
RESTART_PAUSE_MIN_S: Final = 0.05
RESTART_PAUSE_MAX_S: Final = 5.0
# A core that has run this long has recovered.
STEADY_AFTER_S: Final = 10.0
# If the first core fails this often in a row, the machine stops, for its service manager to see.
FIRST_CORE_FAILURES_MAX: Final = 5
# Longer than a core takes to hand its queues over. Then it is killed, which is as safe as a crash.
STOP_PATIENCE_S: Final = 25.0
# The kernel goes on giving clients to a core that hangs, and no probe would see that. It is counted
# in looks, so that a pause of the whole machine does not use it up.
HANG_PATIENCE_S: Final = 60.0

_LOOK_EVERY_S: Final = 0.05
_STOP_SIGNALS: Final = {signal.SIGINT, signal.SIGTERM}
_SIGNALS: Final = {*_STOP_SIGNALS, signal.SIGCHLD}
_PR_SET_PDEATHSIG: Final = 1


class CoreSupervisor:
    """`run_core` is called in each new process, with the core's number."""

    def __init__(
        self, machine: Machine, run_core: Callable[[int], None], stop_at_eof: bool
    ) -> None:
        self._machine = machine
        self._board = machine.board
        self._run_core = run_core
        self._stop_at_eof = stop_at_eof
        self._numbers_by_pid: dict[int, int] = {}
        self._started_at: dict[int, float] = {}
        self._not_before: dict[int, float] = {}
        self._early_endings: Counter[int] = Counter()
        self._kill_at: dict[int, float] = {}
        # By process: its last beat, and how many looks have found no other since.
        self._silences: dict[int, tuple[int, int]] = {}
        self._is_exiting = False
        self._failure = ""

    def run(self) -> None:
        """Returns once every core has stopped. Raises `NodeError` if a failure caused that."""
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
        self._board.slots[0].memory = process_memory()
        while self._numbers_by_pid or not self._is_exiting:
            self._start_and_stop_cores()
            if self._is_told_to_stop():
                self._is_exiting = True
            self._reap()
            self._kill_hung_cores()
        if self._failure:
            raise NodeError(self._failure)

    def _is_told_to_stop(self) -> bool:
        received = signal.sigtimedwait(_SIGNALS, _LOOK_EVERY_S)
        if received is not None and received.si_signo in _STOP_SIGNALS:
            return True
        return self._stop_at_eof and bool(select.select([sys.stdin], [], [], 0)[0])

    def _start_and_stop_cores(self) -> None:
        if self._is_exiting and self._board.phase != MachinePhase.STOPPED:
            self._board.phase = MachinePhase.STOPPING
        phase, running = self._board.phase, set(self._numbers_by_pid.values())
        if self._is_exiting:
            wanted = []
        elif phase in (MachinePhase.STARTING, MachinePhase.OPEN):
            wanted = self._machine.numbers()
        else:
            wanted = [FIRST_CORE]
        for number in wanted:
            if number not in running and time.monotonic() >= self._not_before.get(number, 0):
                self._start(number)
        if self._is_exiting or phase == MachinePhase.STOPPING:
            for pid, number in self._numbers_by_pid.items():
                if number not in wanted:
                    self._stop(pid, number)
        if phase == MachinePhase.STOPPING and running <= {FIRST_CORE}:
            self._board.phase = MachinePhase.STOPPED

    def _start(self, number: int) -> None:
        slot, parent = self._board.slots[number], os.getpid()
        slot.stage, slot.failure = CoreStage.STARTING, b""
        self._started_at[number] = time.monotonic()
        try:
            pid = os.fork()
        except OSError as error:
            slot.note_failure(f"cannot start a process: {error.strerror}")
            self._ended(number, 1)
            return
        if pid == 0:
            self._become_core(number, parent)
        slot.pid = pid
        self._numbers_by_pid[pid] = number

    def _become_core(self, number: int, parent: int) -> NoReturn:
        status = 1
        try:
            # So that `kill -9` of the command ends the whole machine, as it does a single node.
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
            signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)
            if os.getppid() == parent:
                self._run_core(number)
            status = 0
        except BrokerError as error:
            self._board.slots[number].note_failure(str(error))
        except Exception as error:
            log.exception("stopping after an internal error")
            self._board.slots[number].note_failure(f"internal error: {error!r}")
        finally:
            os._exit(status)

    def _stop(self, pid: int, number: int) -> None:
        if pid not in self._kill_at:
            # The first waits for the others, and then has its own queues to hand over.
            patience = STOP_PATIENCE_S * (2 if number == FIRST_CORE else 1)
            self._kill_at[pid] = time.monotonic() + patience
            os.kill(pid, signal.SIGTERM)
            os.kill(pid, signal.SIGCONT)
        elif time.monotonic() > self._kill_at[pid]:
            os.kill(pid, signal.SIGKILL)

    def _kill_hung_cores(self) -> None:
        for pid, number in self._numbers_by_pid.items():
            slot = self._board.slots[number]
            beats, looks = self._silences.get(pid, (0, 0))
            looks = looks + 1 if slot.beats == beats and slot.stage == CoreStage.LOADED else 0
            self._silences[pid] = slot.beats, looks
            if looks * _LOOK_EVERY_S > HANG_PATIENCE_S:
                slot.note_failure(f"it hung for {HANG_PATIENCE_S:g} s, and was killed")
                os.kill(pid, signal.SIGKILL)

    def _reap(self) -> None:
        """As a container's first process, this one also inherits a crashed core's etcd."""
        with suppress(ChildProcessError):
            while (child := os.waitpid(-1, os.WNOHANG))[0]:
                pid, status = child
                self._kill_at.pop(pid, None)
                self._silences.pop(pid, None)
                if pid in self._numbers_by_pid:
                    self._ended(self._numbers_by_pid.pop(pid), os.waitstatus_to_exitcode(status))

    def _ended(self, number: int, status: int) -> None:
        slot, phase = self._board.slots[number], self._board.phase
        slot.pid, slot.stage, slot.memory = 0, CoreStage.DOWN, 0
        self._machine.pid_file_of(number).unlink(missing_ok=True)
        is_first = number == FIRST_CORE
        # Until it has its own handlers, these signals end a core without more ado.
        is_clean = status == 0 or -status in _STOP_SIGNALS
        cause = slot.failure.decode(errors="replace") or _describe(status)
        if self._is_exiting or (is_first and is_clean):
            self._exit("" if is_clean else _blame(number, cause))
        elif not is_first and phase in (MachinePhase.STOPPING, MachinePhase.STOPPED):
            if not is_clean:
                log.error("core %d did not stop cleanly: %s", number, cause)
        elif status > 0 and phase != MachinePhase.OPEN:
            self._exit(_blame(number, cause))
        elif number in self._machine.numbers():
            self._restart_later(number, cause, has_failed=status > 0)

    def _restart_later(self, number: int, cause: str, has_failed: bool) -> None:
        if time.monotonic() - self._started_at[number] > STEADY_AFTER_S:
            self._early_endings[number] = 0
        pause_s = RESTART_PAUSE_MIN_S * 2 ** min(self._early_endings[number], 10)
        self._early_endings[number] += 1
        is_hopeless = has_failed and self._early_endings[number] >= FIRST_CORE_FAILURES_MAX
        if number == FIRST_CORE and is_hopeless:
            self._exit(cause)
            return
        log.error("core %d has ended, and is started again: %s", number, cause)
        self._not_before[number] = time.monotonic() + min(pause_s, RESTART_PAUSE_MAX_S)
        self._board.slots[number].restarts += 1

    def _exit(self, failure: str) -> None:
        self._is_exiting = True
        self._failure = self._failure or failure


def _describe(status: int) -> str:
    return f"killed by signal {-status}" if status < 0 else f"exit status {status}"


def _blame(number: int, cause: str) -> str:
    return cause if number == FIRST_CORE else f"core {number}: {cause}"
