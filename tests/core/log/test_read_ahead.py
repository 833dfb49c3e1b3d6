"""A deep queue's blocks are asked for before they are read."""

import pytest

from tests.core.log.lone_storage import KIBIBYTE, MEBIBYTE, LoneStorage, message
from warrenmq.core.catalog.levels import LEVEL_0_1, TOP_LEVEL
from warrenmq.core.log.messages.page import BLOCK_BYTES
from warrenmq.core.log.messages.read_ahead import AHEAD_BYTES

COUNT = 16 * 1024


def deep_queue(level=TOP_LEVEL):
    node = LoneStorage(level, memory_bytes=2 * MEBIBYTE)
    ids = []
    for start in range(0, COUNT, 256):
        bodies = (b"%d" % number + bytes(KIBIBYTE) for number in range(start, start + 256))
        ids += node.add(1, *(message(body, persistent=False) for body in bodies))
        node.time.run(5)
    return node, ids


@pytest.mark.parametrize("level", [LEVEL_0_1, TOP_LEVEL])
@pytest.mark.parametrize("readers", [1, 2])
def test_nearly_every_block_is_announced_before_it_is_read(level, readers):
    node, ids = deep_queue(level)
    share = COUNT // readers
    for number in (step + reader * share for step in range(share) for reader in range(readers)):
        assert node.messages(1).get(ids[number]).body == b"%d" % number + bytes(KIBIBYTE)
        node.settle(1, [ids[number], ids[number] + 1])
    assert sum(length for _, _, length in node.disk.reads) > 12 * MEBIBYTE
    assert sum(length for _, _, length in node.disk.unannounced) < readers * 2 * MEBIBYTE
    assert node.disk.announced <= set(node.disk.reads)


def test_one_read_announces_a_bounded_amount():
    node, ids = deep_queue()
    for message_id in ids:
        node.messages(1).get(message_id)
        if node.disk.announced:
            break
    announced = sum(length for _, _, length in node.disk.announced)
    assert AHEAD_BYTES <= announced < AHEAD_BYTES + BLOCK_BYTES
