"""The faults of an ordinary seed, which strike any node, and any number at once."""

from tests.simulation.queue_kinds import SHORT_LIVED
from tests.simulation.world import RaiseSimulatedLevel, policy_command
from warrenmq.core.catalog.commands.topology import SetDrained
from warrenmq.core.catalog.levels import TOP_LEVEL
from warrenmq.core.catalog.machines import machines_among
from warrenmq.core.members.submitter import CHANGE_TIMEOUT_MS

EVERYWHERE = {"ha-mode": "all"}


class Faults:
    """Each fault returns what it struck, for the story, or None if it did nothing."""

    client_nodes = None

    def __init__(self, world, random):
        self.world = world
        self.random = random
        # Losing a disk is survivable only with two copies, so such runs keep their policy.
        self._may_harm_disk = random.random() < 0.35
        self.keeps_policy = self._may_harm_disk or random.random() < 0.3
        # Each run has its own few kinds of fault, so that rare pairings get their turn.
        kinds = [self._crash, self._cut_power, self._restart_at_once, self._stop, self._freeze]
        kinds += [self._isolate, self._partition, self._reset_link, self._upset_store]
        kinds += [self._slow_disk, self._fill_disk, self._black_out, self._join]
        kinds += [self._hang_disk, self._stall_store, self._drain]
        self.kinds = random.sample(kinds, random.randint(2, 7))
        if not self.keeps_policy:
            self.kinds.append(self._change_policy)
        if world.catalog.level < TOP_LEVEL and random.random() < 0.6:
            self.kinds.append(self._raise_level)
        if self._may_harm_disk:
            self.kinds.append(self._harm_disk)

    def first_policy(self):
        return EVERYWHERE if self.keeps_policy else self.random_policy()

    def next_fault(self):
        has_short_lived = any(name in SHORT_LIVED for _, name in self.world.catalog.queues)
        if has_short_lived and self.random.random() < 0.2:
            return self._stall_store
        return self.random.choice(self.kinds)

    def all_recovered(self):
        """Ends every fault, and says whether every node serves."""
        world = self.world
        world.recover()
        for name, member in world.catalog.members.items():
            if member.drained and world[name].serving:
                world[name].changes.submit(SetDrained(name, False), lambda _: None)
        return all(node.serving for node in world.nodes.values())

    def _victim(self):
        """A running node, more often a leader."""
        leaders = sorted(placement.leader for placement in self.world.catalog.placements.values())
        nodes = self.world.nodes
        running = [name for name in [*nodes, *leaders] if name and nodes[name].is_running]
        return self.random.choice(running) if running else None

    def _strike(self, fault):
        if (name := self._victim()) is not None:
            fault(name)
        return name

    def _crash(self):
        return self._strike(self.world.crash)

    def _cut_power(self):
        # A garbled tail counts as damage, and two damaged copies are not survivable.
        garble = not self._may_harm_disk and not self.world.checker.harmed
        return self._strike(lambda name: self.world.cut_power(name, garble))

    def _restart_at_once(self):
        return self._strike(lambda name: (self.world.crash(name), self.world.start(name)))

    def _stop(self):
        return self._strike(lambda name: self.world[name].serving and self.world.stop(name))

    def _freeze(self):
        return self._strike(self.world.freeze)

    def _isolate(self):
        return self._strike(self.world.isolate)

    def _black_out(self):
        for name, node in self.world.nodes.items():
            if node.powered:
                self.world.cut_power(name)
        return "everywhere"

    def _partition(self):
        names = list(self.world.nodes)
        senders, receivers = (self.random.sample(names, self.random.randint(1, 2)) for _ in "sr")
        self.world.block(senders, receivers)
        return f"from {senders} to {receivers}"

    def _reset_link(self):
        pair = self.random.sample(list(self.world.nodes), 2)
        self.world.network.reset(*pair)
        return pair

    def _upset_store(self):
        self.world.store_flakiness = self.random.choice([0.3, 0.7])
        return self.world.store_flakiness

    def _stall_store(self):
        if self.world.store_backlog is not None:
            # Whatever change is waiting now times out.
            self.world.run(CHANGE_TIMEOUT_MS)
        self.world.stall_store()
        return "until it is repaired"

    def _hang_disk(self):
        return self._strike(self.world.hang_disk)

    def _drain(self):
        def drain(name):
            self.world[name].changes.submit(SetDrained(name, True), lambda _: None)
            for connection in list(self.world[name].clients.connections.values()):
                connection.force_close("Node was put into maintenance mode")

        return self._strike(drain)

    def _slow_disk(self):
        def slow(name):
            self.world[name].disk.slowness_ms = self.random.choice([50, 1_000, 8_000])

        return self._strike(slow)

    def _fill_disk(self):
        def fill(name):
            self.world[name].disk.on_full = lambda: self.world.crash(name)

        return self._strike(fill)

    def random_policy(self):
        random = self.random
        names = random.sample(list(self.world.nodes), 2)
        return random.choice(
            [
                EVERYWHERE,
                {**EVERYWHERE, "ha-min-in-sync": random.randint(1, 3)},
                {"ha-mode": "exactly", "ha-params": random.randint(1, 3)},
                {"ha-mode": "nodes", "ha-params": names},
            ]
        )

    def _change_policy(self):
        definition = self.random_policy()
        self._submit(policy_command(definition))
        return definition

    def _raise_level(self):
        return self._submit(RaiseSimulatedLevel())

    def _submit(self, command):
        return self._strike(lambda name: self.world[name].changes.submit(command, lambda _: None))

    def _join(self):
        world = self.world
        machines = len(machines_among(world.nodes))
        if machines == 5:
            return None
        name = "abcde"[machines]
        world.run_until(self.all_recovered, "every node to serve")
        world.join(name)
        return name

    def _harm_disk(self):
        world = self.world
        if world.checker.harmed or (name := self._victim()) is None:
            return None
        world.checker.harmed.add(name)
        disk = world[name].disk
        harm = self.random.choice(["rot", "rot while running", "lose a segment", "wipe"])
        if harm == "wipe":
            world.run_until(self.all_recovered, "every node to serve")
            is_core = len(world.cores_of(name)) > 1
            if is_core or (world.catalog.level == TOP_LEVEL and self.random.random() < 0.5):
                world.wipe(name)
                return f"{name}: wipe, and rejoin"
            world.crash(name)
            world.checker.floor = 1
            world.forget(name)
            world.join(name)
        elif harm == "rot while running":
            disk.rot(".segment")
        else:
            world.crash(name)
            disk.rot() if harm == "rot" else disk.lose_segment()
            if self.random.random() < 0.5:
                # With no member that kept running, only its damage speaks against this one.
                self._black_out()
                harm += ", in a black-out"
        return f"{name}: {harm}"

    def repair(self):
        world = self.world
        if self.random.random() < 0.4:
            self.all_recovered()
            return "everything"
        name = self.random.choice(list(world.nodes))
        if not world[name].alive:
            world.start(name)
        elif world[name].frozen:
            world.thaw(name)
        else:
            return None
        return name
