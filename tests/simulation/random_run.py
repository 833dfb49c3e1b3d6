"""One seed's story: clients at work under random faults, then recovery and the reckoning."""

from random import Random

from tests.simulation.checker import DEAD_LETTERS
from tests.simulation.world import RaiseSimulatedLevel, World, policy_command
from warrenmq.catalog.levels import LEVEL_0_1, TOP_LEVEL
from warrenmq.forwarding.consuming import ACK, REJECT, REQUEUE

STEPS = 120
# Large enough to be stored and sent once for all the queues that it goes to.
SHARED_BYTES = 10 * 1024
EVERYWHERE = {"ha-mode": "all"}
QUEUE_ARGUMENTS = {
    "ordered": {"x-single-active-consumer": True},
    "work": {
        "x-max-priority": 2,
        "x-dead-letter-exchange": "",
        "x-dead-letter-routing-key": DEAD_LETTERS,
    },
    "bounded": {"x-max-length": 5, "x-overflow": "reject-publish"},
    "quorum": {"x-queue-type": "quorum", "x-single-active-consumer": True},
    "partitioned": {"x-partitions": 3},
    "keyed": {"x-partitions": 3, "x-single-active-consumer": True},
    # It is fed through the delayed exchange, and refuses some of what is due.
    "later": {"x-max-length": 5, "x-overflow": "reject-publish"},
}


