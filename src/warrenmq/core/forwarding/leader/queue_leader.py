"""A queue on its leader: takes each node's publishes, settlements and requests."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Final, final

from msgspec.structs import replace

from warrenmq.core.catalog.actors import INTERNAL
from warrenmq.core.catalog.kinds import DELAY, HISTORY
from warrenmq.core.catalog.queue_settings import QueueSettings
from warrenmq.core.catalog.records import Queue
from warrenmq.core.forwarding.control import (
    Answer,
    Attach,
    AwaitIdleness,
    Backup,
    Browse,
    Cancel,
    Cancelled,
    Confirm,
    Consume,
    Consuming,
    Credit,
    Detached,
    GetRequest,
    Inspect,
    Pick,
    Publish,
    Purge,
    ReplayHistory,
    Request,
    Revoke,
    Settle,
    Sync,
)
from warrenmq.core.forwarding.delayed.dispatcher import DelayDispatcher
from warrenmq.core.forwarding.leader.browsing import BrowseRequests
from warrenmq.core.forwarding.leader.condition import condition_of
from warrenmq.core.forwarding.leader.context import LeaderContext
from warrenmq.core.forwarding.leader.dispatcher import Dispatcher
from warrenmq.core.forwarding.leader.lifetime import Lifetime
from warrenmq.core.forwarding.leader.once import admit_once
from warrenmq.core.forwarding.leader.recent_history import HistoryDispatcher, HistoryReplay
from warrenmq.core.forwarding.leader.session import NodeSession
from warrenmq.core.forwarding.leader.sessions import NodeSessions
from warrenmq.core.log.queue_log import EPOCH_SHIFT
from warrenmq.core.log.ranges import ids_in
from warrenmq.core.log.records import ProducerSequence
from warrenmq.core.queues.ages import MessageAges
from warrenmq.core.queues.control import QueueCondition, QueueStatus
from warrenmq.core.queues.deaths import DeathCounts
from warrenmq.core.queues.head_timestamp import HeadTimestamp
from warrenmq.core.queues.rules import QueueRules
from warrenmq.core.replication.leader import LogLeader
from warrenmq.core.runtime import Timer

if TYPE_CHECKING:
    from warrenmq.core.forwarding.leader.backups import BackupRequests

# A get or a count waits for earlier publishes to commit, but not on a queue that cannot commit.
PATIENCE_MS: Final = 3_000
# A get that has found a message waits this much longer for the commit that lets it out, which
# outlasts the removal of a stalled mirror. Only then is it told that there is none.
GET_PATIENCE_MS: Final = 10_000

_DISPATCHERS: Final = {DELAY: DelayDispatcher, HISTORY: HistoryDispatcher}


@final
class QueueLeader:
    """Joins the nodes' sessions to the queue's rules, and answers once the log has committed."""

    def __init__(
        self,
        context: LeaderContext,
        queue: Queue,
        settings: QueueSettings,
        leader: LogLeader,
    ) -> None:
        self.runtime = leader.runtime
        self._context = context
        self.queue = queue
        self._leader = leader
        # What an exchange's own queue lets go of is no loss.
        deaths = DeathCounts() if queue.kind.is_hidden else context.deaths
        rules = self._rules = QueueRules(leader.writer, settings, queue, self._after_mark, deaths)
        self.lifetime = Lifetime(context, queue, leader, rules, self._resume_serving)
        self._sessions = NodeSessions(
            context, leader, rules, self._resume_serving, self.lifetime.consumers_lost
        )
        # What has arrived and may not be served yet, with its node and session.
        self._postponed: list[tuple[str, int, object]] = []
        # Those being served now, which a fault may leave unanswered.
        self._replaying: list[tuple[str, int, object]] = []
        self._postpones_publishes = False
        self._head_timestamp = HeadTimestamp(leader.log.messages)
        self._ages = MessageAges(leader.writer, leader.runtime.clock)
        self._last_rank = leader.placement.epoch << EPOCH_SHIFT
        dispatcher = _DISPATCHERS.get(queue.kind, Dispatcher)
        self._dispatcher = dispatcher(context, queue, leader, rules, self._sessions)
        self._backups: BackupRequests | None = None
        leader.on_progress = self._committed

    def start(self, nodes: list[str]) -> None:
        """`nodes` may have had consumers with an earlier leader."""
        self.lifetime.consumers_lost(nodes)
        self._sessions.take_over()

    def configure(self, settings: QueueSettings) -> None:
        if settings != self._rules.settings:
            if settings.expires_ms != self._rules.settings.expires_ms:
                self.lifetime.renew()
            self._rules.configure(settings)
            self.lifetime.check()
            self._dispatcher.soon()

    def receive(self, node: str, number: int, item: object) -> None:
        if self._must_postpone(item):
            self._postponed.append((node, number, item))
            self._postpones_publishes |= isinstance(item, Publish)
        else:
            self._take_in(node, number, item)

    def ready(self) -> int:
        return self._rules.backlog.ready()

    def unacked(self) -> int:
        return sum([other.deliveries.count() for other in self._sessions.by_node.values()])

    def status(self) -> QueueStatus:
        backlog = self._rules.backlog
        senders = self._leader.senders.values()
        capacity = self._dispatcher.capacity.share(self.runtime.clock.now_ms())
        return QueueStatus(
            ready=backlog.ready(),
            unacked=self.unacked(),
            consumers=self._rules.consumers.count(),
            ready_bytes=backlog.ready_bytes(),
            body_bytes=self._leader.log.body_bytes,
            catching_up={
                sender.node: sender.lacking() for sender in senders if not sender.is_whole()
            },
            lag_bytes={sender.node: sender.lag_bytes for sender in senders},
            ram_bytes=self._leader.log.messages.weight,
            active_consumers=self._rules.consumers.active_tags(),
            dead_letters=self._rules.dead_letters.count + self._rules.dead_letters.in_flight,
            head_timestamp=self._head_timestamp.of(backlog.next_id()),
            capacity=capacity if self._rules.consumers.count() else 0.0,
            oldest_age_ms=self._ages.oldest_ms(),
        )

    def condition(self) -> QueueCondition:
        parts = (self._leader, self._rules, self._sessions, self._dispatcher, self._ages)
        return condition_of(self.queue.name, self.status(), *parts)

    def link_changed(self, node: str) -> None:
        self._forget_postponed(node)
        self._sessions.link_changed(node)
        self._dispatcher.check_idleness()

    def close(self) -> None:
        self._dispatcher.close()
        self.lifetime.close()
        self._sessions.close()
        if self._backups is not None:
            self._backups.close()
        for node, number, item in self._replaying + self._postponed:
            if isinstance(item, Attach):
                self._context.outbox.send(node, self.queue.id, number, Detached())
        self._postponed = []

    def _must_postpone(self, item: object) -> bool:
        sessions = self._sessions
        if not (
            self._postponed
            or sessions.awaits_reclaims
            or sessions.is_busy
            or self.lifetime.is_deleting
        ):
            return False
        if isinstance(item, Attach):
            return sessions.is_busy
        if isinstance(item, Publish) and not self.lifetime.is_deleting:
            # A limit cannot be judged before it is known what is held.
            may_refuse = item.only_if_room or self._rules.settings.overflow != "drop-head"
            return self._postpones_publishes or may_refuse
        return True

    def _forget_postponed(self, node: str) -> None:
        if self._postponed:
            self._postponed = [each for each in self._postponed if each[0] != node]

    def _serve_postponed(self) -> None:
        self._replaying, self._postponed = self._postponed, []
        self._postpones_publishes = False
        for node, number, item in self._replaying:
            self.receive(node, number, item)
        self._replaying = []
        if not (self._postponed or self._sessions.awaits_reclaims):
            self.lifetime.start()

    def _take_in(self, node: str, number: int, item: object) -> None:
        session = self._sessions.by_node.get(node)
        # `isinstance` is slow to say no to a struct.
        if type(item) is Attach:
            if item.epoch == self._leader.placement.epoch:
                self._forget_postponed(node)
                self._sessions.attach(node, number, item)
            else:
                self._context.outbox.send(node, self.queue.id, number, Detached())
        elif session is None or session.number != number or not session.is_open:
            return
        elif type(item) is Publish:
            self._publish(session, item)
        elif type(item) is Settle:
            self._sessions.settle(session, item)
            self._dispatcher.soon_unless_idle()
        elif type(item) is Credit:
            session.credit(item)
            self._dispatcher.soon_unless_idle()
        else:
            self._serve(session, item)

    def _publish(self, session: NodeSession, publish: Publish) -> None:
        leader, sequence = self._leader, publish.sequence
        known = leader.log.sequences.get(session.node)
        if known is None or known.boot != session.boot:
            known = ProducerSequence(session.boot, 0, {})
        if sequence <= known.sequence:
            refused = known.refused.get(sequence, [])
        else:
            wall_ms = self.runtime.wall_ms()
            messages = self._dispatcher.on_arrival(publish.message_batch.messages, wall_ms)
            repeats, only_if_room = self._repeats_in(publish), publish.only_if_room
            if publish.numbered is None:
                refused = self._rules.admit(messages, repeats, wall_ms, only_if_room)
            else:
                numbered = publish.numbered
                refused = admit_once(leader.writer, self._rules, numbered, messages, wall_ms)
            outcomes = {n: ranges for n, ranges in known.refused.items() if n >= publish.oldest}
            if refused:
                outcomes[sequence] = refused
                if self._rules.settings.overflow == "reject-publish-dlx" and not only_if_room:
                    for position in ids_in(refused):
                        self._dispatcher.dead_letter_sender.send_refused(messages[position])
            leader.writer.note_sequence(
                session.node, ProducerSequence(session.boot, sequence, outcomes)
            )
        confirm = Confirm(sequence, refused)
        leader.after_commit(lambda: session.send(confirm))

    def _repeats_in(self, publish: Publish) -> list[int] | None:
        """A batch that a whole log lacks was never committed, so nobody has seen it."""
        if not publish.resent:
            return None
        gap_epoch = self._leader.log.deliveries.marks.gap_epoch
        # Release 0.1.0 gives no epoch, and does not tell a resent batch from a repeated letter.
        if publish.first_epoch < max(1, gap_epoch):
            return [0, len(publish.message_batch.messages)]
        return publish.repeats

    def _serve(self, session: NodeSession, item: object) -> None:
        if isinstance(item, GetRequest):
            self.lifetime.renew()
            self._when_current(session, lambda committed: self._get(session, item, committed))
        elif isinstance(item, Inspect):
            if item.renew:
                self.lifetime.renew()
            self._when_current(session, lambda _: self._inspect(session, item))
        elif isinstance(item, Purge):
            self._when_current(session, lambda _: self._purge(session, item))
        elif isinstance(item, Sync):
            self._leader.after_commit(lambda: session.send(Answer(item.request)), True)
        elif isinstance(item, ReplayHistory):
            self._when_current(session, lambda _: self._replay_history(session, item))
        elif isinstance(item, Browse):
            self._browsing(session).search(item)
        elif isinstance(item, Pick):
            self._when_current(
                session, lambda committed: self._pick(session, item, committed), GET_PATIENCE_MS
            )
        elif isinstance(item, AwaitIdleness):
            self._dispatcher.idleness().wait(session, item)
        elif isinstance(item, Consume):
            self._consume(session, item)
        elif isinstance(item, Backup):
            self._serve_backup(session, item)
        elif isinstance(item, Revoke):
            session.revoke(item.consumer)
        elif isinstance(item, Cancel):
            session.remove_consumer(item.consumer)
            self._sessions.release_if_idle(session)
            self.lifetime.consumer_cancelled(lambda: session.send(Cancelled(item.consumer)))
            self._dispatcher.soon()

    def _inspect(self, session: NodeSession, inspect: Inspect) -> None:
        if self.lifetime.is_deleting:
            self._serve_again(session, inspect)
            return
        status = self.status()
        if_empty, if_unused = inspect.delete_if_empty, inspect.delete_if_unused
        if if_empty and not self._leader.is_all_committed():
            # Those that are yet to be confirmed count too.
            held = self._leader.log.messages.count - status.unacked - status.dead_letters
            status = replace(status, ready=max(status.ready, held))
        session.send(Answer(inspect.request, 0, status))
        is_needed = (if_empty and status.ready != 0) or (if_unused and status.consumers != 0)
        if (if_empty or if_unused) and not is_needed:
            self.lifetime.delete_now(inspect.actor or INTERNAL)

    def _replay_history(self, session: NodeSession, replay: ReplayHistory) -> None:
        HistoryReplay(self._context, self._leader, self._rules, session, replay).send_window()

    def _browsing(self, session: NodeSession) -> BrowseRequests:
        return BrowseRequests(self.queue, self._leader, self._rules, self._sessions, session)

    def _serve_backup(self, session: NodeSession, backup: Backup) -> None:
        from warrenmq.core.forwarding.leader import backups

        if self._backups is None:
            catalog = self._context.catalog
            self._backups = backups.BackupRequests(catalog, self.queue, self._leader, self._rules)
        self._backups.serve(session, backup)

    def _pick(self, session: NodeSession, pick: Pick, is_committing: bool) -> None:
        if self.lifetime.is_deleting or not self._browsing(session).pick(pick, is_committing):
            self._serve_again(session, pick)

    def _consume(self, session: NodeSession, consume: Consume) -> None:
        if not self._rules.consumers.admits(consume.options):
            session.send(Consuming(consume.consumer, False))
            return
        self._sessions.add_recipient(session)
        self._last_rank += 1
        session.add_consumer(consume.consumer, consume.options, self._last_rank)
        if self.queue.auto_delete:
            self._leader.writer.note_consumer()
        accepted = Consuming(consume.consumer, True, self._last_rank)
        self._rules.mark_head(self.runtime.wall_ms())
        is_sole = consume.options.exclusive or self._rules.settings.single_active_consumer
        if is_sole or self.queue.partitions:
            # Once that is committed, its place outlasts a failover, and partitions start level.
            self._when_current(session, lambda _: session.send(accepted))
        else:
            session.send(accepted)

    def _when_current(
        self, session: NodeSession, action: Callable[[bool], None], patience_ms: int = PATIENCE_MS
    ) -> None:
        """Run `action` on a queue that shows everything that reached the leader before.

        It is told False if that could not be committed in time.
        """
        timers: list[Timer] = []
        waiting = [action]

        def proceed(committed: bool) -> None:
            for timer in timers:
                timer.cancel()
            if waiting and session.is_open:
                self._dispatcher.now()
                waiting.pop()(committed)

        if not self._leader.is_all_committed():
            timers.append(self.runtime.call_later(patience_ms, lambda: proceed(False)))
        self._leader.after_commit(lambda: proceed(True))

    def _get(
        self, session: NodeSession, get: GetRequest, is_committing: bool, may_wait: bool = True
    ) -> None:
        rules, sessions = self._rules, self._sessions
        if self._leader.log.damaged:
            # This leader is about to step down, and the next will be asked.
            return
        if self.lifetime.is_deleting:
            self._serve_again(session, get)
            return
        answer = Answer(get.request)
        if self._leader.may_deliver and rules.backlog.ready():
            session.lingers = True
            if not sessions.is_busy:
                sessions.add_recipient(session)
                rules.mark_head(self.runtime.wall_ms())
            if sessions.may_deliver() and rules.fetch(session.deliveries, self.runtime.wall_ms()):
                answer.delivery = session.take_deliveries()
                answer.count = rules.backlog.ready()
            elif not sessions.may_deliver() or rules.awaits_mark:
                if is_committing:
                    self._serve_again(session, get)
                    return
                if may_wait:
                    self._when_current(
                        session, lambda done: self._get(session, get, done, False), GET_PATIENCE_MS
                    )
                    return
            elif rules.is_turn_spent():
                self._serve_again(session, get)
                return
            if not sessions.is_busy:
                sessions.release_if_idle(session)
        session.send(answer)
        self._dispatcher.soon()

    def _serve_again(self, session: NodeSession, request: Request) -> None:
        def serve() -> None:
            if session.is_open:
                self.receive(session.node, session.number, request)

        self.runtime.defer(serve)

    def _purge(self, session: NodeSession, purge: Purge) -> None:
        if self._sessions.is_busy:
            self._serve_again(session, purge)
        else:
            self._sessions.run(self._purge_steps(session, purge.request))

    def _purge_steps(self, session: NodeSession, request: int) -> Iterator[None]:
        stuck = self._dispatcher.dead_letter_sender.stuck()
        answer = Answer(request, self._rules.backlog.ready() + stuck)
        yield from self._rules.purge()
        if stuck:
            yield from self._dispatcher.dead_letter_sender.drop_all()
        self._leader.after_commit(lambda: session.send(answer), True)

    def _after_mark(self, action: Callable[[], None]) -> None:
        self._leader.after_commit(action)
        self._leader.after_commit(self._dispatcher.soon)

    def _resume_serving(self) -> None:
        if self.queue.auto_delete and self._rules.consumers.count():
            # They may have been reclaimed from a leader that restarted, and so forgot them.
            self._leader.writer.note_consumer()
        if self._postponed:
            self.runtime.defer(self._serve_postponed)
        elif not self._sessions.awaits_reclaims:
            self.lifetime.start()
        self._dispatcher.soon()

    def _committed(self) -> None:
        self._rules.backlog.reveal_committed()
        self._dispatcher.soon()
