"""A dead letter's latest `x-death` entry. Any client can send that header, in any shape."""

from typing import final

from warrenmq.core.message.message import NAME_MAX_BYTES, NO_TTL, Message, join_address
from warrenmq.core.message.properties import headers_of, without_header
from warrenmq.core.message.tables import Field, find_field, split_array


@final
class LastDeath:
    def __init__(self, entry: bytes, reason: bytes, queue: bytes) -> None:
        self._entry = entry
        self.reason = reason.decode(errors="replace")
        self.queue = queue.decode(errors="replace")

    def restored(self, letter: Message) -> Message | None:
        """The message with the address that it had before it died, if the entry has that."""
        try:
            exchange = _name_in(find_field(self._entry, b"exchange"))
            key = _name_in(_first_of(find_field(self._entry, b"routing-keys")))
            properties = without_header(letter.properties, b"x-delivery-count")
        except ValueError:
            return None
        address = join_address(exchange, key)
        return Message(
            address,
            properties,
            letter.body,
            letter.persistent,
            letter.priority,
            NO_TTL,
            origin=letter.origin,
        )


def last_death(properties: bytes) -> LastDeath | None:
    if b"x-death" not in properties:
        return None
    try:
        entry = _first_of(find_field(headers_of(properties), b"x-death")).data
        reason = find_field(entry, b"reason")
        queue = _name_in(find_field(entry, b"queue"))
        return LastDeath(entry, b"" if reason is None else _name_in(reason), queue)
    except ValueError:
        return None


def _first_of(array: Field | None) -> Field:
    if array is None or array.tag != "A" or not array.data:
        raise ValueError("not an array with something in it")
    return split_array(array.data, 1)[0]


def _name_in(field: Field | None) -> bytes:
    if field is None or field.tag not in "Sx" or len(field.data) > NAME_MAX_BYTES:
        raise ValueError("not a name")
    return field.data
