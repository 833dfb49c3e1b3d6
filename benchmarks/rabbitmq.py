"""Real RabbitMQ on loopback, for the benchmarks and the conformance suite to compare against.

    with running("3.13.7", nodes=3) as cluster:
        cluster[0].ctl("set_policy", "ha", ".*", '{"ha-mode": "all"}')
        print(cluster[0].url)

A version is installed once, from conda-forge, into the user's cache. To use an install of your
own, name its prefix in a variable such as WARRENMQ_RABBITMQ_3_13_7; its `bin` folder must hold
`rabbitmq-server`, `rabbitmqctl` and `epmd`.
"""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Final

REFERENCE_VERSION: Final = "3.13.7"
LOOPBACK: Final = "127.0.0.1"
# A boot takes about 5 s on an idle machine; this allows for a very busy one.
START_TIMEOUT_S: Final = 180
CTL_TIMEOUT_S: Final = 120
# Erlang's schedulers spin while idle, which takes CPU from clients that share the machine.
NO_BUSY_WAITING: Final = "+sbwt none +sbwtdcpu none +sbwtdio none"


class RabbitMQError(Exception):
    """RabbitMQ could not be installed, started or controlled."""


class Server:
    """A program that listens on a port. It can be killed, and started again."""

    def __init__(self, program: Path, environment: Mapping[str, str], log: Path, port: int) -> None:
        self._program = program
        self._environment = environment
        self._log = log
        self._port = port
        self.start()

    def start(self) -> None:
        with self._log.open("wb") as output:
            self._process = subprocess.Popen(
                [self._program],
                env=self._environment,
                cwd=self._log.parent,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_TIMEOUT_S
        while not _is_listening(self._port):
            if self._process.poll() is not None or time.monotonic() > deadline:
                last_words = self._log.read_text(errors="replace")[-2000:]
                raise RabbitMQError(f"{self._program.name} did not start:\n{last_words}")
            time.sleep(0.01)

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        # The program may be a script, whose child is the one that holds the port.
        deadline = time.monotonic() + START_TIMEOUT_S
        while _is_listening(self._port) and time.monotonic() < deadline:
            time.sleep(0.01)


@dataclass(frozen=True)
class RabbitNode:
    name: str
    port: int
    folder: Path
    server: Server
    ctl_command: tuple[str, ...]

    @property
    def pid(self) -> int:
        """Of its Erlang VM."""
        return int((self.folder / "pid").read_text())

    @property
    def data_dir(self) -> Path:
        return self.folder / "data"

    @property
    def url(self) -> str:
        return f"amqp://guest:guest@{LOOPBACK}:{self.port}/%2F"

    def ctl(self, *arguments: str) -> str:
        """Run rabbitmqctl against this node and return what it printed."""
        result = subprocess.run(
            [*self.ctl_command, *arguments], capture_output=True, text=True, timeout=CTL_TIMEOUT_S
        )
        if result.returncode != 0:
            raise RabbitMQError(f"rabbitmqctl {' '.join(arguments)}: {result.stderr.strip()}")
        return result.stdout


def install(version: str = REFERENCE_VERSION) -> Path:
    """Return the prefix of that version, installing it first if need be."""
    variable = f"WARRENMQ_RABBITMQ_{version.replace('.', '_')}"
    if named := os.environ.get(variable):
        if not Path(named, "bin", "rabbitmq-server").exists():
            raise RabbitMQError(f"{variable} names {named}, which has no bin/rabbitmq-server")
        return Path(named)

    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    prefix = cache / "warrenmq" / f"rabbitmq-{version}"
    complete = prefix / ".installed"
    if complete.exists():
        return prefix
    micromamba = shutil.which("micromamba")
    if micromamba is None:
        raise RabbitMQError(
            f"RabbitMQ {version} is not installed: put micromamba on PATH, "
            f"or set {variable} to the prefix of an existing install"
        )
    print(f"Installing RabbitMQ {version} into {prefix} (once only)", file=sys.stderr)
    shutil.rmtree(prefix, ignore_errors=True)
    package = f"rabbitmq-server={version}"
    command = [micromamba, "create", "-q", "-y", "-p", str(prefix), "-c", "conda-forge", package]
    if subprocess.run(command).returncode != 0:
        raise RabbitMQError(f"micromamba could not install {package}")
    complete.touch()
    return prefix


@contextmanager
def running(
    version: str = REFERENCE_VERSION,
    *,
    nodes: int = 1,
    ports: Sequence[int] = (),
    settings: Mapping[str, str] | None = None,
    plugins: Sequence[str] = (),
    busy_waiting: bool = False,
    environments: Sequence[Mapping[str, str]] = (),
) -> Iterator[list[RabbitNode]]:
    """Run a fresh node, or a cluster of them, and leave nothing behind.

    `ports` are the AMQP ports, free ones by default. `settings` go into each `rabbitmq.conf`,
    and may name the variables that `environments` has for each node.
    """
    prefix = install(version)
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rabbitmq-")))
        epmd_port, *spare = _free_ports(1 + 2 * nodes)
        dist_ports, amqp_ports = spare[:nodes], ports or spare[nodes:]
        erlang = _erlang_environment(prefix, home, epmd_port, busy_waiting)
        cookie = home / ".erlang.cookie"
        cookie.write_text(secrets.token_hex(16))
        cookie.chmod(0o400)
        (home / "plugins").write_text(f"[{','.join(plugins)}].\n")

        # Erlang would otherwise start an epmd daemon of its own, which outlives the nodes.
        epmd = Server(prefix / "bin" / "epmd", erlang, home / "epmd.log", epmd_port)
        # The data is about to be deleted, so a clean shutdown would only cost time.
        stack.callback(epmd.kill)
        epmd.wait_until_ready()
        ctl = ("env", *(f"{key}={value}" for key, value in erlang.items()), "rabbitmqctl")
        cluster: list[RabbitNode] = []
        for port, dist_port in zip(amqp_ports, dist_ports, strict=True):
            name = f"rabbit{len(cluster) + 1}@localhost"
            folder = home / name
            environment = erlang | _prepare_node(folder, port, dist_port, settings or {})
            environment |= environments[len(cluster)] if environments else {}
            program = prefix / "bin" / "rabbitmq-server"
            server = Server(program, environment, folder / "console.log", port)
            stack.callback(server.kill)
            cluster.append(RabbitNode(name, port, folder, server, (*ctl, "-n", name)))
        for node in cluster:
            node.server.wait_until_ready()
            node.ctl("await_startup")
        for node in cluster[1:]:
            node.ctl("stop_app")
            node.ctl("join_cluster", cluster[0].name)
            node.ctl("start_app")
        yield cluster


def _erlang_environment(
    prefix: Path, home: Path, epmd_port: int, busy_waiting: bool
) -> dict[str, str]:
    # ERL_FLAGS also reaches rabbitmqctl, which opens a distribution port of its own.
    flags = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"
    return {
        "PATH": f"{prefix / 'bin'}{os.pathsep}{os.defpath}",
        "HOME": str(home),
        "LC_ALL": "C.UTF-8",
        "ERL_EPMD_ADDRESS": LOOPBACK,
        "ERL_EPMD_PORT": str(epmd_port),
        "ERL_FLAGS": flags if busy_waiting else f"{flags} {NO_BUSY_WAITING}",
    }


def _prepare_node(
    folder: Path, port: int, dist_port: int, settings: Mapping[str, str]
) -> dict[str, str]:
    """Write a node's configuration, and return the variables that point it there."""
    folder.mkdir()
    lines = {
        "listeners.tcp.default": f"{LOOPBACK}:{port}",
        "distribution.listener.interface": LOOPBACK,
        **settings,
    }
    config = folder / "rabbitmq.conf"
    config.write_text("".join(f"{key} = {value}\n" for key, value in lines.items()))
    return {
        "RABBITMQ_NODENAME": folder.name,
        "RABBITMQ_DIST_PORT": str(dist_port),
        "RABBITMQ_CONFIG_FILE": str(config),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder.parent / "plugins"),
        "RABBITMQ_MNESIA_BASE": str(folder / "data"),
        "RABBITMQ_LOG_BASE": str(folder / "log"),
        "RABBITMQ_PID_FILE": str(folder / "pid"),
    }


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        holders = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [holder.getsockname()[1] for holder in holders]
