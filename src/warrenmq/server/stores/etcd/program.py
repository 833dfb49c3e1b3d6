"""Finds the installed etcd program, and its version."""

import asyncio
import os
import re
import shutil
from pathlib import Path
from typing import Final, NamedTuple

from warrenmq.core.members.commands import INSTALL_ETCD
from warrenmq.core.members.voters import EtcdVersion
from warrenmq.server.stores.errors import EtcdError

OLDEST_VERSION: Final = (3, 4)
# It answers in milliseconds, unless it is no etcd at all.
_ANSWER_TIMEOUT_S: Final = 10.0


class InstalledEtcd(NamedTuple):
    path: str
    version: EtcdVersion


class EtcdProgram:
    """The etcd program on PATH, which may be installed or upgraded while the node runs.

    Cheap enough to ask often: a program is not run again until its file has changed.
    """

    def __init__(self) -> None:
        self._last: tuple[tuple[str, int, int], InstalledEtcd | str] | None = None

    async def require(self) -> InstalledEtcd:
        path = find_etcd()
        if path is None:
            raise EtcdError(f"this node is a voter, and etcd was not found: {INSTALL_ETCD}")
        try:
            stat = Path(path).stat()
            file = (path, stat.st_ino, stat.st_ctime_ns)
            if self._last is None or self._last[0] != file:
                self._last = file, await _examine(path)
        except OSError as error:
            # Not remembered: the file may be half written, or the machine short of memory.
            cause = error.strerror or "it does not answer"
            raise EtcdError(f"cannot run {path}: {cause}: {INSTALL_ETCD}") from None
        found = self._last[1]
        if isinstance(found, str):
            raise EtcdError(f"{found}: {INSTALL_ETCD}")
        return found

    async def version(self) -> EtcdVersion | None:
        """None unless there is an etcd that we can use."""
        try:
            return (await self.require()).version
        except EtcdError:
            return None


def find_etcd() -> str | None:
    found = shutil.which("etcd")
    return found and os.path.abspath(found)


def etcd_environment() -> dict[str, str]:
    """Ours, without what would configure etcd or send its peer traffic through a proxy."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("ETCD_") and not name.lower().endswith("_proxy")
    }
    if os.uname().machine in ("aarch64", "arm64"):
        # 3.4 refuses to start there without it.
        kept["ETCD_UNSUPPORTED_ARCH"] = "arm64"
    return kept


async def _examine(path: str) -> InstalledEtcd | str:
    """The program, or why it is of no use."""
    process = await asyncio.create_subprocess_exec(
        path,
        "--version",
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.DEVNULL,
        env=etcd_environment(),
    )
    try:
        output, _ = await asyncio.wait_for(process.communicate(), _ANSWER_TIMEOUT_S)
    except TimeoutError:
        process.kill()
        raise
    found = re.search(rb"etcd Version: (\d+)\.(\d+)", output)
    if found is None or (version := (int(found[1]), int(found[2]))) < OLDEST_VERSION:
        return f"{path} is not etcd 3.4 or later"
    return InstalledEtcd(path, version)
