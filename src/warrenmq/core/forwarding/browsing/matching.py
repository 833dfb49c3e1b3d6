"""Matches a message's address, properties and headers against a search's criteria."""

from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.forwarding.browsing.records import Criteria
from warrenmq.core.message.message import Message, split_address
from warrenmq.core.message.properties import (
    HEADERS,
    NAMES,
    NUMBER_PROPERTIES,
    find_property,
    headers_of,
)
from warrenmq.core.message.tables import Field, field_between, find_field, skip_value
from warrenmq.core.routing.last_death import last_death

# Text is not looked for in tables that are nested deeper.
_DEPTH_MAX: Final = 8
# Looking at this many values of the headers takes under a millisecond.
_VALUES_AT_ONCE: Final = 2_000
_TABLE: Final = 70
_ARRAY: Final = 65
_TAG_AND_LENGTH_BYTES: Final = 5


@final
class CriteriaMatcher:
    """It remembers its last verdicts, as neighbours often have the same address and properties."""

    def __init__(self, criteria: Criteria) -> None:
        self.text = criteria.search.encode().lower()
        # Only a number or a truth value reads otherwise than it is stored.
        self._may_be_encoded = (
            not self.text.strip(b"0123456789.-") or self.text == b"true" or self.text == b"false"
        )
        name, equals, value = criteria.header.encode().partition(b"=")
        self._header_name = name
        self._header_value = value if equals else None
        self._routing_key = criteria.routing_key.encode()
        self._reason = criteria.reason
        self._source = criteria.source
        self._address = b""
        self._address_fits = False
        self._address_has_text = False
        self._properties = b""
        self._properties_fit = False
        self._properties_have_text = False
        # While the text may yet be found in the headers.
        self._walk: _HeaderWalk | None = None
        self.values_seen: i64 = 0

    def fits(self, message: Message) -> bool:
        """Whether it meets all criteria but the text."""
        if message.address != self._address:
            self._judge_address(message.address)
        if self._address_fits and message.properties != self._properties:
            self._judge_properties(message.properties)
        return self._address_fits and self._properties_fit

    def look_through_headers(self) -> bool:
        """For the message that has just fitted. Returns False if there is more to look through."""
        walk = self._walk
        if walk is None or self._address_has_text:
            return True
        pause_at = self.values_seen + _VALUES_AT_ONCE
        try:
            while not (self._properties_have_text or walk.is_over()):
                if self.values_seen == pause_at:
                    return False
                self.values_seen += 1
                self._properties_have_text = walk.next_has(self.text)
        except ValueError:
            self._properties_have_text = False
        self._walk = None
        return True

    def needs_body(self) -> bool:
        """Once its headers have been looked through: whether the text has yet to be found."""
        return not (self._address_has_text or self._properties_have_text)

    def _judge_address(self, address: bytes) -> None:
        exchange, key = split_address(address)
        self._address = address
        self._address_fits = not self._routing_key or key == self._routing_key
        self._address_has_text = self.text in exchange.lower() or self.text in key.lower()

    def _judge_properties(self, properties: bytes) -> None:
        self._properties = properties
        self._properties_fit = self._properties_have_text = False
        self._walk = None
        try:
            self._properties_fit = self._has_header(properties) and self._has_died_so(properties)
            if self._properties_fit and self.text:
                self._look_for_text(properties)
        except ValueError:
            # Nested tables are not checked on publishing. A malformed one matches nothing.
            return

    def _has_header(self, properties: bytes) -> bool:
        if not self._header_name:
            return True
        field = find_field(headers_of(properties), self._header_name)
        if field is None:
            return False
        if self._header_value is None:
            return True
        return field.tag not in "FA" and self._header_value == text_of(field)

    def _has_died_so(self, properties: bytes) -> bool:
        if not (self._reason or self._source):
            return True
        death = last_death(properties)
        return (
            death is not None
            and self._reason in ("", death.reason)
            and self._source in ("", death.queue)
        )

    def _look_for_text(self, properties: bytes) -> None:
        """Lengths and type tags lie between the values, and must not be taken for text."""
        if not (self._may_be_encoded or self.text in properties.lower()):
            return
        for flag in NAMES.values():
            value = (
                None if flag & (NUMBER_PROPERTIES | HEADERS) else find_property(properties, flag)
            )
            if value is not None and self.text in value.lower():
                self._properties_have_text = True
                return
        self._walk = _HeaderWalk(headers_of(properties))


@final
class _HeaderWalk:
    """Goes through a table value by value. One frame has room for over 100,000 of them."""

    def __init__(self, content: bytes) -> None:
        self._content = content
        self._at: i64 = 0
        # For each table or array that it is inside of: where that ends, and whether it has names.
        self._within: list[tuple[int, bool]] = [(len(content), True)]

    def is_over(self) -> bool:
        while self._within and self._at >= self._within[-1][0]:
            self._within.pop()
        return not self._within

    def next_has(self, text: bytes) -> bool:
        """Whether the next value, or its name, has the text."""
        content, at = self._content, self._at
        tag_at: i64 = at + 1 + content[at] if self._within[-1][1] else at
        end = skip_value(content, tag_at)
        self._at = end
        if tag_at > at and text in content[at + 1 : tag_at].lower():
            return True
        tag: i64 = content[tag_at]
        if tag not in (_TABLE, _ARRAY):
            return text in text_of(field_between(content, tag_at, end)).lower()
        if len(self._within) < _DEPTH_MAX:
            self._within.append((end, tag == _TABLE))
            self._at = tag_at + _TAG_AND_LENGTH_BYTES
        return False


def text_of(field: Field) -> bytes:
    """A single value written out exactly. A table, an array and a void have no text."""
    if field.tag in "Sx":
        return field.data
    return b"" if field.tag in "FAV" else str(field.value()).lower().encode()
