"""A message as the broker carries it: the publisher's bytes, and the few fields that it acts on."""

from typing import Final, final

from mypy_extensions import i64

NO_TTL: Final = -1


@final
class Message:
    """Never changed once made, so that every queue it is routed to can share it."""

    def __init__(
        self,
        address: bytes,
        properties: bytes,
        body: bytes,
        persistent: bool,
        priority: i64,
        ttl_ms: i64,
    ) -> None:
        # The exchange and the routing key as two short strings, as basic.deliver carries them.
        self.address = address
        # The content header from its property flags on.
        self.properties = properties
        self.body = body
        self.persistent = persistent
        self.priority = priority
        self.ttl_ms = ttl_ms
