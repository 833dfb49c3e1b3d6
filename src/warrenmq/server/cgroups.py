"""The limits on memory and CPU time that Linux's control groups put on this process."""

import os
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path, PurePosixPath
from typing import Final

_OWN_PROCESS: Final = Path("/proc/self")
# Past `memory.high` a process is not killed, but is slowed until its peers give up on it.
_MEMORY_FILES: Final = ("memory.limit_in_bytes", "memory.max", "memory.high")


def memory_limit(process: Path = _OWN_PROCESS) -> int | None:
    """The lowest limit of the process's group and of those above it, in bytes."""
    limits = []
    with suppress(OSError):
        for group, name in product(_groups(process, "memory"), _MEMORY_FILES):
            # A group without the controller has no such file, and one without a limit says "max".
            with suppress(OSError, ValueError):
                limits.append(int((group / name).read_bytes()))
    return min(limits, default=None)


def cpu_quota(process: Path = _OWN_PROCESS) -> float | None:
    """Likewise, in cores."""
    quotas = []
    with suppress(OSError):
        for group in _groups(process, "cpu"):
            with suppress(OSError, ValueError):
                quota, period = map(int, (group / "cpu.max").read_bytes().split())
                quotas.append(quota / period)
            with suppress(OSError, ValueError):
                period = int((group / "cpu.cfs_period_us").read_bytes())
                quotas.append(int((group / "cpu.cfs_quota_us").read_bytes()) / period)
    # Version 1 says -1 for none.
    return min((each for each in quotas if each > 0), default=None)


def _groups(process: Path, wanted: str) -> Iterator[Path]:
    """The folders of the process's group for a controller, and of those above it."""
    groups = {
        controller: PurePosixPath(group)
        for _, controllers, group in (line.split(":", 2) for line in _lines(process / "cgroup"))
        for controller in controllers.split(",")
    }
    for line in _lines(process / "mountinfo"):
        mount, _, file_system = line.partition(" - ")
        kind, *_, options = file_system.split(" ")
        if kind not in ("cgroup", "cgroup2"):
            continue
        # Version 2 has one tree, for which /proc/PID/cgroup names no controller.
        controller = wanted if kind == "cgroup" else ""
        if controller not in groups or (controller and controller not in options.split(",")):
            continue
        # A container's mount begins at its own group, and hides those above.
        root, mount_point = map(_unescaped, mount.split(" ")[3:5])
        group = groups[controller]
        inner = group.relative_to(root) if group.is_relative_to(root) else PurePosixPath()
        for level in (inner, *inner.parents):
            yield Path(mount_point, level)


def _lines(path: Path) -> list[str]:
    return [os.fsdecode(line) for line in path.read_bytes().splitlines()]


def _unescaped(path: str) -> str:
    """The kernel writes a space or a backslash in a mount's path as an octal escape."""
    return os.fsdecode(os.fsencode(path).decode("unicode_escape").encode("latin-1"))
