"""A queue on its leader: serves every node's session, its own node's among them."""

from collections.abc import Callable
from typing import Final, final

from warrenmq.catalog.queue_settings import QueueSettings
from warrenmq.catalog.records import Queue
from warrenmq.forwarding.control import (
    Answer,
    Attach,
    Attached,
    Cancel,
    Cancelled,
    Confirm,
    Consume,
    Consuming,
    Credit,
    Detached,
    Get,
    Inspect,
    Publish,
    Purge,
    Revoke,
    Settle,
    Sync,
)
from warrenmq.forwarding.dead_letters import DeadLetters, Post
from warrenmq.forwarding.delays import Delays, dated
from warrenmq.forwarding.lifetime import Lifetime
from warrenmq.forwarding.session import Session
from warrenmq.log.log_records import Mark
from warrenmq.log.ranges import ids_in
from warrenmq.members.peers import Peers
from warrenmq.queues.control import QueueStatus
from warrenmq.queues.rules import QueueRules
from warrenmq.replication.leader import Leader
from warrenmq.replication.outbox import Outbox
from warrenmq.runtime import Runtime, Timer

# A get or a count waits for earlier publishes to commit, but not on a queue that cannot commit.
PATIENCE_MS: Final = 3_000
# How long a new message outlives its TTL for a consumer that must first be asked for credit.
OFFER_MS: Final = 50
_TIMER_MAX_MS: Final = 60_000


