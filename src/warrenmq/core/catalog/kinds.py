"""The kinds of queue: one class for each, holding all in which it differs from the others.

`Queue.kind` gives a queue's. Partitioning is no kind, as any declared queue may be partitioned.
"""

from typing import Any, Final

from msgspec.structs import replace

from warrenmq.core.catalog.arguments import (
    CLASSIC_ARGUMENTS,
    QUORUM_ARGUMENTS,
    SEGMENT_MAX_BYTES,
    STREAM_ARGUMENTS,
    age_ms,
)
from warrenmq.core.catalog.queue_settings import QueueSettings, SettingSources, shared_settings

# RabbitMQ 3.13's default: the smallest group that survives the loss of a node.
QUORUM_GROUP_SIZE: Final = 3
# Gives a quorum queue the priorities of RabbitMQ 4, which are high from this one on, else normal.
QUORUM_PRIORITIES: Final = "x-quorum-priorities"
_HIGH_PRIORITY: Final = 5
# RabbitMQ's default for `x-recent-history-length`.
_HISTORY_LENGTH: Final = 20
_HIDDEN_SETTINGS: Final = QueueSettings(
    locator="balanced", ha_mode="exactly", ha_count=QUORUM_GROUP_SIZE
)

# Policy keys that only one type of queue has.
_CLASSIC_KEYS: Final = frozenset({"ha-mode", "queue-master-locator", "queue-mode"})
_QUORUM_KEYS: Final = frozenset(
    {
        "dead-letter-strategy",
        "delivery-limit",
        "max-in-memory-bytes",
        "max-in-memory-length",
        "target-group-size",
    }
)
_STREAM_KEYS: Final = frozenset(
    {"initial-cluster-size", "max-age", "stream-filter-size-bytes", "stream-max-segment-size-bytes"}
)
# Those that both types of queue have, and streams lack.
_QUEUE_KEYS: Final = frozenset(
    {
        "dead-letter-exchange",
        "dead-letter-routing-key",
        "expires",
        "max-length",
        "message-ttl",
        "overflow",
    }
)


class QueueKind:
    """What a kind of queue accepts, and how it is stored and replicated."""

    # As `x-queue-type` and the listings name it.
    type: str
    # The arguments that it takes, which a redeclare must repeat.
    arguments: tuple[str, ...]
    foreign_policy_keys: frozenset[str]
    # It cannot be transient, exclusive, auto-delete or server-named.
    is_permanent = False
    persists_every_message = False
    # Whether it counts each message's returns also when it has no delivery limit.
    counts_returns = False
    # It belongs to an exchange, has no record, and is not listed among the queues.
    is_hidden = False

    def settings(self, sources: SettingSources) -> QueueSettings:
        raise NotImplementedError

    def in_sync_floor(self, settings: QueueSettings, replicas: int) -> int:
        """The size below which the in-sync set never shrinks."""
        chosen = settings.min_in_sync
        return max(1, min(chosen, replicas)) if chosen else (replicas + 1) // 2

    def takes_policy(self, apply_to: str, definition: dict[str, Any]) -> bool:
        """As in RabbitMQ 3.13, one key for another type of queue rules out the whole policy."""
        is_named = apply_to in ("all", "queues", f"{self.type}_queues")
        return is_named and self.foreign_policy_keys.isdisjoint(definition)


class ClassicKind(QueueKind):
    """A classic queue, mirrored if its policy has an `ha-mode`."""

    type = "classic"
    arguments = CLASSIC_ARGUMENTS
    foreign_policy_keys = _STREAM_KEYS | _QUORUM_KEYS

    def settings(self, sources: SettingSources) -> QueueSettings:
        policy = sources.policy
        mode = policy.get("ha-mode", "")
        return replace(
            shared_settings(sources),
            max_priority=sources.lowest("max-priority") or 0,
            ha_mode=mode,
            ha_count=policy["ha-params"] if mode == "exactly" else 0,
            ha_nodes=tuple(policy["ha-params"]) if mode == "nodes" else (),
            min_in_sync=policy.get("ha-min-in-sync"),
            promote_stale=policy.get("ha-promote-on-failure") == "always",
        )


