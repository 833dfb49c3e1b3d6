"""Finds the policies that apply to a queue or an exchange, and merges them."""

from collections import deque
from itertools import islice
from typing import Any, Final, NamedTuple

from msgspec import Struct

from warrenmq.core.catalog.kinds import QueueKind
from warrenmq.core.catalog.patterns import STEPS_MAX, Pattern, compile_pattern
from warrenmq.core.catalog.policies.rules import problem_with
from warrenmq.core.catalog.records import Exchange, Policy, Queue

# What all of a vhost's policies may spend on one name. The rest then get only the free steps.
STEPS_PER_NAME: Final = 10 * STEPS_MAX
# Enough for any ordinary pattern and name.
_FREE_STEPS: Final = 1_000
_CHARGED_STEPS: Final = (10_000, STEPS_MAX)
# A choice that has missed more changes than this is made afresh.
_CHANGES_KEPT: Final = 64

# A policy's name, and whether it is an operator policy.
_Key = tuple[str, bool]
# What decides which policies fit: a queue's kind, or "exchanges".
_Kind = QueueKind | str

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
_HA_MODES_WEAKEST_FIRST: Final = ("nodes", "exactly", "all")

# MQTT's own queues take no policy: one that is meant for all would expire or drop their records.
MQTT_STORE_PREFIX: Final = "amq.mqtt."


class EffectivePolicy(Struct, frozen=True):
    policy: str
    operator_policy: str
    definition: dict[str, Any]


class Choice(NamedTuple):
    """The best user policy and the best operator policy for one queue or exchange."""

    user: Policy | None
    operator: Policy | None
    # The revision of the `PolicyIndex` that this holds for.
    revision: int
    # At least what matching afresh would be charged.
    steps: int

    def effective(self) -> EffectivePolicy:
        user, operator = self.user, self.operator
        merged = _merge(user.definition if user else {}, operator.definition if operator else {})
        return EffectivePolicy(user.name if user else "", operator.name if operator else "", merged)


class PolicyIndex:
    """One vhost's policies, ranked for matching, and a note of which have changed lately."""

    def __init__(self) -> None:
        self.revision = 0
        self._policies: dict[_Key, Policy] = {}
        # Compiled as each policy comes, and not all at once for the first queue.
        self._patterns: dict[_Key, Pattern] = {}
        self._changed: deque[_Key] = deque(maxlen=_CHANGES_KEPT)
        # By the kind of subject, and whether they are operator policies.
        self._ranked: dict[tuple[_Kind, bool], list[tuple[Policy, Pattern]]] = {}

    def write(self, policy: Policy, present: bool) -> None:
        key = (policy.name, policy.operator)
        # Commands refuse a policy with a problem. Were one stored, it must not stop every node.
        if present and problem_with(policy) is None:
            self._policies[key] = policy
            self._patterns[key] = compile_pattern(policy.pattern, bool(policy.as_pcre))
        else:
            self._policies.pop(key, None)
            self._patterns.pop(key, None)
        self.revision += 1
        self._changed.appendleft(key)
        self._ranked.clear()

    def choose(self, subject: Queue | Exchange, known: Choice | None = None) -> Choice:
        """Given an earlier choice, only the policies that have changed since are matched."""
        if isinstance(subject, Queue) and subject.name.startswith(MQTT_STORE_PREFIX):
            return Choice(None, None, self.revision, 0)
        updated = None if known is None else self._update(subject, known)
        if updated is not None:
            return updated
        search, kind = _Search(subject.name, 0), _kind_of(subject)
        user = search.first_of(self._ranking(kind, operator=False))
        operator = search.first_of(self._ranking(kind, operator=True))
        return Choice(user, operator, self.revision, search.steps)

    def _update(self, subject: Queue | Exchange, known: Choice) -> Choice | None:
        missed = self.revision - known.revision
        if missed > len(self._changed):
            return None
        search, kind = _Search(subject.name, known.steps), _kind_of(subject)
        best = {False: known.user, True: known.operator}
        for name, operator in dict.fromkeys(islice(self._changed, missed)):
            policy, chosen = self._policies.get((name, operator)), best[operator]
            if chosen is not None and chosen.name == name:
                if policy is None or not _fits(policy, kind):
                    return None
                if (policy.pattern, policy.priority) != (chosen.pattern, chosen.priority):
                    return None
                if policy.as_pcre != chosen.as_pcre:
                    return None
                best[operator] = policy
            elif (
                policy is not None
                and (chosen is None or _rank(policy) < _rank(chosen))
                and _fits(policy, kind)
                and search.finds(self._patterns[name, operator])
            ):
                best[operator] = policy
        # Past the allowance the order of matching counts, and all nodes must take the same one.
        if search.steps >= STEPS_PER_NAME:
            return None
        return Choice(best[False], best[True], self.revision, search.steps)

    def _ranking(self, kind: _Kind, operator: bool) -> list[tuple[Policy, Pattern]]:
        ranking = self._ranked.get((kind, operator))
        if ranking is None:
            ranking = self._ranked[kind, operator] = [
                (policy, self._patterns[policy.name, operator])
                for policy in sorted(self._policies.values(), key=_rank)
                if policy.operator == operator and _fits(policy, kind)
            ]
        return ranking


class _Search:
    """Matches one name against many patterns, within one allowance of steps for them all."""

    def __init__(self, name: str, steps: int) -> None:
        self._name = name
        self.steps = steps

    def first_of(self, ranking: list[tuple[Policy, Pattern]]) -> Policy | None:
        name = self._name
        for policy, pattern in ranking:
            if pattern.required in name and self.finds(pattern):
                return policy
        return None

    def finds(self, pattern: Pattern) -> bool:
        # PCRE2 does not say how many steps it took, so a match is charged the limit that it needed.
        found = pattern.search(self._name, _FREE_STEPS)
        for limit in _CHARGED_STEPS:
            if found is None and self.steps < STEPS_PER_NAME:
                self.steps += limit
                found = pattern.search(self._name, limit)
        if found is None:
            pattern.report(self._name)
        return bool(found)


def _rank(policy: Policy) -> tuple[int, str]:
    # RabbitMQ leaves a tie in priority undefined. Here every node must agree, so the name decides.
    return -policy.priority, policy.name


def _kind_of(subject: Queue | Exchange) -> _Kind:
    """No policy applies to the default exchange."""
    if isinstance(subject, Exchange):
        return "exchanges" if subject.name else ""
    return subject.kind


def _fits(policy: Policy, kind: _Kind) -> bool:
    if isinstance(kind, QueueKind):
        return kind.takes_policy(policy.apply_to, policy.definition)
    return bool(kind) and policy.apply_to in ("all", kind)


def _merge(user: dict[str, Any], operator: dict[str, Any]) -> dict[str, Any]:
    merged = user | operator
    for key in _CAPPED_KEYS & user.keys() & operator.keys():
        # A negative delivery limit is no limit.
        merged[key] = min(user[key], operator[key], key=lambda limit: (limit < 0, limit))
    if "ha-mode" in user and "ha-mode" in operator:
        stronger = max(operator, user, key=_mirroring_strength)
        merged.pop("ha-params", None)
        merged |= {key: stronger[key] for key in ("ha-mode", "ha-params") if key in stronger}
    return merged


def _mirroring_strength(definition: dict[str, Any]) -> tuple[int, int]:
    mode = definition["ha-mode"]
    return _HA_MODES_WEAKEST_FIRST.index(mode), definition["ha-params"] if mode == "exactly" else 0
