"""Past values for charts. A subject's history starts when someone first asks for it."""

import time
from bisect import bisect_right
from collections import deque
from collections.abc import Hashable
from typing import Final

from warrenmq.admin.reach import Row

# Ten minutes at one request a second. Older points are dropped.
_POINTS_MAX: Final = 600
# Beyond this many charted subjects, the one that was looked at longest ago is dropped.
_SUBJECTS_MAX: Final = 200


class ChartHistory:
    def __init__(self) -> None:
        self._points: dict[Hashable, deque[tuple[int, dict[str, int]]]] = {}

    def add_samples(self, subject: Hashable, row: Row, age_s: int, step_s: int) -> None:
        """Note each figure of `row` that has `_details`, and add its past to those."""
        figures = {name: value for name, value in row.items() if f"{name}_details" in row}
        points = self._points.pop(subject, None) or deque(maxlen=_POINTS_MAX)
        self._points[subject] = points
        if len(self._points) > _SUBJECTS_MAX:
            del self._points[next(iter(self._points))]
        now_s = int(time.time())
        while points and points[-1][0] >= now_s:
            points.pop()
        points.append((now_s, figures))

        # Only what was seen, and at most one point for each step.
        seen = [point for point in points if point[0] >= now_s - age_s]
        times = [at for at, _ in seen]
        ticks = range(now_s, times[0] - 1, -step_s)[:_POINTS_MAX]
        chosen = dict(seen[bisect_right(times, tick) - 1] for tick in ticks)
        span_s = now_s - min(chosen)
        for name in figures:
            values = [past.get(name, 0) for past in chosen.values()]
            row[f"{name}_details"] |= {
                "samples": [
                    {"sample": value, "timestamp": at * 1000}
                    for at, value in zip(chosen, values, strict=True)
                ],
                "avg": sum(values) / len(values),
                "avg_rate": (values[0] - values[-1]) / span_s if span_s else 0.0,
            }
