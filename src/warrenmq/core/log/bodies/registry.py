"""A node's large message bodies, each kept once however many queues and links use it."""

from io import BytesIO
from random import Random
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.log.memory import MemoryBudget
from warrenmq.core.log.segments import SegmentFile

_KEY_BITS: Final = 62


@final
class Body:
    """A large body, with its reference counts and its places in memory and on disk."""

    def __init__(self, size: i64) -> None:
        self.size = size
        # Its name on every node. 0 until it is first sent or stored.
        self.key: i64 = 0
        # Present only while it has users.
        self.data: bytes | None = None
        # What has come of it so far, over one link or several.
        self.arriving: BytesIO | None = None
        # All that needs it in memory: messages, links, and writes and reads under way.
        self.users: i64 = 0
        # The messages in memory that have it, in all queues.
        self.resident_messages: i64 = 0
        # How many messages have come with it from other nodes.
        self.arrivals: i64 = 0
        # The messages that are in a segment without it.
        self.references: i64 = 0
        # Where it is stored, if it is.
        self.file: SegmentFile | None = None
        self.offset: i64 = 0

    def is_shared(self) -> bool:
        return self.resident_messages > 1 or self.arrivals > 1


@final
class BodyRegistry:
    """Finds a `Body` by its key, or by the `bytes` object that copies of a message share."""

    def __init__(self, random: Random, budget: MemoryBudget) -> None:
        self._random = random
        self._budget = budget
        self._by_identity: dict[int, Body] = {}
        self._by_key: dict[int, Body] = {}
        self._last_key: i64 = 0
        # A stored body has fallen out of use since this was last reset.
        self.has_garbage = False

    def count(self) -> int:
        """How many are in memory."""
        return len(self._by_identity)

    def use(self, data: bytes) -> Body:
        body = self._by_identity.get(id(data))
        if body is None:
            body = Body(len(data))
            self.fill(body, data)
        body.users += 1
        return body

    def use_key(self, key: i64, size: i64) -> Body:
        """The body may not be in memory yet: see `fill`."""
        body = self._by_key.get(key)
        if body is None:
            body = self._by_key[key] = Body(size)
            body.key = key
        elif body.size != size:
            raise ValueError(f"two bodies have the key {key:016x}")
        body.users += 1
        return body

    def of(self, data: bytes) -> Body:
        """For one of its users."""
        return self._by_identity[id(data)]

    def find(self, key: i64) -> Body | None:
        return self._by_key.get(key)

    def fill(self, body: Body, data: bytes) -> None:
        if body.data is None:
            body.data = data
            body.arriving = None
            self._by_identity[id(data)] = body

    def release(self, body: Body) -> None:
        body.users -= 1
        if not body.users:
            if body.data is not None:
                del self._by_identity[id(body.data)]
            body.data = body.arriving = None
            body.arrivals = 0
            self.forget_if_unused(body)

    def forget_if_unused(self, body: Body) -> None:
        if body.key and not (body.users or body.references):
            if body.file is None:
                self._by_key.pop(body.key, None)
            else:
                self.has_garbage = True

    def add_resident(self, data: bytes) -> None:
        """A queue keeps it in memory, and charges the budget for it, perhaps not as the first."""
        body = self.use(data)
        if body.resident_messages:
            self._budget.used -= body.size
        body.resident_messages += 1

    def remove_resident(self, data: bytes) -> None:
        body = self.of(data)
        body.resident_messages -= 1
        if body.resident_messages:
            self._budget.used += body.size
        self.release(body)

    def key_of(self, body: Body) -> i64:
        """Each boot counts from a random start, as independent draws would collide far sooner."""
        if not body.key:
            self._last_key = (self._last_key or self._random.getrandbits(_KEY_BITS)) + 1
            body.key = self._last_key
            self._by_key[body.key] = body
        return body.key


def buffer_for(body: Body) -> BytesIO:
    """It takes memory only as it is written, and gives up its bytes without a copy."""
    return BytesIO(bytes(body.size))
