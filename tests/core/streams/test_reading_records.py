"""How much of a segment a reader's step takes from the disk."""

import pytest

from warrenmq.core.streams.chunks import MESSAGES, ChunkContent, make_record
from warrenmq.core.streams.segments import IndexEntry, StreamSegment
from warrenmq.core.streams.tail import read_records

KIB = 1024
SEGMENT = StreamSegment(1, IndexEntry(0, 0, 0))


class OneFile:
    def __init__(self, sizes):
        self.data, self.bytes_read = b"", 0
        for offset, size in enumerate(sizes):
            content = ChunkContent([bytes(size)], 1, 1, b"")
            self.data += make_record(len(self.data), MESSAGES, 1, 0, offset, content, b"")

    def read(self, _name, offset, length):
        found = self.data[offset : offset + length]
        self.bytes_read += len(found)
        return found


def offsets_in(file, end):
    offsets, position = [], 0
    while position < end:
        records = read_records(file, SEGMENT, position, end, 512 * KIB)
        if not records.heads:
            break
        offsets += [head.first_offset for head in records.heads]
        position += records.size
    return offsets


@pytest.mark.parametrize(
    "sizes", [[300 * KIB] * 8, [100, 300 * KIB] * 8, [2000 * KIB] * 2, [KIB] * 2000]
)
def test_hardly_a_byte_is_read_twice(sizes):
    file = OneFile(sizes)
    assert offsets_in(file, len(file.data)) == list(range(len(sizes)))
    assert file.bytes_read < 1.02 * len(file.data)


def test_a_large_record_that_is_damaged_or_beyond_the_end_is_not_given():
    file = OneFile([100, 300 * KIB, 300 * KIB])
    assert offsets_in(file, len(file.data) - 1) == [0, 1]
    file.data = file.data[: 200 * KIB] + b"\1" + file.data[200 * KIB + 1 :]
    assert offsets_in(file, len(file.data)) == [0]
