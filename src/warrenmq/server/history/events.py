"""An hour of what has happened to the cluster's nodes."""

from bisect import insort
from collections.abc import Container
from typing import Final

from msgspec import Struct

from warrenmq.server.history.samples import OTHER_VHOSTS, STEP_MS, STEPS_KEPT, VHOSTS_MAX

# Beyond this many, the oldest go before their hour is over.
EVENTS_MAX: Final = 500
# Two nodes notice the same thing within this time.
_SAME_WITHIN_MS: Final = 5_000

_TEXTS: Final = {
    "node_down": "{node} went down",
    "node_up": "{node} is back",
    "node_joined": "{node} joined",
    "node_left": "{node} left the cluster",
    "majority_lost": "{node} lost the majority of voters",
    "majority_regained": "{node} regained the majority of voters",
    "alarm_set": "{node} raised its {resource} alarm",
    "alarm_cleared": "{node} cleared its {resource} alarm",
    "failover": "{queues} failed over from {node}",
    "handover": "{queues} moved from {node}",
}
# What a node says of itself. The other kinds are one node's view of another.
_OWN_KINDS: Final = ("majority_lost", "majority_regained", "alarm_set", "alarm_cleared")


class ClusterEvent(Struct, omit_defaults=True):
    wall_ms: int
    kind: str
    node: str
    # Of an alarm.
    resource: str = ""
    # Of a change of leaders: how many queues, by vhost.
    queues: dict[str, int] = {}

    @property
    def is_own_report(self) -> bool:
        return self.kind in _OWN_KINDS

    def count_queue(self, vhost: str) -> None:
        if vhost not in self.queues and len(self.queues) >= VHOSTS_MAX:
            vhost = OTHER_VHOSTS
        self.queues[vhost] = self.queues.get(vhost, 0) + 1

    def text(self, vhosts: Container[str]) -> str | None:
        """None if it is only about queues of other vhosts, or from a later release."""
        count = sum(number for vhost, number in self.queues.items() if vhost in vhosts)
        if self.kind not in _TEXTS or (self.queues and not count):
            return None
        return _TEXTS[self.kind].format(
            node=self.node,
            resource=self.resource.replace("_", " ").removesuffix("s"),
            queues=f"{count:,} queue{'' if count == 1 else 's'}",
        )


class ClusterEvents:
    def __init__(self) -> None:
        self.oldest_first: list[ClusterEvent] = []

    def add(self, event: ClusterEvent) -> None:
        insort(self.oldest_first, event, key=lambda each: each.wall_ms)
        del self.oldest_first[:-EVENTS_MAX]

    def adopt(self, events: list[ClusterEvent]) -> None:
        """Adds those of another node's that it does not have."""
        known: dict[tuple[str, str, str], list[int]] = {}
        for each in self.oldest_first:
            known.setdefault((each.kind, each.node, each.resource), []).append(each.wall_ms)
        for event in events:
            times = known.get((event.kind, event.node, event.resource), ())
            # A node's own report has the same time wherever it is kept.
            within_ms = 0 if event.is_own_report else _SAME_WITHIN_MS
            if not any(abs(event.wall_ms - at_ms) <= within_ms for at_ms in times):
                self.add(event)

    def forget_old(self, wall_ms: int) -> None:
        since_ms = wall_ms - STEPS_KEPT * STEP_MS
        self.oldest_first = [each for each in self.oldest_first if each.wall_ms > since_ms]
