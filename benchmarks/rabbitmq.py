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


@dataclass(frozen=True)
class RabbitNode:
    """A running node. `pid` is its Erlang VM."""

    name: str
    port: int
    pid: int
    ctl_command: tuple[str, ...]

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
) -> Iterator[list[RabbitNode]]:
    """Run a fresh node, or a cluster of them, and leave nothing behind.

    `ports` are the AMQP ports, free ones by default. `settings` go into each `rabbitmq.conf`.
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
        stack.enter_context(_process(prefix / "bin" / "epmd", erlang, home / "epmd.log", epmd_port))
        cluster: list[RabbitNode] = []
        for port, dist_port in zip(amqp_ports, dist_ports, strict=True):
            name = f"rabbit{len(cluster) + 1}@localhost"
            folder = home / name
            environment = erlang | _prepare_node(folder, port, dist_port, settings or {})
            server = prefix / "bin" / "rabbitmq-server"
            stack.enter_context(_process(server, environment, folder / "console.log", port))
            ctl = ("env", *(f"{key}={value}" for key, value in erlang.items()), "rabbitmqctl")
            pid = int((folder / "pid").read_text())
            node = RabbitNode(name, port, pid, (*ctl, "-n", name))
            node.ctl("await_startup")
            if cluster:
                node.ctl("stop_app")
                node.ctl("join_cluster", cluster[0].name)
                node.ctl("start_app")
            cluster.append(node)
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


@contextmanager
def _process(program: Path, environment: Mapping[str, str], log: Path, port: int) -> Iterator[None]:
    """Run a program until the block ends. The block starts once it listens on `port`."""
    with log.open("wb") as output:
        process = subprocess.Popen(
            [program],
            env=environment,
            cwd=log.parent,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + START_TIMEOUT_S
        while not _is_listening(port):
            if process.poll() is not None or time.monotonic() > deadline:
                last_words = log.read_text(errors="replace")[-2000:]
                raise RabbitMQError(f"{program.name} did not start:\n{last_words}")
            time.sleep(0.05)
        yield
    finally:
        # Its data is about to be deleted, so a clean shutdown would only cost time.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        holders = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [holder.getsockname()[1] for holder in holders]
