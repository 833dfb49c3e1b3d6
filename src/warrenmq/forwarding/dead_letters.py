"""Republishes a queue's dead letters. Each leaves its queue only once it is confirmed elsewhere."""

from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from warrenmq.amqp.message import Message
from warrenmq.catalog.draft import Changes
from warrenmq.catalog.records import Queue
from warrenmq.catalog.state import Catalog
from warrenmq.forwarding.handle import QueueHandle
from warrenmq.forwarding.publishing import Publisher
from warrenmq.log.queue_log import QueueLog
from warrenmq.queues.rules import QueueRules
from warrenmq.routing.dead_letters import Undertaker
from warrenmq.routing.router import Router
from warrenmq.runtime import Clock

IN_FLIGHT_BYTES: Final = 2 * 1024 * 1024
RETRY_MS: Final = 1_000


@final
class Post:
    """How a queue's leader reaches other queues, as dead letters and delayed messages must."""

    def __init__(
        self,
        clock: Clock,
        catalog: Catalog,
        changes: Changes,
        router: Router,
        handle: Callable[[Queue], QueueHandle],
    ) -> None:
        self.clock = clock
        self.catalog = catalog
        self.changes = changes
        self.router = router
        self.handle = handle


@final
class DeadLetters:
    def __init__(
        self,
        post: Post,
        queue: Queue,
        log: QueueLog,
        rules: QueueRules,
        on_room: Callable[[], None],
    ) -> None:
        self.post = post
        self.rules = rules
        self.closed = False
        self._undertaker = Undertaker(post.router, queue)
        # Most letters go where the last one went, at the same time.
        self._queues: list[Queue] = []
        self._handles: list[QueueHandle] = []
        self._wall_ms = 0
        self._log = log
        self._on_room = on_room
        self._in_flight: i64 = 0
        self._retries: list[Callable[[], None]] = []

    def send_dying(self) -> None:
        self._wall_ms = self.post.clock.wall_ms()
        dying = self.rules.dying
        while dying.count and self._in_flight < IN_FLIGHT_BYTES:
            message_id, reason = dying.pop()
            message = self._log.messages.get(message_id)
            # Without its message the log is damaged, and the next leader has the letter again.
            if message is not None:
                self._in_flight += message.weight
                _Letter(self, message_id, reason, message).route()

    def send_refused(self, message: Message) -> None:
        """For `reject-publish-dlx`. The publisher is told no, so nothing is promised for it."""
        self._wall_ms = self.post.clock.wall_ms()
        letter, targets = self.address(message, "maxlen")
        for handle in targets:
            if not handle.congested:
                handle.publish(letter, _NOBODY, 0)

    def address(self, message: Message, reason: str) -> tuple[Message, list[QueueHandle]]:
        letter, queues = self._undertaker.prepare(
            self.rules.settings, message, reason, self._wall_ms
        )
        if queues is not self._queues:
            self._queues, self._handles = queues, [self.post.handle(queue) for queue in queues]
        return letter, self._handles

    def finished(self, message_id: i64, original: Message) -> None:
        self._in_flight -= original.weight
        self.rules.bury(message_id, original.size)
        self._on_room()

    def retry_later(self, action: Callable[[], None]) -> None:
        if not self._retries:
            self.post.clock.call_later(RETRY_MS, self._retry)
        self._retries.append(action)

    def _retry(self) -> None:
        retries, self._retries = self._retries, []
        if not self.closed:
            for action in retries:
                action()


@final
class _Letter(Publisher):
    def __init__(self, sender: DeadLetters, message_id: i64, reason: str, message: Message) -> None:
        self._sender = sender
        self._id = message_id
        self._reason = reason
        self._original = self._message = message
        self._targets: list[QueueHandle] = []
        self._unconfirmed = 0
        # An earlier leader may have sent it without living to settle it.
        self._may_repeat = sender.rules.is_doubtful(message_id)

    def route(self) -> None:
        sender = self._sender
        letter, self._targets = sender.address(self._original, self._reason)
        settings = sender.rules.settings
        if self._targets:
            self._message = letter
            self._unconfirmed = len(self._targets)
            for index in range(len(self._targets)):
                self._publish(index + 1)
        elif settings.dead_letter_exchange is not None and (
            settings.dead_letter_at_least_once or not sender.post.changes.is_current()
        ):
            # The missing binding may yet be made, or be one that this node has not heard of.
            sender.retry_later(self.route)
        else:
            sender.finished(self._id, self._original)

    def confirm(self, tag: i64, accepted: bool) -> None:
        sender = self._sender
        if sender.closed:
            return
        insists = sender.rules.settings.dead_letter_at_least_once
        if not accepted and (insists or self._targets[tag - 1].is_unavailable()):
            self._may_repeat |= self._targets[tag - 1].is_unavailable()
            sender.retry_later(lambda: self._publish(tag))
            return
        self._unconfirmed -= 1
        if not self._unconfirmed:
            sender.finished(self._id, self._original)

    def _publish(self, tag: i64) -> None:
        target = self._targets[tag - 1]
        target.publish(self._message, self, tag)
        if self._may_repeat:
            target.flag_as_repeat()


@final
class _Nobody(Publisher):
    def confirm(self, tag: i64, accepted: bool) -> None:
        pass


_NOBODY: Final = _Nobody()
