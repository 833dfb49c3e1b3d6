"""Snapshots of queues that move on, and restores whose leaders fail."""

from random import Random

import pytest

from tests.simulation.clients import NO_PROPERTIES
from tests.simulation.test_browsing import answer, browse, fill, numbered
from tests.simulation.world import World
from warrenmq.core.forwarding.backup.records import (
    EMPTY,
    LEASE_MS,
    UNMARKED,
    LoadMessages,
    ReadMark,
    ReadSnapshot,
    RenewSnapshot,
    SetMark,
    TakeSnapshot,
)
from warrenmq.core.forwarding.backup.snapshots import SNAPSHOTS_MAX
from warrenmq.core.forwarding.proxy.consuming import ACK, REQUEUE
from warrenmq.core.forwarding.proxy.publishing import NO_CONFIRMS
from warrenmq.core.log.bodies.store import HUGE_BYTES
from warrenmq.core.log.formats import is_segment
from warrenmq.core.log.message_batch import MessageBatch
from warrenmq.core.message.message import NO_TTL, Message
from warrenmq.core.message.saved import SAVED_MESSAGES

QUORUM = {"x-queue-type": "quorum"}
# Long enough for several checkpoints, and within a lease.
TIDIED_MS = 16_000


class Backup:
    """What `warrenctl backup` does for one queue."""

    def __init__(self, world, on):
        self._ask = lambda step: answer(world, world[on].handle("q").backup, step)
        self.snapshot = self._ask(TakeSnapshot()).number
        self.reads = 0
        self.messages = []
        self.is_lost = self.is_whole = False

    def renew(self):
        self._ask(RenewSnapshot(self.snapshot))

    def read(self):
        excerpt = self._ask(ReadSnapshot(self.snapshot, self.reads)).excerpt
        self.reads += 1
        self.is_lost = excerpt is None
        self.is_whole = not self.is_lost and excerpt.is_last
        if not self.is_lost and excerpt.count:
            self.messages += SAVED_MESSAGES.decode(excerpt.data)
        elif not self.is_lost and excerpt.data:
            self.messages[-1].body += excerpt.data

    def bodies(self):
        """None if the snapshot is lost."""
        while not (self.is_lost or self.is_whole):
            self.read()
        return None if self.is_lost else [each.body for each in self.messages]


def segment_bytes(node):
    return sum(len(data) for name, data in node.disk.files.items() if is_segment(name))


def message_of(body):
    return Message(b"\0\1q", NO_PROPERTIES, body, True, 0, NO_TTL)


def test_a_snapshot_outlasts_a_purge_and_checkpoints_and_then_frees_the_disk():
    world = World("a", memory_bytes=100_000)
    world.declare("q")
    world.declare("twin")
    bodies = numbered(3000, padding=500)
    fill(world, "a", bodies)
    for body in (b"shared" * 2000, Random(0).randbytes(HUGE_BYTES + 5)):
        bodies.append(body)
        for name in ("q", "twin"):
            world["a"].handle(name).publish(message_of(body), NO_CONFIRMS, 0)
    world.run(6_000)
    fill(world, "a", [b"in memory"])
    backup = Backup(world, "a")
    fill(world, "a", [b"too late"])
    assert [world.ask("a", name, "purge") for name in ("q", "twin")] == [3004, 2]
    for _ in range(2):
        world.run(TIDIED_MS)
        backup.renew()
    assert backup.bodies() == [*bodies, b"in memory"]
    world.run(TIDIED_MS)
    assert (segment_bytes(world["a"]), world["a"].storage.bodies.count()) == (0, 0)


@pytest.mark.parametrize("seed", range(2))
def test_a_snapshot_is_of_one_moment_whatever_is_settled_between_its_reads(seed):
    world, random = World("a", seed, memory_bytes=200_000, wal_bytes=200_000), Random(seed)
    world.declare("q", arguments={"x-max-priority": 2})
    publisher = world.publisher("a")
    bodies = [publisher.publish("q", priority=n % 3, padding=1500).body for n in range(2500)]
    world.ask("a", "q", "sync")
    consumer = world.consumer("a", "q", prefetch=400)
    world.run(100)
    backup = Backup(world, "a")
    while not backup.is_whole:
        for _ in range(3):
            consumer.settle(random.randrange(400), random.choice([ACK, ACK, REQUEUE]))
            world.run(random.choice([10, 3_000]))
        backup.read()
        assert not backup.is_lost
    assert backup.bodies() == bodies
    assert [each.priority for each in backup.messages] == [n % 3 for n in range(2500)]
    assert world.log_of("q", "a").messages.count < 2000


