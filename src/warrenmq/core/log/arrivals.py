"""When a queue's messages arrived, kept as a few marks and not as a time for each."""

from bisect import bisect_right
from typing import Final, final

# Messages that arrive within this long of a mark share it.
MARK_EVERY_MS: Final = 1_000
# Old marks are merged while that makes no age too high by more than one part in this many.
# It leaves about 500 marks for a month's backlog.
_AGE_PARTS: Final = 20
_MERGE_FROM_MARKS: Final = 64


@final
class ArrivalMarks:
    """A mark is an id and a time: the messages from it up to the next mark came no earlier.

    Changes are a flat list: the oldest id that is still held, then each new mark's id and time.
    """

    def __init__(self) -> None:
        self._ids: list[int] = []
        self._times_ms: list[int] = []
        self._merge_at = _MERGE_FROM_MARKS
        self._oldest_id = 0
        self._saved_id = 0
        self.has_unsaved = False

    def apply(self, changes: list[int]) -> None:
        """Applying them again changes nothing."""
        ids, times_ms = self._ids, self._times_ms
        for at in range(1, len(changes), 2):
            if not ids or changes[at] > ids[-1]:
                ids.append(changes[at])
                times_ms.append(changes[at + 1])
                self.has_unsaved = True
        self._oldest_id = changes[0]
        useless = bisect_right(ids, self._oldest_id) - 1
        if useless > 0:
            del ids[:useless], times_ms[:useless]
        if len(ids) >= self._merge_at:
            self._merge_old()

    def whole(self) -> list[int] | None:
        return self._changes_from(0) if self._ids else None

    def take_unsaved(self) -> list[int]:
        """A mark may have come with transient messages only, in a batch that no disk has."""
        changes = self._changes_from(bisect_right(self._ids, self._saved_id))
        self._saved_id, self.has_unsaved = self._ids[-1], False
        return changes

    def time_of(self, message_id: int) -> int | None:
        """A leader of release 0.1.0 made no marks: its messages count from the first, if any."""
        if not self._ids:
            return None
        return self._times_ms[max(0, bisect_right(self._ids, message_id) - 1)]

    def _changes_from(self, start: int) -> list[int]:
        changes = [self._oldest_id]
        for at in range(start, len(self._ids)):
            changes += [self._ids[at], self._times_ms[at]]
        return changes

    def _merge_old(self) -> None:
        ids, times_ms = self._ids, self._times_ms
        kept = [0]
        for at in range(1, len(ids) - 1):
            # It may stand for merged marks already, up to the next one's time.
            until_ms = times_ms[at + 1]
            if abs(until_ms - times_ms[kept[-1]]) * _AGE_PARTS > abs(times_ms[-1] - until_ms):
                kept.append(at)
        kept.append(len(ids) - 1)
        self._ids, self._times_ms = [ids[at] for at in kept], [times_ms[at] for at in kept]
        self._merge_at = len(kept) + _MERGE_FROM_MARKS
