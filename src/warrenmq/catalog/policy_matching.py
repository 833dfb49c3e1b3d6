"""Which policies apply to a queue or an exchange, and what they add up to."""

import re
from collections.abc import Iterable
from typing import Any, Final

from msgspec import Struct

from warrenmq.catalog.records import Exchange, Policy, Queue

# An operator policy caps these. For the others, its value replaces the user policy's.
_CAPPED_KEYS: Final = frozenset(
    {
        "delivery-limit",
        "expires",
        "max-in-memory-bytes",
        "max-in-memory-length",
        "max-length",
        "max-length-bytes",
        "message-ttl",
    }
)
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
    {"initial-cluster-size", "max-age", "stream-max-segment-size-bytes"}
)
_HA_MODES_WEAKEST_FIRST: Final = ("nodes", "exactly", "all")


class EffectivePolicy(Struct, frozen=True):
    policy: str
    operator_policy: str
    definition: dict[str, Any]


def effective_policy(policies: Iterable[Policy], subject: Queue | Exchange) -> EffectivePolicy:
    """The best user policy for `subject`, merged with the best operator policy."""
    # RabbitMQ leaves a tie in priority undefined. Here every node must agree, so the name decides.
    matching = sorted(
        (policy for policy in policies if _applies(policy, subject)),
        key=lambda policy: (-policy.priority, policy.name),
    )
    user = next((policy for policy in matching if not policy.operator), None)
    operator = next((policy for policy in matching if policy.operator), None)
    definition = _merge(user.definition if user else {}, operator.definition if operator else {})
    return EffectivePolicy(user.name if user else "", operator.name if operator else "", definition)


def _applies(policy: Policy, subject: Queue | Exchange) -> bool:
    if isinstance(subject, Exchange):
        fits = bool(subject.name) and policy.apply_to in ("all", "exchanges")
    else:
        own_type = "quorum_queues" if subject.quorum else "classic_queues"
        # As in RabbitMQ 3.13, one key for another type of queue rules out the whole policy.
        foreign = _STREAM_KEYS | (_CLASSIC_KEYS if subject.quorum else _QUORUM_KEYS)
        fits = policy.apply_to in ("all", "queues", own_type) and foreign.isdisjoint(
            policy.definition
        )
    return fits and re.search(policy.pattern, subject.name) is not None


def _merge(user: dict[str, Any], operator: dict[str, Any]) -> dict[str, Any]:
    merged = user | operator
    for key in _CAPPED_KEYS & user.keys() & operator.keys():
        merged[key] = min(user[key], operator[key])
    if "ha-mode" in user and "ha-mode" in operator:
        stronger = max(operator, user, key=_mirroring_strength)
        merged.pop("ha-params", None)
        merged |= {key: stronger[key] for key in ("ha-mode", "ha-params") if key in stronger}
    return merged


def _mirroring_strength(definition: dict[str, Any]) -> tuple[int, int]:
    mode = definition["ha-mode"]
    return _HA_MODES_WEAKEST_FIRST.index(mode), definition["ha-params"] if mode == "exactly" else 0
