"""A consumer's options and a queue's status, as they cross between nodes."""

# Interpreted: msgspec's structs cannot be native classes.

from collections import Counter

from msgspec import Struct

from warrenmq.core.catalog.records import Queue
from warrenmq.core.catalog.wording import queue_name
from warrenmq.core.errors import PreconditionFailedError


class ConsumerOptions(Struct, frozen=True):
    tag: str
    exclusive: bool = False
    priority: int = 0
    cancel_on_failover: bool = False
    no_ack: bool = False
    # Puts the consumers of a partitioned queue in one order on all of its partitions.
    seniority: tuple[int, str, int] = (0, "", 0)


class StreamStats(Struct, frozen=True):
    # These three are -1 while the stream has no message.
    first_offset: int
    committed_chunk_id: int
    committed_offset: int
    next_offset: int
    size_bytes: int
    segments: int
    readers: int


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
    # The tag of the single active consumer, or that of each partition's.
    active_consumers: list[str] = []
    # Partitions that the other figures leave out.
    partitions_down: int = 0
    # Dead letters that are still in this queue, as their target has not confirmed them.
    dead_letters: int = 0
    # The `timestamp` property of the next ready message, if it has one.
    head_timestamp: int | None = None
    # See `ConsumerCapacity`. It is 0 without consumers, and None from a leader of release 0.1.0.
    capacity: float | None = None
    # Of all its messages, ready or not. None if it has none, or from a leader of release 0.1.0.
    oldest_age_ms: int | None = None
    stream: StreamStats | None = None


class QueueCondition(Struct, frozen=True):
    """What may hold a queue up, as far as its leader can tell."""

    status: QueueStatus
    # A new leader, which waits for the nodes to say what their clients hold.
    is_taking_over: bool = False
    # It is out of touch with both its in-sync set and the catalog, so it does not deliver.
    is_cut_off: bool = False
    # The next single active consumer waits for the last one's acknowledgements.
    is_handing_over: bool = False
    # The mirrors that a commit has waited on for seconds.
    laggards: list[str] = []
    stuck_dead_letters: int = 0
    # The most that any one message has been requeued, and that message's age.
    requeues: int = 0
    requeued_age_ms: int = 0
    # How often its oldest message has been dead-lettered from it, and has come back.
    deaths: int = 0


def check_deletable(queue: Queue, status: QueueStatus, if_empty: bool, if_unused: bool) -> None:
    subject = queue_name(queue.vhost, queue.name)
    if if_empty and status.ready:
        raise PreconditionFailedError(f"{subject} not empty")
    if if_empty and status.partitions_down:
        raise PreconditionFailedError(f"{subject} has a partition down, which may not be empty")
    if if_unused and status.consumers:
        raise PreconditionFailedError(f"{subject} in use")


def combined(partitions: list[QueueStatus | None]) -> QueueStatus | None:
    """A whole queue's status. None stands for what is down."""
    if len(partitions) == 1:
        return partitions[0]
    up = [status for status in partitions if status is not None]
    if not up:
        return None
    catching_up: Counter[str] = Counter()
    lag_bytes: Counter[str] = Counter()
    for status in up:
        catching_up.update(status.catching_up)
        lag_bytes.update(status.lag_bytes)
    timestamps = [status.head_timestamp for status in up if status.head_timestamp is not None]
    capacities = [status.capacity for status in up if status.capacity is not None]
    ages = [status.oldest_age_ms for status in up if status.oldest_age_ms is not None]
    return QueueStatus(
        ready=sum(status.ready for status in up),
        unacked=sum(status.unacked for status in up),
        # Each consumer is on every partition.
        consumers=max(status.consumers for status in up),
        ready_bytes=sum(status.ready_bytes for status in up),
        body_bytes=sum(status.body_bytes for status in up),
        catching_up=dict(catching_up),
        lag_bytes=dict(lag_bytes),
        ram_bytes=sum(status.ram_bytes for status in up),
        active_consumers=[tag for status in up for tag in status.active_consumers],
        partitions_down=len(partitions) - len(up),
        dead_letters=sum(status.dead_letters for status in up),
        head_timestamp=min(timestamps, default=None),
        capacity=sum(capacities) / len(capacities) if capacities else None,
        oldest_age_ms=max(ages, default=None),
    )
