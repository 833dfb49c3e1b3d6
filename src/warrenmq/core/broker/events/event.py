"""An event, as both the audit log and the event exchange take it."""

from typing import NamedTuple


class Event(NamedTuple):
    """Something that has happened, under RabbitMQ's routing key and header names."""

    key: str
    # Plain values, and never a secret. `bytes` is the content of a field table.
    fields: dict[str, object]
    # It concerns what clients make and drop in their ordinary work, so there may be very many.
    is_transient: bool = False
    # False if RabbitMQ has no such event, or if another one says the same.
    is_published: bool = True
    is_audited: bool = True
