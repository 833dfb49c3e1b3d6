"""The catalog's core on several nodes, with a simulated clock, network and store."""

import heapq
from collections import defaultdict
from functools import partial
from itertools import combinations, count
from random import Random

from warrenmq.core.catalog.records import Cluster, Member, Vhost
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.errors import UnavailableError
from warrenmq.core.members.changes import ClusterChanges
from warrenmq.core.members.peers import Peers
from warrenmq.core.members.store import CatalogHistory, CatalogSnapshot
from warrenmq.core.runtime import Runtime

STORE_TIMEOUT_MS = 3_000
PENDING = object()


class Event:
    def __init__(self, action):
        self.action = action

    def cancel(self):
        self.action = None


class Timeline:
    def __init__(self):
        self.now = 0
        self._events = []
        self._order = count()

    def after(self, delay_ms, action):
        event = Event(action)
        heapq.heappush(self._events, (self.now + delay_ms, next(self._order), event))
        return event

    def run(self, duration_ms, until=None):
        end, events = self.now + duration_ms, self._events
        while not (until and until()) and events and events[0][0] <= end:
            self.now, _, event = heapq.heappop(events)
            if event.action is not None:
                event.action()
        if not (until and until()):
            self.now = end


class MemoryStore:
    """What the voters share. Each reaches it through a `StoreAccess` of its own."""

    def __init__(self, base):
        self.base = base
        self.entries = []

    @property
    def version(self):
        return self.base.version + len(self.entries)

    def commit(self, entry):
        if entry.version != self.version + 1:
            return False
        self.entries.append(entry)
        return True

    def read(self, after):
        later = [entry for entry in self.entries if entry.version > after]
        return CatalogHistory(self.base if after < self.base.version else None, later)


class StoreAccess:
    """Implements `Store`. While `cut`, calls time out, and commits are held for `release`."""

    def __init__(self, node, store):
        self._node = node
        self._store = store
        self.cut = False
        self.held = []
        self.durable_commits = 0

    def commit(self, entry, durable, done):
        self.durable_commits += durable
        self._call(partial(self._store.commit, entry), done)

    def read(self, after, done):
        self._call(partial(self._store.read, after), done)

    def release(self):
        self.cut = False
        while self.held:
            self.held.pop(0)()

    def _call(self, operation, done):
        world = self._node.world
        if self.cut:
            self.held.append(operation)
            self._node.call_later(STORE_TIMEOUT_MS, partial(done, UnavailableError("timed out")))
        else:
            # It takes effect even if the node dies before the answer.
            world.time.after(
                world.latency(),
                lambda: self._node.call_later(world.latency(), partial(done, operation())),
            )


class Node:
    """One boot of a node. It is also that boot's `Clock` and `Wire`."""

    def __init__(self, world, name, boot):
        self.world = world
        self.name = name
        self.alive = True
        self.peers = Peers(name, boot, self, self)
        self.catalog = Catalog()
        self.changes = ClusterChanges(
            Runtime(self, world.random, world.supervisor), self.peers, self.catalog
        )
        self.store = StoreAccess(self, world.store)
        if name in world.voters:
            self.changes.use_store(self.store)

    def now_ms(self):
        return self.world.time.now

    wall_ms = now_ms

    def call_later(self, delay_ms, action):
        return self.world.time.after(delay_ms, lambda: self.alive and action())

    def call_soon(self, action):
        self.call_later(0, action)

    def send(self, node, topic, payload):
        self.world.carry(self.name, node, topic, payload)

    def submit(self, command):
        answer = Answer()
        self.changes.submit(command, answer.set)
        return answer


class Answer:
    def __init__(self):
        self.error = PENDING

    @property
    def given(self):
        return self.error is not PENDING

    def set(self, error):
        assert not self.given
        self.error = error


class World:
    def __init__(self, voters="abc", followers="", seed=0, supervisor=None):
        self.supervisor = supervisor
        self.random = Random(seed)
        self.time = Timeline()
        self.voters = tuple(voters)
        names = [*voters, *followers]
        members = [Member(name, f"id-{name}", "host", 1, name in voters) for name in names]
        records = [Cluster("id", "test", self.voters), *members, Vhost("/")]
        self.store = MemoryStore(CatalogSnapshot(1, records, []))
        self.bytes_carried = defaultdict(list)
        self._boots = count(1)
        self._links = {}
        self._arrivals = defaultdict(int)
        self.nodes = {name: Node(self, name, next(self._boots)) for name in names}
        self.heal()
        self.time.run(100)

    def __getitem__(self, name):
        return self.nodes[name]

    def latency(self):
        return self.random.randint(1, 3)

    def carry(self, source, target, topic, payload):
        link = self._links.get(frozenset((source, target)))
        arrival = max(self._arrivals[source, target], self.time.now + self.latency())
        self._arrivals[source, target] = arrival
        self.bytes_carried[target].append(len(payload))

        def arrive():
            if link is not None and self._links.get(frozenset((source, target))) is link:
                self.nodes[target].peers.received(source, topic, payload)

        self.time.after(arrival - self.time.now, arrive)

    def cut(self, one, other):
        if self._links.pop(frozenset((one, other)), None) is not None:
            for near, far in ((one, other), (other, one)):
                if self.nodes[near].alive:
                    self.nodes[near].peers.link_down(far, dead=not self.nodes[far].alive)

    def isolate(self, name):
        for other in self.nodes:
            self.cut(name, other)

    def kill(self, name):
        self.nodes[name].alive = False
        self.isolate(name)

    def restart(self, name):
        self.kill(name)
        self.nodes[name] = Node(self, name, next(self._boots))
        self.heal()

    def heal(self):
        for one, other in combinations([node for node in self.nodes.values() if node.alive], 2):
            if (pair := frozenset((one.name, other.name))) not in self._links:
                self._links[pair] = object()
                one.peers.link_up(other.name, other.peers.boot)
                other.peers.link_up(one.name, one.peers.boot)

    def wait(self, answer, within_ms=100):
        """The error that a command was answered with, or None."""
        self.time.run(within_ms, until=lambda: answer.given)
        assert answer.given, f"no answer within {within_ms} ms"
        return answer.error

    def do(self, name, command):
        return self.wait(self.nodes[name].submit(command))
