"""This node's part of each tail: what has passed a queue or an exchange since it was last read."""

from typing import Final, final

from warrenmq.core.errors import PreconditionFailedError
from warrenmq.core.routing.taps import QUEUE, Passage, Tap, Taps
from warrenmq.core.runtime import Runtime, Timer

# A tail that nobody has read for this long ends.
UNREAD_MAX_MS: Final = 10_000
# What passes beyond either of these between two reads is only counted.
KEPT_MAX_MESSAGES: Final = 250
KEPT_MAX_BYTES: Final = 256 * 1024
# Each slows the messages that it sees. One user cannot take them all.
TAILS_MAX: Final = 32
TAILS_PER_USER_MAX: Final = 8
_QUEUES_NAMED_MAX: Final = 20


@final
class Sighting:
    """A passage without what could make it large: most of the body, and most of the queues."""

    def __init__(
        self, passage: Passage, wall_ms: int, body_max_bytes: int, is_exclusive: bool
    ) -> None:
        message = passage.message
        self.wall_ms = wall_ms
        self.event = passage.event
        self.message = message.with_body(message.body[:body_max_bytes])
        self.body_bytes: int = message.size
        self.queues = passage.queue_names(_QUEUES_NAMED_MAX)
        self.more_queues = max(0, len(passage.queues) - _QUEUES_NAMED_MAX)
        self.client = passage.client
        self.channel = passage.channel
        self.redelivered = passage.redelivered
        # Whether it passed an exclusive queue, which may be gone by the time that it is read.
        self.is_exclusive = is_exclusive


@final
class Tail(Tap):
    def __init__(self, runtime: Runtime, body_max_bytes: int, queue: str | None) -> None:
        """`queue` is the one that is tailed, or None for an exchange."""
        # Tells its reader whether this is still the tail that it read before.
        self.id = runtime.random.getrandbits(62)
        # All that has passed, kept or not.
        self.seen = 0
        self.timer: Timer | None = None
        self._clock = runtime.clock
        self._body_max_bytes = body_max_bytes
        self._queue = queue
        self._kept: list[Sighting] = []
        self._kept_bytes = 0

    def see(self, passage: Passage) -> None:
        self.seen += 1
        if len(self._kept) < KEPT_MAX_MESSAGES and self._kept_bytes < KEPT_MAX_BYTES:
            exclusive = [queue.name for queue in passage.queues if queue.owner is not None]
            is_exclusive = bool(exclusive) if self._queue is None else self._queue in exclusive
            sighting = Sighting(passage, self._clock.wall_ms(), self._body_max_bytes, is_exclusive)
            self._kept.append(sighting)
            self._kept_bytes += sighting.message.weight

    def take(self) -> list[Sighting]:
        kept, self._kept, self._kept_bytes = self._kept, [], 0
        return kept


# The user, the reader's own name for the tail, the vhost, and the kind and name of what is tapped.
TailKey = tuple[str, str, str, str, str]


@final
class Tails:
    def __init__(self, runtime: Runtime, taps: Taps) -> None:
        self._runtime = runtime
        self._taps = taps
        self._tails: dict[TailKey, Tail] = {}

    def renew(self, key: TailKey, body_max_bytes: int) -> Tail:
        """Starts it, unless it is running."""
        tail = self._tails.get(key)
        if tail is None:
            self._check_room(key[0])
            queue = key[4] if key[3] == QUEUE else None
            tail = self._tails[key] = Tail(self._runtime, body_max_bytes, queue)
            self._taps.add(key[2], key[3], key[4], tail)
        if tail.timer is not None:
            tail.timer.cancel()
        tail.timer = self._runtime.call_later(UNREAD_MAX_MS, lambda: self.end(key))
        return tail

    def end(self, key: TailKey) -> None:
        tail = self._tails.pop(key, None)
        if tail is not None:
            self._taps.remove(key[2], key[3], key[4], tail)
            if tail.timer is not None:
                tail.timer.cancel()

    def _check_room(self, user: str) -> None:
        if len(self._tails) >= TAILS_MAX:
            raise PreconditionFailedError(f"{TAILS_MAX} tails are running: stop one first")
        if len([key for key in self._tails if key[0] == user]) >= TAILS_PER_USER_MAX:
            raise PreconditionFailedError(
                f"user '{user}' has {TAILS_PER_USER_MAX} tails running: stop one first"
            )
