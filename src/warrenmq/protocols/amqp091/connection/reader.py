"""One pass over what a socket has read: cuts it into frames, and takes the common ones itself."""

from typing import Final, final

from librt.strings import read_i64_be, read_u16_be, read_u32_be
from mypy_extensions import i64, trait

from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.principal import AnswerPending
from warrenmq.core.broker.throttle import Throttle
from warrenmq.core.forwarding.proxy.consuming import ACK
from warrenmq.protocols.amqp091.channel.channel import Channel
from warrenmq.protocols.amqp091.codec.errors import FrameError
from warrenmq.protocols.amqp091.codec.frames import (
    BODY,
    BODY_SIZE_AT,
    FRAME_END,
    HEADER,
    METHOD,
    OVERHEAD,
    PAYLOAD_AT,
    PROPERTIES_AT,
    PROTOCOL_HEADER,
)
from warrenmq.protocols.amqp091.codec.methods import BASIC_ACK, BASIC_CLASS, BASIC_PUBLISH

# After this many frames of one read that are not taken directly, other connections have a turn.
FRAMES_PER_TURN: Final = 512
# The same after two of the loop's longest reads. The disk then writes them while the next are read.
BYTES_PER_TURN: Final = 500_000

# A longer read is not copied just to put the start of a frame in front of it.
_JOINED_MAX_BYTES: Final = 32 * 1024

# In a method frame, the arguments follow the method's id. basic.publish starts with a dead field.
_ARGUMENTS_AT: Final = PAYLOAD_AT + 4
_ADDRESS_AT: Final = _ARGUMENTS_AT + 2
_ACK_FRAME_BYTES: Final = _ARGUMENTS_AT + 10
_MANDATORY: Final = 1


@trait
class FrameSink:
    def greeted(self, header: bytes) -> None:
        """The first eight bytes, which name the protocol."""
        raise NotImplementedError

    def take_frame(self, kind: i64, number: i64, payload: bytes) -> None:
        raise NotImplementedError

    def refused(self, channel: Channel, error: Exception, method: i64) -> None:
        """A publish or an ack that the reader took itself has failed."""
        raise NotImplementedError

    def block(self) -> None:
        """The next frame is a publish, and there is an alarm."""
        raise NotImplementedError


