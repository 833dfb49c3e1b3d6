"""One pass over what a socket has read: cuts it into frames, and gives sessions theirs in place."""

from collections.abc import Callable
from typing import Final, final

from librt.strings import read_u16_be, read_u32_be
from mypy_extensions import i64

from warrenmq.core.broker.throttle import Throttle
from warrenmq.protocols.amqp10.codec import errors, frames
from warrenmq.protocols.amqp10.codec.errors import CONNECTION, ConditionError
from warrenmq.protocols.amqp10.codec.frames import HEADER_BYTES
from warrenmq.protocols.amqp10.session.session import Session

# After this much of one client's input, or this many frames that no session takes, other
# connections have a turn.
BYTES_PER_TURN: Final = 500_000
OWN_FRAMES_PER_TURN: Final = 64

_SHORT_DESCRIPTOR: Final = 0x53


@final
class FrameReader:
    def __init__(
        self,
        throttle: Throttle,
        frame_max: i64,
        on_header: Callable[[bytes], None],
        on_frame: Callable[[int, int, bytes], None],
    ) -> None:
        """`on_frame` gets the type, the channel and the body of each frame of the connection's."""
        self._throttle = throttle
        self._on_header = on_header
        self._on_frame = on_frame
        self.frame_max = frame_max
        self.sessions: dict[int, Session] = {}
        # Whether the next eight bytes name a protocol.
        self.expects_header = True
        self.is_stopped = False
        # What is left over from earlier reads. It is joined only once it holds a whole frame.
        self._unread: list[bytes] = []
        self.unread_bytes: i64 = 0
        self._needed_bytes: i64 = 0
        self._bytes_since_turn: i64 = 0
        self._own_frames: i64 = 0

    def stop(self) -> None:
        """Discard everything from here on."""
        self.is_stopped = True
        self._unread.clear()

    def feed(self, data: bytes) -> None:
        """Raises `ConditionError` if the stream cannot be followed any further."""
        if self.is_stopped:
            return
        self._bytes_since_turn += len(data)
        if self._unread:
            self._unread.append(data)
            self.unread_bytes += len(data)
            if self.unread_bytes < self._needed_bytes or self._throttle.halted:
                return
            data = b"".join(self._unread)
            self._unread.clear()
        at = self._read_frames(data)
        self.unread_bytes = len(data) - at
        if at < len(data) and not self.is_stopped:
            self._unread.append(data[at:])
        if self._bytes_since_turn >= BYTES_PER_TURN:
            self._bytes_since_turn = 0
            self._throttle.skip_turn()

    def _read_frames(self, data: bytes) -> i64:
        at: i64 = 0
        end: i64 = len(data)
        session: Session | None = None
        self._needed_bytes = 0
        while end - at >= HEADER_BYTES and not (self._throttle.halted or self.is_stopped):
            if self.expects_header:
                self.expects_header = False
                self._on_header(data[at : at + HEADER_BYTES])
                at += HEADER_BYTES
                continue
            size = i64(read_u32_be(data, at))
            offset: i64 = 4 * data[at + 4]
            if size > self.frame_max or not HEADER_BYTES <= offset <= size:
                raise self._bad_header(size)
            after = at + size
            if after > end:
                self._needed_bytes = size
                break
            kind: i64 = data[at + 5]
            channel = i64(read_u16_be(data, at + 6))
            if session is None or session.transmitter.channel != channel or not session.is_open:
                session = self.sessions.get(channel)
            if offset == size:
                pass
            elif session is not None and kind == 0 and not _is_close(data, at + offset, after):
                session.take(data, at + offset, after)
            else:
                self._take_own(kind, channel, data[at + offset : after])
                session = None
            at = after
        return at

    def _take_own(self, kind: i64, channel: i64, body: bytes) -> None:
        self._on_frame(kind, channel, body)
        self._own_frames += 1
        if self._own_frames % OWN_FRAMES_PER_TURN == 0 or len(body) > frames.FRAME_MIN_BYTES:
            self._throttle.skip_turn()

    def _bad_header(self, size: i64) -> ConditionError:
        text = "a frame's data offset is not within it"
        if size > self.frame_max:
            text = f"frame size ({size} bytes) > maximum frame size ({self.frame_max} bytes)"
        return ConditionError(CONNECTION, errors.FRAMING_ERROR, text)


def _is_close(data: bytes, at: i64, end: i64) -> bool:
    """A close may come on any channel."""
    if end - at > 2 and data[at + 1] == _SHORT_DESCRIPTOR:
        return data[at + 2] == frames.CLOSE
    start = data[at : min(end, at + 24)]
    return start.startswith(b"\0\x80\0\0\0\0\0\0\0\x18") or b"amqp:close:list" in start
