"""A bridge's link to a broker of AMQP 1.0, as the source or the sink of a pump."""

# Interpreted: the codec and the conversions, which do most of a message's work, are compiled.

from collections import deque
from collections.abc import Callable
from typing import Final

from librt.strings import BytesWriter

from warrenmq.bridges.pump import MessageSink, MessageSource, Transit
from warrenmq.client.errors import ClientError
from warrenmq.core.errors import BrokerError
from warrenmq.core.message.amqp10 import codes
from warrenmq.core.message.amqp10.decoder import METADATA_MAX_BYTES, MessageDecoder
from warrenmq.core.message.amqp10.encoder import MessageEncoder
from warrenmq.core.message.amqp10.reading import ValueReader
from warrenmq.core.message.amqp10.values import Described, TypedValue, uint
from warrenmq.core.message.amqp10.writing import composite
from warrenmq.core.message.message import Message
from warrenmq.core.message.scan import PropertyScan
from warrenmq.protocols.amqp10.codec import frames
from warrenmq.protocols.amqp10.codec.frames import SERIAL_MASK, serial_difference
from warrenmq.protocols.amqp10.codec.performatives import Fields, code_of, describe_error

_CREDIT_MAX: Final = 65_535
# A sink waits for this much to be written before it takes more.
_OUTPUT_MAX_BYTES: Final = 1024 * 1024
_EMPTY_DATA: Final = b"\x00\x53\x75\xa0\x00"
_NO_ADDRESS: Final = b"\0\0"
_REFUSALS: Final = {
    frames.REJECTED: "the destination rejects a message",
    frames.RELEASED: "the destination releases a message, as when no queue takes it",
    frames.MODIFIED: "the destination gives a message back",
}


class ClientLink:
    """The counts of the one session and its one link, and what is to be written."""

    WINDOW: Final = 2**30

    def __init__(self, flush_soon: Callable[[], None], set_reading: Callable[[bool], None]) -> None:
        self.flush_soon = flush_soon
        self.set_reading = set_reading
        self.out = BytesWriter()
        self.is_writable = True
        self.frame_max = frames.FRAME_MIN_BYTES
        self.next_incoming_id = self.next_outgoing_id = self.remote_window = 0
        self.delivery_count = self.credit = 0
        self._is_receiver = False
        # Frames of a transfer that the broker's window has no room for yet.
        self.waiting: deque[bytes] = deque()

    def write(self, data: bytes) -> None:
        self.out.write(data)
        self.flush_soon()

    def say(self, code: int, *fields: object) -> None:
        self.write(frames.frame(0, composite(code, list(fields))))

    def attach(self, name: str, is_receiver: bool, mode: int, *termini: Described) -> None:
        self._is_receiver = is_receiver
        start = [name, uint(0), is_receiver, TypedValue("ubyte", mode), None, *termini]
        self.say(frames.ATTACH, *start, None, None, None if is_receiver else uint(0))

    def send_flow(self) -> None:
        session = (self.next_incoming_id, self.WINDOW, self.next_outgoing_id, self.WINDOW)
        numbers = [uint(n & SERIAL_MASK) for n in (*session, 0, self.delivery_count, self.credit)]
        self.say(frames.FLOW, *numbers)

    def take(self, code: int, fields: Fields) -> None:
        """The broker's begin, attach or flow."""
        if code == frames.BEGIN:
            self.next_incoming_id, self.remote_window = fields.number(1), fields.number(2)
        elif code == frames.ATTACH and self._is_receiver:
            self.delivery_count = fields.number(9, 0)
        elif code == frames.FLOW:
            unseen = serial_difference(self.next_outgoing_id, fields.number(0, 0))
            self.remote_window = fields.number(1) - unseen
            if fields.values[4] is not None and not self._is_receiver:
                unseen = serial_difference(self.delivery_count, fields.number(5, 0))
                self.credit = max(0, fields.number(6, 0) - unseen)
            if fields.values[4] is not None and fields.flag(9):
                self.send_flow()
            self.flush_soon()

    def take_output(self) -> bytes:
        while self.waiting and self.remote_window > 0:
            self.out.write(self.waiting.popleft())
            self.count_frame()
        output, self.out = self.out.getvalue(), BytesWriter()
        return output

    def count_frame(self) -> None:
        self.next_outgoing_id += 1
        self.remote_window -= 1


