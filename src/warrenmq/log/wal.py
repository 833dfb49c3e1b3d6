"""The write-ahead log: one per node, so that one fsync serves every queue."""

from collections.abc import Callable
from typing import Final, final

from warrenmq.log.folder import Folder
from warrenmq.log.formats import file_header, frame_header, wal_name
from warrenmq.log.log_records import WalEntry, encode
from warrenmq.runtime import Runtime

# Settlements that nobody waits for share the next publish's fsync instead of delaying it with
# their own. A crash within this time redelivers their messages.
IDLE_WRITE_AFTER_MS: Final = 10


@final
class WriteAheadLog:
    """Group commit without a timer: all that piles up during one fsync is the next one's group.

    A group is one frame, so only the last frame of the last file can be torn.
    """

    def __init__(
        self, runtime: Runtime, folder: Folder, number: int, on_written: Callable[[], None]
    ) -> None:
        self._runtime = runtime
        self._folder = folder
        self._on_written = on_written
        self.number = number
        self.file_bytes = 0
        self._salt = 0
        self._entries: list[WalEntry] = []
        self._waiters: list[Callable[[], None]] = []
        self._group_waiters: list[Callable[[], None]] = []
        # Tickets count entries: one is on disk once `synced` has reached its ticket.
        self._issued = 0
        self._written = 0
        self.synced = 0
        self._deferred = False
        self._idle_timer_set = False

    def append(self, entry: WalEntry) -> int:
        """Returns the entry's ticket."""
        self._entries.append(entry)
        self._issued += 1
        if not self._idle_timer_set:
            self._idle_timer_set = True
            self._runtime.clock.call_later(IDLE_WRITE_AFTER_MS, self._write_idle)
        return self._issued

    def when_synced(self, ticket: int, action: Callable[[], None]) -> None:
        """Hurry an entry that is not on disk yet, and call `action` once it is."""
        if ticket <= self._written:
            self._group_waiters.append(action)
            return
        self._waiters.append(action)
        if not self._deferred:
            self._deferred = True
            self._runtime.defer_write(self.write)

    def is_writing(self) -> bool:
        return self.synced < self._written

    def start_next_file(self) -> None:
        if self.file_bytes:
            self.number += 1
            self.file_bytes = 0

    def write(self) -> None:
        self._deferred = False
        if self.is_writing() or not self._entries:
            return
        parts: list[bytes] = []
        if not self.file_bytes:
            self._salt = self._runtime.random.getrandbits(32)
            parts.append(file_header(self._salt))
        payload = encode(self._entries)
        parts += [frame_header(payload, self._salt), payload]
        self.file_bytes += sum([len(part) for part in parts])
        self._entries = []
        self._written = self._issued
        self._group_waiters, self._waiters = self._waiters, []
        self._folder.append_durably(wal_name(self.number), parts, self._group_synced)

    def _write_idle(self) -> None:
        self._idle_timer_set = False
        if self._entries:
            self.when_synced(self._issued, _nothing)

    def _group_synced(self) -> None:
        self.synced = self._written
        waiters, self._group_waiters = self._group_waiters, []
        self._on_written()
        if self._waiters:
            self.write()
        for action in waiters:
            action()


def _nothing() -> None:
    pass
