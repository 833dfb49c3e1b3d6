"""The catalog's history in etcd.

    format                      the format's version, which rises with the feature level
    head                        the latest version: every commit compares and raises it
    log/<version>               an entry
    base                        the name of the current snapshot, written after all its chunks
    snapshot/<name>/<chunk>     a snapshot, named <version>-<random>

A commit is two writes whatever it changes, as etcd is slow at transactions of many operations.
"""

import asyncio
import logging
import secrets
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Final, TypeVar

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
from warrenmq.server.stores.errors import EtcdError
from warrenmq.server.stores.etcd.client import EtcdClient, Json, field, pairs

# Commits go between a snapshot's chunks.
CHUNK_BYTES: Final = 512 * 1024
# Entries kept from before a snapshot, so that a voter a little behind need not load it.
SPARE_ENTRIES: Final = 100
# For reading the whole catalog from the local member.
BULK_TIMEOUT_S: Final = 60.0

_Result = TypeVar("_Result")

log = logging.getLogger(__name__)


class EtcdStore:
    """The `Store` of a cluster with several voters. `snapshot` gives the catalog as it stands.

    `may_seed` says whether that catalog is the last one that SQLite committed, and so may be copied
    into an etcd that has none.
    """

    def __init__(
        self,
        client: EtcdClient,
        snapshot: Callable[[], CatalogSnapshot],
        may_seed: Callable[[], bool],
    ) -> None:
        self._client = client
        self._snapshot = snapshot
        self._may_seed = may_seed
        self._tasks: set[asyncio.Task[None]] = set()
        self._base_version = 0
        self._entry_bytes = 0
        self._checkpointing = False

    def commit(
        self, entry: CatalogEntry, durable: bool, done: Callable[[bool | UnavailableError], None]
    ) -> None:
        self._spawn(_answer(lambda: self._commit(entry), done))

    def read(self, after: int, done: Callable[[CatalogHistory | UnavailableError], None]) -> None:
        self._spawn(_answer(lambda: self._read(after), done))

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _commit(self, entry: CatalogEntry) -> bool:
        body = pack(entry)
        needed = format_for(entry)
        # If a resent copy answers first, it reports a conflict with the original. The coordinator
        # then reads the entry back and finds its own outcomes in it.
        reply = await self._client.post_with_resends(
            "kv/txn",
            {
                "compare": [_compare("head", "EQUAL", _number(entry.version - 1))],
                "success": [
                    _put("head", _number(entry.version)),
                    _put(f"log/{_number(entry.version)}", body),
                    *([_put("format", str(needed))] if needed > LEVEL_0_1 else []),
                ],
            },
        )
        self._entry_bytes += len(body)
        if not self._checkpointing and (
            entry.version - self._base_version >= CHECKPOINT_ENTRIES
            or self._entry_bytes >= CHECKPOINT_BYTES
        ):
            self._checkpointing = True
            self._spawn(self._checkpoint())
        return bool(reply.get("succeeded"))

    async def _read(self, after: int) -> CatalogHistory:
        # This range holds `base`, `format` and `head`.
        header = pairs(await self._client.post_with_resends("kv/range", _span("base", "log/")))
        if "head" not in header:
            await self._seed()
            return await self._read(after)
        if int(header["format"]) > FORMAT_VERSION:
            raise EtcdError("the catalog in etcd was written by a newer version of WarrenMQ")
        self._base_version = int(header["base"].partition(b"-")[0])
        head = int(header["head"])
        if head < after:
            raise EtcdError("the catalog in etcd is behind the one in use")
        if head == after:
            return CatalogHistory()
        try:
            return await self._read_entries(after) or await self._read_all()
        except DecodeError as error:
            raise EtcdError(f"the catalog in etcd is damaged: {error}") from None

    async def _read_entries(self, after: int) -> CatalogHistory | None:
        (found,) = await self._read_locally(_span(f"log/{_number(after + 1)}", "log0"))
        if f"log/{_number(after + 1)}" not in found:
            return None
        return await asyncio.to_thread(
            lambda: CatalogHistory(entries=[unpack(body, CatalogEntry) for body in found.values()])
        )

    async def _read_all(self) -> CatalogHistory:
        found = await self._read_locally(
            _span("base", "log/"), _span("snapshot/", "snapshot0"), _span("log/", "log0")
        )
        return await asyncio.to_thread(_history_in, *found)

    async def _read_locally(self, *spans: Json) -> list[dict[str, bytes]]:
        """Having answered for the head, the local member holds all that came before it."""
        ranges = [{"request_range": span | {"serializable": True}} for span in spans]
        reply = await self._client.post("kv/txn", {"success": ranges}, BULK_TIMEOUT_S)
        found = [response["response_range"] for response in reply["responses"]]
        return await asyncio.to_thread(lambda: [pairs(each) for each in found])

    async def _seed(self) -> None:
        """The head is written last, so a copy that a crash cut short is simply made again."""
        if not self._may_seed():
            raise EtcdError("etcd holds no catalog")
        snapshot = self._snapshot()
        name = await self._upload(snapshot)
        absent = {"key": field("head"), "target": "VERSION", "result": "EQUAL", "version": "0"}
        header = [
            _put("format", str(format_for(snapshot))),
            _put("base", name),
            _put("head", _number(snapshot.version)),
        ]
        await self._client.post_with_resends("kv/txn", {"compare": [absent], "success": header})
        log.info("the catalog has moved from SQLite to etcd")

    async def _checkpoint(self) -> None:
        """Replace old entries by a snapshot, and have etcd give up their space."""
        try:
            snapshot = self._snapshot()
            self._entry_bytes = 0
            name = await self._upload(snapshot)
            oldest_kept = _number(max(snapshot.version - SPARE_ENTRIES, 0))
            reply = await self._client.post_with_resends(
                "kv/txn",
                {
                    "compare": [_compare("base", "LESS", name)],
                    "success": [
                        _put("base", name),
                        _delete("log/", f"log/{oldest_kept}"),
                        _delete("snapshot/", f"snapshot/{_number(snapshot.version)}"),
                    ],
                },
            )
            self._base_version = snapshot.version
            await self._client.post("kv/compaction", {"revision": reply["header"]["revision"]})
        except EtcdError as error:
            log.info("compacting etcd is put off: %s", error)
        finally:
            self._checkpointing = False

    async def _upload(self, snapshot: CatalogSnapshot) -> str:
        # Two coordinators may encode one version differently, so their chunks must never mix.
        name = f"{_number(snapshot.version)}-{secrets.token_hex(4)}"
        packed = await asyncio.to_thread(pack, snapshot)
        for start in range(0, len(packed), CHUNK_BYTES):
            chunk = _put(f"snapshot/{name}/{_number(start)}", packed[start : start + CHUNK_BYTES])
            await self._client.post_with_resends("kv/txn", {"success": [chunk]})
        return name


