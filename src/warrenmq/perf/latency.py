"""A histogram of latencies, which gives percentiles in bounded memory."""

from typing import Final, final

from mypy_extensions import i64

# Exact to the microsecond up to here, and to a part in 500 beyond.
_EXACT_BELOW_US: Final = 1024


@final
class LatencyHistogram:
    def __init__(self) -> None:
        self._counts: dict[int, int] = {}

    def add(self, microseconds: i64) -> None:
        shift: i64 = 0
        while microseconds >> shift >= _EXACT_BELOW_US:
            shift += 1
        rounded = microseconds >> shift << shift
        self._counts[rounded] = self._counts.get(rounded, 0) + 1

    def move_to(self, other: "LatencyHistogram") -> None:
        for value, count in self._counts.items():
            other._counts[value] = other._counts.get(value, 0) + count
        self._counts.clear()

    def percentile(self, percent: float) -> int | None:
        """In microseconds. None without samples."""
        wanted = sum(self._counts.values()) * percent / 100
        seen = 0
        for value in sorted(self._counts):
            seen += self._counts[value]
            if seen >= wanted:
                return value
        return None
