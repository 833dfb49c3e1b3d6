"""A node as a child process, for `warrenmq cluster` and for tests."""

import os
import select
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Final

from warrenmq.server.config.port_offsets import management_port_for
from warrenmq.server.errors import NodeError

LOOPBACK: Final = "127.0.0.1"

# Generous, for a machine that is busy with other work.
_START_SECONDS: Final = 90.0
_STOP_SECONDS: Final = 30.0
_POLL_SECONDS: Final = 0.01


class NodeProcess:
    """Runs `warrenmq server` on loopback. The node stops by itself if this process dies."""

    def __init__(
        self,
        name: str,
        port: int,
        data_dir: Path,
        log_file: Path,
        arguments: Iterable[str] = (),
        environment: Mapping[str, str] | None = None,
        process_group: int = 0,
    ) -> None:
        self.name = name
        self.port = port
        self.data_dir = data_dir
        self.log_file = log_file
        self.arguments = list(arguments)
        self.environment = dict(os.environ if environment is None else environment)
        # Another installation's, for a node of another release.
        self.python = sys.executable
        self._process_group = process_group
        self._process: subprocess.Popen[bytes] | None = None
        self._frozen = False

    def __repr__(self) -> str:
        return f"<node {self.name} on port {self.port}>"

    @property
    def url(self) -> str:
        return f"amqp://guest:guest@{LOOPBACK}:{self.port}/%2F"

    @property
    def management_port(self) -> int:
        return management_port_for(self.port)

    @property
    def management_url(self) -> str:
        return f"http://{LOOPBACK}:{self.management_port}"

    @property
    def pid(self) -> int:
        return self._started().pid

    def core_pids(self) -> dict[int, int]:
        """By each running core's number, its process. Empty for a node with one core."""
        pids = {}
        for path in self.data_dir.glob("run/*.pid") if self.running else ():
            # A core that was killed leaves its file for a moment, and its number is then free.
            with suppress(OSError, ValueError):
                if os.getpgid(pid := int(path.read_bytes())) == os.getpgid(self.pid):
                    pids[int(path.stem)] = pid
        return pids

    @property
    def running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    @property
    def frozen(self) -> bool:
        return self._frozen and self.running

    def log(self) -> str:
        """All that the node has printed, over all its runs."""
        return self.log_file.read_text(errors="replace") if self.log_file.exists() else ""

    def start(self, wait: bool = True) -> None:
        if self.frozen:
            raise NodeError(f"{self.name} is frozen: thaw it, or kill it before starting it")
        if self.running:
            raise NodeError(f"{self.name} is running already")
        if self._process is not None:
            self.wait_for_exit()
        command = [self.python, "-m", "warrenmq", "server", "--stop-at-eof"]
        command += ["--name", self.name, "--port", str(self.port), "--data-dir", str(self.data_dir)]
        # Another program on the port would otherwise pass for this node being ready.
        if port_answers(self.port):
            raise NodeError(f"cannot start {self.name}: port {self.port} is already in use")
        self.log_file.parent.mkdir(parents=True, exist_ok=True)
        with self.log_file.open("ab") as output:
            self._process = subprocess.Popen(
                [*command, *self.arguments],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=subprocess.STDOUT,
                env={**self.environment, "RABBITMQ_NODE_IP_ADDRESS": LOOPBACK},
                # Out of the terminal's reach: on Ctrl-C, the parent stops its nodes.
                process_group=self._process_group,
            )
        self._frozen = False
        if wait:
            self.wait_until_ready()

    def wait_until_ready(self, timeout: float = _START_SECONDS) -> None:
        """Wait for the AMQP port. If the node ends instead, raise its last log line."""
        deadline = time.monotonic() + timeout
        while not port_answers(self.port):
            if not self.running:
                raise NodeError(f"{self.name} did not start: {self.last_log_line()}")
            if time.monotonic() > deadline:
                raise NodeError(
                    f"{self.name} is not ready after {timeout:g} s: {self.last_log_line()}"
                )
            time.sleep(_POLL_SECONDS)

    def last_log_line(self) -> str:
        return self.log().strip().rpartition("\n")[2].removeprefix("Error: ")

    def wait_for_exit(self, timeout: float = _STOP_SECONDS) -> int:
        process = self._started()
        status = process.wait(timeout)
        if process.stdin is not None:
            process.stdin.close()
        return status

    def stop(self) -> None:
        """Stop cleanly, as SIGTERM does."""
        stop_all([self])

    def kill(self) -> None:
        """End at once, as `kill -9` does."""
        if self._process is not None:
            with ExitStack() as undo:
                cores = self._open_cores(undo)
                self.signal(signal.SIGKILL)
                self.wait_for_exit()
                # They die with their supervisor, but a moment later.
                for core in cores:
                    _await_end(core)

    def freeze(self) -> None:
        """Suspend the node, which keeps its connections but falls silent."""
        if not self.running:
            raise NodeError(f"cannot freeze {self.name}: it is not running")
        self._signal_all(signal.SIGSTOP)
        self._frozen = True

    def thaw(self) -> None:
        self._signal_all(signal.SIGCONT)
        self._frozen = False

    def signal(self, number: int) -> None:
        if self.running:
            self._started().send_signal(number)

    def _signal_all(self, number: int) -> None:
        self.signal(number)
        for pid in self.core_pids().values():
            with suppress(ProcessLookupError):
                os.kill(pid, number)

    def _open_cores(self, undo: ExitStack) -> list[int]:
        descriptors = []
        for pid in self.core_pids().values():
            with suppress(ProcessLookupError):
                descriptors.append(os.pidfd_open(pid))
                undo.callback(os.close, descriptors[-1])
        return descriptors

    def _started(self) -> subprocess.Popen[bytes]:
        if self._process is None:
            raise NodeError(f"{self.name} has not been started")
        return self._process


def _await_end(process_descriptor: int) -> None:
    poller = select.poll()
    poller.register(process_descriptor, select.POLLIN)
    poller.poll(_STOP_SECONDS * 1000)


def port_answers(port: int) -> bool:
    try:
        socket.create_connection((LOOPBACK, port), timeout=1).close()
    except OSError:
        return False
    return True


def stop_all(nodes: Iterable[NodeProcess]) -> None:
    """Stop nodes side by side. One that takes too long is killed, and reported."""
    running = [node for node in nodes if node.running]
    for node in running:
        node.signal(signal.SIGTERM)
        node.thaw()
    stuck = []
    for node in running:
        try:
            node.wait_for_exit()
        except subprocess.TimeoutExpired:
            node.kill()
            stuck.append(node.name)
    if stuck:
        raise NodeError(f"killed {', '.join(stuck)}, which had not stopped in {_STOP_SECONDS:g} s")
