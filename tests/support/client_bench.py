"""One node's core with clients on pretend sockets, in simulated time."""

from collections import deque
from random import Random

import pika.frame
from pika.spec import Basic, Channel, Connection

from tests.conformance.wire import CAPABILITIES, PROTOCOL_HEADER, method_frame
from tests.simulation.disk import Disk
from tests.support.catalogs import Workbench
from tests.support.control_plane import Timeline
from warrenmq.core.broker.broker import Broker
from warrenmq.core.broker.clients import ClientService
from warrenmq.core.broker.internal_users import InternalUsers
from warrenmq.core.broker.session import VhostSession
from warrenmq.core.broker.settings import ClientSettings
from warrenmq.core.broker.sockets import Endpoints
from warrenmq.core.catalog.records import Member
from warrenmq.core.errors import BrokerError, OutcomeUnknownError, UnavailableError
from warrenmq.core.forwarding.service import QueueService
from warrenmq.core.log.storage import Storage
from warrenmq.core.members.peers import Peers
from warrenmq.core.runtime import Runtime, Supervisor
from warrenmq.protocols.amqp091.connection.connection import Connection as AmqpConnection

NODE = "rabbit@bench"


class SimulatedClock(Timeline):
    def now_ms(self):
        return self.now

    wall_ms = now_ms
    call_later = Timeline.after

    def call_soon(self, action):
        self.after(0, action)


class Recorder(Supervisor):
    """Lets a scope contain its fault, as the server does."""

    def __init__(self):
        super().__init__()
        self.faults = []

    def fault(self, owner, error):
        self.faults.append(error)


class Store:
    """Implements `Changes`. While `slow`, commands wait for `catch_up`."""

    def __init__(self, workbench, clock):
        self._workbench = workbench
        self._clock = clock
        self._waiting = []
        self.slow = False
        self.reachable = True

    def is_current(self):
        return self.reachable

    def abstain(self, abstains):
        pass

    def submit(self, command, done, actor=None):
        self._waiting.append((command, done))
        if not self.slow:
            self._clock.call_soon(self.catch_up)

    def time_out(self):
        """Answer that the outcome is unknown. The commands commit all the same, at `catch_up`."""
        waiting, self._waiting = (
            self._waiting,
            [(each, lambda _: None) for each, _ in self._waiting],
        )
        for _, done in waiting:
            done(OutcomeUnknownError("the change may or may not take effect"))

    def catch_up(self):
        self.slow = False
        while self._waiting:
            command, done = self._waiting.pop(0)
            try:
                if not self.reachable:
                    raise UnavailableError("no majority")
                self._workbench.run(command)
            except BrokerError as error:
                done(error)
            else:
                done(None)


class Bench:
    def __init__(self, supervisor=None, authenticator=None, **settings):
        self.clients = []
        self.clock = SimulatedClock()
        self.workbench = Workbench()
        self.catalog, router = self.workbench.catalog, self.workbench.router
        member = Member(NODE, "id", "bench", 1, True)
        self.catalog.load(2, [*self.catalog.records(), member])
        self.store = Store(self.workbench, self.clock)
        runtime = Runtime(self.clock, Random(0), supervisor)
        core = (runtime, Peers(NODE, 1, self.clock, None), self.catalog, self.store, router)
        disk = self.disk = Disk(Random(0))
        disk.mount(self.clock)
        queues = self.queues = QueueService(*core, Storage(runtime, disk))
        queues.start()
        self.users = InternalUsers(self.catalog)
        self.broker = Broker(*core, queues, ClientSettings(**settings), authenticator or self.users)
        self.service = ClientService(self.broker)

    def session(self):
        return VhostSession(self.broker, self.users.principal("guest"), "/")

    def dial(self, loopback=True, kernel_bytes=int):
        self.clients.append(Client(self, loopback, kernel_bytes))
        return self.clients[-1]

    def connect(self, **options):
        return self.dial().open(**options)


