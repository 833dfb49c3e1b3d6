"""A leader's sessions with all nodes, and the reclaiming of deliveries when one ends.

The log names a node as a *recipient* before it gets a delivery. When its session ends, with a link
or with the last leader, what it held waits for it to reclaim that. If it does not, its end is
committed before anyone else gets those messages, so no later leader can give them back to it.
"""

from collections.abc import Callable, Iterator
from typing import Final, final

from msgspec.structs import replace

from warrenmq.core.forwarding.control import Attach, Attached, Detached, Reclaim, Settle, Settled
from warrenmq.core.forwarding.leader.context import LeaderContext
from warrenmq.core.forwarding.leader.session import NodeSession
from warrenmq.core.log.deliveries.records import Recipient
from warrenmq.core.queues import reclaiming
from warrenmq.core.queues.annotations import add_headers
from warrenmq.core.queues.rules import ACK, REJECT, REQUEUE, QueueRules
from warrenmq.core.replication.leader import LogLeader
from warrenmq.core.replication.succession import LINK_GRACE_MS, is_down
from warrenmq.core.runtime import Timer

# A node that is up has this long to reclaim. It needs only to hear of the new placement.
RECLAIM_WITHIN_MS: Final = 3_000
# The other nodes lose their links to a killed one within about this time of our losing ours.
_LOOK_AGAIN_MS: Final = 5
# A node keeps about this many settlements beyond those that are in flight.
REPORT_EVERY_SETTLEMENTS: Final = 64
# Requeues would let a queue that cannot commit deliver for ever. This many stop it.
UNCOMMITTED_SETTLEMENTS_MAX: Final = 4_096
# A node that gets, or whose consumers come and go, stays a recipient this long. Each return would
# otherwise hold up all deliveries for a commit.
LINGER_MS: Final = 1_000