class Amqp10Source(MessageSource):
    """Its credit is what the prefetch leaves, beside the deliveries that are not acknowledged."""

    def __init__(self, link: ClientLink, prefetch: int, body_max: int) -> None:
        super().__init__()
        self._link = link
        self._prefetch = prefetch or _CREDIT_MAX
        self._body_max = body_max
        self._decoder = MessageDecoder()
        self._is_consuming = False
        self._last_tag = 0
        # By tag, each delivery's id, or None if its broker has settled it.
        self._held: dict[int, int | None] = {}
        self._accepted: list[int] = []
        # The delivery whose frames are arriving.
        self._parts: list[bytes] = []
        self._parts_bytes = 0
        self._id: int | None = None

    def set_consuming(self, is_consuming: bool) -> None:
        self._is_consuming = is_consuming
        self._grant()

    def set_paused(self, is_paused: bool) -> None:
        self._link.set_reading(not is_paused)

    def ack(self, transit: Transit) -> None:
        delivery_id = self._held.pop(transit.tag)
        if delivery_id is not None:
            self._accepted.append(delivery_id)
        self._link.flush_soon()

    def report(self) -> None:
        """Write the acknowledgements, and the credit that they have freed."""
        ids, self._accepted, start = sorted(self._accepted), [], 0
        for index, last in enumerate(ids):
            if index + 1 == len(ids) or ids[index + 1] != last + 1:
                frames.write_disposition(self._link.out, 0, True, ids[start], last, frames.ACCEPTED)
                start = index + 1
        free, credit = self._prefetch - len(self._held), self._link.credit
        if self._is_consuming and free > max(0, 2 * credit):
            self._grant()

    def take_transfer(self, reader: ValueReader, end: int) -> None:
        reader.enter(codes.LIST8)
        reader.skip_field()
        delivery_id = reader.number_field(0)
        reader.skip_field()
        reader.skip_field()
        is_settled, more = reader.flag_field(False), reader.flag_field(False)
        for _ in range(3):
            reader.skip_field()
        if not self._parts:
            self._id = delivery_id
            self._link.delivery_count += 1
            self._link.credit = max(0, self._link.credit - 1)
        if is_settled:
            self._id = None
        self._parts.append(reader.data[reader.end : end])
        # An empty part counts too, or they could come for ever.
        self._parts_bytes += max(1, end - reader.end)
        if self._parts_bytes > self._body_max + METADATA_MAX_BYTES:
            raise ClientError(f"the source has a message of more than {self._body_max} bytes")
        is_aborted = reader.flag_field(False)
        if is_aborted or not more:
            payload, self._parts, self._parts_bytes = b"".join(self._parts), [], 0
            if not is_aborted:
                self._pass_on(payload)

    def _pass_on(self, payload: bytes) -> None:
        try:
            self._decoder.read(payload, 0, len(payload))
        except ValueError as error:
            try:
                # Other brokers let a message go without a body.
                self._decoder.read(payload + _EMPTY_DATA, 0, len(payload) + len(_EMPTY_DATA))
            except ValueError:
                raise ClientError(f"the source has a malformed message: {error}") from None
        self._last_tag += 1
        self._held[self._last_tag] = self._id
        if self.pump is not None:
            message = self._decoder.message(self._decoder.address(_NO_ADDRESS))
            self.pump.take(Transit(message, self._last_tag, None), False)

    def _grant(self) -> None:
        self._link.credit = max(0, self._prefetch - len(self._held)) if self._is_consuming else 0
        self._link.send_flow()


class Amqp10Sink(MessageSink):
    def __init__(self, link: ClientLink) -> None:
        super().__init__()
        self._link = link
        self._encoder = MessageEncoder()
        self._scan = PropertyScan()
        # By their numbers, whose low bits are their ids.
        self._unsettled: dict[int, Transit] = {}

    def is_ready(self) -> bool:
        link = self._link
        has_room = link.is_writable and not link.waiting and len(link.out) < _OUTPUT_MAX_BYTES
        return has_room and link.credit > 0 and link.remote_window > 0

    def obstacle(self) -> str:
        is_closed = self._link.remote_window <= 0 and not self._unsettled
        return "the destination has closed its window, as in an alarm" if is_closed else ""

    def publish(self, transit: Transit, wants_confirm: bool) -> None:
        assert self.pump is not None
        given, scan = transit.message, self._scan
        try:
            scan.read(given.properties)
        except BrokerError as error:
            self.pump.refused(transit, f"a message cannot be converted: {error}")
            return
        message = Message(
            transit.address, given.properties, given.body, False, 0, scan.ttl_ms, b"", given.origin
        )
        number = self._link.delivery_count
        self._send(number, not wants_confirm, self._encoder.encode(message))
        if wants_confirm:
            self._unsettled[number] = transit
        else:
            self.pump.accepted(transit)

    def take_disposition(self, fields: Fields) -> None:
        first_id, state = fields.number(1), fields.values[4]
        outcome = code_of(state)
        if outcome != frames.ACCEPTED and outcome not in _REFUSALS and not fields.flag(3):
            return
        upcoming = self._link.delivery_count
        first = upcoming + serial_difference(first_id, upcoming)
        last = first + serial_difference(fields.number(2, first_id), first_id)
        is_short = last - first < len(self._unsettled)
        for number in range(first, last + 1) if is_short else list(self._unsettled):
            if first <= number <= last and number in self._unsettled and self.pump is not None:
                if outcome == frames.ACCEPTED:
                    self.pump.accepted(self._unsettled.pop(number))
                else:
                    self.pump.refused(self._unsettled.pop(number), _reason_for(state))

    def _send(self, number: int, is_settled: bool, payload: bytes) -> None:
        link = self._link
        link.credit -= 1
        link.delivery_count += 1
        room = link.frame_max - frames.TRANSFER_BYTES
        for at in range(0, len(payload), room):
            part, out = payload[at : at + room], link.out if at == 0 else BytesWriter()
            frames.write_transfer(
                out, 0, 0, number, is_settled, at + room < len(payload), len(part)
            )
            out.write(part)
            if at == 0:
                link.count_frame()
            else:
                link.waiting.append(out.getvalue())
        link.flush_soon()


def _reason_for(state: object) -> str:
    code = code_of(state)
    reason = _REFUSALS.get(code or 0, "the destination settles a message without an outcome")
    if code == frames.REJECTED and isinstance(state, Described):
        cause = describe_error(Fields("rejected", state.value).values[0])
        return f"{reason}: {cause}" if cause else reason
    return reason
