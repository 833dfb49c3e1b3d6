"""Republishes a queue's dead letters. Each leaves its queue only once it is confirmed elsewhere."""

from collections.abc import Callable, Iterator
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.catalog.records import Queue
from warrenmq.core.forwarding.leader.context import LeaderContext
from warrenmq.core.forwarding.proxy.handle import QueueHandle
from warrenmq.core.forwarding.proxy.publishing import NO_CONFIRMS, Publisher
from warrenmq.core.message.message import Message
from warrenmq.core.queues.annotations import as_dead_letter
from warrenmq.core.queues.rules import DROPS_PER_TURN, STEP_MESSAGES, QueueRules
from warrenmq.core.replication.leader import LogLeader
from warrenmq.core.routing.dead_letters import DeadLetterBuilder
from warrenmq.core.routing.taps import DEAD_LETTER

IN_FLIGHT_BYTES: Final = 2 * 1024 * 1024
RETRY_MS: Final = 1_000


@final
class DeadLetterSender:
    def __init__(
        self,
        context: LeaderContext,
        queue: Queue,
        leader: LogLeader,
        rules: QueueRules,
        on_room: Callable[[], None],
    ) -> None:
        self.context = context
        self.rules = rules
        self.closed = False
        self._vhost = queue.vhost
        self._builder = DeadLetterBuilder(context.router, queue)
        # Most letters go where the last one went, at the same time.
        self._queues: list[Queue] = []
        self._handles: list[QueueHandle] = []
        self._wall_ms = 0
        self._runtime = leader.runtime
        self._leader = leader
        self._on_room = on_room
        self.in_flight: dict[int, Message] = {}
        self._in_flight_bytes: i64 = 0
        # How many deaths have been written to the log, and how many are committed.
        self._written: i64 = 0
        self._committed: i64 = 0
        self._retries: list[Callable[[], None]] = []
        # Whether a letter has had to be tried again since all were last gone.
        self._is_stuck = False

    def send_pending(self) -> bool:
        """Returns whether more could be sent at once.

        A death is committed first, so the next leader knows which letters may have been sent.
        """
        self._wall_ms = self._runtime.clock.wall_ms()
        pending = self.rules.dead_letters
        if self._written < pending.added:
            self._await_commit(pending.added)
        # Over 10,000 small letters fit in flight.
        left: i64 = DROPS_PER_TURN
        while pending.popped() < self._committed and self._in_flight_bytes < IN_FLIGHT_BYTES:
            if left == 0 or not self._leader.log.messages.is_readable(pending.oldest_id()):
                return True
            left -= 1
            is_inherited = pending.popped() < pending.inherited
            message_id, reason = pending.pop()
            message = self._leader.log.messages.get(message_id)
            # Without its message the log is damaged, and the next leader has the letter again.
            if message is not None:
                self.in_flight[message_id] = message
                self._in_flight_bytes += message.weight
                may_repeat = is_inherited or self.rules.precedes_gap(message_id)
                message = as_dead_letter(self._leader.log, message_id, message)
                _DeadLetter(self, message_id, reason, message, may_repeat).route()
        return False

    def stuck(self) -> int:
        """How many letters wait behind a target that refuses them, is down or does not exist."""
        pending = self.rules.dead_letters
        waiting = pending.count + len(self.in_flight)
        has_inherited = pending.added - waiting < pending.inherited
        return waiting if self._is_stuck or has_inherited else 0

    def drop_all(self) -> Iterator[None]:
        pending = self.rules.dead_letters
        self._retries = []
        self._is_stuck = False
        for message_id in list(self.in_flight):
            self.finished(message_id)
        while pending.count:
            # They are not read, so each counts as average.
            share = pending.body_bytes // pending.count
            self.rules.remove_dead_letter(pending.pop()[0], share)
            if pending.count % STEP_MESSAGES == 1:
                yield

    def send_refused(self, message: Message) -> None:
        """For `reject-publish-dlx`. The publisher is told no, so nothing is promised for it."""
        self._wall_ms = self._runtime.clock.wall_ms()
        self.rules.deaths["maxlen"] += 1
        letter, targets = self.address(message, "maxlen")
        for handle in targets:
            if not handle.congested:
                handle.publish(letter, NO_CONFIRMS, 0)

    def address(self, message: Message, reason: str) -> tuple[Message, list[QueueHandle]]:
        letter, queues = self._builder.prepare(self.rules.settings, message, reason, self._wall_ms)
        if queues is not self._queues:
            self._queues, self._handles = queues, [self.context.handle(queue) for queue in queues]
        router = self.context.router
        if router.taps.is_any_on and self.rules.settings.dead_letter_exchange is not None:
            router.show_to_taps(DEAD_LETTER, self._vhost, letter, queues)
        return letter, self._handles

    def finished(self, message_id: i64) -> None:
        original = self.in_flight.pop(message_id)
        self._in_flight_bytes -= original.weight
        self._is_stuck = self._is_stuck and bool(self.in_flight)
        self.rules.remove_dead_letter(message_id, original.size)
        self._on_room()

    def retry_later(self, action: Callable[[], None]) -> None:
        if not self._retries:
            self._runtime.call_later(RETRY_MS, self._retry)
        self._retries.append(action)
        self._is_stuck = True

    def _await_commit(self, added: int) -> None:
        def committed() -> None:
            self._committed = added
            self._on_room()

        self._written = added
        self._leader.after_commit(committed)

    def _retry(self) -> None:
        retries, self._retries = self._retries, []
        if not self.closed:
            for action in retries:
                action()


