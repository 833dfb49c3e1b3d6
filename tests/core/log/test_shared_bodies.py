"""A large body is held, written and sent once per node."""

import pytest

from tests.core.log.lone_storage import KIBIBYTE, MEBIBYTE, LoneStorage, message
from tests.simulation.world import World
from warrenmq.core.catalog.levels import LEVEL_0_1
from warrenmq.core.log import formats
from warrenmq.core.log.bodies.store import HUGE_BYTES

BODY = b"<shared>" + bytes(MEBIBYTE)
HUGE = b"<huge>" + bytes(range(256)) * (3 * HUGE_BYTES // 256)


def fan_out(node, queues, body=BODY):
    logs = [node.storage.open(queue_id, True) for queue_id in range(queues)]
    batches = [log.batch([log.last_id + 1, log.last_id + 2], [message(body)]) for log in logs]
    for log, batch in zip(logs, batches, strict=True):
        batch.last_id += 1
        log.apply(batch)
    for log, batch in zip(logs, batches, strict=True):
        log.persist(batch, False, False)
    node.sync()


def versions(node):
    return {formats.version_of(bytes(data)) for data in node.disk.files.values()}


@pytest.mark.parametrize("restart", [LoneStorage.cut_power, LoneStorage.stop_and_start])
def test_a_fanout_to_a_thousand_queues_is_written_once_and_read_once(restart):
    node = LoneStorage()
    fan_out(node, 1_000)
    assert node.storage.budget.used < 2 * MEBIBYTE
    restart(node)
    node.time.run(12_000)
    assert node.disk.written() < 1.5 * MEBIBYTE
    assert len(node.disk.files) <= 3
    bodies = [body for queue_id in range(1_000) for body in node.bodies(queue_id)]
    assert len(bodies) == 1_000
    assert bodies[0] == BODY
    assert all(body is bodies[0] for body in bodies)
    assert node.storage.budget.used < 2 * MEBIBYTE


def test_a_body_stays_until_its_last_queue_has_settled_it():
    node = LoneStorage(memory_bytes=KIBIBYTE)
    fan_out(node, 3)
    node.run_until(lambda: node.storage.bodies.count() == 0)
    node.settle(0, [1, 2])
    node.storage.delete(1)
    node.time.run(20_000)
    node.cut_power()
    assert node.bodies(2) == [BODY]
    node.settle(2, [1, 2])
    node.run_until(lambda: node.disk.used() < KIBIBYTE)


@pytest.mark.parametrize("checkpointed", [False, True])
def test_damage_to_a_body_marks_every_queue_that_refers_to_it(checkpointed):
    node = LoneStorage()
    fan_out(node, 3)
    node.add(3, message(b"other"))
    node.sync()
    if checkpointed:
        node.storage.close()
    node.disk.flip(b"<shared>")
    node.cut_power()
    assert node.bodies(0) == []
    node.run_until(lambda: node.damaged() == {0, 1, 2}, within_ms=100)
    assert node.bodies(3) == [b"other"]


def test_a_damaged_body_that_is_still_in_memory_is_written_again():
    node = LoneStorage()
    fan_out(node, 2)
    node.disk.flip(b"<shared>")
    node.run_until(lambda: node.disk.kept_aside)
    node.time.run(6_000)
    node.cut_power()
    assert node.bodies(0) == node.bodies(1) == [BODY]
    assert not node.damaged()


def test_other_queues_do_not_wait_for_a_huge_body():
    node = LoneStorage()
    node.add(1, message(HUGE))
    node.add(1, message(b"behind"))
    node.add(2, message(b"beside"))
    node.run_until(lambda: node.is_synced(2))
    assert node.storage.logs[1].wal.synced_index == 0
    node.sync()
    assert max(size for _, size in node.disk.writes) < HUGE_BYTES + KIBIBYTE
    node.cut_power()
    assert node.bodies(1) == [HUGE, b"behind"]


@pytest.mark.parametrize("after_ms", range(8))
def test_a_power_cut_while_a_huge_body_is_written_is_no_damage(after_ms):
    node = LoneStorage(seed=after_ms, wal_bytes=KIBIBYTE)
    node.add(1, message(HUGE))
    node.add(2, message(b"starts a checkpoint"))
    node.time.run(2 * after_ms)
    was_synced = node.is_synced(1)
    node.cut_power()
    node.storage.open(1, True)
    assert node.bodies(1) == [HUGE] or not (was_synced or node.bodies(1))
    assert not node.damaged()


def test_a_huge_body_is_read_back_in_slices():
    node = LoneStorage()
    (message_id,) = node.add(1, message(HUGE))
    node.stop_and_start()
    assert not node.messages(1).is_readable(message_id)
    node.run_until(lambda: node.messages(1).is_readable(message_id))
    node.disk.flip(b"<huge>")
    assert node.bodies(1) == [HUGE]


def test_the_format_rises_with_the_level_and_never_goes_back():
    node = LoneStorage(level=LEVEL_0_1, memory_bytes=KIBIBYTE)
    fan_out(node, 2)
    node.stop_and_start()
    assert versions(node) == {formats.FORMAT_0_1}
    assert not any(name.startswith("shared") for name in node.disk.files)
    node.add(0, message(b"old"))
    node.sync()
    node.storage.use_level(LEVEL_0_1 + 1)
    fan_out(node, 2, BODY + b"!")
    node.cut_power()
    assert node.bodies(0) == [BODY, b"old", BODY + b"!"]
    node.add(1, message(b"new"))
    node.stop_and_start()
    assert formats.version_of(bytes(node.disk.files[formats.CHECKPOINT])) == formats.FORMAT_0_2
    assert node.bodies(1) == [BODY, BODY + b"!", b"new"]


def mirrored_fanout(queues):
    world = World("abc", memory_bytes=8 * MEBIBYTE, wal_bytes=8 * MEBIBYTE)
    world.set_policy({"ha-mode": "all"})
    names = [f"q{number}" for number in range(queues)]
    for number, name in enumerate(names):
        world.declare(name, on="abc"[number % 3])
    world.fan_out_to(*names)
    world.run_until(lambda: all(map(world.is_whole, names)))
    return world, names


@pytest.mark.parametrize(("size", "copies"), [(100 * KIBIBYTE, 3), (MEBIBYTE, 2)])
def test_a_mirrored_fanout_is_held_and_written_once_per_node(size, copies):
    """A smaller body is not asked about, so it may come once as a publish and once per leader."""
    world, names = mirrored_fanout(12)
    sent = world.publisher("a").fan_out(padding=size)
    world.run_until(lambda: all(copy.accepted for copy in sent))
    for name, node in world.nodes.items():
        assert world.network.bytes_to[name] < (copies + 0.5) * size
        assert node.storage.budget.used < 1.1 * size
        assert sum(node.disk.sizes().values()) < 2.1 * size
    consumers = [world.consumer("b", name) for name in names]
    world.run_until(lambda: all(consumer.bodies for consumer in consumers))
    assert len({id(consumer.bodies[0]) for consumer in consumers}) == 1
    for consumer in consumers:
        consumer.settle(1)
    world.run_until(lambda: not any(node.storage.bodies.count() for node in world.nodes.values()))


@pytest.mark.parametrize("reset_after_ms", [None, 4])
def test_a_huge_body_crosses_a_link_while_other_queues_pass(reset_after_ms):
    world, _ = mirrored_fanout(2)
    publisher = world.publisher("c")
    huge = publisher.publish("q0", padding=3 * HUGE_BYTES)
    behind, beside = publisher.publish("q0"), publisher.publish("q1")
    if reset_after_ms:
        world.run(reset_after_ms)
        world.network.reset("a", "c")
    else:
        world.run_until(lambda: beside.accepted)
        assert huge.accepted is None
    world.run_until(lambda: behind.accepted)
    consumer = world.consumer("b", "q0")
    world.run_until(lambda: len(consumer.bodies) == 2)
    assert consumer.bodies == [huge.body, behind.body]


def test_huge_bodies_on_disk_are_read_only_to_be_delivered_or_to_fill_a_mirror():
    world = World("ab", memory_bytes=MEBIBYTE)
    world.declare("q", arguments={"x-max-priority": 3, "x-message-ttl": 600_000})
    publisher = world.publisher("a")
    bodies = [publisher.publish_confirmed("q", priority=n, padding=HUGE_BYTES)[0] for n in range(3)]
    world.run(6_000)
    assert world.ask("a", "q", "inspect").ready == 3
    assert world["a"].storage.bodies.count() == 0
    world.set_policy({"ha-mode": "all"})
    world.run_until(lambda: world.placement("q").mirrors and world.is_whole("q"))
    assert world.log_of("q", "b").messages.count == 3
    world.run(6_000)
    assert world.ask("b", "q", "get").message.body == bodies[2]
    consumer = world.consumer("a", "q")
    world.run_until(lambda: len(consumer.bodies) == 2)
    assert consumer.bodies == [bodies[1], bodies[0]]
