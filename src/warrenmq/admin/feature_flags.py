"""The cluster's feature levels, shown as RabbitMQ's feature flags: one for each level."""

from typing import Final

from warrenmq.admin.reach import Action, Row, running
from warrenmq.core.catalog.levels import LEVEL_0_1, RELEASES, TOP_LEVEL
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.server.node import NodeServer

_LEVELS: Final = {
    f"warrenmq_{release}": level for level, release in RELEASES.items() if level > LEVEL_0_1
}


async def list_feature_flags(node: NodeServer) -> list[Row]:
    current = running(node).catalog.level
    return [
        {
            "name": name,
            "state": "enabled" if level <= current else "disabled",
            "stability": "stable",
            "provided_by": "warrenmq",
            "desc": f"The formats of WarrenMQ {RELEASES[level]}, which older releases cannot read",
            "doc_url": "",
        }
        for name, level in _LEVELS.items()
    ]


async def enable_feature_flag(node: NodeServer, name: str) -> None:
    """With those before it. "all" stands for the last."""
    level = TOP_LEVEL if name == "all" else _LEVELS.get(name)
    if level is None:
        raise PreconditionFailedError(
            f"unsupported feature flag '{name}': {node.name} has {', '.join(_LEVELS)}"
        )
    await running(node).membership.levels.raise_to(level)


ACTIONS: Final[tuple[Action, ...]] = (list_feature_flags, enable_feature_flag)
