"""What a node's consumers of single messages have read from streams and not yet delivered."""

from typing import Final, final

from mypy_extensions import i64

HOLDINGS_MAX_BYTES: Final = 32 * 1024 * 1024


class ChunkHolder:
    def shed(self) -> None:
        """Drop all that it holds, to be read again when it can be delivered."""
        raise NotImplementedError


@final
class ChunkHoldings:
    """Nobody waits for room. It is taken from those whose last step was longest ago."""

    def __init__(self) -> None:
        self._total: i64 = 0
        self._sizes: dict[ChunkHolder, int] = {}
        # Those that have had a step with what they hold, so that every read achieves something.
        self._served: dict[ChunkHolder, None] = {}

    def note(self, holder: ChunkHolder, size: i64, is_served: bool) -> None:
        self._total += size - self._sizes.pop(holder, 0)
        self._served.pop(holder, None)
        if size != 0:
            self._sizes[holder] = size
            if is_served:
                self._served[holder] = None

    def trim(self) -> bool:
        """Returns whether the rest is within the budget."""
        while self._total > HOLDINGS_MAX_BYTES and self._served:
            holder = next(iter(self._served))
            self.note(holder, 0, False)
            holder.shed()
        return self._total <= HOLDINGS_MAX_BYTES
