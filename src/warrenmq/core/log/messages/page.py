"""A page of the message index: 1,024 consecutive ids, at most a byte each once on disk."""

import zlib
from typing import Final, final

from librt.strings import BytesWriter
from mypy_extensions import i64

from warrenmq.core.log.bodies.registry import Body
from warrenmq.core.log.message_batch import SHARED_ABOVE_BYTES, MessageBatch
from warrenmq.core.log.messages.blocks import Blocks
from warrenmq.core.log.messages.slots import (
    FULL_SLOTS,
    IN_SEGMENT,
    LIVE,
    PAGE_BITS,
    PERSISTENT,
    SLOT_MASK,
    WITHOUT_TRANSIENT,
    count_in_segment,
    priority_bits,
    put,
)
from warrenmq.core.log.ranges import RangeBuilder, ids_in
from warrenmq.core.log.records import Block, BlockContent, PageImage, encode
from warrenmq.core.message.message import Message

# The unit of reading from a segment. A message this large has a block to itself.
BLOCK_BYTES: Final = 256 * 1024


@final
class Page:
    def __init__(self, number: i64, disk: Blocks) -> None:
        self.number = number
        self._disk = disk
        self.slots = BytesWriter()
        self._shares_slots = False
        # May be shorter than `slots`. None where a message is settled or only on disk.
        self.messages: list[Message | None] = []
        self.priorities: BytesWriter | None = None
        self.blocks: list[Block] = []
        # By slot, the bodies of the messages that are in a block without them.
        self.bodies: dict[int, Body] | None = None
        self.count: i64 = 0
        self.weight: i64 = 0
        # Both are worked out when needed, and kept until the page changes.
        self._image: bytes | None = None
        self._priority_bits = 0

    def state(self, slot: i64) -> i64:
        if slot < len(self.slots):
            return i64(self.slots[slot])
        return 0

    def resident(self, slot: i64) -> Message | None:
        return self.messages[slot] if slot < len(self.messages) else None

    def body(self, slot: i64) -> Body | None:
        return None if self.bodies is None else self.bodies.get(slot)

    def priority(self, slot: i64) -> i64:
        priorities = self.priorities
        if priorities is not None and slot < len(priorities):
            return i64(priorities[slot])
        return 0

    def priority_bits(self) -> int:
        if self.priorities is None:
            return 1
        if not self._priority_bits:
            self._priority_bits = priority_bits(self.slots, self.priorities)
        return self._priority_bits

    def add(self, slot: i64, message: Message, state: i64) -> None:
        self._set_state(slot, state)
        if message.priority:
            if self.priorities is None:
                self.priorities = BytesWriter()
            put(self.priorities, slot, message.priority)
        self._keep(slot, message)
        self.count += 1
        self._priority_bits = 0

    def remove(self, slot: i64) -> None:
        if self.state(slot) & IN_SEGMENT:
            self._disk.note_garbage()
            self._drop_reference(slot)
        self._set_state(slot, 0)
        self.count -= 1
        self._priority_bits = 0
        self._unload_slot(slot)

    def clear(self) -> None:
        """Release the messages and bodies of a page that is being dropped."""
        self.unload(0)
        if self.blocks:
            self._disk.note_garbage()
        for slot in list(self.bodies or ()):
            self._drop_reference(slot)
        self.count = 0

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

    def save(self, having: i64, slot: i64) -> i64:
        """Write one block of the messages with the state bit `having` that are in none yet.

        Returns the slot to go on from, 0 when all are written, or -1 if the disk failed.
        """
        slots: list[int] = []
        messages: list[Message] = []
        weight: i64 = 0
        while slot < len(self.messages) and weight < BLOCK_BYTES:
            message = self.messages[slot]
            if message is not None and self.state(slot) & (having | IN_SEGMENT) == having:
                if slots and message.weight >= BLOCK_BYTES:
                    break
                slots.append(slot)
                messages.append(self._without_stored_body(slot, message))
                weight += message.weight
            slot += 1
        if slots and not self._write_block(slots, messages):
            return -1
        return slot if slot < len(self.messages) else 0

    def evict(self, weight: i64) -> bool:
        """Free at least `weight` from the end, or all. False if the disk failed."""
        start: i64 = len(self.messages)
        while start > 0 and weight > 0:
            start -= 1
            message = self.messages[start]
            if message is not None:
                weight -= message.weight
        self._disk.are_changed = True
        slot = self.save(LIVE, start)
        while slot > 0:
            slot = self.save(LIVE, slot)
        if slot == 0:
            self.unload(start)
            if not self.weight:
                self._share_slots()
        return slot == 0

    def unload(self, start: i64) -> None:
        for slot in range(start, i64(len(self.messages))):
            self._unload_slot(slot)
        self.messages = self.messages[:start] if self.weight else []

    def _share_slots(self) -> None:
        """For a page that is all on disk: save memory, and let searches skip it quickly."""
        self.priority_bits()
        slots = self.slots.getvalue()
        for full in FULL_SLOTS:
            if slots == full.getvalue():
                self.slots = full
                self._shares_slots = True

    def load(self, slot: i64) -> list[int]:
        """Bring a slot's message and its neighbours into memory. Returns slots lost to damage."""
        for block in self.blocks:
            if block.first_slot <= slot <= block.last_slot:
                content = self._disk.read(block)
                if content is None:
                    return self.forget(block)
                slots, messages = self._live_part(content)
                for other, message in zip(slots, messages, strict=True):
                    if self.resident(other) is None:
                        self._keep_loaded(other, message)
                if self.resident(slot) is not None:
                    return []
        return [slot]

    def peek(self, slot: i64) -> Message | None:
        """A slot's message as its block has it, perhaps without its body. None if unreadable."""
        return self.peek_block(slot).get((self.number << PAGE_BITS) + slot)

    def peek_block(self, slot: i64) -> dict[int, Message]:
        """Likewise, with all the others in that block, by id."""
        for block in self.blocks:
            if block.first_slot <= slot <= block.last_slot:
                content = self._disk.read(block)
                if content is not None:
                    slots, messages = self._live_part(content)
                    if slot in slots:
                        first_id = self.number << PAGE_BITS
                        return {first_id + slots[at]: each for at, each in enumerate(messages)}
        return {}

    def rewrite(self, block: Block) -> list[int]:
        """Move what is alive in a block to a new one. Returns slots lost to damage."""
        content = self._disk.read(block)
        if content is None:
            return self.forget(block)
        slots, messages = self._live_part(content)
        if not slots or self._write_block(slots, messages):
            self._drop_block(block)
        return []

    def forget(self, block: Block) -> list[int]:
        """Give up an unreadable block. Returns the slots whose only copy it was."""
        self._drop_block(block)
        self._disk.note_garbage()
        return self.unsave(list(range(block.first_slot, block.last_slot + 1)))

    def unsave(self, slots: list[int]) -> list[int]:
        """What the disk has of these is useless. Returns those that are not in memory either."""
        lost: list[int] = []
        for slot in slots:
            if self.resident(slot) is not None:
                self._drop_reference(slot)
                self._set_state(slot, self.state(slot) & ~IN_SEGMENT)
            elif self.state(slot):
                lost.append(slot)
        return lost

    def live_bytes(self, block: Block) -> int:
        """An estimate, as if the block's messages were all of one size. 0 only if none is live."""
        if self._shares_slots:
            return block.length
        count = block.count or block.last_slot + 1 - block.first_slot
        live = count_in_segment(self.slots.getvalue()[block.first_slot : block.last_slot + 1])
        return (block.length * min(live, count) + count - 1) // count

    def image(self) -> bytes:
        """An encoded `PageImage`, after `save`. Drops the blocks that hold nothing live."""
        if self._image is None:
            self.blocks = [block for block in self.blocks if self.live_bytes(block)]
            priorities = self.priorities
            references: list[int] = []
            for slot, body in (self.bodies or {}).items():
                if self.state(slot) & PERSISTENT:
                    references += [slot, body.key]
            self._image = encode(
                PageImage(
                    self.number,
                    zlib.compress(self.slots.getvalue().translate(WITHOUT_TRANSIENT), 1),
                    None if priorities is None else zlib.compress(priorities.getvalue(), 1),
                    self.blocks,
                    references,
                )
            )
        return self._image

    def restore(self, image: PageImage) -> list[int]:
        """Returns the slots whose bodies are lost."""
        slots = zlib.decompress(image.slots)
        self.slots.write(slots)
        self.count = len(slots) - slots.count(0)
        if image.priorities is not None:
            self.priorities = BytesWriter()
            self.priorities.write(zlib.decompress(image.priorities))
        self.blocks = list(image.blocks)
        self._share_slots()
        lost: list[int] = []
        for index in range(0, len(image.bodies), 2):
            body = self._disk.bodies.find(image.bodies[index + 1])
            if body is None or body.file is None:
                lost.append(image.bodies[index])
            else:
                self._add_reference(image.bodies[index], body)
        return lost

    def _set_state(self, slot: i64, state: i64) -> None:
        if self._shares_slots:
            self._shares_slots = False
            shared, self.slots = self.slots, BytesWriter()
            self.slots.write(shared.getvalue())
        put(self.slots, slot, state)
        self._image = None

    def _keep(self, slot: i64, message: Message) -> None:
        messages = self.messages
        while len(messages) < slot:
            messages.append(None)
        if slot == len(messages):
            messages.append(message)
        else:
            messages[slot] = message
        self.weight += message.weight
        if message.size > SHARED_ABOVE_BYTES:
            self._disk.bodies.add_resident(message.body)

    def _keep_loaded(self, slot: i64, message: Message) -> None:
        body = self.body(slot)
        if body is None:
            self._keep(slot, message)
            return
        body.users += 1
        data = self._disk.store.load(body)
        if data is not None:
            self._keep(slot, message.with_body(data))
        self._disk.store.claim(body)
        self._disk.bodies.release(body)

    def _unload_slot(self, slot: i64) -> None:
        message = self.resident(slot)
        if message is not None:
            self.weight -= message.weight
            self.messages[slot] = None
            if message.size > SHARED_ABOVE_BYTES:
                self._disk.bodies.remove_resident(message.body)

    def _add_reference(self, slot: i64, body: Body) -> None:
        if self.bodies is None:
            self.bodies = {}
        if slot not in self.bodies:
            self.bodies[slot] = body
            body.references += 1

    def _drop_reference(self, slot: i64) -> None:
        if self.bodies is not None and slot in self.bodies:
            body = self.bodies.pop(slot)
            body.references -= 1
            self._disk.bodies.forget_if_unused(body)

    def _without_stored_body(self, slot: i64, message: Message) -> Message:
        if message.size > SHARED_ABOVE_BYTES:
            body = self._disk.bodies.of(message.body)
            if self._disk.store.store_if_worthwhile(body):
                self._add_reference(slot, body)
                return message.with_body(b"")
        return message

    def _live_part(self, content: BlockContent) -> tuple[list[int], list[Message]]:
        """An id that was dropped and added again may have a useless copy in an older block."""
        slots: list[int] = []
        messages: list[Message] = []
        bodiless = set(content.bodiless)
        for message_id, message in zip(
            ids_in(content.ids), content.message_batch.messages, strict=True
        ):
            slot: i64 = message_id & SLOT_MASK
            if self.state(slot) & IN_SEGMENT and (
                not bodiless or slot not in bodiless or self.body(slot) is not None
            ):
                slots.append(slot)
                messages.append(message)
        return slots, messages

    def _write_block(self, slots: list[int], messages: list[Message]) -> bool:
        ids = RangeBuilder()
        for slot in slots:
            ids.add((self.number << PAGE_BITS) + slot)
        bodiless = [slot for slot in slots if slot in self.bodies] if self.bodies else []
        block = self._disk.write(BlockContent(ids.take(), MessageBatch(messages), bodiless))
        if block is None:
            return False
        self.blocks.append(block)
        for slot in slots:
            self._set_state(slot, self.state(slot) | IN_SEGMENT)
        return True

    def _drop_block(self, block: Block) -> None:
        self.blocks = [other for other in self.blocks if other is not block]
        self._image = None
