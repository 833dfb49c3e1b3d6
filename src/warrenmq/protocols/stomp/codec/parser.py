"""Cuts a client's bytes into frames. Each byte is looked at a bounded number of times."""

from io import BytesIO
from typing import Final, final

from mypy_extensions import i64

from warrenmq.protocols.stomp.codec.errors import FatalStompError, StompError, malformed, shown
from warrenmq.protocols.stomp.codec.frames import Frame, number_in, unescape

# A frame's command and headers. As properties, they must fit in one frame of AMQP 0-9-1.
HEAD_MAX_BYTES: Final = 100 * 1024
HEADERS_MAX: Final = 1024
UNKNOWN_LENGTH: Final = -1

# A longer head is not remembered, so that an idle connection stays small.
_REMEMBERED_MAX_BYTES: Final = 1024
_LF: Final = 0x0A
_CR: Final = 0x0D


@final
class FrameParser:
    """Ask for `head` until it gives a frame, and then for `body` until it gives that one's."""

    def __init__(self, frame_max: i64) -> None:
        self.frame_max = frame_max
        # STOMP 1.0 allows spaces before a header's value.
        self.trims_values = False
        # Of the frame whose body is awaited: what its header says, and what has come of it.
        self.length: i64 = UNKNOWN_LENGTH
        self.arrived: i64 = 0
        self._data = b""
        self._at: i64 = 0
        # The whole lines of an unfinished head, and their bytes.
        self._lines: i64 = 0
        self._scanned: i64 = 0
        self._frame: Frame | None = None
        self._head_bytes: i64 = 0
        self._partial: BytesIO | None = None
        # A publisher mostly repeats itself.
        self._last_head = b""
        self._last_frame: Frame | None = None
        self._last_length: i64 = UNKNOWN_LENGTH

    def feed(self, data: bytes) -> None:
        self._data = self._data[self._at :] + data if self._at < len(self._data) else data
        self._at = 0

    def unread_bytes(self) -> i64:
        return len(self._data) - self._at

    def discard(self) -> None:
        self._data, self._at = b"", 0
        self._frame = self._partial = None

    def head(self) -> Frame | None:
        if self._frame is not None:
            return self._frame
        data, at = self._data, self._at
        size: i64 = len(data)
        while at < size and (data[at] == _LF or data[at] == 0 or data[at] == _CR):
            at += 1
        end = at + len(self._last_head)
        if at < end <= size and data[at:end] == self._last_head:
            self._frame, self.length = self._last_frame, self._last_length
        else:
            end = self._end_of_head(data, at)
            if end < 0:
                self._data, self._at = data[at:], 0
                return None
            self._read_head(data[at:end])
        self._at, self._head_bytes = end, end - at
        self._lines = self._scanned = 0
        return self._frame

    def body(self) -> bytes | None:
        data, at = self._data, self._at
        size: i64 = len(data)
        if self.length == UNKNOWN_LENGTH:
            end: i64 = data.find(b"\0", at)
            end = size if end < 0 else end
        else:
            end = at + self.length - self.arrived
        if self._head_bytes + self.arrived + end - at >= self.frame_max:
            raise self._too_large()
        if end >= size:
            self._keep(data[at:])
            return None
        if data[end] != 0:
            raise malformed("The body is not followed by a NUL where its content-length ends.")
        body = data[at:end]
        if self._partial is not None:
            self._partial.write(body)
            body = self._partial.getvalue()
            self._partial, self.arrived = None, 0
        self._at, self._frame = end + 1, None
        return body

    def _keep(self, piece: bytes) -> None:
        self._data, self._at = b"", 0
        if piece:
            if self._partial is None:
                self._partial = BytesIO()
            self._partial.write(piece)
            self.arrived += len(piece)

    def _end_of_head(self, data: bytes, start: i64) -> i64:
        """Just after its empty line, or -1 if that has not come."""
        at = start + self._scanned
        while True:
            line_end: i64 = data.find(b"\n", at)
            so_far: i64 = len(data) - start if line_end < 0 else line_end - start
            if so_far >= self.frame_max:
                raise self._too_large()
            if so_far >= HEAD_MAX_BYTES or self._lines > HEADERS_MAX + 1:
                raise FatalStompError(
                    "Frame too large",
                    f"A frame may have {HEADERS_MAX} headers, of {HEAD_MAX_BYTES} bytes in all.",
                )
            if line_end < 0:
                self._scanned = at - start
                return -1
            if line_end == at or (line_end == at + 1 and data[at] == _CR):
                return line_end + 1
            at = line_end + 1
            self._lines += 1

    def _read_head(self, head: bytes) -> None:
        text = head
        if b"\r" in text:
            text = text.replace(b"\r\n", b"\n")
            if b"\r" in text:
                raise malformed("A carriage return in a header must be escaped.")
        if b"\0" in text:
            raise malformed("A frame ends before the empty line that must follow its headers.")
        has_escapes = b"\\" in text
        lines = text.split(b"\n")
        headers: dict[bytes, bytes] = {}
        for index in range(1, len(lines) - 2):
            line = lines[index]
            colon: i64 = line.find(b":")
            if colon < 0:
                raise malformed(f"The header '{shown(line)}' has no colon.")
            name, value = line[:colon], line[colon + 1 :]
            if has_escapes:
                name, value = unescape(name), unescape(value)
            if name not in headers:
                headers[name] = value.lstrip(b" ") if self.trims_values else value
        self._frame, self.length = Frame(lines[0], headers), UNKNOWN_LENGTH
        if lines[0] == b"SEND":
            self.length = _content_length(headers)
            if len(head) <= _REMEMBERED_MAX_BYTES:
                self._last_head, self._last_frame = head, self._frame
                self._last_length = self.length

    def _too_large(self) -> FatalStompError:
        return FatalStompError("Frame too large", f"A frame may be {self.frame_max} bytes at most.")


def _content_length(headers: dict[bytes, bytes]) -> i64:
    value = headers.get(b"content-length")
    if value is None:
        return UNKNOWN_LENGTH
    try:
        return number_in(b"content-length", value, 0, 2**53)
    except StompError as error:
        # Where the next frame starts is now unknown.
        raise malformed(str(error)) from None
