"""The delivered-through marks: how far a leader may deliver before it must commit again.

A mark runs ahead of delivery. If a leader is lost together with a node that took deliveries,
only what lies under the marks can have been seen.
"""

from collections.abc import Callable
from typing import Final, final

from msgspec.structs import replace
from mypy_extensions import i64

from warrenmq.core.log.writer import LogWriter
from warrenmq.core.queues.backlog import PriorityLane

# In ids. The window doubles whenever delivery has had to wait for it.
WINDOW_MIN: Final = 64
WINDOW_MAX: Final = 65_536
# It starts at twice a consumer's credit, up to this.
WINDOW_FOR_CREDIT_MAX: Final = 4_096
# It halves for each such time that half of it has lasted.
SHRINK_AFTER_MS: Final = 250

AfterCommit = Callable[[Callable[[], None]], None]


@final
class DeliveryWindow:
    def __init__(self, writer: LogWriter, after_commit: AfterCommit) -> None:
        self._writer = writer
        self._after_commit = after_commit

    def admits(self, lane: PriorityLane, message_id: i64, credit: i64, wall_ms: i64) -> bool:
        """For an id beyond the lane's `renew_id`, or beyond its mark."""
        if message_id > lane.renew_id:
            self.extend(lane, message_id, credit, wall_ms)
        if message_id > lane.mark_id:
            lane.has_waited = True
            return False
        return True

    def extend(self, lane: PriorityLane, message_id: i64, credit: i64, wall_ms: i64) -> None:
        size = 2 * lane.window if lane.has_waited else lane.window
        size >>= min(16, max(0, wall_ms - lane.extended_ms) // SHRINK_AFTER_MS)
        size = min(WINDOW_MAX, max(WINDOW_MIN, max(size, min(2 * credit, WINDOW_FOR_CREDIT_MAX))))
        lane.window, lane.extended_ms, lane.has_waited = size, wall_ms, False
        lane.renew_id = message_id + size // 2
        marks = self._writer.log.deliveries.marks
        through: int = max(message_id + size, marks.delivered_through.get(lane.lowest, 0))
        lanes = {**marks.delivered_through, lane.lowest: through}
        self._writer.advance_marks(replace(marks, delivered_through=lanes))

        def committed() -> None:
            lane.mark_id = through

        self._after_commit(committed)
