"""The memory limit that Linux's control groups put on this process."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Final

_OWN_PROCESS: Final = Path("/proc/self")
# For each type of mount: the controller that /proc/PID/cgroup names, and the files with limits.
# Past `memory.high` a process is not killed, but is slowed until its peers give up on it.
_VERSIONS: Final = {
    "cgroup": ("memory", ("memory.limit_in_bytes",)),
    "cgroup2": ("", ("memory.max", "memory.high")),
}


def memory_limit(process: Path = _OWN_PROCESS) -> int | None:
    """The lowest limit of the process's group and of those above it, in bytes."""
    limits = []
    with suppress(OSError):
        for path in _limit_files(process):
            # A group without the controller has no such file, and one without a limit says "max".
            with suppress(OSError, ValueError):
                limits.append(int(path.read_bytes()))
    return min(limits, default=None)


def _limit_files(process: Path) -> Iterator[Path]:
    groups = {
        controller: PurePosixPath(group)
        for _, controllers, group in (line.split(":", 2) for line in _lines(process / "cgroup"))
        for controller in controllers.split(",")
    }
    for line in _lines(process / "mountinfo"):
        mount, _, file_system = line.partition(" - ")
        kind, *_, options = file_system.split(" ")
        if kind not in _VERSIONS:
            continue
        controller, names = _VERSIONS[kind]
        if controller not in groups or (controller and controller not in options.split(",")):
            continue
        # A container's mount begins at its own group, and hides those above.
        root, mount_point = map(_unescaped, mount.split(" ")[3:5])
        group = groups[controller]
        inner = group.relative_to(root) if group.is_relative_to(root) else PurePosixPath()
        for level in (inner, *inner.parents):
            yield from (Path(mount_point, level, name) for name in names)


def _lines(path: Path) -> list[str]:
    return [os.fsdecode(line) for line in path.read_bytes().splitlines()]


def _unescaped(path: str) -> str:
    """The kernel writes a space or a backslash in a mount's path as an octal escape."""
    return os.fsdecode(os.fsencode(path).decode("unicode_escape").encode("latin-1"))
