"""The snapshots that backups hold of one queue. They end with their lease, or with the leader."""

# Interpreted: only a backup uses it.

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Final

from warrenmq.core.forwarding.backup.reading import SnapshotReader
from warrenmq.core.forwarding.backup.records import EMPTY, LEASE_MS, Excerpt, ReadSnapshot
from warrenmq.core.log.snapshot import MessageSnapshot, SnapshotDamagedError
from warrenmq.core.replication.leader import LogLeader
from warrenmq.core.runtime import Timer

# Each adds to the cost of every settlement. One more ends the oldest, whose backup starts again.
SNAPSHOTS_MAX: Final = 8


@dataclass(eq=False)
class _SnapshotLease:
    reader: SnapshotReader
    timer: Timer
    reads: int = 0
    is_reading: bool = False


class QueueSnapshots:
    def __init__(self, leader: LogLeader) -> None:
        self._leader = leader
        self._runtime = leader.runtime
        self._leases: dict[int, _SnapshotLease] = {}
        self._releasing: list[MessageSnapshot] = []

    def add(self, reader: SnapshotReader) -> int:
        """Returns its number, which no other leader's snapshot has."""
        if reader.snapshot.is_empty():
            return EMPTY
        if len(self._leases) >= SNAPSHOTS_MAX:
            self._end(next(iter(self._leases)))
        number = 1 + self._runtime.random.getrandbits(62)
        self._leases[number] = _SnapshotLease(reader, self._timer_for(number))
        self._leader.writer.before_settling = self._keep
        return number

    def renew(self, number: int) -> None:
        if (lease := self._leases.get(number)) is not None:
            lease.timer.cancel()
            lease.timer = self._timer_for(number)

    def read(self, request: ReadSnapshot, done: Callable[[Excerpt | None], None]) -> None:
        lease = self._leases.get(request.snapshot)
        if lease is None or lease.is_reading or lease.reads != request.number:
            self._end(request.snapshot)
            done(None)
            return
        lease.is_reading = True
        self.renew(request.snapshot)
        self._runtime.in_slices(self._read_steps(request.snapshot, lease, done))

    def close(self) -> None:
        """The leader's scope runs nothing more, and the log outlives it."""
        for number in list(self._leases):
            self._end(number)
        for snapshot in self._releasing:
            for _ in snapshot.release():
                pass

    def _read_steps(
        self, number: int, lease: _SnapshotLease, done: Callable[[Excerpt | None], None]
    ) -> Iterator[None]:
        excerpt: Excerpt | None = None
        try:
            while number in self._leases and (excerpt := next(lease.reader.excerpts)) is None:
                yield
        except SnapshotDamagedError:
            excerpt = None
        if self._leader.log.damaged:
            # What is lost to damage leaves the log unannounced.
            excerpt = None
        lease.reads += 1
        lease.is_reading = False
        if excerpt is None or excerpt.is_last:
            self._end(number)
        done(excerpt)

    def _keep(self, message_id: int) -> None:
        for lease in self._leases.values():
            lease.reader.keep(message_id)

    def _timer_for(self, number: int) -> Timer:
        return self._runtime.call_later(LEASE_MS, partial(self._end, number))

    def _end(self, number: int) -> None:
        lease = self._leases.pop(number, None)
        if lease is None:
            return
        lease.timer.cancel()
        if not self._leases:
            self._leader.writer.before_settling = None
        self._releasing.append(lease.reader.snapshot)
        self._runtime.in_slices(self._release_steps(lease.reader.snapshot))

    def _release_steps(self, snapshot: MessageSnapshot) -> Iterator[None]:
        yield from snapshot.release()
        self._releasing.remove(snapshot)
