"""Syncs files that nobody is waiting for, one at a time.

Left alone, the kernel collects gigabytes and then writes them all at once. The write-ahead log's
fsyncs would queue behind that for a second or more.
"""

import threading
from collections.abc import Callable
from typing import Final

from warrenmq.server.disk.worker import Worker

# Up to this much is left alone, as it may well be deleted before it needs the disk.
UNSYNCED_BYTES: Final = 64 * 1024 * 1024


class WriteBehind:
    def __init__(self, sync: Callable[[str], object]) -> None:
        self._sync = sync
        self._lock = threading.Lock()
        # The file that has waited longest comes first.
        self._unsynced: dict[str, int] = {}
        self._total = 0
        self._is_working = False
        self._thread = Worker("write-behind")

    def wrote(self, name: str, size: int) -> None:
        with self._lock:
            self._unsynced[name] = self._unsynced.get(name, 0) + size
            self._total += size
            if self._total > UNSYNCED_BYTES and not self._is_working:
                self._is_working = True
                self._thread.submit(self._sync_oldest)

    def forget(self, name: str) -> None:
        """It has been synced or deleted."""
        with self._lock:
            self._total -= self._unsynced.pop(name, 0)

    def stop(self) -> None:
        self._thread.stop()

    def _sync_oldest(self) -> None:
        with self._lock:
            self._is_working = self._total > UNSYNCED_BYTES
            if not self._is_working:
                return
            name = next(iter(self._unsynced))
            self._total -= self._unsynced.pop(name)
        self._sync(name)
        self._thread.submit(self._sync_oldest)
