"""`warrenmq cluster`: several nodes on loopback, each in a process of its own."""

import os
import shutil
import signal
import sys
import time
from pathlib import Path
from typing import Final

import click

from warrenmq.server.build import build_kind
from warrenmq.server.config.locations import data_base
from warrenmq.server.config.port_offsets import NODE_NUMBER_VARIABLE, cluster_port_for
from warrenmq.server.data_folder import IDENTITY_FILE
from warrenmq.server.errors import NodeError
from warrenmq.server.process import NodeProcess, stop_all

_PORT_FILE: Final = "first-port"
_WATCH_EVERY_SECONDS: Final = 0.2
_STOP_SIGNALS: Final = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def run_cluster(
    count: int, ram_count: int, port: int, folder: Path | None, cookie_file: Path | None
) -> None:
    folder = (folder or data_base(os.environ) / "cluster").absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise NodeError(f"cannot use the data folder {folder}: {error.strerror}") from error
    _check_folder_matches(folder, count, port)
    nodes = _plan(count, ram_count, port, folder, cookie_file)
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.default_int_handler)
    try:
        click.echo(
            f"Starting {count} WarrenMQ node{'s' * (count > 1)} ({build_kind()}) in {folder}"
        )
        _start(nodes)
        (folder / _PORT_FILE).write_text(str(port))
        _describe(nodes, cookie_file)
        _watch(nodes)
    except KeyboardInterrupt:
        click.echo("\nStopping the cluster")
    finally:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        stop_all(nodes)


def _check_folder_matches(folder: Path, count: int, port: int) -> None:
    """A cluster that lacks members, or whose voters have all moved, would wait for ever."""
    if (folder / _name_of(count) / IDENTITY_FILE).exists():
        raise NodeError(
            f"{folder} holds a cluster of more than {count}: raise --nodes, or change --data-dir"
        )
    port_file = folder / _PORT_FILE
    if port_file.exists() and (former := port_file.read_text().strip()) != str(port):
        raise NodeError(
            f"{folder} holds a cluster on port {former}: use that --port, or change --data-dir"
        )


def _name_of(index: int) -> str:
    return f"rabbit{index + 1}@localhost"


def _plan(
    count: int, ram_count: int, port: int, folder: Path, cookie_file: Path | None
) -> list[NodeProcess]:
    # What describes a single node cannot hold for several.
    single = ("RABBITMQ_DIST_PORT", "RABBITMQ_PID_FILE")
    environment = {k: v for k, v in os.environ.items() if k not in single}
    environment["RABBITMQ_CONF_ENV_FILE"] = os.devnull
    nodes = []
    for index in range(count):
        name = _name_of(index)
        arguments = ["--cookie-file", str(cookie_file)] if cookie_file else []
        if "RABBITMQ_CONFIG_FILE" not in environment:
            arguments += ["--config", os.devnull]
        if index:
            arguments += ["--join", f"{_name_of(0)}:{cluster_port_for(port)}"]
        if index >= count - ram_count:
            arguments.append("--ram")
        log_file = folder / f"{name}.log"
        numbered = {**environment, NODE_NUMBER_VARIABLE: str(index + 1)}
        nodes.append(NodeProcess(name, port + index, folder / name, log_file, arguments, numbered))
    return nodes


def _start(nodes: list[NodeProcess]) -> None:
    # Members start together, since each may need the others. New nodes join one at a time.
    members = [node for node in nodes if (node.data_dir / IDENTITY_FILE).exists()]
    for node in members:
        node.start(wait=False)
    for node in nodes:
        if node not in members:
            node.start(wait=False)
        node.wait_until_ready()


def _describe(nodes: list[NodeProcess], cookie_file: Path | None) -> None:
    click.echo()
    for node in nodes:
        click.echo(f"  {click.style(node.name, bold=True)}  {node.url}  pid {node.pid}")
    click.echo(f"\n  Web UI  {nodes[0].management_url}  (guest, guest)")
    cookie = f" --cookie-file {cookie_file}" if cookie_file else ""
    beside_us = os.path.relpath(Path(sys.executable).with_name("warrenctl"))
    ctl = "warrenctl" if shutil.which("warrenctl") or not os.path.exists(beside_us) else beside_us
    click.echo(f"\nThe cluster is ready. Try: {ctl} -n {nodes[0].name}{cookie} cluster_status")
    click.echo("Each node's log is beside its data. Ctrl-C stops them all.")


def _watch(nodes: list[NodeProcess]) -> None:
    running = list(nodes)
    while running:
        time.sleep(_WATCH_EVERY_SECONDS)
        for node in [node for node in running if not node.running]:
            running.remove(node)
            status = node.wait_for_exit()
            if status < 0:
                outcome = f"was killed by signal {-status}"
            else:
                outcome = f"failed: {node.last_log_line()}" if status else "has stopped"
            click.echo(f"{node.name} {outcome} ({len(running)} still running)")
    raise NodeError("no node is running any more")
