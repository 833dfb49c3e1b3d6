"""What a queue is told about a consumer, and what it tells about itself."""

from msgspec import Struct


class ConsumerOptions(Struct, frozen=True):
    tag: str
    exclusive: bool = False
    priority: int = 0
    cancel_on_failover: bool = False
    no_ack: bool = False


class QueueStatus(Struct, frozen=True):
    ready: int
    unacked: int
    consumers: int
    ready_bytes: int
    body_bytes: int
    # For each mirror that is being filled, how many messages it still lacks.
    catching_up: dict[str, int] = {}
