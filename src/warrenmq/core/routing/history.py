"""A message's route history: its CC and BCC keys, and the queues that dead-lettered it.

No client can see or set it. It is `Message.history`, a field table that is nearly always empty.
"""

from typing import final

from warrenmq.core.message.message import Message
from warrenmq.core.message.properties import headers_of
from warrenmq.core.message.scan import PropertyScan
from warrenmq.core.message.tables import encode_table, find_field, split_array


@final
class RouteHistory:
    def __init__(
        self, extra_keys: list[bytes], blind_keys: list[bytes], queues: list[bytes]
    ) -> None:
        # The keys that the message was last routed by, besides the one in its address.
        self.extra_keys = extra_keys
        # More such keys, from BCC, which no consumer may see.
        self.blind_keys = blind_keys
        # The queues that it died in since it was last published, rejected or moved.
        self.queues = queues

    def encode(self) -> bytes:
        return encode_table({"cc": self.extra_keys, "bcc": self.blind_keys, "died": self.queues})


def blind_copy_history(keys: list[bytes]) -> bytes:
    """The history of a message just published with these BCC keys."""
    return encode_table({"bcc": keys}) if keys else b""


def read_history(history: bytes, headers: bytes) -> RouteHistory:
    # Until a message first dies, its CC header says what its other keys were.
    has_died = find_field(history, b"died") is not None
    extra_keys = _strings(history, b"cc") if has_died else _strings(headers, b"CC")
    return RouteHistory(extra_keys, _strings(history, b"bcc"), _strings(history, b"died"))


def without_deaths(history: bytes) -> bytes:
    """For a message that an operator sends on: as with a rejection, no loop spins by itself."""
    if not _strings(history, b"died"):
        return history
    return RouteHistory(_strings(history, b"cc"), _strings(history, b"bcc"), []).encode()


def routing_keys_of(stored: Message, scan: PropertyScan) -> list[bytes]:
    """For routing a message that an exchange has kept. `scan` has read its properties."""
    keys = [stored.address[stored.address[0] + 2 :]]
    if stored.history or scan.copies_at:
        history = read_history(stored.history, headers_of(stored.properties))
        keys += history.extra_keys + history.blind_keys
    return keys


def as_published(stored: Message, properties: bytes, history: bytes, scan: PropertyScan) -> Message:
    """A message that an exchange has kept, with its own delivery mode, priority and TTL again."""
    return Message(
        stored.address,
        properties,
        stored.body,
        scan.persistent,
        scan.priority,
        scan.ttl_ms,
        history,
        stored.origin,
    )


def _strings(table: bytes, name: bytes) -> list[bytes]:
    field = find_field(table, name)
    if field is None or field.tag != "A":
        return []
    return [item.data for item in split_array(field.data) if item.tag in "Sx"]
