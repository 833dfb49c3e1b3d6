"""Matches a message's address, properties and headers against a search's criteria."""

from typing import Final, final

from warrenmq.core.forwarding.browsing.records import Criteria
from warrenmq.core.message.message import Message, split_address
from warrenmq.core.message.properties import (
    HEADERS,
    NAMES,
    NUMBER_PROPERTIES,
    find_property,
    headers_of,
)
from warrenmq.core.message.tables import Field, find_field, split_array, split_table
from warrenmq.core.routing.last_death import last_death

# Text is not looked for in tables that are nested deeper.
_DEPTH_MAX: Final = 8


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

    def fits(self, message: Message) -> bool:
        """Whether it meets all criteria but the text."""
        if message.address != self._address:
            self._judge_address(message.address)
        if self._address_fits and message.properties != self._properties:
            self._judge_properties(message.properties)
        return self._address_fits and self._properties_fit

    def needs_body(self) -> bool:
        """For the message that has just fitted: whether the text has yet to be found."""
        return not (self._address_has_text or self._properties_have_text)

    def _judge_address(self, address: bytes) -> None:
        exchange, key = split_address(address)
        self._address = address
        self._address_fits = not self._routing_key or key == self._routing_key
        self._address_has_text = self.text in exchange.lower() or self.text in key.lower()

    def _judge_properties(self, properties: bytes) -> None:
        self._properties = properties
        self._properties_fit = self._properties_have_text = False
        try:
            self._properties_fit = self._has_header(properties) and self._has_died_so(properties)
            if self._properties_fit and self.text:
                self._properties_have_text = self._has_text(properties)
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

    def _has_text(self, properties: bytes) -> bool:
        """Lengths and type tags lie between the values, and must not be taken for text."""
        if not (self._may_be_encoded or self.text in properties.lower()):
            return False
        for flag in NAMES.values():
            value = None if flag & NUMBER_PROPERTIES else find_property(properties, flag)
            if value is not None and self._is_in(Field("F" if flag == HEADERS else "S", value), 0):
                return True
        return False

    def _is_in(self, field: Field, depth: int) -> bool:
        if field.tag not in "FA":
            return self.text in text_of(field).lower()
        if depth == _DEPTH_MAX:
            return False
        if field.tag == "A":
            return any(self._is_in(item, depth + 1) for item in split_array(field.data))
        return any(
            self.text in name.lower() or self._is_in(item, depth + 1)
            for name, item in split_table(field.data)
        )


def text_of(field: Field) -> bytes:
    """A single value written out exactly. A table, an array and a void have no text."""
    if field.tag in "Sx":
        return field.data
    return b"" if field.tag in "FAV" else str(field.value()).lower().encode()
