"""A link on which the client sends: its credit, transfers of several frames, and their outcomes."""

from io import BytesIO
from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from warrenmq.core.forwarding.proxy.publishing import Publisher
from warrenmq.core.message.amqp10.reading import ValueReader
from warrenmq.core.runtime import Deferred
from warrenmq.protocols.amqp10.codec import errors, frames
from warrenmq.protocols.amqp10.codec.errors import LINK, ConditionError
from warrenmq.protocols.amqp10.codec.frames import SERIAL_MASK
from warrenmq.protocols.amqp10.links.state import LinkState
from warrenmq.protocols.amqp10.session.transmitter import Transmitter

# Credit is for about this many bytes, by the link's recent messages. A link with as much
# unconfirmed gets no more, so a slow queue mostly holds up that link, and not the whole socket.
CREDIT_BYTES: Final = 1024 * 1024
CREDIT_MIN: Final = 32
CREDIT_MAX: Final = 4096
FIRST_CREDIT: Final = 256

# A queue's tag for a delivery is its id, this bit if it is settled, and then a running number.
_IS_SETTLED: Final = 1 << 32
_TAG_STEP: Final = 1 << 33
_TAG_MAX: Final = 1 << 60


@mypyc_attr(allow_interpreted_subclasses=True)
class LinkTarget:
    """Where an incoming link's messages go."""

    def take(self, link: "IncomingLink", data: bytes, at: i64, end: i64, tag: i64) -> None:
        """Answer once, with the link's `confirm` or `settle`. `AnswerPending` has no effect."""
        raise NotImplementedError

    def check_access(self) -> None:
        """Raise if the user may no longer use it."""

    def close(self, link: "IncomingLink") -> None:
        pass


