"""Hands a client's routed messages to their queues, in order, and paces that client."""

from collections.abc import Iterator
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.broker.intake import Intake
from warrenmq.core.broker.throttle import FANNING_OUT, Throttle
from warrenmq.core.broker.used_queues import UsedQueues
from warrenmq.core.broker.work import QUEUE_COST, ChannelWork
from warrenmq.core.forwarding.proxy.handle import QueueHandle
from warrenmq.core.forwarding.proxy.publishing import Publisher
from warrenmq.core.message.message import Message

# A message for up to this many queues is handed to them at once.
DIRECT_QUEUES_MAX: Final = 16
# A channel that has this much waiting to be handed over is not read until all of it has been.
FANOUT_COST_MAX: Final = 256 * 1024
FANOUT_MAX_BYTES: Final = 1024 * 1024
# One read may address thousands of queues, and each costs far more than a message.
BATCHES_PER_TURN: Final = 256


@final
class Producer:
    """The publishing side of one channel. A message for many queues takes several turns."""

    def __init__(
        self, intake: Intake, throttle: Throttle, used: UsedQueues, work: ChannelWork
    ) -> None:
        self._intake = intake
        self._throttle = throttle
        self._used = used
        self._work = work
        self._fanout: _Fanout | None = None
        self._fanout_cost: i64 = 0
        self._fanout_weight: i64 = 0
        self._batches: i64 = 0

    def send(
        self, message: Message, handles: list[QueueHandle], publisher: Publisher, tag: i64
    ) -> None:
        """Each queue confirms `tag` to `publisher`, unless it is 0."""
        if len(handles) > DIRECT_QUEUES_MAX or self._work.pending != 0:
            self._fan_out(message, handles, publisher, tag)
        else:
            for handle in handles:
                self.hand_over(handle, message, publisher, tag)

    def hand_over(
        self, handle: QueueHandle, message: Message, publisher: Publisher, tag: i64
    ) -> None:
        """At once: for a caller that is itself a step of the channel's work."""
        self._used.note(handle).publish += 1
        if handle.is_idle():
            self._batches += 1
            if self._batches % BATCHES_PER_TURN == 0:
                self._throttle.skip_turn()
        handle.publish(message, publisher, tag)
        if handle.congested:
            self._intake.wait_for(handle)

    def _fan_out(
        self, message: Message, handles: list[QueueHandle], publisher: Publisher, tag: i64
    ) -> None:
        fanout = self._fanout
        if fanout is None or not fanout.takes(handles):
            is_first = fanout is None
            fanout = self._fanout = _Fanout(handles, publisher)
            self._work.run_soon(fanout.steps(self._intake, self._used))
            if is_first:
                self._work.when_done(self._fanned_out)
        self._fanout_cost += fanout.add(message, handles, tag)
        self._fanout_weight += message.weight
        if self._is_fanout_full():
            self._throttle.hold(FANNING_OUT)

    def _fanned_out(self, _: None) -> None:
        if self._is_fanout_full():
            self._throttle.release(FANNING_OUT)
        self._fanout = None
        self._fanout_cost = self._fanout_weight = 0

    def _is_fanout_full(self) -> bool:
        return self._fanout_cost > FANOUT_COST_MAX or self._fanout_weight > FANOUT_MAX_BYTES


@final
class _Fanout:
    """A run of messages with the same queues. Each queue gets them all together, as one batch."""

    def __init__(self, handles: list[QueueHandle], publisher: Publisher) -> None:
        self._handles = handles
        self._publisher = publisher
        self._messages: list[Message] = []
        self._tags: list[int] = []
        self._is_started = False

    def takes(self, handles: list[QueueHandle]) -> bool:
        return not self._is_started and (handles is self._handles or handles == self._handles)

    def add(self, message: Message, handles: list[QueueHandle], tag: i64) -> i64:
        """Returns what the message has cost and will cost."""
        is_routed_anew = handles is not self._handles or not self._messages
        self._messages.append(message)
        self._tags.append(tag)
        return len(handles) * (QUEUE_COST if is_routed_anew else 1)

    def steps(self, intake: Intake, used: UsedQueues) -> Iterator[int]:
        self._is_started = True
        for handle in self._handles:
            self._hand_over(handle, intake, used)
            yield QUEUE_COST + len(self._messages)
        self._messages.clear()

    def _hand_over(self, handle: QueueHandle, intake: Intake, used: UsedQueues) -> None:
        used.note(handle).publish += len(self._messages)
        for index, message in enumerate(self._messages):
            handle.publish(message, self._publisher, self._tags[index])
            if handle.congested:
                intake.wait_for(handle)
