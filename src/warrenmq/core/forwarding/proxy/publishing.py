"""A node's unconfirmed publishes to one queue, in numbered batches."""

from collections import deque
from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from warrenmq.core.forwarding.control import NumberedMessages, Publish
from warrenmq.core.log.message_batch import MessageBatch
from warrenmq.core.log.ranges import ids_in
from warrenmq.core.message.message import Message

# Publishers wait above this much, until half has been confirmed. It covers several fsyncs.
WINDOW_BYTES: Final = 4 * 1024 * 1024
# While a node has this much unconfirmed over all queues, publishers wait after every batch.
NODE_WINDOW_BYTES: Final = 64 * 1024 * 1024


@mypyc_attr(allow_interpreted_subclasses=True)
class Publisher:
    def confirm(self, tag: i64, accepted: bool) -> None:
        """Called once for each publish that has a tag, never from within the publish."""
        raise NotImplementedError


@final
class _NoConfirms(Publisher):
    def confirm(self, tag: i64, accepted: bool) -> None:
        """Never called, as messages published without confirms have no tag."""


NO_CONFIRMS: Final = _NoConfirms()


@final
class PublishBatch:
    """The messages that one batch of input published to a queue, sent and confirmed as one."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.messages: list[Message] = []
        self.weight: i64 = 0
        # For the messages that have a tag.
        self.positions: list[int] = []
        self.publishers: list[Publisher] = []
        self.tags: list[int] = []
        # The epoch of the leader that it was first sent to.
        self.first_epoch = 0
        # The positions of messages that the queue may have had before, as ranges.
        self.repeats: list[int] | None = None
        self.only_if_room = False
        # If so, all its messages are of that one publisher.
        self.numbered: NumberedMessages | None = None

    def add(self, message: Message, publisher: Publisher, tag: i64) -> None:
        if tag:
            self.positions.append(len(self.messages))
            self.publishers.append(publisher)
            self.tags.append(tag)
        self.messages.append(message)
        self.weight += message.weight

    def flag_last_as_repeat(self) -> None:
        if self.repeats is None:
            self.repeats = []
        self.repeats += [len(self.messages) - 1, len(self.messages)]

    def confirm(self, accepted: bool, refused: list[int]) -> None:
        exceptions = set(ids_in(refused)) if refused else None
        for index in range(len(self.tags)):
            excepted = exceptions is not None and self.positions[index] in exceptions
            self.publishers[index].confirm(self.tags[index], accepted and not excepted)


@final
class UnconfirmedTotal:
    """The weight of all of a node's sealed batches."""

    def __init__(self) -> None:
        self.weight: i64 = 0


@final
class Unconfirmed:
    def __init__(self, total: UnconfirmedTotal, first_number: int) -> None:
        self._total = total
        self.open = PublishBatch(first_number)
        self.sealed: deque[PublishBatch] = deque()
        self._sealed_weight: i64 = 0

    def weight(self) -> i64:
        return self._sealed_weight + self.open.weight

    def is_full(self) -> bool:
        return self.weight() > WINDOW_BYTES or self._total.weight > NODE_WINDOW_BYTES

    def seal(self) -> PublishBatch | None:
        batch = self.open
        if not batch.messages:
            return None
        self.open = PublishBatch(batch.number + 1)
        self.sealed.append(batch)
        self._sealed_weight += batch.weight
        self._total.weight += batch.weight
        return batch

    def publish_for(self, batch: PublishBatch, epoch: int) -> Publish:
        resent = batch.first_epoch != 0 or batch.repeats is not None
        batch.first_epoch = batch.first_epoch or epoch
        oldest, message_batch = self.sealed[0].number, MessageBatch(batch.messages)
        return Publish(
            batch.number,
            oldest,
            resent,
            message_batch,
            batch.first_epoch,
            batch.repeats,
            batch.only_if_room,
            batch.numbered,
        )

    def confirm_oldest(self, accepted: bool, refused: list[int]) -> None:
        batch = self.sealed.popleft()
        self._sealed_weight -= batch.weight
        self._total.weight -= batch.weight
        batch.confirm(accepted, refused)

    def confirm_all(self, accepted: bool) -> None:
        self.seal()
        for _ in range(len(self.sealed)):
            self.confirm_oldest(accepted, [])
