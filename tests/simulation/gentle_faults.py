"""The faults under which promise 6 holds in full, so that clients must see nothing but pauses."""

from tests.simulation.faults import EVERYWHERE
from tests.simulation.world import RaiseSimulatedLevel
from warrenmq.core.catalog.commands.topology import SetDrained
from warrenmq.core.catalog.levels import TOP_LEVEL

# A hung disk may hold up confirms for this long.
HUNG_DISK_PAUSE_MS = 10_000


class GentleFaults:
    """They strike one node at a time, and one without clients. Any link may be reset, at any time,
    and any node drained, which is also how the leaders get back to where they can be struck.
    """

    keeps_policy = True

    def __init__(self, world, random):
        self.world = world
        self.random = random
        names = random.sample(list(world.nodes), len(world.nodes))
        count = random.randint(1, len(names) - 1)
        self.client_nodes, self._targets = names[:count], names[count:]
        self._struck = None
        kinds = [self._crash, self._cut_power, self._restart_at_once, self._stop]
        kinds += [self._freeze, self._isolate, self._hang_disk, self._drain]
        self._kinds = random.sample(kinds, random.randint(1, 4))
        self._awaits_hand_over = random.random() < 0.5
        self._reset_share = random.choice([0, 0.2, 0.6])
        self._raises_level = world.catalog.level < TOP_LEVEL and random.random() < 0.6

    def first_policy(self):
        return EVERYWHERE

    def next_fault(self):
        random = self.random
        if random.random() < self._reset_share:
            return self._reset_link
        if self._raises_level and random.random() < 0.15:
            return self._raise_level
        if not self._is_calm():
            return self.repair
        self._struck = self._target()
        if not self._leads(self._struck) and random.random() < 0.7:
            return self._drain_a_leader
        return random.choice(self._kinds)

    def repair(self):
        return "everything" if self.all_recovered() else None

    def all_recovered(self):
        """Ends the fault if it may, and says whether every node serves."""
        world = self.world
        # A leader that comes back after it has given up on the clients' nodes has requeued.
        if world.network.blocked and self._leads(self._struck):
            return False
        if self._awaits_hand_over and self._struck and world[self._struck].disk.is_hung:
            world.run_until(self._is_all_confirmed, "confirms past a hung disk", HUNG_DISK_PAUSE_MS)
        world.recover()
        for name, member in world.catalog.members.items():
            if member.drained and world[name].serving:
                self._set_drained(name, False)
        return all(node.serving for node in world.nodes.values())

    def _is_calm(self):
        world = self.world
        return (
            not world.network.blocked
            and not any(member.drained for member in world.catalog.members.values())
            and all(n in world.serving() and not n.disk.is_hung for n in world.nodes.values())
            and all(map(world.has_every_copy, world.catalog.placements.values()))
        )

    def _is_all_confirmed(self):
        return all(sent.publisher.is_behind for sent in self.world.checker.unanswered())

    def _leaders(self):
        return sorted(placement.leader for placement in self.world.catalog.placements.values())

    def _leads(self, name):
        return name in self._leaders()

    def _target(self):
        leading = [name for name in self._leaders() if name in self._targets]
        return self.random.choice(leading or self._targets)

    def _set_drained(self, name, drained):
        self.world[name].changes.submit(SetDrained(name, drained), lambda _: None)

    def _strike(self, fault):
        fault(self._struck)
        return self._struck

    def _crash(self):
        return self._strike(self.world.crash)

    def _cut_power(self):
        return self._strike(self.world.cut_power)

    def _restart_at_once(self):
        return self._strike(lambda name: (self.world.crash(name), self.world.start(name)))

    def _stop(self):
        return self._strike(self.world.stop)

    def _freeze(self):
        return self._strike(self.world.freeze)

    def _isolate(self):
        return self._strike(self.world.isolate)

    def _hang_disk(self):
        return self._strike(self.world.hang_disk)

    def _drain(self):
        return self._strike(lambda name: self._set_drained(name, True))

    def _drain_a_leader(self):
        """Its clients stay, as they do when a queue is moved."""
        self._struck = self.random.choice([name for name in self._leaders() if name] or ["a"])
        return self._drain()

    def _reset_link(self):
        pair = self.random.sample(list(self.world.nodes), 2)
        self.world.network.reset(*pair)
        return pair

    def _raise_level(self):
        name = self.client_nodes[0]
        self.world[name].changes.submit(RaiseSimulatedLevel(), lambda _: None)
        return name
