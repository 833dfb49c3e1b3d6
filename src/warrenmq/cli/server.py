"""`warrenmq server`: one node in this process."""

import asyncio
import gc
import logging
import os
import resource
import signal
import sys
from contextlib import closing, suppress
from pathlib import Path
from typing import Final

import uvloop

from warrenmq import __version__
from warrenmq.admin.service import attach
from warrenmq.links.cookie import Cookie, CookieError, find_cookie
from warrenmq.links.credentials import Credentials
from warrenmq.node.build import is_compiled
from warrenmq.node.config import Options, load_config
from warrenmq.node.data_folder import DataFolder
from warrenmq.node.errors import NodeError
from warrenmq.node.logs import log_to_stdout, printable
from warrenmq.node.node import Node
from warrenmq.node.ports import listener_text

log = logging.getLogger(__name__)

# Messages are freed by reference counting. Looking for cycles among them is wasted time, and with
# a deep queue a full pass is a pause, so it is done rarely.
_GC_THRESHOLDS: Final = (100_000, 20, 100)
# Tried in turn where the hard limit on open files is "unlimited", which cannot be asked for.
_FILE_LIMITS: Final = (1_048_576, 65_536, 10_240)


def run_server(
    options: Options, cookie_file: Path | None, join: str | None, ram: bool, stop_at_eof: bool
) -> None:
    config = load_config(options, os.environ)
    log_to_stdout(config.log_level)
    try:
        cookie = find_cookie(cookie_file)
    except CookieError as error:
        raise NodeError(str(error)) from error
    _raise_file_limit()
    gc.freeze()
    gc.set_threshold(*_GC_THRESHOLDS)
    gc.enable()
    with closing(DataFolder(config)) as folder:
        node = Node(config, folder, Credentials(cookie.secret))
        uvloop.run(_serve(node, cookie, join, ram, stop_at_eof))
    if node.failure:
        raise NodeError(node.failure)


async def _serve(node: Node, cookie: Cookie, join: str | None, ram: bool, at_eof: bool) -> None:
    _arrange_stop(node, at_eof)
    attach(node)
    try:
        await node.open()
        print(_banner(node, cookie), flush=True)
        for warning in node.config.warnings:
            log.warning("%s", warning)
        boot = asyncio.create_task(node.boot(join, ram))
        stop = asyncio.create_task(node.stop_requested())
        await asyncio.wait([boot, stop], return_when=asyncio.FIRST_COMPLETED)
        boot.cancel()
        with suppress(asyncio.CancelledError):
            await boot
        await stop
        log.info("%s is shutting down", node.name)
    finally:
        await node.close()


def _arrange_stop(node: Node, at_eof: bool) -> None:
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


def _banner(node: Node, cookie: Cookie) -> str:
    config = node.config
    build = "compiled" if is_compiled() else "interpreted, so slower: build it with a C compiler"
    facts = {
        "node": f"{node.name} (process {os.getpid()})",
        "cluster": listener_text(config.dist_interface, config.dist_port),
        "data": node.folder.path,
        "config": config.config_file or "none",
        "cookie": cookie.source,
    }
    lines = [f"  {label:<8} {printable(str(fact))}" for label, fact in facts.items()]
    return "\n".join([f"WarrenMQ {__version__} ({build})", *lines])
