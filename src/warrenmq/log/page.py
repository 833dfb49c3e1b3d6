"""A page: 1,024 consecutive message ids, at a byte each at most once their messages are on disk."""

import zlib
from typing import Final, final

from librt.strings import BytesWriter
from mypy_extensions import i64, u8

from warrenmq.amqp.message import Message
from warrenmq.log.log_records import Block, BlockContent, PageImage
from warrenmq.log.parcel import Parcel
from warrenmq.log.ranges import RangeBuilder, ids_in
from warrenmq.log.segments import Segments

PAGE_BITS: Final = 10
SLOT_MASK: Final = (1 << PAGE_BITS) - 1

# A slot is 0, or LIVE with any of the other two.
LIVE: Final = 1
PERSISTENT: Final = 2
IN_SEGMENT: Final = 4

# The unit of reading from a segment.
BLOCK_BYTES: Final = 256 * 1024

_WITHOUT_TRANSIENT: Final = bytes([state if state & PERSISTENT else 0 for state in range(256)])


def _full_of(state: int) -> BytesWriter:
    slots = BytesWriter()
    slots.write(bytes([state]) * (SLOT_MASK + 1))
    return slots


# Nearly all the pages of a deep queue are one of these, and share it until they change.
_FULL_SLOTS: Final = [_full_of(LIVE | IN_SEGMENT), _full_of(LIVE | PERSISTENT | IN_SEGMENT)]


@final
class Page:
    def __init__(self, number: i64) -> None:
        self.number = number
        self.slots = BytesWriter()
        self._shares_slots = False
        # May be shorter than `slots`. None where a message is settled or only on disk.
        self.messages: list[Message | None] = []
        self.priorities: BytesWriter | None = None
        self.blocks: list[Block] = []
        self.count: i64 = 0
        self.weight: i64 = 0
        self._image: PageImage | None = None

    def state(self, slot: i64) -> i64:
        if slot < len(self.slots):
            return i64(self.slots[slot])
        return 0

    def resident(self, slot: i64) -> Message | None:
        return self.messages[slot] if slot < len(self.messages) else None

    def priority(self, slot: i64) -> i64:
        priorities = self.priorities
        if priorities is not None and slot < len(priorities):
            return i64(priorities[slot])
        return 0

    def add(self, slot: i64, message: Message, state: i64) -> None:
        self._set_state(slot, state)
        if message.priority:
            if self.priorities is None:
                self.priorities = BytesWriter()
            _put(self.priorities, slot, message.priority)
        self._keep(slot, message)
        self.count += 1
        self._image = None

    def remove(self, slot: i64) -> None:
        self._set_state(slot, 0)
        self.count -= 1
        self._image = None
        message = self.resident(slot)
        if message is not None:
            self.weight -= message.weight
            self.messages[slot] = None

    def find(self, slot: i64, lowest: i64, highest: i64) -> i64:
        """The first live slot from `slot` on with a priority in the range, or -1."""
        if lowest and self.priorities is None:
            return -1
        end: i64 = len(self.slots)
        while slot < end:
            if self.slots[slot] and lowest <= self.priority(slot) <= highest:
                return slot
            slot += 1
        return -1

    def save(self, segments: Segments, having: i64) -> bool:
        """Write the messages with the state bit `having` that are in no segment yet."""
        slots: list[int] = []
        messages: list[Message] = []
        weight: i64 = 0
        for slot in range(i64(len(self.messages))):
            message = self.messages[slot]
            if message is not None and self.state(slot) & (having | IN_SEGMENT) == having:
                slots.append(slot)
                messages.append(message)
                weight += message.weight
                if weight >= BLOCK_BYTES:
                    if not self._write_block(segments, slots, messages):
                        return False
                    slots, messages, weight = [], [], 0
        return not slots or self._write_block(segments, slots, messages)

    def evict(self, segments: Segments) -> None:
        if self.save(segments, LIVE):
            self.messages = []
            self.weight = 0
            self.share_slots()

    def share_slots(self) -> None:
        slots = self.slots.getvalue()
        for full in _FULL_SLOTS:
            if slots == full.getvalue():
                self.slots = full
                self._shares_slots = True

    def load(self, segments: Segments, slot: i64) -> list[int]:
        """Bring a slot's message and its neighbours into memory. Returns slots lost to damage."""
        for block in self.blocks:
            if block.first_slot <= slot <= block.last_slot:
                content = segments.read(block)
                if content is None:
                    return self.forget(block)
                for message_id, message in zip(
                    ids_in(content.ids), content.parcel.messages, strict=True
                ):
                    if self._is_only_on_disk(message_id & SLOT_MASK):
                        self._keep(message_id & SLOT_MASK, message)
                if self.resident(slot) is not None:
                    return []
        return [slot]

    def forget(self, block: Block) -> list[int]:
        """Give up an unreadable block. Returns the slots whose only copy it was."""
        self.blocks = [other for other in self.blocks if other is not block]
        self._image = None
        lost: list[int] = []
        for slot in range(block.first_slot, block.last_slot + 1):
            if self._is_only_on_disk(slot):
                lost.append(slot)
            elif self.state(slot):
                self._set_state(slot, self.state(slot) & ~IN_SEGMENT)
        return lost

    def image(self) -> PageImage:
        """For a checkpoint, after `save`. Drops the blocks that hold nothing live."""
        if self._image is None:
            slots = self.slots.getvalue()
            self.blocks = [
                block
                for block in self.blocks
                if slots[block.first_slot : block.last_slot + 1].strip(b"\0")
            ]
            priorities = self.priorities
            self._image = PageImage(
                self.number,
                zlib.compress(slots.translate(_WITHOUT_TRANSIENT), 1),
                None if priorities is None else zlib.compress(priorities.getvalue(), 1),
                list(self.blocks),
            )
        return self._image

    def _set_state(self, slot: i64, state: i64) -> None:
        if self._shares_slots:
            self._shares_slots = False
            shared, self.slots = self.slots, BytesWriter()
            self.slots.write(shared.getvalue())
        _put(self.slots, slot, state)

    def _is_only_on_disk(self, slot: i64) -> bool:
        return self.state(slot) != 0 and self.resident(slot) is None

    def _keep(self, slot: i64, message: Message) -> None:
        messages = self.messages
        while len(messages) < slot:
            messages.append(None)
        if slot == len(messages):
            messages.append(message)
        else:
            messages[slot] = message
        self.weight += message.weight

    def _write_block(self, segments: Segments, slots: list[int], messages: list[Message]) -> bool:
        ids = RangeBuilder()
        for slot in slots:
            ids.add((self.number << PAGE_BITS) + slot)
        block = segments.write(BlockContent(ids.take(), Parcel(messages)), slots[0], slots[-1])
        if block is None:
            return False
        self.blocks.append(block)
        for slot in slots:
            self._set_state(slot, self.state(slot) | IN_SEGMENT)
        self._image = None
        return True


def page_from(image: PageImage) -> Page:
    page = Page(image.number)
    slots = zlib.decompress(image.slots)
    page.slots.write(slots)
    page.share_slots()
    page.count = len(slots) - slots.count(0)
    if image.priorities is not None:
        page.priorities = BytesWriter()
        page.priorities.write(zlib.decompress(image.priorities))
    page.blocks = list(image.blocks)
    return page


def _put(array: BytesWriter, index: i64, value: i64) -> None:
    while len(array) < index:
        array.append(0)
    if index == len(array):
        array.append(u8(value))
    else:
        array[index] = u8(value)
