"""A message as the broker carries it: the publisher's bytes, and the few fields that it acts on."""

from typing import Final, final

from mypy_extensions import i64, mypyc_attr

from warrenmq.core.errors import PreconditionFailedError

NO_TTL: Final = -1
# Of an exchange, a queue or a routing key. An address gives each length in one byte.
NAME_MAX_BYTES: Final = 255
# About what a message's Python objects take, so that empty messages fill a byte limit too.
OVERHEAD_BYTES: Final = 160

# The first byte of `Message.origin`. They are stored, and need feature level 2.
ORIGIN_AMQP10: Final = 1
ORIGIN_MQTT: Final = 2


@final
@mypyc_attr(acyclic=True)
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
        history: bytes = b"",
        origin: bytes = b"",
    ) -> None:
        # The exchange and the routing key, each after its length: see `join_address`.
        self.address = address
        # In the encoding of AMQP 0-9-1, from the property flags on.
        self.properties = properties
        self.body = body
        self.persistent = persistent
        self.priority = priority
        self.ttl_ms = ttl_ms
        # The broker's own record of a dead letter's travels, which no client sees or can forge.
        self.history = history
        # Empty if it came in AMQP 0-9-1. Otherwise one of the `ORIGIN` tags, and then what that
        # protocol needs, besides the properties and the body, to give it back unchanged.
        self.origin = origin
        # Wall-clock time, set on a queue's own copy; 0 for never.
        self.expires_at_ms: i64 = 0
        # Kept here so that accounting does not have to touch the body's memory.
        self.size: i64 = len(body)
        # What the message counts for in memory budgets and flow-control windows.
        self.weight: i64 = self.size + len(properties) + len(origin) + OVERHEAD_BYTES

    def stamped(self, persistent: bool, expires_at_ms: i64) -> "Message":
        copy = Message(
            self.address,
            self.properties,
            self.body,
            persistent,
            self.priority,
            self.ttl_ms,
            self.history,
            self.origin,
        )
        copy.expires_at_ms = expires_at_ms
        return copy

    def with_body(self, body: bytes) -> "Message":
        copy = Message(
            self.address,
            self.properties,
            body,
            self.persistent,
            self.priority,
            self.ttl_ms,
            self.history,
            self.origin,
        )
        copy.expires_at_ms = self.expires_at_ms
        return copy


def join_address(exchange: bytes, key: bytes) -> bytes:
    if len(exchange) > NAME_MAX_BYTES:
        raise PreconditionFailedError(f"an exchange's name may be {NAME_MAX_BYTES} bytes at most")
    check_routing_key(key)
    return bytes([len(exchange)]) + exchange + bytes([len(key)]) + key


def split_address(address: bytes) -> tuple[bytes, bytes]:
    key_at = 1 + address[0]
    return address[1:key_at], address[key_at + 1 :]


def check_routing_key(key: bytes) -> None:
    if len(key) > NAME_MAX_BYTES:
        raise PreconditionFailedError(f"a routing key may be {NAME_MAX_BYTES} bytes at most")
