"""Links on which the broker sends: their credit, and replies that no queue holds."""

from collections.abc import Callable
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.broker.countdown import Countdown
from warrenmq.core.forwarding.proxy.consuming import Subscriber
from warrenmq.core.message.message import Message
from warrenmq.protocols.amqp10.codec import errors
from warrenmq.protocols.amqp10.codec.errors import SESSION, ConditionError
from warrenmq.protocols.amqp10.codec.frames import serial_difference
from warrenmq.protocols.amqp10.links.state import LinkState
from warrenmq.protocols.amqp10.session.transmitter import Transmitter

# Replies that may pile up for a client that is behind. Later ones are dropped.
REPLIES_BEHIND_MAX_BYTES: Final = 4 * 1024 * 1024


class OutgoingLink(Subscriber):
    def __init__(self, state: LinkState, transmitter: Transmitter) -> None:
        self.state = state
        self.transmitter = transmitter

    def flow(self, delivery_count: i64, credit: i64, drain: bool, echo: bool) -> None:
        """The client's credit counts from the last delivery that it had seen."""
        unseen = serial_difference(self.state.delivery_count, delivery_count)
        self.state.credit = max(0, credit - max(0, unseen))
        self.credit_changed(drain, echo)

    def credit_changed(self, drain: bool, echo: bool) -> None:
        if drain or echo:
            self.report(drain, 0)

    def report(self, drain: bool, available: int) -> None:
        """Tell the client the link's state, after using up its credit if it has asked for that."""
        state = self.state
        if drain:
            state.delivery_count += state.credit
            state.credit = 0
        self.transmitter.send_flow(state, drain, available)

    def check_access(self) -> None:
        """Raise if the user may no longer read what it sends."""

    def close(self, countdown: Countdown | None) -> None:
        """Send nothing more. Its unsettled deliveries stay with the session."""
        self.state.is_open = False
        self.transmitter.forget(self.state)


@final
class ReplyLink(OutgoingLink):
    """Carries direct replies, or the management node's responses. They are all settled."""

    def __init__(self, state: LinkState, transmitter: Transmitter) -> None:
        super().__init__(state, transmitter)
        self.on_close: Callable[[], None] | None = None
        self._bytes_behind: i64 = 0

    def take_reply(self, message: Message) -> None:
        """From any client's work, which a fault here must not reach."""
        try:
            self._send_reply(message)
        except ConditionError as error:
            self.state.fail(error)
        except Exception as error:
            self.transmitter.context.runtime.fail(error)

    def check_credit(self) -> None:
        if self.state.credit <= 0:
            text = "insufficient credit (0) for management link from the broker to the client"
            raise ConditionError(SESSION, errors.PRECONDITION_FAILED, text)

    def respond(self, payload: bytes) -> None:
        self.transmitter.context.output.count_answer(len(payload))
        self._transfer(b"", payload)

    def close(self, countdown: Countdown | None) -> None:
        super().close(countdown)
        if self.on_close is not None:
            self.on_close()

    def _send_reply(self, message: Message) -> None:
        transmitter = self.transmitter
        self._bytes_behind = self._bytes_behind + message.weight if transmitter.is_behind() else 0
        # As in RabbitMQ, a reply for which there is no credit is lost.
        if self.state.credit > 0 and self._bytes_behind <= REPLIES_BEHIND_MAX_BYTES:
            encoder = transmitter.context.service.encoder
            rest = encoder.split(message, False)
            self._transfer(encoder.head, rest)
            transmitter.traffic.count_delivery(True, False)

    def _transfer(self, head: bytes, rest: bytes) -> None:
        size: i64 = len(head) + len(rest)
        if 0 < self.state.message_max < size:
            raise errors.too_large(size, self.state.message_max)
        self.transmitter.transfer(self.state, head, rest, None, 0)
