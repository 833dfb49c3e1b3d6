"""A method's arguments: read one by one from a client's frame, and encoded for the broker's own."""

from typing import Final, final

from librt.strings import read_i64_be, read_u16_be, read_u32_be
from mypy_extensions import i64

from warrenmq.core.message.tables import decode_table
from warrenmq.protocols.amqp091.codec.errors import FrameError

_U32_MAX: Final = 0xFFFF_FFFF


@final
class Arguments:
    """Reads a method frame's payload in order. Whatever does not fit raises `FrameError`."""

    def __init__(self, payload: bytes) -> None:
        self._payload = payload
        self._at: i64 = 0
        self.method: i64 = self.long()

    def octet(self) -> i64:
        return self._payload[self._advance(1)]

    def short(self) -> i64:
        return i64(read_u16_be(self._payload, self._advance(2)))

    def long(self) -> i64:
        return i64(read_u32_be(self._payload, self._advance(4)))

    def long_long(self) -> i64:
        """Signed, which no real delivery tag can tell from unsigned."""
        return read_i64_be(self._payload, self._advance(8))

    def flag(self) -> bool:
        return self.octet() & 1 != 0

    def flags(self, count: i64) -> list[bool]:
        bits = self.octet()
        return [bits >> position & 1 != 0 for position in range(count)]

    def short_string(self) -> bytes:
        start = self._advance(self.octet())
        return self._payload[start : self._at]

    def long_string(self) -> bytes:
        start = self._advance(self.long())
        return self._payload[start : self._at]

    def name(self) -> str:
        try:
            return self.short_string().decode()
        except UnicodeDecodeError:
            raise FrameError("Malformed UTF-8 in shortstr") from None

    def table(self) -> bytes:
        """A table's content, checked and left raw."""
        content = self.long_string()
        try:
            decode_table(content)
        except ValueError as error:
            raise FrameError(f"cannot decode a method: {error}") from None
        return content

    def end(self) -> None:
        if self._at != len(self._payload):
            raise FrameError("cannot decode a method that goes on after its last argument")

    def _advance(self, size: i64) -> i64:
        start = self._at
        if start + size > len(self._payload):
            raise FrameError("cannot decode a method that ends before its last argument")
        self._at = start + size
        return start


def short(number: int) -> bytes:
    return number.to_bytes(2, "big")


def long(number: int) -> bytes:
    """A count that is too large for the field is given as the largest that fits."""
    return min(number, _U32_MAX).to_bytes(4, "big")


def long_long(number: int) -> bytes:
    return number.to_bytes(8, "big")


def flag(value: bool) -> bytes:
    return b"\x01" if value else b"\x00"


def short_string(data: bytes) -> bytes:
    return bytes([len(data)]) + data


def long_string(data: bytes) -> bytes:
    return long(len(data)) + data
