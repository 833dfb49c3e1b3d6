"""Compares queues and exchanges as they are with what they would be in another catalog."""

import math
from random import Random
from typing import Any, Final

from msgspec import Struct

from warrenmq.admin.queues import part_statuses
from warrenmq.admin.reach import running
from warrenmq.admin.slices import in_slices, sorted_in_slices
from warrenmq.admin.values import readable
from warrenmq.core.catalog.machines import machines_among
from warrenmq.core.catalog.parts import parts_of
from warrenmq.core.catalog.policies.matching import EffectivePolicy
from warrenmq.core.catalog.queue_settings import QueueSettings
from warrenmq.core.catalog.records import Exchange, Queue
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.members.placing import Placer
from warrenmq.core.message.tables import find_field
from warrenmq.core.queues.control import QueueStatus
from warrenmq.server.node import NodeServer

# Under the keys that a policy has for them.
_SETTINGS: Final = {
    "message-ttl": "message_ttl_ms",
    "expires": "expires_ms",
    "max-length": "max_length",
    "max-length-bytes": "max_length_bytes",
    "overflow": "overflow",
    "dead-letter-exchange": "dead_letter_exchange",
    "delivery-limit": "delivery_limit",
    "consumer-timeout": "consumer_timeout_ms",
    "ha-min-in-sync": "min_in_sync",
}

# By key: the value before, and the one after.
_Differences = dict[str, tuple[Any, Any]]


class Effect(Struct, gc=False):
    """What would change for one queue or exchange. Each pair is before, then after."""

    kind: str
    vhost: str
    name: str
    policy: tuple[str, str]
    operator_policy: tuple[str, str]
    settings: _Differences
    # The machines that would give up a copy, and how many would get one.
    copies_removed: tuple[str, ...] = ()
    copies_added: int = 0
    # Of the messages that are there now.
    dropped: int = 0
    dead_lettered: int = 0
    # Whether those two go by the average size of a message.
    is_estimate: bool = False
    # It holds as much as its limit, so it would refuse publishes.
    is_full: bool = False
    # Its leader did not answer, so its messages are not counted.
    is_down: bool = False
    # Its new dead letter exchange is missing, or has no way on.
    dead_letters_unrouted: bool = False

    def tightens(self, key: str) -> bool:
        before, after = self.settings.get(key, (None, None))
        return after is not None and (before is None or after < before)

    def ends_mirroring(self) -> bool:
        return self.settings.get("ha-mode", ("", ""))[1] is None


