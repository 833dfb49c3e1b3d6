"""Everything that a connection sends, gathered so that its socket is written once per batch."""

from collections.abc import Callable, Iterator
from typing import Final, final

from librt.strings import BytesWriter, write_i64_be, write_u32_be
from mypy_extensions import i64, u8, u32

from warrenmq.core.broker.budget import BudgetRequest
from warrenmq.core.broker.consuming.byte_window import WindowedOutput
from warrenmq.core.broker.output import MEDIUM_MAX_BYTES, READER_AFTER_BYTES
from warrenmq.core.broker.sockets import Socket
from warrenmq.core.broker.throttle import UNREAD, Throttle
from warrenmq.core.broker.work import QUEUE_COST, WorkQueue
from warrenmq.core.message.message import Message
from warrenmq.core.runtime import Deferred, Runtime
from warrenmq.protocols.amqp091.codec.frames import (
    BODY,
    FRAME_END,
    FRAME_MIN_BYTES,
    HEARTBEAT,
    METHOD,
    OVERHEAD,
    begin_frame,
    write_content_header,
    write_frame,
    write_method,
)
from warrenmq.protocols.amqp091.codec.methods import BASIC_DELIVER
from warrenmq.protocols.amqp091.connection.unsent import Unsent

# A batch is written early at this size, so that a slow reader is noticed in the middle of it.
WRITE_AT_BYTES: Final = 256 * 1024
# The most that one connection writes of its backlog in a turn.
WRITE_PER_TURN_BYTES: Final = 2 * 1024 * 1024
# A longer body is not copied: it goes to the socket beside the frames around it.
COPIED_BODY_MAX_BYTES: Final = 16 * 1024
# A longer one is no part of the batch, and is framed as the socket takes it.
BATCHED_BODY_MAX_BYTES: Final = 128 * 1024
# A socket keeps the write that it stalls on. So writes are small once the budget is half used.
SCARCE_WRITE_BYTES: Final = 16 * 1024
# Answers that may pile up for a client that is behind, before we stop taking its requests.
# It is generous, since a client that publishes without reading would then wait for ever.
UNREAD_MAX_BYTES: Final = 32 * 1024 * 1024
# The same while the node's budget is used up.
SCARCE_UNREAD_MAX_BYTES: Final = 16 * 1024

# The method's id, the delivery tag and the redelivered flag.
_DELIVER_FIXED_BYTES: Final = 13
# The same, with the flag `multiple`.
_CONFIRM_BYTES: Final = 13


