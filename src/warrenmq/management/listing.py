"""Filtering, sorting, paging and `columns`, the same for every listing."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, Final, TypeVar

from msgspec import Raw, json

from warrenmq.admin.reach import Row
from warrenmq.admin.slices import in_slices, sorted_in_slices
from warrenmq.core.catalog.patterns import STEPS_MAX, Pattern, check_pattern
from warrenmq.core.errors import PreconditionFailedError
from warrenmq.management.call import Call
from warrenmq.management.errors import HttpError, bad_request

_Item = TypeVar("_Item")

# Both are RabbitMQ's.
_PAGE_SIZE: Final = 100
_PAGE_SIZE_MAX: Final = 500


async def listing(call: Call, rows: Sequence[Row]) -> object:
    return await lazy_listing(call, rows, lambda row: row.get("name", ""), lambda row: row)


async def lazy_listing(
    call: Call,
    items: Sequence[_Item],
    name_of: Callable[[_Item], str],
    row_of: Callable[[_Item], Row],
) -> object:
    """Unless the order depends on them, only the rows that are sent are made."""
    chosen = await _named(call, items, name_of)
    sort = call.query.get("sort", "")
    if sort == "name":
        chosen = await sorted_in_slices(chosen, name_of)
    elif sort:
        path = sort.split(".")
        keys = [_sort_key(row_of(item), path) async for item in in_slices(chosen)]
        order = await sorted_in_slices(list(range(len(keys))), keys.__getitem__)
        chosen = [chosen[index] for index in order]
    if call.flag("sort_reverse"):
        chosen.reverse()
    page, page_size = call.number("page", 1), call.number("page_size", _PAGE_SIZE)
    is_paged = "page" in call.query
    shown = _page_of(chosen, page, page_size) if is_paged else chosen
    wanted = _columns_of(call)
    # Encoded one by one, so that the whole is never in memory as objects, nor encoded in one go.
    rows = [Raw(json.encode(_narrowed(row_of(item), wanted))) async for item in in_slices(shown)]
    if not is_paged:
        return rows
    return {
        "items": rows,
        "page": page,
        "page_size": page_size,
        "page_count": -(-len(chosen) // page_size),
        "item_count": len(rows),
        "filtered_count": len(chosen),
        "total_count": len(items),
    }


def with_columns(call: Call, row: Row) -> Row:
    narrowed: Row = _narrowed(row, _columns_of(call))
    return narrowed


async def _named(
    call: Call, items: Sequence[_Item], name_of: Callable[[_Item], str]
) -> list[_Item]:
    wanted = call.query.get("name", "")
    if not wanted:
        return list(items)
    if not call.flag("use_regex"):
        wanted = wanted.lower()
        return [item async for item in in_slices(items) if wanted in name_of(item).lower()]
    # One at a time, or the slices of many requests would add up to a stall.
    async with call.regex_lock:
        await asyncio.sleep(0)
        try:
            pattern = check_pattern(wanted, ignore_case=True)
        except PreconditionFailedError as error:
            raise bad_request(str(error)) from None
        return [item async for item in in_slices(items) if _matches(pattern, name_of(item))]


def _matches(pattern: Pattern, name: str) -> bool:
    found = pattern.search(name, STEPS_MAX)
    if found is None:
        raise bad_request("the regular expression takes too long to match")
    return found


def _page_of(items: list[_Item], page: int, size: int) -> list[_Item]:
    if page < 1 or not 1 <= size <= _PAGE_SIZE_MAX:
        reason = f"Invalid pagination parameters: page number {page}, page size {size}"
        raise HttpError(400, "invalid_pagination_parameters", reason)
    if page > 1 and (page - 1) * size >= len(items):
        reason = f"Page out of range, page: {page} page size: {size}, len: {len(items)}"
        raise HttpError(400, "page_out_of_range", reason)
    return items[(page - 1) * size : page * size]


def _sort_key(row: Row, path: list[str]) -> tuple[int, float | str]:
    """Rows that lack the field come first, then numbers, then all else as text."""
    value: object = row
    for step in path:
        value = value.get(step) if isinstance(value, dict) else None
    if value is None:
        return 0, 0
    return (1, value) if isinstance(value, int | float) else (2, str(value))


def _columns_of(call: Call) -> Row:
    """`a.b,a.c` as `{"a": {"b": {}, "c": {}}}`. An empty tree stands for everything."""
    tree: Row = {}
    for column in filter(None, call.query.get("columns", "").split(",")):
        branch = tree
        for step in column.split("."):
            branch = branch.setdefault(step, {})
    return tree


def _narrowed(value: Any, wanted: Row) -> Any:
    if wanted and isinstance(value, dict):
        return {name: _narrowed(value[name], wanted[name]) for name in wanted if name in value}
    if wanted and isinstance(value, list):
        return [_narrowed(item, wanted) for item in value]
    return value
