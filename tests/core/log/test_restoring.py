"""What a start makes of a checkpoint that is old, or whose files are not all there."""

import pytest
from msgspec.structs import replace

from tests.core.log.lone_storage import KIBIBYTE, LoneStorage, message
from warrenmq.core.catalog.levels import LEVEL_0_1
from warrenmq.core.log.bodies.store import HUGE_BYTES
from warrenmq.core.log.messages.blocks import Blocks


def test_a_sparse_block_of_release_0_1_stays_in_use(monkeypatch):
    """Its count is not known, and it has fewer bytes than it spans ids."""
    node = LoneStorage(level=LEVEL_0_1)
    node.add(1, *[message(b"%d" % number) for number in range(1, 1_001)])
    node.settle(1, [2, 1_000])
    write = Blocks.write
    with monkeypatch.context() as patch:
        patch.setattr(Blocks, "write", lambda *args: replace(write(*args), count=0))
        node.stop_and_start()
    node.add(2, message(b"calls for a checkpoint"))
    node.stop_and_start()
    assert node.bodies(1) == [b"1", b"1000"]
    assert not node.damaged()


@pytest.mark.parametrize("kept_bytes", [0, KIBIBYTE])
def test_a_start_notices_that_a_stored_body_is_gone(kept_bytes):
    """Or a mirror, which reads nothing, would go on vouching for the message."""
    node = LoneStorage()
    node.add(1, message(b"<huge>" + bytes(HUGE_BYTES)), message(b"small"))
    node.add(2, message(b"other"))
    node.storage.close()
    (data,) = (data for data in node.disk.files.values() if b"<huge>" in data)
    (name,) = (name for name in node.disk.files if node.disk.files[name] is data)
    del data[kept_bytes:]
    node.disk.synced[name] = kept_bytes
    node.cut_power()
    assert node.damaged() == {1}
    assert node.messages(1).count == 1
    assert node.bodies(1) == [b"small"]
