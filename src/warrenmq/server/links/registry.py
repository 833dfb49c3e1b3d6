"""A registry of this machine's running nodes and their ports, in place of a port mapper.

Each running node holds a lock on a file with its name. A file without a lock is a leftover.
"""

import fcntl
import os
import stat
import time
from pathlib import Path
from typing import Final

from warrenmq.server.links.names import (
    DEFAULT_CLUSTER_PORT,
    Address,
    full_name,
    host_of,
    parse_port,
)

FOLDER_VARIABLE: Final = "WARRENMQ_RUNTIME_DIR"

# A reader holds the lock for an instant, and must not be taken for a running node.
_LOCK_ATTEMPTS: Final = 20
_LOCK_RETRY_SECONDS: Final = 0.005


class RegistryError(Exception):
    """A name could not be registered."""


class Registration:
    """This process's claim on a name, which differs from `address.node` if the host was renamed."""

    def __init__(self, name: str, address: Address) -> None:
        folder = _folder()
        self._path = folder / name
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not _is_ours(folder):
                raise RegistryError(
                    f"other users can change {folder}: remove it, or set {FOLDER_VARIABLE}"
                )
            self._descriptor = self._claim()
            os.ftruncate(self._descriptor, 0)
            os.write(self._descriptor, f"{address.host} {address.port} {address.node}\n".encode())
        except OSError as error:
            raise RegistryError(f"cannot write to {folder}: {error.strerror}") from error

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        os.close(self._descriptor)

    def _claim(self) -> int:
        for _ in range(_LOCK_ATTEMPTS):
            descriptor = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600)
            # A node that was stopping may have unlinked the file since it was opened.
            if _try_lock(descriptor, fcntl.LOCK_EX) and os.fstat(descriptor).st_nlink:
                return descriptor
            os.close(descriptor)
            time.sleep(_LOCK_RETRY_SECONDS)
        raise RegistryError(
            f"a node named {self._path.name} is already running here: choose another with --name"
        )


def registered(name: str) -> Address | None:
    """The address of a node of this machine, if it is running."""
    folder = _folder()
    try:
        if not _is_ours(folder):
            return None
        with (folder / name).open(encoding="utf-8") as file:
            if _try_lock(file.fileno(), fcntl.LOCK_SH):
                return None
            host, port, node = file.read().split()
        return Address(host, parse_port(port), node)
    except (OSError, ValueError):
        return None


def locate(text: str) -> Address:
    """Find `prefix`, `prefix@host` or `prefix@host:port`."""
    text, colon, port = text.partition(":")
    name = full_name(text)
    if colon:
        return Address(host_of(name), parse_port(port), name)
    return registered(name) or Address(host_of(name), DEFAULT_CLUSTER_PORT, name)


def _folder() -> Path:
    # Not XDG_RUNTIME_DIR or TMPDIR: they differ between a service and a shell of the same user.
    return Path(os.environ.get(FOLDER_VARIABLE) or f"/tmp/warrenmq-{os.getuid()}")


def _is_ours(folder: Path) -> bool:
    status = folder.lstat()
    return status.st_uid == os.getuid() and not status.st_mode & stat.S_IWOTH


def _try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
