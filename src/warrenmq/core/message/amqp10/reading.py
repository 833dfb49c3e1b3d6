"""Reads the values of AMQP 1.0. Malformed input raises `ValueError`."""

import struct
from typing import Final, final

from librt.strings import read_u32_be
from mypy_extensions import i64

from warrenmq.core.message.amqp10 import codes
from warrenmq.core.message.amqp10.values import Described, TypedArray, TypedValue, kind_of

# Far beyond real use, and within what a field table may have, into which values are converted.
NESTING_MAX: Final = 64
# In one frame, or before one message's body.
VALUES_MAX: Final = 32_768

_SPARE_ITEMS: Final = 16
_SIZED: Final = 254
_UNKNOWN: Final = 255
_FIXED_WIDTHS: Final = {4: 0, 5: 1, 6: 2, 7: 4, 8: 8, 9: 16}
_WIDTHS: Final = bytes(
    [_FIXED_WIDTHS.get(n >> 4, _SIZED) if n in codes.KINDS else _UNKNOWN for n in range(256)]
)


@final
class ValueReader:
    """A cursor over encoded values. The typed methods take a null as the field's default."""

    def __init__(self, data: bytes = b"", at: i64 = 0, end: i64 = 0) -> None:
        self.data = data
        self.at = at
        self.end = end
        # How many fields of the list that was entered are unread. Any beyond them are null.
        self.fields: i64 = 0
        self._values_left: i64 = VALUES_MAX

    def start(self, data: bytes, at: i64, end: i64) -> None:
        self.data = data
        self.at = at
        self.end = end
        self.fields = 0
        self._values_left = VALUES_MAX

    def values_read(self) -> i64:
        """Since the start, inside lists, maps and arrays."""
        return VALUES_MAX - self._values_left

    def value(self) -> object:
        return self._value(0)

    def skip(self) -> None:
        """Past one value, without looking inside it."""
        code = self.constructor()
        while code == codes.DESCRIBED:
            self._spend(1)
            self._pass(self.constructor())
            code = self.constructor()
        self._pass(code)

    def constructor(self) -> i64:
        at = self.at
        if at >= self.end:
            raise ValueError("the data ends before a value")
        self.at = at + 1
        return self.data[at]

    def descriptor(self, names: dict[bytes, int]) -> i64:
        """The number that describes the next value. `names` has those of symbolic descriptors."""
        if self.constructor() != codes.DESCRIBED:
            raise ValueError("a value has no descriptor")
        code = self.constructor()
        if code == codes.ULONG8:
            return self.constructor()
        number: int | None = None
        if code == codes.ULONG64:
            number = int.from_bytes(self.content(code), "big")
        elif code == codes.SYMBOL8 or code == codes.SYMBOL32:
            number = names.get(self.content(code))
        if number is None or number > 0xFF:
            raise ValueError("a value has an unknown descriptor")
        return number

    def content(self, code: i64) -> bytes:
        """Of the value whose constructor has been read, without its size."""
        start = self._pass(code)
        return self.data[start : self.at]

    def enter(self, short_code: i64) -> i64:
        """Go into a list or a map, by `LIST8` or `MAP8`. Returns what to give to `leave`."""
        code = self.constructor()
        outer_end = self.end
        if code == codes.NULL or (code == codes.LIST0 and short_code == codes.LIST8):
            self.fields = 0
            self.end = self.at
        elif code & ~codes.WIDE == short_code:
            self.fields = self._open(code)
        else:
            raise ValueError(f"expected a {codes.KINDS[short_code]}")
        return outer_end

    def leave(self, outer_end: i64) -> None:
        self.at = self.end
        self.end = outer_end

    def next_field(self) -> i64:
        """The constructor of the list's next field."""
        if self.fields == 0:
            return codes.NULL
        self.fields -= 1
        return self.constructor()

    def field(self) -> object:
        if self.fields == 0:
            return None
        self.fields -= 1
        return self._value(0)

    def skip_field(self) -> None:
        if self.fields != 0:
            self.fields -= 1
            self.skip()

    def number_field(self, default: i64) -> i64:
        """An unsigned one of up to 32 bits."""
        code = self.next_field()
        if code == codes.NULL:
            return default
        if code == codes.UINT0:
            return 0
        if code == codes.UINT8 or code == codes.UBYTE:
            return self.constructor()
        if code == codes.UINT32:
            return i64(read_u32_be(self.data, self._pass(code)))
        if code == codes.USHORT:
            return int.from_bytes(self.content(code), "big")
        raise ValueError("expected an unsigned number")

    def flag_field(self, default: bool) -> bool:
        code = self.next_field()
        if code == codes.NULL:
            return default
        if code == codes.TRUE or code == codes.FALSE:
            return code == codes.TRUE
        if code == codes.BOOLEAN:
            return self.constructor() != 0
        raise ValueError("expected a boolean")

    def bytes_field(self) -> bytes | None:
        """A binary, a string or a symbol, as it is encoded."""
        code = self.next_field()
        if code == codes.NULL:
            return None
        if not codes.BINARY8 <= code <= codes.SYMBOL32:
            raise ValueError("expected a string")
        return self.content(code)

    def _pass(self, code: i64) -> i64:
        """Move past what follows a constructor. Returns where its content starts."""
        start = self.at
        width: i64 = _WIDTHS[code]
        if width == _UNKNOWN:
            raise ValueError(f"a value has the unknown constructor {hex(code)}")
        if width == _SIZED:
            start += 4 if code & codes.WIDE else 1
            if start > self.end:
                raise ValueError("the data ends inside a size")
            if code & codes.WIDE:
                width = i64(read_u32_be(self.data, self.at))
            else:
                width = self.data[self.at]
        if start + width > self.end:
            raise ValueError("the data ends inside a value")
        self.at = start + width
        return start

    def _open(self, code: i64) -> i64:
        """Narrow the cursor to the items of a list, a map or an array. Returns their count."""
        start = self._pass(code)
        self.end = self.at
        self.at = start + (4 if code & codes.WIDE else 1)
        if self.at > self.end:
            raise ValueError("a list, map or array has no count")
        count: i64 = self.data[start]
        if code & codes.WIDE:
            count = i64(read_u32_be(self.data, start))
        if code & ~codes.WIDE == codes.MAP8 and count & 1:
            raise ValueError("a map has a key without a value")
        # An array of nulls or booleans could otherwise cost any time for a few bytes.
        if count > self.end - start + _SPARE_ITEMS:
            raise ValueError("a list, map or array has more items than bytes")
        self._spend(count)
        return count

    def _spend(self, count: i64) -> None:
        self._values_left -= count
        if self._values_left < 0:
            raise ValueError(f"there are more than {VALUES_MAX} values")

    def _value(self, depth: i64) -> object:
        code = self.constructor()
        if code != codes.DESCRIBED:
            return self._undescribed(code, depth)
        _check_depth(depth)
        self._spend(2)
        descriptor = self._value(depth + 1)
        return Described(descriptor, self._value(depth + 1))

    def _undescribed(self, code: i64, depth: i64) -> object:
        if code >= codes.LIST8:
            return self._compound(code, depth)
        content = self.content(code)
        kind = codes.KINDS[code]
        if kind == "string":
            return content.decode()
        if kind == "symbol":
            return TypedValue(kind, content.decode())
        if kind in codes.UNSIGNED_KINDS:
            return TypedValue(kind, int.from_bytes(content, "big"))
        if kind in codes.SIGNED_KINDS:
            number = int.from_bytes(content, "big", signed=True)
            return number if kind == "long" else TypedValue(kind, number)
        if kind == "boolean":
            return code == codes.TRUE or (code == codes.BOOLEAN and content[0] != 0)
        if kind == "null":
            return None
        if kind == "binary":
            return content
        if kind == "double":
            return struct.unpack(">d", content)[0]
        if kind == "float":
            return TypedValue(kind, struct.unpack(">f", content)[0])
        return [] if kind == "list" else TypedValue(kind, content)

    def _compound(self, code: i64, depth: i64) -> object:
        _check_depth(depth)
        outer_end = self.end
        count = self._open(code)
        result: object
        if code & ~codes.WIDE == codes.ARRAY8:
            result = self._array(count, depth + 1)
        else:
            items = [self._value(depth + 1) for _ in range(count)]
            result = items if code & ~codes.WIDE == codes.LIST8 else _as_map(items)
        if self.at != self.end:
            raise ValueError("the items of a list, map or array do not fill it")
        self.end = outer_end
        return result

    def _array(self, count: i64, depth: i64) -> TypedArray:
        if count == 0 and self.at == self.end:
            return TypedArray("null", [])
        code = self.constructor()
        descriptor: object = None
        if code == codes.DESCRIBED:
            descriptor = self._value(depth)
            code = self.constructor()
        if code not in codes.KINDS:
            raise ValueError(f"an array has the unknown constructor {hex(code)}")
        items = [self._undescribed(code, depth) for _ in range(count)]
        if descriptor is not None:
            items = [Described(descriptor, item) for item in items]
        return TypedArray(codes.KINDS[code], items)


def decode_value(data: bytes) -> object:
    reader = ValueReader(data, 0, len(data))
    value = reader.value()
    if reader.at != reader.end:
        raise ValueError("there is more than one value")
    return value


def _check_depth(depth: i64) -> None:
    if depth >= NESTING_MAX:
        raise ValueError(f"values are nested more than {NESTING_MAX} deep")


def _as_map(items: list[object]) -> dict[object, object]:
    entries: dict[object, object] = {}
    for index in range(0, len(items), 2):
        key = items[index]
        if isinstance(key, list | dict | TypedArray | Described):
            raise ValueError(f"a map has a key of type {kind_of(key)}")
        entries.setdefault(key, items[index + 1])
    return entries
