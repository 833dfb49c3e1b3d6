"""A session: takes its frames in order, and ends its links."""

from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, Final, Protocol, final

from mypy_extensions import i64

from warrenmq.core.broker.countdown import Countdown
from warrenmq.core.broker.producer import Producer
from warrenmq.core.broker.requester import pass_on
from warrenmq.core.broker.used_queues import UsedQueues
from warrenmq.core.broker.work import QUEUE_COST, ChannelWork
from warrenmq.core.errors import BrokerError
from warrenmq.core.message.amqp10 import codes
from warrenmq.core.message.amqp10.reading import ValueReader
from warrenmq.core.message.amqp10.values import uint
from warrenmq.core.message.amqp10.writing import composite
from warrenmq.protocols.amqp10.codec import errors, frames
from warrenmq.protocols.amqp10.codec.errors import CONNECTION, LINK, SESSION, ConditionError
from warrenmq.protocols.amqp10.codec.frames import DESCRIPTOR_NAMES, serial_difference
from warrenmq.protocols.amqp10.connection.context import ConnectionContext
from warrenmq.protocols.amqp10.links.incoming import IncomingLink
from warrenmq.protocols.amqp10.links.outgoing import OutgoingLink
from warrenmq.protocols.amqp10.links.state import LinkState
from warrenmq.protocols.amqp10.session.dispositions import read_outcome
from warrenmq.protocols.amqp10.session.transmitter import INCOMING_WINDOW, Transmitter
from warrenmq.protocols.amqp10.session.unsettled import (
    GIVE_BACK,
    GIVE_UP,
    STEP_DELIVERIES,
    DeliveryOutcome,
)

# How long the end of a link or a session waits for the cluster to take in what the client did. A
# failover fits in this; after it, the client is answered and the work goes on without it.
END_PATIENCE_MS: Final = 5_000
# What a frame that is decoded in full costs, beyond one for each of its bytes.
_FRAME_COST: Final = 64
_HELD_OVERHEAD_BYTES: Final = 64
_HELD_PER_TURN: Final = 1024
_END: Final = b"\x00\x53\x17\x45"


class SessionHost(Protocol):
    """A session's connection."""

    def attach(self, session: "Session", fields: object) -> None: ...

    def fail(self, error: BrokerError) -> None: ...

    def note_error(self, subject: str, error: ConditionError) -> None: ...

    def session_ended(self, session: "Session") -> None: ...


