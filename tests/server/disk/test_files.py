import asyncio
from queue import SimpleQueue

from warrenmq.server.disk.files import Files
from warrenmq.server.disk.write_behind import UNSYNCED_BYTES, WriteBehind


def test_the_oldest_files_are_synced_once_too_much_is_unsynced():
    synced = SimpleQueue()
    behind = WriteBehind(synced.put)
    behind.wrote("deleted", UNSYNCED_BYTES)
    behind.forget("deleted")
    for name in "abcdef":
        behind.wrote(name, UNSYNCED_BYTES // 4)
    assert [synced.get(timeout=10), synced.get(timeout=10)] == ["a", "b"]
    behind.stop()
    assert synced.empty()


def test_reading_ahead_beyond_a_file_or_in_a_missing_one_is_no_failure(tmp_path):
    failures = []

    async def hint_and_read():
        files = Files(tmp_path, asyncio.get_running_loop(), failures.append)
        assert files.append("short", [b"abc"])
        for name in ("short", "missing"):
            files.read_ahead(name, [(1, 2), (1 << 30, 4096)])
        await asyncio.sleep(0)
        files.close()
        return files.read("short", 1, 2), files.sizes()

    assert asyncio.run(hint_and_read()) == (b"bc", {"short": 3})
    assert failures == []


def test_large_small_and_missing_files_are_removed(tmp_path):
    failures = []

    async def remove_all():
        files = Files(tmp_path, asyncio.get_running_loop(), failures.append)
        for name, size in (("large", 40 << 20), ("small", 1), ("kept", 1)):
            assert files.append(name, [bytes(size)])
        for name in ("large", "missing", "small"):
            files.remove(name)
        files.finish()
        await asyncio.sleep(0)
        files.close()
        return files.sizes()

    assert asyncio.run(remove_all()) == {"kept": 1}
    assert failures == []
