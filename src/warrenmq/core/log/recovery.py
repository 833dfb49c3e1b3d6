"""Reads a folder at a restart: the checkpoint, then the write-ahead log after it."""

import logging
from collections.abc import Iterator
from typing import final

from warrenmq.core.log.folder import BLOCK_BYTES, Folder
from warrenmq.core.log.formats import (
    CHECKPOINT,
    FILE_HEADER_BYTES,
    FORMAT_0_1,
    FrameScan,
    read_salt,
    version_of,
    wal_name,
    wal_number,
)
from warrenmq.core.log.records import (
    WAL_GROUPS,
    BodyPlace,
    BodyTable,
    LogImage,
    WalEntry,
    decode_checkpoint_frame,
)
from warrenmq.core.log.wal_files import BlockScan, previous_end

logger = logging.getLogger(__name__)


@final
class Recovery:
    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self.sizes = folder.sizes()
        # Damage that cannot be pinned on one queue.
        self.found_damage = False
        found = [wal_number(name) for name in self.sizes]
        self._wals = sorted([number for number in found if number is not None])
        self.first_wal = 1
        self.images: list[LogImage] = []
        self.places: list[BodyPlace] = []
        # The highest format version among the files read so far.
        self.version = FORMAT_0_1
        if CHECKPOINT in self.sizes:
            self._read_checkpoint()
        self.oldest_wal = min([self.first_wal, *self._wals])
        self.next_wal = max([self.first_wal, *[number + 1 for number in self._wals]])
        if self._wals and self._never_got_a_header(wal_name(self._wals[-1])):
            headerless = self._wals.pop()
            folder.cut_and_sync(wal_name(headerless), 0)
            self.next_wal = max(self.first_wal, headerless)

    def groups(self) -> Iterator[list[WalEntry]]:
        expected = self.first_wal
        for number in self._wals:
            if number < expected:
                continue
            if number > expected:
                logger.error("%s is missing from the write-ahead log", wal_name(expected))
                self.found_damage = True
            expected = number + 1
            yield from self._groups_in(number)

    def _groups_in(self, number: int) -> Iterator[list[WalEntry]]:
        name, is_last = wal_name(number), number == self._wals[-1]
        scan = self._scan(name)
        if scan is None:
            return
        while (payload := scan.next_payload()) is not None:
            yield WAL_GROUPS.decode(payload)
        size = self.sizes[name]
        is_whole = scan.is_at_end() and (is_last or scan.end >= self._end_of(number))
        if scan.skipped_damage or not (is_whole or (is_last and scan.ends_unfinished())):
            self._note_damage(name)
        else:
            if not is_whole:
                logger.warning("cut off an unfinished write at byte %d of %s", scan.end, name)
            size = min(size, scan.end)
        # What a killed process wrote may be only in the page cache, yet is about to be relied on.
        self._folder.cut_and_sync(name, size)

    def _end_of(self, number: int) -> int:
        """The next file says, as zeros that were written ahead look like frames that were lost."""
        following = wal_name(number + 1)
        end = previous_end(following, self._folder.read(following, 0, BLOCK_BYTES))
        return end or self.sizes[wal_name(number)]

    def _read_checkpoint(self) -> None:
        self.first_wal = self._wals[0] if self._wals else 1
        scan = self._scan(CHECKPOINT)
        if scan is None:
            return
        expected, tables = -1, 0
        while (payload := scan.next_payload()) is not None:
            frame = decode_checkpoint_frame(payload)
            if isinstance(frame, LogImage):
                self.images.append(frame)
            elif isinstance(frame, BodyTable):
                self.places += frame.places
                tables += 1
            else:
                self.first_wal, expected = frame.first_wal, frame.images
        if scan.skipped_damage or len(self.images) + tables != expected:
            self._note_damage(CHECKPOINT)

    def _scan(self, name: str) -> FrameScan | BlockScan | None:
        data = self._folder.read(name, 0, self.sizes[name])
        salt = read_salt(name, data)
        if salt is None or len(data) < self.sizes[name]:
            self._note_damage(name)
            return None
        self.version = max(self.version, version_of(data))
        is_in_blocks = name != CHECKPOINT and version_of(data) > FORMAT_0_1
        return BlockScan(data, salt) if is_in_blocks else FrameScan(data, salt)

    def _never_got_a_header(self, name: str) -> bool:
        size, header = self.sizes[name], self._folder.read(name, 0, FILE_HEADER_BYTES)
        if header == bytes(FILE_HEADER_BYTES):
            return not self._folder.read(name, 0, size).strip(b"\0")
        is_in_blocks = read_salt(name, header) is not None and version_of(header) > FORMAT_0_1
        return size < (BLOCK_BYTES if is_in_blocks else FILE_HEADER_BYTES)

    def _note_damage(self, name: str) -> None:
        logger.error("%s is damaged; a copy is set aside, and what is intact is used", name)
        self._folder.set_aside(name)
        self.found_damage = True
