"""Consumer capacity: the share of recent time in which no message waited for a consumer's room."""

from math import exp
from typing import Final, final

# What happened this long ago counts for about a third.
_MEMORY_MS: Final = 2_000


@final
class ConsumerCapacity:
    """A moving average, which is brought up to date only when it is read or its input changes."""

    def __init__(self) -> None:
        # Whether messages are ready, and there are consumers, but none has room.
        self.is_exhausted = False
        self._share = 1.0
        self._since_ms = 0

    def set_exhausted(self, is_exhausted: bool, now_ms: int) -> None:
        self._share = self.share(now_ms)
        self._since_ms = now_ms
        self.is_exhausted = is_exhausted

    def share(self, now_ms: int) -> float:
        target = 0.0 if self.is_exhausted else 1.0
        return target + (self._share - target) * exp((self._since_ms - now_ms) / _MEMORY_MS)