@final
class IncomingLink(Publisher):
    def __init__(self, state: LinkState, transmitter: Transmitter, target: LinkTarget) -> None:
        self.state = state
        self.target = target
        self._transmitter = transmitter
        self._context = transmitter.context
        self._typical_bytes: i64 = CREDIT_BYTES // FIRST_CREDIT
        self._wanted_credit: i64 = FIRST_CREDIT
        self._last_tag: i64 = 0
        # Of the last delivery, if only the end of its link could say what became of it.
        self.delivery_tag: bytes | None = None
        # The delivery whose frames are arriving, if `_parts` is set.
        self._parts: BytesIO | None = None
        self._parts_bytes: i64 = 0
        self._parts_id: i64 = 0
        self._parts_settled = False
        # For tags that went to several queues: the answers still due, and who was refused.
        self._answers_due: dict[int, int] = {}
        self._refused: set[int] = set()
        # The run of ids that have been accepted and not reported yet.
        self._first_accepted: i64 = 0
        self._accepted: i64 = 0
        self._report = Deferred(self._context.runtime, self._end_batch)

    def start(self) -> None:
        self.state.credit = FIRST_CREDIT
        self._transmitter.send_flow(self.state)

    def transfer(self, reader: ValueReader, end: i64) -> None:
        """`reader` is at the transfer's second field, and the payload follows it up to `end`."""
        delivery_id = reader.number_field(-1)
        tag_at = reader.at
        reader.skip_field()
        message_format = reader.number_field(0)
        settled = reader.flag_field(self._parts is not None and self._parts_settled)
        more = reader.flag_field(False)
        settles_second = reader.number_field(0) == frames.SETTLES_SECOND
        reader.skip_field()
        reader.skip_field()
        aborted = reader.flag_field(False)
        if self._parts is None:
            self._begin(delivery_id, settled, message_format)
            if settled and self.state.address is None:
                self._note_tag(reader.data, tag_at, reader.end)
        elif delivery_id not in (-1, self._parts_id) or settled != self._parts_settled:
            text = "the delivery-id or the settled flag of a transfer differs from the first one's"
            raise ConditionError(LINK, errors.INVALID_FIELD, text)
        if settles_second and not settled:
            raise ConditionError(
                LINK, errors.NOT_IMPLEMENTED, "rcv-settle-mode second not supported"
            )
        if aborted:
            self._end_parts(0)
            self._top_up()
        elif more or self._parts is not None:
            self._add_part(reader.data[reader.end : end], more)
        else:
            self._check_size(end - reader.end)
            self._take(reader.data, reader.end, end)

    def expect(self, tag: i64, queues: i64) -> None:
        """For a message that goes to more than one queue."""
        self._answers_due[tag] = queues

    def confirm(self, tag: i64, accepted: bool) -> None:
        try:
            self._confirm(tag, accepted)
        except Exception as error:
            self._context.runtime.fail(error)

    def settle(self, tag: i64, outcome: i64, error: ConditionError | None = None) -> None:
        """With any outcome but `accepted`. Only `rejected` can say why."""
        self.state.unsettled -= 1
        self._report.request()
        if is_settled(tag) or not self.state.is_open:
            return
        number = tag & SERIAL_MASK
        if error is None:
            self._transmitter.send_disposition(True, number, number, outcome)
        else:
            self._transmitter.send(error.as_rejection(number))

    def close(self) -> None:
        self._report_accepted()
        self.state.is_open = False
        self._end_parts(0)
        self.target.close(self)

    def _begin(self, delivery_id: i64, settled: bool, message_format: i64) -> None:
        state = self.state
        if state.credit <= 0:
            raise ConditionError(LINK, errors.TRANSFER_LIMIT_EXCEEDED, "the link has no credit")
        if delivery_id < 0:
            raise ConditionError(LINK, errors.INVALID_FIELD, "a delivery has no delivery-id")
        if message_format != 0:
            text = f"message-format {message_format} is not supported"
            raise ConditionError(LINK, errors.NOT_IMPLEMENTED, text)
        if state.send_mode == (frames.UNSETTLED if settled else frames.SETTLED):
            raise ConditionError(
                LINK,
                errors.INVALID_FIELD,
                f"sender settle mode is '{frames.SETTLE_MODE_NAMES[state.send_mode]}' but transfer "
                f"settled flag is interpreted as being '{str(settled).lower()}'",
            )
        state.credit -= 1
        state.delivery_count += 1
        self._parts_id = delivery_id
        self._parts_settled = settled

    def _note_tag(self, data: bytes, at: i64, end: i64) -> None:
        reader = ValueReader(data, at, end)
        reader.fields = 1
        self.delivery_tag = reader.bytes_field()

    def _check_size(self, size: i64) -> None:
        if size > self.state.message_max:
            raise errors.too_large(size, self.state.message_max)

    def _add_part(self, part: bytes, more: bool) -> None:
        intake = self._context.intake
        self._check_size(self._parts_bytes + len(part))
        # Nothing announces a message's size, so room is reserved frame by frame.
        intake.add_to_body(len(part))
        intake.begin_body(len(part))
        self._parts_bytes += len(part)
        if self._parts is None:
            self._parts = BytesIO()
        self._parts.write(part)
        if not more:
            whole = self._parts.getvalue()
            try:
                self._take(whole, 0, len(whole))
            finally:
                self._end_parts(len(whole))

    def _end_parts(self, published: i64) -> None:
        if self._parts is not None:
            size, self._parts, self._parts_bytes = self._parts_bytes, None, 0
            self._context.intake.end_body(size, size)
            self._context.intake.after_body(published)

    def _take(self, data: bytes, at: i64, end: i64) -> None:
        self._last_tag = self._last_tag + _TAG_STEP if self._last_tag < _TAG_MAX else _TAG_STEP
        tag = self._last_tag | self._parts_id
        self.state.unsettled += 1
        self._typical_bytes += (end - at - self._typical_bytes) >> 3
        self.target.take(self, data, at, end, tag | _IS_SETTLED if self._parts_settled else tag)
        if 2 * self.state.credit <= self._wanted_credit:
            self._top_up()

    def _top_up(self) -> None:
        state = self.state
        wanted = max(CREDIT_MIN, min(CREDIT_MAX, CREDIT_BYTES // (self._typical_bytes + 128)))
        self._wanted_credit = wanted
        if 2 * state.credit <= wanted and state.unsettled < wanted and state.is_open:
            state.credit = wanted
            self._transmitter.send_flow(state)

    def _confirm(self, tag: i64, accepted: bool) -> None:
        if self._answers_due and tag in self._answers_due:
            if not accepted:
                self._refused.add(tag)
            due = self._answers_due.pop(tag) - 1
            if due != 0:
                self._answers_due[tag] = due
                return
            accepted = tag not in self._refused
            self._refused.discard(tag)
        if not accepted:
            self.settle(tag, frames.REJECTED)
            return
        self.state.unsettled -= 1
        self._report.request()
        if is_settled(tag):
            return
        self._transmitter.traffic.confirm += 1
        number = tag & SERIAL_MASK
        if number != self._first_accepted + self._accepted:
            self._report_accepted()
            self._first_accepted = number
        self._accepted += 1

    def _end_batch(self) -> None:
        self._report_accepted()
        self._top_up()

    def _report_accepted(self) -> None:
        first, count = self._first_accepted, self._accepted
        if count != 0 and self.state.is_open:
            self._transmitter.send_disposition(True, first, first + count - 1, frames.ACCEPTED)
        self._first_accepted += count
        self._accepted = 0


def is_settled(tag: i64) -> bool:
    """Whether the sender has settled the delivery, and so can be told no outcome."""
    return tag & _IS_SETTLED != 0
