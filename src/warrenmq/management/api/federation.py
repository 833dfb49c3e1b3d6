"""Federation links. Their upstreams are parameters."""

from typing import Final

from warrenmq.admin import federation
from warrenmq.management.call import Call
from warrenmq.management.listing import listing
from warrenmq.management.routes import HttpRoutes
from warrenmq.management.rules import MONITORING, POLICYMAKER, Rule

routes: Final = HttpRoutes()

# Whoever may make a link may also see whether it works.
_LINK_WATCHER: Final = Rule(
    (*MONITORING.tags, "policymaker"), MONITORING.refusal, everywhere=MONITORING.tags
)


@routes(_LINK_WATCHER, "GET", "federation-links/state/down", "federation-links/{vhost}/state/down")
async def list_links_that_are_down(call: Call) -> object:
    return await _links(call, only_down=True)


@routes(_LINK_WATCHER, "GET", "federation-links", "federation-links/{vhost}")
async def list_links(call: Call) -> object:
    return await _links(call, only_down=False)


@routes(POLICYMAKER, "DELETE", "federation-links/vhost/{vhost}/{name}/{node}/restart")
async def restart_link(call: Call) -> None:
    """The link is found wherever it runs now, which may no longer be that node."""
    await federation.restart_federation_link(call.node, call.name, call.vhost)


async def _links(call: Call, only_down: bool) -> object:
    vhosts = set(call.vhosts())
    rows = await federation.list_federation_links(call.node, call.path.get("vhost"), only_down)
    return await listing(call, [row for row in rows if row["vhost"] in vhosts])