@final
class ServedQueue:
    def __init__(
        self,
        runtime: Runtime,
        peers: Peers,
        outbox: Outbox,
        post: Post,
        queue: Queue,
        settings: QueueSettings,
        leader: Leader,
    ) -> None:
        self._runtime = runtime
        self._clock = runtime.clock
        self._outbox = outbox
        self.queue = queue
        self._leader = leader
        self._rules = QueueRules(leader.journal, settings, queue)
        self._dead_letters = DeadLetters(post, queue, leader.log, self._rules, self._dispatch_soon)
        self._delays: Delays | None = None
        if queue.delays:
            self._delays = Delays(post, queue, leader.journal, self._rules, self._dispatch_soon)
        self.lifetime = Lifetime(post, peers, queue, leader, self._rules)
        self._sessions: dict[str, Session] = {}
        self._deferred = False
        self._wake_timer: Timer | None = None
        self._wake_ms = 0
        self._offer_timer_set = False
        self._closed = False
        leader.on_progress = self._committed
        self._dispatch_soon()

    def configure(self, settings: QueueSettings) -> None:
        if settings != self._rules.settings:
            if settings.expires_ms != self._rules.settings.expires_ms:
                self.lifetime.renew()
            self._rules.configure(settings)
            self.lifetime.check()
            self._dispatch_soon()

    def receive(self, node: str, number: int, item: object) -> None:
        session = self._sessions.get(node)
        if isinstance(item, Attach):
            self._attach(node, number, item)
        elif session is None or session.number != number:
            return
        elif self.lifetime.is_deleting:
            # Nobody may be told that the queue is there for them while it is on its way out.
            self._hold(node, number, item)
        elif isinstance(item, Publish):
            self._publish(session, item)
        elif isinstance(item, Settle):
            self._rules.settle(session.holder, item.ids, item.outcome)
            self._dispatch_soon()
        elif isinstance(item, Credit):
            session.credit(item)
            self._dispatch_soon()
        else:
            self._serve(session, item)

    def status(self) -> QueueStatus:
        backlog = self._rules.backlog
        feeds = self._leader.feeds.values()
        return QueueStatus(
            ready=backlog.ready(),
            unacked=sum([other.holder.count() for other in self._sessions.values()]),
            consumers=self._rules.consumers.count(),
            ready_bytes=backlog.ready_bytes(),
            body_bytes=self._leader.log.body_bytes,
            catching_up={feed.node: feed.lacking() for feed in feeds if not feed.is_whole()},
            lag_bytes={feed.node: feed.lag_bytes for feed in feeds},
            ram_bytes=self._leader.log.messages.weight,
            active_consumers=self._rules.consumers.active_tags(),
            dead_letters=self._rules.dying.count + self._rules.dying.in_flight,
        )

    def end_session(self, node: str) -> None:
        session = self._sessions.pop(node, None)
        if session is not None:
            had_consumers = session.close()
            self._rules.requeue_all(session.holder)
            if had_consumers:
                self.lifetime.consumers_lost([node])
            self._dispatch_soon()

    def close(self) -> None:
        self._closed = self._dead_letters.closed = True
        if self._delays is not None:
            self._delays.closed = True
        self.lifetime.close()
        if self._wake_timer is not None:
            self._wake_timer.cancel()
        for session in self._sessions.values():
            session.send(Detached())
            session.is_open = False
        self._sessions = {}

    def _hold(self, node: str, number: int, item: object) -> None:
        self.lifetime.if_spared(lambda: self.receive(node, number, item))

    def _attach(self, node: str, number: int, attach: Attach) -> None:
        if attach.epoch != self._leader.placement.epoch:
            self._outbox.send(node, self.queue.id, number, Detached())
            return
        self.end_session(node)
        rotation = self._rules.consumers
        session = Session(self._outbox, self.queue.id, rotation, node, attach.boot, number)
        self._sessions[node] = session
        session.send(Attached())

    def _publish(self, session: Session, publish: Publish) -> None:
        leader = self._leader
        mark = leader.log.marks.get(session.node)
        if mark is None or mark.boot != session.boot:
            mark = Mark(session.boot, 0, {})
        if publish.shipment <= mark.shipment:
            refused = mark.refused.get(publish.shipment, [])
        else:
            messages, wall_ms = publish.parcel.messages, self._clock.wall_ms()
            if self._delays is not None:
                messages = [dated(message, wall_ms) for message in messages]
            refused = self._rules.admit(messages, publish.resent, wall_ms)
            outcomes = {n: ranges for n, ranges in mark.refused.items() if n >= publish.oldest}
            if refused:
                outcomes[publish.shipment] = refused
                if self._rules.settings.overflow == "reject-publish-dlx":
                    for position in ids_in(refused):
                        self._dead_letters.send_refused(messages[position])
            leader.journal.mark(session.node, Mark(session.boot, publish.shipment, outcomes))
        confirm = Confirm(publish.shipment, refused)
        leader.after_commit(lambda: session.send(confirm))

    def _serve(self, session: Session, item: object) -> None:
        if isinstance(item, Get):
            self._when_current(session, lambda: self._get(session, item.request))
        elif isinstance(item, Inspect):
            if item.renew:
                self.lifetime.renew()
            self._when_current(
                session, lambda: session.send(Answer(item.request, 0, self.status()))
            )
        elif isinstance(item, Purge):
            self._when_current(session, lambda: self._purge(session, item.request))
        elif isinstance(item, Sync):
            self._leader.after_commit(lambda: session.send(Answer(item.request)), True)
        elif isinstance(item, Consume):
            accepted = session.add_consumer(item.consumer, item.options)
            if accepted and self.queue.auto_delete:
                self._leader.journal.note_consumer()
            session.send(Consuming(item.consumer, accepted))
        elif isinstance(item, Revoke):
            session.revoke(item.consumer)
        elif isinstance(item, Cancel):
            session.remove_consumer(item.consumer)
            self.lifetime.consumer_cancelled(lambda: session.send(Cancelled(item.consumer)))
            self._dispatch_soon()

    def _when_current(self, session: Session, action: Callable[[], None]) -> None:
        """Run `action` on a queue that shows everything that reached the leader before."""
        timers: list[Timer] = []
        waiting = [action]

        def proceed() -> None:
            for timer in timers:
                timer.cancel()
            if waiting and session.is_open:
                self._dispatch()
                waiting.pop()()

        if not self._leader.is_all_committed():
            timers.append(self._clock.call_later(PATIENCE_MS, proceed))
        self._leader.after_commit(proceed)

    def _get(self, session: Session, request: int) -> None:
        self.lifetime.renew()
        answer = Answer(request)
        if self._may_deliver() and self._rules.fetch(session.holder, self._clock.wall_ms()):
            answer.delivery = session.take_deliveries()
            answer.count = self._rules.backlog.ready()
        elif self._leader.log.damaged:
            # This leader is about to step down, and the next will be asked.
            return
        elif self._may_deliver() and self._rules.is_turn_spent():
            self._get_next_turn(session, request)
            return
        session.send(answer)
        self._dispatch_soon()

    def _get_next_turn(self, session: Session, request: int) -> None:
        self._runtime.defer(lambda: self._serve(session, Get(request)))

    def _purge(self, session: Session, request: int) -> None:
        answer = Answer(request, self._rules.purge())
        self._leader.after_commit(lambda: session.send(answer), True)

    def _may_deliver(self) -> bool:
        return self._leader.may_deliver and not self._leader.log.damaged

    def _committed(self) -> None:
        self._rules.backlog.reveal_committed()
        self._dispatch_soon()

    def _dispatch_soon(self) -> None:
        if not self._deferred:
            self._deferred = True
            self._runtime.defer(self._dispatch_deferred)

    def _dispatch_deferred(self) -> None:
        self._deferred = False
        self._dispatch()

    def _dispatch(self) -> None:
        if self._closed or not self._may_deliver():
            return
        rules = self._rules
        wall_ms = self._clock.wall_ms()
        if self._delays is not None:
            self._wake_at(self._delays.send_due(wall_ms), wall_ms)
            return
        keeps_offering = rules.is_offering() and any(
            s.has_demands() for s in self._sessions.values()
        )
        if rules.dispatch(wall_ms, keeps_offering):
            self._dispatch_soon()
        if keeps_offering and not self._offer_timer_set:
            self._end_offer_later()
        messages_wait = rules.backlog.ready() > 0
        for session in self._sessions.values():
            session.after_dispatch(messages_wait)
        self._wake_at(rules.next_expiry_ms(), wall_ms)
        if rules.dying.count:
            self._dead_letters.send_dying()

    def _wake_at(self, wake_ms: int, wall_ms: int) -> None:
        if wake_ms and (self._wake_timer is None or wake_ms < self._wake_ms):
            if self._wake_timer is not None:
                self._wake_timer.cancel()
            self._wake_ms = wake_ms
            delay_ms = min(max(1, wake_ms - wall_ms), _TIMER_MAX_MS)
            self._wake_timer = self._clock.call_later(delay_ms, self._wake)

    def _end_offer_later(self) -> None:
        through_id: int = self._rules.backlog.visible_id

        def end_offer() -> None:
            self._offer_timer_set = False
            self._rules.end_offer(through_id)
            self._dispatch_soon()

        self._offer_timer_set = True
        self._clock.call_later(OFFER_MS, end_offer)

    def _wake(self) -> None:
        self._wake_timer = None
        self._dispatch_soon()
