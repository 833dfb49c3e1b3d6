"""A request to the management node and its response, as messages."""

from dataclasses import dataclass
from typing import Final, TypeVar
from urllib.parse import parse_qsl

from warrenmq.core.errors import BrokerError
from warrenmq.core.message.amqp10 import codes
from warrenmq.core.message.amqp10.fields import field_of, value_of
from warrenmq.core.message.amqp10.reading import ValueReader
from warrenmq.core.message.amqp10.values import Described, by_name, kind_of, plain, ulong
from warrenmq.core.message.amqp10.writing import composite, encode_value
from warrenmq.core.message.tables import decode_fields
from warrenmq.protocols.amqp10.codec.addresses import decode_segment
from warrenmq.protocols.amqp10.codec.performatives import Fields

# Room for a token, or for the arguments that a frame of AMQP 0-9-1 can hold.
REQUEST_MAX_BYTES: Final = 128 * 1024

_T = TypeVar("_T")


class StatusError(BrokerError):
    """A request is answered with this status, and the session goes on."""

    def __init__(self, status: int, text: str) -> None:
        super().__init__(text)
        self.status = status


@dataclass(frozen=True)
class ManagementRequest:
    message_id: object
    method: str
    # Still percent-encoded.
    segments: list[str]
    query: dict[str, str]
    body: object

    def respond(self, status: int, body: object) -> bytes:
        properties: list[object] = [None, None, None, str(status), None, self.message_id]
        sections = [
            composite(codes.PROPERTIES, properties),
            Described(ulong(codes.APPLICATION_PROPERTIES), {"http:response": "1.1"}),
            Described(ulong(codes.VALUE), body),
        ]
        return b"".join(map(encode_value, sections))


class RequestBody:
    """The entries of a request's map, each checked as it is asked for."""

    def __init__(self, subject: str, body: object, *names: str) -> None:
        if not isinstance(body, dict):
            raise StatusError(400, f"the {subject} must be a map, not of type {kind_of(body)}")
        self._subject = subject
        self.entries = by_name(body)
        for name in self.entries.keys() - {"arguments", *names}:
            raise StatusError(400, f"bad {subject} property '{name}'")

    def get(self, name: str, default: _T) -> _T:
        value = self.entries.get(name, default)
        if not isinstance(value, type(default)):
            raise StatusError(400, f"bad {self._subject} property '{name}': {kind_of(value)}")
        return value

    def arguments(self) -> bytes:
        given = self.get("arguments", dict[object, object]())
        table = field_of(given)
        assert table is not None
        converted = decode_fields(table.data)
        for name in map(plain, given):
            if name not in converted:
                raise StatusError(400, f"unsupported argument '{name}'")
        return table.data


def read_request(payload: bytes) -> ManagementRequest:
    """Raises `ValueError` if it is malformed."""
    reader = ValueReader(payload, 0, len(payload))
    sections: dict[int, object] = {}
    while reader.at < reader.end:
        code = reader.descriptor(codes.SECTION_NAMES)
        if code in sections:
            raise ValueError("a section is repeated")
        sections[code] = reader.value()
    properties = Fields("the properties", sections.get(codes.PROPERTIES))
    if properties.optional(4, str) != "$me":
        raise ValueError("reply-to must be '$me'")
    path, _, query = properties.required(2, str).partition("?")
    return ManagementRequest(
        properties.values[0],
        properties.required(3, str),
        path.split("/")[1:],
        dict(parse_qsl(query, keep_blank_values=True, max_num_fields=16)),
        sections.get(codes.VALUE),
    )


def name_in(segment: str) -> str:
    try:
        return checked_name(decode_segment(segment))
    except ValueError as error:
        raise StatusError(400, f"bad name: {error}") from None


def checked_name(name: str) -> str:
    if "\n" in name or "\r" in name:
        problem = "line feed and carriage return characters not allowed"
        raise StatusError(400, f"Bad name '{name}': {problem}")
    return name


def arguments_as_map(table: bytes) -> dict[str, object]:
    return {name: value_of(field) for name, field in decode_fields(table).items()}
