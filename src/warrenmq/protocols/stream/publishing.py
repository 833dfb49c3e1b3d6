"""A connection's publishers: from their frames to the stream, and back as confirms."""

from typing import Final, final

from librt.strings import read_u32_be, write_u32_be
from mypy_extensions import i64, u8, u32

from warrenmq.core.broker.client_output import ClientOutput
from warrenmq.core.broker.statistics import Traffic
from warrenmq.core.forwarding.streams.proxy import StreamProxy
from warrenmq.protocols.stream import codes
from warrenmq.protocols.stream.context import StreamContext
from warrenmq.protocols.stream.entries import ENTRIES_MAX, Entries
from warrenmq.protocols.stream.fields import frame, long, short

# Frames that arrive together are appended together, up to this size.
_GATHERED_MAX_BYTES: Final = 256 * 1024
# The publisher's id, and the number of entries.
_PUBLISH_HEADER_BYTES: Final = 5
_CONFIRM_KEY_AND_VERSION: Final = 0x0003_0001


@final
class StreamPublisher:
    def __init__(self, number: int, reference: str, stream: StreamProxy, traffic: Traffic) -> None:
        self.number: i64 = number
        # Empty unless the stream is to drop what it has had from this publisher before.
        self.reference = reference
        self.stream = stream
        self.stream_traffic = traffic
        self.is_open = True
        self.published: i64 = 0
        self.confirmed: i64 = 0
        self.errored: i64 = 0


@final
class StreamPublishers:
    def __init__(self, context: StreamContext) -> None:
        self._context = context
        self._runtime = context.runtime
        self._output: ClientOutput = context.output
        self._traffic: Traffic = context.traffic
        self._message_max: i64 = context.session.broker.settings.max_message_size
        self.by_number: dict[int, StreamPublisher] = {}
        self._sender: StreamPublisher | None = None
        self._gathered: Entries | None = None

    def add(self, number: int, reference: str, stream: StreamProxy) -> None:
        traffic = self._context.session.broker.statistics.of_queue(stream.queue)
        self.by_number[number] = StreamPublisher(number, reference, stream, traffic)

    def remove(self, number: int) -> None:
        """What it has sent is still stored, but another may have its number by then."""
        self.by_number.pop(number).is_open = False

    def take(self, data: bytes, at: i64, end: i64, has_filters: bool) -> None:
        """A publish frame's content. `flush` must follow the last of them."""
        if end - at < _PUBLISH_HEADER_BYTES:
            raise codes.BadFrameError("a publish is too short")
        number = data[at]
        count = i64(read_u32_be(data, at + 1))
        publisher, entries = self.by_number.get(number), self._gathered
        if (
            entries is None
            or publisher is not self._sender
            or entries.size + end - at > _GATHERED_MAX_BYTES
            or entries.count + count > ENTRIES_MAX
        ):
            self.flush()
            entries = Entries()
        # If the frame is malformed, nothing of it must be left to flush.
        self._gathered = None
        at += _PUBLISH_HEADER_BYTES
        refused = entries.read(data, at, end, count, has_filters, self._message_max)
        if publisher is None:
            self._send_errors(number, entries.raw_ids() + refused, codes.PUBLISHER_DOES_NOT_EXIST)
            return
        self._sender, self._gathered = publisher, entries
        if len(refused) != 0:
            publisher.published += len(refused) // 8
            self._refuse(publisher, refused, codes.PRECONDITION_FAILED)

    def flush(self) -> None:
        publisher, entries = self._sender, self._gathered
        self._sender = self._gathered = None
        if publisher is not None and entries is not None and entries.count != 0:
            self._append(publisher, entries)

    def answer(self, publisher: StreamPublisher, ids: bytes, is_stored: bool) -> None:
        """Called by the stream."""
        try:
            if publisher.is_open and is_stored:
                self._confirm(publisher, ids)
            elif publisher.is_open:
                self._refuse(publisher, ids, codes.STREAM_NOT_AVAILABLE)
        except Exception as error:
            self._runtime.fail(error)

    def _append(self, publisher: StreamPublisher, entries: Entries) -> None:
        stream = publisher.stream
        publisher.published += entries.count
        publisher.stream_traffic.publish += entries.records
        self._traffic.publish += entries.count
        stream.append(
            entries.stored(),
            entries.count,
            entries.records,
            _Receipt(self, publisher, entries.raw_ids()).take,
            publisher.reference,
            entries.ids() if publisher.reference else None,
            entries.filter_values(),
        )
        if stream.congested:
            self._context.intake.wait_for(stream)

    def _confirm(self, publisher: StreamPublisher, ids: bytes) -> None:
        output = self._output
        size: i64 = len(ids)
        publisher.confirmed += size // 8
        self._traffic.confirm += size // 8
        output.count_answer(size + 13)
        out = output.out
        write_u32_be(out, u32(size + 9))
        write_u32_be(out, u32(_CONFIRM_KEY_AND_VERSION))
        out.append(u8(publisher.number))
        write_u32_be(out, u32(size // 8))
        output.add(ids)
        output.written()

    def _refuse(self, publisher: StreamPublisher, ids: bytes, code: int) -> None:
        publisher.errored += len(ids) // 8
        self._send_errors(publisher.number, ids, code)

    def _send_errors(self, number: int, ids: bytes, code: int) -> None:
        self._context.error_counts[code] += 1
        each = [ids[at : at + 8] for at in range(0, len(ids), 8)]
        content = bytes([number]) + long(len(each)) + short(code).join([*each, b""])
        self._output.answer(frame(codes.PUBLISH_ERROR, content))


@final
class _Receipt:
    """The ids of one append, until the stream answers."""

    def __init__(self, owner: StreamPublishers, publisher: StreamPublisher, ids: bytes) -> None:
        self._owner = owner
        self._publisher = publisher
        self._ids = ids

    def take(self, is_stored: bool) -> None:
        self._owner.answer(self._publisher, self._ids, is_stored)
