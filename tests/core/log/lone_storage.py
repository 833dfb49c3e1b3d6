"""A node's storage on a simulated disk, written as a mirror writes it, with no cluster around."""

from itertools import count
from random import Random

from tests.simulation.disk import Disk
from tests.support.control_plane import Timeline
from warrenmq.core.catalog.levels import TOP_LEVEL
from warrenmq.core.log.ranges import ids_in
from warrenmq.core.log.storage import Storage
from warrenmq.core.message.message import NO_TTL, Message
from warrenmq.core.runtime import Runtime

KIBIBYTE = 1 << 10
MEBIBYTE = 1 << 20


def message(body, priority=0, persistent=True):
    return Message(b"\0\1k", b"\0\0", body, persistent, priority, NO_TTL)


class CountingDisk(Disk):
    def __init__(self, random):
        super().__init__(random)
        self.writes = []
        self.reads = []
        self.announced = set()
        self.unannounced = []

    def read(self, name, offset, length):
        self.reads.append((name, offset, length))
        if (name, offset, length) not in self.announced:
            self.unannounced.append((name, offset, length))
        return super().read(name, offset, length)

    def read_ahead(self, name, ranges):
        self.announced.update((name, *each) for each in ranges)

    def append(self, name, parts):
        self.writes.append((name, sum(map(len, parts))))
        return super().append(name, parts)

    def replace_durably(self, name, parts, sync_first, done):
        self.writes.append((name, sum(map(len, parts))))
        super().replace_durably(name, parts, sync_first, done)

    def written(self):
        return sum(size for _, size in self.writes)

    def used(self):
        return sum(self.sizes().values())

    def flip(self, needle):
        """Damage the one segment that has these bytes."""
        (data,) = (d for name, d in self.files.items() if name.endswith("segment") and needle in d)
        data[data.find(needle)] ^= 1


class Boot:
    """The clock of one run. A turn takes a millisecond, so that a test can stop between two."""

    def __init__(self, time):
        self._time = time
        self.alive = True

    def now_ms(self):
        return self._time.now

    wall_ms = now_ms

    def call_later(self, delay_ms, action):
        timer = Timer()
        self._time.after(delay_ms, lambda: self.alive and timer.is_set and action())
        return timer

    def call_soon(self, action):
        self.call_later(1, action)


class Timer:
    is_set = True

    def cancel(self):
        self.is_set = False


class LoneStorage:
    def __init__(self, level=TOP_LEVEL, seed=0, **limits):
        self.random = Random(seed)
        self.time = Timeline()
        self.disk = CountingDisk(self.random)
        self.level = level
        self._limits = limits
        self._start()

    def add(self, queue_id, *messages):
        """Returns their ids."""
        log = self.storage.open(queue_id, True)
        added = [log.last_id + 1, log.last_id + 1 + len(messages)]
        batch = log.batch(added, list(messages))
        batch.last_id = added[1] - 1
        log.persist(batch, log.apply(batch), False)
        log.wal.when_synced(log.wal.last_index, lambda: None)
        return ids_in(added)

    def settle(self, queue_id, ranges):
        log = self.storage.logs[queue_id]
        batch = log.batch([], [])
        batch.settled = ranges
        log.persist(batch, log.apply(batch), False)

    def messages(self, queue_id):
        return self.storage.logs[queue_id].messages

    def bodies(self, queue_id):
        messages = self.messages(queue_id)
        found = [messages.get(message_id) for message_id in ids_in(messages.held())]
        return [message.body for message in found if message is not None]

    def is_synced(self, queue_id):
        log = self.storage.logs[queue_id]
        return log.wal.synced_index >= log.wal.last_index

    def damaged(self):
        return {queue_id for queue_id, log in self.storage.logs.items() if log.damaged}

    def sync(self):
        self.run_until(lambda: all(map(self.is_synced, self.storage.logs)))

    def run_until(self, condition, within_ms=120_000):
        deadline = self.time.now + within_ms
        for step in count():
            if condition():
                return
            assert self.time.now < deadline, "the condition never held"
            self.time.run(1 + step // 20)

    def cut_power(self):
        self._boot.alive = False
        self.disk.lose_power()
        self._start()

    def stop_and_start(self):
        self.storage.close()
        self.cut_power()

    def _start(self):
        self._boot = Boot(self.time)
        self.disk.mount(self._boot)
        self.storage = Storage(Runtime(self._boot, self.random), self.disk, **self._limits)
        self.storage.use_level(self.level)
        self.storage.keep_only(set(self.storage.logs))
