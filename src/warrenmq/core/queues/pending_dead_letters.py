"""A queue's dead letters that have yet to be sent on. They stay in its log meanwhile."""

from collections import deque
from typing import final

from mypy_extensions import i64


@final
class _DeadRun:
    def __init__(self, first_id: i64, reason: str) -> None:
        self.first_id = first_id
        self.end_id = first_id + 1
        self.reason = reason


@final
class PendingDeadLetters:
    """A queue of dead letters' ids, kept as runs so that a stuck target costs next to no memory."""

    def __init__(self) -> None:
        self.count: i64 = 0
        # Popped, and not yet confirmed.
        self.in_flight: i64 = 0
        # Of both kinds.
        self.body_bytes: i64 = 0
        # How many were ever added, and how many of the first of those came from an earlier leader.
        self.added: i64 = 0
        self.inherited: i64 = 0
        self._runs: deque[_DeadRun] = deque()
        self._first = self._last = _DeadRun(0, "")

    def popped(self) -> i64:
        return self.added - self.count

    def add(self, message_id: i64, body_bytes: i64, reason: str) -> None:
        last = self._last
        if self.count and last.end_id == message_id and last.reason == reason:
            last.end_id += 1
        else:
            self._last = _DeadRun(message_id, reason)
            if self.count:
                self._runs.append(self._last)
            else:
                self._first = self._last
        self.count += 1
        self.added += 1
        self.body_bytes += body_bytes

    def oldest_id(self) -> i64:
        return self._first.first_id

    def pop(self) -> tuple[i64, str]:
        """The oldest one's id, and why it died."""
        run = self._first
        run.first_id += 1
        self.count -= 1
        self.in_flight += 1
        if run.first_id == run.end_id and self.count:
            self._first = self._runs.popleft()
        return run.first_id - 1, run.reason
