"""One node's deliveries from a queue: those about to be sent, and those not yet settled."""

from typing import Final, final

from librt.vecs import append, vec
from mypy_extensions import i64

from warrenmq.core.message.message import Message

NOT_HELD: Final = -1
# A run of deliveries is its consumer, whether they are redelivered, its first id and its end.
RUN_FIELDS: Final = 4
_SLACK: Final = 1024


@final
class NodeDeliveries:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.weight: i64 = 0
        self._runs: list[int] = []
        self._consumer_id: i64 = 0
        self._redelivered = False
        self._first_id: i64 = 0
        self._end_id: i64 = 0
        # Id and body size of each delivery, in order, which is nearly always how they are settled.
        self._in_order = vec[i64]()
        self._head: i64 = 0
        # Those that a later one's settlement has passed.
        self._passed: dict[int, int] = {}

    def deliver(
        self, message_id: i64, message: Message, consumer_id: i64, redelivered: bool
    ) -> None:
        if (
            message_id != self._end_id
            or consumer_id != self._consumer_id
            or redelivered != self._redelivered
        ):
            self._close_run()
            self._consumer_id = consumer_id
            self._redelivered = redelivered
            self._first_id = message_id
        self._end_id = message_id + 1
        self.messages.append(message)
        self.weight += message.weight
        self.hold(message_id, message.size)

    def hold(self, message_id: i64, body_bytes: i64) -> None:
        self._in_order = append(append(self._in_order, message_id), body_bytes)

    def take_runs(self) -> list[int]:
        """Describes `messages`, which then start afresh."""
        self._close_run()
        runs, self._runs = self._runs, []
        self.messages = []
        self.weight = self._first_id = self._end_id = 0
        return runs

    def count(self) -> i64:
        return (len(self._in_order) - self._head) // 2 + len(self._passed)

    def release(self, message_id: i64) -> i64:
        """The size of the message's body, or NOT_HELD."""
        if len(self._passed) != 0 and message_id in self._passed:
            return self._passed.pop(message_id)
        held = self._in_order
        while self._head < len(held):
            first_id, body_bytes = held[self._head], held[self._head + 1]
            self._head += 2
            if first_id == message_id:
                return body_bytes
            self._passed[first_id] = body_bytes
        return NOT_HELD

    def release_some(self, count: i64) -> dict[int, int]:
        """The body sizes of up to `count` deliveries, by id."""
        released: dict[int, int] = {}
        held = self._in_order
        while self._head < len(held) and len(released) < count:
            released[held[self._head]] = held[self._head + 1]
            self._head += 2
        while self._passed and len(released) < count:
            message_id, body_bytes = self._passed.popitem()
            released[message_id] = body_bytes
        self.tidy()
        return released

    def take_all(self) -> "NodeDeliveries":
        """Move every unsettled delivery to a new object."""
        other = NodeDeliveries()
        other._in_order, other._head, other._passed = self._in_order, self._head, self._passed
        self._in_order, self._head, self._passed = vec[i64](), 0, {}
        return other

    def tidy(self) -> None:
        """Call after a series of releases."""
        if self._head == len(self._in_order) or 2 * self._head > len(self._in_order) + _SLACK:
            self._in_order = self._in_order[self._head :]
            self._head = 0

    def _close_run(self) -> None:
        if self._first_id != self._end_id:
            runs = self._runs
            runs.append(self._consumer_id)
            runs.append(1 if self._redelivered else 0)
            runs.append(self._first_id)
            runs.append(self._end_id)
