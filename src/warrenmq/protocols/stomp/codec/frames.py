"""A frame's command and headers, and how a frame is written."""

from typing import Final, final

from warrenmq.protocols.stomp.codec.errors import StompError, malformed, shown

VERSIONS: Final = (b"1.0", b"1.1", b"1.2")
# As in RabbitMQ, a line feed follows each frame: some clients read by lines.
FRAME_END: Final = b"\0\n"
HEARTBEAT: Final = b"\n"

_DIGITS_MAX: Final = 20
_UNESCAPED: Final = {b"c": b":", b"n": b"\n", b"r": b"\r"}


@final
class Frame:
    """A frame without its body. It is never changed, so equal ones may be one object."""

    def __init__(self, command: bytes, headers: dict[bytes, bytes]) -> None:
        self.command = command
        # Of a repeated header, the first.
        self.headers = headers

    def flag(self, name: bytes, default: bool) -> bool:
        value = self.headers.get(name)
        if value is None:
            return default
        # Python's clients send what `str` makes of a bool.
        if value == b"true" or value == b"True":
            return True
        return default and value != b"false" and value != b"False"

    def number(self, name: bytes, lowest: int, highest: int) -> int | None:
        value = self.headers.get(name)
        return None if value is None else number_in(name, value, lowest, highest)


def number_in(name: bytes, value: bytes, lowest: int, highest: int) -> int:
    text = value.strip()
    digits = text[1:] if text[:1] in (b"+", b"-") else text
    if len(digits) <= _DIGITS_MAX and digits.isdigit():
        number = int(text)
        if lowest <= number <= highest:
            return number
    raise StompError(
        "Invalid header",
        f"'{shown(name)}' must be a whole number from {lowest} to {highest}, "
        f"not '{shown(value)}'.\n",
    )


def escape(text: bytes) -> bytes:
    """In every version and every frame, as RabbitMQ does."""
    for byte in text:
        if byte == 0x3A or byte == 0x5C or byte == 0x0A or byte == 0x0D:
            escaped = text.replace(b"\\", b"\\\\").replace(b":", b"\\c")
            return escaped.replace(b"\n", b"\\n").replace(b"\r", b"\\r")
    return text


def unescape(text: bytes) -> bytes:
    # Between two escaped backslashes, any backslash begins one of the other escapes.
    runs = text.split(b"\\\\")
    for index, run in enumerate(runs):
        for code, meaning in _UNESCAPED.items():
            run = run.replace(b"\\" + code, meaning)
        if b"\\" in run:
            raise malformed("A backslash in a header must be followed by c, n, r or a backslash.")
        runs[index] = run
    return b"\\".join(runs)


def header_line(name: bytes, value: bytes) -> bytes:
    return b"".join([escape(name), b":", escape(value), b"\n"])


def encode_frame(command: bytes, headers: dict[bytes, bytes], body: bytes = b"") -> bytes:
    lines = [header_line(name, value) for name, value in headers.items()]
    if body:
        lines.append(b"content-length:%d\n" % len(body))
    return b"".join([command, b"\n", *lines, b"\n", body, FRAME_END])


def receipt_frame(receipt: bytes) -> bytes:
    return b"".join([b"RECEIPT\nreceipt-id:", escape(receipt), b"\n\n", FRAME_END])


def error_frame(title: bytes, detail: bytes, more: dict[bytes, bytes]) -> bytes:
    headers = {b"message": title, b"content-type": b"text/plain", b"version": b",".join(VERSIONS)}
    return encode_frame(b"ERROR", headers | more, detail)
