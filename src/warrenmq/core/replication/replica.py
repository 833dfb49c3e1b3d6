"""This node's replica of one queue."""

import logging
from collections.abc import Callable
from typing import Final, final

from warrenmq.core.catalog.commands.topology import MovePlacement
from warrenmq.core.catalog.parts import title_of
from warrenmq.core.catalog.records import Placement, Queue
from warrenmq.core.errors import BrokerError
from warrenmq.core.members.placing import REPLACE_AFTER_MS, UNKNOWN_BOOT
from warrenmq.core.replication.context import ReplicaContext
from warrenmq.core.replication.control import Dismiss, Follow, Held, Item
from warrenmq.core.replication.proposals import Proposals
from warrenmq.core.replication.roles import LeaderRole, LocalCopy, MirrorRole
from warrenmq.core.replication.succession import kept_running

# While a node that matters is away, or a proposal has failed, the queue is looked at again after
# this long, and less often as the trouble lasts.
REVIEW_FIRST_MS: Final = 100
REVIEW_MAX_MS: Final = 2_000

logger = logging.getLogger(__name__)


@final
class Replica:
    """Leads or mirrors a queue as its placement says, and proposes changes to that placement.

    Its work runs in a scope of its own. After a fault it does no more, and is replaced.
    """

    def __init__(
        self,
        context: ReplicaContext,
        queue: Queue,
        copy: LocalCopy,
        placement: Placement,
        is_suspended: bool,
        on_fault: Callable[["Replica", Exception], None],
    ) -> None:
        self._context = context
        self._peers = context.peers
        self._runtime = context.runtime.scope(title_of(queue), self._fail)
        self._on_fault = on_fault
        self.queue = queue
        self.placement = placement
        self.copy = copy
        log = self._log = copy.log
        self._is_suspended = is_suspended
        self.leader: LeaderRole | None = None
        self._mirror: MirrorRole | None = None
        self._led_epoch = 0
        self._proposals = Proposals(context, queue, log, is_suspended)
        self._proposing = False
        # The last proposal, with what it would replace and why, until it is known to have won.
        self._unreported: tuple[Placement, Placement, str] | None = None
        self._awaits_room = False
        self._reach_changes = context.reach_changes
        # When the next review is due. 0 if none is.
        self._review_at_ms = 0
        self._review_ms = REVIEW_FIRST_MS
        self._is_review_queued = False
        log.on_damage = self._found_damage

    def follow_placement(self, placement: Placement) -> None:
        self._runtime.run(lambda: self._follow_placement(placement))

    def follow_reach(self) -> None:
        self._runtime.run(self._follow_reach)

    def receive(self, node: str, session: int, item: Item) -> None:
        if self._runtime.is_closed:
            self._refuse(node, session, item)
            return
        try:
            if self._reach_changes != self._context.reach_changes:
                self._follow_reach()
            self._receive(node, session, item)
        except Exception as error:
            self._runtime.fail(error)

    def is_needed(self) -> bool:
        """Whether a node that is stopping still has something to pass on here."""
        if self._runtime.is_closed:
            return False
        try:
            if self.leader is not None:
                return self._proposals.hand_over_target(self.placement) is not None
            return self._proposals.should_leave_in_sync(self.placement)
        except Exception as error:
            self._runtime.fail(error)
            return False

    def review(self) -> None:
        self._runtime.run(self._review)

    def _found_damage(self) -> None:
        logger.warning("%s: the copy on this node is damaged", title_of(self.queue))
        if self._mirror is not None:
            self._mirror.ask_again()
        self.review_soon()

    def review_soon(self) -> None:
        if not self._is_review_queued:
            self._is_review_queued = True
            self._context.work.add(self.review)

    def close(self) -> None:
        self._runtime.close()
        self._log.on_damage = None
        try:
            self._stop_mirroring()
            self._stop_leading()
        except Exception as error:
            self._runtime.fail(error)

    def _fail(self, error: Exception) -> None:
        """The caller may be in the midst of anything, so the closing itself is left for later."""
        if not self._runtime.is_closed:
            self._runtime.close()
            # Like a copy that the disk has damaged, it leads only if no intact one can.
            self._log.damaged = True
            if self.leader is not None:
                self.leader.halt()
            self._context.runtime.defer(lambda: self._on_fault(self, error))

    def _follow_placement(self, placement: Placement) -> None:
        self._follow_reach()
        was_whole = self.placement.in_sync.get(self._peers.name, UNKNOWN_BOOT) > UNKNOWN_BOOT
        if placement.version == 1 and kept_running(self._peers, placement, self._peers.name):
            self._log.note_original()
        is_promoted = self.leader is None and placement.leader == self._peers.name
        if is_promoted and (self._log.damaged or not was_whole):
            self._log.forget_deliveries()
        if self._unreported is not None and self._unreported[1] == placement:
            self._report_change()
        self.placement = placement
        self._review_ms = REVIEW_FIRST_MS
        self._take_role()
        self.review_soon()

    def _follow_reach(self) -> None:
        heard, self._reach_changes = self._reach_changes, self._context.reach_changes
        if heard == self._reach_changes:
            return
        for node, number in self._context.last_reach_change.items():
            if number > heard:
                if self.leader is not None:
                    self.leader.stop_sender(node)
                elif self._mirror is not None and node == self.placement.leader:
                    self._mirror.ask()
        is_alone = self.leader is not None and not self.placement.mirrors
        if not is_alone or self._context.catalog.settings_of(self.queue).ha_mode:
            self._review_ms = REVIEW_FIRST_MS
            self.review_soon()

    def _receive(self, node: str, session: int, item: Item) -> None:
        if type(item) is Follow:
            # On an older version the mirror might yet learn that it was once taken off the
            # queue, and delete a copy that the leader has come to count on.
            if (
                self.leader is not None
                and item.placement_version == self.placement.version
                and node in self.placement.mirrors
            ):
                self.leader.start_sender(self._context.link_to(node), session, item.held)
            else:
                self._refuse(node, session, item)
        elif type(item) is Held:
            if self.leader is not None:
                self.leader.held(node, session, item)
        elif self.leader is not None:
            if isinstance(item, Dismiss):
                self.leader.mirror_left(node, session)
        elif self._mirror is not None:
            if type(item) is Dismiss:
                self._mirror.dismissed(session)
            else:
                self._mirror.receive(session, item)

    def _refuse(self, node: str, session: int, item: object) -> None:
        if isinstance(item, Follow):
            self._context.outbox.send(node, self.queue.id, session, Dismiss())

    def _take_role(self) -> None:
        placement = self.placement
        if self.leader is not None and placement.epoch != self._led_epoch:
            self._stop_leading()
        if self._mirror is not None and placement.epoch != self._mirror.placement.epoch:
            self._stop_mirroring()
        if self.leader is not None:
            self.leader.follow_placement(placement)
        elif self._mirror is not None:
            self._mirror.follow_placement(placement)
        elif placement.leader != self._peers.name:
            self._mirror_if_able()
        elif not self._is_suspended and self._may_start_leading():
            if self._log.damaged:
                logger.warning(
                    "%s: no intact copy can lead, so it goes on without whatever this one has lost",
                    title_of(self.queue),
                )
            self._log.damaged = False
            self._led_epoch = placement.epoch
            scope = self._context.runtime.scope(self._runtime.owner, self._fail)
            self.leader = self.copy.lead(scope, placement, self.review_soon)
            self._context.on_leader(self.queue, self.leader)

    def _mirror_if_able(self) -> None:
        placement = self.placement
        if not self._proposals.should_mirror(placement):
            self._stop_mirroring()
        elif self._mirror is None:
            self._mirror = self.copy.mirror(self._runtime, placement)
        if self._mirror is not None:
            self._mirror.pause_refills(self._context.is_disk_low)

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
        if leader is None:
            return
        self._proposals.has_handed_over = self._context.stopping
        try:
            self._context.on_leader(self.queue, None)
        except Exception:
            leader.halt()
            raise
        finally:
            leader.close()

    def _stop_mirroring(self) -> None:
        mirror, self._mirror = self._mirror, None
        if mirror is not None:
            mirror.leave()

    def _review(self) -> None:
        self._follow_reach()
        self._is_review_queued = False
        if self._log.damaged:
            self._stop_leading()
        if self.leader is not None:
            self._check_lease(self.leader)
        else:
            self._mirror_if_able()
        if not self._proposing:
            self._propose_if_needed()
        self._review_at_ms = 0
        if self._is_unsettled():
            self._review_later()

    def _is_unsettled(self) -> bool:
        peers, placement = self._peers, self.placement
        if self.leader is None:
            return self._mirror is None or not kept_running(peers, placement, placement.leader)
        hung = self._context.placer.hung
        return not all(
            (kept_running(peers, placement, node) and node not in hung) or self._is_long_gone(node)
            for node in placement.mirrors
        )

    def _is_long_gone(self, node: str) -> bool:
        """Nothing more will be done about that mirror until it is heard of again."""
        away_ms = self._peers.down_for_ms(node)
        return node not in self.placement.in_sync and away_ms > REPLACE_AFTER_MS + REVIEW_MAX_MS

    def _review_later(self) -> None:
        if not self._review_at_ms:
            self._review_at_ms = self._context.work.add_later(self._review_ms, self._review_if_due)
            self._review_ms = min(self._review_ms * 3 // 2, REVIEW_MAX_MS)

    def _review_if_due(self, due_ms: int) -> None:
        if self._review_at_ms == due_ms:
            self.review()

    def _check_lease(self, leader: LeaderRole) -> None:
        """Out of touch with both its set and the store, a leader may have been replaced."""
        others = [node for node in self.placement.in_sync if node != self._peers.name]
        may_deliver = (
            not others
            or any(self._peers.is_up(node) for node in others)
            or self._context.changes.is_current()
        )
        if may_deliver != leader.may_deliver:
            leader.may_deliver = may_deliver
            leader.on_progress()

    def _propose_if_needed(self) -> None:
        leader, placement = self.leader, self.placement
        if leader is None:
            proposal = self._proposals.as_mirror(placement)
        else:
            proposal = self._proposals.as_leader(leader)
        if proposal is None:
            return
        # Commits wait for a new leader, or for a member's removal, and for no other change.
        is_routine = leader is not None and all(n in proposal.in_sync for n in placement.in_sync)
        if not is_routine or self._context.routine_proposals.has_room():
            self._propose(proposal, is_routine)
        elif not self._awaits_room:
            self._awaits_room = True
            self._context.routine_proposals.when_room(self._room_found)

    def _room_found(self) -> None:
        self._awaits_room = False
        self.review()

    def _propose(self, proposal: Placement, is_routine: bool) -> None:
        context, before = self._context, self.placement
        self._unreported = (before, proposal, self._proposals.leader_change_cause(before))

        def answered(error: BrokerError | None) -> None:
            if is_routine:
                context.routine_proposals.release(1)
            context.work.add(lambda: self._concluded(before, error is None))

        self._proposing = True
        if self.leader is not None:
            self.leader.note_proposal(proposal)
        context.changes.submit(MovePlacement(proposal), answered)
        if is_routine:
            context.routine_proposals.used += 1

    def _concluded(self, before: Placement, won: bool) -> None:
        """One that has not won may yet commit, until the placement's version has moved."""
        self._proposing = False
        if won:
            self._report_change()
        if self.placement is before:
            self._review_later()
        else:
            self.review()

    def _report_change(self) -> None:
        unreported, self._unreported = self._unreported, None
        if unreported is not None:
            before, after, cause = unreported
            if after.leader == self._peers.name != before.leader:
                self._context.failovers += 1
            _log_change(self.queue, before, after, cause)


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
