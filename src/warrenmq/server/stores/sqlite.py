"""A disc node's catalog file: the store of a cluster with one voter, and a copy in any other.

It holds a snapshot and the entries since. A change is one row however many records it touches,
as the writing thread must win back the interpreter from a busy event loop after every statement.
"""

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import Final, NamedTuple

from msgspec import DecodeError

from warrenmq.core.catalog.levels import LEVEL_0_1
from warrenmq.core.errors import UnavailableError
from warrenmq.core.members.store import CatalogEntry, CatalogHistory, CatalogSnapshot
from warrenmq.server.stores.encoding import (
    CHECKPOINT_BYTES,
    CHECKPOINT_ENTRIES,
    FORMAT_VERSION,
    format_for,
    pack,
    unpack,
)
from warrenmq.server.stores.errors import StoreFileError

# Rows that nobody waits for gather this long, so that a stream of them costs few fsyncs.
WRITE_BEHIND_S: Final = 0.05

_SCHEMA: Final = f"""
BEGIN;
CREATE TABLE history (
    version INTEGER PRIMARY KEY, is_snapshot INTEGER NOT NULL, body BLOB NOT NULL
);
PRAGMA user_version = {LEVEL_0_1};
COMMIT;
"""


class _Row(NamedTuple):
    version: int
    is_snapshot: bool
    # A snapshot is packed only by the writing thread.
    body: bytes | CatalogSnapshot
    # Not a column: the format that the file must have, to hold this row.
    format: int


class SqliteStore:
    """Implements `Store` and `CatalogCopy`. `snapshot` gives the catalog as it stands."""

    def __init__(
        self, path: Path, snapshot: Callable[[], CatalogSnapshot], on_failure: Callable[[str], None]
    ) -> None:
        self._path = path
        self._snapshot = snapshot
        self._on_failure = on_failure
        self._loop = asyncio.get_running_loop()
        self._database = _connect(path)
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="catalog")
        # Counts the rows that are still on their way to the disk.
        self._version = 0
        self._unwritten: list[_Row] = []
        self._timer: asyncio.TimerHandle | None = None
        self._entries = self._entry_bytes = 0
        # The writing thread's: after one failed write, no later one may leave a hole.
        self._failure: str | None = None

    def load(self) -> CatalogHistory:
        """What the file holds. Call it once, before anything else."""
        history = _read(self._database, self._path)
        self._entries = len(history.entries)
        if history.snapshot is not None:
            self._version = history.snapshot.version + self._entries
        return history

    def commit(
        self, entry: CatalogEntry, durable: bool, done: Callable[[bool | UnavailableError], None]
    ) -> None:
        if entry.version != self._version + 1:
            done(False)
            return
        self.append(entry)
        if durable:
            self._flush().add_done_callback(lambda write: done(write.result() or True))
        else:
            done(True)

    def read(self, after: int, done: Callable[[CatalogHistory | UnavailableError], None]) -> None:
        if after == self._version:
            done(CatalogHistory())
            return
        self._flush()
        reading = self._loop.run_in_executor(self._thread, self._read_past, after)
        reading.add_done_callback(lambda _: done(reading.result()))

    def append(self, entry: CatalogEntry) -> None:
        if entry.version <= self._version:
            return
        if self._entries >= CHECKPOINT_ENTRIES or self._entry_bytes >= CHECKPOINT_BYTES:
            self.replace(self._snapshot())
        body = pack(entry)
        self._entries += 1
        self._entry_bytes += len(body)
        self._add(_Row(entry.version, False, body, format_for(entry)))

    def replace(self, snapshot: CatalogSnapshot) -> None:
        self._unwritten.clear()
        self._entries = self._entry_bytes = 0
        self._add(_Row(snapshot.version, True, snapshot, format_for(snapshot)))

    async def close(self) -> None:
        await self._flush()
        await self._loop.run_in_executor(self._thread, self._database.close)
        self._thread.shutdown()

    def _add(self, row: _Row) -> None:
        self._version = row.version
        self._unwritten.append(row)
        if self._timer is None:
            self._timer = self._loop.call_later(WRITE_BEHIND_S, self._flush)

    def _flush(self) -> asyncio.Future[UnavailableError | None]:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        rows, self._unwritten = self._unwritten, []
        return self._loop.run_in_executor(self._thread, self._write, rows)

    def _write(self, rows: list[_Row]) -> UnavailableError | None:
        if self._failure is None and rows:
            try:
                _insert(self._database, rows)
            except sqlite3.Error as error:
                self._failure = f"cannot write the catalog {self._path}: {error}"
                self._loop.call_soon_threadsafe(self._on_failure, self._failure)
        return None if self._failure is None else UnavailableError(self._failure)

    def _read_past(self, version: int) -> CatalogHistory | UnavailableError:
        if self._failure is not None or version > self._version:
            return UnavailableError(self._failure or f"{self._path} is behind the catalog in use")
        try:
            return _read(self._database, self._path)
        except StoreFileError as error:
            return UnavailableError(str(error))


