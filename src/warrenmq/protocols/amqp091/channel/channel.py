"""One channel: its parts, whether it can take a frame now, and how it ends."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Final, final

from mypy_extensions import i64, trait

from warrenmq.core.broker.countdown import Countdown
from warrenmq.core.broker.principal import AnswerPending
from warrenmq.core.broker.producer import Producer
from warrenmq.core.broker.requester import pass_on, when_authorized
from warrenmq.core.broker.throttle import AUTHORIZING
from warrenmq.core.broker.used_queues import UsedQueues
from warrenmq.core.broker.work import QUEUE_COST, ChannelWork
from warrenmq.core.errors import BrokerError, NotFoundError
from warrenmq.core.forwarding.proxy.consuming import REQUEUE
from warrenmq.protocols.amqp091.channel.consumers import Consumers
from warrenmq.protocols.amqp091.channel.content import Content
from warrenmq.protocols.amqp091.channel.publishing import Publishing
from warrenmq.protocols.amqp091.channel.transactions import ChannelTransaction
from warrenmq.protocols.amqp091.codec.methods import NO_METHOD
from warrenmq.protocols.amqp091.connection.context import ConnectionContext

# How long a close waits for the cluster to take in what the client did. A failover fits in this;
# after it, the client is answered and the work goes on without it.
CLOSE_PATIENCE_MS: Final = 5_000


@trait
class ChannelHost:
    def channel_failed(self, channel: "Channel", error: Exception, method: i64) -> None:
        raise NotImplementedError

    def channel_resumed(self, channel: "Channel") -> None:
        """The channel has stopped waiting, so the frames that it holds may go on."""
        raise NotImplementedError

    def channel_closed(self, channel: "Channel") -> None:
        """The client closed the channel, and that is now complete."""
        raise NotImplementedError


@final
class Channel:
    """An AMQP channel. It is the `Requester` of what it asks of its session."""

    def __init__(self, host: ChannelHost, context: ConnectionContext, number: i64) -> None:
        self.traffic = context.session.open_channel()
        self._host = host
        self.context = context
        self.session = context.session
        self._unsent = context.outbox.unsent
        self.number = number
        self.used = UsedQueues(context.session.broker)
        self.work = ChannelWork(context.work)
        self.consumers = Consumers(context, number, self.traffic, self.work, self._timed_out)
        producer = Producer(context.intake, context.throttle, self.used, self.work)
        self.publishing = Publishing(context, number, self.consumers, producer)
        self.is_open = True
        # Whether a method waits on the cluster. Later frames are held, as (type, payload).
        self.is_waiting = False
        self.held: deque[tuple[int, bytes]] = deque()
        # The message whose frames are arriving.
        self.content: Content | None = None
        # The method being handled, which a close names as its cause.
        self.method: i64 = NO_METHOD
        # What the empty queue name stands for.
        self.last_queue = ""
        # Whether the client's own close crossed the one that we sent.
        self.close_crossed = False
        context.events.channel_opened(number)

    def is_ready(self) -> bool:
        """Whether the next frame starts a method, and that method can be handled now."""
        return self.is_open and not self.is_waiting and self.content is None

    def reply(self, method: i64, arguments: bytes = b"", nowait: bool = False) -> None:
        if not nowait:
            self.context.outbox.method(self.number, method, arguments)

    def queue_named(self, name: str) -> str:
        if not name and not self.last_queue:
            raise NotFoundError("no previously declared queue")
        return name or self.last_queue

    def settle(self, tag: i64, multiple: bool, outcome: i64) -> None:
        """basic.ack, basic.nack and basic.reject."""
        self._unsent.is_reader = True
        unacked = self.consumers.unacked
        transaction = self.publishing.transaction
        if transaction is not None:
            for delivery in unacked.take_through(tag) if multiple else [unacked.take_one(tag)]:
                transaction.settlements.append((delivery, outcome))
        elif multiple:
            unacked.settle_through(tag, outcome)
        else:
            unacked.settle(unacked.take_one(tag), outcome)

    def roll_back(self) -> None:
        transaction = self.publishing.transaction
        if transaction is not None:
            self.consumers.unacked.put_back([delivery for delivery, _ in transaction.settlements])
            self.publishing.transaction = ChannelTransaction()
            self.context.intake.end_transaction(transaction.weight)

    def hold_frames(self) -> None:
        """Until the answer to a `wait`."""
        self.is_waiting = True
        self.consumers.hold_notices()

    def wait(
        self,
        then: Callable[[Any], None],
        on_error: Callable[[BrokerError], None] | None = None,
        if_closed: Callable[[Any], None] | None = None,
    ) -> Callable[[Any], None]:
        """Hold back later frames, and return the callback that takes the cluster's answer.

        The answer goes to `then`, at the end of its batch rather than from inside the cluster's
        code. An error closes the channel unless there is `on_error`. Either may wait again.
        """
        self.hold_frames()

        def resume(answer: Any) -> None:
            if not self.is_open:
                if if_closed is not None and not isinstance(answer, BrokerError):
                    if_closed(answer)
                return
            self.is_waiting = False
            try:
                pass_on(answer, then, on_error)
            except Exception as error:
                self._host.channel_failed(self, error, self.method)
            if not self.is_waiting:
                self.consumers.release_notices()
                self._host.channel_resumed(self)

        return lambda answer: self.context.runtime.defer(lambda: resume(answer))

    def retry(self, pending: AnswerPending, request: Callable[[], None]) -> None:
        """Make a request again once its permission is known. The client is not read meanwhile."""
        context = self.context
        resume = self.wait(lambda _: when_authorized(self, request))

        def answered() -> None:
            resume(None)
            context.throttle.release(AUTHORIZING)

        context.throttle.hold(AUTHORIZING)
        pending.wait(lambda: context.runtime.run(answered))

    def close(self) -> None:
        """As the client asked: its host is told once the queues have caught up."""

        def finish(_: object) -> None:
            self.abort()
            self._host.channel_closed(self)

        countdown = Countdown(self.wait(finish, on_error=finish))
        self.consumers.stop()
        self.work.run(self._leave(countdown))

    def abort(self) -> None:
        """End at once. The channel sends nothing more."""
        if not self.is_open:
            return
        self.is_open = False
        self.is_waiting = False
        self.consumers.stop()
        self.work.run(self._give_back(None))
        content, self.content = self.content, None
        if content is not None:
            content.end()
            self.context.intake.after_body(0)
        if self.publishing.confirms is not None:
            self.publishing.confirms.close()
        self.session.close_channel(self.traffic)
        self.context.events.channel_closed(self.number)

    def _leave(self, countdown: Countdown) -> Iterator[int]:
        yield from self._give_back(countdown)
        yield from self.used.sync(countdown)
        countdown.start_with_patience(self.context.runtime, CLOSE_PATIENCE_MS)

    def _give_back(self, countdown: Countdown | None) -> Iterator[int]:
        # Consumers first, or the requeued messages would come straight back to them.
        yield from self.consumers.cancel_all(countdown)
        self.roll_back()
        unacked = self.consumers.unacked
        if unacked.count != 0:
            yield from unacked.settle_each(unacked.take_through(0), REQUEUE)
            yield QUEUE_COST

    def _timed_out(self, error: BrokerError) -> None:
        self._host.channel_failed(self, error, NO_METHOD)
        self._host.channel_resumed(self)
