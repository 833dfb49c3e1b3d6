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
    # For each connected mirror, what it has been sent and does not hold yet.
    lag_bytes: dict[str, int] = {}
    # What the queue's messages take in the leader's memory.
    ram_bytes: int = 0
    # The tag of the single active consumer.
    active_consumer: str = ""
