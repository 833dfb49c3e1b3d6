import asyncio
import os
import signal
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import pytest

from warrenmq.core.catalog.draft import Transaction
from warrenmq.core.catalog.records import FeatureLevel, Vhost
from warrenmq.core.errors import UnavailableError
from warrenmq.core.members.store import CatalogEntry, CatalogHistory, CatalogSnapshot
from warrenmq.server.links.credentials import LinkCredentials
from warrenmq.server.stores.errors import EtcdError
from warrenmq.server.stores.etcd import store as etcd
from warrenmq.server.stores.etcd.client import EtcdClient, field, pairs
from warrenmq.server.stores.etcd.process import (
    EtcdProcess,
    EtcdSettings,
    etcd_flags,
)
from warrenmq.server.stores.etcd.program import EtcdProgram, find_etcd
from warrenmq.server.stores.etcd.store import EtcdStore
from warrenmq.testing.ports import reserve_port

# Several chunks long.
SEED = CatalogSnapshot(7, [Vhost(str(number), "d" * 1000) for number in range(1500)], [])


def entry(version, name="v"):
    return CatalogEntry(Transaction(version, [Vhost(name)], []), [])


@asynccontextmanager
async def running_etcd(folder):
    # Deeper than the longest path that a Unix socket can have.
    folder = folder / ("deep" * 30)
    pem = LinkCredentials(b"cookie").write_pem(folder, ["localhost"])
    assert find_etcd(), "these tests need etcd on PATH"
    with ExitStack() as ports:
        url = f"https://127.0.0.1:{reserve_port(ports)}"
        settings = EtcdSettings("one", url, url, {"one": url}, "token", *pem)
        process = EtcdProcess(EtcdProgram(), folder, lambda: settings)
        client = EtcdClient(process.socket)
        try:
            await answering(client)
            yield process, client
        finally:
            await client.close()
            await process.stop()


async def answering(client):
    async with asyncio.timeout(20):
        while True:
            try:
                return await client.members()
            except EtcdError:
                await asyncio.sleep(0.02)


async def answer_of(method, *arguments):
    answer = asyncio.get_running_loop().create_future()
    method(*arguments, answer.set_result)
    return await answer


async def keys(client, prefix):
    span = {"key": field(f"{prefix}/"), "range_end": field(f"{prefix}0")}
    return list(pairs(await client.post("kv/range", span)))


def test_one_of_two_commits_of_a_version_wins_and_outlives_a_killed_etcd(tmp_path):
    async def scenario():
        async with running_etcd(tmp_path) as (process, client):
            one, other = (EtcdStore(client, lambda: SEED, lambda: True) for _ in range(2))
            assert await answer_of(one.read, 7) == CatalogHistory()
            assert await answer_of(one.commit, entry(8, "first"), True) in (True, False)
            assert await answer_of(other.commit, entry(8, "second"), True) is False
            assert await answer_of(other.commit, entry(10), True) is False

            os.kill(killed := process.pid, signal.SIGKILL)
            await answering(client)
            assert process.pid != killed
            assert await answer_of(other.read, 7) == CatalogHistory(entries=[entry(8, "first")])
            assert await answer_of(other.read, 0) == CatalogHistory(SEED, [entry(8, "first")])
            assert "behind" in str(await answer_of(other.read, 9))

    asyncio.run(scenario())


def test_the_format_rises_in_the_commit_that_raises_the_level(tmp_path):
    async def scenario():
        async with running_etcd(tmp_path) as (_, client):
            store, formats = EtcdStore(client, lambda: SEED, lambda: True), []
            await answer_of(store.read, 7)
            for each in (
                entry(8),
                CatalogEntry(Transaction(9, [FeatureLevel(2)], []), []),
                entry(10),
            ):
                await answer_of(store.commit, each, True)
                formats += pairs(await client.post("kv/range", {"key": field("format")})).values()
            assert formats == [b"1", b"2", b"2"]

    asyncio.run(scenario())


