"""A consumer that takes a stream's messages one by one, as from a queue."""

import logging
from collections import deque
from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.catalog.parts import title_of
from warrenmq.core.catalog.records import Queue
from warrenmq.core.forwarding.proxy.consuming import UNLIMITED, Receipt, Subscriber, Subscription
from warrenmq.core.forwarding.streams.control import StreamCursor
from warrenmq.core.forwarding.streams.holdings import ChunkHolder, ChunkHoldings
from warrenmq.core.forwarding.streams.reader import ChunkSink, NodeReaders, StreamReader
from warrenmq.core.message.amqp10.decoder import MessageDecoder
from warrenmq.core.message.message import OVERHEAD_BYTES, Message, join_address
from warrenmq.core.queues.rules import RELEASE
from warrenmq.core.runtime import Deferred
from warrenmq.core.streams.chunks import Chunk
from warrenmq.core.streams.entries import ChunkMessages
from warrenmq.core.streams.starts import OFFSET, StreamStart

# A consumer reads this much of the log at once, or one larger chunk.
AHEAD_BYTES: Final = 64 * 1024
_MESSAGES_PER_STEP: Final = 256
# Unpacking this much counts as a message.
_UNPACKED_PER_MESSAGE: Final = 1024
# What one sub-batch counts as at most, so that the step which unpacks it also delivers from it.
_UNPACKING_MAX: Final = 192

logger = logging.getLogger(__name__)