@final
class _DeadLetter(Publisher):
    def __init__(
        self,
        sender: DeadLetterSender,
        message_id: i64,
        reason: str,
        message: Message,
        may_repeat: bool,
    ) -> None:
        self._sender = sender
        self._id = message_id
        self._reason = reason
        self._original = message
        self._targets: list[QueueHandle] = []
        self._unconfirmed = 0
        self._must_retry = False
        # The ids of the queues that need not be tried again.
        self._reached: list[int] | None = None
        # An earlier leader may have sent it without living to settle it.
        self._may_repeat = may_repeat

    def route(self) -> None:
        sender = self._sender
        letter, targets = sender.address(self._original, self._reason)
        if self._reached:
            targets = [target for target in targets if target.queue.id not in self._reached]
        self._targets = targets
        self._must_retry = False
        settings = sender.rules.settings
        if targets:
            self._unconfirmed = len(targets)
            for index, target in enumerate(targets):
                target.publish(letter, self, index + 1)
                if self._may_repeat:
                    target.flag_as_repeat()
        elif self._reached:
            sender.finished(self._id)
        elif settings.dead_letter_exchange is not None and (
            settings.dead_letter_at_least_once or not sender.context.changes.is_current()
        ):
            # The missing binding may yet be made, or be one that this node has not heard of.
            sender.retry_later(self.route)
        else:
            sender.finished(self._id)

    def confirm(self, tag: i64, accepted: bool) -> None:
        sender = self._sender
        if sender.closed or self._id not in sender.in_flight:
            return
        insists = sender.rules.settings.dead_letter_at_least_once
        target = self._targets[tag - 1]
        # A queue that has been deleted confirms whatever it is sent.
        queue_id = target.queue.id
        is_gone = insists and queue_id >= 0 and queue_id not in sender.context.catalog.placements
        if is_gone or (not accepted and (insists or target.is_unavailable())):
            self._may_repeat |= target.is_unavailable()
            self._must_retry = True
        elif self._unconfirmed > 1 or self._must_retry:
            self._reached = [*(self._reached or []), target.queue.id]
        self._unconfirmed -= 1
        if self._unconfirmed:
            return
        if self._must_retry:
            # Its bindings, or the queue's policy, may be different by then.
            sender.retry_later(self.route)
            return
        if insists:
            sender.rules.deaths["confirmed"] += 1
        sender.finished(self._id)