@final
class Outbox(WindowedOutput):
    def __init__(
        self, runtime: Runtime, socket: Socket, throttle: Throttle, unsent: Unsent, work: WorkQueue
    ) -> None:
        self._runtime = runtime
        self._socket = socket
        self._throttle = throttle
        self._work = work
        self.unsent = unsent
        # The batch: bodies and what came before them, and then the frames since.
        self._parts: list[bytes] = []
        self._parts_bytes: i64 = 0
        self._out = BytesWriter()
        # How much of those is whole methods and messages.
        self._whole: i64 = 0
        self._batch_end = Deferred(runtime, self._end_batch)
        self._last_write: i64 = 0
        self._unread_answers: i64 = 0
        self._on_drained: list[Callable[[], None]] = []
        self._is_closing = False
        self.payload_max: i64 = FRAME_MIN_BYTES - OVERHEAD
        self.is_open = True
        # False once the client has closed: it would throw them away.
        self.takes_deliveries = True
        # Whether the socket has yet to take all that was written to it.
        self.stalled = False
        self.bytes_sent: i64 = 0
        # When the current batch began: dates its deliveries with one look at the clock.
        self.batch_ms: i64 = 0

    def method(self, channel: i64, method: i64, arguments: bytes = b"") -> None:
        self.count_answer(len(arguments) + OVERHEAD)
        write_method(self._out, channel, method, arguments)
        self._written()

    def confirm(self, channel: i64, method: i64, tag: i64, multiple: bool) -> None:
        out = self._out
        self.count_answer(_CONFIRM_BYTES + OVERHEAD)
        begin_frame(out, METHOD, channel, _CONFIRM_BYTES)
        write_u32_be(out, u32(method))
        write_i64_be(out, tag)
        out.append(u8(multiple))
        out.append(FRAME_END)
        self._written()

    def message(self, channel: i64, method: i64, arguments: bytes, message: Message) -> None:
        self.count_answer(message.weight)
        write_method(self._out, channel, method, arguments)
        self._content(channel, message)

    def deliver(
        self, channel: i64, consumer: bytes, tag: i64, redelivered: bool, message: Message
    ) -> None:
        """`consumer` is the consumer tag, already encoded as a short string."""
        out = self._out
        address = message.address
        begin_frame(out, METHOD, channel, _DELIVER_FIXED_BYTES + len(consumer) + len(address))
        write_u32_be(out, u32(BASIC_DELIVER))
        out.write(consumer)
        write_i64_be(out, tag)
        out.append(u8(redelivered))
        out.write(address)
        out.append(FRAME_END)
        self._content(channel, message)

    def heartbeat(self) -> None:
        if not self.stalled:
            write_frame(self._out, HEARTBEAT, 0, b"")
            self._written()
            self.flush()

    def raw(self, data: bytes) -> None:
        self._out.write(data)
        self._written()

    def count_answer(self, size: i64) -> None:
        """For what no window holds back, but only our not reading the client's requests."""
        if self.is_behind():
            self._unread_answers += size
            if self.is_overrun():
                self._throttle.hold(UNREAD)

    def is_behind(self) -> bool:
        return self.stalled or self.unsent.size > WRITE_PER_TURN_BYTES

    def is_overrun(self) -> bool:
        unread = self._unread_answers
        if unread <= SCARCE_UNREAD_MAX_BYTES:
            return False
        is_scarce = not self.unsent.budget_for(0).has_room(0) or (
            unread > MEDIUM_MAX_BYTES and not self.unsent.budget_for(unread).has_room(0)
        )
        return is_scarce or unread > UNREAD_MAX_BYTES

    def is_known_reader(self) -> bool:
        return self.unsent.is_reader

    def unsent_on_node(self) -> i64:
        return self.unsent.budget_for(0).used

    def has_room_for(self, message: Message) -> bool:
        budget = self.unsent.budget_for(message.size)
        return budget.has_room(message.size) or budget.has_body(message.body)

    def request_room(self, size: i64, granted: Callable[[], None]) -> BudgetRequest:
        budget = self.unsent.budget_for(size)
        return budget.request(self.unsent, size, lambda: self._runtime.run(granted))

    def when_drained(self, action: Callable[[], None]) -> None:
        if self.stalled or self.unsent.size != 0:
            self._on_drained.append(action)
        else:
            action()

    def set_stalled(self, stalled: bool) -> None:
        if stalled != self.stalled and (self.is_open or self._is_closing):
            self.stalled = stalled
            self.unsent.set_stalled_on(self._last_write if stalled else 0)
            if not stalled:
                self._defer()

    def flush(self) -> None:
        if len(self._out) == 0:
            return
        if self._parts and self.is_open and not self.stalled and self.unsent.size == 0:
            self._note_write(self._parts_bytes + len(self._out))
            self._socket.writelines(self._take_parts())
            return
        data = self._take_batch()
        if not self.is_open:
            return
        if self.stalled or self.unsent.size != 0:
            self.unsent.add_frames(data)
        else:
            self._write(data)

    def flush_beyond(self, size: i64) -> None:
        if self._parts_bytes + len(self._out) >= size:
            self.flush()

    def drop_unfinished(self) -> None:
        """After a fault, so that the client can still read why it is closed."""
        self._out.truncate(self._whole)

    def close(self) -> None:
        """Close the socket once it has taken what there is."""
        self.flush()
        self.is_open = False
        self._is_closing = True
        self._write_unsent()

    def discard(self) -> None:
        """The socket is gone."""
        self.is_open = self._is_closing = self.stalled = False
        self.unsent.clear()
        self._unread_answers = 0
        self._on_drained.clear()

    def _content(self, channel: i64, message: Message) -> None:
        body = message.body
        size: i64 = len(body)
        write_content_header(self._out, channel, message.properties, size)
        if size > self.payload_max or size > BATCHED_BODY_MAX_BYTES:
            self._long_body(channel, body)
        elif size > COPIED_BODY_MAX_BYTES:
            begin_frame(self._out, BODY, channel, size)
            self._parts_bytes += len(self._out) + size
            self._parts += [self._take_frames(), body]
            self._out.append(FRAME_END)
        elif size != 0:
            write_frame(self._out, BODY, channel, body)
        self._written()

    def _long_body(self, channel: i64, body: bytes) -> None:
        if len(body) <= BATCHED_BODY_MAX_BYTES:
            for at in range(0, len(body), self.payload_max):
                write_frame(self._out, BODY, channel, body[at : at + self.payload_max])
        elif self.is_open:
            self.unsent.add_frames(self._take_batch())
            self.unsent.add_body(channel, body)

    def _take_batch(self) -> bytes:
        return b"".join(self._take_parts()) if self._parts else self._take_frames()

    def _take_parts(self) -> list[bytes]:
        parts, self._parts, self._parts_bytes = self._parts, [], 0
        parts.append(self._take_frames())
        return parts

    def _take_frames(self) -> bytes:
        data = self._out.getvalue()
        # A new one, or an idle connection would keep the memory of its largest batch.
        self._out = BytesWriter()
        self._whole = 0
        return data

    def _written(self) -> None:
        self._whole = len(self._out)
        self._defer()
        if self._parts_bytes + self._whole >= WRITE_AT_BYTES:
            self.flush()

    def _defer(self) -> None:
        if not self._batch_end.is_pending:
            self.batch_ms = self._runtime.now_ms()
            self._batch_end.request_write()

    def _end_batch(self) -> None:
        self.flush()
        self._write_unsent()

    def _write(self, data: bytes) -> None:
        self._note_write(len(data))
        self._socket.write(data)

    def _note_write(self, size: i64) -> None:
        self._last_write = size
        self.bytes_sent += size
        if self.bytes_sent > READER_AFTER_BYTES:
            self.unsent.is_reader = True

    def _write_unsent(self) -> None:
        until = self.bytes_sent + WRITE_PER_TURN_BYTES
        while self.unsent.size != 0 and not self.stalled:
            if self.bytes_sent >= until:
                self._defer()
                return
            budget = self.unsent.budget_for(0)
            size = SCARCE_WRITE_BYTES if 2 * budget.used > budget.limit else WRITE_AT_BYTES
            self._write(self.unsent.take(size, self.payload_max))
        if self._is_closing and self.unsent.size == 0:
            self._is_closing = False
            self._socket.close()
        elif not self.stalled:
            self._drained()

    def _drained(self) -> None:
        if self._unread_answers != 0:
            self._unread_answers = 0
            self._throttle.release(UNREAD)
        if self._on_drained:
            actions, self._on_drained = self._on_drained, []
            self._work.run(_calls(actions))


def _calls(actions: list[Callable[[], None]]) -> Iterator[int]:
    for action in actions:
        action()
        yield QUEUE_COST
