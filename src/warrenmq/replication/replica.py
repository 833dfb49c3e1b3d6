"""This node's part in one queue: leading it, mirroring it, and proposing how that should change."""

import logging
from collections.abc import Callable
from typing import Final, final

from msgspec.structs import replace

from warrenmq.catalog.draft import Changes
from warrenmq.catalog.records import Placement, Queue
from warrenmq.catalog.state import Catalog
from warrenmq.catalog.topology import MovePlacement
from warrenmq.errors import BrokerError
from warrenmq.log.queue_log import EPOCH_SHIFT, QueueLog
from warrenmq.members.peers import Peers, Reach
from warrenmq.members.placing import Placer
from warrenmq.replication.control import Append, Dismiss, Follow, Held
from warrenmq.replication.leader import Leader
from warrenmq.replication.mirror import Mirror
from warrenmq.replication.outbox import Outbox
from warrenmq.replication.succession import (
    DAMAGED,
    is_down,
    kept_running,
    led_by,
    needs_leader,
    shrunk,
    stale_successors,
    successors,
)
from warrenmq.runtime import Runtime, Timer

# While a node that matters is away, or a proposal has failed, the queue is looked at again after
# this long, and less often as the trouble lasts.
REVIEW_FIRST_MS: Final = 100
REVIEW_MAX_MS: Final = 2_000
# Each successor leaves this long to the one before it, which may be unable to reach the store.
TURN_MS: Final = 1_000
# A leader takes a new epoch long before its counter runs into the epoch's bits of an id.
_IDS_PER_EPOCH: Final = 1 << (EPOCH_SHIFT - 1)

logger = logging.getLogger(__name__)


@final
class Surroundings:
    """What all of a node's replicas share."""

    def __init__(
        self,
        runtime: Runtime,
        peers: Peers,
        catalog: Catalog,
        changes: Changes,
        placer: Placer,
        outbox: Outbox,
        on_leader: Callable[[Queue, Leader | None], None],
    ) -> None:
        self.runtime = runtime
        self.peers = peers
        self.catalog = catalog
        self.changes = changes
        self.placer = placer
        self.outbox = outbox
        self.on_leader = on_leader
        # The node is about to stop, so it passes on what it leads.
        self.stopping = False
        self.failovers = 0


