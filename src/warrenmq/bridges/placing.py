"""Decides which node runs each bridge.

The catalog names one node. Another takes the bridge over, by compare-and-swap, once nobody hears
the first. Should both run it for a moment they are two consumers of one queue, which loses nothing.
"""

# Interpreted: it is not on a message's path.

from collections.abc import Callable
from typing import Final, NamedTuple
from zlib import crc32

from warrenmq.bridges.bridge import BridgeKey, BridgeSpec
from warrenmq.core.broker.broker import Broker
from warrenmq.core.catalog.commands.bridges import PlaceBridge
from warrenmq.core.errors import BrokerError

# A node's bridges move once nobody has heard it for this long.
UNHEARD_MS: Final = 1_000
# If the node that should take a bridge has not done so by then, any may. Views can differ.
ANY_NODE_AFTER_MS: Final = 5_000
# A node that is out of touch with the store for this long stops its bridges, as they have moved.
CUT_OFF_MS: Final = 5_000
# Unanswered changes from one node.
_CLAIMS_MAX: Final = 256


class _ClusterView(NamedTuple):
    is_cut_off: bool
    # Those that could take a bridge, and those that may keep theirs.
    takers: frozenset[str]
    keepers: frozenset[str]


class BridgePlacer:
    def __init__(self, broker: Broker, on_answer: Callable[[BridgeKey], None]) -> None:
        self._broker = broker
        self._me = broker.peers.name
        self._on_answer = on_answer
        self._in_touch_ms = broker.runtime.clock.now_ms()
        self._view = _ClusterView(False, frozenset(), frozenset())
        self._claiming: set[BridgeKey] = set()
        # Those whose placement is yet to be put right, and since when.
        self.unsettled: dict[BridgeKey, int] = {}

    def look(self) -> bool:
        """Returns whether the cluster has changed since the last look."""
        broker, peers = self._broker, self._broker.peers
        now_ms = broker.runtime.clock.now_ms()
        if broker.changes.is_current():
            self._in_touch_ms = now_ms
        members, hung = broker.catalog.members, broker.queues.placer.hung
        heard = frozenset(name for name in members if peers.unheard_for_ms(name) < UNHEARD_MS)
        fit = frozenset(name for name in heard if not members[name].drained and name not in hung)
        takers = frozenset(filter(peers.is_up, fit))
        before = self._view
        self._view = _ClusterView(now_ms - self._in_touch_ms > CUT_OFF_MS, takers, fit or heard)
        return self._view != before

    def is_mine(self, spec: BridgeSpec) -> bool:
        return not self._view.is_cut_off and self.node_of(spec) == self._me

    def node_of(self, spec: BridgeSpec) -> str:
        return spec.node or self._holder_of(spec.key)

    def settle(self, key: BridgeKey, spec: BridgeSpec | None) -> None:
        """Take over a bridge that has no node, or remove the placement of one that is gone."""
        holder, view = self._holder_of(key), self._view
        if spec is None or spec.node:
            is_due = holder == self._me or (bool(holder) and holder not in view.keepers)
        else:
            is_due = holder not in view.keepers
        if not is_due:
            self.unsettled.pop(key, None)
            return
        now_ms = self._broker.runtime.clock.now_ms()
        waited_ms = now_ms - self.unsettled.setdefault(key, now_ms)
        if spec is None or spec.node:
            self._submit(key, holder, "")
        elif self._me in (view.takers or view.keepers) and (
            waited_ms > ANY_NODE_AFTER_MS or self._choice_for(spec) == self._me
        ):
            self._submit(key, holder, self._me)

    def _holder_of(self, key: BridgeKey) -> str:
        placement = self._broker.catalog.bridge_placements.get(key)
        return "" if placement is None else placement.node

    def _choice_for(self, spec: BridgeSpec) -> str:
        takers = self._view.takers or {self._me}
        near = spec.near if isinstance(spec.near, str) else spec.near()
        if near in takers:
            return near
        ordered = sorted(takers)
        return ordered[crc32(repr(tuple(spec.key)).encode()) % len(ordered)]

    def _submit(self, key: BridgeKey, holder: str, node: str) -> None:
        def answered(error: BrokerError | None) -> None:
            self._claiming.discard(key)
            if error is None:
                self._on_answer(key)

        changes = self._broker.changes
        if key not in self._claiming and len(self._claiming) < _CLAIMS_MAX and changes.is_current():
            self._claiming.add(key)
            changes.submit(PlaceBridge(*key, holder, node), answered)
