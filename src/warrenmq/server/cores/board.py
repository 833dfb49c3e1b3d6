"""The memory that a machine's cores share with their supervisor. It outlasts a core's crash.

There is no lock: each field is one word, or has one writer at a time.
"""

import ctypes
import mmap
from collections.abc import Sequence
from enum import IntEnum
from typing import Final

from warrenmq.server.config.cores import CORES_MAX

_FAILURE_MAX_BYTES: Final = 2_000


class MachinePhase(IntEnum):
    """They follow in this order. The first core moves on, and the supervisor completes a stop."""

    # No core but the first runs, so it may join, reset or recover on the machine's behalf.
    STOPPED = 0
    STARTING = 1
    OPEN = 2
    STOPPING = 3


class CoreStage(IntEnum):
    DOWN = 0
    STARTING = 1
    # It has its queues, and may have clients.
    LOADED = 2
    # It is stopping, and has closed its clients.
    CLOSED = 3


class CoreSlot(ctypes.Structure):
    """Written by its core, or while that is down by the supervisor."""

    _fields_ = (
        ("pid", ctypes.c_int64),
        ("stage", ctypes.c_int64),
        ("memory", ctypes.c_int64),
        ("beats", ctypes.c_int64),
        ("restarts", ctypes.c_int64),
        ("failure", ctypes.c_char * _FAILURE_MAX_BYTES),
    )
    pid: int
    stage: int
    memory: int
    # Rises with each alarm check, which shows that the core's loop is turning.
    beats: int
    restarts: int
    failure: bytes

    def note_failure(self, text: str) -> None:
        self.failure = text.encode(errors="replace")[:_FAILURE_MAX_BYTES]


class Board(ctypes.Structure):
    _fields_ = (
        ("phase", ctypes.c_int64),
        ("is_suspended", ctypes.c_int64),
        ("memory_limit", ctypes.c_int64),
        ("disk_free_limit", ctypes.c_int64),
        ("slots", CoreSlot * (CORES_MAX + 1)),
    )
    phase: int
    # Whether an operator has closed the listeners.
    is_suspended: int
    memory_limit: int
    disk_free_limit: int
    # By the core's number. Slot 0 has the supervisor's memory.
    slots: Sequence[CoreSlot]


def shared_board() -> Board:
    """One that processes forked from this one see too."""
    return Board.from_buffer(mmap.mmap(-1, ctypes.sizeof(Board)))
