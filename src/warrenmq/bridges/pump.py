"""Moves messages from a source to a sink, and acknowledges each once the sink has it.

Nothing here waits. A read or a dispatch passes its messages straight through, and each end
gathers what a turn has given it into one write or one batch.
"""

from collections import deque
from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from warrenmq.bridges.position import StreamPosition
from warrenmq.core.forwarding.proxy.consuming import UNLIMITED, Receipt
from warrenmq.core.message.message import NO_TTL, Message, split_address

# Above this much taken and not confirmed, the source is paused until half of it has been.
HELD_MAX_BYTES: Final = 4 * 1024 * 1024
# A refused message is tried again after the first, and then at doubling intervals.
RETRY_MIN_MS: Final = 10
RETRY_MAX_MS: Final = 1_000
NACKED: Final = "the destination refuses a message, as a full or unavailable queue does"

# Is told whether the message was redelivered. None skips it.
Rewrite = Callable[[Message, bool], Message | None]


def no_queue_at(address: bytes) -> str:
    return f"the destination has no queue '{split_address(address)[1].decode(errors='replace')}'"


def rewritten(message: Message, address: bytes, properties: bytes) -> Message:
    """A copy for a sink, which reads the properties itself."""
    return Message(address, properties, message.body, False, 0, NO_TTL, b"", message.origin)


@final
class Transit:
    """A message that has left its source, and is not yet acknowledged there."""

    def __init__(self, message: Message, tag: i64, receipt: Receipt | None) -> None:
        self.message = message
        # Where it is published.
        self.address = message.address
        self.weight: i64 = message.weight
        # The source's. Tags rise in the order of delivery.
        self.tag = tag
        self.receipt = receipt
        # The sink's: how many queues have yet to answer, and whether one has refused.
        self.answers_due: i64 = 0
        self.is_refused = False


@mypyc_attr(allow_interpreted_subclasses=True)
class MessageSource:
    """A consumer, in any protocol. It gives each delivery to `Pump.take`."""

    def __init__(self) -> None:
        self.pump: Pump | None = None

    def ack(self, transit: Transit) -> None:
        raise NotImplementedError

    def set_paused(self, is_paused: bool) -> None:
        """What is already on its way may still arrive."""
        raise NotImplementedError


@mypyc_attr(allow_interpreted_subclasses=True)
class MessageSink:
    """A publisher, in any protocol. It calls `Pump.drain` when it is ready again."""

    def __init__(self) -> None:
        self.pump: Pump | None = None

    def is_ready(self) -> bool:
        raise NotImplementedError

    def obstacle(self) -> str:
        """The alarm that holds it, if one does."""
        raise NotImplementedError

    def publish(self, transit: Transit, wants_confirm: bool) -> None:
        """Call `Pump.accepted` or `Pump.refused` once: at once, unless a confirm is wanted."""
        raise NotImplementedError


