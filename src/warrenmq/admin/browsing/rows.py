"""A browsed message as plain data. Its values are text, as JSON's readers round large numbers."""

from base64 import b64encode
from codecs import getincrementaldecoder
from collections.abc import Callable
from typing import Final, TypeVar

from warrenmq.admin.reach import Row
from warrenmq.admin.values import readable
from warrenmq.core.forwarding.browsing.matching import text_of
from warrenmq.core.forwarding.browsing.records import DELAYED, FoundMessage
from warrenmq.core.message.message import split_address
from warrenmq.core.message.properties import (
    HEADERS,
    NAMES,
    NUMBER_PROPERTIES,
    find_property,
    headers_of,
)
from warrenmq.core.message.tables import DEPTH_MAX, TYPE_NAMES, Field, split_array, split_table
from warrenmq.core.routing.last_death import last_death

_Item = TypeVar("_Item")

# A page is encoded in one go, so it ends once its headers show this many values.
PAGE_VALUES: Final = 30_000
# Of one message, and of one table or array, so that a long one leaves room for the others.
_VALUES_MAX: Final = 2_000
_SIBLINGS_MAX: Final = 500
_LEFT_OUT: Final = {"type": "left_out", "value": "(more, not shown)"}


def row_of(name: str, message: FoundMessage) -> Row:
    return {
        "id": name,
        "state": message.state,
        "redelivered": message.redelivered,
        "delivery_count": message.returns,
        "due_at" if message.state == DELAYED else "expires_at": message.expires_at_ms or None,
        **content_of(message.address, message.properties, message.body, message.size),
    }


def content_of(address: bytes, properties: bytes, body: bytes, size: int) -> Row:
    """`body` may be only the start of the `size` bytes."""
    exchange, key = split_address(address)
    death = last_death(properties)
    headers = _Headers(headers_of(properties))
    return {
        "exchange": readable(exchange),
        "routing_key": readable(key),
        "properties": _properties(properties),
        "headers": headers.entries,
        "headers_truncated": headers.is_cut,
        "death": death and {"reason": death.reason, "source": death.queue},
        "payload_bytes": size,
        **_payload(body, len(body) < size),
    }


def _payload(body: bytes, is_cut: bool) -> Row:
    try:
        # A character that the cut has split is left out, and does not make the rest binary.
        text, encoding = getincrementaldecoder("utf-8")().decode(body, not is_cut), "string"
    except UnicodeDecodeError:
        text, encoding = b64encode(body).decode(), "base64"
    return {"payload": text, "payload_encoding": encoding, "truncated": is_cut}


def _properties(encoded: bytes) -> dict[str, str]:
    return {
        name: str(int.from_bytes(value)) if flag & NUMBER_PROPERTIES else readable(value)
        for name, flag in NAMES.items()
        if flag != HEADERS and (value := find_property(encoded, flag)) is not None
    }


def values_in(row: Row) -> int:
    """How many values its headers show, which is what encoding it costs."""
    return _count(row["headers"])


def _count(items: list[Row]) -> int:
    return len(items) + sum(_count(item["value"]) for item in items if type(item["value"]) is list)


class _Headers:
    """A headers table as far as it is shown. What is cut short ends in `_LEFT_OUT`."""

    def __init__(self, content: bytes) -> None:
        self.is_cut = False
        self._room = _VALUES_MAX
        try:
            self.entries = self._entries(content, 0)
        except ValueError:
            self.entries = [{"name": "(malformed)", "type": "binary", "value": content.hex()}]

    def _entries(self, content: bytes, depth: int) -> list[Row]:
        entries, is_cut = self._take(split_table, content)
        rows = [{"name": readable(name), **self._typed(field, depth)} for name, field in entries]
        return [*rows, {"name": "...", **_LEFT_OUT}] if is_cut else rows

    def _items(self, content: bytes, depth: int) -> list[Row]:
        items, is_cut = self._take(split_array, content)
        rows = [self._typed(item, depth) for item in items]
        return [*rows, dict(_LEFT_OUT)] if is_cut else rows

    def _take(
        self, split: Callable[[bytes, int], list[_Item]], content: bytes
    ) -> tuple[list[_Item], bool]:
        count = min(self._room, _SIBLINGS_MAX)
        items = split(content, count + 1)
        is_cut = len(items) > count
        self._room -= min(count, len(items))
        self.is_cut |= is_cut
        return items[:count], is_cut

    def _typed(self, field: Field, depth: int) -> Row:
        value: object
        if field.tag not in "FA":
            value = readable(text_of(field))
        elif depth >= DEPTH_MAX:
            raise ValueError("nested too deep")
        else:
            value = (self._entries if field.tag == "F" else self._items)(field.data, depth + 1)
        return {"type": TYPE_NAMES[field.tag], "value": value}