@final
class FrameReader:
    def __init__(self, sink: FrameSink, broker: Broker, throttle: Throttle) -> None:
        self._sink = sink
        self._broker = broker
        self._throttle = throttle
        self._body_max: i64 = broker.settings.max_message_size
        self._is_greeted = False
        # What is left over from earlier reads. It is joined only once it holds a whole frame.
        self._unread: list[bytes] = []
        self._unread_bytes: i64 = 0
        self._needed_bytes: i64 = 0
        self._bytes_since_turn: i64 = 0
        # RabbitMQ lets the payload itself be `frame_max` long, and clients have come to rely on it.
        self.payload_max: i64 = broker.settings.initial_frame_max
        self.channels: dict[int, Channel] = {}
        self.is_stopped = False

    def stop(self) -> None:
        """Discard everything from here on."""
        self.is_stopped = True
        self._unread.clear()

    def unread_bytes(self) -> i64:
        return self._unread_bytes if self._unread else 0

    def feed(self, data: bytes) -> None:
        """Raises `FrameError` if the stream cannot be followed any further."""
        if self.is_stopped:
            return
        if len(data) <= _JOINED_MAX_BYTES or self._throttle.halted:
            self._feed(data)
            return
        missing = self._needed_bytes - self._unread_bytes
        if self._unread and 0 < missing < len(data):
            self._finish_frame(data, missing)
        else:
            self._feed(data)
        self._bytes_since_turn += len(data)
        if self._bytes_since_turn >= BYTES_PER_TURN:
            self._bytes_since_turn = 0
            self._throttle.skip_turn()

    def _finish_frame(self, data: bytes, missing: i64) -> None:
        """Join only the frame that was begun, and read the others where they are."""
        self._feed(data[:missing])
        if self._unread:
            self._feed(data[missing:])
        elif not self.is_stopped:
            self._keep(data, self._read_frames(data, missing))

    def _feed(self, data: bytes) -> None:
        if self._unread:
            self._unread.append(data)
            self._unread_bytes += len(data)
            if self._unread_bytes < self._needed_bytes or self._throttle.halted:
                return
            data = b"".join(self._unread)
            self._unread.clear()
        at = self._read_frames(data, 0 if self._is_greeted else self._read_greeting(data))
        self._keep(data, at)

    def _keep(self, data: bytes, at: i64) -> None:
        if at < len(data) and not self.is_stopped:
            self._unread.append(data[at:])
            self._unread_bytes = len(data) - at

    def _read_greeting(self, data: bytes) -> i64:
        size: i64 = len(PROTOCOL_HEADER)
        if len(data) < size:
            return 0
        self._is_greeted = True
        self._sink.greeted(data[:size])
        return size

    def _read_frames(self, data: bytes, at: i64) -> i64:
        end: i64 = len(data)
        channel: Channel | None = None
        self._needed_bytes = 0
        frames: i64 = 0
        while end - at >= OVERHEAD and not (self._throttle.halted or self.is_stopped):
            kind: i64 = data[at]
            number = i64(read_u16_be(data, at + 1))
            size = i64(read_u32_be(data, at + 3))
            if size > self.payload_max:
                raise FrameError(
                    f"type {kind}: {size} bytes is over the limit of {self.payload_max}"
                )
            after = at + size + OVERHEAD
            if after > end:
                self._needed_bytes = size + OVERHEAD
                break
            if data[after - 1] != FRAME_END:
                raise FrameError(f"type {kind}: invalid end marker {data[after - 1]}")
            if kind == METHOD and size >= 4:
                method = i64(read_u32_be(data, at + PAYLOAD_AT))
                if channel is None or channel.number != number:
                    channel = self.channels.get(number)
                if channel is not None:
                    if method == BASIC_PUBLISH and self._broker.alarm is not None:
                        self._sink.block()
                        if self._throttle.halted:
                            break
                    taken = self._take_directly(channel, method, data, at, after)
                    if taken != at:
                        at = taken
                        continue
            # This may close or open a channel.
            channel = None
            self._sink.take_frame(kind, number, data[at + PAYLOAD_AT : after - 1])
            at = after
            frames += 1
            if frames == FRAMES_PER_TURN:
                self._throttle.skip_turn()
        return at

    def _take_directly(
        self, channel: Channel, method: i64, data: bytes, at: i64, after: i64
    ) -> i64:
        """Where the next frame starts: still `at` for whatever is unusual, incomplete or wrong."""
        if not channel.is_ready():
            return at
        if method == BASIC_PUBLISH:
            return self._take_publish(channel, data, at, after)
        if method == BASIC_ACK and after - at == _ACK_FRAME_BYTES:
            tag = read_i64_be(data, at + _ARGUMENTS_AT)
            try:
                channel.settle(tag, data[after - 2] & 1 != 0, ACK)
            except Exception as error:
                self._sink.refused(channel, error, method)
            return after
        return at

    def _take_publish(self, channel: Channel, data: bytes, at: i64, header_at: i64) -> i64:
        """Takes a publish whose method, header and only body frame have all arrived, in a row."""
        body_at = self._after_frame(data, header_at, HEADER, channel.number)
        properties_at = header_at + PAYLOAD_AT + PROPERTIES_AT
        if body_at <= properties_at or read_u16_be(data, header_at + PAYLOAD_AT) != BASIC_CLASS:
            return at

        address_at, flags_at = at + _ADDRESS_AT, header_at - 2
        key_at: i64 = address_at + 1 + data[address_at]
        if key_at >= flags_at or key_at + 1 + data[key_at] != flags_at:
            return at
        flags: i64 = data[flags_at]
        body_size = read_i64_be(data, header_at + PAYLOAD_AT + BODY_SIZE_AT)
        if flags > _MANDATORY or not 0 <= body_size <= self._body_max:
            return at

        after, body = body_at, b""
        if body_size != 0:
            after = self._after_frame(data, body_at, BODY, channel.number)
            if after != body_at + body_size + OVERHEAD:
                return at
            body = data[body_at + PAYLOAD_AT : after - 1]
        address, properties = data[address_at:flags_at], data[properties_at : body_at - 1]
        try:
            channel.publishing.publish(address, flags == _MANDATORY, properties, body)
        except AnswerPending:
            return at
        except Exception as error:
            self._sink.refused(channel, error, BASIC_PUBLISH)
        return after

    def _after_frame(self, data: bytes, at: i64, kind: i64, number: i64) -> i64:
        """The end of the frame at `at` if it is whole, sound and as expected; else 0."""
        end: i64 = len(data)
        if end - at < OVERHEAD or data[at] != kind or i64(read_u16_be(data, at + 1)) != number:
            return 0
        size = i64(read_u32_be(data, at + 3))
        after = at + size + OVERHEAD
        if size > self.payload_max or after > end or data[after - 1] != FRAME_END:
            return 0
        return after