class ExclusiveKind(ClassicKind):
    """A classic queue that ends with its connection, so that a mirror could never take over."""

    def settings(self, sources: SettingSources) -> QueueSettings:
        return replace(shared_settings(sources), max_priority=sources.lowest("max-priority") or 0)


class DelayKind(ClassicKind):
    """The hidden queue in which an `x-delayed-message` exchange's messages wait."""

    is_hidden = True

    def settings(self, sources: SettingSources) -> QueueSettings:
        return _HIDDEN_SETTINGS


class HistoryKind(ClassicKind):
    """The hidden queue that keeps an `x-recent-history` exchange's last messages."""

    is_hidden = True

    def settings(self, sources: SettingSources) -> QueueSettings:
        length = sources.lowest("recent-history-length") or _HISTORY_LENGTH
        return replace(_HIDDEN_SETTINGS, max_length=length)


class QuorumKind(QueueKind):
    """A quorum queue: always replicated, and confirmed by at least a majority of its replicas."""

    type = "quorum"
    arguments = QUORUM_ARGUMENTS
    foreign_policy_keys = _STREAM_KEYS | _CLASSIC_KEYS
    is_permanent = persists_every_message = counts_returns = True

    def settings(self, sources: SettingSources) -> QueueSettings:
        shared = shared_settings(sources)
        # Unlike a classic queue, RabbitMQ's quorum queue prefers the policy's overflow mode.
        rejects = sources.policy.get("overflow", shared.overflow) == "reject-publish"
        at_least_once = sources.text("dead-letter-strategy") == "at-least-once"
        has_priorities = sources.arguments.get(QUORUM_PRIORITIES) is True
        return replace(
            shared,
            overflow="reject-publish" if rejects else "drop-head",
            dead_letter_at_least_once=at_least_once and rejects,
            max_priority=_HIGH_PRIORITY if has_priorities else 0,
            has_two_priorities=has_priorities,
            delivery_limit=sources.lowest("delivery-limit"),
            ha_mode="exactly",
            ha_count=sources.lowest("quorum-initial-group-size") or QUORUM_GROUP_SIZE,
        )

    def in_sync_floor(self, settings: QueueSettings, replicas: int) -> int:
        return replicas // 2 + 1


class StreamKind(QueueKind):
    """A stream: a log that readers do not empty, on every node unless it says how many."""

    type = "stream"
    arguments = STREAM_ARGUMENTS
    foreign_policy_keys = _CLASSIC_KEYS | _QUORUM_KEYS | _QUEUE_KEYS
    is_permanent = persists_every_message = True

    def settings(self, sources: SettingSources) -> QueueSettings:
        shared, replicas = shared_settings(sources), sources.chosen("initial-cluster-size")
        segment_bytes = sources.chosen("stream-max-segment-size-bytes") or shared.segment_bytes
        return replace(
            shared,
            max_length_bytes=sources.chosen("max-length-bytes"),
            max_age_ms=age_ms(sources.chosen("max-age") or ""),
            segment_bytes=min(segment_bytes, SEGMENT_MAX_BYTES),
            filter_bytes=sources.chosen("stream-filter-size-bytes") or shared.filter_bytes,
            ha_mode="exactly" if replicas else "all",
            ha_count=replicas or 0,
        )

    def in_sync_floor(self, settings: QueueSettings, replicas: int) -> int:
        return replicas // 2 + 1

    def takes_policy(self, apply_to: str, definition: dict[str, Any]) -> bool:
        return super().takes_policy("queues" if apply_to == "streams" else apply_to, definition)


CLASSIC: Final[QueueKind] = ClassicKind()
EXCLUSIVE: Final[QueueKind] = ExclusiveKind()
DELAY: Final[QueueKind] = DelayKind()
HISTORY: Final[QueueKind] = HistoryKind()
QUORUM: Final[QueueKind] = QuorumKind()
STREAM: Final[QueueKind] = StreamKind()
