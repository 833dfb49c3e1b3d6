"""One stream's changes to its files, done in order in the background."""

from collections.abc import Callable
from typing import final

from warrenmq.core.log.folder import APPEND, APPEND_DURABLY, CUT, REMOVE, FileStep, Folder
from warrenmq.core.runtime import Deferred, Runtime
from warrenmq.core.streams.segments import StreamSegment


@final
class DiskQueue:
    """Whatever piles up during one fsync goes into the next."""

    def __init__(
        self, runtime: Runtime, folder: Folder, stream_id: int, on_synced: Callable[[int], None]
    ) -> None:
        """`on_synced` is told how many bytes of records have become durable."""
        self._folder = folder
        self._stream_id = stream_id
        self._on_synced = on_synced
        self._steps: list[FileStep] = []
        # The steps that further records and index entries join.
        self._records: FileStep | None = None
        self._index: FileStep | None = None
        self._waiting_bytes = 0
        self._writing_bytes = 0
        self._is_writing = False
        self._flush = Deferred(runtime, self._write)
        self._on_idle: list[Callable[[], None]] = []

    def is_idle(self) -> bool:
        return not self._is_writing and not self._steps

    def when_idle(self, action: Callable[[], None]) -> None:
        """Only while it is not."""
        self._on_idle.append(action)

    def append(self, segment: StreamSegment, records: bytes) -> None:
        if self._records is None:
            self._records = self._add(APPEND_DURABLY, segment.name)
        self._records.parts.append(records)
        self._waiting_bytes += len(records)

    def add_to_index(self, segment: StreamSegment, entry: bytes) -> None:
        """Call after appending the entry's record."""
        if self._index is None:
            self._index = self._add(APPEND, segment.index_name)
        self._index.parts.append(entry)

    def finish_segment(self, segment: StreamSegment) -> None:
        self._add_alone(APPEND_DURABLY, segment.index_name)

    def create_mark(self, name: str) -> None:
        self._add_alone(APPEND_DURABLY, name).parts.append(b"\n")

    def cut(self, name: str, size: int) -> None:
        self._add_alone(CUT, name).size = size

    def remove(self, name: str) -> None:
        self._add_alone(REMOVE, name)

    def remove_segment(self, segment: StreamSegment) -> None:
        # An index without its segment is a sign of damage.
        self.remove(segment.index_name)
        self.remove(segment.name)

    def _add_alone(self, action: int, name: str) -> FileStep:
        self._records = self._index = None
        return self._add(action, name)

    def _add(self, action: int, name: str) -> FileStep:
        step = FileStep(action, name)
        self._steps.append(step)
        self._flush.request()
        return step

    def _write(self) -> None:
        if self._is_writing or not self._steps:
            return
        steps, self._steps = self._steps, []
        self._records = self._index = None
        self._writing_bytes, self._waiting_bytes = self._waiting_bytes, 0
        self._is_writing = True
        self._folder.change_in_order(self._stream_id, steps, self._written)

    def _written(self) -> None:
        size, self._is_writing = self._writing_bytes, False
        self._write()
        self._on_synced(size)
        if self._on_idle and self.is_idle():
            actions, self._on_idle = self._on_idle, []
            for action in actions:
                action()
