"""A message's sections as values, for filters and for the conversions of other protocols."""

from typing import final

from warrenmq.core.message.amqp10 import codes, origin
from warrenmq.core.message.amqp10.encoder import read_parts
from warrenmq.core.message.amqp10.reading import ValueReader
from warrenmq.core.message.amqp10.values import by_name
from warrenmq.core.message.message import Message


@final
class MessageContent:
    """Of a message that came in any protocol. A section is decoded when it is first asked for."""

    def __init__(self, message: Message) -> None:
        self._parts = origin.OriginParts()
        read_parts(self._parts, message)
        self._properties: dict[str, object] | None = None
        self._application_properties: dict[str, object] | None = None

    def priority(self) -> int | None:
        return self._parts.priority if self._parts.flags & origin.HAS_PRIORITY else None

    def property(self, name: str) -> object:
        """By its name in the specification, such as `reply-to`."""
        if self._properties is None:
            values = _section(self._parts.bare, codes.PROPERTIES)
            found = values if isinstance(values, list) else []
            self._properties = dict(zip(codes.PROPERTY_NAMES, found, strict=False))
        return self._properties.get(name)

    def application_properties(self) -> dict[str, object]:
        if self._application_properties is None:
            entries = _section(self._parts.bare, codes.APPLICATION_PROPERTIES)
            self._application_properties = by_name(entries)
        return self._application_properties

    def annotations(self) -> dict[str, object]:
        return by_name(_section(self._parts.annotation_section(), codes.MESSAGE_ANNOTATIONS))


def _section(sections: bytes, wanted: int) -> object:
    """None if it is absent, or has text that is not UTF-8."""
    reader = ValueReader(sections, 0, len(sections))
    try:
        while reader.at < reader.end and (code := reader.descriptor(codes.SECTION_NAMES)) <= wanted:
            if code == wanted:
                return reader.value()
            reader.skip()
    except ValueError:
        pass
    return None
