"""One boot of a simulated node: the same parts as in the server, with a simulated clock and I/O."""

from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.clients import ClientService
from warrenmq.core.broker.internal_users import InternalUsers
from warrenmq.core.broker.settings import ClientSettings
from warrenmq.core.catalog.state import Catalog
from warrenmq.core.errors import UnavailableError
from warrenmq.core.forwarding.service import QueueService
from warrenmq.core.log.storage import Storage
from warrenmq.core.members.changes import ClusterChanges
from warrenmq.core.members.commands import Barrier
from warrenmq.core.members.peers import Peers
from warrenmq.core.routing.router import Router
from warrenmq.core.runtime import Runtime

STORE_TIMEOUT_MS = 500
WALL_CLOCK_START_MS = 1_800_000_000_000


class Node:
    """It is also that boot's `Clock`, `Wire` and `Store`."""

    def __init__(self, world, name, boot, disk):
        self.world = world
        self.name = name
        self.disk = disk
        self.alive = True
        self.frozen = False
        self.powered = True
        self.serving = False
        self._overdue = []
        self._time = world.time
        self.started_ms = world.time.now
        disk.mount(self)
        runtime = self.runtime = Runtime(self, world.random)
        self.peers = Peers(name, boot, self, self)
        self.catalog = Catalog()
        self.changes = ClusterChanges(runtime, self.peers, self.catalog)
        self.storage = Storage(runtime, disk, world.memory_bytes, world.wal_bytes)
        self.router = Router(self.catalog, name, world.random)
        shared = (runtime, self.peers, self.catalog, self.changes, self.router)
        self.queues = QueueService(*shared, self.storage)
        self.broker = Broker(*shared, self.queues, ClientSettings(), InternalUsers(self.catalog))
        self.clients = ClientService(self.broker)
        if name in world.voters:
            self.changes.use_store(self)
        self.call_soon(self._await_catalog)

    @property
    def is_running(self):
        return self.alive and not self.frozen

    @property
    def is_silent(self):
        return (self.alive and self.frozen) or not self.powered

    def handle(self, queue_name):
        return self.queues.handle(self.catalog.queues["/", queue_name])

    def thaw(self):
        self.frozen = False
        overdue, self._overdue = self._overdue, []
        for timer in overdue:
            self._time.after(0, timer.fire)

    def stop_cleanly(self, done):
        def finish():
            self.queues.stop()
            self.call_soon(lambda: (self.storage.close(), done()))

        self.serving = False
        self.clients.close_all("shutdown")
        self.queues.hand_over(finish)

    def now_ms(self):
        return self._time.now

    def wall_ms(self):
        return WALL_CLOCK_START_MS + self._time.now

    def call_later(self, delay_ms, action):
        timer = _Timer(self, action, self._overdue_timer)
        self._time.after(delay_ms, timer.fire)
        return timer

    def call_soon(self, action):
        self.call_later(0, action)

    def send(self, node, topic, payload):
        self.world.network.carry(self, node, topic, payload)

    def send_now(self, node, payloads):
        for topic, payload in payloads:
            self.send(node, topic, payload)

    def commit(self, entry, durable, done):
        self._ask_store(lambda: self.world.commit(entry), done)

    def read(self, after, done):
        self._ask_store(lambda: self.world.store.read(after), done)

    def _overdue_timer(self, timer):
        self._overdue.append(timer)

    def _ask_store(self, operation, done):
        world = self.world
        random = world.random
        if world.store_backlog is not None:
            world.store_backlog.append(operation)
        elif world.reaches_store(self) and random.random() >= world.store_flakiness:

            def serve():
                result = operation()
                self.call_later(random.randint(1, 4), lambda: done(result))

            self._time.after(random.randint(1, 4), serve)
            return
        elif random.random() < 0.5:
            self._time.after(random.randint(1, 4 * STORE_TIMEOUT_MS), operation)
        self.call_later(STORE_TIMEOUT_MS, lambda: done(UnavailableError("timed out")))

    def _await_catalog(self):
        def answered(error):
            if error is not None:
                self.call_later(250, self._await_catalog)
                return
            self.queues.start()
            self.serving = True

        self.changes.submit(Barrier(), answered)


class _Timer:
    __slots__ = ("_action", "_node", "_postpone")

    def __init__(self, node, action, postpone):
        self._node = node
        self._action = action
        self._postpone = postpone

    def cancel(self):
        self._action = None

    def fire(self):
        if self._action is not None and self._node.alive:
            if self._node.frozen:
                self._postpone(self)
            else:
                self._action()
