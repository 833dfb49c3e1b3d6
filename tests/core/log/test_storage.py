"""A lone node's disk and memory, in the simulator."""

import pytest
from crc32c import crc32c

from tests.simulation.world import World
from warrenmq.core.catalog.commands.topology import DeleteQueue
from warrenmq.core.log import formats
from warrenmq.core.log.records import StorageError

MEBIBYTE = 1 << 20


def lone_node(**limits):
    world = World("a", **limits)
    world.checker.harmed.add("a")
    world.declare("q")
    return world


def restart(world):
    world.cut_power("a")
    world.start("a")
    world.run_until(lambda: world["a"].serving)


def drain(world):
    consumer = world.consumer("a", "q")
    consumer.ack_from_now_on()
    world.run(1_000)
    consumer.close()
    return consumer.bodies


def disk_bytes(world):
    return sum(world["a"].disk.sizes().values())


def test_a_deep_queue_stays_within_the_memory_budget_and_comes_back_in_order():
    world = lone_node(memory_bytes=50_000, wal_bytes=100_000)
    publisher, bodies = world.publisher("a"), []
    for run in range(30):
        bodies += publisher.publish_confirmed("q", 100, padding=100, persistent=run % 2 == 0)
        assert world.log_of("q", "a").messages.weight <= 50_000
    assert drain(world) == bodies


def test_a_large_message_is_written_out_only_if_it_stays():
    world = lone_node()
    publisher = world.publisher("a")
    publisher.publish_confirmed("q", persistent=False, padding=10 * MEBIBYTE)
    assert len(drain(world)) == 1
    assert disk_bytes(world) < MEBIBYTE
    bodies = publisher.publish_confirmed("q", persistent=False, padding=10 * MEBIBYTE)
    world.run_until(lambda: world.log_of("q", "a").messages.weight == 0, within_ms=5_000)
    assert drain(world) == bodies


def test_a_restart_keeps_the_persistent_messages_and_their_byte_count():
    world = lone_node(memory_bytes=5_000, wal_bytes=20_000)
    publisher, persistent = world.publisher("a"), []
    for _ in range(20):
        publisher.publish_confirmed("q", 30, padding=50, persistent=False)
        persistent += publisher.publish_confirmed("q", 30, padding=50)
    restart(world)
    status = world.ask("a", "q", "inspect")
    assert (status.ready, status.ready_bytes) == (600, sum(map(len, persistent)))
    assert drain(world) == persistent


def test_a_purge_that_was_answered_survives_a_power_cut():
    world = lone_node()
    world.publisher("a").publish_confirmed("q", 3)
    assert world.ask("a", "q", "purge") == 3
    restart(world)
    assert drain(world) == []


def test_one_unacknowledged_message_does_not_pin_the_segments_after_it():
    world = lone_node(memory_bytes=MEBIBYTE)
    publisher = world.publisher("a")
    for _ in range(50):
        publisher.publish_confirmed("q", padding=MEBIBYTE)
    holder = world.consumer("a", "q", prefetch=1)
    world.run_until(lambda: holder.bodies)
    assert disk_bytes(world) > 50 * MEBIBYTE
    assert len(drain(world)) == 49
    world.run_until(lambda: disk_bytes(world) < 18 * MEBIBYTE)
    holder.settle(1)
    world.run_until(lambda: disk_bytes(world) < 1_000)


def test_a_deleted_queue_gives_its_disk_space_back():
    world = lone_node(memory_bytes=1_000)
    world.publisher("a").publish_confirmed("q", 100, padding=1_000)
    world.change(DeleteQueue(world.placement("q").queue_id))
    world.run_until(lambda: disk_bytes(world) < 1_000)


def test_a_torn_tail_is_cut_off_and_is_no_damage():
    world = lone_node()
    bodies = world.publisher("a").publish_confirmed("q", 2)
    disk = world["a"].disk
    disk.append(formats.wal_name(1), [b"\xf7WMQ\0\0"])
    world.crash("a")
    world.start("a")
    world.run_until(lambda: world["a"].serving)
    restart(world)
    assert drain(world) == bodies
    assert not disk.kept_aside


def test_a_flipped_byte_in_the_write_ahead_log_costs_only_its_own_write(caplog):
    world = lone_node()
    publisher = world.publisher("a")
    first, second, third = (publisher.publish_confirmed("q")[0] for _ in range(3))
    wal = world["a"].disk.files[formats.wal_name(1)]
    wal[wal.find(second)] ^= 1
    restart(world)
    assert drain(world) == [first, third]
    assert world["a"].disk.kept_aside == {formats.wal_name(1)}
    assert "0000000001.wal is damaged" in caplog.text


def test_a_flipped_byte_in_a_segment_costs_only_its_own_block(caplog):
    world = lone_node(memory_bytes=100)
    publisher = world.publisher("a")
    first, second, third = (publisher.publish_confirmed("q")[0] for _ in range(3))
    (segment,) = (data for name, data in world["a"].disk.files.items() if formats.is_segment(name))
    segment[segment.find(second)] ^= 1
    assert list(dict.fromkeys(drain(world))) == [first, third]
    assert "1 messages of the queue" in caplog.text


def test_files_of_a_later_format_are_refused_untouched():
    world = lone_node()
    world.publisher("a").publish_confirmed("q")
    world.crash("a")
    wal = world["a"].disk.files[formats.wal_name(1)]
    wal[11] = 3
    wal[16:20] = crc32c(bytes(wal[:16])).to_bytes(4, "big")
    before = bytes(wal)
    with pytest.raises(StorageError, match="format version 3"):
        world.start("a")
    assert world["a"].disk.files == {formats.wal_name(1): before}


@pytest.mark.parametrize("harm", ["shifted", "doubled", "missing"])
def test_a_checkpoints_head_may_be_out_of_its_place(harm, caplog):
    world = lone_node(wal_bytes=4_000)
    bodies = world.publisher("a").publish_confirmed("q", 50, padding=100)
    disk = world["a"].disk
    world.run_until(lambda: formats.CHECKPOINT in disk.files)
    world.cut_power("a")
    data = disk.files[formats.CHECKPOINT]
    scan = formats.FrameScan(bytes(data), formats.read_salt(formats.CHECKPOINT, bytes(data)))
    scan.next_payload()
    place = slice(formats.FILE_HEADER_BYTES, scan.end)
    head = data[place]
    data[place] = {"shifted": b"?" + head, "doubled": head + b"?" + head, "missing": b""}[harm]
    disk.synced[formats.CHECKPOINT] = len(data)
    restart(world)
    assert drain(world) == bodies
    assert "checkpoint is damaged" in caplog.text