def test_a_backup_that_vanishes_pins_nothing_for_long():
    world = World("a", memory_bytes=100_000)
    world.declare("q")
    fill(world, "a", numbered(2000, padding=500))
    backup = Backup(world, "a")
    world.ask("a", "q", "purge")
    world.run(TIDIED_MS)
    assert segment_bytes(world["a"]) > 500_000
    world.run(LEASE_MS)
    assert segment_bytes(world["a"]) == 0
    assert backup.bodies() is None


def test_a_repeated_read_or_too_many_snapshots_lose_one_and_never_a_message():
    world = World("a")
    world.declare("q")
    assert Backup(world, "a").snapshot == EMPTY
    bodies = numbered(30, padding=50_000)
    fill(world, "a", bodies)
    oldest, repeating, *others = [Backup(world, "a") for _ in range(SNAPSHOTS_MAX + 1)]
    repeating.read()
    repeating.reads = 0
    assert (oldest.bodies(), repeating.bodies(), others[0].bodies()) == (None, None, bodies)


def test_a_snapshot_has_what_is_uncommitted_and_is_given_out_only_once_that_is():
    world = World("a")
    world.declare("q")
    fill(world, "a", [b"committed"])
    handle, answers = world["a"].handle("q"), []
    world["a"].disk.hang()
    handle.publish(message_of(b"being written"), NO_CONFIRMS, 0)
    handle.backup(TakeSnapshot(), answers.append)
    world.run(500)
    handle.publish(message_of(b"too late"), NO_CONFIRMS, 0)
    assert answers == []
    world["a"].disk.resume()
    world.run_until(lambda: answers)
    excerpt = answer(world, handle.backup, ReadSnapshot(answers[0].number, 0)).excerpt
    saved = [(each.body, each.redelivered) for each in SAVED_MESSAGES.decode(excerpt.data)]
    assert saved == [(b"committed", False), (b"being written", False)]


def test_damage_to_what_only_a_snapshot_needs_loses_the_snapshot():
    world = World("a", memory_bytes=100_000)
    world.declare("q")
    fill(world, "a", numbered(2000, padding=500))
    world.run(1_000)
    backup = Backup(world, "a")
    world.ask("a", "q", "purge")
    for name, data in world["a"].disk.files.items():
        if is_segment(name):
            data[len(data) // 2] ^= 1
    assert backup.bodies() is None


@pytest.mark.parametrize("how", ["crash", "isolate"])
def test_a_snapshot_ends_with_its_leader_and_the_next_leader_gives_a_whole_one(how):
    world = World()
    world.declare("q", arguments=QUORUM)
    bodies = numbered(60, padding=50_000)
    fill(world, "c", bodies)
    backup = Backup(world, "c")
    backup.read()
    getattr(world, how)(world.placement("q").leader)
    assert backup.bodies() is None
    assert Backup(world, "c").bodies() == bodies


@pytest.mark.parametrize("delay_ms", [0, 1, 2, 4, 8])
def test_a_load_is_added_once_whenever_its_leader_fails_and_whoever_repeats_it(delay_ms):
    world = World(seed=delay_ms)
    world.declare("q", arguments=QUORUM)

    def ask(on, step):
        return answer(world, world[on].handle("q").backup, step).number

    def load(position):
        messages = [message_of(b"%d" % number) for number in (position, position + 1)]
        return LoadMessages(7, position, MessageBatch(messages), {1: 3})

    assert ask("c", load(0)) == UNMARKED
    ask("c", SetMark(7))
    assert ask("c", load(0)) == 2
    world["c"].handle("q").backup(load(2), lambda _: None)
    world.run(delay_ms)
    world.cut_power(world.placement("q").leader)
    assert [ask("b", load(position)) for position in (2, 0, 6, 4)] == [4, 4, 4, 6]
    assert ask("b", ReadMark(8)) == UNMARKED
    found = [(each.body, each.returns) for each in browse(world, "b")]
    assert found == [(b"%d" % number, 3 * (number % 2)) for number in range(6)]
