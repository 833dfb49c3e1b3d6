"""The open file of the write-ahead log."""

import errno
import mmap
import os
from contextlib import suppress
from pathlib import Path
from typing import Final

from warrenmq.server.disk.durable import open_private, sync_data, sync_path, write_all

# macOS has none.
_DIRECT: Final = getattr(os, "O_DIRECT", 0)
# A larger group takes several writes.
_BUFFER_BYTES: Final = 2 * 1024 * 1024
# A smaller one leaves the huge page alone, which would be resident whole on an idle node.
_HUGE_FROM_BYTES: Final = 256 * 1024


class LogFile:
    """Each write is on disk when it returns.

    Whole blocks bypass the page cache where the file system allows it, since the log is read only
    at a start. That takes one system call in place of two, and a fraction of the CPU time.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._name = ""
        self._descriptor = -1
        self._is_direct = bool(_DIRECT)
        self._small_buffer = _aligned_buffer(_HUGE_FROM_BYTES)
        self._buffer = _aligned_buffer(_BUFFER_BYTES)

    def append(self, name: str, parts: list[bytes]) -> None:
        self._open(name, os.O_APPEND)
        write_all(self._descriptor, parts)
        sync_data(self._descriptor)

    def write_blocks(self, name: str, start: int, end: int, parts: list[bytes]) -> None:
        parts = [*parts, bytes(end - start - sum(map(len, parts)))]
        buffer = self._small_buffer if end - start <= _HUGE_FROM_BYTES else self._buffer
        if self._is_direct:
            try:
                self._open(name, _DIRECT | os.O_DSYNC)
                self._write_through(buffer, start, parts)
                return
            except OSError as error:
                # How a file system refuses direct writes, or blocks of this size.
                if error.errno != errno.EINVAL:
                    raise
                self._is_direct = False
                self.close()
        self._open(name, 0)
        self._write_through(buffer, start, parts)
        sync_data(self._descriptor)

    def close(self) -> None:
        if self._name:
            self._name = ""
            os.close(self._descriptor)

    def _open(self, name: str, flags: int) -> None:
        if name != self._name:
            self.close()
            self._descriptor = open_private(self._folder / name, os.O_WRONLY | os.O_CREAT | flags)
            self._name = name
            sync_path(self._folder)

    def _write_through(self, buffer: memoryview, start: int, parts: list[bytes]) -> None:
        filled = 0
        for part in parts:
            rest = memoryview(part)
            while len(rest) > (room := len(buffer) - filled):
                buffer[filled:], rest = rest[:room], rest[room:]
                self._write_at(start, buffer)
                start, filled = start + len(buffer), 0
            buffer[filled : filled + len(rest)] = rest
            filled += len(rest)
        self._write_at(start, buffer[:filled])

    def _write_at(self, offset: int, data: memoryview) -> None:
        while data:
            written = os.pwrite(self._descriptor, data, offset)
            data, offset = data[written:], offset + written


def _aligned_buffer(size: int) -> memoryview:
    """Memory for direct writes. As one huge page, it reaches the disk in one piece, not in 512."""
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    if size == _BUFFER_BYTES:
        # Only Linux has them, and not every kernel.
        with suppress(AttributeError, OSError):
            memory.madvise(mmap.MADV_HUGEPAGE)
    return memoryview(memory)
