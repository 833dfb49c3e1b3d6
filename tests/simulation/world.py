"""A simulated cluster, and the verbs that drive it."""

from itertools import count
from random import Random

from tests.simulation.amqp_connection import AmqpConnection
from tests.simulation.checker import Checker
from tests.simulation.clients import DELAYING, FANOUT, Consumer, Publisher
from tests.simulation.disk import Disk
from tests.simulation.network import Network
from tests.simulation.node import Node
from tests.support.control_plane import MemoryStore, Timeline
from warrenmq.core.catalog.checks import with_queue_type
from warrenmq.core.catalog.commands.policies import SetPolicy
from warrenmq.core.catalog.commands.topology import Bind, DeclareExchange, SetDrained
from warrenmq.core.catalog.commands.vhosts import seed_records
from warrenmq.core.catalog.draft import Command
from warrenmq.core.catalog.levels import LEVEL_0_1, TOP_LEVEL
from warrenmq.core.catalog.machines import (
    core_name,
    core_number,
    cores_among,
    is_first_core,
    machine_of,
)
from warrenmq.core.catalog.parts import DELAYED
from warrenmq.core.catalog.records import (
    Binding,
    Cluster,
    Exchange,
    FeatureLevel,
    Member,
    Policy,
    Queue,
)
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.errors import UnavailableError
from warrenmq.core.members.commands import (
    AddMember,
    ChangeVoters,
    RemoveCore,
    RemoveMember,
    ReplaceMember,
    SetCores,
)
from warrenmq.core.members.store import CatalogSnapshot
from warrenmq.core.message.tables import encode_table

PATIENCE_MS = 120_000


class RaiseSimulatedLevel(Command, frozen=True):
    """Raises the feature level without asking the nodes, which all run this release."""

    def apply(self, draft):
        draft.put(FeatureLevel(TOP_LEVEL))


