"""Reads the shovels that run on one node, for Prometheus."""

from collections import Counter

from warrenmq.admin.bridges import local_bridges
from warrenmq.admin.reach import Row
from warrenmq.admin.shovels import SHOVEL
from warrenmq.server.node import NodeServer


async def read_shovels(node: NodeServer) -> dict[str, list[tuple[dict[str, str], Row]]]:
    shovels = await local_bridges(node, [SHOVEL], None)
    states = Counter(shovel["state"] for shovel in shovels)
    return {
        "shovel_state": [({"status": state}, {"count": count}) for state, count in states.items()],
        "shovel": [
            (
                {"vhost": shovel["vhost"], "shovel": shovel["name"]},
                shovel | {"up": shovel["state"] == "running", "blocked": bool(shovel["obstacle"])},
            )
            for shovel in shovels
        ],
    }