async def _answer(
    work: Callable[[], Awaitable[_Result]], done: Callable[[_Result | UnavailableError], None]
) -> None:
    result: _Result | UnavailableError
    try:
        result = await work()
    except EtcdError as error:
        result = error
    except Exception as error:
        # Unanswered, the coordinator would wait for ever. As after any error, it reads what holds.
        log.exception("a request to etcd failed unexpectedly")
        result = EtcdError(f"internal error: {error!r}")
    done(result)


def _history_in(
    header: dict[str, bytes], chunks: dict[str, bytes], entries: dict[str, bytes]
) -> CatalogHistory:
    prefix = f"snapshot/{header['base'].decode()}/"
    packed = b"".join(chunk for key, chunk in chunks.items() if key.startswith(prefix))
    snapshot = unpack(packed, CatalogSnapshot)
    last_covered = f"log/{_number(snapshot.version)}"
    later = [unpack(body, CatalogEntry) for key, body in entries.items() if key > last_covered]
    return CatalogHistory(snapshot, later)


def _number(value: int) -> str:
    """Padded, so that etcd's order of bytes is the order of numbers."""
    return f"{value:020d}"


def _span(start: str, end: str) -> Json:
    return {"key": field(start), "range_end": field(end)}


def _put(key: str, value: str | bytes) -> Json:
    return {"request_put": {"key": field(key), "value": field(value)}}


def _delete(start: str, end: str) -> Json:
    return {"request_delete_range": _span(start, end)}


def _compare(key: str, relation: str, value: str) -> Json:
    return {"key": field(key), "target": "VALUE", "result": relation, "value": field(value)}
