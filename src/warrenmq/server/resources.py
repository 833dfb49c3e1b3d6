"""Measures this node's memory and disk space against their limits."""

import gc
import os
import resource
import sys
import time
from pathlib import Path
from typing import Final, NamedTuple

from warrenmq.server import cgroups
from warrenmq.server.disk.reserve import Reserve

# Giving memory back pauses the node, so it is not tried at every look.
_RELEASE_EVERY_SECONDS: Final = 5.0


class Limits(NamedTuple):
    """An int is bytes, and a float is a share of the machine's memory."""

    memory: float | int
    disk_free: float | int
    memory_total: int | None


class Resources:
    """Holds the limits, which an operator may change and which outlast `stop_app`."""

    def __init__(self, folder: Path, limits: Limits) -> None:
        self.memory_total = limits.memory_total or _machine_memory()
        self.memory_limit = self._in_bytes(limits.memory)
        self.disk_free_limit = self._in_bytes(limits.disk_free)
        self.reserve = Reserve(folder)
        self._next_release = 0.0

    def set_memory_limit(self, limit: float | int) -> None:
        self.memory_limit = self._in_bytes(limit)

    def set_disk_limit(self, limit: float | int) -> None:
        self.disk_free_limit = self._in_bytes(limit)

    def memory_used(self) -> int:
        return process_memory()

    def disk_free(self) -> int:
        return self.reserve.free_bytes()

    def shortages(self) -> tuple[str, ...]:
        if self.memory_used() >= self.memory_limit and time.monotonic() >= self._next_release:
            _release_memory()
            self._next_release = time.monotonic() + _RELEASE_EVERY_SECONDS
        low = {
            "disk": self.disk_free() < self.disk_free_limit,
            "memory": self.memory_used() >= self.memory_limit,
        }
        return tuple(name for name, is_low in low.items() if is_low)

    def _in_bytes(self, limit: float | int) -> int:
        return limit if isinstance(limit, int) else int(self.memory_total * limit)


def process_memory() -> int:
    if sys.platform == "linux":
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * resource.getpagesize()
    # Elsewhere only the peak is known, by which an alarm would never clear.
    return 0


def _machine_memory() -> int:
    total = os.sysconf("SC_PHYS_PAGES") * resource.getpagesize()
    return min(total, cgroups.memory_limit() or total)


def _release_memory() -> None:
    """Freed memory that the process keeps for later would hold an alarm up for ever."""
    import ctypes

    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
