"""Asks the operating system to cache parts of files before they are read."""

import contextlib
import os
import threading
from functools import partial

from warrenmq.server.disk.worker import Worker

# Further hints are dropped: their reads would come first.
WAITING_HINTS_MAX = 64
# macOS has none.
_advise = getattr(os, "posix_fadvise", None)


class ReadAhead:
    """It has a thread, as a hint allocates the pages and waits for room in the disk's queue."""

    def __init__(self) -> None:
        self._thread: Worker | None = None
        self._room = threading.Semaphore(WAITING_HINTS_MAX)

    def hint(self, path: str, ranges: list[tuple[int, int]]) -> None:
        if _advise is None or _ends_in_cache(path, *ranges[-1]):
            return
        if self._room.acquire(blocking=False):
            if self._thread is None:
                self._thread = Worker("read-ahead")
            self._thread.submit(partial(self._give, path, ranges))

    def stop(self) -> None:
        if self._thread is not None:
            self._thread.stop()

    def _give(self, path: str, ranges: list[tuple[int, int]]) -> None:
        assert _advise is not None
        # Whatever is wrong with the file is reported when it is read.
        with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
            for offset, length in ranges:
                _advise(file.fileno(), offset, length, os.POSIX_FADV_WILLNEED)
        self._room.release()


def _ends_in_cache(path: str, offset: int, length: int) -> bool:
    """Then most likely all is cached, and a hint would cost a fifth of what the reading does."""
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:
        return os.preadv(file.fileno(), [bytearray(1)], offset + length - 1, os.RWF_NOWAIT) == 1
    return False
