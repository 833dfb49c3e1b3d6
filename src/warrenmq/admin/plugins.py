"""Listing and changing a running node's enabled-plugins file."""

from typing import Final

from warrenmq.admin.audit import current_actor
from warrenmq.admin.reach import Action, Row
from warrenmq.core.broker.events.audit import audit
from warrenmq.server.config.plugins import change_plugins, read_plugins
from warrenmq.server.node import NodeServer


async def update_plugins(node: NodeServer, enable: list[str], disable: list[str]) -> Row:
    """Also says what is listed and what runs, which is all that it does with two empty lists."""
    at_start = node.config.plugins
    # The file may have been edited since the start.
    now = read_plugins(at_start.file, node.config.variables)
    listed = change_plugins(now, enable, disable).listed
    if listed != now.listed:
        audit("plugins.changed", current_actor.get(), {"enable": enable, "disable": disable})
    return {"listed": sorted(listed or ()), "running": sorted(at_start.enabled)}


ACTIONS: Final[tuple[Action, ...]] = (update_plugins,)
