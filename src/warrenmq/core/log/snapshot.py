"""A log's messages as they were at one moment, to be read while the log moves on.

Taking it copies nothing. A page is kept only when it is read or is about to lose a message: its
slots, the messages that are in no block yet, and a pin on the files and bodies of the others.
"""

# Interpreted: only a backup uses it.

from collections.abc import Iterator
from heapq import heappop, heappush

from warrenmq.core.log.bodies.registry import Body
from warrenmq.core.log.messages.blocks import Blocks
from warrenmq.core.log.messages.index import NO_ID, MessageIndex
from warrenmq.core.log.messages.page import Page
from warrenmq.core.log.messages.slots import FULL_SLOTS, IN_SEGMENT, PAGE_BITS, SLOT_MASK
from warrenmq.core.log.ranges import ids_in
from warrenmq.core.log.records import Block
from warrenmq.core.message.message import Message

_FULL = {slots: slots for slots in (full.getvalue() for full in FULL_SLOTS)}


class SnapshotDamagedError(Exception):
    """The disk no longer has one of a snapshot's messages."""


class _KeptPage:
    __slots__ = ("blocks", "bodies", "files", "messages", "slots")

    def __init__(self, page: Page, disk: Blocks) -> None:
        slots = page.slots.getvalue()
        self.slots = _FULL.get(slots, slots)
        # Those in a block stay out, or all that consumers load would be held in memory.
        self.messages = {
            slot: message
            for slot, message in enumerate(page.messages)
            if message is not None and not slots[slot] & IN_SEGMENT
        }
        self.blocks = list(page.blocks)
        self.files = [disk.file_of(block) for block in self.blocks]
        self.bodies = dict(page.bodies or {})
        for file in self.files:
            file.pins += 1
        for body in self.bodies.values():
            body.references += 1

    def take(self, slot: int, disk: Blocks) -> Message | None:
        """For ascending slots, so that each block is read once. None if it is damaged."""
        if slot not in self.messages:
            for block in [
                each for each in self.blocks if each.first_slot <= slot <= each.last_slot
            ]:
                self.blocks.remove(block)
                self._read(block, slot, disk)
        return self.messages.pop(slot, None)

    def release(self, disk: Blocks) -> None:
        for file in self.files:
            file.pins -= 1
        for body in self.bodies.values():
            body.references -= 1
            disk.bodies.forget_if_unused(body)
        if self.files:
            disk.note_garbage()

    def _read(self, block: Block, first_slot: int, disk: Blocks) -> None:
        content = disk.read(block)
        if content is None:
            return
        # An id that was dropped and added again may have a useless copy in an older block.
        useless = set(content.bodiless) - self.bodies.keys()
        messages = content.message_batch.messages
        for message_id, message in zip(ids_in(content.ids), messages, strict=True):
            slot = message_id & SLOT_MASK
            if first_slot <= slot < len(self.slots) and self.slots[slot] and slot not in useless:
                self.messages.setdefault(slot, message)


class MessageSnapshot:
    """Its owner calls `keep` before any message leaves the log, and in the end `release`."""

    def __init__(self, messages: MessageIndex, through_id: int) -> None:
        self._messages = messages
        self._through_id = through_id
        # All before it has been read.
        self._next_id = 1
        self._pages: dict[int, _KeptPage] = {}
        self._numbers: list[int] = []

    def is_empty(self) -> bool:
        """Only before it is read."""
        return self._first_page() is None

    def keep(self, message_id: int) -> bool:
        """Returns whether the message is the snapshot's, and has yet to be read."""
        if not self._next_id <= message_id <= self._through_id:
            return False
        number = message_id >> PAGE_BITS
        if number not in self._pages:
            self._pages[number] = _KeptPage(self._messages.page_of(message_id), self._messages.disk)
            heappush(self._numbers, number)
        return True

    def read(self) -> Iterator[tuple[int, Message, Body | None]]:
        """Each id and message in order, with its body if that is stored apart.

        Such a body stays on disk until the next message is asked for.
        """
        disk = self._messages.disk
        while (number := self._first_page()) is not None:
            page, first_id = self._pages[number], number << PAGE_BITS
            for slot, state in enumerate(page.slots[: self._through_id + 1 - first_id]):
                if state:
                    message = page.take(slot, disk)
                    if message is None:
                        # If the log still needs it too, this has the replica dealt with.
                        self._messages.get(first_id + slot)
                        raise SnapshotDamagedError
                    yield first_id + slot, message, None if message.size else page.bodies.get(slot)
            self._next_id = (number + 1) << PAGE_BITS
            self._pages.pop(heappop(self._numbers)).release(disk)

    def release(self) -> Iterator[None]:
        while self._pages:
            self._pages.popitem()[1].release(self._messages.disk)
            yield

    def _first_page(self) -> int | None:
        """A page that is not kept has lost nothing, so the log still shows it."""
        held_id = self._messages.find(self._next_id)
        if held_id != NO_ID:
            self.keep(held_id)
        return self._numbers[0] if self._numbers else None
