"""Validation of a policy's definition."""

import json
import re
from collections.abc import Callable
from typing import Any, Final

from warrenmq.core.catalog.levels import LEVEL_0_2, NEEDS_UPGRADE, TOP_LEVEL
from warrenmq.core.catalog.patterns import LENGTH_MAX, compile_pattern
from warrenmq.core.catalog.records import Policy

_Test = Callable[[Any], bool]

_TARGETS: Final = ("queues", "classic_queues", "quorum_queues", "streams", "exchanges", "all")
# The ways to name a policy's upstreams, of which it may use one.
FEDERATION_KEYS: Final = (
    "federation-upstream",
    "federation-upstream-set",
    "federation-upstream-pattern",
)


def _at_least(lowest: int) -> _Test:
    return lambda value: type(value) is int and lowest <= value < 2**63


def _one_of(*choices: str) -> _Test:
    return lambda value: value in choices


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and len(value.encode()) <= 255


def _is_pattern(value: Any) -> bool:
    is_text = isinstance(value, str) and len(value) <= LENGTH_MAX
    return is_text and not compile_pattern(value).problem


def _is_age(value: Any) -> bool:
    return isinstance(value, str) and re.fullmatch("[0-9]+[YMDhms]", value) is not None


# Each key, with the test of its value and what an error calls it.
_KEYS: Final[dict[str, tuple[_Test, str]]] = {
    "alternate-exchange": (_is_name, "alternate exchange name"),
    "consumer-timeout": (_at_least(0), "consumer timeout"),
    "dead-letter-exchange": (_is_name, "dead letter exchange name"),
    "dead-letter-routing-key": (_is_name, "dead letter routing key"),
    "dead-letter-strategy": (_one_of("at-most-once", "at-least-once"), "dead letter strategy"),
    "delivery-limit": (_at_least(-(2**63)), "delivery limit"),
    "expires": (_at_least(1), "queue expiry"),
    "federation-upstream": (_is_name, "federation upstream name"),
    "federation-upstream-pattern": (_is_pattern, "federation upstream pattern"),
    "federation-upstream-set": (_is_name, "federation upstream set name"),
    "ha-min-in-sync": (_at_least(1), "ha-min-in-sync value: it takes an integer greater than 0"),
    "ha-mode": (_one_of("all", "exactly", "nodes"), "ha-mode value"),
    "ha-params": (lambda value: isinstance(value, int | list), "ha-params value"),
    "ha-promote-on-failure": (_one_of("always", "when-synced"), "ha-promote-on-failure value"),
    "ha-promote-on-shutdown": (_one_of("always", "when-synced"), "ha-promote-on-shutdown value"),
    "ha-sync-batch-size": (_at_least(1), "ha-sync-batch-size value"),
    "ha-sync-mode": (_one_of("manual", "automatic"), "ha-sync-mode value"),
    "max-in-memory-bytes": (_at_least(0), "maximum memory in bytes"),
    "max-in-memory-length": (_at_least(0), "maximum length in memory"),
    "max-length": (_at_least(0), "maximum length"),
    "max-length-bytes": (_at_least(0), "maximum length in bytes"),
    "message-ttl": (_at_least(0), "message TTL"),
    "overflow": (_one_of("drop-head", "reject-publish", "reject-publish-dlx"), "overflow value"),
    "queue-leader-locator": (
        _one_of("client-local", "balanced", "random", "least-leaders"),
        "queue leader locator value",
    ),
    "queue-master-locator": (
        _one_of("client-local", "min-masters", "random", "balanced", "least-leaders"),
        "queue master locator value",
    ),
    "queue-mode": (_one_of("default", "lazy"), "queue-mode value"),
    "queue-version": (lambda value: type(value) is int and value in (1, 2), "queue-version value"),
    "target-group-size": (_at_least(1), "target group size"),
    # For streams.
    "initial-cluster-size": (_at_least(0), "cluster size"),
    "max-age": (_is_age, "max age"),
    "stream-filter-size-bytes": (lambda value: _at_least(16)(value) and value < 256, "filter size"),
    "stream-max-segment-size-bytes": (_at_least(0), "segment size"),
}
_OPERATOR_KEYS: Final = frozenset(
    {
        "delivery-limit",
        "expires",
        "ha-min-in-sync",
        "ha-mode",
        "ha-params",
        "ha-sync-mode",
        "max-in-memory-bytes",
        "max-in-memory-length",
        "max-length",
        "max-length-bytes",
        "message-ttl",
        "overflow",
        "queue-master-locator",
        "queue-version",
        "target-group-size",
    }
)


def unusable_keys(policy: Policy) -> list[str]:
    """Those that are unknown, or whose value is not valid."""
    known = _OPERATOR_KEYS if policy.operator else _KEYS.keys()
    entries = policy.definition.items()
    return sorted(key for key, value in entries if key not in known or not _KEYS[key][0](value))


def problem_with(policy: Policy, level: int = TOP_LEVEL) -> str | None:
    definition = policy.definition
    if not policy.name:
        return "a policy needs a name"
    if policy.apply_to not in _TARGETS:
        return f"apply-to '{policy.apply_to}' unrecognised; should be one of: {', '.join(_TARGETS)}"
    if not definition:
        return "no policy provided"
    known = _OPERATOR_KEYS if policy.operator else _KEYS.keys()
    if unknown := sorted(definition.keys() - known):
        return f"{json.dumps(unknown)} are not recognised policy settings"
    for key, value in definition.items():
        is_valid, what = _KEYS[key]
        if not is_valid(value):
            return f"{json.dumps(value, default=repr)} is not a valid {what}"
        if level < LEVEL_0_2 and _is_new(key, value, policy.operator):
            return f"{key} {json.dumps(value)} needs {NEEDS_UPGRADE}"
    if len(definition.keys() & FEDERATION_KEYS) > 1:
        return f"only one of {', '.join(FEDERATION_KEYS)} may be given"
    return _mirroring_problem(definition)


def _is_new(key: str, value: Any, operator: bool) -> bool:
    """Whether a node of release 0.1.0 would pass over a policy that has it."""
    if key in FEDERATION_KEYS:
        return True
    if key == "queue-master-locator":
        return operator or value in ("balanced", "least-leaders")
    return key == "stream-filter-size-bytes" or (key == "delivery-limit" and value < 0)


def _mirroring_problem(definition: dict[str, Any]) -> str | None:
    params: Any = definition.get("ha-params")
    match definition.get("ha-mode"):
        case None if orphans := sorted(key for key in definition if key.startswith("ha-")):
            return f"ha-mode must be specified to specify {', '.join(orphans)}"
        case "all" if params is not None:
            return 'ha-mode="all" does not take parameters'
        case "exactly" if not _at_least(1)(params):
            return 'ha-mode="exactly" takes an integer greater than 0 as ha-params'
        case "nodes" if not (isinstance(params, list) and params and all(map(_is_name, params))):
            return 'ha-mode="nodes" takes a non-empty list of node names as ha-params'
        case "exactly" | "nodes":
            replicas = params if isinstance(params, int) else len(set(params))
            if definition.get("ha-min-in-sync", 1) > replicas:
                return (
                    f"ha-min-in-sync is more than the {replicas} replicas that ha-params asks for"
                )
    return None