@final
class NodeSessions:
    def __init__(
        self,
        context: LeaderContext,
        leader: LogLeader,
        rules: QueueRules,
        on_change: Callable[[], None],
        on_consumers_lost: Callable[[list[str]], None],
    ) -> None:
        self._peers = context.peers
        self._outbox = context.outbox
        self._leader = leader
        self._runtime = leader.runtime
        self._log = leader.log
        self._rules = rules
        self._on_change = on_change
        self._on_consumers_lost = on_consumers_lost
        self.by_node: dict[str, NodeSession] = {}
        # Until the earlier leader's recipients have reclaimed or been given up.
        self.awaits_reclaims = True
        # While a job changes who holds what.
        self.is_busy = False
        self._commits_awaited = 0
        self._reports_awaited = 0
        self._absence_timer: Timer | None = None
        self._closed = False

    def take_over(self) -> None:
        for node, recipient in self._log.deliveries.marks.recipients.items():
            session = self.by_node[node] = self._new_session(
                node, recipient.boot, 0, recipient.claim_id
            )
            session.is_recipient = True
            session.last_settlement = recipient.requeued_through
            session.suspend(self._runtime.clock.now_ms())
        self._review_absences()

    def may_deliver(self) -> bool:
        return not (self.awaits_reclaims or self.is_busy or self._commits_awaited)

    def has_demands(self) -> bool:
        for session in self.by_node.values():  # noqa: SIM110 (compiled, this allocates nothing)
            if session.has_demands():
                return True
        return False

    def run(self, steps: Iterator[None]) -> None:
        """Do a job during which nothing is delivered. A short one is over on return."""
        self.is_busy = True
        job = self._then_notify(steps)
        for _ in job:
            self._runtime.in_slices(job)
            return

    def attach(self, node: str, number: int, attach: Attach) -> None:
        """Not while busy."""
        before, reclaim = self.by_node.get(node), attach.reclaim
        if before is not None:
            before.is_open = False
            if reclaim is not None and before.may_resume(attach.boot, reclaim.claim_id):
                self._resume(before, number, reclaim)
                return
        session = self._new_session(node, attach.boot, number, 0 if reclaim is None else number)
        self.by_node[node] = session
        if reclaim is not None and reclaim.claim_id and not (reclaim.held or reclaim.consumers):
            # That it is no recipient may not be committed yet, so it must keep its settlements.
            session.claim_id = reclaim.claim_id
            session.last_settlement = max([0, *[each.number for each in reclaim.settlements]])
        session.send(Attached(session.claim_id))
        if before is not None:
            self.run(self._end(before))

    def link_changed(self, node: str) -> None:
        session = self.by_node.get(node)
        if session is not None:
            if session.is_open:
                session.suspend(self._runtime.clock.now_ms())
            self._review_absences()

    def add_recipient(self, session: NodeSession) -> None:
        """Make the node a recipient. Deliveries wait until that is committed."""
        if not session.is_recipient:
            session.is_recipient = True
            if session.released_ms is not None:
                session.lingers |= self._runtime.clock.now_ms() - session.released_ms < LINGER_MS
            is_first = not self._log.deliveries.marks.recipients
            self._write_recipient(session)
            # After a restart, a log with no recipient must prove that nothing was out.
            self._await_commit(synced=is_first)

    def settle(self, session: NodeSession, settlement: Settle) -> None:
        self._apply(session, settlement)
        number = settlement.number
        if number >= session.reported_settlement + REPORT_EVERY_SETTLEMENTS and session.claim_id:
            session.reported_settlement = number
            self._report_once_committed(session, number)
        self.release_if_idle(session)

    def release_if_idle(self, session: NodeSession) -> None:
        """A node with no consumer and no delivery stops being a recipient, and can go unmissed."""
        if not session.is_idle():
            return
        if not session.lingers:
            session.is_recipient = False
            session.released_ms = self._runtime.clock.now_ms()
            self._write_recipient(session)
        elif not session.awaits_idle_check:
            session.awaits_idle_check = True
            session.lingers = False
            self._runtime.call_later(LINGER_MS, lambda: self._check_idle(session))

    def close(self) -> None:
        self._closed = True
        if self._absence_timer is not None:
            self._absence_timer.cancel()
        for session in self.by_node.values():
            session.send(Detached())
            session.is_open = False
        self.by_node = {}

    def _new_session(self, node: str, boot: int, number: int, claim_id: int) -> NodeSession:
        consumers = self._rules.consumers
        return NodeSession(
            self._outbox, self._log.queue_id, consumers, node, boot, number, claim_id
        )

    def _report_once_committed(self, session: NodeSession, number: int) -> None:
        def committed() -> None:
            self._reports_awaited -= 1
            session.send(Settled(number))

        self._reports_awaited += 1
        self._leader.after_commit(committed)
        if self._reports_awaited * REPORT_EVERY_SETTLEMENTS >= UNCOMMITTED_SETTLEMENTS_MAX:
            self._await_commit(synced=False)

    def _check_idle(self, session: NodeSession) -> None:
        session.awaits_idle_check = False
        if session.is_open and not self.is_busy:
            self.release_if_idle(session)

    def _resume(self, before: NodeSession, number: int, reclaim: Reclaim) -> None:
        session = self._new_session(before.node, before.boot, number, before.claim_id)
        self.by_node[session.node] = session
        lost_consumers = session.take_over_from(before, reclaim.consumers)
        session.send(Attached(session.claim_id))
        if self.awaits_reclaims:
            session.reclaim = reclaim
            self._rules.consumers.restore_order()
            self._review_absences()
        else:
            self.run(self._reconcile(session, reclaim))
        if lost_consumers:
            self._on_consumers_lost([])

    def _reconcile(self, session: NodeSession, reclaim: Reclaim) -> Iterator[None]:
        for settlement in reclaim.settlements:
            if settlement.number > session.last_settlement:
                self._apply(session, settlement)
        yield from reclaiming.keep_only(self._rules, session.deliveries, reclaim.held)
        self.release_if_idle(session)

    def _apply(self, session: NodeSession, settlement: Settle) -> None:
        if settlement.headers:
            add_headers(self._leader.writer, settlement.ids, settlement.headers)
        self._rules.settle(session.deliveries, settlement.ids, settlement.outcome)
        session.last_settlement = settlement.number
        if settlement.outcome == REQUEUE and session.is_recipient:
            self._write_recipient(session)

    def _review_absences(self) -> None:
        if self._absence_timer is not None:
            self._absence_timer.cancel()
            self._absence_timer = None
        if self.is_busy or self._closed:
            return
        absent = [session for session in self.by_node.values() if not session.is_open]
        for session in absent:
            if self._is_gone(session):
                del self.by_node[session.node]
                self.run(self._end(session))
                return
        if absent:
            wait_ms = min([self._next_look_ms(session) for session in absent])
            self._absence_timer = self._runtime.call_later(wait_ms, self._review_absences)
        recipients = [session for session in self.by_node.values() if session.is_recipient]
        if self.awaits_reclaims and all(session.reclaim is not None for session in recipients):
            self.run(self._inherit(recipients))

    def _is_gone(self, session: NodeSession) -> bool:
        peers, node = self._peers, session.node
        return (
            not (session.is_recipient and session.claim_id)
            # While others have a link to it, ours may be about to come up.
            or (is_down(peers, node) and peers.unheard_for_ms(node) > 0)
            or peers.boot_of(node) not in (0, session.boot)
            or self._runtime.clock.now_ms() - session.absent_since_ms >= RECLAIM_WITHIN_MS
        )

    def _next_look_ms(self, session: NodeSession) -> int:
        peers, node = self._peers, session.node
        waited_ms = self._runtime.clock.now_ms() - session.absent_since_ms
        left_ms = RECLAIM_WITHIN_MS - waited_ms
        if peers.is_up(node):
            return left_ms
        if is_down(peers, node):
            return min(left_ms, max(_LOOK_AGAIN_MS, waited_ms // 2))
        return min(left_ms, LINK_GRACE_MS - peers.down_for_ms(node))

    def _end(self, session: NodeSession) -> Iterator[None]:
        had_consumers = session.close()
        if session.is_recipient:
            if self.awaits_reclaims:
                self._rules.doubt_all_under_the_marks()
            elif session.deliveries.count():
                yield from reclaiming.requeue_all(self._rules, session.deliveries)
                self._leader.writer.open()
                self._await_commit(synced=False)
            session.is_recipient = False
            self._write_recipient(session)
        if had_consumers:
            self._on_consumers_lost([session.node])

    def _inherit(self, recipients: list[NodeSession]) -> Iterator[None]:
        rules, log = self._rules, self._log
        reclaims = [(session, session.take_reclaim()) for session in recipients]
        yield from reclaiming.inherit_dead_letters(rules, log)
        for session, reclaim in reclaims:
            yield from reclaiming.inherit_held(rules, log, session.deliveries, reclaim.held)
            rules.inherit_loans(reclaim.borrowed)
        for session, reclaim in reclaims:
            for settlement in reclaim.settlements:
                # An earlier one is in the log, where a later one may have replaced its headers.
                if settlement.headers and settlement.number > session.last_settlement:
                    add_headers(self._leader.writer, settlement.ids, settlement.headers)
                    yield
                if settlement.outcome in (ACK, REJECT):
                    yield from reclaiming.inherit_settled(
                        rules, log, settlement.ids, settlement.outcome
                    )
        for session, reclaim in reclaims:
            for settlement in reclaim.settlements:
                if settlement.number > session.last_settlement:
                    if settlement.outcome == REQUEUE:
                        yield from reclaiming.inherit_settled(rules, log, settlement.ids, REQUEUE)
                    session.last_settlement = settlement.number
                    self._write_recipient(session)
            self.release_if_idle(session)
        self.awaits_reclaims = False
        # Also for the messages that the last leader had not committed.
        self._await_commit(synced=False)

    def _then_notify(self, steps: Iterator[None]) -> Iterator[None]:
        for _ in steps:
            yield
            if self._closed:
                return
        self.is_busy = False
        self._review_absences()
        self._on_change()

    def _write_recipient(self, session: NodeSession) -> None:
        marks = self._log.deliveries.marks
        recipients = {
            node: recipient for node, recipient in marks.recipients.items() if node != session.node
        }
        if session.is_recipient:
            recipients[session.node] = Recipient(
                session.boot, session.claim_id, session.last_settlement
            )
        self._leader.writer.set_marks(replace(marks, recipients=recipients))

    def _await_commit(self, synced: bool) -> None:
        self._commits_awaited += 1
        if synced:
            self._leader.after_sync(self._committed)
        else:
            self._leader.after_commit(self._committed)

    def _committed(self) -> None:
        self._commits_awaited -= 1
        self._on_change()