def read_history(path: Path) -> CatalogHistory:
    """Read the file of a node that is not running."""
    with closing(_connect(path)) as database:
        return _read(database, path)


def write_snapshot(path: Path, snapshot: CatalogSnapshot) -> None:
    """Replace all that the file of a node that is not running holds."""
    with closing(_connect(path)) as database:
        try:
            _insert(database, [_Row(snapshot.version, True, snapshot, format_for(snapshot))])
        except sqlite3.Error as error:
            raise StoreFileError(f"cannot write the catalog {path}: {error}") from None


def erase(path: Path) -> None:
    for suffix in ("-wal", "-shm", ""):
        path.with_name(path.name + suffix).unlink(missing_ok=True)


def _connect(path: Path) -> sqlite3.Connection:
    try:
        # It holds password hashes.
        path.touch(0o600)
        database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        try:
            _prepare(database, path)
        except BaseException:
            database.close()
            raise
    except (OSError, sqlite3.Error) as error:
        raise StoreFileError(f"cannot open the catalog {path}: {error}") from None
    return database


def _prepare(database: sqlite3.Connection, path: Path) -> None:
    (found,) = database.execute("PRAGMA user_version").fetchone()
    if found > FORMAT_VERSION:
        raise StoreFileError(f"the catalog {path} was written by a newer version of WarrenMQ")
    database.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
    )
    if found == 0:
        database.executescript(_SCHEMA)


def _read(database: sqlite3.Connection, path: Path) -> CatalogHistory:
    try:
        bodies = [body for (body,) in database.execute("SELECT body FROM history ORDER BY version")]
        if not bodies:
            return CatalogHistory()
        snapshot = unpack(bodies[0], CatalogSnapshot)
        entries = [unpack(body, CatalogEntry) for body in bodies[1:]]
    except (sqlite3.Error, DecodeError) as error:
        raise StoreFileError(f"the catalog {path} is damaged: {error}") from None
    if entries and entries[-1].version != snapshot.version + len(entries):
        raise StoreFileError(f"the catalog {path} is damaged: a change is missing")
    return CatalogHistory(snapshot, entries)


def _insert(database: sqlite3.Connection, rows: list[_Row]) -> None:
    """A snapshot can only be the first of `rows`."""
    needed = max(row.format for row in rows)
    if len(rows) == 1 and not rows[0].is_snapshot and needed == LEVEL_0_1:
        database.execute("INSERT INTO history VALUES (?, ?, ?)", _columns(rows[0]))
        return
    with database:
        database.execute("BEGIN")
        if needed > LEVEL_0_1:
            database.execute(f"PRAGMA user_version = {needed}")
        if rows[0].is_snapshot:
            database.execute("DELETE FROM history")
        # Stays below the oldest limit on a statement's parameters, 999.
        for start in range(0, len(rows), 300):
            some = rows[start : start + 300]
            places = ", ".join(["(?, ?, ?)"] * len(some))
            values = [value for row in some for value in _columns(row)]
            database.execute(f"INSERT INTO history VALUES {places}", values)


def _columns(row: _Row) -> tuple[int, bool, bytes]:
    return row.version, row.is_snapshot, row.body if isinstance(row.body, bytes) else pack(row.body)
