"""The health checks that need no login. They answer while the node starts, and name nothing."""

from collections.abc import Callable
from functools import partial
from typing import Final

from aiohttp import web

from warrenmq.management.call import json_response
from warrenmq.server.node import NodeServer

# Says why the check fails, if it does.
_Probe = Callable[[NodeServer], str | None]

_NOT_RUNNING: Final = "The broker is not running, or is still starting"


def add_probes(application: web.Application, node: NodeServer) -> None:
    for path, probe in PROBES.items():
        for end in ("", "/"):
            application.router.add_get(f"/api/{path}{end}", partial(_answer, probe, node))


async def _answer(probe: _Probe, node: NodeServer, _: web.Request) -> web.Response:
    if reason := probe(node):
        return json_response({"status": "failed", "reason": reason}, 503)
    return json_response({"status": "ok"})


def _failed(node: NodeServer) -> str | None:
    """A restart brings no peer and no disk back, so waiting for those counts as alive."""
    return "The node is stopping after a failure" if node.failure else None


def _not_running(node: NodeServer) -> str | None:
    return _NOT_RUNNING if node.broker is None else None


def _not_in_service(node: NodeServer, needs_every_core: bool = True) -> str | None:
    broker = node.broker
    if broker is None:
        return _NOT_RUNNING
    member = broker.catalog.members.get(node.name)
    if member is None or member.drained:
        return "The node is under maintenance"
    return broker.ailment(needs_every_core)


def _not_ready(node: NodeServer) -> str | None:
    """An alarm does not count: it is the consumers that end it, so they must get in.

    Nor does a core that is down, since the others take its share of the clients.
    """
    broker, reason = node.broker, _not_in_service(node, needs_every_core=False)
    if broker is None or reason:
        return reason
    if node.config.listeners and not broker.is_listening:
        return "The node's listeners are suspended"
    if node.config.checks_majority and broker.changes.coordinator() is None:
        return "No voter can commit changes"
    return None


def _below_target_size(node: NodeServer) -> str | None:
    if node.broker is None:
        return _NOT_RUNNING
    online = len(node.broker.membership.status().running_nodes)
    target = node.config.formation.target_size
    return f"{online} of {target} nodes are online" if online < target else None


PROBES: Final[dict[str, _Probe]] = {
    "health/live": _failed,
    "health/ready": _not_ready,
    "health/checks/is-in-service": _not_in_service,
    "health/checks/ready-to-serve-clients": _not_ready,
    # A node has no such limit, so one that runs is below it.
    "health/checks/below-node-connection-limit": _not_running,
    "health/checks/reached-target-cluster-size": _below_target_size,
}
