"""Works out the placement change, if any, that one replica should propose for its queue."""

from typing import Final, final

from msgspec.structs import replace

from warrenmq.core.catalog.records import Placement, Queue
from warrenmq.core.log.replica_log import ReplicaLog
from warrenmq.core.members.peers import Reachability
from warrenmq.core.members.placing import LOST
from warrenmq.core.replication.context import ReplicaContext
from warrenmq.core.replication.roles import LeaderRole
from warrenmq.core.replication.succession import (
    DAMAGED,
    is_down,
    kept_running,
    led_by,
    lost_copies,
    needs_leader,
    stale_successors,
    successors,
)

# Each successor leaves this long to the one before it, which may be unable to reach the store.
TURN_MS: Final = 1_000


@final
class Proposals:
    def __init__(
        self, context: ReplicaContext, queue: Queue, log: ReplicaLog, is_suspended: bool
    ) -> None:
        self._context = context
        self._peers = context.peers
        self._me = context.peers.name
        self._queue = queue
        self._log = log
        self._is_suspended = is_suspended
        # The epoch that this replica asked for as the last resort, in spite of damage.
        self.salvage_epoch = 0
        # Nodes that stop together would otherwise pass a queue round and round.
        self.has_handed_over = False
        self._leaderless_since_ms = -1

    def as_leader(self, leader: LeaderRole) -> Placement | None:
        placement, me = leader.placement, self._me
        target = self.hand_over_target(placement)
        if target is not None:
            handed = led_by(placement, target, placement.in_sync, placement.epoch + 1)
            return self._without_me(handed) if self._is_withdrawing() else handed
        if self._log.needs_new_epoch():
            return led_by(placement, me, placement.in_sync, placement.epoch + 1)
        wanted = self._context.placer.wanted(self._queue, placement)
        replicas = len(wanted)
        moving_to = self._destination(placement)
        if moving_to:
            wanted = [*wanted, moving_to]
        in_sync = dict(placement.in_sync)
        # Commits wait for a proposed mirror until the store answers, so it must be reachable.
        if self._context.changes.is_current():
            in_sync.update(
                {n: boot for n, boot in leader.caught_up_mirrors().items() if n in wanted}
            )
        others = [node for node in in_sync if node != me]
        leaving = lost_copies(in_sync)
        leaving += [node for node in others if is_down(self._peers, node)] + leader.laggards()
        # A copy that is moved goes only once its successor is whole.
        if not self._context.placer.is_filling(in_sync, wanted):
            leaving += [node for node in others if node not in wanted]
        in_sync = self._context.placer.shrunk(self._queue, in_sync, leaving, replicas)
        mirrors = tuple(sorted({*wanted, *in_sync} - {me}))
        proposal = replace(placement, in_sync=in_sync, mirrors=mirrors, moving_to=moving_to)
        if proposal == placement and not leader.has_open_proposal():
            return None
        return replace(proposal, version=placement.version + 1)

    def as_mirror(self, placement: Placement) -> Placement | None:
        """Also for a replica that the placement names as leader, but that may not lead."""
        me = self._me
        if self._log.damaged and placement.in_sync.get(me, DAMAGED) not in (DAMAGED, LOST):
            in_sync = {**placement.in_sync, me: DAMAGED}
            return replace(placement, version=placement.version + 1, in_sync=in_sync)
        if self.should_leave_in_sync(placement):
            return self._without_me(replace(placement, version=placement.version + 1))
        if not self._is_suspended and (
            placement.leader == me or needs_leader(self._peers, placement)
        ):
            return self._candidacy(placement)
        self._leaderless_since_ms = -1
        return None

    def hand_over_target(self, placement: Placement) -> str | None:
        """The member that this node, as leader, should hand the queue to."""
        placer, me = self._context.placer, self._me
        if not placement.mirrors:
            return None
        destination = self._destination(placement)
        if destination and kept_running(self._peers, placement, destination):
            return destination
        wanted = placer.wanted(self._queue, placement)
        others = [node for node in placer.working(wanted) if node != me]
        able = [node for node in others if kept_running(self._peers, placement, node)]
        targets: list[str] = []
        must_go = me in placer.hung or (self._context.stopping and not self.has_handed_over)
        if must_go or me not in wanted:
            targets = placer.eligible(able) or able
        elif not placer.eligible([me]):
            targets = placer.eligible(able)
        return targets[self._queue.id % len(targets)] if targets else None

    def should_mirror(self, placement: Placement) -> bool:
        if self._is_suspended or placement.leader == self._me:
            return False
        # Or the leader would find it caught up, and take it straight back in.
        return not self._is_withdrawing() or (
            self._me in placement.in_sync and not self.should_leave_in_sync(placement)
        )

    def should_leave_in_sync(self, placement: Placement) -> bool:
        """Commits would wait for this member until the leader gave up on it."""
        return (
            self._is_withdrawing()
            and self._me in placement.in_sync
            and self._me != placement.leader
            and kept_running(self._peers, placement, placement.leader)
            and self._me not in self._without_me(placement).in_sync
        )

    def leader_change_cause(self, placement: Placement) -> str:
        if placement.in_sync.get(placement.leader) == DAMAGED:
            return "has a damaged copy"
        if placement.in_sync.get(placement.leader) == LOST:
            return "has lost its data"
        if placement.leader in self._context.placer.hung:
            return "has a hung disk"
        if kept_running(self._peers, placement, placement.leader):
            return "is stopping" if self._context.stopping else "is drained or no longer wanted"
        if self._peers.is_up(placement.leader):
            return "has restarted"
        dead = self._peers.reach(placement.leader) is Reachability.DEAD
        return "has stopped" if dead else "does not answer"

    def _is_withdrawing(self) -> bool:
        return self._context.stopping or self._is_suspended or self._me in self._context.placer.hung

    def _destination(self, placement: Placement) -> str:
        """A move is called off when its node is no longer fit for it."""
        node = placement.moving_to
        placer = self._context.placer
        return node if node and node in placer.working(placer.leaders_for(self._queue)) else ""

    def _candidacy(self, placement: Placement) -> Placement | None:
        peers, me = self._peers, self._me
        candidates = successors(peers, self._queue, placement)
        if not candidates and self._context.catalog.settings_of(self._queue).promote_stale:
            candidates = stale_successors(peers, placement)
        # As the only one, a node with a hung disk can still refill another and hand over to it.
        candidates = self._context.placer.working(candidates) or candidates
        if me not in candidates:
            return None
        now_ms = self._context.runtime.clock.now_ms()
        if self._leaderless_since_ms < 0:
            self._leaderless_since_ms = now_ms
        turn = (self._context.placer.eligible(candidates) + candidates).index(me)
        if now_ms - self._leaderless_since_ms < turn * TURN_MS:
            return None
        in_sync = dict(placement.in_sync) if me in placement.in_sync else {}
        in_sync[me] = peers.boot
        epoch = max(placement.epoch, self._log.epoch) + 1
        if self._log.damaged:
            self.salvage_epoch = epoch
        proposal = led_by(placement, me, in_sync, epoch)
        down = lost_copies(in_sync) + [node for node in in_sync if is_down(peers, node)]
        down += [node for node in in_sync if node != me and node in self._context.placer.hung]
        return self._without(proposal, down)

    def _without_me(self, placement: Placement) -> Placement:
        return self._without(placement, [self._me])

    def _without(self, placement: Placement, leaving: list[str]) -> Placement:
        placer = self._context.placer
        replicas = len(placer.wanted(self._queue, placement))
        in_sync = placer.shrunk(self._queue, placement.in_sync, leaving, replicas)
        return replace(placement, in_sync=in_sync)
