"""The status of shovels, under the names of RabbitMQ's HTTP API."""

from datetime import UTC, datetime
from typing import Final

from warrenmq.admin.bridges import list_bridges
from warrenmq.admin.reach import Action, Row
from warrenmq.admin.slices import in_slices
from warrenmq.server.node import NodeServer

SHOVEL: Final = "shovel"


async def list_shovels(node: NodeServer, vhost: str | None = None) -> list[Row]:
    return [_row_of(each) async for each in in_slices(await list_bridges(node, [SHOVEL], vhost))]


def _row_of(status: Row) -> Row:
    details = {key.replace("-", "_"): value for key, value in status["details"].items()}
    ends_at = details.pop("ends_at", None)
    remaining = "unlimited" if ends_at is None else max(0, ends_at - status["forwarded"])
    changed = datetime.fromtimestamp(status["since"] // 1000, UTC)
    reason = status["reason"] or status["obstacle"]
    return {
        **{key: status[key] for key in ("node", "name", "vhost", "state", "forwarded", "pending")},
        "timestamp": f"{changed:%Y-%m-%d %H:%M:%S}",
        "type": "dynamic",
        "blocked_status": "blocked" if status["obstacle"] else "running",
        "remaining": remaining,
        "remaining_unacked": remaining,
        **details,
        **({"reason": reason} if reason else {}),
    }


ACTIONS: Final[tuple[Action, ...]] = (list_shovels,)