@final
class Replica:
    def __init__(self, node: Surroundings, queue: Queue, log: QueueLog, placement: Placement):
        self._node = node
        self._peers = node.peers
        self.queue = queue
        self.placement = placement
        self._log = log
        self.leader: Leader | None = None
        self._mirror: Mirror | None = None
        self._led_epoch = 0
        # The epoch that this replica asked for as the last resort, in spite of damage.
        self._salvage_epoch = 0
        self._leaderless_since_ms = -1
        # Nodes that stop together would otherwise pass a queue round and round.
        self._handed_over = False
        self._proposing = False
        self._timer: Timer | None = None
        self._review_ms = REVIEW_FIRST_MS
        self._deferred = False
        self._closed = False
        log.on_damage = self.review_soon

    def follow_placement(self, placement: Placement) -> None:
        self.placement = placement
        self._review_ms = REVIEW_FIRST_MS
        self._take_role()
        self.review_soon()

    def reach_changed(self, node: str) -> None:
        if self.leader is not None:
            self.leader.end_feed(node)
        elif self._mirror is not None and node == self.placement.leader:
            self._mirror.ask()
        self._review_ms = REVIEW_FIRST_MS
        self.review_soon()

    def receive(self, node: str, session: int, item: Follow | Dismiss | Append | Held) -> None:
        if isinstance(item, Follow):
            # On an older version the mirror might yet learn that it was once taken off the
            # queue, and delete a copy that the leader has come to count on.
            if (
                self.leader is not None
                and item.placement_version == self.placement.version
                and node in self.placement.mirrors
            ):
                self.leader.start_feed(node, self._peers.boot_of(node), session, item.held)
            else:
                self._node.outbox.send(node, self.queue.id, session, Dismiss())
        elif isinstance(item, Held):
            if self.leader is not None:
                self.leader.held(node, session, item)
        elif self.leader is not None:
            if isinstance(item, Dismiss):
                self.leader.mirror_left(node, session)
        elif self._mirror is not None:
            if isinstance(item, Append):
                self._mirror.append(session, item)
            else:
                self._mirror.dismissed(session)

    def is_needed(self) -> bool:
        """Whether a node that is stopping still has something to pass on here."""
        return self._heir() is not None or self._may_step_out()

    def _may_step_out(self) -> bool:
        placement = self.placement
        return (
            self.leader is None
            and self._peers.name in placement.in_sync
            and kept_running(self._peers, placement, placement.leader)
            and placement.leader != self._peers.name
            and len(placement.in_sync) > self._floor(placement)
        )

    def _floor(self, placement: Placement) -> int:
        placer = self._node.placer
        return placer.floor(self.queue, len(placer.wanted(self.queue, placement)))

    def _without_me(self, placement: Placement) -> Placement:
        in_sync = shrunk(placement.in_sync, [self._peers.name], self._floor(placement))
        return replace(placement, in_sync=in_sync)

    def _heir(self) -> str | None:
        """The member that this leader should hand the queue to, if there is one."""
        peers, placement, placer = self._peers, self.placement, self._node.placer
        if self.leader is None or not placement.mirrors:
            return None
        wanted = placer.wanted(self.queue, placement)
        able = [
            node for node in wanted if node != peers.name and kept_running(peers, placement, node)
        ]
        heirs: list[str] = []
        if peers.name not in wanted or (self._node.stopping and not self._handed_over):
            heirs = placer.willing(able) or able
        elif not placer.willing([peers.name]):
            heirs = placer.willing(able)
        return heirs[self.queue.id % len(heirs)] if heirs else None

    def review_soon(self) -> None:
        if not self._deferred:
            self._deferred = True
            self._node.runtime.defer(self._review)

    def close(self) -> None:
        self._closed = True
        self._log.on_damage = None
        self._stop_leading()
        self._stop_mirroring()
        if self._timer is not None:
            self._timer.cancel()

    def _take_role(self) -> None:
        placement = self.placement
        node = self._node
        if self.leader is not None and placement.epoch != self._led_epoch:
            self._stop_leading()
        if self._mirror is not None and placement.epoch != self._mirror.placement.epoch:
            self._stop_mirroring()
        if self.leader is not None:
            self.leader.follow_placement(placement)
        elif self._mirror is not None:
            self._mirror.follow_placement(placement)
        elif placement.leader != self._peers.name:
            if not node.stopping or self._peers.name in placement.in_sync:
                self._mirror = Mirror(node.runtime, self._peers, node.outbox, self._log, placement)
        elif self._may_start_leading():
            self._log.damaged = False
            self._led_epoch = placement.epoch
            self.leader = Leader(node.runtime, node.outbox, self._log, placement, self.review_soon)
            node.on_leader(self.queue, self.leader)

    def _may_start_leading(self) -> bool:
        """The epoch must have been given to this very boot, and never used."""
        epoch = self.placement.epoch
        return (
            kept_running(self._peers, self.placement, self._peers.name)
            and epoch > self._log.epoch
            and (not self._log.damaged or epoch == self._salvage_epoch)
        )

    def _stop_leading(self) -> None:
        leader, self.leader = self.leader, None
        if leader is not None:
            self._handed_over = self._node.stopping
            self._node.on_leader(self.queue, None)
            leader.close()

    def _stop_mirroring(self) -> None:
        if self._mirror is not None:
            self._mirror.close()
            self._mirror = None

    def _review(self) -> None:
        self._deferred = False
        if self._closed:
            return
        if self._log.damaged:
            self._stop_leading()
        if self.leader is not None:
            self._check_lease(self.leader)
        if not self._proposing:
            proposal = self._next_placement()
            if proposal is not None:
                self._propose(proposal)
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        if self._is_unsettled():
            self._review_later()

    def _is_unsettled(self) -> bool:
        peers, placement = self._peers, self.placement
        if self.leader is None:
            return self._mirror is None or not kept_running(peers, placement, placement.leader)
        return not all(kept_running(peers, placement, node) for node in placement.mirrors)

    def _review_later(self) -> None:
        if self._timer is None and not self._closed:
            self._timer = self._node.runtime.clock.call_later(self._review_ms, self.review_soon)
            self._review_ms = min(self._review_ms * 3 // 2, REVIEW_MAX_MS)

    def _check_lease(self, leader: Leader) -> None:
        """Out of touch with both its set and the store, a leader may have been replaced."""
        others = [node for node in self.placement.in_sync if node != self._peers.name]
        may_deliver = (
            not others
            or any(self._peers.is_up(node) for node in others)
            or self._node.changes.is_current()
        )
        if may_deliver != leader.may_deliver:
            leader.may_deliver = may_deliver
            leader.on_progress()

    def _next_placement(self) -> Placement | None:
        placement = self.placement
        me = self._peers.name
        if self.leader is not None:
            return self._tended(self.leader)
        if self._log.damaged and placement.in_sync.get(me, DAMAGED) != DAMAGED:
            in_sync = {**placement.in_sync, me: DAMAGED}
            return replace(placement, version=placement.version + 1, in_sync=in_sync)
        if self._node.stopping and self._may_step_out():
            # Commits would otherwise wait for this node until its links have closed.
            if self._mirror is not None:
                self._mirror.leave()
                self._mirror = None
            return self._without_me(replace(placement, version=placement.version + 1))
        if placement.leader != me and not needs_leader(self._peers, placement):
            self._leaderless_since_ms = -1
            return None
        return self._candidacy()

    def _candidacy(self) -> Placement | None:
        peers, placement = self._peers, self.placement
        me = peers.name
        candidates = successors(peers, self.queue, placement)
        if not candidates and self._node.catalog.settings_of(self.queue).promote_stale:
            candidates = stale_successors(peers, placement)
        if me not in candidates:
            return None
        now_ms = self._node.runtime.clock.now_ms()
        if self._leaderless_since_ms < 0:
            self._leaderless_since_ms = now_ms
        willing = self._node.placer.willing(candidates)
        turn = (willing + candidates).index(me)
        if now_ms - self._leaderless_since_ms < turn * TURN_MS:
            return None
        in_sync = dict(placement.in_sync) if me in placement.in_sync else {}
        in_sync[me] = peers.boot
        epoch = max(placement.epoch, self._log.epoch) + 1
        proposal = led_by(placement, me, in_sync, epoch)
        down = [node for node in in_sync if is_down(peers, node)]
        if self._log.damaged:
            self._salvage_epoch = epoch
        return replace(proposal, in_sync=shrunk(in_sync, down, self._floor(proposal)))

    def _tended(self, leader: Leader) -> Placement | None:
        """The placement that the leader wants instead of the current one, if any."""
        peers, placement = self._peers, self.placement
        me = peers.name
        wanted = self._node.placer.wanted(self.queue, placement)
        heir = self._heir()
        if heir is None and self._log.last_id % (1 << EPOCH_SHIFT) > _IDS_PER_EPOCH:
            heir = me
        if heir is not None:
            handed = led_by(placement, heir, placement.in_sync, placement.epoch + 1)
            return self._without_me(handed) if self._node.stopping and heir != me else handed
        in_sync = dict(placement.in_sync)
        # A proposed newcomer is waited for until the store answers, so the store must be there.
        if self._node.changes.is_current():
            in_sync.update({n: boot for n, boot in leader.level_mirrors().items() if n in wanted})
        others = [node for node in in_sync if node != me]
        leaving = [node for node in others if is_down(peers, node)] + leader.laggards()
        leaving += [node for node in others if node not in wanted]
        in_sync = shrunk(in_sync, leaving, self._node.placer.floor(self.queue, len(wanted)))
        mirrors = tuple(sorted({*wanted, *in_sync} - {me}))
        unchanged = in_sync == placement.in_sync and mirrors == placement.mirrors
        if unchanged and not leader.has_open_proposal():
            return None
        return Placement(
            self.queue.id, placement.version + 1, placement.epoch, me, in_sync, mirrors
        )

    def _cause_of_change(self) -> str:
        """Why the leader would change now."""
        placement = self.placement
        if self.leader is not None:
            return "is stopping" if self._node.stopping else "is drained or no longer wanted"
        if placement.in_sync.get(placement.leader) == DAMAGED:
            return "has a damaged copy"
        if self._peers.is_up(placement.leader):
            return "has restarted"
        dead = self._peers.reach(placement.leader) is Reach.DEAD
        return "has stopped" if dead else "does not answer"

    def _propose(self, proposal: Placement) -> None:
        before = self.placement
        cause = self._cause_of_change()

        def answered(error: BrokerError | None) -> None:
            self._proposing = False
            if error is None:
                self._node.failovers += proposal.leader == self._peers.name != before.leader
                _log_change(self.queue, before, proposal, cause)
            if self.placement is before:
                self._review_later()
            else:
                self.review_soon()

        self._proposing = True
        if self.leader is not None:
            self.leader.note_proposal(proposal)
        self._node.changes.submit(MovePlacement(proposal), answered)


def _log_change(queue: Queue, before: Placement, after: Placement, cause: str) -> None:
    if after.leader != before.leader:
        change = f"{after.leader} takes over from " + (
            f"{before.leader}, which {cause}" if before.leader else "a forgotten node"
        )
    elif after.in_sync.keys() != before.in_sync.keys():
        change = f"in sync on {', '.join(sorted(after.in_sync))}"
    else:
        return
    logger.info("queue %r in vhost %r: %s", queue.name, queue.vhost, change)
