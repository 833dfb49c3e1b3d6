"""An event's message properties, in the form that RabbitMQ's event exchange gives them."""

from contextlib import suppress
from typing import Final

from warrenmq.core.catalog.wording import erlang_entries
from warrenmq.core.message.properties import DELIVERY_MODE, HEADERS, TIMESTAMP, with_property
from warrenmq.core.message.tables import Field, join_table, to_field

_PERSISTENT: Final = b"\x02"


def event_properties(fields: dict[str, object], now_ms: int, max_bytes: int) -> bytes:
    """Headers that would take more than `max_bytes` are left out, the largest first."""
    given = {**fields, "timestamp_in_ms": now_ms}
    entries = [(name.encode(), _field_of(value)) for name, value in sorted(given.items())]
    left_out: list[str] = []
    while sum(len(name) + len(field.data) + 6 for name, field in entries) > max_bytes:
        largest = max(entries, key=lambda entry: len(entry[1].data))
        entries.remove(largest)
        left_out.append(largest[0].decode())
    if left_out:
        entries.append((b"headers_left_out", to_field(left_out)))
    properties = with_property(b"\0\0", HEADERS, join_table(entries))
    properties = with_property(properties, DELIVERY_MODE, _PERSISTENT)
    return with_property(properties, TIMESTAMP, (now_ms // 1000).to_bytes(8, "big"))


def _field_of(value: object) -> Field:
    """Whatever a user has sent, every consumer's library must be able to decode the result."""
    if isinstance(value, str):
        return to_field(value.encode(errors="backslashreplace").decode())
    with suppress(ValueError, RecursionError):
        return to_field(erlang_entries(value) if isinstance(value, bytes) else value)
    return to_field("(malformed)")
