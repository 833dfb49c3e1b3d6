"""Single active consumers of the stream protocol, while nodes fail."""

import pytest

from tests.simulation.world import World
from tests.support.stream_bench import BenchWire, start_service
from tests.support.stream_wire import Code, Key
from warrenmq.core.members.endings import REFUSED_FOR_MS
from warrenmq.protocols.stream.groups.coordinator import GIVE_UP_MS


class Group:
    """Its clients answer at once, and it fails the run if two that can read are ever active."""

    def __init__(self, seed=0):
        self.world = World("abc", seed=seed)
        self.services = {name: start_service(self.world[name].broker) for name in "abc"}
        self.members, self.active, self.changes = {}, set(), 0
        assert self.connect("a").create_super_stream("all", ["r", "s"], ["r", "s"]) == Code.OK
        self.world.run_until(lambda: self.world.is_whole("s"))
        self.leader = self.world.placement("s").leader
        self.others = sorted(set("abc") - {self.leader})

    def connect(self, node):
        return BenchWire(self.world.time, self.world[node].clients, self.services[node]).open("/")

    def join(self, name, node, super_stream=None):
        wire = self.members[name] = self.connect(node)
        wire.node = self.world[node]
        assert wire.join(0, "s", "group", super_stream=super_stream) == Code.OK

    def leave(self, name):
        self.members.pop(name).close()
        self.active.discard(name)

    def restart(self, node):
        self.world.start(node)
        self.services[node] = start_service(self.world[node].broker)
        self.world.run_until(lambda: self.world[node].serving)

    def run(self, duration_ms):
        for _ in range(0, duration_ms, 20):
            self.world.run(20)
            for name, wire in list(self.members.items()):
                if not wire.node.alive or wire.has_unread(Key.METADATA_UPDATE):
                    self.leave(name)
                elif wire.has_unread(Key.CONSUMER_UPDATE):
                    self.changes += 1
                    (self.active.add if wire.consumer_update()[1] else self.active.discard)(name)
            assert len(self.active) <= 1
        return self.active


def test_a_new_leader_keeps_the_active_consumer_and_the_order_of_the_others():
    group = Group()
    first, second = group.others
    for name, node in (("oldest", second), ("middle", first), ("newest", second)):
        group.join(name, node)
    assert group.run(200) == {"oldest"}
    group.world.crash(group.leader)
    assert (group.run(GIVE_UP_MS + 2_000), group.changes) == ({"oldest"}, 1)
    group.leave("oldest")
    assert group.run(200) == {"middle"}


def test_the_next_takes_over_when_the_active_one_dies_with_the_leader():
    group = Group()
    group.join("doomed", group.leader)
    group.join("next", group.others[0])
    assert group.run(200) == {"doomed"}
    group.world.crash(group.leader)
    assert group.run(REFUSED_FOR_MS + 1_500) == {"next"}


def test_one_that_is_cut_off_stops_before_the_next_begins():
    group = Group()
    group.join("cut off", group.others[0])
    group.join("next", group.others[1])
    assert group.run(200) == {"cut off"}
    group.world.isolate(group.others[0])
    assert group.run(GIVE_UP_MS + 5_000) == {"next"}
    group.world.heal()
    assert group.run(3_000) == {"next"}


@pytest.mark.parametrize("seed", range(6))
def test_one_is_active_after_any_mix_of_joins_leaves_and_crashes(seed):
    group = Group(seed)
    world, random = group.world, group.world.random
    super_stream = "all" if seed % 2 else None
    for step in range(14):
        node = random.choice("abc")
        match random.randrange(6):
            case 0 if group.members:
                group.leave(random.choice(sorted(group.members)))
            case 1:
                world.crash(node)
                group.run(random.choice([20, 2_000]))
                group.restart(node)
                group.run(2_000)
            case _:
                group.join(step, node, super_stream)
        group.run(random.choice([20, 20, 300]))
    group.join("last", "a", super_stream)
    names = list(group.members)
    assert group.run(3_000) == {names[1 % len(names)] if super_stream else names[0]}
