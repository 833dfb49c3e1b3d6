"""Looking into one node: its memory, its log and its certificates."""

import asyncio
import logging
import os
from pathlib import Path
from typing import Final

from warrenmq.admin.audit import current_actor
from warrenmq.admin.cores import from_every_core, on_other_cores
from warrenmq.admin.reach import Action, Row, running
from warrenmq.admin.slices import in_slices
from warrenmq.admin.statistics.figures import Figures, local_figures
from warrenmq.core.broker.events.audit import audit
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.errors import NotFoundError, PreconditionFailedError, UnavailableError
from warrenmq.server.config.logs import LEVELS
from warrenmq.server.logs import set_level
from warrenmq.server.node import NodeServer

log = logging.getLogger(__name__)

# `log_tail` looks no further back than this.
_TAIL_MAX_BYTES: Final = 1024 * 1024


async def memory_breakdown(node: NodeServer) -> dict[str, int]:
    """Each core takes all of the machine's memory but its own queues' for "other"."""
    each: list[dict[str, int]] = await from_every_core(node, core_memory_breakdown)
    total, *others = each
    for parts in others:
        for part in total.keys() - {"other_system"}:
            total[part] += parts[part]
            total["other_system"] = max(0, total["other_system"] - parts[part])
    return total


async def core_memory_breakdown(node: NodeServer) -> dict[str, int]:
    return await memory_parts(running(node).catalog, await local_figures(node))


async def memory_parts(catalog: Catalog, figures: Figures) -> dict[str, int]:
    """The messages of the queues that a node leads, and all else, under RabbitMQ's names."""
    parts = {"queue_procs": 0, "quorum_queue_procs": 0}
    async for queue_id, status in in_slices(figures.queues.items()):
        queue = catalog.queues_by_id.get(queue_id)
        is_quorum = queue is not None and queue.kind.type == "quorum"
        parts["quorum_queue_procs" if is_quorum else "queue_procs"] += status.ram_bytes
    rest = figures.status["memory"]["total"]["rss"] - sum(parts.values())
    return parts | {"other_system": max(rest, 0)}


async def set_log_level(node: NodeServer, level: str) -> None:
    if level not in LEVELS:
        raise PreconditionFailedError(
            f"level {level} is not supported. Try one of {', '.join(LEVELS)}"
        )
    audit("log.level.set", current_actor.get(), {"level": level}, logging.WARNING)
    await set_core_log_level(node, level)
    if node.broker is not None:
        await on_other_cores(node, set_core_log_level, level=level)


async def set_core_log_level(node: NodeServer, level: str) -> None:
    # First, so that a log that falls silent says why.
    log.warning("the log level is set to %s", level)
    set_level(LEVELS[level])


async def log_location(node: NodeServer) -> list[str]:
    return [str(target.path or "<stdout>") for target in node.config.logs]


async def log_tail(node: NodeServer, count: int) -> list[str]:
    path = next((target.path for target in node.config.logs if target.path), None)
    if path is None:
        raise NotFoundError(f"{node.name} logs to standard output, and not to a file")
    try:
        lines = await asyncio.to_thread(_last_lines, path)
    except OSError as error:
        raise UnavailableError(f"cannot read {path}: {error.strerror}") from error
    return lines[-count:] if count > 0 else []


async def list_certificates(node: NodeServer) -> list[Row]:
    return [
        {"certfile": path, "expires_on": expiry.isoformat()}
        for path, expiry in node.config.certificate_expiries.items()
    ]


def _last_lines(path: Path) -> list[str]:
    with path.open("rb") as file:
        start = file.seek(max(file.seek(0, os.SEEK_END) - _TAIL_MAX_BYTES, 0))
        lines = file.read(_TAIL_MAX_BYTES).decode(errors="replace").splitlines()
    return lines[1:] if start else lines


ACTIONS: Final[tuple[Action, ...]] = (
    memory_breakdown,
    core_memory_breakdown,
    set_log_level,
    set_core_log_level,
    log_location,
    log_tail,
    list_certificates,
)
