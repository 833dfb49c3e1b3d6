"""Reads and writes one queue's blocks of messages. Small blocks go to shared segments."""

from typing import Final, final

from warrenmq.core.log.bodies.store import BodyStore
from warrenmq.core.log.formats import FRAME_HEADER_BYTES
from warrenmq.core.log.messages.slots import SLOT_MASK
from warrenmq.core.log.records import BLOCKS, Block, BlockContent, encode
from warrenmq.core.log.segments import SegmentFile, Segments

# A smaller block does not start a file, or many shallow queues would need an fsync each.
OWN_FROM_BYTES: Final = 64 * 1024


@final
class Blocks:
    def __init__(self, own: Segments, store: BodyStore) -> None:
        self.own = own
        self.store = store
        self.bodies = store.bodies
        # Since the last checkpoint began to describe them.
        self.are_changed = False

    def note_garbage(self) -> None:
        self.are_changed = self.store.has_garbage = True

    def segments_of(self, block: Block) -> Segments:
        return self.store.segments if block.shared else self.own

    def file_of(self, block: Block) -> SegmentFile:
        return self.segments_of(block).files[block.segment]

    def write(self, content: BlockContent) -> Block | None:
        """None if the disk failed."""
        payload = encode(content)
        shared = self.store.is_enabled and len(payload) < OWN_FROM_BYTES
        file = (self.store.segments if shared else self.own).append([payload])
        if file is None:
            return None
        length = FRAME_HEADER_BYTES + len(payload)
        first, last = content.ids[0] & SLOT_MASK, (content.ids[-1] - 1) & SLOT_MASK
        count = len(content.message_batch.messages)
        return Block(file.number, file.size - length, length, first, last, count, shared)

    def read(self, block: Block) -> BlockContent | None:
        """None if the block is damaged, which is reported."""
        payload = self.segments_of(block).read(self.file_of(block), block.offset, block.length)
        return None if payload is None else BLOCKS.decode(payload)

    def read_ahead(self, blocks: list[Block]) -> None:
        by_file: dict[SegmentFile, list[Block]] = {}
        for block in blocks:
            by_file.setdefault(self.file_of(block), []).append(block)
        for file, its_blocks in by_file.items():
            ranges = [(block.offset, block.length) for block in its_blocks]
            self.segments_of(its_blocks[0]).read_ahead(file, ranges)
