"""A disk that keeps only what was fsynced when the power fails."""

from collections import deque
from functools import partial

from warrenmq.core.log.folder import APPEND, CUT, REMOVE, SECTOR_BYTES


class Disk:
    """Outlives its node's boots. Implements `Folder` for the boot that has mounted it."""

    def __init__(self, random):
        self._random = random
        self.files = {}
        self.synced = {}
        # For a file whose unsynced write overwrote zeros, where those ended.
        self._zeroed = {}
        self.kept_aside = set()
        self.slowness_ms = 3
        # Called instead of the next write, which fails.
        self.on_full = None
        self.is_hung = False
        self._last_found = {}
        self._failed = False
        self._clock = None
        self._threads = {"wal": deque(), "checkpoints": deque(), "bodies": deque()}

    def mount(self, clock):
        self._clock = clock
        self._failed = False

    def holds_durably(self, needle):
        name, at = self._last_found.get(needle, ("", 0))
        if name in self.files and self.files[name].startswith(needle, at, self.synced[name]):
            return True
        # What is looked for has mostly just been written.
        for name in reversed(self.files):
            if (at := self.files[name].rfind(needle, 0, self.synced[name])) >= 0:
                self._last_found[needle] = name, at
                return True
        return False

    def hang(self):
        """No background work, and so no fsync, finishes until `resume`."""
        self.is_hung = True

    def resume(self):
        if self.is_hung:
            self.is_hung = False
            for jobs in self._threads.values():
                for _ in jobs:
                    self._complete_later(jobs)

    def crash(self):
        """The process dies. What it had written stays in the page cache."""
        for jobs in self._threads.values():
            if jobs and not self.is_hung and self._random.random() < 0.5:
                jobs[0][0]()
            jobs.clear()

    def lose_power(self, garble=False):
        self.crash()
        for name, data in list(self.files.items()):
            synced = self.synced[name]
            kept = max(synced, self._zeroed.pop(name, 0))
            del data[self._random.choice([kept, self._random.randint(kept, len(data))]) :]
            self._tear(data, synced, kept)
            if garble and len(data) > synced:
                data[self._random.randrange(synced, len(data))] ^= 0xFF
            if not data and not name.endswith(".index"):
                self._delete(name)
            else:
                self.synced[name] = len(data)

    def _tear(self, data, start, end):
        """Sectors that are overwritten reach the disk in any order."""
        lost_share = self._random.choice([0, 0.3, 1]) if start < end else 0
        for at in range(start, end, SECTOR_BYTES):
            if self._random.random() < lost_share:
                data[at : at + SECTOR_BYTES] = bytes(SECTOR_BYTES)

    def rot(self, ending=""):
        """Flip a byte that had been written correctly."""
        names = [name for name in self.files if name.endswith(ending) and self.synced[name]]
        if names:
            name = self._random.choice(names)
            data = self.files[name]
            # Most of a log file is padding, which matters little.
            tries = (self._random.randrange(self.synced[name]) for _ in range(50))
            data[next((at for at in tries if data[at]), self.synced[name] - 1)] ^= 0x20

    def lose_segment(self):
        names = [name for name in self.files if name.endswith(".segment")]
        if names:
            self._delete(self._random.choice(names))

    def lose(self, name):
        self._delete(name)

    def sizes(self):
        return {name: len(data) for name, data in self.files.items()}

    def read(self, name, offset, length):
        return bytes(self.files.get(name, b"")[offset : offset + length])

    def read_later(self, name, offset, length, done):
        self._in_background(
            "checkpoints", lambda: None, lambda: done(self.read(name, offset, length))
        )

    def read_ahead(self, name, ranges):
        pass

    def append(self, name, parts):
        if self._failed:
            return False
        data = b"".join(parts)
        if self.on_full is not None:
            data = data[: self._random.randrange(len(data))]
            self._failed = True
            on_full, self.on_full = self.on_full, None
            self._clock.call_soon(on_full)
        self.files.setdefault(name, bytearray()).extend(data)
        self.synced.setdefault(name, 0)
        return not self._failed

    def append_durably(self, name, parts, done):
        if self.append(name, parts):
            self._in_background("wal", lambda: self._sync(name), done)

    def write_blocks(self, name, start, end, parts, done):
        if self._failed:
            return
        data = self.files.setdefault(name, bytearray())
        size, blocks = len(data), b"".join(parts).ljust(end - start, b"\0")
        assert len(blocks) == end - start and start <= size
        assert data.count(0, start) == size - start, "only zeros may be overwritten"
        del data[start:]
        self.synced[name], self._zeroed[name] = start, size
        is_written = self.append(name, [blocks])
        data += bytes(max(0, size - len(data)))
        if is_written:
            self._in_background("wal", lambda: self._sync(name), done)

    def extend_durably(self, name, parts, done):
        if not parts or self.append(name, parts):
            self._in_background("bodies", lambda: self._sync(name), done)

    def replace_durably(self, name, parts, sync_first, done):
        def work():
            for other in sync_first:
                self._sync(other)
            self.files[name] = bytearray(b"".join(parts))
            self._sync(name)

        self._in_background("checkpoints", work, done)

    def change_in_order(self, owner, steps, done):
        thread = f"stream {owner}"
        self._threads.setdefault(thread, deque())
        for step in steps:
            self._in_background(thread, partial(self._take_step, step), lambda: None)
            if step.action != APPEND:
                self._in_background(thread, partial(self._sync, step.name), lambda: None)
        self._in_background(thread, lambda: None, done)

    def _take_step(self, step):
        if step.action == REMOVE:
            self._delete(step.name)
        elif step.action == CUT:
            if step.name in self.files:
                self.cut_and_sync(step.name, step.size)
        elif step.parts:
            self.append(step.name, step.parts)
        else:
            self.files.setdefault(step.name, bytearray())
            self.synced.setdefault(step.name, 0)

    def probe(self, done):
        self._in_background("wal", lambda: None, done)

    def cut_and_sync(self, name, size):
        del self.files[name][size:]
        self._sync(name)

    def remove(self, name):
        self._in_background("checkpoints", lambda: self._delete(name), lambda: None)

    def set_aside(self, name):
        self.kept_aside.add(name)

    def finish(self):
        while not self.is_hung and (busy := [jobs for jobs in self._threads.values() if jobs]):
            self._complete(busy[0])

    def _in_background(self, thread, work, done):
        if not self._failed:
            jobs = self._threads[thread]
            jobs.append((work, done))
            self._complete_later(jobs)

    def _complete_later(self, jobs):
        delay_ms = self._random.randint(0, self.slowness_ms)
        self._clock.call_later(delay_ms, lambda: jobs and not self.is_hung and self._complete(jobs))

    def _complete(self, jobs):
        work, done = jobs.popleft()
        if not self._failed:
            work()
            done()

    def _sync(self, name):
        if name in self.files:
            self.synced[name] = len(self.files[name])
            self._zeroed.pop(name, None)

    def _delete(self, name):
        self.files.pop(name, None)
        self.synced.pop(name, None)
        self._zeroed.pop(name, None)
