"""Output that a client's socket has not taken yet."""

from collections import deque
from collections.abc import Callable
from typing import Final, final

from librt.strings import BytesWriter
from mypy_extensions import i64

from warrenmq.core.broker.budget import Budget
from warrenmq.core.broker.output import PART_OVERHEAD_BYTES, OutputHolder, UnsentBudgets
from warrenmq.protocols.amqp091.codec.frames import BODY, FRAME_END, begin_frame

_FRAME_END: Final = bytes([FRAME_END])
# In place of a channel's number: the part is whole frames already.
_FRAMED: Final = -1


@final
class _UnsentPart:
    def __init__(self, data: bytes, channel: i64, budget: Budget) -> None:
        self.data = data
        self.channel = channel
        self.budget = budget
        self.at: i64 = 0


@final
class Unsent(OutputHolder):
    """One connection's unsent output. A long body is not copied: it is framed as it is sent."""

    def __init__(
        self, budgets: UnsentBudgets, evict: Callable[[], None], kernel_bytes: Callable[[], int]
    ) -> None:
        super().__init__(budgets, kernel_bytes)
        self._evict = evict
        # Made when first needed, as most connections never fall behind.
        self._parts: deque[_UnsentPart] | None = None
        self.size: i64 = 0

    def add_frames(self, data: bytes) -> None:
        self._add(_UnsentPart(data, _FRAMED, self.budget_for(0)))

    def add_body(self, channel: i64, body: bytes) -> None:
        self._add(_UnsentPart(body, channel, self.budget_for(len(body))))

    def take(self, size: i64, payload_max: i64) -> bytes:
        """Whole frames, of about `size` bytes in all."""
        parts = self._parts
        pieces: list[bytes | memoryview] = []
        taken: i64 = 0
        while parts and taken < size:
            part = parts[0]
            length: i64 = len(part.data) - part.at
            if part.channel == _FRAMED:
                pieces.append(part.data)
            else:
                length = min(length, min(size, payload_max))
                start = BytesWriter()
                begin_frame(start, BODY, part.channel, length)
                pieces.append(start.getvalue())
                pieces.append(memoryview(part.data)[part.at : part.at + length])
                pieces.append(_FRAME_END)
            part.at += length
            taken += length
            if part.at == len(part.data):
                self._release(parts.popleft())
        self.size -= taken
        self._budgets.note_progress(self)
        return b"".join(pieces)

    def clear(self) -> None:
        self.set_stalled_on(0)
        while self._parts:
            self._release(self._parts.popleft())
        self.size = 0

    def evict(self) -> None:
        self._evict()

    def _add(self, part: _UnsentPart) -> None:
        if self._parts is None:
            self._parts = deque()
        self._parts.append(part)
        self.size += len(part.data)
        if part.channel == _FRAMED:
            part.budget.hold(self, len(part.data) + PART_OVERHEAD_BYTES)
        else:
            part.budget.hold_body(self, part.data)

    def _release(self, part: _UnsentPart) -> None:
        if part.channel == _FRAMED:
            part.budget.release(self, len(part.data) + PART_OVERHEAD_BYTES)
        else:
            part.budget.release_body(self, part.data)
