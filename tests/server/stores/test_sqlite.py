import asyncio
import sqlite3
from contextlib import closing

import pytest

from warrenmq.core.catalog.draft import Transaction
from warrenmq.core.catalog.records import Vhost
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.errors import UnavailableError
from warrenmq.core.members.applier import CatalogApplier
from warrenmq.core.members.store import CatalogEntry, CatalogSnapshot
from warrenmq.server.stores.encoding import CHECKPOINT_ENTRIES
from warrenmq.server.stores.errors import StoreFileError
from warrenmq.server.stores.sqlite import SqliteStore, read_history, write_snapshot


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "catalog.sqlite"
    write_snapshot(path, CatalogSnapshot(1, [Vhost("1")], []))
    return path


def entry(version):
    return CatalogEntry(Transaction(version, [Vhost(str(version))], []), [])


def opened(path, on_failure=pytest.fail):
    applier = CatalogApplier(Catalog(), lambda _: None)
    store = SqliteStore(path, applier.snapshot, on_failure)
    applier.catch_up(store.load())
    applier.copy = store
    return store, applier


async def commit(store, version, durable=True):
    answer = asyncio.get_running_loop().create_future()
    store.commit(entry(version), durable, answer.set_result)
    return await answer


def stored_vhosts(path):
    catalog = Catalog()
    CatalogApplier(catalog, lambda _: None).catch_up(read_history(path))
    return sorted(map(int, catalog.vhosts))


def execute(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(statement)


def test_a_commit_is_in_the_file_with_all_before_it_when_it_is_answered(path):
    async def scenario():
        store, _ = opened(path)
        assert await commit(store, 2, durable=False) is True
        assert await commit(store, 3) is True
        assert stored_vhosts(path) == [1, 2, 3]
        assert [await commit(store, version) for version in (3, 5)] == [False, False]
        await store.close()

    asyncio.run(scenario())


def test_a_copy_replaces_its_entries_by_a_snapshot(path):
    async def scenario():
        store, applier = opened(path)
        for version in range(2, CHECKPOINT_ENTRIES + 500):
            applier.apply(entry(version))
        await store.close()

    asyncio.run(scenario())
    assert len(read_history(path).entries) < 500
    assert stored_vhosts(path) == list(range(1, CHECKPOINT_ENTRIES + 500))


def test_after_a_failed_write_nothing_more_is_committed(path):
    async def scenario():
        failures = []
        store, _ = opened(path, failures.append)
        execute(path, "ALTER TABLE history RENAME TO hidden")
        assert isinstance(await commit(store, 2), UnavailableError)
        execute(path, "ALTER TABLE hidden RENAME TO history")
        assert isinstance(await commit(store, 3), UnavailableError)
        await store.close()
        return failures

    (failure,) = asyncio.run(scenario())
    assert failure.startswith(f"cannot write the catalog {path}")
    assert stored_vhosts(path) == [1]


@pytest.mark.parametrize(
    ("statement", "report"),
    [
        ("PRAGMA user_version = 99", "newer version"),
        ("UPDATE history SET body = CAST(replace(body, 'Vhost', 'Vhosu') AS BLOB)", "checksum"),
        ("DELETE FROM history WHERE version = 2", "a change is missing"),
    ],
)
def test_a_file_that_cannot_be_trusted_is_refused(path, statement, report):
    async def fill():
        store, _ = opened(path)
        await commit(store, 2)
        await commit(store, 3)
        await store.close()

    asyncio.run(fill())
    execute(path, statement)
    with pytest.raises(StoreFileError, match=report):
        read_history(path)


def test_a_file_that_is_no_database_is_refused(tmp_path):
    (tmp_path / "catalog.sqlite").write_bytes(b"not a database" * 100)
    with pytest.raises(StoreFileError, match="cannot open the catalog"):
        read_history(tmp_path / "catalog.sqlite")