@final
class StreamSubscription(Subscription):
    """Settling changes nothing in a stream. It only gives the consumer's credit back."""

    def __init__(
        self,
        readers: NodeReaders,
        holdings: ChunkHoldings,
        number: int,
        queue: Queue,
        subscriber: Subscriber,
        start: StreamStart,
    ) -> None:
        super().__init__()
        self._attachment = readers.attachment
        self._queue = queue
        self._address = join_address(b"", queue.name.encode())
        self._subscriber = subscriber
        self._first_offset: i64 = start.value if start.kind == OFFSET else 0
        self._decoder = MessageDecoder()
        self._chunks: deque[Chunk] = deque()
        self._ahead_bytes: i64 = 0
        self._messages: ChunkMessages | None = None
        self._next: Message | None = None
        self._holdings = holdings
        self._holder = _Shedder(self)
        # Where the read began that it holds. The reader is paused until all of that has gone.
        self._place: StreamCursor | None = None
        # It has dropped what it held, and reads that again only when it can deliver.
        self._has_shed = False
        # How many more messages this step may look at.
        self._allowance: i64 = 0
        self._is_paused = False
        self._is_over = False
        self._on_demand = self._wanted = self._lending = False
        self._on_exhausted: list[Callable[[], None]] = []
        self._pump = Deferred(readers.runtime, self._deliver)
        self.reader = StreamReader(readers, number, _Feeder(self), start)
        self.reader.step_bytes = AHEAD_BYTES
        self.reader.credit = UNLIMITED

    def redirect(self, subscriber: Subscriber) -> None:
        self._subscriber = subscriber

    def set_credit(self, credit: i64) -> None:
        self.credit = credit
        self._pump.request()

    def set_on_demand(self, on: bool) -> None:
        self._on_demand = on
        self._wanted = self._lending = False
        self.set_credit(0)

    def lend(self, credit: i64) -> None:
        self._wanted, self._lending = False, True
        self.set_credit(credit)

    def when_exhausted(self, action: Callable[[], None]) -> None:
        self._on_exhausted.append(action)
        self._pump.request()

    def pause(self) -> None:
        self._is_paused = True

    def resume(self) -> None:
        self._is_paused = False
        self._pump.request()

    def cancel(self, done: Callable[[], None]) -> None:
        self._close()
        done()

    def add(self, chunk: Chunk) -> None:
        self._chunks.append(chunk)
        self._ahead_bytes += len(chunk.data) + OVERHEAD_BYTES

    def hold(self, place: StreamCursor) -> None:
        self._place = place
        self.reader.pause()
        # The stream may grow meanwhile.
        self.reader.is_at_end = False
        self._holdings.note(self._holder, self._held_bytes(), False)
        if self._holdings.trim():
            self._pump.request()
        else:
            self._deliver()

    def shed(self) -> None:
        place, messages = self._place, self._messages
        assert place is not None
        if messages is None:
            offset: i64 = self._chunks[0].first_offset
        else:
            offset = messages.offset if self._next is None else messages.offset - 1
        self._first_offset = max(self._first_offset, offset)
        self.reader.rewind(place, self._first_offset)
        self._has_shed = True
        self._drop_all()

    def look_again(self) -> None:
        self._pump.request()

    def end(self) -> None:
        if not self._is_over:
            self._close()
            self._subscriber.cancelled()

    def _close(self) -> None:
        self._is_over = True
        self.credit = 0
        self.reader.close()
        self._drop_all()
        self._holdings.note(self._holder, 0, False)

    def _drop_all(self) -> None:
        self._chunks.clear()
        self._ahead_bytes = 0
        self._messages = None
        self._next = None

    def _held_bytes(self) -> i64:
        size, messages, message = self._ahead_bytes, self._messages, self._next
        if messages is not None:
            size += messages.held_bytes()
        if message is not None:
            size += message.weight
        return size

    def _has_more(self) -> bool:
        return self._has_shed or self._peek() is not None

    def _deliver(self) -> None:
        self._allowance = _MESSAGES_PER_STEP
        room: i64 = 0
        if self.credit > 0 and not self._is_paused and self._has_more():
            room = self._subscriber.window_bytes()
        if room > 0:
            self._has_shed = False
        while room > 0 and self.credit > 0 and not self._is_paused:
            message = self._peek()
            if message is None:
                break
            receipt = Receipt(self._attachment, 0)
            self.credit -= 1
            self._subscriber.deliver(message, receipt, False)
            if receipt.outcome == RELEASE:
                break
            self._next = None
            room -= message.weight
            if room <= 0:
                self._pump.request()
        self._report()
        size = self._held_bytes()
        self._holdings.note(self._holder, size, True)
        if size != 0:
            self._holdings.trim()
        elif not self._has_shed:
            self.reader.resume()

    def _report(self) -> None:
        if self._is_over or not (self._on_demand or self._lending or self._on_exhausted):
            return
        has_more = self._has_more()
        is_dry = not has_more and self._allowance > 0 and self.reader.is_at_end
        if self.credit <= 0 or is_dry:
            if self._lending:
                self.credit, self._lending = 0, False
                self._subscriber.credit_returned()
            actions, self._on_exhausted = self._on_exhausted, []
            for action in actions:
                action()
        if has_more and self._on_demand and not (self._wanted or self._lending):
            self._wanted = True
            self._subscriber.credit_wanted()

    def _peek(self) -> Message | None:
        """The next message that the consumer wants, if one is at hand."""
        while self._next is None and not self._is_over:
            messages = self._messages
            if self._allowance <= 0:
                self._pump.request()
                break
            if messages is not None:
                self._allowance -= 1
                self._decode_from(messages)
            elif self._chunks:
                chunk = self._chunks.popleft()
                self._ahead_bytes -= len(chunk.data) + OVERHEAD_BYTES
                self._messages = ChunkMessages(chunk, self._first_offset)
            else:
                break
        return self._next

    def _decode_from(self, messages: ChunkMessages) -> None:
        offset, unpacked_bytes = messages.offset, messages.unpacked_bytes
        try:
            entry = messages.take()
            # In one step, or a consumer that sheds after each would never get past them.
            while entry is not None and offset < self._first_offset:
                offset = messages.offset
                entry = messages.take()
        except ValueError as error:
            title = title_of(self._queue)
            logger.warning("%s: a consumer is cancelled at offset %d: %s", title, offset, error)
            self.end()
            return
        cost: i64 = (messages.unpacked_bytes - unpacked_bytes) // _UNPACKED_PER_MESSAGE
        self._allowance -= cost if cost < _UNPACKING_MAX else _UNPACKING_MAX
        if entry is None:
            self._messages = None
        else:
            message = self._decoder.from_stream(entry, self._address, offset)
            if self._subscriber.accepts(message):
                self._next = message


@final
class _Feeder(ChunkSink):
    def __init__(self, subscription: StreamSubscription) -> None:
        self._subscription = subscription

    def take(self, chunk: Chunk) -> None:
        self._subscription.add(chunk)

    def took_from(self, place: StreamCursor) -> None:
        self._subscription.hold(place)

    def ended(self) -> None:
        self._subscription.end()

    def reached_end(self) -> None:
        self._subscription.look_again()


@final
class _Shedder(ChunkHolder):
    def __init__(self, subscription: StreamSubscription) -> None:
        self._subscription = subscription

    def shed(self) -> None:
        self._subscription.shed()
