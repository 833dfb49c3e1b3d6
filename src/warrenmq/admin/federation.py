"""The status of federation links, in RabbitMQ's terms, and restarting one."""

from datetime import UTC, datetime
from typing import Final

from warrenmq.admin.bridges import list_bridges, restart_bridge
from warrenmq.admin.reach import Action, Row
from warrenmq.admin.slices import in_slices
from warrenmq.core.errors import NotFoundError
from warrenmq.server.node import NodeServer

LINK_KINDS: Final = ["federation-exchange", "federation-queue"]


def link_status(bridge: Row) -> str:
    return "error" if bridge["state"] == "terminated" else str(bridge["state"])


async def list_federation_links(
    node: NodeServer, vhost: str | None = None, only_down: bool = False
) -> list[Row]:
    """Over the whole cluster."""
    return [
        _link_row(bridge)
        async for bridge in in_slices(await list_bridges(node, LINK_KINDS, vhost))
        if not only_down or link_status(bridge) == "error"
    ]


async def restart_federation_link(node: NodeServer, link_id: str, vhost: str | None = None) -> None:
    for bridge in await list_bridges(node, LINK_KINDS, vhost):
        if bridge["details"].get("id") == link_id:
            await restart_bridge(node, bridge["kind"], bridge["vhost"], bridge["name"])
            return
    raise NotFoundError("Link with the given ID was not found")


def _link_row(bridge: Row) -> Row:
    since = datetime.fromtimestamp(bridge["since"] / 1000, UTC).astimezone()
    row = {
        "node": bridge["node"],
        "vhost": bridge["vhost"],
        **bridge["details"],
        "status": link_status(bridge),
        "timestamp": f"{since:%Y-%m-%d %H:%M:%S}",
        "forwarded": bridge["forwarded"],
        "pending": bridge["pending"],
    }
    remarks = {"error": bridge["reason"], "obstacle": bridge["obstacle"]}
    return row | {name: text for name, text in remarks.items() if text}


ACTIONS: Final[tuple[Action, ...]] = (list_federation_links, restart_federation_link)