class World:
    """Nodes are named by letters. The first three vote. `zones` has a letter for each node.

    `cores` has a digit for each, which makes it a machine: the second core of "a" is "a~2".
    """

    def __init__(
        self,
        names="abc",
        seed=0,
        memory_bytes=1 << 20,
        wal_bytes=1 << 20,
        level=TOP_LEVEL,
        zones="",
        cores="",
    ):
        self.cores = dict(zip(names, map(int, cores), strict=False))
        self.zones = dict(zip("abcdefghi", zones, strict=False))
        self.random = Random(seed)
        self.time = Timeline()
        self.network = Network(self)
        self.memory_bytes = memory_bytes
        self.wal_bytes = wal_bytes
        self.store_flakiness = 0
        # While the store is stalled, what it has been asked and will do when it resumes.
        self.store_backlog = None
        self.voters = tuple(names[:3])
        self._serials = count(1)
        names = [core for name in names for core in self._wanted_cores(name)]
        records = [
            Cluster("id", "simulated", self.voters),
            *map(self._member, names),
            *seed_records("guest", "guest", "/", self.random),
        ]
        if level > LEVEL_0_1:
            records.append(FeatureLevel(level))
        self.store = MemoryStore(CatalogSnapshot(1, records, []))
        # What the store holds, which any node may be behind.
        self.catalog = Catalog()
        self.catalog.load(1, records)
        self.checker = Checker(self)
        self.nodes = {}
        for name in names:
            self.start(name)
        self.run_until(lambda: all(node.serving for node in self.nodes.values()), "nodes to start")

    def __getitem__(self, name):
        return self.nodes[name]

    def run(self, duration_ms):
        self.time.run(duration_ms)

    def run_until(self, condition, what="a condition", within_ms=PATIENCE_MS):
        deadline = self.time.now + within_ms
        step_ms = 1
        while not condition():
            assert self.time.now < deadline, f"waited {within_ms} ms for {what}"
            self.time.run(step_ms)
            step_ms = min(step_ms + 1 + step_ms // 8, 500)

    def fail(self, error):
        """End the run with `error`, from a place where the nodes would catch it."""

        def raise_it():
            raise error

        self.time.after(0, raise_it)

    def next_serial(self):
        return next(self._serials)

    def serving(self):
        return [node for node in self.nodes.values() if node.serving and node.is_running]

    def commit(self, entry):
        committed = self.store.commit(entry)
        if committed:
            self.catalog.apply(entry.transaction)
        return committed

    def reaches_store(self, node):
        voters = [self.nodes[name] for name in self.voters if name in self.nodes]
        reached = [v for v in voters if v.is_running and self.network.passes(node.name, v.name)]
        return 2 * len(reached) > len(self.voters)

    def change(self, command):
        """Commit a change through any node that can, and wait for it."""
        for _ in range(100):
            self.run_until(self.serving, "a node to serve")
            node, answers = self.random.choice(self.serving()), []
            node.changes.submit(command, answers.append)
            self.run_until(lambda n=node, a=answers: a or not n.is_running, f"{command}")
            if answers and not isinstance(answers[0], UnavailableError):
                assert answers[0] is None, answers[0]
                return
            self.run(200)
        raise AssertionError(f"{command} was never committed")

    def set_policy(self, definition, pattern=".*"):
        self.change(policy_command(definition, pattern))

    def declare(self, name, on="a", durable=True, auto_delete=False, arguments=None):
        self.change(self.declaration(name, on, durable, auto_delete, arguments))

    def declaration(self, name, on, durable=True, auto_delete=False, arguments=None):
        placer, table = self.nodes[on].queues.placer, encode_table(arguments or {})
        queue = Queue("/", name, placer.new_id(), durable, auto_delete, arguments=table)
        return placer.declare_queue(with_queue_type(self.catalog, queue))

    def delay_into(self, queue_name, on="a"):
        """Bind the queue, by its name, to the delayed exchange, which is declared if need be."""
        arguments = encode_table({"x-delayed-type": "direct"})
        exchange = Exchange("/", DELAYING, DELAYED, arguments=arguments)
        self.change(self.nodes[on].queues.placer.declare_exchange(exchange))
        self.change(Bind(Binding("/", DELAYING, queue_name, True, queue_name.encode())))

    def fan_out_to(self, *queue_names):
        """Bind the queues to the exchange that `Publisher.fan_out` uses."""
        self.change(DeclareExchange(Exchange("/", FANOUT, "fanout")))
        for name in queue_names:
            self.change(Bind(Binding("/", FANOUT, name, True, b"")))

    def raise_level(self):
        self.change(RaiseSimulatedLevel())

    def drain(self, name):
        self.change(SetDrained(name, True))

    def revive(self, name):
        self.change(SetDrained(name, False))

    def delay_placement(self):
        return self.catalog.placements[self.catalog.exchanges["/", DELAYING].queue_id]

    def placements(self, queue_name):
        return self.catalog.placements_of(self.catalog.queues["/", queue_name])

    def placement(self, queue_name):
        return self.catalog.placements[self.catalog.queues["/", queue_name].id]

    def log_of(self, queue_name, on):
        return self.nodes[on].storage.logs.get(self.placement(queue_name).queue_id)

    def is_whole(self, queue_name):
        """Whether every replica is in sync, in its present boot."""
        return all(map(self.has_every_copy, self.placements(queue_name)))

    def has_every_copy(self, placement):
        replicas = (placement.leader, *placement.mirrors)
        return placement.in_sync == {
            name: self.nodes[name].peers.boot
            for name in replicas
            if name in self.nodes and self.nodes[name].serving
        } and len(placement.in_sync) == len(replicas)

    def publisher(self, on):
        return Publisher(self, self.nodes[on], self.next_serial())

    def consumer(self, on, queue_name, prefetch=1000, exclusive=False):
        return Consumer(self, self.nodes[on], queue_name, prefetch, exclusive)

    def connect(self, on, buffer_bytes=1 << 16):
        """An AMQP connection, whose socket stalls once that much is unread."""
        return AmqpConnection(self, self.nodes[on], buffer_bytes)

    def channel(self, on, **options):
        """An AMQP channel on a connection of its own, once it is open."""
        connection = self.connect(on)
        self.run_until(lambda: connection.is_ready, "a connection to open")
        channel = connection.channel(**options)
        self.run_until(lambda: channel.is_idle, "a channel to open")
        return channel

    def ask(self, on, queue_name, question):
        """The answer to a handle's `inspect`, `get`, `purge` or `sync`."""
        answers = []
        getattr(self.nodes[on].handle(queue_name), question)(answers.append)
        self.run_until(lambda: answers, f"an answer to {question}")
        return answers[0]

    def start(self, name):
        disk = self.nodes[name].disk if name in self.nodes else Disk(self.random)
        self.nodes[name] = Node(self, name, next(self._serials), disk)
        self.time.after(self.random.randint(0, 3), self.network.review)

    def crash(self, name):
        node = self.nodes[name]
        node.alive = node.serving = False
        node.disk.crash()
        self.network.review()

    def cut_power(self, name, garble=False):
        node = self.nodes[name]
        node.alive = node.serving = node.powered = False
        node.disk.lose_power(garble)
        self.network.review()

    def stop(self, name):
        node = self.nodes[name]
        node.stop_cleanly(lambda: node.alive and self.crash(name))

    def freeze(self, name):
        self.nodes[name].frozen = True
        self.network.review()

    def thaw(self, name):
        self.nodes[name].thaw()
        self.network.review()

    def hang_disk(self, name):
        self.nodes[name].disk.hang()

    def stall_store(self):
        """Every request times out, and is carried out once the store resumes."""
        if self.store_backlog is None:
            self.store_backlog = []

    def resume_store(self):
        backlog, self.store_backlog = self.store_backlog, None
        for operation in backlog or []:
            operation()

    def block(self, senders, receivers):
        self.network.blocked |= {(a, b) for a in senders for b in receivers if a != b}
        self.network.review()

    def isolate(self, name):
        self.block([name], self.nodes)
        self.block(self.nodes, [name])

    def heal(self):
        self.network.blocked.clear()
        self.network.review()

    def recover(self):
        """End every fault."""
        self.heal()
        self.store_flakiness = 0
        self.resume_store()
        for name, node in list(self.nodes.items()):
            node.disk.on_full = None
            node.disk.slowness_ms = 3
            node.disk.resume()
            if not node.alive:
                if name not in self.surplus_cores() or name in self.catalog.members:
                    self.start(name)
            elif node.frozen:
                self.thaw(name)

    def forget(self, name):
        self.change(RemoveMember(name, self.catalog.members[name].node_id))

    def join(self, name):
        """With an empty disk."""
        self.change(AddMember(self._member(name), TOP_LEVEL))
        self._start_empty(name)

    def wipe(self, name):
        """It comes back under its old name with an empty disk, and nobody forgets it."""
        self.checker.harmed.add(name)
        self.crash(name)
        former = self.catalog.members[name]
        self.change(ReplaceMember(self._member(name), TOP_LEVEL, former.node_id, former.boot))
        self._start_empty(name)

    def cores_of(self, machine):
        return cores_among(self.nodes, machine)

    def crash_machine(self, machine):
        for core in self.cores_of(machine):
            self.crash(core)

    def set_cores(self, machine, count):
        """Restart it with that many. Those that are left over go with `release_surplus_cores`."""
        self.crash_machine(machine)
        self.cores[machine] = count
        self.start(machine)
        self.change(SetCores(machine, count))
        for core in self.cores_of(machine)[1:]:
            self.start(core)
        for core in self._wanted_cores(machine):
            if core not in self.nodes:
                self.join(core)

    def surplus_cores(self):
        return [n for n in self.nodes if core_number(n) > self.cores.get(machine_of(n), 1)]

    def release_surplus_cores(self):
        """Each asks to leave, whatever it holds, and ends if it has. Says whether all have gone."""
        for name in self.surplus_cores():
            if member := self.catalog.members.get(name):
                if self[name].is_running:
                    self[name].changes.submit(RemoveCore(name, member.node_id), lambda _: None)
            elif self[name].alive:
                self.crash(name)
            elif not any(node.alive and node.peers.is_up(name) for node in self.nodes.values()):
                del self.nodes[name]
        return not self.surplus_cores()

    def _wanted_cores(self, machine):
        return [core_name(machine, 1 + index) for index in range(self.cores.get(machine, 1))]

    def _start_empty(self, name):
        if name in self.voters:
            self.change(ChangeVoters(self.catalog.cluster, self.voters, ()))
        if name in self.nodes:
            self.nodes[name].disk = Disk(self.random)
        self.start(name)

    def _member(self, name):
        node_id, zone = f"id-{next(self._serials)}", self.zones.get(machine_of(name), "")
        disc, cores = is_first_core(name), self.cores.get(name, 1)
        return Member(name, node_id, "host", 1, disc, has_etcd=True, zone=zone, cores=cores)


def policy_command(definition, pattern=".*"):
    return SetPolicy(Policy("/", f"for {pattern}", pattern, definition))
