"""After a power cut, a write that never completed is told from a confirmed one that went bad."""

from itertools import combinations
from random import Random

import pytest

from tests.core.log.lone_storage import LoneStorage, message
from warrenmq.core.log.folder import BLOCK_BYTES, SECTOR_BYTES
from warrenmq.core.log.formats import CHECKPOINT, FORMAT_0_2, wal_name
from warrenmq.core.log.wal_files import BlockScan, Payload, WalFile

SALT = 7
EARLIER = [b"first", b"second", b"third", b"fourth", b"fifth", b"sixth", b"seventh"]
LAST_WRITES = {
    "one sector": b"x" * 100,
    "random": Random(1).randbytes(2_000),
    "with zero sectors": b"x" * 600 + bytes(1_500) + b"y",
    "ending in zeros": b"x" * 600 + bytes(1_500),
}


class OneFile:
    def __init__(self, *payloads):
        self.data = bytearray()
        self._file = WalFile(self, 1, FORMAT_0_2, SALT, 0)
        for payload in payloads:
            self.write(payload)

    def write(self, content):
        """Returns where its frame starts."""
        start, payload = self._file.end, Payload()
        payload.add(content[:700])
        payload.add(content[700:])
        self._file.write(payload, lambda: None)
        return start

    def write_blocks(self, name, start, end, parts, done):
        assert start % BLOCK_BYTES == end % BLOCK_BYTES == 0
        self.data[start:end] = b"".join(parts).ljust(end - start, b"\0")


def read(data):
    scan = BlockScan(bytes(data), SALT)
    payloads = list(iter(scan.next_payload, None))
    is_damaged = scan.skipped_damage or not (scan.is_at_end() or scan.ends_unfinished())
    return payloads, is_damaged


def test_small_groups_seldom_make_the_file_longer():
    file, sizes = OneFile(), set()
    for _ in range(1_000):
        file.write(b"x" * 1_000)
        sizes.add(len(file.data))
    assert len(sizes) < 15
    assert read(file.data) == ([b"x" * 1_000] * 1_000, False)


def test_large_groups_are_followed_by_no_zeros():
    file = OneFile(*[b"x" * (25 * BLOCK_BYTES - 20)] * 4)
    assert len(file.data) == 101 * BLOCK_BYTES


def test_a_small_group_between_large_ones_is_followed_by_no_zeros():
    file = OneFile(*[b"x" * (25 * BLOCK_BYTES - 20), b"settled"] * 4)
    assert len(file.data) == 105 * BLOCK_BYTES


@pytest.mark.parametrize("last", LAST_WRITES.values(), ids=LAST_WRITES)
def test_any_sectors_of_the_last_write_may_be_missing(last):
    file = OneFile(*EARLIER)
    size, start = len(file.data), file.write(last)
    assert len(file.data) == size
    sectors = range(start, start + 5 * SECTOR_BYTES, SECTOR_BYTES)
    for lost in (lost for count in range(6) for lost in combinations(sectors, count)):
        data = file.data.copy()
        for at in lost:
            data[at : at + SECTOR_BYTES] = bytes(SECTOR_BYTES)
        assert read(data) == ([*EARLIER, last] if data == file.data else EARLIER, False)


def test_a_write_past_the_zeros_may_be_both_torn_and_short():
    file = OneFile(*EARLIER)
    size, start = len(file.data), file.write(b"x" * 200_000)
    assert start < size < len(file.data)
    for end in (size, size + 1, start + 200_000):
        assert read(file.data[:end]) == (EARLIER, False)
    file.data[size - SECTOR_BYTES : size] = bytes(SECTOR_BYTES)
    assert read(file.data) == (EARLIER, False)


@pytest.mark.parametrize("last", LAST_WRITES.values(), ids=LAST_WRITES)
def test_any_flipped_byte_of_the_last_write_is_damage(last):
    file = OneFile(*EARLIER)
    start = file.write(last)
    for at in range(start, start + 20 + len(last)):
        data = file.data.copy()
        data[at] ^= 0x20
        assert read(data) == (EARLIER, True), at


def test_zeros_in_place_of_an_earlier_write_are_damage():
    file = OneFile(*EARLIER)
    file.data[2 * BLOCK_BYTES : 3 * BLOCK_BYTES] = bytes(BLOCK_BYTES)
    assert read(file.data) == ([EARLIER[0], *EARLIER[2:]], True)


def node_with_two_log_files():
    """Its checkpoint has begun a second file, and is never written."""
    node = LoneStorage(wal_bytes=10 * BLOCK_BYTES)
    node.disk.replace_durably = lambda *_: None
    bodies = [b"body %02d" % number for number in range(14)]
    for body in bodies:
        node.add(1, message(body))
        node.sync()
    assert wal_name(2) in node.disk.files and CHECKPOINT not in node.disk.files
    return node, bodies


def test_zeros_written_ahead_in_an_earlier_file_are_no_damage():
    node, bodies = node_with_two_log_files()
    assert node.disk.files[wal_name(1)].endswith(bytes(BLOCK_BYTES))
    for _ in range(2):
        node.cut_power()
        assert (node.bodies(1), node.damaged()) == (bodies, set())


@pytest.mark.parametrize("restarts", [0, 1])
def test_zeros_in_place_of_an_earlier_files_last_write_are_damage(restarts):
    node, _ = node_with_two_log_files()
    for _ in range(restarts):
        node.cut_power()
    data = node.disk.files[wal_name(1)]
    at = data.rfind(b"body") // BLOCK_BYTES * BLOCK_BYTES
    data[at : at + BLOCK_BYTES] = bytes(BLOCK_BYTES)
    node.cut_power()
    assert node.damaged() == {1}


def test_zeros_in_place_of_the_last_files_header_are_damage():
    node, _ = node_with_two_log_files()
    node.disk.files[wal_name(2)][:SECTOR_BYTES] = bytes(SECTOR_BYTES)
    node.cut_power()
    assert node.damaged() == {1}
    assert wal_name(2) in node.disk.kept_aside
