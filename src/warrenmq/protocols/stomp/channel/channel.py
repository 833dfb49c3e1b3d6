"""Hands each frame to the part that it concerns, and winds those parts up at the end."""

from collections.abc import Callable, Iterator
from typing import final

from warrenmq.core.broker.countdown import Countdown
from warrenmq.protocols.stomp.channel.context import CHANNEL, CLOSE_PATIENCE_MS, ChannelContext
from warrenmq.protocols.stomp.channel.publishing import Publishing
from warrenmq.protocols.stomp.channel.settling import Settling
from warrenmq.protocols.stomp.channel.subscribing import Subscribing
from warrenmq.protocols.stomp.channel.subscriptions import Subscriptions
from warrenmq.protocols.stomp.channel.transactions import Transactions
from warrenmq.protocols.stomp.codec.errors import StompError, shown
from warrenmq.protocols.stomp.codec.frames import Frame


@final
class Channel:
    def __init__(self, context: ChannelContext) -> None:
        self.context = context
        self.subscriptions = Subscriptions(context)
        self.transactions = Transactions(context)
        self._subscribing = Subscribing(context, self.subscriptions)
        self.publishing = Publishing(
            context, self.subscriptions, self._subscribing, self.transactions
        )
        self._settling = Settling(context, self.subscriptions, self.transactions)
        context.events.channel_opened(CHANNEL)

    def take(self, frame: Frame, body: bytes) -> bool:
        """False for the frames that concern the connection itself."""
        command = frame.command
        if command == b"SEND":
            self.publishing.send(frame, body)
        elif command == b"ACK" or command == b"NACK":
            self._settling.settle(frame)
        elif command == b"SUBSCRIBE":
            self._subscribing.subscribe(frame)
        elif command == b"UNSUBSCRIBE":
            self._subscribing.unsubscribe(frame)
        elif command == b"BEGIN":
            self.transactions.begin(frame)
        elif command == b"COMMIT":
            self.transactions.commit(frame)
        elif command == b"ABORT":
            self.transactions.abort(frame)
        elif command in (b"DISCONNECT", b"CONNECT", b"STOMP"):
            return False
        else:
            raise StompError("Bad command", f'Could not interpret command "{shown(command)}"\n')
        return True

    def close(self, is_orderly: bool, done: Callable[[], None]) -> None:
        """An orderly end waits until all that the client did is committed."""
        context = self.context

        def free_queues(_: object) -> None:
            context.work.run(self._free_queues(Countdown(lambda _: context.runtime.defer(done))))

        countdown = Countdown(lambda _: context.runtime.defer(lambda: free_queues(None)))
        context.work.run(self._give_back(is_orderly, countdown))

    def _give_back(self, is_orderly: bool, countdown: Countdown) -> Iterator[int]:
        # Subscriptions first, or the requeued messages would come straight back to them.
        ended = self.subscriptions.listed()
        yield from self.subscriptions.cancel_all(countdown if is_orderly else None)
        yield from self.transactions.abort_all()
        for subscription in ended:
            yield from subscription.requeue_all()
        if is_orderly:
            yield from self.context.used.sync(countdown)
        countdown.start_with_patience(self.context.runtime, CLOSE_PATIENCE_MS)

    def _free_queues(self, countdown: Countdown) -> Iterator[int]:
        yield from self.context.session.exclusive_queues.delete_all(countdown)
        countdown.start_with_patience(self.context.runtime, CLOSE_PATIENCE_MS)
