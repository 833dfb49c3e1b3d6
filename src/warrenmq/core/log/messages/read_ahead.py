"""Which blocks to ask the disk for before their messages are needed.

A deep queue outgrows the operating system's cache. Its blocks do not lie in the order of their
ids, as the newest are evicted first, so the system cannot guess the next one. Without a hint the
loop would wait for the disk at each.
"""

from typing import Final

from mypy_extensions import i64

from warrenmq.core.log.messages.page import Page
from warrenmq.core.log.records import Block

_EVERY_BYTES: Final = 1024 * 1024
# Twice as much, so that the next hint is given before this one has run out.
AHEAD_BYTES: Final = 2 * _EVERY_BYTES
# These bound the work of one hint, where blocks are tiny or most pages are in memory.
BLOCKS_MAX: Final = 256
PAGES_MAX: Final = 256


def is_due_at(page: Page, slot: i64) -> bool:
    """Whether the slot's block crosses a mark in its file.

    That needs no memory of earlier reads, so it serves any number of readers of one queue.
    """
    for block in page.blocks:
        if block.first_slot <= slot <= block.last_slot:
            return block.offset % _EVERY_BYTES + block.length >= _EVERY_BYTES
    return False


def blocks_ahead(pages: list[Page], slot: i64) -> list[Block]:
    """Those that follow a slot of the first page, and are not in memory, in the order of ids."""
    blocks: list[Block] = []
    size = 0
    for page in pages:
        for block in sorted(page.blocks, key=_first_slot):
            is_behind = page is pages[0] and block.first_slot <= slot
            if is_behind or page.resident(block.last_slot) is not None:
                continue
            blocks.append(block)
            size += block.length
            if size >= AHEAD_BYTES or len(blocks) == BLOCKS_MAX:
                return blocks
    return blocks


def _first_slot(block: Block) -> int:
    return block.first_slot
