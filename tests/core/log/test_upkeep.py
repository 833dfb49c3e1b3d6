"""Large groups, checkpoints, compaction and scrubbing."""

import pytest

from tests.core.log.lone_storage import KIBIBYTE, MEBIBYTE, LoneStorage, message
from tests.simulation.world import World
from warrenmq.core.catalog.levels import LEVEL_0_1, TOP_LEVEL
from warrenmq.core.log import formats
from warrenmq.core.log.large_entries import split_batch
from warrenmq.core.log.ranges import ids_in
from warrenmq.core.log.records import ProducerSequence
from warrenmq.core.log.wal import GROUP_BYTES

LEVELS = pytest.mark.parametrize("level", [LEVEL_0_1, TOP_LEVEL])


def numbered(number, size):
    return message(b"<%d>" % number + bytes(size))


def test_a_group_is_bounded_where_bodies_cannot_be_shared():
    node = LoneStorage(level=LEVEL_0_1)
    shared = message(bytes(MEBIBYTE))
    for queue_id in range(30):
        node.add(queue_id, shared)
    node.sync()
    assert max(size for _, size in node.disk.writes) <= GROUP_BYTES
    node.cut_power()
    assert all(node.bodies(queue_id) == [shared.body] for queue_id in range(30))


@LEVELS
def test_an_entry_larger_than_a_group_comes_back_whole(level):
    node = LoneStorage(level)
    sent = [numbered(number, 50_000 if number % 3 else 900) for number in range(400)]
    node.add(1, *sent)
    node.add(1, message(b"next"))
    node.sync()
    assert max(size for _, size in node.disk.writes) > GROUP_BYTES
    node.cut_power()
    assert node.bodies(1) == [*(each.body for each in sent), b"next"]


def test_a_batch_too_large_for_a_frame_is_split_with_its_sequences_last():
    log = LoneStorage().storage.open(1, True)
    sent = [numbered(number, 1_000) for number in range(7)]
    batch = log.batch([1, 3, 5, 9, 20, 21], sent)
    batch.keep, batch.sequences = [1, 21], {"a": ProducerSequence(1, 2, {})}
    parts = split_batch(batch, 2_000)
    assert [ids_in(part.added) for part in parts] == [[1, 2], [5, 6], [7, 8], [20]]
    assert [each for part in parts for each in part.message_batch.messages] == sent
    assert [part.keep for part in parts] == [[1, 21], None, None, None]
    assert [part.sequences for part in parts] == [{}, {}, {}, batch.sequences]


def test_a_checkpoint_of_many_queues_takes_many_turns_and_few_files():
    node = LoneStorage()
    for queue_id in range(2_000):
        node.add(queue_id, numbered(queue_id, 500))
    node.sync()
    written = len(node.disk.writes)
    node.run_until(lambda: len(node.disk.writes) > written, within_ms=6_000)
    while formats.CHECKPOINT not in node.disk.files:
        written = len(node.disk.writes)
        node.time.run(1)
        assert len(node.disk.writes) - written < 100
    assert sum(map(formats.is_segment, node.disk.files)) == 1
    node.cut_power()
    assert all(node.bodies(n) == [numbered(n, 500).body] for n in range(2_000))


@LEVELS
@pytest.mark.parametrize("seed", range(10))
def test_a_power_cut_at_any_point_of_checkpoints_and_compaction_loses_nothing(level, seed):
    node = LoneStorage(level, seed, memory_bytes=30 * KIBIBYTE, wal_bytes=20 * KIBIBYTE)
    random, held = node.random, {queue_id: {} for queue_id in range(30)}
    for step in range(150):
        sent = numbered(step, random.choice([10, 1_000, 6_000]))
        for queue_id in random.sample(sorted(held), 3):
            held[queue_id][node.add(queue_id, sent)[0]] = sent.body
        for queue_id in random.sample(sorted(held), 4):
            if held[queue_id]:
                message_id = random.choice(sorted(held[queue_id]))
                node.settle(queue_id, [message_id, message_id + 1])
                del held[queue_id][message_id]
        node.sync()
        if random.random() < 0.1:
            node.cut_power()
    node.cut_power()
    assert {n: node.bodies(n) for n in held} == {n: list(held[n].values()) for n in held}
    assert not node.damaged()


@LEVELS
@pytest.mark.parametrize("size", [2 * KIBIBYTE, MEBIBYTE])
def test_one_unsettled_message_in_each_segment_does_not_pin_it(level, size):
    node = LoneStorage(level, memory_bytes=MEBIBYTE)
    filler, kept = [message(b"%d" % n + bytes(size)) for n in range(16 * MEBIBYTE // size)], []
    for number in range(3):
        kept += node.add(1, numbered(number, 1_000))
        node.add(1, *filler)
        node.sync()
        node.run_until(lambda: node.storage.budget.used <= MEBIBYTE)
    assert node.disk.used() > 48 * MEBIBYTE
    for message_id in kept:
        node.settle(1, [message_id + 1, message_id + 1 + len(filler)])
    node.run_until(lambda: node.disk.used() < 300 * KIBIBYTE, within_ms=20_000)
    node.cut_power()
    assert node.bodies(1) == [numbered(number, 1_000).body for number in range(3)]


def test_a_shared_segment_is_compacted_around_the_bodies_that_remain():
    node = LoneStorage(memory_bytes=MEBIBYTE)
    for number in range(40):
        sent = numbered(number, 100 * KIBIBYTE)
        node.add(1, sent)
        node.add(2, sent)
    node.stop_and_start()
    node.settle(1, [1, 41])
    node.settle(2, [1, 7, 8, 41])
    node.run_until(lambda: node.disk.used() < 110 * KIBIBYTE, within_ms=20_000)
    node.cut_power()
    assert node.bodies(2) == [numbered(6, 100 * KIBIBYTE).body]


def test_an_idle_node_stops_writing():
    node = LoneStorage(memory_bytes=KIBIBYTE)
    node.add(1, *[numbered(number, 5_000) for number in range(300)])
    node.sync()
    node.settle(1, [1, 280])
    node.time.run(30_000)
    written = node.disk.written()
    node.time.run(100_000)
    assert node.disk.written() == written


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("role", ["leader", "mirror"])
def test_scrubbing_finds_damage_and_an_intact_copy_repairs_it(role, shared):
    world = World("abc", memory_bytes=100, wal_bytes=1_000)
    world.set_policy({"ha-mode": "all"})
    queues = ["q", "r"] if shared else ["q"]
    for name in queues:
        world.declare(name)
    world.fan_out_to(*queues)
    publisher = world.publisher("a")
    sent = [publisher.fan_out(padding=10_000)[0] for _ in range(3)]
    world.run(8_000)
    victim = "a" if role == "leader" else "b"
    world.checker.harmed.add(victim)
    disk = world[victim].disk
    for name, data in disk.files.items():
        if formats.is_segment(name) and sent[1].label in data:
            data[data.find(sent[1].label)] ^= 1
    world.run_until(lambda: disk.kept_aside)
    world.run(1_000)
    assert all(map(world.is_whole, queues))
    for name in queues:
        log = world.log_of(name, victim)
        found = [log.messages.get(message_id).body for message_id in ids_in(log.messages.held())]
        assert (found, log.damaged) == ([each.body for each in sent], False)
