"""Reads the federation links that run on one node, for Prometheus."""

from collections import Counter

from warrenmq.admin.bridges import local_bridges
from warrenmq.admin.federation import LINK_KINDS, link_status
from warrenmq.admin.reach import Row
from warrenmq.server.node import NodeServer


async def read_federation(node: NodeServer) -> dict[str, list[tuple[dict[str, str], Row]]]:
    links = await local_bridges(node, LINK_KINDS, None)
    states = Counter(map(link_status, links))
    return {
        "link_state": [({"status": state}, {"count": count}) for state, count in states.items()],
        "link": [(_labels(link), link | {"up": link["state"] == "running"}) for link in links],
    }


def _labels(link: Row) -> dict[str, str]:
    details = link["details"]
    named = {name: details[name] for name in ("id", "type", "upstream")}
    return named | {"vhost": link["vhost"], "name": details[details["type"]]}