@final
class Session:
    def __init__(
        self, context: ConnectionContext, host: SessionHost, channel: i64, handle_max: i64
    ) -> None:
        self.context = context
        self.handle_max = handle_max
        self.transmitter = Transmitter(context, channel, context.session.open_channel())
        self.used = UsedQueues(context.broker)
        self._work = ChannelWork(context.work)
        self.incoming: dict[int, IncomingLink] = {}
        self.outgoing: dict[int, OutgoingLink] = {}
        # The handles that we have detached and the client has not. Their frames are ignored.
        self.detached: set[int] = set()
        self.is_open = True
        self._host = host
        # Whether a request waits on the cluster. Later frames are held.
        self._is_waiting = False
        self._held: deque[bytes] = deque()
        self._has_held = False
        # Whether the last of the frames is an end that the client has not sent.
        self._is_finishing = False
        # The link that the frame at hand is about, if any.
        self._subject: LinkState | None = None
        self._reader = ValueReader()
        context.events.channel_opened(channel)

    def new_producer(self) -> Producer:
        """Each link needs its own, as a run of messages is confirmed to one publisher."""
        return Producer(self.context.intake, self.context.throttle, self.used, self._work)

    def take(self, data: bytes, at: i64, end: i64) -> None:
        """The body of a frame on its channel."""
        if self._is_waiting or self._has_held:
            self._has_held = True
            self._held.append(data[at:end])
            self.context.count_held(end - at + _HELD_OVERHEAD_BYTES)
        else:
            self._take(data, at, end)

    def finish(self) -> None:
        """The connection is closing. End, without a word, after the frames that are held."""
        self._is_finishing = True
        self.take(_END, 0, len(_END))

    def wait(
        self, then: Callable[[Any], None], on_error: Callable[[BrokerError], None] | None = None
    ) -> Callable[[Any], None]:
        """Hold later frames, and return the callback that takes the cluster's answer."""
        self._is_waiting = True

        def resume(answer: Any) -> None:
            if not self.is_open:
                return
            self._is_waiting = False
            try:
                pass_on(answer, then, on_error)
            except BrokerError as error:
                self._fail_frame(error)
            self._take_held()

        return lambda answer: self.context.runtime.defer(lambda: resume(answer))

    def fail(self, refusal: BrokerError, link: LinkState | None = None) -> None:
        """End the link, the session or the connection, as far as the error reaches."""
        if not self.is_open or (link is not None and not link.is_open):
            return
        error = errors.as_protocol_error(refusal)
        if error.scope == CONNECTION:
            self._host.fail(error)
        elif error.scope == LINK and link is not None:
            self._host.note_error(f"link '{link.name}'", error)
            self.close_link(link.handle, None)
            self.send_detach(link.handle, error)
        else:
            self._host.note_error(f"session {self.transmitter.channel}", error)
            self._close_links()
            self.transmitter.send(composite(frames.END, [error.as_value()]))
            self.abort()

    def send_detach(self, handle: i64, error: ConditionError) -> None:
        self.detached.add(handle)
        self.transmitter.send(composite(frames.DETACH, [uint(handle), True, error.as_value()]))

    def close_link(self, handle: int, countdown: Countdown | None) -> None:
        state = self._remove_link(handle, countdown)
        if state is not None and state.unsettled != 0:
            self._work.run(self._settle_each(0, self.transmitter.next_delivery, state, GIVE_BACK))

    def abort(self) -> None:
        """End at once. The session sends nothing more."""
        if not self.is_open:
            return
        self._close_links()
        self.is_open = self.transmitter.is_open = False
        while self._held:
            self.context.count_held(-len(self._held.popleft()) - _HELD_OVERHEAD_BYTES)
        self.context.session.close_channel(self.transmitter.traffic)
        self.context.events.channel_closed(self.transmitter.channel)
        self._host.session_ended(self)

    def _take_held(self) -> None:
        for _ in range(_HELD_PER_TURN):
            if self._is_waiting or not self._held:
                self._has_held = bool(self._held)
                return
            body = self._held.popleft()
            self.context.count_held(-len(body) - _HELD_OVERHEAD_BYTES)
            self._take(body, 0, len(body))
        self.context.runtime.defer_write(self._take_held)

    def _take(self, data: bytes, at: i64, end: i64) -> None:
        reader = self._reader
        reader.start(data, at, end)
        self._subject = None
        try:
            code = reader.descriptor(DESCRIPTOR_NAMES)
            if code == frames.TRANSFER:
                self._transfer(reader, end)
            elif code == frames.DISPOSITION:
                self._disposition(reader)
            elif code == frames.FLOW:
                self._flow(reader)
            else:
                self.context.spend(_FRAME_COST + end - at)
                self._take_request(code, reader)
        except BrokerError as error:
            self._fail_frame(error)
        except ValueError as error:
            self.fail(errors.malformed_frame(error))
        reader.data = b""

    def _fail_frame(self, error: BrokerError) -> None:
        """Apart from `_take`, where the compiler would take the subject to be still None."""
        self.fail(error, self._subject)

    def _take_request(self, code: i64, reader: ValueReader) -> None:
        if code == frames.ATTACH:
            self._host.attach(self, reader.value())
        elif code == frames.DETACH:
            reader.enter(codes.LIST8)
            self._detach(_required(reader), reader.flag_field(False))
        elif code == frames.END:
            self._end(not self._is_finishing or bool(self._held))
        else:
            text = f"performative {hex(code)} is not expected on a session that has begun"
            raise ConditionError(CONNECTION, errors.ILLEGAL_STATE, text)

    def _transfer(self, reader: ValueReader, end: i64) -> None:
        transmitter = self.transmitter
        transmitter.next_incoming_id += 1
        transmitter.incoming_window -= 1
        if self.context.broker.alarm is not None:
            self.context.count_during_alarm(end - reader.at)
        elif 2 * transmitter.incoming_window <= INCOMING_WINDOW:
            transmitter.set_incoming_window(INCOMING_WINDOW)
        reader.enter(codes.LIST8)
        handle = _required(reader)
        link = self.incoming.get(handle)
        if link is not None:
            self._subject = link.state
            link.transfer(reader, end)
        elif handle not in self.detached:
            raise ConditionError(
                SESSION, errors.UNATTACHED_HANDLE, f"Unknown link handle: {handle}"
            )

    def _disposition(self, reader: ValueReader) -> None:
        transmitter = self.transmitter
        reader.enter(codes.LIST8)
        is_receiver = reader.flag_field(False)
        first_id = _required(reader)
        last_id = reader.number_field(first_id)
        is_settled = reader.flag_field(False)
        outcome = read_outcome(reader, is_settled) if is_receiver else None
        if outcome is None:
            return
        self.context.output.is_reader = True
        upcoming = transmitter.next_delivery
        first = upcoming + serial_difference(first_id, upcoming)
        last = min(upcoming - 1, first + serial_difference(last_id, first_id))
        first = max(0, first)
        if not is_settled:
            transmitter.send_disposition(False, first_id, last_id, outcome.code)
        if last - first < STEP_DELIVERIES:
            self.context.spend(1 + max(0, last - first))
            transmitter.unsettled.settle_range(first, last, outcome)
        else:
            self._work.run(self._settle_each(first, last, None, outcome))
            if self._work.pending != 0:
                self._work.when_done(self.wait(_ignore))

    def _flow(self, reader: ValueReader) -> None:
        transmitter = self.transmitter
        self.context.spend(4)
        reader.enter(codes.LIST8)
        unseen = serial_difference(transmitter.next_outgoing_id, reader.number_field(0))
        if unseen < 0:
            text = "next-incoming-id from FLOW leads next-outgoing-id"
            raise ConditionError(SESSION, errors.WINDOW_VIOLATION, text)
        transmitter.remote_incoming_window = max(0, _required(reader) - unseen)
        transmitter.next_incoming_id = _required(reader)
        transmitter.remote_outgoing_window = _required(reader)
        handle = reader.number_field(-1)
        delivery_count, credit = reader.number_field(0), reader.number_field(-1)
        reader.skip_field()
        drain, echo = reader.flag_field(False), reader.flag_field(False)
        if transmitter.has_waiting():
            transmitter.send_waiting()
        link = self.outgoing.get(handle)
        if link is not None:
            if credit < 0:
                delivery_count, credit = link.state.delivery_count, link.state.credit
            link.flow(delivery_count, credit, drain, echo)
        elif handle < 0 or handle in self.incoming:
            if echo:
                transmitter.send_flow(None if handle < 0 else self.incoming[handle].state)
        elif handle not in self.detached:
            text = f"Unattached link handle: {handle}"
            raise ConditionError(SESSION, errors.UNATTACHED_HANDLE, text)

    def _detach(self, handle: int, is_closed: bool) -> None:
        def detached(_: object) -> None:
            self.transmitter.send(composite(frames.DETACH, [uint(handle), is_closed]))

        if handle not in self.incoming and handle not in self.outgoing:
            self.detached.discard(handle)
            return
        countdown = Countdown(self.wait(detached, detached))
        self.close_link(handle, countdown)
        self._work.run(self._start_waiting(countdown))

    def _end(self, is_answered: bool) -> None:
        def ended(_: object) -> None:
            for handle in list(self.incoming):
                self._remove_link(handle, None)
            if is_answered:
                self.transmitter.send(composite(frames.END, []))
            self.abort()

        countdown = Countdown(self.wait(ended, ended))
        for handle in list(self.outgoing):
            self._remove_link(handle, countdown)
        self._work.run(self._settle_each(0, self.transmitter.next_delivery, None, GIVE_UP))
        self._work.run(self._await_queues(countdown))

    def _await_queues(self, countdown: Countdown) -> Iterator[int]:
        """So that what the client did can be seen from any node, once it has its answer."""
        yield from self.used.sync(countdown)
        yield from self._start_waiting(countdown)

    def _start_waiting(self, countdown: Countdown) -> Iterator[int]:
        """A step, so that it comes after the session's other work."""
        countdown.start_with_patience(self.context.runtime, END_PATIENCE_MS)
        yield 1

    def _close_links(self) -> None:
        # Consumers first, or the requeued messages would come straight back to them.
        for handle in [*self.outgoing, *self.incoming]:
            self._remove_link(handle, None)
        if self.transmitter.unsettled.by_number:
            self._work.run(self._settle_each(0, self.transmitter.next_delivery, None, GIVE_UP))

    def _remove_link(self, handle: int, countdown: Countdown | None) -> LinkState | None:
        """Returns its state if it was an outgoing one."""
        incoming, outgoing = self.incoming.pop(handle, None), self.outgoing.pop(handle, None)
        if incoming is not None:
            incoming.close()
            state = incoming.state
        elif outgoing is not None:
            outgoing.close(countdown)
            state = outgoing.state
        else:
            return None
        if state.dynamic_queue_id:
            self.context.session.exclusive_queues.delete_now(state.dynamic_queue_id, countdown)
        return state if outgoing is not None else None

    def _settle_each(
        self, first: i64, last: i64, link: LinkState | None, outcome: DeliveryOutcome
    ) -> Iterator[int]:
        yield from self.transmitter.unsettled.settle_each(first, last, link, outcome)
        yield QUEUE_COST


def _required(reader: ValueReader) -> i64:
    number = reader.number_field(-1)
    if number < 0:
        raise ValueError("a mandatory field is missing")
    return number


def _ignore(_: object) -> None:
    pass
