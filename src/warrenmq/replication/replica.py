"""This node's part in one queue: the role that the placement gives it, and acting on events."""

import logging
from typing import Final, final

from warrenmq.catalog.parts import title_of
from warrenmq.catalog.records import Placement, Queue
from warrenmq.catalog.topology import MovePlacement
from warrenmq.errors import BrokerError
from warrenmq.log.queue_log import QueueLog
from warrenmq.members.placing import UNKNOWN_BOOT
from warrenmq.replication.control import Append, Dismiss, Follow, Held
from warrenmq.replication.leader import Leader
from warrenmq.replication.mirror import Mirror
from warrenmq.replication.proposals import Proposals
from warrenmq.replication.succession import kept_running
from warrenmq.replication.surroundings import Surroundings
from warrenmq.runtime import Timer

# While a node that matters is away, or a proposal has failed, the queue is looked at again after
# this long, and less often as the trouble lasts.
REVIEW_FIRST_MS: Final = 100
REVIEW_MAX_MS: Final = 2_000

logger = logging.getLogger(__name__)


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
        self._proposals = Proposals(node, queue, log)
        self._proposing = False
        self._timer: Timer | None = None
        self._review_ms = REVIEW_FIRST_MS
        self._deferred = False
        self._closed = False
        log.on_damage = self.review_soon

    def follow_placement(self, placement: Placement) -> None:
        was_whole = self.placement.in_sync.get(self._peers.name, UNKNOWN_BOOT) > UNKNOWN_BOOT
        if placement.leader == self._peers.name and (self._log.damaged or not was_whole):
            # Others may have delivered what this copy never heard of.
            self._log.deliveries.clear()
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
        if self.leader is not None:
            return self._proposals.heir(self.placement) is not None
        return self._proposals.should_step_out(self.placement)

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
            and (not self._log.damaged or epoch == self._proposals.salvage_epoch)
        )

    def _stop_leading(self) -> None:
        leader, self.leader = self.leader, None
        if leader is not None:
            self._proposals.has_handed_over = self._node.stopping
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
        if self.leader is not None:
            return self._proposals.as_leader(self.leader)
        if self._mirror is not None and self._proposals.should_step_out(self.placement):
            # Or the leader would find it level, and take it straight back in.
            self._mirror.leave()
            self._mirror = None
        return self._proposals.as_mirror(self.placement)

    def _propose(self, proposal: Placement) -> None:
        before = self.placement
        cause = self._proposals.why_leader_goes(before)

        def answered(error: BrokerError | None) -> None:
            self._proposing = False
            if error is None:
                if proposal.leader == self._peers.name != before.leader:
                    self._node.failovers += 1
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
    logger.info("%s: %s", title_of(queue), change)
