"""Turns what this node sees of links, alarms and the catalog into the cluster's events."""

from collections.abc import Callable
from typing import Final, NamedTuple

from warrenmq.core.broker.broker import Broker
from warrenmq.core.catalog.parts import whole_id
from warrenmq.core.catalog.records import Member, Placement
from warrenmq.core.catalog.state import Change
from warrenmq.core.replication.succession import kept_running
from warrenmq.server.history.events import ClusterEvent

# How long a queue counts as having just failed over.
FAILOVER_RECENT_MS: Final = 5 * 60_000
# Queues that leave one node with no longer pause than this are one event.
_ONE_MOVE_MS: Final = 10_000


class _Move(NamedTuple):
    event: ClusterEvent
    queue_ids: set[int]
    last_ms: int


class Witness:
    def __init__(
        self,
        broker: Broker,
        has_majority: Callable[[], bool],
        report: Callable[[ClusterEvent], None],
    ) -> None:
        self._catalog, self._peers = broker.catalog, broker.peers
        self._clock = broker.runtime.clock
        self._has_majority = has_majority
        self._report = report
        self._had_majority = True
        self._is_up = {name: self._peers.is_up(name) for name in self._catalog.members}
        self._alarms: set[str] = set()
        # By kind and former leader.
        self._moves: dict[tuple[str, str], _Move] = {}
        # By the id of a queue or a partition: its former leader, and when it lost that.
        self._failovers: dict[int, tuple[str, int]] = {}
        self._peers.watch(self._reach_changed)
        self._catalog.watch(self._catalog_changed)

    def former_leader_of(self, queue_id: int) -> str | None:
        """Of a queue or a partition that has just failed over."""
        return self._failovers[queue_id][0] if queue_id in self._failovers else None

    def alarms_changed(self, resources: tuple[str, ...]) -> None:
        for resource in sorted(self._alarms ^ {*resources}):
            kind = "alarm_set" if resource in resources else "alarm_cleared"
            self._note(kind, self._peers.name, resource)
        self._alarms = {*resources}

    def forget_old(self) -> None:
        now_ms = self._clock.now_ms()
        self._failovers = {
            queue_id: failover
            for queue_id, failover in self._failovers.items()
            if now_ms - failover[1] < FAILOVER_RECENT_MS
        }
        self._moves = {
            key: move for key, move in self._moves.items() if now_ms - move.last_ms < _ONE_MOVE_MS
        }

    def _note(self, kind: str, node: str, resource: str = "") -> None:
        self._report(ClusterEvent(self._clock.wall_ms(), kind, node, resource))

    def _reach_changed(self, node: str) -> None:
        is_up = self._peers.is_up(node)
        if node not in self._catalog.members or not (is_up or node in self._is_up):
            return
        # A new member's first link is not a return.
        if self._is_up.setdefault(node, is_up) != is_up:
            self._is_up[node] = is_up
            self._note("node_up" if is_up else "node_down", node)
        self._check_majority()

    def _check_majority(self) -> None:
        if self._has_majority() != self._had_majority:
            self._had_majority = not self._had_majority
            kind = "majority_regained" if self._had_majority else "majority_lost"
            self._note(kind, self._peers.name)

    def _catalog_changed(self, changes: list[Change]) -> None:
        for old, new in changes:
            if isinstance(old, Placement) and isinstance(new, Placement):
                if old.leader and new.leader and old.leader != new.leader:
                    self._leader_changed(old, new)
            elif isinstance(new, Member) and old is None:
                self._note("node_joined", new.name)
                self._reach_changed(new.name)
            elif isinstance(old, Member) and new is None:
                self._is_up.pop(old.name, None)
                self._note("node_left", old.name)
                self._check_majority()

    def _leader_changed(self, old: Placement, new: Placement) -> None:
        part, now_ms = self._catalog.queues_by_id.get(new.queue_id), self._clock.now_ms()
        # This node may hear of the successor before it misses the leader.
        is_planned = old.leader in new.in_sync and kept_running(self._peers, old, old.leader)
        if is_planned:
            self._failovers.pop(new.queue_id, None)
        else:
            self._failovers[new.queue_id] = old.leader, now_ms
        if part is None or part.kind.is_hidden:
            return
        key = ("handover" if is_planned else "failover", old.leader)
        move = self._moves.get(key)
        if move is None or now_ms - move.last_ms >= _ONE_MOVE_MS:
            move = _Move(ClusterEvent(self._clock.wall_ms(), *key), set(), now_ms)
            self._report(move.event)
        self._moves[key] = move._replace(last_ms=now_ms)
        if whole_id(part) not in move.queue_ids:
            move.queue_ids.add(whole_id(part))
            move.event.count_queue(part.vhost)
