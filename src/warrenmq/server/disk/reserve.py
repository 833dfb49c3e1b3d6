"""Disk space that is kept back, so that a node whose disk has filled up can start again."""

import logging
import os
import shutil
import sys
import threading
from contextlib import suppress
from pathlib import Path
from typing import Final

RESERVE_FILE: Final = "reserve"
# A start moves up to a whole write-ahead log into segments before it can delete the log.
RESERVE_BYTES: Final = 128 * 1024 * 1024
# A small disk gives up no more than this share of itself.
_SHARE_MAX: Final = 1 / 3
# With more free than this there is time to take it later, and copies of the folder stay small.
TAKE_BELOW_BYTES: Final = 4 * 1024**3

logger = logging.getLogger(__name__)


class Reserve:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._path = folder / RESERVE_FILE
        self._size = min(RESERVE_BYTES, int(shutil.disk_usage(folder).total * _SHARE_MAX))
        self._taking: threading.Thread | None = None

    def free_bytes(self) -> int:
        """What is free for messages. The reserve never is, or publishers would use it up."""
        free = shutil.disk_usage(self._folder).free
        if free >= TAKE_BELOW_BYTES:
            return free
        return max(0, free - max(0, self._size - self._held_bytes()))

    def release_if_needed(self) -> None:
        """Call before a start."""
        with suppress(OSError):
            if shutil.disk_usage(self._folder).free < self._size:
                self._path.unlink()
                logger.warning("the disk is nearly full, so %s is given up to start", self._path)

    def take_if_due(self) -> None:
        """Only while as much again stays free, so that it is not taken from a start's own work."""
        if self._taking is not None and self._taking.is_alive():
            return
        free = shutil.disk_usage(self._folder).free
        if 2 * self._size <= free < TAKE_BELOW_BYTES and self._held_bytes() < self._size:
            self._taking = threading.Thread(target=self._take, name="reserve", daemon=True)
            self._taking.start()

    def _held_bytes(self) -> int:
        try:
            return self._path.stat().st_size
        except FileNotFoundError:
            return 0

    def _take(self) -> None:
        # The disk may have filled meanwhile. The next look tries again.
        with suppress(OSError), self._path.open("wb") as file:
            if sys.platform == "darwin":
                file.write(bytes(self._size))
            else:
                os.posix_fallocate(file.fileno(), 0, self._size)
