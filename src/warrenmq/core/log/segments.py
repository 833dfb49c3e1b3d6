"""Segment files: append-only runs of frames, deleted whole."""

import logging
from typing import Final, final

from mypy_extensions import i64

from warrenmq.core.log.folder import Folder
from warrenmq.core.log.formats import (
    FILE_HEADER_BYTES,
    FORMAT_0_1,
    FORMAT_0_2,
    SHARED,
    file_header,
    frame_header,
    read_frame,
    segment_name,
)
from warrenmq.core.runtime import Runtime

SEGMENT_BYTES: Final = 16 * 1024 * 1024

logger = logging.getLogger(__name__)


@final
class SegmentFile:
    def __init__(self, name: str, number: int, size: i64) -> None:
        self.name = name
        self.number = number
        self.size = size
        self.synced = size
        # About how many of its bytes the latest checkpoint found in use.
        self.live: i64 = 0
        # Something may have come to need it since that count began.
        self.is_touched = False
        # The next checkpoint moves what is alive in it elsewhere.
        self.is_sparse = False
        # While snapshots need it, it stays, whatever a checkpoint counts.
        self.pins: i64 = 0

    def frame(self, offset: int, payload: bytes) -> list[bytes]:
        return [frame_header(payload, self._salt(offset)), payload]

    def payload_of(self, offset: int, data: bytes) -> bytes | None:
        """None unless `data` is the intact frame that belongs at `offset`."""
        return read_frame(data, 0, self._salt(offset))

    def _salt(self, offset: int) -> int:
        """An intact frame that the disk has put in another's place fails its checksum too."""
        return (self.number ^ offset) & 0xFFFFFFFF


@final
class Segments:
    """The segment files of one queue, or with `SHARED` those that all queues use.

    A segment's number is random, so that it does not meet a leftover file.
    """

    def __init__(self, runtime: Runtime, folder: Folder, queue_id: int) -> None:
        self._runtime = runtime
        self._folder = folder
        self._queue_id = queue_id
        self.files: dict[int, SegmentFile] = {}
        self._current: SegmentFile | None = None

    def names(self) -> list[str]:
        return [file.name for file in self.files.values()]

    def adopt(self, number: int, sizes: dict[str, int]) -> SegmentFile:
        """Take over a file that an earlier run wrote. Its size is 0 if it is missing."""
        file = self.files.get(number)
        if file is None:
            name = segment_name(self._queue_id, number)
            file = self.files[number] = SegmentFile(name, number, sizes.get(name, 0))
        return file

    def create(self) -> SegmentFile:
        """The caller writes it, from its `header` on."""
        number = 0
        while not number or number in self.files:
            number = self._runtime.random.getrandbits(32)
        file = self.files[number] = SegmentFile(segment_name(self._queue_id, number), number, 0)
        file.size = FILE_HEADER_BYTES
        file.is_touched = True
        return file

    def header(self, file: SegmentFile) -> bytes:
        return file_header(file.number, FORMAT_0_2 if self._queue_id == SHARED else FORMAT_0_1)

    def append(self, payloads: list[bytes]) -> SegmentFile | None:
        """Write a frame for each. Returns the file that now ends with them, or None on failure."""
        parts: list[bytes] = []
        file = self._current
        if file is None or file.size >= SEGMENT_BYTES:
            file = self._current = self.create()
            parts.append(self.header(file))
        for payload in payloads:
            frame = file.frame(file.size, payload)
            parts += frame
            file.size += len(frame[0]) + len(payload)
        file.is_touched = True
        return file if self._folder.append(file.name, parts) else None

    def read(self, file: SegmentFile, offset: int, length: int) -> bytes | None:
        """A frame's payload, or None if it is damaged, which is reported."""
        payload = file.payload_of(offset, self._folder.read(file.name, offset, length))
        if payload is None:
            self.report_damage(file, offset)
        return payload

    def read_ahead(self, file: SegmentFile, ranges: list[tuple[int, int]]) -> None:
        self._folder.read_ahead(file.name, ranges)

    def report_damage(self, file: SegmentFile, offset: int) -> None:
        logger.error("%s is damaged at byte %d; a copy is set aside", file.name, offset)
        self._folder.set_aside(file.name)

    def start_count(self) -> None:
        """A checkpoint begins to count each file's live bytes."""
        for file in self.files.values():
            file.live = 0
            file.is_touched = False

    def end_count(self, waste_bytes: int) -> list[str]:
        """Returns the files to delete, once the checkpoint that made the count is on disk.

        Those that are at least half dead, by `waste_bytes` or more, become sparse.
        """
        retired: list[str] = []
        for file in list(self.files.values()):
            if file.is_touched or file.pins:
                continue
            if not file.live:
                retired.append(self.files.pop(file.number).name)
            elif file.size - FILE_HEADER_BYTES - file.live >= max(file.live, waste_bytes):
                file.is_sparse = True
            else:
                continue
            if file is self._current:
                self._current = None
        return retired

    def may_shrink(self, waste_bytes: int) -> bool:
        """Whether another count is likely to give space back."""
        return any(
            file.is_sparse or not file.live or file.size - file.live >= max(file.live, waste_bytes)
            for file in self.files.values()
            if file.is_sparse or file.is_touched
        )
