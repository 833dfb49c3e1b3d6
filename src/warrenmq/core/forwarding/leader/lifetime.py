"""A queue's deletion of itself, by auto-delete or `x-expires`."""

from collections.abc import Callable
from typing import Final, final

from warrenmq.core.catalog.actors import INTERNAL, Actor
from warrenmq.core.catalog.commands.topology import DeleteQueue
from warrenmq.core.catalog.records import Queue
from warrenmq.core.errors import BrokerError, OutcomeUnknownError
from warrenmq.core.forwarding.leader.context import LeaderContext
from warrenmq.core.members.commands import Barrier
from warrenmq.core.queues.control import QueueStatus
from warrenmq.core.queues.rules import QueueRules
from warrenmq.core.replication.leader import LogLeader
from warrenmq.core.replication.succession import is_gone
from warrenmq.core.runtime import Timer

# Consumers that lost their session, to a failover or a broken link, have this long to return,
# and as long as their node's clients would wait if a node is silent.
RETURN_WITHIN_MS: Final = 1_000
SILENCE_MAX_MS: Final = 15_000
_FENCE_AGAIN_MS: Final = 100
_TIMER_MAX_MS: Final = 3_600_000


@final
class Lifetime:
    def __init__(
        self,
        context: LeaderContext,
        queue: Queue,
        leader: LogLeader,
        rules: QueueRules,
        on_kept: Callable[[], None],
    ) -> None:
        self._context = context
        self._clock = leader.runtime.clock
        self._runtime = leader.runtime
        self._peers = context.peers
        self._queue = queue
        self._leader = leader
        self._rules = rules
        self._used_at_ms = self._clock.now_ms()
        self._kept_until_ms = 0
        self._awaited_nodes: list[str] = []
        self._timer: Timer | None = None
        self.is_deleting = False
        # Until a new leader serves requests, it cannot tell whether the queue is in use.
        self._has_started = False
        self._on_kept = on_kept
        self._closed = False

    def start(self) -> None:
        if not self._has_started:
            self._has_started = True
            self.check()

    def renew(self) -> None:
        self._used_at_ms = self._clock.now_ms()

    def consumers_lost(self, nodes: list[str]) -> None:
        """Consumers on `nodes` may have gone without being cancelled."""
        self.renew()
        self._kept_until_ms = self._used_at_ms + RETURN_WITHIN_MS
        self._awaited_nodes = sorted({*self._awaited_nodes, *nodes})
        self.check()

    def consumer_cancelled(self, done: Callable[[], None]) -> None:
        """`done` waits for an auto-delete, so that the name is free when the client hears."""
        self.renew()
        self.check(done)

    def check(self, done: Callable[[], None] | None = None) -> None:
        self._cancel_timer()
        wait_ms = self._time_left_ms()
        if wait_ms is not None and wait_ms <= 0:
            if self._queue.partitions:
                self._delete_if_all_unused(done)
            else:
                self._delete(done)
            return
        if wait_ms is not None:
            self._timer = self._runtime.call_later(min(wait_ms, _TIMER_MAX_MS), self.check)
        if done is not None:
            done()

    def delete_now(self, actor: Actor) -> None:
        if not (self._closed or self.is_deleting):
            self._delete(None, actor)

    def close(self) -> None:
        self._closed = True
        self._cancel_timer()

    def _time_left_ms(self) -> int | None:
        """None while the queue is not on its way to deletion."""
        if not self._has_started or self._closed or self.is_deleting:
            return None
        if self._rules.consumers.count():
            return None
        # The first partition is told of every consumer, declare and get, and decides for all.
        if self._queue.partition:
            return None
        expires_ms = self._rules.settings.expires_ms
        if self._queue.auto_delete and self._leader.log.had_consumers:
            expires_ms = 0
        if expires_ms is None:
            return None
        now_ms = self._clock.now_ms()
        peers = self._peers
        self._awaited_nodes = [
            node
            for node in self._awaited_nodes
            if not is_gone(peers, node, SILENCE_MAX_MS)
            and (now_ms < self._kept_until_ms or not peers.is_up(node))
        ]
        if not all(peers.is_up(node) for node in self._awaited_nodes):
            self._kept_until_ms = now_ms + 2 * RETURN_WITHIN_MS
            return RETURN_WITHIN_MS
        kept_until_ms = self._kept_until_ms if self._awaited_nodes else 0
        return max(self._used_at_ms + expires_ms, kept_until_ms) - now_ms

    def _delete_if_all_unused(self, done: Callable[[], None] | None) -> None:
        """A consumer that cannot reach this partition may still be working on the others."""

        def answered(status: QueueStatus | BrokerError) -> None:
            if isinstance(status, QueueStatus):
                if status.consumers:
                    self.renew()
                elif not status.partitions_down and self._is_due():
                    self._delete(done)
                    return
            self._check_again_soon()
            if done is not None:
                done()

        self._context.handle(self._queue).inspect(answered)

    def _is_due(self) -> bool:
        wait_ms = self._time_left_ms()
        return wait_ms is not None and wait_ms <= 0

    def _check_again_soon(self) -> None:
        if not self._closed:
            self._cancel_timer()
            self._timer = self._runtime.call_later(RETURN_WITHIN_MS, self.check)

    def _delete(self, done: Callable[[], None] | None, actor: Actor = INTERNAL) -> None:
        def answered(error: BrokerError | None) -> None:
            if done is not None:
                done()
            if isinstance(error, OutcomeUnknownError):
                self._fence()
            else:
                self._deletion_over()

        self.is_deleting = True
        # A leader that has been replaced without knowing it sees no consumers either.
        deletion = DeleteQueue(self._queue.id, self._leader.placement.version)
        self._context.changes.submit(deletion, answered, actor)

    def _fence(self) -> None:
        """The deletion may still commit until a later change has, so nobody is served till then."""

        def answered(error: BrokerError | None) -> None:
            if error is None:
                self._deletion_over()
            elif not self._closed:
                self._runtime.call_later(_FENCE_AGAIN_MS, self._fence)

        if not self._closed:
            self._context.changes.submit(Barrier(), answered)

    def _deletion_over(self) -> None:
        self.is_deleting = False
        self._check_again_soon()
        self._on_kept()

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
