"""A connection's subscriptions: each chunk goes from the stream to the socket as it is."""

from collections.abc import Callable
from typing import Final, final

from librt.strings import read_u16_be, write_i64_be, write_u32_be
from mypy_extensions import i64, u8, u32

from warrenmq.core.broker.client_output import ClientOutput
from warrenmq.core.broker.statistics import Traffic
from warrenmq.core.errors import BrokerError
from warrenmq.core.forwarding.streams.proxy import StreamProxy
from warrenmq.core.forwarding.streams.reader import ChunkSink, StreamReader
from warrenmq.core.streams.chunks import Chunk
from warrenmq.core.streams.starts import StreamStart
from warrenmq.protocols.stream import codes
from warrenmq.protocols.stream.context import StreamContext
from warrenmq.protocols.stream.fields import frame, short

_DELIVER_1: Final = 0x0008_0001
_DELIVER_2: Final = 0x0008_0002
# Where a chunk's header says how many entries it has.
_ENTRY_COUNT_AT: Final = 2


@final
class ChunkSubscription(ChunkSink):
    """It has a reader unless it waits for its turn in a group."""

    def __init__(
        self,
        owner: "ChunkSubscriptions",
        number: int,
        stream: StreamProxy,
        traffic: Traffic,
        properties: dict[str, str],
    ) -> None:
        self._owner = owner
        self.number: i64 = number
        self.stream = stream
        self.stream_traffic = traffic
        self.properties = properties
        self.reader: StreamReader | None = None
        self._unused_credit = 0
        self.consumed: i64 = 0
        # The first offset of the last chunk that it was sent.
        self.offset: i64 = 0

    def credit(self) -> int:
        return self._unused_credit if self.reader is None else self.reader.credit

    def add_credit(self, chunks: int) -> None:
        if self.reader is None:
            self._unused_credit += chunks
        else:
            self.reader.add_credit(chunks)

    def start(self, start: StreamStart, done: Callable[[BrokerError | None], None]) -> None:
        reader = self.reader = self.stream.read(self, start, done)
        if self._owner.is_paused:
            reader.pause()
        reader.add_credit(self._unused_credit)

    def stop(self) -> None:
        reader, self.reader = self.reader, None
        if reader is not None:
            self._unused_credit = reader.credit
            reader.close()

    def take(self, chunk: Chunk) -> None:
        self._owner.deliver(self, chunk)

    def ended(self) -> None:
        self._owner.on_ended(self)


@final
class ChunkSubscriptions:
    def __init__(
        self, context: StreamContext, on_ended: Callable[[ChunkSubscription], None]
    ) -> None:
        """`on_ended` is called by the stream, when a subscription cannot go on."""
        self._context = context
        self._runtime = context.runtime
        self._output: ClientOutput = context.output
        self._traffic: Traffic = context.traffic
        self.on_ended = on_ended
        self.by_number: dict[int, ChunkSubscription] = {}
        # Whether the client takes version 2 of a delivery.
        self.sends_committed = False
        self.is_paused = False

    def add(
        self, number: int, stream: StreamProxy, properties: dict[str, str]
    ) -> ChunkSubscription:
        traffic = self._context.session.broker.statistics.of_queue(stream.queue)
        self.by_number[number] = ChunkSubscription(self, number, stream, traffic, properties)
        return self.by_number[number]

    def remove(self, number: int) -> None:
        self.by_number.pop(number).stop()

    def take_credit(self, data: bytes, at: i64, end: i64) -> None:
        if end - at < 3:
            raise codes.BadFrameError("a credit is too short")
        number = data[at]
        subscription = self.by_number.get(number)
        if subscription is None:
            self._refuse_credit(number, codes.SUBSCRIPTION_ID_DOES_NOT_EXIST)
            return
        subscription.add_credit(int(read_u16_be(data, at + 1)))
        if subscription.reader is None:
            # As in RabbitMQ, it is kept all the same.
            self._refuse_credit(number, codes.PRECONDITION_FAILED)
        elif subscription.consumed != 0:
            self._output.is_reader = True

    def deliver(self, subscription: ChunkSubscription, chunk: Chunk) -> None:
        try:
            self._send(subscription, chunk)
            if not self._output.has_room(len(chunk.data)):
                self._pause(subscription)
        except Exception as error:
            self._runtime.fail(error)

    def resume(self) -> None:
        self.is_paused = False
        for subscription in list(self.by_number.values()):
            if subscription.reader is not None and not self.is_paused:
                subscription.reader.resume()

    def _send(self, subscription: ChunkSubscription, chunk: Chunk) -> None:
        output, reader, data = self._output, subscription.reader, chunk.data
        out = output.out
        if self.sends_committed and reader is not None:
            write_u32_be(out, u32(len(data) + 13))
            write_u32_be(out, u32(_DELIVER_2))
            out.append(u8(subscription.number))
            write_i64_be(out, reader.committed_chunk_id)
        else:
            write_u32_be(out, u32(len(data) + 5))
            write_u32_be(out, u32(_DELIVER_1))
            out.append(u8(subscription.number))
        output.add(data)
        output.written()
        subscription.offset = chunk.first_offset
        subscription.consumed += i64(read_u16_be(data, _ENTRY_COUNT_AT))
        subscription.stream_traffic.deliver_no_ack += chunk.records
        self._traffic.deliver_no_ack += chunk.records

    def _pause(self, last_served: ChunkSubscription) -> None:
        self.is_paused = True
        # It is the last to go on, or it could keep the socket to itself.
        if self.by_number.pop(last_served.number, None) is not None:
            self.by_number[last_served.number] = last_served
        for subscription in self.by_number.values():
            if subscription.reader is not None:
                subscription.reader.pause()

    def _refuse_credit(self, number: int, code: int) -> None:
        self._context.error_counts[code] += 1
        self._output.answer(frame(codes.CREDIT | codes.RESPONSE, short(code) + bytes([number])))
