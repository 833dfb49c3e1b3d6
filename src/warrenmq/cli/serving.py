"""Runs one node in this process, or one in a process for each core, until it is told to stop."""

import asyncio
import logging
import os
import resource
import signal
import socket
import ssl
import sys
from contextlib import AsyncExitStack, closing, suppress
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Final

import uvloop

from warrenmq import __version__
from warrenmq.admin.service import attach
from warrenmq.admin.start_up import apply_config
from warrenmq.cli.start_options import StartOptions
from warrenmq.core.broker.events import audit
from warrenmq.core.catalog.machines import core_number, cores_among
from warrenmq.core.errors import BrokerError
from warrenmq.server.broker import RunningBroker
from warrenmq.server.build import is_compiled
from warrenmq.server.config.ports import ListenerSettings
from warrenmq.server.config.settings import Config
from warrenmq.server.data_folder import DataFolder, add_core_folders, stored_cores
from warrenmq.server.errors import NodeError
from warrenmq.server.links.cookie import Cookie
from warrenmq.server.links.credentials import LinkCredentials
from warrenmq.server.logs import log_as_core, printable, start_logging
from warrenmq.server.loop.clock import LoopClock
from warrenmq.server.loop.collector import Collector
from warrenmq.server.node import NodeServer
from warrenmq.server.pid_file import pid_file
from warrenmq.server.ports import first_connection, listening
from warrenmq.server.tls import watch_certificates

if TYPE_CHECKING:
    from warrenmq.server.cores.machine import Machine

log = logging.getLogger(__name__)

# Tried in turn where the hard limit on open files is "unlimited", which cannot be asked for.
_FILE_LIMITS: Final = (1_048_576, 65_536, 10_240)
# A thread asks for the GIL only after it has seen no release for this long. So with a slice of
# work shorter than this, a busy loop would keep it from the write-ahead log's thread for good.
_THREAD_SWITCH_SECONDS: Final = 0.0005
# HTTP lets AMQP go first, but a node that waits for others must still answer its probes.
_AMQP_HEAD_START_SECONDS: Final = 1.0


class _FormerCoresError(NodeError):
    """A node that runs alone has learnt of cores that its machine had before it lost its data."""


def serve(config: Config, cookie: Cookie, start: StartOptions) -> None:
    _raise_file_limit()
    sys.setswitchinterval(_THREAD_SWITCH_SECONDS)
    with closing(DataFolder(config)) as folder:
        start_logging(config.logs)
        audit.log.setLevel(config.events.audit_level)
        if config.cores == 1 and not stored_cores(folder.path):
            _run_alone(config, folder, cookie, start)
            return
    _run_machine(config, folder, cookie, start)


def _run_alone(config: Config, folder: DataFolder, cookie: Cookie, start: StartOptions) -> None:
    async def on_start(broker: RunningBroker) -> None:
        if former := cores_among(broker.catalog.members, folder.name)[1:]:
            add_core_folders(folder.path, map(core_number, former))
            raise _FormerCoresError(f"restart {folder.name}, so that its former cores can leave")
        await apply_config(config, broker)

    try:
        _run(NodeServer(config, folder, LinkCredentials(cookie.secret), on_start), cookie, start)
    except _FormerCoresError:
        log.warning("starting again, so that this machine's former cores can leave the cluster")
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def _run_machine(config: Config, folder: DataFolder, cookie: Cookie, start: StartOptions) -> None:
    """The folder is closed by now, for the first core to open."""
    from warrenmq.server.cores.machine import open_machine
    from warrenmq.server.cores.supervisor import CoreSupervisor

    with (
        open_machine(folder.name, folder.path, config) as machine,
        pid_file(config.pid_file, config.keeps_pid_file),
    ):
        run_core = partial(_run_core, machine, cookie, start._replace(stop_at_eof=False))
        CoreSupervisor(machine, run_core, start.stop_at_eof).run()


def _run_core(machine: "Machine", cookie: Cookie, start: StartOptions, number: int) -> None:
    from warrenmq.management.metrics.cores import attach_metrics
    from warrenmq.server.cores.local import LocalCore

    log_as_core(number)
    config, core = machine.config_of(number), LocalCore(machine, number)
    with closing(DataFolder(config)) as folder:
        credentials = LinkCredentials(cookie.secret)
        node = NodeServer(config, folder, credentials, partial(apply_config, config), core)
        attach_metrics(node)
        try:
            _run(node, cookie, start)
        except BrokerError:
            if not node.is_removed_core():
                raise
        if node.is_removed_core():
            # No queue names it any more, so nothing in its folder can be read again.
            folder.remove()
            log.info("%s has left the cluster", node.name)


