"""A session's two windows, and all that it sends."""

from collections import deque
from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.broker.budget import Budget, BudgetRequest
from warrenmq.core.broker.consuming.byte_window import WindowedOutput
from warrenmq.core.broker.statistics import Traffic
from warrenmq.core.forwarding.proxy.consuming import ACK, Receipt
from warrenmq.core.message.amqp10.values import uint
from warrenmq.core.message.amqp10.writing import composite
from warrenmq.core.message.message import Message
from warrenmq.core.queues.rules import RELEASE
from warrenmq.core.runtime import Deferred
from warrenmq.protocols.amqp10.codec import frames
from warrenmq.protocols.amqp10.codec.frames import (
    SERIAL_MASK,
    SETTLED,
    TRANSFER_BYTES,
    write_transfer,
)
from warrenmq.protocols.amqp10.connection.context import ConnectionContext
from warrenmq.protocols.amqp10.links.state import LinkState
from warrenmq.protocols.amqp10.session.unsettled import UnsettledDeliveries, UnsettledDelivery

# In frames. Link credit and the node's budgets bound memory, so this closes only in an alarm.
INCOMING_WINDOW: Final = 65_536
# What one session sends of its waiting transfers in a turn.
_SEND_PER_TURN_BYTES: Final = 2 * 1024 * 1024
# About what the objects of a waiting transfer take.
_TRANSFER_OVERHEAD_BYTES: Final = 256


@final
class _WaitingTransfer:
    def __init__(
        self,
        link: LinkState,
        head: bytes,
        rest: bytes,
        receipt: Receipt | None,
        releases: i64,
        budget: Budget,
    ) -> None:
        self.link = link
        self.head = head
        self.rest = rest
        self.receipt = receipt
        self.releases = releases
        self.budget = budget
        # How much of the head and the rest has been sent.
        self.sent: i64 = 0
        # The flow of its link, if one is to follow it: whether that drains, and what is available.
        self.flow: tuple[bool, int] | None = None


