"""One queue's segment files: append-only runs of blocks, deleted whole."""

import logging
from typing import Final, final

from warrenmq.log.folder import Folder
from warrenmq.log.formats import (
    FILE_HEADER_BYTES,
    file_header,
    frame_header,
    read_frame,
    segment_name,
)
from warrenmq.log.log_records import BLOCKS, Block, BlockContent, encode
from warrenmq.runtime import Runtime

# One unsettled message keeps at most about this much disk space in use.
SEGMENT_BYTES: Final = 16 * 1024 * 1024

logger = logging.getLogger(__name__)


@final
class Segments:
    """A segment's number is random, so that it does not meet a leftover file."""

    def __init__(self, runtime: Runtime, folder: Folder, queue_id: int) -> None:
        self._runtime = runtime
        self._folder = folder
        self._queue_id = queue_id
        self._numbers: set[int] = set()
        self._unsynced: set[int] = set()
        self._current = 0
        self._current_bytes = 0

    def name(self, number: int) -> str:
        return segment_name(self._queue_id, number)

    def names(self) -> list[str]:
        return [self.name(number) for number in sorted(self._numbers)]

    def exist(self) -> bool:
        return bool(self._numbers)

    def adopt(self, number: int) -> None:
        self._numbers.add(number)

    def write(self, content: BlockContent, first_slot: int, last_slot: int) -> Block | None:
        """None if the disk failed."""
        parts: list[bytes] = []
        if self._current not in self._numbers or self._current_bytes >= SEGMENT_BYTES:
            while not self._current or self._current in self._numbers:
                self._current = self._runtime.random.getrandbits(32)
            self._numbers.add(self._current)
            self._current_bytes = FILE_HEADER_BYTES
            parts.append(file_header(self._current))
        payload = encode(content)
        header = frame_header(payload, _salt(self._current, self._current_bytes))
        if not self._folder.append(self.name(self._current), [*parts, header, payload]):
            return None
        length = len(header) + len(payload)
        block = Block(self._current, self._current_bytes, length, first_slot, last_slot)
        self._current_bytes += length
        self._unsynced.add(self._current)
        return block

    def read(self, block: Block) -> BlockContent | None:
        """None if the block is damaged, which is reported."""
        name = self.name(block.segment)
        data = self._folder.read(name, block.offset, block.length)
        payload = read_frame(data, 0, _salt(block.segment, block.offset))
        if payload is not None:
            return BLOCKS.decode(payload)
        logger.error("%s is damaged at byte %d; a copy is set aside", name, block.offset)
        self._folder.set_aside(name)
        return None

    def retire_all_but(self, in_use: set[int]) -> list[str]:
        """The files to delete, once a checkpoint that does without them is on disk."""
        retired = [self.name(number) for number in sorted(self._numbers - in_use)]
        self._numbers &= in_use
        self._unsynced &= in_use
        if self._current not in in_use:
            self._current = 0
        return retired

    def take_unsynced(self) -> list[str]:
        names = [self.name(number) for number in sorted(self._unsynced)]
        self._unsynced = set()
        return names


def _salt(segment: int, offset: int) -> int:
    """An intact block that the disk has put in another's place fails its checksum too."""
    return (segment ^ offset) & 0xFFFFFFFF