def _run(node: NodeServer, cookie: Cookie, start: StartOptions) -> None:
    with pid_file(node.config.pid_file, node.config.keeps_pid_file):
        uvloop.run(_serve(node, cookie, start))
    if node.failure:
        raise NodeError(node.failure)


async def _serve(node: NodeServer, cookie: Cookie, start: StartOptions) -> None:
    _stop_on_signals(node, start.stop_at_eof)
    attach(node)
    async with AsyncExitStack() as undo:
        _collect_garbage(node, undo)
        # The ports close in the opposite order, so that probes are answered to the last.
        http = await undo.enter_async_context(AsyncExitStack())
        undo.push_async_callback(node.close)
        await node.open()
        api = _bind(http, "management", node.config.management)
        metrics = _bind(http, "Prometheus", node.config.prometheus)
        if node.core is None or node.core.is_alone:
            _print_banner(node, cookie)
        undo.callback(asyncio.create_task(watch_certificates(node.config.tls_contexts)).cancel)

        boot = asyncio.create_task(node.boot(start.join, start.ram))
        stop = asyncio.create_task(node.stop_requested())
        undo.callback(boot.cancel)
        first = asyncio.FIRST_COMPLETED
        await asyncio.wait([boot, stop], timeout=_AMQP_HEAD_START_SECONDS, return_when=first)
        if api and await _is_connected_to([each for each, _ in api + metrics], boot, stop):
            # Importing aiohttp takes as long as all the rest. In a thread, it holds up no client.
            await asyncio.to_thread(import_module, "warrenmq.management.server")
            from warrenmq.management.server import serving

            await http.enter_async_context(serving(node, api, metrics))

        await asyncio.wait([boot, stop], return_when=first)
        if boot.done():
            boot.result()
        await stop
        log.info("%s is shutting down", node.name)


async def _is_connected_to(
    sockets: list[socket.socket], boot: asyncio.Task[None], stop: asyncio.Task[None]
) -> bool:
    """Waits for a first connection, unless the node fails to start or is told to stop."""
    with first_connection(sockets) as connected:
        while not (stop.done() or (boot.done() and boot.exception())):
            if connected.done():
                return True
            pending = [each for each in (boot, stop, connected) if not each.done()]
            await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
    return False


def _collect_garbage(node: NodeServer, undo: AsyncExitStack) -> None:
    resources, clock = node.resources, LoopClock(asyncio.get_running_loop())
    collector = Collector(clock, lambda: resources.memory_used() >= resources.memory_limit)
    collector.start()
    undo.callback(collector.stop)


def _bind(
    undo: AsyncExitStack, purpose: str, listeners: tuple[ListenerSettings, ...]
) -> list[tuple[socket.socket, ssl.SSLContext | None]]:
    return [
        (each, tls)
        for host, port, tls in listeners
        for each in undo.enter_context(listening(purpose, host, port))
    ]


def _stop_on_signals(node: NodeServer, at_eof: bool) -> None:
    loop = asyncio.get_running_loop()
    for number in (signal.SIGINT, signal.SIGTERM):
        loop.add_signal_handler(number, node.request_stop)
    # As for RabbitMQ, a hang-up means nothing: log rotation sends it.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)

    def parent_gone() -> None:
        loop.remove_reader(sys.stdin)
        node.request_stop()

    if at_eof:
        loop.add_reader(sys.stdin, parent_gone)


def _raise_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for limit in (hard, *_FILE_LIMITS):
        if limit >= soft:
            with suppress(ValueError, OSError):
                resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
                return


def _print_banner(node: NodeServer, cookie: Cookie) -> None:
    config = node.config
    build = "compiled" if is_compiled() else "interpreted, so slower: build it with a C compiler"
    title = f"WarrenMQ {__version__} ({build})"
    facts = {
        "node": f"{node.name} (process {os.getppid() if node.core else os.getpid()})",
        **({"cores": config.cores} if node.core else {}),
        **{
            purpose: ", ".join(map(str, listeners))
            for purpose, listeners in config.listeners_by_purpose().items()
            if listeners
        },
        "cluster": config.cluster_ports_text(),
        "data": node.folder.path,
        "config": ", ".join(map(str, config.config_files)) or "none",
        "cookie": cookie.source,
    }
    if any(target.path is None and not target.as_json for target in config.logs):
        lines = [f"  {label:<11} {printable(str(fact))}" for label, fact in facts.items()]
        print(title, *lines, sep="\n", flush=True)
    else:
        log.info("%s; %s", title, "; ".join(f"{label}: {fact}" for label, fact in facts.items()))
    for warning in (*config.warnings, *cookie.warnings(config.dist_interface)):
        log.warning("%s", warning)
