"""Bodies that a restore sends in pieces, as one call with all of it would stall the node."""

import asyncio
from io import BytesIO
from typing import Final

from warrenmq.core.errors import PreconditionFailedError, UnavailableError
from warrenmq.core.forwarding.backup.records import LEASE_MS

# A restore has one at a time.
STAGED_MAX: Final = 4


class StagedBodies:
    """By the restore that sends it. One that gets no further piece for a lease is dropped."""

    def __init__(self) -> None:
        self._bodies: dict[int, tuple[BytesIO, int, asyncio.TimerHandle]] = {}

    def add(self, sender: int, size: int, offset: int, piece: bytes) -> None:
        if offset:
            buffer = self._take(sender, size, offset)
        elif len(self._bodies) >= STAGED_MAX or sender in self._bodies:
            raise UnavailableError(f"{STAGED_MAX} restores are sending large messages already")
        else:
            # It takes memory only as it is written, and gives up its bytes without a copy.
            buffer = BytesIO(bytes(size))
        if offset + len(piece) > size:
            raise PreconditionFailedError("a body is longer than its message says")
        buffer.write(piece)
        timer = asyncio.get_running_loop().call_later(LEASE_MS / 1000, self._bodies.pop, sender)
        self._bodies[sender] = (buffer, size, timer)

    def whole(self, sender: int, size: int) -> bytes:
        return self._take(sender, size, size).getvalue()

    def _take(self, sender: int, size: int, offset: int) -> BytesIO:
        if sender in self._bodies:
            buffer, staged_size, timer = self._bodies.pop(sender)
            timer.cancel()
            if (staged_size, buffer.tell()) == (size, offset):
                return buffer
        raise UnavailableError("the pieces of a large message came too slowly, or out of order")