class Comparison:
    """Collects the effects. Nothing holds the live catalog still, so it is true of about now."""

    def __init__(self, node: NodeServer, after: Catalog, placer: Placer | None = None) -> None:
        """`after` needs the members and the policies, but no queue. `placer` is one of its own."""
        broker = running(node)
        self._node = node
        self._before = broker.catalog
        self._after = after
        self._placer = placer or Placer(after, broker.peers, Random(0))
        # Most queues are alike in their kind, arguments and policies.
        self._alike: dict[tuple[object, ...], tuple[QueueSettings, _Differences]] = {}
        self._effects: list[Effect] = []
        # Those whose messages must be counted, with the settings that they would have.
        self._to_count: list[tuple[Effect, Queue, QueueSettings]] = []

    def add(self, subject: Queue | Exchange, changed: Queue | None = None) -> EffectivePolicy:
        """`changed` is a queue's record afterwards. Returns the policies that would apply."""
        if isinstance(subject, Queue):
            return self._add_queue(subject, changed or subject)
        return self._add_exchange(subject)

    async def effects(self) -> list[Effect]:
        """The most harmful first."""
        counted = self._to_count
        parts = [part async for _, queue, _ in in_slices(counted) for part in parts_of(queue)]
        statuses = await part_statuses(self._node, parts) if parts else {}
        async for effect, queue, settings in in_slices(counted):
            # A limit holds for each partition by itself.
            for part in parts_of(queue):
                self._count(effect, settings, statuses[part.id])
        return await sorted_in_slices(self._effects, _harm)

    def _add_queue(self, queue: Queue, changed: Queue) -> EffectivePolicy:
        old, new = self._before.policy_of(queue), self._after.choose_policies(changed).effective()
        if (old == new and queue == changed) or queue.id not in self._before.placements:
            return new
        before = self._before.settings_of(queue)
        policies = queue.vhost, new.policy, new.operator_policy
        key = before, policies, queue.kind, changed.arguments, changed.changed_arguments
        if key not in self._alike:
            settings = self._after.settings_under(changed, new)
            differences = _differences(_shown(before), _shown(settings))
            self._alike[key] = settings, differences
        settings, differences = self._alike[key]
        effect = self._note("queue", queue, old, new, differences)
        if "ha-mode" in effect.settings or "ha-params" in effect.settings:
            self._place(effect, queue)
        if (target := differences.get("dead-letter-exchange", (None, None))[1]) is not None:
            effect.dead_letters_unrouted = not self._leads_somewhere(queue.vhost, target)
        if _may_remove_messages(effect):
            self._to_count.append((effect, queue, settings))
        return new

    def _add_exchange(self, exchange: Exchange) -> EffectivePolicy:
        old, new = self._before.policy_of(exchange), self._after.policy_of(exchange)
        key = "alternate-exchange"
        has_own = find_field(exchange.arguments, key.encode()) is not None
        before, after = ({key: None if has_own else p.definition.get(key)} for p in (old, new))
        self._note("exchange", exchange, old, new, _differences(before, after))
        return new

    def _note(
        self,
        kind: str,
        subject: Queue | Exchange,
        old: EffectivePolicy,
        new: EffectivePolicy,
        settings: _Differences,
    ) -> Effect:
        policies = (old.policy, new.policy), (old.operator_policy, new.operator_policy)
        effect = Effect(kind, subject.vhost, subject.name, *policies, settings)
        if settings or any(before != after for before, after in policies):
            self._effects.append(effect)
        return effect

    def _place(self, effect: Effect, queue: Queue) -> None:
        removed: set[str] = set()
        for part, placement in zip(parts_of(queue), self._before.placements_of(queue), strict=True):
            held = machines_among([placement.leader, *placement.mirrors])
            wanted = machines_among(self._placer.wanted(part, placement))
            removed.update(held - wanted)
            effect.copies_added += len(wanted - held)
        effect.copies_removed = tuple(sorted(removed))

    def _count(self, effect: Effect, settings: QueueSettings, status: QueueStatus | None) -> None:
        if status is None:
            effect.is_down = True
            return
        by_length, by_bytes = _excess(settings, status)
        excess = max(by_length, by_bytes)
        target = settings.dead_letter_exchange
        has_target = target is not None and self._leads_somewhere(effect.vhost, target)
        if not has_target and not settings.dead_letter_at_least_once:
            effect.dropped += status.dead_letters
        if settings.overflow != "drop-head":
            effect.is_full |= excess > 0 or status.ready == settings.max_length
            return
        effect.is_estimate |= by_bytes > by_length
        if has_target:
            effect.dead_lettered += excess
        else:
            effect.dropped += excess

    def _leads_somewhere(self, vhost: str, exchange: str) -> bool:
        """False if it is missing, or has no binding and no alternate, so that all is lost there."""
        if not exchange or any(c.is_source(vhost, exchange) for c in (self._before, self._after)):
            return True
        key = (vhost, exchange)
        found = self._before.exchanges.get(key) or self._after.exchanges.get(key)
        return found is not None and (
            find_field(found.arguments, b"alternate-exchange") is not None
            or "alternate-exchange" in self._after.policy_of(found).definition
        )


def _shown(settings: QueueSettings) -> dict[str, Any]:
    key = settings.dead_letter_routing_key
    return {name: getattr(settings, field) for name, field in _SETTINGS.items()} | {
        "dead-letter-routing-key": None if key is None else readable(key),
        "dead-letter-strategy": "at-least-once" if settings.dead_letter_at_least_once else None,
        "max-age": None if settings.max_age_ms is None else f"{settings.max_age_ms // 1000}s",
        "ha-mode": settings.ha_mode or None,
        "ha-params": settings.ha_count or list(settings.ha_nodes) or None,
        "ha-promote-on-failure": "always" if settings.promote_stale else None,
    }


def _differences(before: dict[str, Any], after: dict[str, Any]) -> _Differences:
    return {key: (old, after[key]) for key, old in before.items() if old != after[key]}


def _may_remove_messages(effect: Effect) -> bool:
    """A TTL is not among these: each message keeps the expiry that it was given on arrival."""
    return (
        effect.tightens("max-length")
        or effect.tightens("max-length-bytes")
        or not effect.settings.keys().isdisjoint(
            ("overflow", "dead-letter-exchange", "dead-letter-strategy")
        )
    )


def _excess(settings: QueueSettings, status: QueueStatus) -> tuple[int, int]:
    """How many ready messages are beyond the limit on length, and how many beyond that on bytes."""
    length, size = settings.max_length, settings.max_length_bytes
    surplus_bytes = 0 if size is None else max(0, status.ready_bytes - size)
    return (
        0 if length is None else max(0, status.ready - length),
        math.ceil(surplus_bytes * status.ready / status.ready_bytes) if surplus_bytes else 0,
    )


def _harm(effect: Effect) -> tuple[int, int, int, bool, str, str]:
    losses = -effect.dropped, -effect.dead_lettered, -len(effect.copies_removed)
    return *losses, not effect.settings, effect.vhost, effect.name