class RandomRun:
    def __init__(self, seed, narrate=lambda line: None):
        random = self.random = Random(seed)
        self._narrate = narrate
        self.world = World(
            random.choice(["abc", "abc", "abc", "abcd", "abcde"]),
            seed,
            memory_bytes=random.choice([500, 5_000, 1 << 24]),
            wal_bytes=random.choice([500, 5_000, 1 << 24]),
            level=random.choice([LEVEL_0_1] + [TOP_LEVEL] * 3),
        )
        self.world.network.slowness_ms = random.choice([1, 3, 20])
        # Losing a disk is survivable only with two copies, so such runs keep their policy.
        self._may_harm_disk = random.random() < 0.35
        self._fixed_policy = self._may_harm_disk or random.random() < 0.3
        self._transient_share = random.choice([0, 0.3, 0.9])
        self._large_share = random.choice([0] * 9 + [0.1])
        self._consumer_share = random.choice([0.02, 0.25])
        self._publishers = {}
        self._consumers = []
        self._fanout_share = random.choice([0, 0, 0, 0.25])
        queue_count = random.choice([2, 2, 3] if self._fanout_share else [1, 1, 2])
        self._queues = random.sample(sorted(QUEUE_ARGUMENTS), queue_count)
        self._all_queues = self._queues + [DEAD_LETTERS] * ("work" in self._queues)
        # Each run has its own few kinds of fault, so that rare pairings get their turn.
        faults = [self._crash, self._cut_power, self._restart_at_once, self._stop, self._freeze]
        faults += [self._isolate, self._partition, self._reset_link, self._upset_store]
        faults += [self._slow_disk, self._fill_disk, self._black_out, self._join]
        faults += [self._hang_disk, self._stall_store]
        self._faults = random.sample(faults, random.randint(2, 6))
        if not self._fixed_policy:
            self._faults.append(self._change_policy)
        if self.world.catalog.level < TOP_LEVEL and random.random() < 0.6:
            self._faults.append(self._raise_level)
        if self._may_harm_disk:
            self._faults.append(self._harm_disk)

    def run(self):
        world, random = self.world, self.random
        world.checker.ordered = {"ordered", "quorum", "keyed"}
        world.checker.floor = 2 if self._fixed_policy else 1
        world.set_policy(EVERYWHERE if self._fixed_policy else self._random_policy())
        for name in self._all_queues:
            on = random.choice(list(world.nodes))
            world.declare(name, on, arguments=QUEUE_ARGUMENTS.get(name))
        if "later" in self._queues:
            world.delay_into("later")
        if self._fanout_share:
            world.fan_out_to(*self._queues)
        for _ in range(STEPS):
            self._step()
        self._reckon()
        return world.checker

    def _step(self):
        random = self.random
        roll = random.random()
        if roll < 0.13:
            self._do(random.choice(self._faults))
        elif roll < 0.25:
            self._do(self._repair)
        elif roll < 0.25 + self._consumer_share:
            self._consume()
        else:
            self._publish()
        self.world.run(random.choice([0, 0, 1, 1, 2, 3, 5, 8, 15, 40, 150, 700, 2500]))

    def _do(self, action):
        subject = action()
        if subject is not None:
            self._narrate(f"{self.world.time.now:>7} ms {action.__name__[1:]} {subject}")

    def _reckon(self):
        world = self.world
        self._narrate(f"{world.time.now:>7} ms faults end")
        world.run_until(self._all_recovered, "every node to serve")
        world.run_until(lambda: not world.checker.unanswered(), "every publish to be answered")
        world.run_until(self._is_drained, "the queues to be drained, and whole")
        assert not world.checker.lost(), f"lost {world.checker.lost()}"

    def _all_recovered(self):
        self.world.recover()
        return all(node.serving for node in self.world.nodes.values())

    def _is_drained(self):
        world = self.world
        for consumer in self._live_consumers():
            consumer.ack_from_now_on()
        for name in self._all_queues:
            if not any(c.active and c.queue == name for c in self._live_consumers()):
                self._consumers.append(world.consumer("a", name))
        logs = [log for node in world.nodes.values() for log in node.storage.logs.values()]
        return all(map(world.has_every_copy, world.catalog.placements.values())) and not any(
            log.messages.count or log.messages.weight for log in logs
        )

    def _live_consumers(self):
        self._consumers = [c for c in self._consumers if c.node.alive and (c.active or c.unsettled)]
        return [consumer for consumer in self._consumers if consumer.node.is_running]

    def _publish(self):
        random = self.random
        if serving := self.world.serving():
            node = random.choice(serving)
            if node not in self._publishers:
                self._publishers[node] = self.world.publisher(node.name)
            if random.random() < self._fanout_share:
                persistent = random.random() >= self._transient_share
                self._publishers[node].fan_out(persistent, SHARED_BYTES * random.randint(1, 3))
                return
            queue = random.choice(self._queues)
            for _ in range(random.choice([1, 1, 3])):
                self._publishers[node].publish(
                    queue,
                    persistent=random.random() >= self._transient_share,
                    priority=random.randint(0, 3),
                    padding=300_000 if random.random() < self._large_share else 0,
                    key=random.choice([None, "k", "l", "m", "n"]) if queue == "keyed" else None,
                    delay_ms=random.choice([1, 30, 2_000, 9_000]) if queue == "later" else 0,
                )

    def _consume(self):
        random = self.random
        consumers = self._live_consumers()
        roll = random.random()
        if len(consumers) < 3 and (roll < 0.3 or not consumers):
            if serving := self.world.serving():
                on, queue = random.choice(serving).name, random.choice(self._all_queues)
                self._consumers.append(self.world.consumer(on, queue, random.choice([1, 5, 100])))
            return
        consumer = random.choice(consumers)
        if roll > 0.93:
            consumer.close()
        elif roll > 0.8:
            consumer.limit(random.choice([1, 2, 50]), on_demand=random.random() < 0.5)
        else:
            outcomes = [ACK, ACK, REQUEUE, REJECT if consumer.queue == "work" else ACK]
            consumer.settle(random.choice([1, 3, 100]), random.choice(outcomes))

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
        self.world.stall_store()
        return "until it is repaired"

    def _hang_disk(self):
        return self._strike(self.world.hang_disk)

    def _slow_disk(self):
        def slow(name):
            self.world[name].disk.slowness_ms = self.random.choice([50, 1_000, 8_000])

        return self._strike(slow)

    def _fill_disk(self):
        def fill(name):
            self.world[name].disk.on_full = lambda: self.world.crash(name)

        return self._strike(fill)

    def _random_policy(self):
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
        definition = self._random_policy()
        self._submit(policy_command(definition))
        return definition

    def _raise_level(self):
        return self._submit(RaiseSimulatedLevel())

    def _submit(self, command):
        return self._strike(lambda name: self.world[name].changes.submit(command, lambda _: None))

    def _join(self):
        world = self.world
        if len(world.nodes) == 5:
            return None
        name = "abcde"[len(world.nodes)]
        world.run_until(self._all_recovered, "every node to serve")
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
            world.run_until(self._all_recovered, "every node to serve")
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

    def _repair(self):
        world = self.world
        if self.random.random() < 0.4:
            world.recover()
            return "everything"
        name = self.random.choice(list(world.nodes))
        if not world[name].alive:
            world.start(name)
        elif world[name].frozen:
            world.thaw(name)
        else:
            return None
        return name
