"""One seed's story: clients at work under random faults, then recovery and the reckoning."""

from random import Random

from tests.simulation.amqp_load import AmqpLoad
from tests.simulation.checker import has_one_copy_per_machine
from tests.simulation.direct_load import DirectLoad
from tests.simulation.faults import Faults
from tests.simulation.gentle_faults import GentleFaults
from tests.simulation.machine_faults import MachineFaults
from tests.simulation.memory import check_memory
from tests.simulation.queue_kinds import ORDERED, SHORT_LIVED, declare_options
from tests.simulation.traffic import Traffic
from tests.simulation.world import World
from warrenmq.core.catalog.levels import LEVEL_0_1, TOP_LEVEL
from warrenmq.core.catalog.parts import title_of
from warrenmq.core.catalog.records import Placement, Queue

STEPS = 120
# One seed in this many has gentle faults, and checks promise 6 in full.
GENTLE_EVERY = 4
# One seed in this many has machines with several cores. None of those is gentle.
MACHINES_EVERY = 8
# The seeds take these in turn. In the first, one zone alone could fill an in-sync set.
ZONES = ("xyzxx", "", "", "xxyzy", "")


class RandomRun:
    def __init__(self, seed, narrate=lambda line: None):
        random = self.random = Random(seed)
        self._narrate = narrate
        has_machines = seed % MACHINES_EVERY == 0
        world = self.world = World(
            random.choice(["abc", "abc", "abc", "abcd", "abcde"]),
            seed,
            memory_bytes=random.choice([500, 5_000, 1 << 24]),
            wal_bytes=random.choice([500, 5_000, 50_000, 1 << 24]),
            level=TOP_LEVEL if has_machines else random.choice([LEVEL_0_1] + [TOP_LEVEL] * 3),
            cores=random.choice(["2", "13", "222", "321"]) if has_machines else "",
            zones=ZONES[seed % len(ZONES)],
        )
        world.network.slowness_ms = random.choice([1, 3, 20])
        world.catalog.watch(self._tell_of_placements)
        self._is_gentle = seed % GENTLE_EVERY == GENTLE_EVERY - 1
        faults = MachineFaults if has_machines else GentleFaults if self._is_gentle else Faults
        self._faults = faults(world, random)
        self._traffic = Traffic(world, random, self._faults.client_nodes)
        self._direct = DirectLoad(world, random, self._traffic)
        self._amqp = AmqpLoad(world, random, self._traffic)
        self._amqp_share = random.choice([0, 0.5, 1])
        self._consumer_share = 0.4 if self._is_gentle else random.choice([0.02, 0.25, 0.4])

    def run(self):
        self._set_up()
        for _ in range(STEPS):
            self._step()
        self._reckon()
        return self.world.checker

    def _set_up(self):
        world, checker, traffic = self.world, self.world.checker, self._traffic
        checker.ordered = ORDERED
        checker.floor = 2 if self._faults.keeps_policy else 1
        checker.is_exact = self._is_gentle
        checker.uses.judges_deletions = True
        clients = " ".join(self._faults.client_nodes or world.nodes)
        self._tell(f"level {world.catalog.level}, queues {traffic.queues}, clients on {clients}")
        world.set_policy(self._faults.first_policy())
        for name in traffic.queues:
            world.declare(name, self.random.choice(list(world.nodes)), **declare_options(name))
        if "later" in traffic.targets:
            world.delay_into("later")
        if traffic.fanout_share:
            world.fan_out_to(*traffic.targets)

    def _step(self):
        random = self.random
        roll = random.random()
        load = self._amqp if random.random() < self._amqp_share else self._direct
        if roll < 0.13:
            if random.random() < 0.4:
                self._stir(load)
            self._do(self._faults.next_fault())
        elif roll < 0.25:
            self._do(self._faults.repair)
        elif roll < 0.25 + self._consumer_share:
            load.consume()
        else:
            load.publish()
        for queue in self._traffic.targets:
            if queue in SHORT_LIVED and random.random() < 0.15:
                load.come_or_go(queue)
        self.world.run(random.choice([0, 0, 1, 1, 2, 3, 5, 8, 15, 40, 150, 700, 2500]))
        check_memory(self.world, self._amqp.connections)

    def _stir(self, load):
        """So that the next fault finds publishes, deliveries and settlements on their way."""
        random = self.random
        for action in random.choices([load.publish, load.consume, load.consume], k=3):
            action()
            self.world.run(random.randint(0, self.world.network.slowness_ms))

    def _do(self, action):
        subject = action()
        if subject is not None:
            self._tell(f"{action.__name__.lstrip('_')} {subject}")

    def _tell(self, line):
        self._narrate(f"{self.world.time.now:>7} ms {line}")

    def _tell_of_placements(self, changes):
        for old, new in changes:
            if isinstance(new, Placement):
                title = title_of(self.world.catalog.queues_by_id[new.queue_id])
                self._tell(f"  {title}: epoch {new.epoch}, led by {new.leader!r}, {new.in_sync}")
            elif isinstance(old, Queue) and new is None:
                self._tell(f"  {old.name} is deleted")

    def _reckon(self):
        world = self.world
        self._tell("faults end")
        world.run_until(self._faults.all_recovered, "every node to serve")
        world.run_until(self._is_all_answered, "every request to be answered")
        world.run_until(self._is_drained, "the queues to be drained, and whole")
        assert not world.checker.lost(), f"lost {world.checker.lost()}"
        world.run_until(self._amqp.close, "every connection to close")
        if "expiring" in self._traffic.queues:
            world.run_until(self._has_expired, "the unused queue to expire")

    def _is_all_answered(self):
        return self._amqp.drain() and not self.world.checker.unanswered()

    def _is_drained(self):
        world = self.world
        self._faults.all_recovered()
        self._direct.drain()
        logs = [log for node in world.nodes.values() for log in node.storage.logs.values()]
        return (
            self._is_all_answered()
            and all(map(world.has_every_copy, world.catalog.placements.values()))
            and all(map(has_one_copy_per_machine, world.catalog.placements.values()))
            and not world.surplus_cores()
            and not any(log.messages.count or log.messages.weight for log in logs)
        )

    def _has_expired(self):
        return self._direct.close() and ("/", "expiring") not in self.world.catalog.queues