@final
class Transmitter(WindowedOutput):
    """A transfer waits while the client's window is closed, and a long one for the socket too."""

    def __init__(self, context: ConnectionContext, channel: i64, traffic: Traffic) -> None:
        self.context = context
        self.channel = channel
        self.traffic = traffic
        self.unsettled = UnsettledDeliveries(traffic)
        self.is_open = True
        self.takes_deliveries = True
        self.next_incoming_id: i64 = 0
        self.incoming_window: i64 = 0
        self.next_outgoing_id: i64 = 0
        self.remote_incoming_window: i64 = 0
        self.remote_outgoing_window: i64 = 0
        # Given as a transfer's first frame leaves, so that the client sees no gap.
        self.next_delivery: i64 = 0
        self._output = context.output
        self._waiting: deque[_WaitingTransfer] = deque()
        self._waiting_count: i64 = 0
        self._last_waiting: dict[LinkState, _WaitingTransfer] = {}
        self._on_drained: list[Callable[[], None]] = []
        self._awaits_output = False
        self._next_turn = Deferred(context.runtime, self.send_waiting)
        # Dates a turn's deliveries with one look at the clock.
        self._turn_ms: i64 = 0
        self._turn_end = Deferred(context.runtime, _nothing)

    def send(self, performative: object) -> None:
        if self.is_open:
            self._output.answer(frames.frame(self.channel, performative))

    def send_disposition(self, is_receiver: bool, first: i64, last: i64, outcome: i64) -> None:
        if self.is_open:
            output = self._output
            output.count_answer(TRANSFER_BYTES)
            frames.write_disposition(output.out, self.channel, is_receiver, first, last, outcome)
            output.written()

    def send_flow(self, link: LinkState | None, drain: bool = False, available: int = -1) -> None:
        """A link's follows the transfers that its delivery-count includes."""
        if link is not None and link in self._last_waiting:
            self._last_waiting[link].flow = (drain, available)
            return
        numbers = [self.next_incoming_id, max(0, self.incoming_window), self.next_outgoing_id]
        numbers.append(SERIAL_MASK)
        if link is not None:
            numbers += [link.handle, link.delivery_count, link.credit]
        fields: list[object] = [uint(number & SERIAL_MASK) for number in numbers]
        if available >= 0:
            fields += [uint(min(available, SERIAL_MASK)), drain]
        self.send(composite(frames.FLOW, fields))

    def set_incoming_window(self, window: i64) -> None:
        self.incoming_window = window
        self.send_flow(None)

    def transfer(
        self, link: LinkState, head: bytes, rest: bytes, receipt: Receipt | None, releases: i64
    ) -> None:
        """Send a message, which is `head` and then `rest`. It uses one of the link's credit."""
        link.credit -= 1
        link.delivery_count += 1
        size: i64 = len(head) + len(rest)
        if (
            self._waiting_count != 0
            or self.remote_incoming_window <= 0
            or size + TRANSFER_BYTES > self.context.frame_max
        ):
            self._keep(link, head, rest, receipt, releases)
            return
        output, is_settled = self._output, link.send_mode == SETTLED
        number = self.next_delivery
        write_transfer(output.out, self.channel, link.handle, number, is_settled, False, size)
        output.out.write(head)
        output.add(rest)
        self.next_outgoing_id += 1
        self.remote_incoming_window -= 1
        self._sent(link, receipt, releases)
        output.written()

    def has_waiting(self) -> bool:
        return self._waiting_count != 0

    def is_behind(self) -> bool:
        return self._waiting_count != 0 or self._output.is_behind()

    def is_known_reader(self) -> bool:
        return self._output.is_reader

    def unsent_on_node(self) -> i64:
        return self.context.paced.unsent_on_node()

    def flush_beyond(self, size: i64) -> None:
        self.context.paced.flush_beyond(size)

    def has_room_for(self, message: Message) -> bool:
        return self.context.paced.has_room_for(message)

    def request_room(self, size: i64, granted: Callable[[], None]) -> BudgetRequest:
        return self.context.paced.request_room(size, granted)

    def when_drained(self, action: Callable[[], None]) -> None:
        if self._waiting_count != 0:
            self._on_drained.append(action)
        else:
            self.context.paced.when_drained(action)

    def send_waiting(self) -> None:
        """Call when the client's window has opened."""
        output, waiting = self._output, self._waiting
        until = output.bytes_sent + _SEND_PER_TURN_BYTES
        while waiting and self.is_open:
            if self.remote_incoming_window <= 0 or not output.is_open:
                return
            if output.is_behind():
                if not self._awaits_output:
                    self._awaits_output = True
                    self.context.paced.when_drained(self._output_drained)
                return
            if output.bytes_sent >= until:
                self._next_turn.request_write()
                return
            self._send_frame(waiting[0])
        actions, self._on_drained = self._on_drained, []
        for action in actions:
            self.context.paced.when_drained(action)

    def forget(self, link: LinkState) -> None:
        """Give back what waits for a link that has been closed."""
        if self._last_waiting.pop(link, None) is None:
            return
        for _ in range(len(self._waiting)):
            if self._waiting[0].link is link:
                self._drop_first()
            else:
                self._waiting.rotate(-1)
        self._next_turn.request()

    def _output_drained(self) -> None:
        self._awaits_output = False
        self.send_waiting()

    def _keep(
        self, link: LinkState, head: bytes, rest: bytes, receipt: Receipt | None, releases: i64
    ) -> None:
        output = self._output
        budget = self.context.broker.unsent.of(output.is_reader, len(rest))
        budget.hold_body(output, rest)
        budget.hold(output, len(head) + _TRANSFER_OVERHEAD_BYTES)
        transfer = _WaitingTransfer(link, head, rest, receipt, releases, budget)
        self._waiting.append(transfer)
        self._waiting_count += 1
        self._last_waiting[link] = transfer
        self._next_turn.request()

    def _send_frame(self, transfer: _WaitingTransfer) -> None:
        output, link = self._output, transfer.link
        start, head_size = transfer.sent, len(transfer.head)
        total: i64 = head_size + len(transfer.rest)
        end = transfer.sent = min(total, start + self.context.frame_max - TRANSFER_BYTES)
        is_settled, number = link.send_mode == SETTLED, self.next_delivery
        write_transfer(
            output.out, self.channel, link.handle, number, is_settled, end < total, end - start
        )
        output.add(transfer.head[start:end])
        output.add(transfer.rest[max(0, start - head_size) : max(0, end - head_size)])
        self.next_outgoing_id += 1
        self.remote_incoming_window -= 1
        self.context.broker.unsent.note_progress(output)
        output.written()
        if end < total:
            return
        self._remove_first()
        self._sent(link, transfer.receipt, transfer.releases)
        if self._last_waiting[link] is transfer:
            del self._last_waiting[link]
        if transfer.flow is not None:
            self.send_flow(link, transfer.flow[0], transfer.flow[1])

    def _sent(self, link: LinkState, receipt: Receipt | None, releases: i64) -> None:
        number = self.next_delivery
        self.next_delivery += 1
        if receipt is None:
            return
        if link.send_mode == SETTLED:
            receipt.settle(ACK)
            return
        if not self._turn_end.is_pending:
            self._turn_ms = self.context.runtime.now_ms()
            self._turn_end.request_write()
        self.unsettled.add(number, UnsettledDelivery(link, receipt, self._turn_ms, releases))

    def _drop_first(self) -> None:
        transfer = self._remove_first()
        if transfer.sent != 0:
            self.next_delivery += 1
        if transfer.receipt is not None:
            transfer.receipt.settle(RELEASE)

    def _remove_first(self) -> _WaitingTransfer:
        transfer = self._waiting.popleft()
        self._waiting_count -= 1
        transfer.budget.release_body(self._output, transfer.rest)
        transfer.budget.release(self._output, len(transfer.head) + _TRANSFER_OVERHEAD_BYTES)
        return transfer


def _nothing() -> None:
    pass