class Client:
    """Also the socket, as the broker sees it."""

    def __init__(self, bench, loopback, kernel_bytes=int, connect=AmqpConnection):
        self._clock = bench.clock
        self._incoming = bytearray()
        self._room = None
        self._unread = deque()
        self.writes = 0
        self.is_read = True
        self.is_closed = False
        endpoints = Endpoints("127.0.0.1", 5672, "client", 40000, loopback)
        self.connection = bench.service.accept(connect, self, endpoints, kernel_bytes)

    def writelines(self, parts):
        self.write(b"".join(parts))

    def write(self, data):
        if not self.is_closed:
            self._incoming += data
            self.writes += 1
            if self._room is not None:
                self._room -= len(data)
                if self._room < 0:
                    self.connection.set_stalled(True)

    def hang(self, room=0):
        """Stop reading. The kernel takes `room` more bytes."""
        self._room = room

    def read_on(self):
        self._room = None
        self.connection.set_stalled(False)

    def pause_reading(self):
        self.is_read = False

    def resume_reading(self):
        self.is_read = True
        self._clock.call_soon(self._pass_on)

    def close(self):
        if not self.is_closed:
            self.is_closed = True
            self._clock.call_soon(lambda: self.connection.lost("closed"))

    abort = close

    def feed(self, *pieces):
        """Each piece is one read."""
        for piece in pieces:
            if not self.is_closed:
                self.connection.received(piece)
                self._clock.run(0)

    def offer(self, data):
        """Like `feed`, but as a socket would: in reads of 128 KiB, and only while it is read."""
        view = memoryview(data)
        self._unread.extend(view[at : at + 2**17] for at in range(0, len(data), 2**17))
        self._pass_on()
        self._clock.run(0)

    def has_sent_all(self):
        return not self._unread

    def _pass_on(self):
        if self._unread and self.is_read and not self.is_closed:
            self.connection.received(bytes(self._unread.popleft()))
            self._clock.call_soon(self._pass_on)

    def send(self, *methods, channel=1):
        self.feed(b"".join(method_frame(method, channel) for method in methods))

    def frames(self):
        self._clock.run(0)
        frames = []
        while self._incoming:
            size = 8 + int.from_bytes(self._incoming[3:7], "big")
            size, frame = pika.frame.decode_frame(bytes(self._incoming[:size]))
            assert frame is not None, "half a frame"
            del self._incoming[:size]
            frames.append(frame)
        return frames

    def methods(self):
        """What has arrived since the last look. A method with content has its `body`."""
        methods = []
        for frame in self.frames():
            if isinstance(frame, pika.frame.Method):
                methods.append(frame.method)
                frame.method.body = b""
            elif isinstance(frame, pika.frame.Body):
                methods[-1].body += frame.fragment
        return methods

    def names(self):
        return [method.NAME for method in self.methods()]

    def call(self, method, channel=1):
        self.send(method, channel=channel)
        (reply,) = self.methods()
        assert f"{method.NAME}Ok" == reply.NAME, reply
        return reply

    def log_in(self, **properties):
        self.feed(PROTOCOL_HEADER)
        assert self.names() == ["Connection.Start"]
        properties["capabilities"] = CAPABILITIES
        self.send(Connection.StartOk(properties, "PLAIN", "\0guest\0guest"), channel=0)

    def open(self, heartbeat=0, **properties):
        self.log_in(**properties)
        assert self.names() == ["Connection.Tune"]
        self.send(Connection.TuneOk(2047, 131072, heartbeat), channel=0)
        self.call(Connection.Open("/"), channel=0)
        self.call(Channel.Open())
        return self

    def drain(self, queue):
        """Take all that the queue holds."""
        self.send(Basic.Consume(queue=queue, consumer_tag="drain", no_ack=True))
        bodies = [delivery.body for delivery in self.methods()[1:]]
        self.call(Basic.Cancel("drain"))
        return bodies
