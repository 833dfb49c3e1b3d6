"""Takes a backup: has the leaders make snapshots, and writes what they send to the file."""

import os
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Final, cast

from msgspec import convert
from msgspec.structs import replace

from warrenmq import __version__
from warrenmq.admin.backup.format import PARTS_PER_CALL, STREAM, BackupPlan, BackupSource
from warrenmq.cli.ctl.backup import file
from warrenmq.cli.ctl.backup.file import BackupEnd, BackupHead, BackupWriter
from warrenmq.cli.ctl.session import CtlSession, VerbError, failure

# Longer than the node waits for a leader, so that its answer can name the queue.
CALL_SECONDS: Final = 300.0
# Well within a snapshot's lease.
_RENEW_SECONDS: Final = 4.0
_ATTEMPTS: Final = 5
# The file may be on a node's disk, where one long fsync would hold up every confirm.
_SYNC_EVERY_BYTES: Final = 4 * 1024 * 1024


def save(ctl: CtlSession, path: Path, vhost: str | None, queues: list[str]) -> None:
    with _replacing(path) as output, ctl.progress("Backing up") as update:
        head = BackupHead(__version__, time.time_ns() // 1_000_000, vhost)
        plan = convert(
            ctl.call("plan_backup", CALL_SECONDS, vhost=vhost, queues=queues), BackupPlan
        )
        for warning in plan.warnings:
            ctl.warn(warning)
        writer = BackupWriter(output, 1 + secrets.randbits(62))
        writer.write_record(file.HEAD, head)
        writer.write(file.DEFINITIONS, plan.definitions)
        copier = _QueueCopier(ctl, writer, output.fileno(), update)
        for group in _groups(plan.sources):
            copier.copy(group)
        writer.write_record(file.END, BackupEnd(copier.sections, copier.messages))
    facts = {"file": str(path), "messages": copier.messages, "bytes": writer.size}
    text = f"Saved the definitions and {copier.messages} messages, in {writer.size} bytes."
    ctl.show(facts, [] if ctl.silent else [text])


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """Only its owner may read the file, and it takes the place of an older one only when whole."""
    try:
        target = Path(os.path.realpath(path))
        if target.exists() and not target.is_file():
            raise VerbError(os.EX_CANTCREAT, f"cannot write {path}: it is not a regular file")
        descriptor, partial = tempfile.mkstemp(".partial", f".{target.name[:50]}.", target.parent)
        try:
            with open(descriptor, "wb") as output:
                yield cast(BinaryIO, output)
                output.flush()
                os.fsync(descriptor)
            Path(partial).replace(target)
        finally:
            Path(partial).unlink(missing_ok=True)
        folder = os.open(target.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)
    except OSError as error:
        raise VerbError(os.EX_CANTCREAT, f"cannot write {path}: {error.strerror}") from error


def _ids_of(source: BackupSource) -> range:
    return range(source.queue_id, source.queue_id + max(1, source.section.partitions))


def _groups(sources: list[BackupSource]) -> Iterator[list[BackupSource]]:
    """Those whose snapshots are taken together. A later stage's must be taken later."""
    group: list[BackupSource] = []
    parts = 0
    for source in sources:
        parts += len(_ids_of(source))
        if group and (parts > PARTS_PER_CALL or source.stage != group[0].stage):
            yield group
            group, parts = [], len(_ids_of(source))
        group.append(source)
    if group:
        yield group


class _QueueCopier:
    def __init__(
        self, ctl: CtlSession, writer: BackupWriter, descriptor: int, update: Callable[[str], None]
    ) -> None:
        self._ctl = ctl
        self._writer = writer
        self._descriptor = descriptor
        self._synced_size = 0
        self._update = update
        self.sections = self.messages = 0
        # By the id of a queue or partition that has yet to be copied, as `take_snapshots` answers.
        self._snapshots: dict[int, int | None] = {}
        self._renewed_at = time.monotonic()

    def copy(self, group: list[BackupSource]) -> None:
        queues = [source for source in group if source.section.kind != STREAM]
        self._take_snapshots([each for source in queues for each in _ids_of(source)])
        for source in queues:
            self._copy_whole(source)
        for source in group:
            if source.section.kind == STREAM:
                self._copy_stream(source)

    def _copy_stream(self, source: BackupSource) -> None:
        """Positions hold on every copy, so a failover costs only a pause."""
        size, messages = self._writer.size, self.messages
        self._writer.write_record(file.SECTION, source.section)
        position = end = 0
        while not end or position < end:
            arguments = {"queue_id": source.queue_id, "position": position, "end": end}
            excerpt = self._call("read_stream", **arguments)
            if excerpt is None:
                title = source.section.title
                self._ctl.warn(f"{title} has been deleted meanwhile, so it has no messages")
                self._writer.go_back_to(size)
                self.messages = messages
                return
            data, count, position, end = excerpt
            if data:
                self._writer.write(file.CHUNKS, data)
            self.messages += count
            self._note_progress()
        self.sections += 1

    def _copy_whole(self, source: BackupSource) -> None:
        """Nothing is kept of a snapshot that is lost, so no queue is pieced together from two."""
        ids, title = _ids_of(source), source.section.title
        size, messages = self._writer.size, self.messages
        for _ in range(_ATTEMPTS):
            if any(self._snapshots[each] is None for each in ids):
                self._ctl.warn(f"{title} has been deleted meanwhile, so it has no messages")
                return
            if all(self._copy_part(source, partition) for partition in range(len(ids))):
                self.sections += len(ids)
                return
            self._ctl.warn(f"the snapshot of {title} was lost, as in a failover: taking another")
            self._writer.go_back_to(size)
            self.messages = messages
            self._take_snapshots(list(ids))
        raise failure(f"gave up on {title} after {_ATTEMPTS} snapshots. No backup was written")

    def _copy_part(self, source: BackupSource, partition: int) -> bool:
        queue_id = source.queue_id + partition
        snapshot = self._snapshots.pop(queue_id)
        self._writer.write_record(file.SECTION, replace(source.section, partition=partition))
        number, is_last = 0, not snapshot
        while not is_last:
            self._renew_if_due()
            excerpt = self._call(
                "read_snapshot", queue_id=queue_id, snapshot=snapshot, number=number
            )
            if excerpt is None:
                return False
            data, count, is_last = excerpt
            if data:
                self._writer.write(file.MESSAGES if count else file.PIECE, data)
            number += 1
            self.messages += count
            self._note_progress()
        return True

    def _take_snapshots(self, queue_ids: list[int]) -> None:
        numbers = self._call("take_snapshots", queue_ids=queue_ids)
        self._snapshots.update(zip(queue_ids, numbers, strict=True))

    def _renew_if_due(self) -> None:
        if time.monotonic() >= self._renewed_at + _RENEW_SECONDS:
            self._renewed_at = time.monotonic()
            if waiting := [each for each in self._snapshots.items() if each[1]]:
                self._call("renew_snapshots", snapshots=waiting)

    def _call(self, action: str, /, **arguments: object) -> Any:
        return self._ctl.call(action, CALL_SECONDS, **arguments)

    def _note_progress(self) -> None:
        self._update(f"Backing up: {self.messages} messages")
        # The file shrinks when a snapshot is lost.
        if abs(self._writer.size - self._synced_size) >= _SYNC_EVERY_BYTES:
            os.fsync(self._descriptor)
            self._synced_size = self._writer.size