@final
class Pump:
    """One flow of messages.

    A refused message is kept and tried again, and the later ones wait behind it. To requeue it
    would spin, and would count against its queue's delivery limit until that dropped it.
    """

    def __init__(
        self,
        source: MessageSource,
        sink: MessageSink,
        wants_confirms: bool,
        address: bytes | None,
        rewrite: Rewrite | None,
        limit: int | None,
        call_later: Callable[[int, Callable[[], None]], None],
        on_idle: Callable[[], None],
    ) -> None:
        """`on_idle` is called when it takes no more, and nothing is left to wait for."""
        self._source = source
        self._sink = sink
        self._wants_confirms = wants_confirms
        self._address = address
        self._rewrite = rewrite
        self._call_later = call_later
        self._on_idle = on_idle
        self.forwarded: i64 = 0
        # For a source that may be a stream.
        self.position: StreamPosition | None = None
        self._to_take: i64 = UNLIMITED if limit is None else min(limit, UNLIMITED)
        self._waiting: deque[Transit] = deque()
        self._refused: list[Transit] = []
        self._refusal = ""
        self._in_flight: i64 = 0
        # One after a refusal, and one more with each confirm, so a full queue is only probed.
        self._in_flight_max: i64 = UNLIMITED
        self._retry_ms = RETRY_MIN_MS
        self._weight: i64 = 0
        self._is_paused = False
        self._is_draining = False
        self._is_stopped = False
        source.pump = sink.pump = self

    def pending(self) -> int:
        return self._in_flight + len(self._waiting) + len(self._refused)

    def obstacle(self) -> str:
        return self._sink.obstacle() or self._refusal

    def is_idle(self) -> bool:
        if self._is_stopped:
            return self._in_flight == 0
        return self._to_take == 0 and self.pending() == 0

    def stop(self) -> None:
        """Publish nothing more. The source gives back what it is never told to acknowledge."""
        self._is_stopped = True
        self._to_take = 0
        self._waiting.clear()
        self._pace()

    def take(self, transit: Transit, redelivered: bool) -> None:
        if self._to_take == 0:
            return
        self._to_take -= 1
        if self.position is not None:
            self.position.take(transit.tag, transit.message.properties)
        if self._rewrite is not None:
            message = self._rewrite(transit.message, redelivered)
            if message is None:
                self._ack(transit)
                self._report_if_idle()
                return
            transit.message, transit.address = message, message.address
        if self._address is not None:
            transit.address = self._address
        self._weight += transit.weight
        if not self._is_paused and self._may_publish():
            self._in_flight += 1
            self._sink.publish(transit, self._wants_confirms)
            if self._weight > HELD_MAX_BYTES:
                self._pace()
        else:
            self._waiting.append(transit)
            self.drain()

    def drain(self) -> None:
        if self._is_draining:
            return
        self._is_draining = True
        while self._waiting and self._may_publish():
            self._in_flight += 1
            self._sink.publish(self._waiting.popleft(), self._wants_confirms)
        self._is_draining = False
        self._pace()

    def accepted(self, transit: Transit) -> None:
        self._in_flight -= 1
        self._weight -= transit.weight
        self.forwarded += 1
        self._ack(transit)
        if self._in_flight_max != UNLIMITED:
            self._recover()
        if self._is_paused:
            self.drain()
        if self._to_take == 0:
            self._report_if_idle()

    def refused(self, transit: Transit, reason: str) -> None:
        self._in_flight -= 1
        self._refused.append(transit)
        self._refusal = reason
        self._in_flight_max = 1
        self._retry_when_answered()
        self._pace()
        self._report_if_idle()

    def _ack(self, transit: Transit) -> None:
        self._source.ack(transit)
        if self.position is not None:
            self.position.settle(transit.tag)

    def _may_publish(self) -> bool:
        return not self._refused and self._in_flight < self._in_flight_max and self._sink.is_ready()

    def _recover(self) -> None:
        self._retry_ms = RETRY_MIN_MS
        if self._refused:
            self._retry_when_answered()
        else:
            self._refusal = ""
            self._in_flight_max += 1

    def _retry_when_answered(self) -> None:
        if self._in_flight == 0:
            self._call_later(self._retry_ms, self._retry)
            self._retry_ms = min(2 * self._retry_ms, RETRY_MAX_MS)

    def _retry(self) -> None:
        if not self._is_stopped:
            self._waiting.extendleft(sorted(self._refused, key=_tag_of, reverse=True))
            self._refused.clear()
            self.drain()

    def _pace(self) -> None:
        held_max = HELD_MAX_BYTES // 2 if self._is_paused else HELD_MAX_BYTES
        is_behind = len(self._waiting) + len(self._refused) != 0 or self._weight > held_max
        if (is_behind and not self._is_stopped) != self._is_paused:
            self._is_paused = not self._is_paused
            self._source.set_paused(self._is_paused)

    def _report_if_idle(self) -> None:
        if self.is_idle():
            self._on_idle()


def _tag_of(transit: Transit) -> int:
    return transit.tag
