"""Feature flags: one for each feature level, and RabbitMQ's for the features that we have."""

from typing import Final

from warrenmq.admin.audit import audited
from warrenmq.admin.reach import Action, Row, running
from warrenmq.core.catalog.levels import LEVEL_0_1, LEVEL_0_2, RELEASES, TOP_LEVEL
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.server.node import NodeServer

_LEVELS: Final = {
    f"warrenmq_{release}": level for level, release in RELEASES.items() if level > LEVEL_0_1
}
_LEVEL_TEXT: Final = "The formats of WarrenMQ {}, which older releases cannot read"
# Enabled with the level that brought streams.
_STREAM_FLAGS: Final = {
    "stream_filtering": "A reader of a stream can pass over chunks by their filter values",
    "stream_queue": "Streams",
    "stream_single_active_consumer": "One consumer of a group reads a stream at a time",
}
# Always enabled.
_BUILT_IN: Final = {
    "detailed_queues_endpoint": "GET /api/queues/detailed",
    "drop_unroutable_metric": "Unroutable messages that are dropped are counted",
    "empty_basic_get_metric": "A basic.get that finds nothing is counted",
    "implicit_default_bindings": "Bindings to the default exchange are not stored",
    "maintenance_mode_status": "A node can be drained",
    "quorum_queue": "Quorum queues",
    "user_limits": "Limits on a user's connections and channels",
    "virtual_host_metadata": "A virtual host has a description, tags and a default queue type",
    "quorum_queue_non_voters": "A new member of a quorum queue counts only once it has caught up",
    **dict.fromkeys(
        (
            "classic_mirrored_queue_version",
            "classic_queue_type_delivery_support",
            "direct_exchange_routing_v2",
            "feature_flags_v2",
            "listener_records_in_ets",
            "message_containers",
            "message_containers_deaths_v2",
            "tracking_records_in_ets",
        ),
        "A step in RabbitMQ's own upgrades, which WarrenMQ does not need",
    ),
}


async def list_feature_flags(node: NodeServer) -> list[Row]:
    current = running(node).catalog.level
    return [
        *(_row(name, True, "required", text) for name, text in sorted(_BUILT_IN.items())),
        *(_row(name, current >= LEVEL_0_2, "stable", text) for name, text in _STREAM_FLAGS.items()),
        *(
            _row(name, level <= current, "stable", _LEVEL_TEXT.format(RELEASES[level]))
            for name, level in _LEVELS.items()
        ),
    ]


@audited("feature.flag.enabled", "name")
async def enable_feature_flag(node: NodeServer, name: str) -> None:
    """With those before it. "all" stands for the last."""
    if name in _BUILT_IN:
        return
    level = (
        TOP_LEVEL if name == "all" else LEVEL_0_2 if name in _STREAM_FLAGS else _LEVELS.get(name)
    )
    if level is None:
        raise PreconditionFailedError(f"unsupported feature flag '{name}': {node.name} lacks it")
    await running(node).membership.levels.raise_to(level)


def _row(name: str, is_enabled: bool, stability: str, text: str) -> Row:
    return {
        "name": name,
        "state": "enabled" if is_enabled else "disabled",
        "stability": stability,
        "provided_by": "warrenmq",
        "desc": text,
        "doc_url": "",
    }


ACTIONS: Final[tuple[Action, ...]] = (list_feature_flags, enable_feature_flag)
