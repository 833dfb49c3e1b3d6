"""Starts, configures, restarts and stops this node's etcd member."""

import asyncio
import logging
import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Final

from warrenmq.server.stores.errors import EtcdError
from warrenmq.server.stores.etcd.program import EtcdProgram, etcd_environment

# etcd insists on host:port even for a Unix socket, and takes it for a file in its working folder.
SOCKET_NAME: Final = "client:0"
# An election starts after one to two timeouts, which leaves a failover well within its second.
ELECTION_TIMEOUT_MS: Final = 300
# The most that it may be set to. Beyond this no election ends before a waiting change times out.
ELECTION_TIMEOUT_MAX_MS: Final = 5_000
# Heartbeats are all that an idle member spends CPU on. etcd demands at least five.
HEARTBEATS_PER_TIMEOUT: Final = 6
# More than the largest transaction, and less than the 10 MiB that etcd 3.4 can read back.
REQUEST_MAX_BYTES: Final = 9 * 1024 * 1024
# The pause before a restart doubles between these, while etcd keeps dying young.
RESTART_PAUSE_MIN_S: Final = 0.1
RESTART_PAUSE_MAX_S: Final = 5.0
# Time to hand its leadership on. It is crash-safe, so killing it after that loses nothing.
STOP_GRACE_S: Final = 0.3
LOG_MAX_BYTES: Final = 4 * 1024 * 1024

# The shell becomes etcd, leaving a watcher on its standard input. That pipe closes when the node
# dies, even by SIGKILL, and the watcher then kills the process group, which is etcd's alone.
_DIE_WITH_PARENT: Final = 'exec 3<&0; (read -r _ <&3; kill -KILL 0) & exec "$@" 3<&- </dev/null'

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EtcdSettings:
    name: str
    url: str
    listen_url: str
    # Each member's URL by its name. Like `founding_token`, it is read only at the first start.
    members: dict[str, str]
    # Set for the first member of a new etcd cluster.
    founding_token: str | None
    ca: Path
    certificate: Path
    key: Path
    election_timeout_ms: int = ELECTION_TIMEOUT_MS


def has_data(folder: Path) -> bool:
    """Whether an etcd member has ever run in `folder`."""
    return any((folder / "data" / "member" / "wal").glob("*.wal"))


def etcd_flags(settings: EtcdSettings, version: tuple[int, int]) -> list[str]:
    # A peer is known by the cookie's CA. Its source address need not be the one it is named by.
    skip_address_check = "peer-skip-client-san-verification"
    flags = {
        "name": settings.name,
        "data-dir": "data",
        "listen-client-urls": f"unix://{SOCKET_NAME}",
        "advertise-client-urls": f"unix://{SOCKET_NAME}",
        "listen-peer-urls": settings.listen_url,
        "initial-advertise-peer-urls": settings.url,
        "initial-cluster": ",".join(f"{name}={url}" for name, url in settings.members.items()),
        "initial-cluster-state": "new" if settings.founding_token else "existing",
        "initial-cluster-token": settings.founding_token or "joined",
        "peer-trusted-ca-file": settings.ca,
        "peer-cert-file": settings.certificate,
        "peer-key-file": settings.key,
        "peer-client-cert-auth": "true",
        skip_address_check if version >= (3, 6) else f"experimental-{skip_address_check}": "true",
        "heartbeat-interval": settings.election_timeout_ms // HEARTBEATS_PER_TIMEOUT,
        "election-timeout": settings.election_timeout_ms,
        "pre-vote": "true",
        # It would refuse each new member for five seconds after the last. Ours join as learners,
        # and we remove one only while a majority of the others is up.
        "strict-reconfig-check": "false",
        "max-request-bytes": REQUEST_MAX_BYTES,
        "logger": "zap",
        "log-level": "warn",
    }
    if version < (3, 6):
        # It keeps this many requests in memory, and these versions default to a hundred thousand.
        flags["snapshot-count"] = 5_000
    return [f"--{flag}={value}" for flag, value in flags.items()]


class EtcdProcess:
    """Keeps etcd running in `folder`. `program` and `settings` are asked again for every start."""

    def __init__(
        self, program: EtcdProgram, folder: Path, settings: Callable[[], EtcdSettings]
    ) -> None:
        self.socket = folder / SOCKET_NAME
        self.pid: int | None = None
        self._program = program
        self._folder = folder
        self._log_path = folder / "etcd.log"
        self._settings = settings
        self._stopping = asyncio.Event()
        self._supervisor = asyncio.create_task(self._supervise())

    async def stop(self) -> None:
        self._stopping.set()
        await asyncio.shield(self._supervisor)

    async def _supervise(self) -> None:
        loop = asyncio.get_running_loop()
        pause_s = RESTART_PAUSE_MIN_S
        while not self._stopping.is_set():
            started = loop.time()
            try:
                ending = await self._run()
            except (OSError, EtcdError) as error:
                ending = str(error)
            if loop.time() - started > RESTART_PAUSE_MAX_S:
                pause_s = RESTART_PAUSE_MIN_S
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stopping.wait(), pause_s)
                return
            log.warning("etcd stopped (%s); starting it again. Its log: %s", ending, self._log_path)
            pause_s = min(2 * pause_s, RESTART_PAUSE_MAX_S)

    async def _run(self) -> str:
        """Run etcd once, and say how it ended."""
        program = await self._program.require()
        self.socket.unlink(missing_ok=True)
        read_end, write_end = os.pipe()
        try:
            with self._log_path.open("ab") as output:
                process = await asyncio.create_subprocess_exec(
                    *("/bin/sh", "-c", _DIE_WITH_PARENT, "etcd-tether", program.path),
                    *etcd_flags(self._settings(), program.version),
                    stdin=read_end,
                    stdout=output,
                    stderr=output,
                    cwd=self._folder,
                    env=etcd_environment(),
                    start_new_session=True,
                )
            self.pid = process.pid
            await self._watch(process)
        finally:
            self.pid = None
            os.close(read_end)
            os.close(write_end)
        status = await process.wait()
        if status <= 0:
            return f"signal {-status}" if status else "by itself"
        return f"status {status}: {self._last_error()}"

    async def _watch(self, process: asyncio.subprocess.Process) -> None:
        ended = asyncio.create_task(process.wait())
        stopping = asyncio.create_task(self._stopping.wait())
        try:
            while not ended.done() and not stopping.done():
                await asyncio.wait(
                    [ended, stopping], timeout=60, return_when=asyncio.FIRST_COMPLETED
                )
                self._trim_log()
            if not ended.done():
                with suppress(ProcessLookupError):
                    process.terminate()
                await asyncio.wait([ended], timeout=STOP_GRACE_S)
        finally:
            ended.cancel()
            stopping.cancel()

    def _trim_log(self) -> None:
        # It complains many times a second for as long as a peer is down.
        with suppress(OSError):
            if self._log_path.stat().st_size > LOG_MAX_BYTES:
                shutil.copyfile(self._log_path, self._log_path.with_suffix(".log.1"))
                os.truncate(self._log_path, 0)

    def _last_error(self) -> str:
        with self._log_path.open("rb") as output:
            output.seek(max(0, self._log_path.stat().st_size - 8192))
            last_line = output.read().strip().rpartition(b"\n")[2].decode(errors="replace")
        cause = re.search(r'"error":"((?:[^"\\]|\\.)*)"', last_line)
        return cause[1] if cause else last_line[:200]
