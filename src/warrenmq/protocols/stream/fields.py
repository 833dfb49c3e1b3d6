"""The protocol's types, read and written. All numbers are big-endian."""

from typing import Final, final

from librt.strings import read_u16_be, read_u32_be
from mypy_extensions import i64

from warrenmq.protocols.stream.codes import BadFrameError

# In any list but a publish's. It bounds the time that one frame takes to read.
ITEMS_MAX: Final = 10_000
NULL_STRING: Final = 0xFFFF
_NULL_BYTES: Final = 0xFFFF_FFFF


@final
class CommandFields:
    """Reads a command's content from the front. As in RabbitMQ, more may follow its last field."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._at: i64 = 0

    def is_at_end(self) -> bool:
        return self._at == len(self._content)

    def take(self, size: i64) -> bytes:
        at = self._skip(size)
        return self._content[at : at + size]

    def byte(self) -> int:
        return self._content[self._skip(1)]

    def short(self) -> int:
        return int(read_u16_be(self._content, self._skip(2)))

    def long(self) -> int:
        return int(read_u32_be(self._content, self._skip(4)))

    def long_long(self, signed: bool = False) -> int:
        return int.from_bytes(self.take(8), "big", signed=signed)

    def blob(self) -> bytes:
        size = self.long()
        return b"" if size == _NULL_BYTES else self.take(size)

    def string(self) -> str:
        size = self.short()
        try:
            return "" if size == NULL_STRING else self.take(size).decode()
        except UnicodeDecodeError:
            raise BadFrameError("a string is not UTF-8") from None

    def count(self) -> int:
        count = self.long()
        if count > ITEMS_MAX:
            raise BadFrameError(f"a list has {count} items, and may have {ITEMS_MAX}")
        return count

    def strings(self) -> list[str]:
        return [self.string() for _ in range(self.count())]

    def pairs(self) -> dict[str, str]:
        """Clients leave out a frame's last map if it is empty."""
        pairs: dict[str, str] = {}
        for _ in range(0 if self.is_at_end() else self.count()):
            key = self.string()
            pairs[key] = self.string()
        return pairs

    def _skip(self, size: i64) -> i64:
        at = self._at
        if size > len(self._content) - at:
            raise BadFrameError("a frame ends in the middle of a field")
        self._at = at + size
        return at


def short(number: int) -> bytes:
    return number.to_bytes(2, "big")


def long(number: int) -> bytes:
    return number.to_bytes(4, "big")


def long_long(number: int) -> bytes:
    return number.to_bytes(8, "big", signed=number < 0)


def string(text: str) -> bytes:
    raw = text.encode()
    return short(len(raw)) + raw


def array(items: list[bytes]) -> bytes:
    return long(len(items)) + b"".join(items)


def strings(texts: list[str]) -> bytes:
    return array([string(text) for text in texts])


def pairs(mapping: dict[str, str]) -> bytes:
    return array([string(key) + string(value) for key, value in mapping.items()])


def frame(key: int, content: bytes = b"") -> bytes:
    return long(len(content) + 4) + short(key) + b"\x00\x01" + content
