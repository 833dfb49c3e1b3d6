"""All the streams of which a node has a copy."""

# Interpreted: it is asked when a copy is opened or deleted.

from collections.abc import Callable
from typing import final

from warrenmq.core.log.folder import Folder
from warrenmq.core.runtime import Runtime
from warrenmq.core.streams.log import StreamLog
from warrenmq.core.streams.segments import sort_files


@final
class StreamStore:
    def __init__(self, runtime: Runtime, folder: Folder, sizes: dict[str, int]) -> None:
        """`sizes` has the streams' files that the node found when it started."""
        self._runtime = runtime
        self._folder = folder
        self.logs: dict[int, StreamLog] = {}
        # Until their files are gone. A copy that comes back must write after that.
        self._deleted: dict[int, StreamLog] = {}
        self._unopened, leftovers = sort_files(sizes)
        for name in leftovers:
            folder.remove(name)

    def open(self, stream_id: int) -> StreamLog:
        log = self.logs.get(stream_id) or self._deleted.pop(stream_id, None)
        if log is None:
            log = StreamLog(self._runtime, self._folder, stream_id)
            if stream_id in self._unopened:
                log.recover(self._unopened.pop(stream_id))
        self.logs[stream_id] = log
        return log

    def delete(self, stream_id: int) -> None:
        log = self.open(stream_id)
        del self.logs[stream_id]
        log.on_commit = None
        log.restart_at(0)
        log.mark_whole()

        def forget() -> None:
            if log.disk.is_idle():
                self._deleted.pop(stream_id, None)

        if not log.disk.is_idle():
            self._deleted[stream_id] = log
            log.disk.when_idle(forget)

    def keep_only(self, is_wanted: Callable[[int], bool]) -> None:
        for stream_id in list(self._unopened):
            if not is_wanted(stream_id):
                self.delete(stream_id)
