"""Iterating, sorting and encoding in slices, so that a listing does not stall clients."""

import asyncio
import heapq
import time
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any, Final, TypeVar

from msgspec import Raw, Struct, ValidationError, msgpack, structs

_Item = TypeVar("_Item")

# The most that a listing should add to any one message's latency.
_SLICE_SECONDS: Final = 0.004
# Up to these sizes, a value is encoded or decoded in one go.
_ITEMS_AT_ONCE: Final = 256
_BYTES_AT_ONCE: Final = 64 * 1024

_SORTED_AT_ONCE: Final = 2_000

_OUTERMOST: Final = msgpack.Decoder(list[Raw] | dict[Any, Raw])


async def in_slices(items: Iterable[_Item]) -> AsyncIterator[_Item]:
    """Anything may change between two items, so give it a copy of what others change."""
    pause_at = time.monotonic() + _SLICE_SECONDS
    for item in items:
        if time.monotonic() > pause_at:
            await asyncio.sleep(0)
            pause_at = time.monotonic() + _SLICE_SECONDS
        yield item


async def sorted_in_slices(items: list[_Item], key: Callable[[_Item], Any]) -> list[_Item]:
    starts = in_slices(range(0, len(items), _SORTED_AT_ONCE))
    runs = [sorted(items[start : start + _SORTED_AT_ONCE], key=key) async for start in starts]
    return [item async for item in in_slices(heapq.merge(*runs, key=key))]


async def encode_in_slices(value: object) -> bytes:
    """As MessagePack. Long lists and dicts are found also inside of short dicts and structs."""
    return msgpack.encode(await _with_items_encoded(value))


async def decode_in_slices(data: bytes | Raw) -> Any:
    if len(data) <= _BYTES_AT_ONCE:
        return msgpack.decode(data)
    try:
        outer = _OUTERMOST.decode(data)
    except ValidationError:
        return msgpack.decode(data)
    if isinstance(outer, list):
        return [await decode_in_slices(item) async for item in in_slices(outer)]
    return {key: await decode_in_slices(item) async for key, item in in_slices(outer.items())}


async def _with_items_encoded(value: object) -> object:
    if isinstance(value, list) and len(value) > _ITEMS_AT_ONCE:
        return [Raw(msgpack.encode(item)) async for item in in_slices(list(value))]
    if isinstance(value, dict) and len(value) > _ITEMS_AT_ONCE:
        items = in_slices(dict(value).items())
        return {key: Raw(msgpack.encode(item)) async for key, item in items}
    if isinstance(value, dict):
        return {key: await _with_items_encoded(item) for key, item in list(value.items())}
    if isinstance(value, Struct):
        fields = structs.asdict(value).items()
        return structs.replace(value, **{n: await _with_items_encoded(item) for n, item in fields})
    return value
