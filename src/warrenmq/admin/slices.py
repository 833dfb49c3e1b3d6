"""Long loops that share the event loop with clients."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from typing import Final, TypeVar

_Item = TypeVar("_Item")

# The most that a listing should add to any one message's latency.
_SLICE_SECONDS: Final = 0.004


async def in_slices(items: Sequence[_Item]) -> AsyncIterator[_Item]:
    """Anything may change between two items."""
    pause_at = time.monotonic() + _SLICE_SECONDS
    for item in items:
        if time.monotonic() > pause_at:
            await asyncio.sleep(0)
            pause_at = time.monotonic() + _SLICE_SECONDS
        yield item
