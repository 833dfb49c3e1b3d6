"""The folder that holds a node's messages, with the threads that wait for the disk."""

import asyncio
import contextlib
import logging
import os
import shutil
import threading
import time
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path

from warrenmq.core.log.folder import APPEND, CUT, REMOVE, FileStep
from warrenmq.core.log.records import StorageError
from warrenmq.server.disk.durable import open_private, read_all, sync_data, sync_path, write_all
from warrenmq.server.disk.log_file import LogFile
from warrenmq.server.disk.read_ahead import ReadAhead
from warrenmq.server.disk.worker import Worker
from warrenmq.server.disk.write_behind import WriteBehind

DAMAGED_FOLDER = "damaged"
PROBE_FILE = "probe"

logger = logging.getLogger(__name__)

_Action = Callable[[], object]
_FREED_AT_ONCE_BYTES = 8 * 1024 * 1024
# Each stream has its own fsyncs, of which a disk can do several at once.
_STREAM_THREADS = 4


class Files:
    """The log's `Folder` on a real disk.

    The write-ahead log has a thread of its own, so that confirms never wait for a checkpoint.
    """

    def __init__(
        self, folder: Path, loop: asyncio.AbstractEventLoop, on_failure: Callable[[str], None]
    ) -> None:
        self._folder = folder
        self._loop = loop
        self._on_failure = on_failure
        self._failed = False
        # Of the write-ahead log, since the start.
        self.fsyncs = 0
        self.fsync_seconds = 0.0
        self._probed_at_fsyncs = 0
        self._log = LogFile(folder)
        self._finished: deque[_Action] = deque()
        try:
            folder.mkdir(parents=True, exist_ok=True)
            sync_path(folder.parent)
        except OSError as error:
            raise StorageError(f"cannot use {folder}: {error.strerror}") from None
        self._wal_thread = Worker("write-ahead log")
        self._checkpoint_thread = Worker("checkpoints")
        self._body_thread = Worker("bodies")
        self._stream_threads: dict[int, Worker] = {}
        self._extended_name = ""
        self._write_behind = WriteBehind(self._sync_segment)
        self._read_ahead = ReadAhead()
        self._syncing_segment = threading.Lock()
        self._freed_bytes = 0

    def sizes(self) -> dict[str, int]:
        with os.scandir(self._folder) as entries:
            return {entry.name: entry.stat().st_size for entry in entries if entry.is_file()}

    def read(self, name: str, offset: int, length: int) -> bytes:
        try:
            # A `Path` and a file object would take longer than most reads.
            descriptor = os.open(f"{self._folder}/{name}", os.O_RDONLY)
            try:
                return read_all(descriptor, offset, length)
            finally:
                os.close(descriptor)
        except FileNotFoundError:
            return b""
        except OSError as error:
            # Not damage: the data may be intact, so it must not be given up.
            reason = f"cannot read {self._folder / name}: {error.strerror}"
            self._fail(reason)
            raise StorageError(reason) from None

    def read_later(
        self, name: str, offset: int, length: int, done: Callable[[bytes], None]
    ) -> None:
        found: list[bytes] = []

        def read() -> None:
            # It has stopped the node already.
            with contextlib.suppress(StorageError):
                found.append(self.read(name, offset, length))

        def report() -> None:
            if found:
                done(found[0])

        self._in_background(self._checkpoint_thread, name, read, report)

    def read_ahead(self, name: str, ranges: list[tuple[int, int]]) -> None:
        self._read_ahead.hint(f"{self._folder}/{name}", ranges)

    def append(self, name: str, parts: list[bytes]) -> bool:
        def write() -> None:
            with open(self._folder / name, "ab", buffering=0, opener=open_private) as file:
                write_all(file.fileno(), parts)

        self._write_behind.wrote(name, sum(map(len, parts)))
        return self._attempt(name, write)

    def append_durably(self, name: str, parts: list[bytes], done: _Action) -> None:
        self._write_log(name, lambda: self._log.append(name, parts), done)

    def write_blocks(
        self, name: str, start: int, end: int, parts: list[bytes], done: _Action
    ) -> None:
        self._write_log(name, lambda: self._log.write_blocks(name, start, end, parts), done)

    def extend_durably(self, name: str, parts: list[bytes], done: _Action) -> None:
        def write() -> None:
            with open(self._folder / name, "ab", buffering=0, opener=open_private) as file:
                write_all(file.fileno(), parts)
                self._write_behind.forget(name)
                with self._syncing_segment:
                    sync_data(file.fileno())
            if name != self._extended_name:
                self._extended_name = name
                sync_path(self._folder)

        self._in_background(self._body_thread, name, write, done)

    def replace_durably(
        self, name: str, parts: list[bytes], sync_first: list[str], done: _Action
    ) -> None:
        def write() -> None:
            for other in sync_first:
                self._write_behind.forget(other)
                if not self._sync_segment(other):
                    return
            draft = self._folder / f"{name}.new"
            with open(draft, "wb", buffering=0, opener=open_private) as file:
                write_all(file.fileno(), parts)
                os.fsync(file.fileno())
            sync_path(self._folder)
            draft.replace(self._folder / name)
            sync_path(self._folder)

        self._in_background(self._checkpoint_thread, name, write, done)

    def change_in_order(self, owner: int, steps: list[FileStep], done: _Action) -> None:
        def change() -> None:
            for step in steps:
                self._attempt(step.name, partial(self._take_step, step))

        number = owner % _STREAM_THREADS
        if number not in self._stream_threads:
            self._stream_threads[number] = Worker("streams")
        self._in_background(self._stream_threads[number], steps[0].name, change, done)

    def probe(self, done: _Action) -> None:
        self._in_background(self._wal_thread, PROBE_FILE, self._probe, done)

    def answers_within(self, seconds: float) -> bool:
        """A probe for a thread other than the loop's, which waits for it."""
        answered = threading.Event()
        self._wal_thread.submit(self._probe)
        self._wal_thread.submit(answered.set)
        return answered.wait(seconds)

    def cut_and_sync(self, name: str, size: int) -> None:
        try:
            os.truncate(self._folder / name, size)
            sync_path(self._folder / name)
            sync_path(self._folder)
        except OSError as error:
            raise StorageError(f"cannot write {self._folder / name}: {error.strerror}") from None

    def remove(self, name: str) -> None:
        self._write_behind.forget(name)
        self._checkpoint_thread.submit(lambda: self._attempt(name, lambda: self._unlink(name)))

    def set_aside(self, name: str) -> None:
        copy = self._folder / DAMAGED_FOLDER / name
        try:
            copy.parent.mkdir(exist_ok=True)
            if not copy.exists():
                shutil.copyfile(self._folder / name, copy)
        except OSError as error:
            logger.error("cannot keep a copy of %s: %s", name, error.strerror)

    def finish(self) -> None:
        while True:
            self._wal_thread.wait()
            for thread in self._stream_threads.values():
                thread.wait()
            self._checkpoint_thread.wait()
            self._body_thread.wait()
            if not self._finished:
                return
            self._call_finished()

    def close(self) -> None:
        self._write_behind.stop()
        self._read_ahead.stop()
        for thread in self._stream_threads.values():
            thread.stop()
        self._checkpoint_thread.stop()
        self._body_thread.stop()
        # Last, since it answers the probes that watch over the others.
        self._wal_thread.stop()
        self._failed = True
        self._finished.clear()
        self._log.close()

    def _take_step(self, step: FileStep) -> None:
        path = self._folder / step.name
        if step.action == CUT:
            with contextlib.suppress(FileNotFoundError):
                os.truncate(path, step.size)
                sync_path(path)
        elif step.action == REMOVE:
            # Freeing a large file takes long, and its name may be needed again at once.
            doomed = f"{step.name}.{time.time_ns()}.removed"
            with contextlib.suppress(FileNotFoundError):
                path.rename(self._folder / doomed)
                sync_path(self._folder)
                self.remove(doomed)
        else:
            with open(path, "ab", buffering=0, opener=open_private) as file:
                is_new = not file.tell()
                write_all(file.fileno(), step.parts)
                if step.action != APPEND:
                    sync_data(file.fileno())
            if is_new:
                sync_path(self._folder)

    def _write_log(self, name: str, write: _Action, done: _Action) -> None:
        def timed() -> None:
            started = time.monotonic()
            write()
            self.fsync_seconds += time.monotonic() - started
            self.fsyncs += 1

        self._in_background(self._wal_thread, name, timed, done)

    def _sync_segment(self, name: str) -> bool:
        """Linux reports a failed write to one fsync only, so no other may pass it and succeed."""

        def sync() -> None:
            # A segment that has gone missing is reported when it is read.
            with contextlib.suppress(FileNotFoundError):
                sync_path(self._folder / name)

        with self._syncing_segment:
            return self._attempt(name, sync)

    def _unlink(self, name: str) -> None:
        """The next fsync of any file waits for all the blocks that were freed before it."""
        path = self._folder / name
        with contextlib.suppress(FileNotFoundError):
            size = path.stat().st_size
            # A segment may never have been written out, and is not worth the fsync.
            is_large = size > 3 * _FREED_AT_ONCE_BYTES
            while is_large and size > _FREED_AT_ONCE_BYTES:
                size -= _FREED_AT_ONCE_BYTES
                os.truncate(path, size)
                sync_path(path)
            path.unlink()
            self._freed_bytes += size
        if self._freed_bytes >= _FREED_AT_ONCE_BYTES:
            self._freed_bytes = 0
            sync_path(self._folder)

    def _probe(self) -> None:
        """The write-ahead log's own fsyncs do as well, so a busy node pays nothing."""
        if self._probed_at_fsyncs != self.fsyncs:
            self._probed_at_fsyncs = self.fsyncs
            return
        # An error is an answer too. Only that of a write that matters stops the node.
        with contextlib.suppress(OSError):
            descriptor = open_private(self._folder / PROBE_FILE, os.O_WRONLY | os.O_CREAT)
            try:
                os.write(descriptor, b"\n")
                sync_data(descriptor)
            finally:
                os.close(descriptor)

    def _in_background(self, thread: Worker, name: str, work: _Action, done: _Action) -> None:
        def job() -> None:
            if self._attempt(name, work) and not self._failed:
                self._finished.append(done)
                self._loop.call_soon_threadsafe(self._call_finished)

        thread.submit(job)

    def _call_finished(self) -> None:
        while self._finished:
            try:
                self._finished.popleft()()
            except Exception:
                logger.exception("internal error after a write")
                self._fail("stopped by an internal error in the message store: see the log")

    def _attempt(self, name: str, work: _Action) -> bool:
        # After a failed fsync the kernel may have dropped the data and would let a retry succeed.
        if self._failed:
            return False
        try:
            work()
        except OSError as error:
            self._fail(f"cannot write {self._folder / name}: {error.strerror}")
            return False
        return True

    def _fail(self, reason: str) -> None:
        if not self._failed:
            self._failed = True
            self._loop.call_soon_threadsafe(self._on_failure, reason)
