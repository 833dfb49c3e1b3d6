"""Counts how often a queue's messages come back, to find one that is going round."""

from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.log.queue_log import QueueLog
from warrenmq.core.message.properties import headers_of
from warrenmq.core.routing.dead_letters import deaths_in

# What is requeued goes out first again, so the first few stand for any number.
_FOLLOWED_MAX: Final = 128


@final
class RequeueCounts:
    """Only in the leader's memory: a message that is going round soon shows itself to the next."""

    def __init__(self, log: QueueLog) -> None:
        self._log = log
        self._counts: dict[int, int] = {}
        self._passed_over: i64 = 0
        self._read_id = 0
        self._deaths = 0

    def note(self, message_id: i64) -> None:
        counts = self._counts
        if message_id in counts or len(counts) < _FOLLOWED_MAX:
            counts[message_id] = counts.get(message_id, 0) + 1
            return
        self._passed_over += 1
        if self._passed_over == _FOLLOWED_MAX:
            self._forget_settled()

    def highest(self) -> tuple[int, int]:
        """The highest count of a message that is still in the queue, and its id. Or zeros."""
        self._forget_settled()
        logged = self._log.returns
        counts = [(max(n, logged.get(key, 0)), key) for key, n in self._counts.items()]
        return max(counts) if counts else (0, 0)

    def deaths_of(self, message_id: int, queue: str) -> int:
        """How often it came back as a dead letter. The answer is kept, as it may take a read."""
        if message_id != self._read_id:
            message = self._log.messages.peek(message_id)
            self._deaths = (
                0 if message is None else deaths_in(headers_of(message.properties), queue)
            )
            self._read_id = message_id
        return self._deaths

    def _forget_settled(self) -> None:
        messages = self._log.messages
        self._counts = {key: n for key, n in self._counts.items() if messages.state(key)}
        self._passed_over = 0