def test_a_move_that_was_cut_short_counts_for_nothing_and_is_made_again(tmp_path):
    class CutShort:
        def __init__(self, client):
            self.client, self.requests = client, 0

        async def post_with_resends(self, path, request):
            self.requests += 1
            if self.requests > 3:
                raise EtcdError("the node died here")
            return await self.client.post_with_resends(path, request)

    async def scenario():
        async with running_etcd(tmp_path) as (_, client):
            dying = EtcdStore(CutShort(client), lambda: SEED, lambda: True)
            assert isinstance(await answer_of(dying.read, 7), UnavailableError)
            assert len(await keys(client, "snapshot")) == 2

            bystander = EtcdStore(client, lambda: SEED, lambda: False)
            assert "holds no catalog" in str(await answer_of(bystander.read, 0))
            restarted = EtcdStore(client, lambda: SEED, lambda: True)
            assert await answer_of(restarted.read, 7) == CatalogHistory()
            assert await answer_of(bystander.read, 0) == CatalogHistory(SEED)

    asyncio.run(scenario())


def test_old_entries_and_snapshots_are_dropped_and_compacted(tmp_path, monkeypatch):
    monkeypatch.setattr(etcd, "CHECKPOINT_ENTRIES", 20)
    monkeypatch.setattr(etcd, "SPARE_ENTRIES", 5)

    async def is_compacted(client):
        try:
            await client.post("kv/range", {"key": field("head"), "revision": "2"})
        except EtcdError as error:
            return "compacted" in str(error)

    async def scenario():
        async with running_etcd(tmp_path) as (_, client):
            applied = 7
            store = EtcdStore(client, lambda: CatalogSnapshot(applied, [], []), lambda: True)
            await answer_of(store.read, 7)
            for version in range(8, 36):
                await answer_of(store.commit, entry(version), True)
                applied = version
            async with asyncio.timeout(10):
                while not await is_compacted(client):
                    await asyncio.sleep(0.02)
            history = await answer_of(store.read, 7)
            assert history.snapshot.version >= 26
            assert history.entries == [entry(v) for v in range(history.snapshot.version + 1, 36)]
            assert len(await keys(client, "log")) <= 15
            assert len(await keys(client, "snapshot")) == 1
            await store.close()

    asyncio.run(scenario())


@pytest.mark.parametrize(
    ("version", "prefix"),
    [((3, 4), "--experimental-"), ((3, 5), "--experimental-"), ((3, 6), "--"), ((3, 7), "--")],
)
def test_flags_are_named_as_each_version_names_them(version, prefix):
    settings = EtcdSettings("one", "url", "url", {}, None, Path("a"), Path("b"), Path("c"))
    flags = [flag for flag in etcd_flags(settings, version) if "san-verification" in flag]
    assert flags == [f"{prefix}peer-skip-client-san-verification=true"]


def test_heartbeats_follow_the_election_timeout():
    settings = EtcdSettings("one", "url", "url", {}, None, Path("a"), Path("b"), Path("c"), 1_200)
    flags = set(etcd_flags(settings, (3, 5)))
    assert {"--election-timeout=1200", "--heartbeat-interval=200"} <= flags


def test_an_upgrade_of_the_program_is_noticed(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    program = EtcdProgram()
    assert asyncio.run(program.version()) is None
    for minor in (5, 6):
        draft = tmp_path / "draft"
        draft.write_text(f"#!/bin/sh\necho 'etcd Version: 3.{minor}.1'\n")
        draft.chmod(0o755)
        draft.replace(tmp_path / "etcd")
        assert asyncio.run(program.version()) == (3, minor)


def test_an_etcd_that_is_too_old_is_refused(tmp_path, monkeypatch):
    program = tmp_path / "etcd"
    program.write_text("#!/bin/sh\necho 'etcd Version: 3.3.25'\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(EtcdError, match=r"not etcd 3\.4 or later"):
        asyncio.run(EtcdProgram().require())
